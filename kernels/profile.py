"""The MiSP profile and its Fourier magnitudes."""

from gpuinvariants.types import FloatArray

from .loader import BLOCK_SIZE, FLOAT_BYTES, allocate, divide_rounding_up, launch_blocks, launch_threads

# These match the constants in profile.cu.
_MAX_BINS = 9
_THREADS_PER_SAMPLE = 8
_RINGS_PER_BLOCK = 64
_TERMS_PER_BLOCK = 16

_MAX_HISTOGRAM_BLOCK_SIZE = 512


def project_profile(direction: FloatArray, weight: FloatArray, shells: FloatArray, bin_count: int) -> FloatArray:
    particle_count, sample_count, ray_count = direction.shape
    profile = allocate((particle_count, len(shells), bin_count, ray_count))
    launch_threads(
        "profile.project_profile",
        profile.size // bin_count,
        shared_bytes=bin_count * BLOCK_SIZE * FLOAT_BYTES,
        direction=direction,
        weight=weight,
        shells=shells,
        profile=profile,
        shell_count=len(shells),
        sample_count=sample_count,
        ray_count=ray_count,
        bin_count=bin_count,
    )
    return profile


def compute_shell_histograms(
    direction: FloatArray, weight: FloatArray, shells: FloatArray, bin_count: int, ray_weights: FloatArray | None = None
) -> FloatArray:
    if bin_count > _MAX_BINS:
        raise ValueError(f"bin_count must be at most {_MAX_BINS}, not {bin_count}.")
    particle_count, sample_count, ray_count = direction.shape
    partial_count = _THREADS_PER_SAMPLE * sample_count
    histograms = allocate((particle_count, len(shells), bin_count))
    launch_blocks(
        "profile.compute_shell_histograms",
        particle_count,
        block_size=min(partial_count, _MAX_HISTOGRAM_BLOCK_SIZE),
        shared_bytes=partial_count * _MAX_BINS * FLOAT_BYTES,
        direction=direction,
        weight=weight,
        shells=shells,
        ray_weights=shells if ray_weights is None else ray_weights,  # without ray weights it is never read
        has_ray_weights=ray_weights is not None,
        histograms=histograms,
        shell_count=len(shells),
        sample_count=sample_count,
        ray_count=ray_count,
        bin_count=bin_count,
    )
    return histograms


def compute_fourier_magnitudes(rings: FloatArray, term_count: int) -> FloatArray:
    ray_count = rings.shape[-1]
    ring_count = rings.size // ray_count
    magnitudes = allocate((*rings.shape[:-1], term_count))
    block_count = divide_rounding_up(ring_count, _RINGS_PER_BLOCK) * divide_rounding_up(term_count, _TERMS_PER_BLOCK)
    launch_blocks(
        "profile.compute_fourier_magnitudes",
        block_count,
        block_size=2 * _RINGS_PER_BLOCK,
        rings=rings,
        magnitudes=magnitudes,
        ring_count=ring_count,
        ray_count=ray_count,
        term_count=term_count,
    )
    return magnitudes
