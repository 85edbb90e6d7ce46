"""Binning of a stack's layers."""

import numpy as np

from gpuinvariants.parallel import map_in_parallel
from gpuinvariants.types import Array, FloatArray

_MAX_UINT16_BIN_AREA = 256  # pixels; the sum of this many 8-bit values fits into 16 bits


def _sum_packed_columns(row_sums: Array, bin_width: int) -> Array:
    """Sum each 2 or 4 neighbouring uint16 values in place: times 0x0001...0001, that is a word's top 16 bits."""
    words = row_sums.view(f"u{2 * bin_width}")
    words *= words.dtype.type(0x0001_0001_0001_0001 % 2 ** (16 * bin_width))
    return row_sums[:, bin_width - 1 :: bin_width] if np.little_endian else row_sums[:, ::bin_width]


def bin_layers(stack: Array, first: int, stride: int, factors: tuple[int, int]) -> FloatArray:
    """Sums over bins of `factors` (y, x) pixels in `stack[first::stride]`. Incomplete bins are dropped."""
    bin_height, bin_width = factors
    layers = stack[first::stride]
    if factors == (1, 1):
        return layers.astype(np.float32)
    height = layers.shape[1] // bin_height
    width = layers.shape[2] // bin_width
    binned = np.empty((len(layers), height, width), np.float32)

    fits_uint16 = stack.dtype == np.uint8 and bin_height * bin_width <= _MAX_UINT16_BIN_AREA
    sum_dtype = np.uint16 if fits_uint16 else np.float32

    def bin_layer(index: int) -> None:
        # Rows are added first: those additions are contiguous, and leave less data for the strided ones.
        layer = layers[index, : height * bin_height, : width * bin_width]
        row_sums: Array = np.empty((height, width * bin_width), sum_dtype)
        layer.reshape(height, bin_height, width * bin_width).sum(axis=1, dtype=sum_dtype, out=row_sums)
        if fits_uint16 and bin_width in (2, 4):
            binned[index] = _sum_packed_columns(row_sums, bin_width)
            return
        bin_sums = row_sums[:, ::bin_width].copy()
        for column in range(1, bin_width):
            bin_sums += row_sums[:, column::bin_width]
        binned[index] = bin_sums

    map_in_parallel(bin_layer, range(len(layers)), height * width * bin_width)
    return binned
