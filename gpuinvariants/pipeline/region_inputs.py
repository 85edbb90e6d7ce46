"""A label image and its grey values, from arrays or files, as a sequence of frames."""

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.arrays import open_array
from gpuinvariants.io.formats.axes import SINGLETON_AXIS, apply_axes
from gpuinvariants.io.formats.source import ImageSource
from gpuinvariants.io.images import ImageFile, Reading, Window, open_image, resolve_image_paths, select_image
from gpuinvariants.io.label_files import match_label_axes, open_label_file, open_label_sources, select_label_image
from gpuinvariants.pipeline.masks import LabelImage, MaskSource, are_binary, split_components, validate_shape
from gpuinvariants.types import Array, FilePath
from gpuinvariants.volume import Volume

_WINDOW_VOXELS = 2**21
_OME_AXES = "TCZYX"

type ImageInput = Volume | Array | FilePath
type ChunkShape = tuple[int, ...] | None


def _select_time(image: ImageFile, time_index: int) -> ImageFile:
    return replace(image, reading=replace(image.reading, time=time_index)) if image.time_point_count > 1 else image


@dataclass(frozen=True)
class RegionInputs:
    """An open label image and its grey values. Without grey values, `image` supplies only the calibration."""

    labels: ImageFile
    image: ImageFile
    with_intensities: bool
    time_indices: list[int]
    chunk_shape: tuple[int, ...]
    """(z, y, x): the unit in which lazy arrays are loaded."""

    @functools.cached_property
    def header(self) -> Volume:
        """The image's shape and calibration, in pixels if it has no pixel size."""
        header = self.image.get_header()
        return replace(header, in_pixels=header.in_pixels or header.voxel_size[2] is None)

    @property
    def is_3d(self) -> bool:
        return self.labels.shape[0] > 1

    @property
    def is_time_lapse(self) -> bool:
        return self.image.time_point_count > 1

    def _get_stored_labels(self, time_index: int) -> LabelImage:
        labels = _select_time(self.labels, time_index)
        return LabelImage(str(labels.path), labels.shape, lambda window: labels.read_pixels(window)[0])

    @functools.cached_property
    def _is_binary(self) -> bool:
        """A frame of a tracked time-lapse that holds one object is not a binary mask, so all frames decide."""
        return are_binary(map(self._get_stored_labels, range(self.labels.time_point_count)), self.list_windows())

    @contextmanager
    def open_frame(self, time_index: int) -> Iterator[tuple[LabelImage, ImageFile]]:
        with ExitStack() as exit_stack:
            labels = self._get_stored_labels(time_index)
            if self._is_binary:
                labels = split_components(labels, exit_stack)
            yield labels, _select_time(self.image, time_index)

    def list_windows(self) -> list[Window]:
        """Partition a frame into windows of whole chunks, so that no chunk is loaded repeatedly."""
        shape = self.header.shape
        sides = list(map(min, self.chunk_shape, shape))
        if not self.is_3d:
            sides[0] = shape[0]
        for axis in (2, 1, 0):
            sides[axis] = min(sides[axis] * max(_WINDOW_VOXELS // math.prod(sides), 1), shape[axis])
        planes, rows, columns = (
            [slice(start, start + side) for start in range(0, size, side)]
            for size, side in zip(shape, sides, strict=True)
        )
        return list(itertools.product(planes, rows, columns))


def _label_singletons(source: ImageSource) -> ImageSource:
    sizes = zip(source.axes, source.shape, strict=True)
    return replace(source, axes="".join(SINGLETON_AXIS if item == ("Q", 1) else item[0] for item in sizes))


def _get_default_label_axes(labels: ImageSource, is_planar: bool) -> str | None:
    """Return the named axes of `labels`, or else the last of TZYX, or of TYX if the voxel size has no z."""
    conventional_axes = "TYX" if is_planar else "TZYX"
    if "X" in labels.axes:
        return labels.axes
    padding = len(labels.shape) - len(conventional_axes)
    if padding > 0:
        return SINGLETON_AXIS * padding + conventional_axes if set(labels.shape[:padding]) == {1} else None
    return conventional_axes[-len(labels.shape) :]


def _list_possible_axes(image: ImageSource, labels: ImageSource, is_planar: bool) -> list[str]:
    """Return the axes under which `image` has the dimensions of `labels`, and at most one more for its channels."""
    if "X" in image.axes:
        axes = _label_singletons(image).axes
        extra_axis = "C" if len(image.shape) > len(labels.shape) and "C" not in axes else "Z"
        axes = axes if extra_axis in axes else axes.replace("Q", extra_axis, 1)
        return [] if "Q" in axes else [axes]
    if len(image.shape) == len(_OME_AXES) and labels.shape == (image.shape[0], 1, *image.shape[2:]):
        return [_OME_AXES]
    label_axes = _get_default_label_axes(labels, is_planar)
    if label_axes is None or "Q" in label_axes:
        return []
    if image.shape == labels.shape:
        return [label_axes]
    indices = [i for i in range(len(image.shape)) if image.shape[:i] + image.shape[i + 1 :] == labels.shape]
    return [label_axes[:index] + "C" + label_axes[index:] for index in indices]


def _read_label_layout(path: FilePath) -> ImageSource:
    """Return the shape of a label file without its dimensions of length 1, and its axes if they are unambiguous."""
    with ExitStack() as exit_stack:
        source = open_label_sources(resolve_image_paths(path), exit_stack)[0]
    sizes = [(axis, size) for axis, size in zip(source.axes, source.shape, strict=True) if size > 1 or axis in "YX"]
    axes = "".join("Q" if source.alternative_axes else axis for axis, _ in sizes)
    return replace(source, axes=axes, shape=tuple(size for _, size in sizes))


def _assign_axes(
    image: ImageSource, parameter: str, labels: ImageSource | None, axes: str | None, is_planar: bool
) -> ImageSource:
    if axes is not None:
        if source := apply_axes(image, axes):
            return source
        raise InputError(f"axes is {axes!r}, but {parameter} has the shape {image.shape}. Give a letter for each size.")
    candidates = _list_possible_axes(image, labels or image, is_planar)
    if len(candidates) == 1:
        return replace(image, axes=candidates[0])
    subject = f"{parameter} has the shape {image.shape}"
    if labels is not None and labels is not image:
        subject += f", and labels has {labels.shape}"
    if candidates:
        raise InputError(f"{subject}, so its axes are ambiguous. Set axes to {' or '.join(map(repr, candidates))}.")
    raise InputError(
        f'{subject}. Set axes to the dimensions of {parameter}, such as "TCZYX", and give labels of the same size.'
    )


def _open_volume(volume: Volume, reading: Reading) -> ImageFile:
    """The options that `reading` sets override the volume's own."""
    for parameter, value in (("scene", reading.scene), ("time", reading.time), ("axes", reading.axes)):
        if value is not None:
            raise InputError(f"{parameter}={value} applies to a file, but image is a Volume. Omit it, or give a path.")
    source, _ = open_array(volume.data, "image")
    source = replace(source, axes="SZYX" if volume.rgb else "CZYX", voxel_size=volume.voxel_size)
    channel = volume.channel if reading.channel is None else reading.channel
    reading = replace(reading, pixels=reading.pixels or volume.in_pixels, channel=channel)
    return select_image([Path(volume.name)], [source], reading)


def _get_spatial_chunks(source: ImageSource, chunk_shape: ChunkShape) -> list[int]:
    lengths = dict(zip(source.axes, chunk_shape, strict=True)) if chunk_shape else {}
    return [lengths.get(axis, 1) for axis in "ZYX"]


def _open_label_array(source: ImageSource, image: ImageFile) -> ImageFile:
    if "X" in source.axes:
        source = _label_singletons(source)
        source = source if "Z" in source.axes else replace(source, axes=source.axes.replace("Q", "Z", 1))
    else:
        source = match_label_axes(source, image.shape, image)
    if "Q" in source.axes:
        raise InputError(
            f"labels has the shape {source.shape}, and {image.path} has {image.shape} as (z, y, x). "
            "The labels must be made from this image, at its full size."
        )
    return select_label_image([Path("labels")], [source], image)


@contextmanager
def open_region_inputs(
    labels: MaskSource,
    image: ImageInput | None,
    reading: Reading,
    *,
    default_channel: int | None = None,
    all_frames: bool = True,
    is_planar: bool = False,
) -> Iterator[RegionInputs]:
    """Open the inputs of `measure_regions` without loading them.

    `default_channel` applies to an image of several channels if none is selected. With `is_planar`, a third unnamed
    dimension of the labels is time.
    """
    label_source, label_chunks = (None, None) if isinstance(labels, str | PathLike) else open_array(labels, "labels")
    reference = labels if image is None else image
    image_chunks = None
    with ExitStack() as exit_stack:
        if isinstance(reference, str | PathLike):
            image_file = exit_stack.enter_context(open_image(resolve_image_paths(reference), reading))
        elif isinstance(reference, Volume):
            image_file = _open_volume(reference, reading)
        else:
            parameter = "labels" if image is None else "image"
            source, image_chunks = open_array(reference, parameter)
            label_layout = (
                None
                if image is None
                else _read_label_layout(labels)
                if isinstance(labels, str | PathLike)
                else label_source
            )
            source = _assign_axes(source, parameter, label_layout, reading.axes, is_planar)
            image_file = select_image([Path(parameter)], [source], replace(reading, axes=None))
        if image_file.reading.channel is None and image_file.channel_count > 1:
            image_file = replace(image_file, reading=replace(image_file.reading, channel=default_channel))

        if isinstance(labels, str | PathLike):
            label_file = exit_stack.enter_context(open_label_file(Path(labels), image_file.shape, image_file))
        else:
            assert label_source is not None
            label_file = _open_label_array(image_file.source if image is None else label_source, image_file)
            voxel_size = image_file.source.voxel_size if any(image_file.voxel_size) else label_source.voxel_size
            image_file = replace(image_file, source=replace(image_file.source, voxel_size=voxel_size))

        # A file with one frame of labels belongs to one time point. Such an array is a fixed region of interest.
        all_frames &= reading.time is None and (label_source is not None or label_file.time_point_count > 1)
        time_indices = list(range(image_file.time_point_count)) if all_frames else [reading.time or 0]
        (_select_time(image_file, 0) if all_frames else image_file).warn_about_unselected_dimensions()
        chunk_shape = np.maximum(
            _get_spatial_chunks(label_file.source, label_chunks), _get_spatial_chunks(image_file.source, image_chunks)
        )
        inputs = RegionInputs(label_file, image_file, image is not None, time_indices, tuple(chunk_shape.tolist()))
        validate_shape(str(label_file.path), label_file.shape, inputs.header)
        yield inputs
