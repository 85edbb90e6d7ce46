"""Boxes of a volume, packed one after another, and their compression."""

import math
from collections.abc import Iterator

import numpy as np

from gpuinvariants import szip
from gpuinvariants.types import Array, FloatArray, IntArray


def _iterate_packed_windows(packed: Array, windows: IntArray, channel_count: int) -> Iterator[tuple[int, int, Array]]:
    """Yield the row, the offset and the (channel, z, y, x) view of each window that is not empty and fits."""
    offset = 0
    for row, shape in enumerate(windows[:, 3:].tolist()):
        stop = offset + channel_count * math.prod(shape)
        if offset < stop <= len(packed):
            yield row, offset, packed[offset:stop].reshape(channel_count, *shape)
        offset = stop


def cut_windows(pixels: Array, flat_field: FloatArray, windows: IntArray, capacity: int) -> tuple[Array, IntArray]:
    """Copy boxes of `pixels` (channel, z, y, x) into one array of `capacity` values, with 0 in what remains.

    A row of int32 `windows` (n, 6) is the first index (z, y, x) and the shape of a box. Boxes past `capacity` are
    omitted. `flat_field` is empty, or (channel, 2, y, x): an offset to subtract, and then a factor. Corrected integers
    are rounded and clipped to their dtype. The second result is int32 (n,), with 1 for a box that was clipped.
    """
    packed = np.zeros(capacity, pixels.dtype)
    is_clipped = np.zeros(len(windows), np.int32)
    for row, _, target in _iterate_packed_windows(packed, windows, len(pixels)):
        z, y, x, depth, height, width = windows[row].tolist()
        values = pixels[:, z : z + depth, y : y + height, x : x + width]
        if flat_field.size:
            tables = flat_field[:, :, None, y : y + height, x : x + width]
            values = values - tables[:, 0]
            values *= tables[:, 1]
            if pixels.dtype.kind == "u":
                values += 0.5
                max_value = np.iinfo(pixels.dtype).max
                if values.min() < 0 or values.max() >= max_value + 1:
                    is_clipped[row] = 1
                    values = values.clip(0, max_value)
        target[...] = values
    return packed, is_clipped


def compress_windows(packed: Array, windows: IntArray, channel_count: int) -> tuple[Array, IntArray]:
    """Encode each box of `cut_windows` as an SZIP stream. Return their bytes, and the int32 (n,) length of each.

    A stream starts at the byte offset that its box has in `packed`. Its length is 0 if `szip.encode_stream` declines.
    The backends' streams decode to the same pixels, but can differ, because the format allows several codes.
    """
    streams = np.zeros(packed.nbytes, np.uint8)
    lengths = np.zeros(len(windows), np.int32)
    for row, offset, pixels in _iterate_packed_windows(packed, windows, channel_count):
        stream = szip.encode_stream(pixels)
        start = offset * packed.itemsize
        streams[start : start + len(stream)] = np.frombuffer(stream, np.uint8)
        lengths[row] = len(stream)
    return streams, lengths
