"""Borders on evenly spaced rays, and weighted sums along rays."""

from gpuinvariants.types import FloatArray

from .loader import FLOAT_BYTES, allocate, launch_blocks, launch_threads

_SHARED_ARRAY_COUNT = 8  # in `recentre_borders`, each with a value per ray


def mix_samples(weights: FloatArray, values: FloatArray) -> FloatArray:
    row_count, sample_count = weights.shape
    particle_count, _, ray_count = values.shape
    mixed = allocate((particle_count, row_count, ray_count))
    launch_threads(
        "borders.mix_samples",
        mixed.size,
        weights=weights,
        values=values,
        mixed=mixed,
        row_count=row_count,
        sample_count=sample_count,
        ray_count=ray_count,
    )
    return mixed


def recentre_borders(border: FloatArray, harmonic_count: int) -> tuple[FloatArray, FloatArray]:
    particle_count, ray_count = border.shape
    shifts = allocate((particle_count, 2))
    recentred = allocate(border.shape)
    launch_blocks(
        "borders.recentre_borders",
        particle_count,
        block_size=ray_count,
        shared_bytes=_SHARED_ARRAY_COUNT * ray_count * FLOAT_BYTES,
        borders=border,
        shifts=shifts,
        recentred=recentred,
        harmonic_count=harmonic_count,
    )
    return shifts, recentred
