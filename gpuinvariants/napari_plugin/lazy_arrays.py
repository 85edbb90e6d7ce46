"""Arrays whose windows are read or drawn on demand."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from numpy.typing import DTypeLike

from gpuinvariants.io.formats.source import ArrayIndex
from gpuinvariants.io.images import ImageFile, Window
from gpuinvariants.types import Array, IntArray

_CHUNK_SIDE = 2048
_MAX_SINGLE_SCALE_SIDE = 8192
_PYRAMID_FACTOR = 4


def list_pyramid_steps(plane_shape: Sequence[int]) -> list[int]:
    """Return the pixel step of each level. A plane that fits a texture has one level."""
    steps = [1]
    while max(plane_shape) > _MAX_SINGLE_SCALE_SIDE * steps[-1]:
        steps.append(_PYRAMID_FACTOR * steps[-1])
    return steps


def create_lazy_array(
    read_window: Callable[[int, Window], Array], shape: Sequence[int], dtype: DTypeLike, step: int
) -> da.Array:
    """Return every `step`-th row and column of an array of `shape` (position, channel, z, y, x).

    `read_window` takes a position and a window, and returns (channel, z, y, x).
    """
    position_count, channel_count, depth, height, width = shape
    stride = _CHUNK_SIDE * step

    def read_chunk(block_id: tuple[int, ...]) -> Array:
        position, _, z, row, column = block_id
        y, x = (slice(index * stride, (index + 1) * stride, step) for index in (row, column))
        return read_window(position, (slice(z, z + 1), y, x)).astype(dtype, copy=False)[None]

    level_shape = (position_count, channel_count, depth, len(range(0, height, step)), len(range(0, width, step)))
    chunks = da.core.normalize_chunks((1, channel_count, 1, _CHUNK_SIDE, _CHUNK_SIDE), level_shape)
    # A name of its own, since Dask would otherwise pickle `read_window`, with all particles, to derive one.
    name = f"gpuinvariants-{uuid.uuid4().hex}"
    array: da.Array = da.map_blocks(read_chunk, chunks=chunks, name=name, meta=np.empty((0,) * len(shape), dtype))
    return array


def create_label_levels(
    readers: Sequence[Callable[[Window], IntArray]], shape: Sequence[int], dtype: DTypeLike
) -> list[da.Array]:
    """Return the pyramid (position, z, y, x) of label images of `shape` (z, y, x), which `readers` read."""

    def read_window(position: int, window: Window) -> IntArray:
        return readers[position](window)[None]

    return [
        create_lazy_array(read_window, (len(readers), 1, *shape), dtype, step)[:, 0]
        for step in list_pyramid_steps(shape[1:])
    ]


@dataclass(frozen=True)
class WindowedArray:
    """An image as an array (channel, z, y, x) that can be sliced, for `measure_regions`."""

    image: ImageFile

    @property
    def shape(self) -> tuple[int, ...]:
        return self.image.channel_count, *self.image.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.image.source.dtype

    def __getitem__(self, index: ArrayIndex) -> Array:
        channels, z, y, x = (item if isinstance(item, slice) else slice(item, item + 1) for item in index)
        region = self.image.read_pixels((z, y, x))[channels]
        return region[tuple(slice(None) if isinstance(item, slice) else 0 for item in index)]
