"""Reading pixels through a volume's deferred flat field."""

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.sampling.patches import get_channel_stack
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import DeferredFlatField, Volume


def gather_pixels(volume: Volume, layer_indices: IntArray, pixel_indices: IntArray) -> FloatArray:
    """Return corrected float32 grey values. `pixel_indices` are flat indices in a layer, and the two broadcast."""
    _, height, width = volume.shape
    values: FloatArray = volume.grey.reshape(-1).take(layer_indices * (height * width) + pixel_indices)
    values = values.astype(np.float32)
    if volume.shading:
        offsets, gains = volume.shading.grey.reshape(2, -1).take(pixel_indices, axis=1)
        values -= offsets
        values *= gains
    return values


def _get_binned_tables(
    shading: DeferredFlatField, backend: Backend, factors: tuple[int, int], channel: int | None
) -> list[FloatArray]:
    """Return the offset and the gain of each block of `factors` (y, x) pixels."""
    key = (factors, channel)
    if key not in shading.cache:
        pixel_offsets, pixel_gains = shading.get_table(channel)
        pixel_tables = backend.xp.stack([pixel_offsets, 1 / pixel_gains])
        offsets, response = backend.ops.bin_layers(pixel_tables, 0, 1, factors)
        # The round trip through the host completes the tables before other threads' streams read them.
        shading.cache[key] = [backend.transfer_array_blocking(to_host(table)[0]) for table in (offsets, 1 / response)]
    tables: list[FloatArray] = shading.cache[key]
    return tables


def bin_layers(
    volume: Volume, first_layer: int, layer_stride: int, factors: tuple[int, int], channel: int | None = None
) -> FloatArray:
    """Sum blocks of `factors` (y, x) pixels in the strided layers of `channel` or `grey`, and apply the flat field."""
    sums = volume.backend.ops.bin_layers(get_channel_stack(volume, channel), first_layer, layer_stride, factors)
    if volume.shading:
        offsets, gains = _get_binned_tables(volume.shading, volume.backend, factors, channel)
        sums -= offsets
        sums *= gains
    return sums
