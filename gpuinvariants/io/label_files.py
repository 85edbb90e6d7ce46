"""Open the label image that belongs to one scene and time point of an image."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.formats.axes import apply_axes
from gpuinvariants.io.formats.source import LABEL_IMAGE_NAME, ImageSource
from gpuinvariants.io.images import ImageFile, Reading, resolve_image_paths, select_image
from gpuinvariants.io.sources import open_sources

log = logging.getLogger(__name__)

_CONVENTIONAL_AXES = ("YX", "ZYX", "TYX", "TZYX", "PYX", "PZYX", "PTYX", "PTZYX")


def match_label_axes(source: ImageSource, shape: tuple[int, ...], image: ImageFile | None) -> ImageSource:
    """Return `source` with the axes under which it has the image's shape, because label images rarely state theirs."""
    time_point_count = image.time_point_count if image else 1
    scene_count = image.scene_count if image else 1

    def has_image_shape(candidate: ImageSource) -> bool:
        return (
            tuple(map(candidate.get_size, "ZYX")) in (shape, (1, *shape[1:]))
            and candidate.get_size("C") == candidate.get_size("S") == 1
            and candidate.get_size("T") in (1, time_point_count)
            and math.prod(candidate.scene_shape) in (1, scene_count)
        )

    if not source.alternative_axes and has_image_shape(source):
        return source
    candidate_axes = list(_CONVENTIONAL_AXES)
    if image:
        long_axes = (axis for axis, size in zip(image.source.axes, image.source.shape, strict=True) if size > 1)
        image_axes = "".join(axis for axis in long_axes if axis in "TZYX")
        candidate_axes = [image_axes.replace("T", ""), image_axes, *candidate_axes]
    candidates = (apply_axes(source, axes) for axes in candidate_axes if {"Y", "X"} <= set(axes))
    if matching_source := next((item for item in candidates if item and has_image_shape(item)), None):
        return matching_source
    return replace(source, alternative_axes=())  # its shape is reported, not its ambiguity


def _select_index(path: Path, mask_count: int, image_count: int, image_index: int, quantity: str) -> int:
    """A label image of one scene or time point is for the selected one."""
    if mask_count not in (1, image_count):
        raise InputError(
            f"{path} has {mask_count} {quantity}, and the image has {image_count}. "
            "masks (--masks) must have as many as the image, or only the selected one."
        )
    return image_index if mask_count > 1 else 0


def select_label_image(paths: Sequence[Path], sources: Sequence[ImageSource], image: ImageFile | None) -> ImageFile:
    """Select the scene and time point of `image` among the label `sources` of `paths`."""
    path = paths[0] if len(paths) == 1 else paths[0].parent
    reading = image.reading if image else Reading()
    mask_scene_count = sum(math.prod(source.scene_shape) for source in sources)
    scene = reading.scene or 0
    if scene:
        scene = _select_index(path, mask_scene_count, image.scene_count if image else 1, scene, "scenes")
    elif mask_scene_count > (image.scene_count if image else 1):
        log.warning("%s holds %d label images. Using the first.", path, mask_scene_count)
    time_index = _select_index(
        path,
        select_image(paths, sources, Reading(scene=scene)).time_point_count,
        image.time_point_count if image else 1,
        reading.time or 0,
        "time points",
    )
    label_file = select_image(paths, sources, Reading(scene=scene, time=time_index))
    if label_file.channel_count > 1:
        raise InputError(
            f"{path} has {label_file.channel_count} channels or colours. Set masks (--masks) to the label image itself."
        )
    return label_file


def open_label_sources(paths: Sequence[Path], exit_stack: ExitStack) -> Sequence[ImageSource]:
    """An HDF5 file may hold the labels beside the raw data, so sources that are named like labels take precedence."""
    sources = open_sources(paths, exit_stack, as_labels=True)
    return [source for source in sources if LABEL_IMAGE_NAME.search(source.name)] or sources


@contextmanager
def open_label_file(path: Path, shape: tuple[int, ...], image: ImageFile | None) -> Iterator[ImageFile]:
    """Open the labels for a stack of `shape` (z, y, x). `image` is that stack, if it comes from a file."""
    paths = resolve_image_paths(path)
    with ExitStack() as exit_stack:
        sources = open_label_sources(paths, exit_stack)
        yield select_label_image(paths, [match_label_axes(source, shape, image) for source in sources], image)
