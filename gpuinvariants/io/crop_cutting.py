"""Cutting and compressing all crops of a volume at once, on the volume's backend."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.io.crop_codec import EncodedCrop, create_header, encode_crop
from gpuinvariants.io.crops import Crop, compute_crop_windows, compute_local_centres, get_window_slices
from gpuinvariants.particles import Particles
from gpuinvariants.types import Array, IntArray
from gpuinvariants.volume import Volume

_BATCH_VALUE_COUNT = 2**26


class PackedCrops(NamedTuple):
    """The results of the operations `cut_windows` and `compress_windows`."""

    pixels: Array
    is_clipped: IntArray
    streams: Array
    stream_lengths: IntArray


def start_packing(volume: Volume, windows: IntArray, capacity: int) -> Callable[[], PackedCrops]:
    """Queue the crops of `windows`, up to `capacity` values in all. Return a function that waits for them."""
    backend = volume.backend
    flat_field = volume.shading.channels if volume.shading else backend.get_constant(np.empty, 0, np.float32)
    pixels, is_clipped = backend.ops.cut_windows(volume.data, flat_field, windows, capacity)
    streams, stream_lengths = backend.ops.compress_windows(pixels, windows, len(volume.data))
    wait_for_download = backend.start_download([pixels, is_clipped, streams, stream_lengths])
    return lambda: PackedCrops(*wait_for_download())


def count_window_values(volume: Volume, windows: IntArray) -> IntArray:
    """Return (n,): the capacity that each of the host's `windows` needs."""
    value_counts: IntArray = len(volume.data) * windows[:, 3:].prod(axis=1, dtype=np.int64)
    return value_counts


def _correct_without_rounding(volume: Volume, window: IntArray) -> Array:
    """Return a window in float32 on the host. This is for a flat field that exceeds the range of the pixels' dtype."""
    assert volume.shading
    layers, rows, columns = get_window_slices(window)
    tables = volume.shading.channels[:, :, None, rows, columns]
    return to_host((volume.data[:, layers, rows, columns] - tables[:, 0]) * tables[:, 1])[0]


def unpack_crops(volume: Volume, particles: Particles, windows: IntArray, packed: PackedCrops) -> list[EncodedCrop]:
    """Return the crop of each particle. All but `volume` is on the host, and the windows were within the capacity."""
    header = create_header(volume)
    centres = compute_local_centres(volume, particles, windows)
    streams = packed.streams.data
    crops = []
    offset = 0
    for row, (depth, height, width) in enumerate(windows[:, 3:].tolist()):
        value_count = len(header.data) * depth * height * width
        if packed.is_clipped[row]:
            corrected = replace(header, data=_correct_without_rounding(volume, windows[row]))
            crops.append(encode_crop(Crop(corrected, replace(particles[[row]], centres=centres[[row]]))))
        else:
            pixels = packed.pixels[offset : offset + value_count].reshape(-1, depth, height, width)
            stream = streams[offset * pixels.itemsize :][: packed.stream_lengths[row]]
            border = particles.border[row]
            crops.append(EncodedCrop.from_stream(header, centres[row], border, particles.mode, pixels, stream))
        offset += value_count
    return crops


def cut_encoded_crops(volume: Volume, particles: Particles, windows: IntArray | None = None) -> list[EncodedCrop]:
    """Return the crop of each of the host's `particles`, with a deferred flat field applied.

    By default, the `windows` cover what any descriptor reads.
    """
    if windows is None:
        windows = compute_crop_windows(volume, particles)
    value_counts = count_window_values(volume, windows)
    batch_indices = np.cumsum(value_counts) // _BATCH_VALUE_COUNT
    crops = []
    for batch_index in np.unique(batch_indices):
        rows = np.flatnonzero(batch_indices == batch_index)
        batch_windows = windows[rows]
        capacity = int(value_counts[rows].sum())
        packed = start_packing(volume, volume.backend.transfer_array(batch_windows), capacity)()
        crops += unpack_crops(volume, particles[rows], batch_windows, packed)
    return crops
