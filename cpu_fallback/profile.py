"""The MiSP profile and its Fourier magnitudes (thesis algorithm 9.1)."""

import functools

import cv2
import numpy as np

from gpuinvariants.types import FloatArray


def project_profile(direction: FloatArray, weight: FloatArray, shells: FloatArray, bin_count: int) -> FloatArray:
    """Split each sample's `weight` between the two bins beside its `direction`, and sum the samples into shells.

    `direction` (from 0 to 1, the first bin's centre to the last's) and `weight` ≥ 0 are (n, samples, rays), and
    `shells` is (shells, samples). Returns (n, shells, bins, rays).
    """
    particle_count, _, ray_count = direction.shape
    weighted_offset = np.clip(direction, 0, 1)
    weighted_offset *= np.float32(bin_count - 1)
    weighted_offset *= weight
    bin_weight = np.empty_like(weighted_offset)
    profile = np.empty((particle_count, len(shells), bin_count, ray_count), np.float32)
    for bin_index in range(bin_count):
        # weight × max(1 - |position - bin_index|, 0), in passes over two arrays each, which NumPy runs fastest.
        np.minimum(np.abs(weighted_offset, out=bin_weight), weight, out=bin_weight)
        np.subtract(weight, bin_weight, out=bin_weight)
        weighted_offset -= weight
        np.matmul(shells, bin_weight, out=profile[:, :, bin_index])
    return profile


def compute_shell_histograms(
    direction: FloatArray, weight: FloatArray, shells: FloatArray, bin_count: int, ray_weights: FloatArray | None = None
) -> FloatArray:
    """(n, shells, bins): the square root of the mean of `project_profile` over the rays, for 2 to 9 bins.

    The mean is weighted by any `ray_weights` (rays,), which are positive and sum to 1.
    """
    if ray_weights is not None:  # the sums below would lose the nearly empty bins of a sphere to cancellation
        means = project_profile(direction, weight, shells, bin_count).reshape(-1, len(ray_weights)) @ ray_weights
        roots: FloatArray = np.sqrt(np.abs(means))
        return roots.reshape(len(direction), len(shells), bin_count)
    particle_count, sample_count, ray_count = direction.shape
    weight = weight.reshape(-1, ray_count)
    total_weights = np.vecdot(np.ones(ray_count, np.float32), weight)
    # With the middle bin at 0, the positions up to ±2 multiply without rounding, and so an empty bin is exactly 0.
    first_bin = -(bin_count // 2)
    position = np.multiply(direction, np.float32(bin_count - 1), order="C").reshape(-1, ray_count)
    position += np.float32(first_bin)
    position.clip(first_bin, first_bin + bin_count - 1, out=position)

    # The histogram is the second difference over the bins of the sum of weight × min(position, bin).
    sums = np.empty((bin_count + 1, len(weight)), np.float32)
    sums[-2:] = np.vecdot(position, weight)
    for bin_index in range(bin_count - 2, 0, -1):
        cv2.threshold(position, first_bin + bin_index, 0, cv2.THRESH_TRUNC, position)
        np.vecdot(position, weight, out=sums[bin_index])
    ring_histograms = np.empty_like(sums[1:])
    ring_histograms[0] = (first_bin + 1) * total_weights - sums[1]
    tail_weights = sums[2:] - sums[1:-1]  # of all the bins after the second, the third, and so on
    ring_histograms[1] = total_weights - ring_histograms[0] - tail_weights[0]
    ring_histograms[2:] = tail_weights[:-1] - tail_weights[1:]
    rings = np.abs(ring_histograms).reshape(bin_count, particle_count, sample_count).transpose(1, 2, 0)
    histograms: FloatArray = np.sqrt(shells @ rings / np.float32(ray_count))
    return histograms


@functools.cache
def _get_fourier_basis(ray_count: int, term_count: int) -> FloatArray:
    angles = np.outer(np.arange(ray_count), np.arange(term_count)) * (2 * np.pi / ray_count)
    return (np.concatenate([np.cos(angles), np.sin(angles)], axis=1) / ray_count).astype(np.float32)


def compute_fourier_magnitudes(rings: FloatArray, term_count: int) -> FloatArray:
    """The magnitudes of the first Fourier coefficients along the last axis of (n, ..., rays). Term 0 is |mean|."""
    ray_count = rings.shape[-1]
    squares = rings.reshape(len(rings), -1, ray_count) @ _get_fourier_basis(ray_count, term_count)
    squares *= squares
    magnitudes: FloatArray = np.sqrt(squares[..., :term_count] + squares[..., term_count:])
    return magnitudes.reshape(*rings.shape[:-1], term_count)
