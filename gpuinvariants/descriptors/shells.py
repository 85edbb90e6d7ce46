"""Rotation-invariant statistics of samples on shells that follow a particle's outline or surface."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import FloatArray

_SAMPLING_SIGMA_PX = 0.8
"""The blur that interpolation and finite differences add."""
_SOFT_ROOT_OFFSET = np.float32(1e-4)


def _build_triangular_weights(sample_count: int, shell_count: int) -> FloatArray:
    shell_width = sample_count / shell_count
    shell_centres = (np.arange(shell_count) + 0.5) * shell_width - 0.5
    weights: FloatArray = np.maximum(1 - np.abs(np.arange(sample_count) - shell_centres[:, None]) / shell_width, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


def get_triangular_weights(samples: FloatArray, shell_count: int) -> FloatArray:
    """Return the (shells, samples) weights that distribute (..., samples, rays) among overlapping shells."""
    return get_backend(samples).get_constant(_build_triangular_weights, samples.shape[-2], shell_count)


def build_deformation_weights(min_depth: float, max_depth: float, shell_count: int, deformation: float) -> FloatArray:
    """Return the (shells, shells) Gaussian over local deformations, which widens with depth (thesis eq. 9.10)."""
    depths = np.linspace(min_depth, max_depth, shell_count)
    sigma = np.maximum(deformation * np.abs(depths), 1e-6 * (max_depth - min_depth))[:, None]
    weights: FloatArray = np.exp(-0.5 * ((depths - depths[:, None]) / sigma) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


def compute_profile(values: FloatArray, weights: FloatArray, *, shell_count: int, bin_count: int) -> FloatArray:
    """Return the MiSP profile (n, shells, bins, rays) of (n, samples, rays) `values` from 0 to 1."""
    shell_weights = get_triangular_weights(values, shell_count)
    return get_backend(values).ops.project_profile(values, weights, shell_weights, bin_count)


def compute_histograms(values: FloatArray, weights: FloatArray, *, shell_count: int, bin_count: int) -> FloatArray:
    """Return (n, shells, bins): the square root of the profile's mean over the rays, which is its Fourier term 0."""
    shell_weights = get_triangular_weights(values, shell_count)
    return get_backend(values).ops.compute_shell_histograms(values, weights, shell_weights, bin_count)


def compute_soft_root(values: FloatArray) -> FloatArray:
    """Return the signed square root, made linear near 0, where a true root would amplify noise."""
    xp = get_backend(values).xp
    roots: FloatArray = values / xp.sqrt(xp.abs(values) + _SOFT_ROOT_OFFSET)
    return roots


def compute_shell_products(values: FloatArray, *, band_count: int, max_shell_offset: int) -> FloatArray:
    """Return (n, shell pairs, bands): soft roots of the band products of (n, shells, rays) on Lebedev rays.

    The pairs are ordered by their offset, from 0 to `max_shell_offset`, and then by the inner shell.
    """
    _, shell_count, ray_count = values.shape
    sphere = Sphere.lebedev(ray_count)
    products = [
        sphere.band_products(values[:, offset:], band_count, values[:, : shell_count - offset])
        for offset in range(max_shell_offset + 1)
    ]
    return compute_soft_root(get_backend(values).xp.concatenate(products, axis=1))


def get_effective_sigma(sigma: float) -> float:
    """Return the scale of a Gaussian blur combined with the blur of sampling, in pixels."""
    return math.hypot(sigma, _SAMPLING_SIGMA_PX)


@dataclass(frozen=True)
class LocalStructure:
    """Terms of the first and second derivatives that rotation and reflection preserve, each (n, samples, rays)."""

    gradient_magnitude: FloatArray
    gradient_direction: FloatArray
    """The gradient's angle from the ray: 0 outwards, 1 inwards."""
    curvedness: FloatArray
    shape_index: FloatArray
    """Of the Hessian: 0 at a bright spot, 0.5 at a saddle, 1 at a dark spot."""
    ridge_strength: FloatArray
    """The difference between the two principal curvatures."""
    ridge_direction: FloatArray
    curvature_dominance: FloatArray
    """0 where the gradient outweighs the curvature, and 1 where the curvature outweighs the gradient."""
    isophote_curvature: FloatArray
    """The second derivative along the isophote, relative to the gradient: 0.5 where the isophote is straight."""
    gradient_curvature: FloatArray
    """The same for the second derivative along the gradient."""

    @classmethod
    def from_patches(cls, patches: FloatArray, radii: FloatArray, sigma: float) -> Self:
        """Sample patches, blurred by `sigma`, at (n, samples, rays) `radii`. Both are in pixels."""
        ops = get_backend(patches).ops
        return cls(*ops.sample_structure(ops.blur_patches(patches, sigma), radii, get_effective_sigma(sigma)))
