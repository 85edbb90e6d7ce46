"""The description of one image that every reader returns, and the limits on its size."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuinvariants.types import Array, IntArray, VoxelSize

type ArrayIndex = tuple[int | slice, ...]
type RegionReader = Callable[[ArrayIndex], Array]
"""Takes an integer or a slice without a step per dimension."""
type StagePosition = tuple[float, float]
"""The (y, x) of an image's centre, in µm."""

UNKNOWN_VOXEL_SIZE: VoxelSize = (None, None, None)
LABEL_IMAGE_NAME = re.compile("label|mask|seg", re.IGNORECASE)

# A whole 50 x 25 mm slide at 0.23 µm a pixel has 2.4 * 10^10 pixels in each focus plane.
MAX_VOXEL_COUNT = 10**12
MAX_SIDE_LENGTH = 2 * 10**6
MAX_PLANE_COUNT = 10**5
MAX_CHANNEL_COUNT = 10**4
MAX_FRAME_COUNT = 10**7
"""The limit for a file's scenes times its time points."""


class UnsupportedImageError(Exception):
    """A file is refused for a reason other than damage. The message continues a sentence that starts with its path."""


@functools.lru_cache(maxsize=1024)  # opening and reading one file asks for some twenty sizes
def _multiply_sizes(axes: str, shape: tuple[int, ...], letters: str) -> int:
    return math.prod(int(size) for axis, size in zip(axes, shape, strict=True) if axis in letters)


@dataclass(frozen=True)
class ImageSource:
    """An image in its file's axis order. What only some callers need is a function, so that opening stays cheap."""

    axes: str
    """A letter per dimension: T time, C channel (possibly several), S colour sample, Z, Y, X; Q if the file does not
    label it; any other character for stage positions and the like, whose indices are scenes."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    voxel_size: VoxelSize
    read_region: RegionReader
    name: str = ""
    files: tuple[str, ...] = ()
    """The names of all the image's files, if it belongs to a dataset of several files."""
    alternative_axes: tuple[str, ...] = ()
    """Other plausible values of `axes`. If there are any, the user must choose."""
    read_stage_position: Callable[[int], StagePosition | None] = lambda scene_index: None
    """Takes the index among this source's scenes."""
    find_gaps: Callable[[], IntArray] = lambda: np.empty((0, 4), np.int64)
    """Returns the disjoint rectangles (top, left, bottom, right) in which the file stores no pixels."""
    open_levels: Callable[[], Sequence[ImageSource]] = tuple
    """Returns the coarser pyramid levels, which have this source's axes."""
    orientation: int = 1
    """The EXIF orientation that has been applied."""
    label_source: ImageSource | None = None
    """The stored values, if a palette or an inversion has been applied to them."""

    def get_size(self, axis: str) -> int:
        return _multiply_sizes(self.axes, tuple(self.shape), axis)

    @property
    def scene_dimensions(self) -> list[int]:
        return [dimension for dimension, axis in enumerate(self.axes) if axis not in "TCSZYX"]

    @property
    def scene_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[dimension] for dimension in self.scene_dimensions)


def check_size(axes: str, shape: Sequence[int]) -> None:
    """Raise `UnsupportedImageError` for a header beyond the limits."""
    get_size = functools.partial(_multiply_sizes, axes, tuple(shape))
    limits = (
        (get_size("ZYX"), MAX_VOXEL_COUNT, "voxels in a stack"),
        (max(get_size("Y"), get_size("X")), MAX_SIDE_LENGTH, "pixels along a side"),
        (get_size("Z"), MAX_PLANE_COUNT, "planes"),
        (get_size("CS"), MAX_CHANNEL_COUNT, "channels"),
        (get_size("".join(set(axes) - set("CSZYX"))), MAX_FRAME_COUNT, "scenes and time points"),
    )
    for count, limit, quantity in limits:
        if count > limit:
            raise UnsupportedImageError(
                f"is too large: its header claims {' x '.join(map(str, shape))} values, and the limit is {limit:,} "
                f"{quantity}. If the header is right, export the image in parts."
            )


def get_centre(corner: Sequence[float | None], shape: Sequence[int], voxel_size: VoxelSize) -> StagePosition | None:
    """Return the centre of a plane of `shape` (y, x) whose top left `corner` (y, x) is given in µm."""
    top, left = corner
    _, pixel_height, pixel_width = voxel_size
    if top is None or left is None or pixel_height is None or pixel_width is None:
        return None
    return top + shape[0] * pixel_height / 2, left + shape[1] * pixel_width / 2


def stack_sources(sources: Sequence[ImageSource], axes: str, shape: tuple[int, ...]) -> ImageSource:
    """Return sources of one shape, given in row-major order, as one source with the leading `axes` of `shape`."""
    source_indices = np.arange(len(sources)).reshape(shape)

    def read_region(index: ArrayIndex) -> Array:
        selected_indices = np.asarray(source_indices[index[: len(shape)]])
        selected_sources = [sources[number] for number in selected_indices.ravel().tolist()]
        regions = np.stack([source.read_region(index[len(shape) :]) for source in selected_sources])
        return regions.reshape(*selected_indices.shape, *regions.shape[1:])

    first_source = sources[0]
    label_sources = [source.label_source for source in sources if source.label_source]
    return ImageSource(
        axes=axes + first_source.axes,
        shape=(*shape, *first_source.shape),
        dtype=first_source.dtype,
        voxel_size=first_source.voxel_size,
        read_region=read_region,
        # With positions among the leading axes, the first source does not stand for the others.
        read_stage_position=(lambda scene_index: None) if "P" in axes else first_source.read_stage_position,
        find_gaps=first_source.find_gaps,
        orientation=first_source.orientation,
        label_source=stack_sources(label_sources, axes, shape) if len(label_sources) == len(sources) else None,
    )
