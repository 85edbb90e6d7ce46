"""Read an image file of any registered format into a `Volume`."""

import functools
import itertools
import logging
import math
import numbers
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import find_image_files, is_directory_image
from gpuinvariants.io.formats.axes import validate_axes
from gpuinvariants.io.formats.gaps import compute_areas, crop_rectangles, draw_rectangles
from gpuinvariants.io.formats.source import ImageSource, StagePosition
from gpuinvariants.io.sources import check_source, open_sources, translate_errors
from gpuinvariants.types import Array, BackendChoice, FilePath, IntArray, VoxelSize
from gpuinvariants.volume import Volume, validate_voxel_size

log = logging.getLogger(__name__)

MAX_READ_BYTES = 2**36
"""The limit for one read. Larger fields are analysed in tiles."""
_BAND_VOXELS = 2**24  # read at a time for a window with steps
_PROBE_RADIUS = 512  # of the windows in which a mosaic's background is sampled
_PROBE_STEP = 7

type Window = tuple[slice, slice, slice]
"""A region (z, y, x) of an image."""
FULL_WINDOW: Window = (slice(None),) * 3
_LAST_VOXEL: Window = (slice(-1, None),) * 3


@document_shared_parameters
@dataclass(frozen=True)
class Reading:
    """The options for reading an image file: which part to read, and the calibration.

    Parameters
    ----------
    %(reading)s

    Examples
    --------
    >>> gi.Reading(voxel_size=(1.5, 0.3225, 0.3225), scene=2)
    Reading(voxel_size=(1.5, 0.3225, 0.3225), pixels=False, channel=None, scene=2, time=None, axes=None)
    """

    voxel_size: VoxelSize | None = None
    pixels: bool = False
    channel: int | None = None
    scene: int | None = None
    time: int | None = None
    axes: str | None = None

    def __post_init__(self) -> None:
        if self.voxel_size is not None:
            object.__setattr__(self, "voxel_size", validate_voxel_size(self.voxel_size))
        if self.axes is not None:
            object.__setattr__(self, "axes", validate_axes(self.axes))
        for name in ("channel", "scene", "time"):
            index = getattr(self, name)
            if index is not None and not (isinstance(index, numbers.Integral) and int(index) >= 0):
                raise InputError(f"{name} (--{name}) must be an integer of 0 or more, not {index!r}.")


