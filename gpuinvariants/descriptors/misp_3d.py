"""The default descriptor for true volumes: MiSP with spherical harmonics in place of Fourier series (thesis 9.5).

The comment on each block lists its axes after the particle axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.classify.gram import compute_squared_norms
from gpuinvariants.descriptors.base import BlockDescriptor, BlockValues, add_name_suffix
from gpuinvariants.descriptors.isolation import isolate_particles
from gpuinvariants.descriptors.names import label_shell_pairs, number_labels
from gpuinvariants.descriptors.shells import compute_profile, compute_shell_products, get_triangular_weights
from gpuinvariants.haar.sensors import power
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import resample_border, sample_derivatives, sample_radial_profiles
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import BackendName, FloatArray, Mode
from gpuinvariants.volume import Volume

_CUBE_SIZE = 36
_BORDER_BAND_COUNT = 6
_FINE_RAY_COUNT = 302
_COARSE_RAY_COUNT = 194
_MIN_SAMPLED_RADIUS = 0.15
"""As a multiple of the surface's radius."""

compute_signed_root = power(0.5)


class _IsosurfaceTerms(NamedTuple):
    """Second-order terms, each (n, samples, rays). k1 ≥ k2 are the isosurface's principal curvatures."""

    curvature_sum: FloatArray
    curvature_difference: FloatArray
    curvedness: FloatArray
    """From 0 to 1, as are the next four."""
    shape_index: FloatArray
    larger_curvature: FloatArray
    smaller_curvature: FloatArray
    spot_index: FloatArray
    """0 at a bright spot and 1 at a dark one."""
    hessian_norm: FloatArray


