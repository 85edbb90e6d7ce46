"""Gradients in a band around a guide border, and the best closed path through such a band."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches, get_spacing_array
from gpuinvariants.sampling.rays import EPSILON, build_ray_directions, compute_border_slope, get_sample_steps
from gpuinvariants.types import BoolArray, FloatArray
from gpuinvariants.volume import Volume


@dataclass(frozen=True)
class EdgeBand:
    """The gradient in a band around each border, as (n, samples, rays) arrays. It is zero outside the image."""

    radii: FloatArray
    outward: FloatArray
    """The component along the border's outward normal."""
    magnitude: FloatArray

    def compute_saturated_strength(self, knee: float) -> FloatArray:
        """Return `outward` compressed to (-1, 1), so that a long weak edge outweighs a short strong one.

        The strength is 1/2 at `knee` times the band's mean magnitude.
        """
        mean_magnitude: FloatArray = self.magnitude.mean(axis=(1, 2), keepdims=True)
        return self.outward / (self.magnitude + np.float32(knee) * mean_magnitude + EPSILON)

    def find_closed_path(self, scores: FloatArray, *, penalty: float, both_polarities: bool = False) -> FloatArray:
        """Return the (n, rays) radii of the closed path with the highest sum of `scores`.

        A step of d samples between rays costs `penalty` × d². `both_polarities` also tries the negated scores.
        """
        return get_backend(scores).ops.find_closed_paths(scores, self.radii, penalty, both_polarities)


def _build_radius_factors(first: float, last: float, count: int) -> FloatArray:
    return np.geomspace(first, last, count).astype(np.float32)


def _build_positive_direction_mask(ray_count: int) -> BoolArray:
    return build_ray_directions(ray_count) > 0


def _build_direction_magnitudes(ray_count: int) -> FloatArray:
    return np.abs(build_ray_directions(ray_count)).clip(min=np.float32(1e-6))


def _compute_boundary_distances(volume: Volume, particles: Particles, margins: FloatArray) -> FloatArray:
    """Return (n, rays): the distance along each ray to the image's boundary, moved inwards by `margins` (n,)."""
    backend = volume.backend
    ray_count = particles.border.shape[1]
    spacing = get_spacing_array(volume)[1:]
    to_lower_sides = particles.centres[:, 1:] + spacing / 2
    to_upper_sides = volume.get_extents(particles.centres[:, 0]) * spacing - to_lower_sides
    is_positive = backend.get_constant(_build_positive_direction_mask, ray_count)
    to_sides = backend.xp.where(is_positive, to_upper_sides[:, :, None], to_lower_sides[:, :, None])
    to_sides -= margins[:, None, None]
    distances: FloatArray = (to_sides / backend.get_constant(_build_direction_magnitudes, ray_count)).min(axis=1)
    return distances


@dataclass(frozen=True)
class ParticlePatches:
    """Smoothed patches around particles."""

    patches: FloatArray
    """(n, size, size)."""
    pixel_sizes: FloatArray
    """(n,), in the volume's unit."""
    boundary_distances: FloatArray
    """(n, rays): the distance along each ray at which it leaves the image."""

    @classmethod
    def cut(cls, volume: Volume, particles: Particles, *, radius_px: float, size: int, sigma: float = 0.8) -> Self:
        """Cut patches of `size` pixels in which each particle's radius is `radius_px`, blurred by `sigma` pixels."""
        pixel_sizes = particles.radius / np.float32(radius_px)
        # The margin excludes the outermost pixels, which in a crop are often a drawn frame.
        boundary_distances = _compute_boundary_distances(volume, particles, margins=pixel_sizes)
        patches = cut_patches(volume, particles.centres, pixel_sizes, size)
        return cls(volume.backend.ops.blur_patches(patches, sigma), pixel_sizes, boundary_distances)

    def sample_band(self, guide: FloatArray, *, span: tuple[float, float], sample_count: int) -> EdgeBand:
        """Sample the gradient from `span[0]` to `span[1]` times the border `guide`, in geometric steps."""
        backend = get_backend(guide)
        factors = backend.get_constant(_build_radius_factors, *span, sample_count)
        radii, outward, magnitude = backend.ops.sample_band(
            self.patches, self.pixel_sizes, guide, compute_border_slope(guide), self.boundary_distances, factors
        )
        return EdgeBand(radii, outward, magnitude)

    def detect_wall_polarity(self, guide: FloatArray) -> FloatArray:
        """Return (n, 1, 1): 1 if the ring with most contrast is darker than the background (bright field), else -1."""
        background_ring_count = 8
        ring_factors = get_sample_steps(guide, 0.8, 1.9, 23)
        ring_radii = (guide / self.pixel_sizes[:, None])[:, None] * ring_factors[:, None]
        ring_means = get_backend(guide).ops.sample_rays(self.patches, ring_radii, 0)[0].mean(axis=2)
        background = ring_means[:, -background_ring_count:].mean(axis=1, keepdims=True)
        contrast = ring_means[:, :-background_ring_count] - background
        is_brighter: BoolArray = contrast.max(axis=1) + contrast.min(axis=1) > 0
        return (1 - 2 * is_brighter.astype(np.float32))[:, None, None]
