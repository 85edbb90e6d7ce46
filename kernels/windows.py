"""Boxes of a volume, packed one after another, and their compression."""

import numpy as np

from gpuinvariants.types import Array, FloatArray, IntArray

from .loader import allocate, allocate_zeros, divide_rounding_up, launch_blocks

_BLOCKS_PER_WINDOW = 16
_COMPRESSION_BLOCK_SIZE = 512  # 1,024 threads would fail to launch if a compiler used more than 64 registers
_WORD_BYTES = 4


def cut_windows(pixels: Array, flat_field: FloatArray, windows: IntArray, capacity: int) -> tuple[Array, IntArray]:
    channel_count, depth, height, width = pixels.shape
    packed = allocate_zeros(capacity, pixels.dtype)
    is_clipped = allocate_zeros(len(windows), np.int32)
    launch_blocks(
        "windows.cut_windows",
        _BLOCKS_PER_WINDOW * len(windows),
        pixel_dtype=pixels.dtype,
        pixels=pixels,
        flat_field=flat_field,
        windows=windows,
        packed=packed,
        is_clipped=is_clipped,
        capacity=capacity,
        has_flat_field=flat_field.size > 0,
        channel_count=channel_count,
        depth=depth,
        height=height,
        width=width,
    )
    return packed, is_clipped


def compress_windows(packed: Array, windows: IntArray, channel_count: int) -> tuple[Array, IntArray]:
    words = allocate_zeros(divide_rounding_up(packed.nbytes, _WORD_BYTES), np.int32)
    lengths = allocate(len(windows), np.int32)
    launch_blocks(
        "szip.compress_windows",
        len(windows),
        block_size=_COMPRESSION_BLOCK_SIZE,
        pixel_dtype=packed.dtype,
        packed=packed,
        windows=windows,
        words=words,
        lengths=lengths,
        capacity=len(packed),
        channel_count=channel_count,
    )
    return words.view(np.uint8)[: packed.nbytes], lengths