@dataclass(frozen=True)
class ImageFile:
    """One scene and time point of an open file. Opening it reads no pixels."""

    path: Path
    source: ImageSource
    reading: Reading
    scene_count: int
    position_index: int
    """The index of the selected scene among those of `source`."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.source.get_size("Z"), self.source.get_size("Y"), self.source.get_size("X")

    @property
    def time_point_count(self) -> int:
        return self.source.get_size("T")

    @property
    def _colour_count(self) -> int:
        """The number of colour samples, without alpha."""
        return 3 if self.source.get_size("S") >= 3 else 1

    @property
    def channel_count(self) -> int:
        return self.source.get_size("C") * self._colour_count

    @property
    def voxel_size(self) -> VoxelSize:
        return self.reading.voxel_size or self.source.voxel_size

    @property
    def stage_position(self) -> StagePosition | None:
        """The (y, x) of the image's centre in µm, if the file states it."""
        with translate_errors(self.path):
            return self.source.read_stage_position(self.position_index)

    @functools.cached_property
    def gaps(self) -> IntArray:
        """The disjoint rectangles (top, left, bottom, right) of a mosaic in which the file stores no pixels."""
        with translate_errors(self.path):
            return self.source.find_gaps()

    def _find_window_gaps(self, window: Window) -> IntArray:
        """Return the parts of `gaps` that are in a window without steps, in the window's coordinates."""
        return crop_rectangles(self.gaps, range(self.shape[1])[window[1]], range(self.shape[2])[window[2]])

    def is_gap(self, window: Window) -> bool:
        """Return whether the file stores no pixel of `window`."""
        window_area = len(range(self.shape[1])[window[1]]) * len(range(self.shape[2])[window[2]])
        return bool(compute_areas(self._find_window_gaps(window)).sum() == window_area)

    @functools.cached_property
    def _background_levels(self) -> Array:
        """The median (channel, z, 1, 1) of the recorded pixels around the largest gap's corners."""
        top, left, bottom, right = self.gaps[compute_areas(self.gaps).argmax()].tolist()
        samples = []
        for corner in itertools.product((top, bottom), (left, right)):
            rows, columns = (slice(max(edge - _PROBE_RADIUS, 0), edge + _PROBE_RADIUS) for edge in corner)
            window = (slice(None), rows, columns)
            pixels = self.read_pixels(window)
            recorded_pixels = pixels[:, :, ~draw_rectangles(self._find_window_gaps(window), pixels.shape[2:])]
            samples.append(recorded_pixels[..., ::_PROBE_STEP].copy())
        values = np.concatenate(samples, axis=2)
        levels = np.median(values, axis=2) if values.size else np.zeros(values.shape[:2])
        return levels.astype(values.dtype)[..., None, None]

    def get_levels(self) -> list[ImageFile]:
        """Return the coarser levels of the file's pyramid, finest first. Only their shapes and pixels are valid."""
        with translate_errors(self.path):
            levels = [
                replace(
                    level,
                    axes=self.source.axes,
                    read_region=translate_errors(self.path)(level.read_region),
                    find_gaps=ImageSource.find_gaps,
                )
                for level in self.source.open_levels()
            ]
        return [replace(self, source=level) for level in sorted(levels, key=lambda level: -level.get_size("X"))]

    def create_volume(self, data: Array) -> Volume:
        return Volume(
            data,
            voxel_size=self.voxel_size,
            in_pixels=self.reading.pixels,
            rgb=self._colour_count == self.channel_count == 3,
            channel=self.reading.channel,
            name=str(self.path),
        )

    def get_header(self) -> Volume:
        """Return a volume with this image's shape, channels and calibration, whose zeros occupy no memory."""
        return self.create_volume(np.broadcast_to(np.uint8(0), (self.channel_count, *self.shape)))

    def _read_spans(self, spans: Sequence[range]) -> Array:
        """Read consecutive planes, rows and columns."""
        slices = {axis: slice(span.start, span.stop) for axis, span in zip("ZYX", spans, strict=True)}
        index_by_axis: dict[str, int | slice] = {"T": self.reading.time or 0, "C": slice(None), **slices}
        index_by_axis["S"] = slice(self._colour_count)
        position = iter(np.unravel_index(self.position_index, self.source.scene_shape))
        index = [index_by_axis[axis] if axis in index_by_axis else int(next(position)) for axis in self.source.axes]
        axis_ranks = ["CSZYX".index(axis) for axis in self.source.axes if axis in "CSZYX"]
        region = self.source.read_region(tuple(index)).transpose(np.argsort(axis_ranks, stable=True).tolist())
        return region.reshape(self.channel_count, *map(len, spans))

    def read_pixels(self, window: Window = FULL_WINDOW) -> Array:
        """Return (channel, z, y, x) in the file's dtype, with 0 in `gaps`. The window may have positive steps.

        An uncompressed TIFF is memory-mapped, not copied.
        """
        planes, rows, columns = spans = [range(size)[item] for size, item in zip(self.shape, window, strict=True)]
        shape = (self.channel_count, *map(len, spans))
        if math.prod(shape) * self.source.dtype.itemsize > MAX_READ_BYTES:
            raise InputError(f"{self.path} is too large to read in one piece. Use analyze, which works in tiles.")
        if not math.prod(shape):
            return np.empty(shape, self.source.dtype)
        if all(span.step == 1 for span in spans):
            return self._read_spans(spans)
        pixels = np.empty(shape, self.source.dtype)
        all_columns = range(columns.start, columns[-1] + 1)
        band_height = max(_BAND_VOXELS // (len(all_columns) * rows.step), 1)
        for (layer, z), start in itertools.product(enumerate(planes), range(0, len(rows), band_height)):
            band = rows[start : start + band_height]
            block = self._read_spans([range(z, z + 1), range(band.start, band[-1] + 1), all_columns])
            pixels[:, layer, start : start + band_height] = block[:, 0, :: rows.step, :: columns.step]
        return pixels

    def read(self, window: Window = FULL_WINDOW) -> Volume:
        """Read a window for analysis: `gaps` get the background's level, so that their borders are no edges."""
        pixels = self.read_pixels(window)
        if len(self.gaps) and len(self._find_window_gaps(window)):
            gap_mask = draw_rectangles(self._find_window_gaps(window), pixels.shape[2:])
            pixels = np.where(gap_mask, self._background_levels[:, window[0]], pixels)
        return self.create_volume(pixels)

    @property
    def has_unselected_dimensions(self) -> bool:
        has_other_scenes = self.scene_count > 1 and self.reading.scene is None
        return has_other_scenes or (self.time_point_count > 1 and self.reading.time is None)

    def warn_about_unselected_dimensions(self) -> None:
        """Log a warning if the file has several scenes or time points and `reading` selects none."""
        message = "%s holds %d %s. Using the first; choose with %s."
        if self.scene_count > 1 and self.reading.scene is None:
            log.warning(message, self.path, self.scene_count, "scenes", "scene (--scene N)")
        if self.time_point_count > 1 and self.reading.time is None:
            log.warning(message, self.path, self.time_point_count, "time points", "time (--time N)")


def select_image(paths: Sequence[Path], sources: Sequence[ImageSource], reading: Reading) -> ImageFile:
    """Return the scene and time point that `reading` selects among the open `sources` of `paths`."""
    path = paths[0] if len(paths) == 1 else paths[0].parent
    position_counts = [math.prod(source.scene_shape) for source in sources]
    scene_count = sum(position_counts)
    position_index = reading.scene or 0
    if position_index >= scene_count:
        raise InputError(f"{path} has no scene {position_index}. Set scene (--scene) from 0 to {scene_count - 1}.")
    source_index = 0
    while position_index >= position_counts[source_index]:
        position_index -= position_counts[source_index]
        source_index += 1
    image = ImageFile(path, sources[source_index], reading, scene_count, position_index)
    check_source(path, image.source, reading.axes if len(paths) == 1 else None)
    if (reading.time or 0) >= image.time_point_count:
        raise InputError(
            f"{path} has no time point {reading.time}. Set time (--time) from 0 to {image.time_point_count - 1}."
        )
    return image


@contextmanager
def open_image(paths: Sequence[Path], reading: Reading) -> Iterator[ImageFile]:
    """Open one file, the files of a dataset, or several files as the planes of a stack."""
    with ExitStack() as exit_stack:
        yield select_image(paths, open_sources(paths, exit_stack, reading.axes), reading)


def resolve_image_paths(path: FilePath) -> list[Path]:
    """Return the paths to pass to `open_image`: `path` itself, or the images in that directory."""
    path = Path(path)
    if not path.is_dir() or is_directory_image(path):
        return [path]
    return find_image_files([path], recursive=False).files


@document_shared_parameters
def read(
    path: FilePath,
    *,
    backend: BackendChoice = "auto",
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Volume:
    """Read an image onto a backend.

    Parameters
    ----------
    path : str or path-like
        An image file, or a directory whose images are the planes of a stack, in natural order.
    %(backend)s
    %(reading)s

    Returns
    -------
    Volume
        The pixels as (channel, z, y, x). A voxel size that neither the file nor `voxel_size` gives is None.

    Examples
    --------
    >>> from pathlib import Path
    >>> volume = gi.read(min(Path("demo/sample").glob("*.tif")), backend="cpu")
    >>> volume.data.ndim, volume.voxel_size
    (4, (1.5, 0.3225, 0.3225))
    """
    reading = Reading(voxel_size=voxel_size, pixels=pixels, channel=channel, scene=scene, time=time, axes=axes)
    target_backend = choose_backend(backend)
    with open_image(resolve_image_paths(path), reading) as image:
        image.warn_about_unselected_dimensions()
        return image.create_volume(image.read_pixels()).to(target_backend)


class ImageInfo(TypedDict):
    shape: list[int]
    channels: int
    dtype: str
    voxel_size_um: list[float | None]
    spacing_px: NotRequired[list[float]]
    images: int
    time_points: int
    name: str


@document_shared_parameters
def image_info(
    path: FilePath,
    *,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> ImageInfo:
    """Describe an image as `read` would see it, and raise the errors that `read` would raise for these options.

    Parameters
    ----------
    path : str or path-like
        An image file, or a directory whose images are the planes of a stack.
    %(reading)s

    Returns
    -------
    dict
        The selected scene's "shape" (z, y, x), "channels", "dtype", "voxel_size_um" (z, y, x, with None for an
        unknown length), "time_points" and "name"; and "images", the number of scenes in the file. With `pixels`, also
        "spacing_px": the (z, y, x) distances between voxels in pixel widths, which lengths then use.

    Examples
    --------
    >>> from pathlib import Path
    >>> info = gi.image_info(min(Path("demo/sample").glob("*.tif")))
    >>> info["channels"], info["voxel_size_um"]
    (1, [1.5, 0.3225, 0.3225])
    """
    reading = Reading(voxel_size=voxel_size, pixels=pixels, channel=channel, scene=scene, time=time, axes=axes)
    with open_image(resolve_image_paths(path), reading) as image:
        volume = image.create_volume(image.read_pixels(_LAST_VOXEL))  # fails if the file is truncated
        info = ImageInfo(
            shape=list(image.shape),
            channels=image.channel_count,
            dtype=image.source.dtype.name,
            voxel_size_um=list(image.voxel_size),
            images=image.scene_count,
            time_points=image.time_point_count,
            name=image.source.name,
        )
    if pixels:
        info["spacing_px"] = list(volume.spacing)
    return info