def decompose_gradient(gradient: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the magnitude of (3, n, samples, rays) gradients, and their direction: 0 inwards, 1 outwards."""
    magnitude = get_backend(gradient).xp.sqrt((gradient * gradient).sum(axis=0))
    ray_vectors = Sphere.lebedev(gradient.shape[3]).get_unit_vectors(gradient)
    radial_component = (gradient * ray_vectors[:, None, None]).sum(axis=0)
    return magnitude, 0.5 + 0.5 * radial_component / (magnitude + EPSILON)


def _compute_histograms(values: FloatArray, weights: FloatArray, *, shell_count: int, bin_count: int) -> FloatArray:
    """Return (n, shells, bins): the square root of the profile's mean over the sphere."""
    ray_weights = Sphere.lebedev(values.shape[2]).get_weights(weights)
    shell_weights = get_triangular_weights(values, shell_count)
    return get_backend(values).ops.compute_shell_histograms(values, weights, shell_weights, bin_count, ray_weights)


def _compute_curvature_integrals(terms: _IsosurfaceTerms, area: FloatArray) -> FloatArray:
    """Return (n, 4) logs: the isosurfaces' area, and their mean positive, negative and anisotropic curvature."""
    xp = get_backend(area).xp
    ray_weights = Sphere.lebedev(area.shape[2]).get_weights(area)
    curvatures = (xp.maximum(terms.curvature_sum, 0), xp.maximum(-terms.curvature_sum, 0), terms.curvature_difference)
    ray_sums = xp.stack([area.sum(axis=1), *((curvature * area).sum(axis=1) for curvature in curvatures)], axis=1)
    integrals = (ray_sums.reshape(-1, len(ray_weights)) @ ray_weights).reshape(ray_sums.shape[:2])
    integrals[:, 1:] /= integrals[:, :1] + EPSILON
    return xp.log(integrals + 0.01)


def _compute_texture_blocks(cubes: FloatArray, radii: FloatArray, sigma: float) -> Iterator[BlockValues]:
    backend = get_backend(cubes)
    xp = backend.xp
    sphere = Sphere.lebedev(radii.shape[2])
    derivatives = sample_derivatives(cubes, radii, sigma, max_order=2)
    gradient, direction = decompose_gradient(derivatives[:3])
    terms = _IsosurfaceTerms(*backend.ops.compute_isosurface_terms(derivatives[:3], gradient, derivatives[3:]))
    area = gradient * (radii / radii.mean(axis=(1, 2), keepdims=True)) ** 2  # of isosurfaces, per sample

    yield BlockValues(
        "curvature_integrals",
        0.5,
        _compute_curvature_integrals(terms, area),
        axes=[("area", "positive", "negative", "anisotropic")],
    )

    profile = compute_profile(direction, gradient, shell_count=4, bin_count=4)
    yield BlockValues(
        "edge_spectrum", 0.3, compute_signed_root(sphere.band_products(profile, 5)), axes=["shell", "direction", "band"]
    )

    yield BlockValues(
        "edge_direction",
        0.2,
        _compute_histograms(direction, gradient, shell_count=8, bin_count=7),
        axes=["shell", "direction"],
    )

    histograms = [
        _compute_histograms(terms.shape_index, area * weight, shell_count=3, bin_count=9)
        for weight in (1 - terms.curvedness, terms.curvedness)
    ]
    yield BlockValues(
        "isosurface_shape", 1.2, xp.stack(histograms, axis=1), axes=[("flat", "curved"), "shell", "shape"]
    )

    histograms = [
        _compute_histograms(curvature, area, shell_count=3, bin_count=9)
        for curvature in (terms.larger_curvature, terms.smaller_curvature)
    ]
    yield BlockValues("curvatures", 0.8, xp.stack(histograms, axis=1), axes=[("larger", "smaller"), "shell", "bin"])

    spots = _compute_histograms(terms.spot_index, terms.hessian_norm, shell_count=6, bin_count=7)
    yield BlockValues("spots", 0.3, spots, axes=["shell", "bin"])


def _downsample_cubes(cubes: FloatArray) -> FloatArray:
    """Average each 2 × 2 × 2 voxels."""
    for axis in (1, 2, 3):
        planes = cubes.swapaxes(0, axis)
        cubes = (planes[::2] + planes[1::2]).swapaxes(0, axis)
    return get_backend(cubes).xp.ascontiguousarray(cubes * np.float32(1 / 8))


def _get_sample_radii(border: FloatArray, *, sample_count: int, max_radius: float) -> FloatArray:
    """Return (n, samples, rays) radii on shells that are scaled copies of the surface."""
    return border[:, None] * get_sample_steps(border, _MIN_SAMPLED_RADIUS, max_radius, sample_count)[:, None]


@dataclass(frozen=True)
class Misp3D(BlockDescriptor):
    """The default descriptor for true volumes, with 759 features.

    The features are invariant to all rotations, reflection, brightness and the surroundings. Feature 0 is the log
    radius, in the volume's unit. docs/features.md lists the blocks.

    Examples
    --------
    >>> grain = gi.simulate_confocal_grain("Corylus", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "confocal"), gi.Misp3D()).shape
    (1, 759)
    """

    mode: ClassVar[Mode] = "confocal"
    batch_size: ClassVar[dict[BackendName, int]] = {"cpu": 4, "cuda": 1024}

    @override
    def compute_blocks(self, volume: Volume, particles: Particles) -> Iterator[BlockValues]:
        xp = volume.backend.xp
        isolated = isolate_particles(volume, particles, _CUBE_SIZE)
        cubes = isolated.grey
        voxel_size = isolated.voxel_size[:, None]
        yield BlockValues("size", 0.7, xp.log(particles.radius))

        # For uniform fluorescence this is the object's voxel count, even if it is bent or hollow.
        square_sums = compute_squared_norms(cubes.reshape(len(cubes), -1))
        voxel_count = (xp.abs(cubes).sum(axis=(1, 2, 3)) + 1) ** 2 / (square_sums + 1)
        yield BlockValues("volume", 1.5, xp.log(isolated.voxel_size * xp.cbrt(voxel_count)))
        yield BlockValues("contrast", 0.05, isolated.contrast / (isolated.contrast + xp.abs(isolated.background)))

        surface_powers = particles.sphere.band_products(particles.border / particles.radius[:, None], 8)
        yield BlockValues(
            "surface", 0.4, compute_signed_root(surface_powers[:, 1:]), axes=[number_labels("band", range(1, 8))]
        )

        sphere_radii = get_sample_steps(cubes, 2, 0.44 * _CUBE_SIZE, 8)
        radii = xp.broadcast_to(sphere_radii[:, None], (len(cubes), len(sphere_radii), _FINE_RAY_COUNT))
        spheres = sample_radial_profiles(cubes[None], radii)[0]
        yield BlockValues(
            "spheres",
            0.7,
            compute_shell_products(spheres, band_count=8, max_shell_offset=1),
            axes=[label_shell_pairs(len(sphere_radii), offsets=(0, 1)), "band"],
        )

        # The bins span grey values from 0 to 3.
        border = resample_border(particles, _FINE_RAY_COUNT, _BORDER_BAND_COUNT) / voxel_size
        radii = _get_sample_radii(border, sample_count=14, max_radius=1.2)
        grey = sample_radial_profiles(cubes[None], radii)[0]
        yield BlockValues(
            "grey",
            0.4,
            _compute_histograms(grey / 3, xp.ones_like(grey), shell_count=7, bin_count=7),
            axes=["shell", "bin"],
        )
        yield from add_name_suffix(_compute_texture_blocks(cubes, radii, sigma=0.9), "scale0")

        border = resample_border(particles, _COARSE_RAY_COUNT, _BORDER_BAND_COUNT) / (2 * voxel_size)
        radii = _get_sample_radii(border, sample_count=9, max_radius=1.25)
        yield from add_name_suffix(_compute_texture_blocks(_downsample_cubes(cubes), radii, sigma=1.0), "scale1")
