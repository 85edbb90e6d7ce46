"""The star-shaped border of an object in a binary mask."""

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import cut_cubes, sample_radial_profiles
from gpuinvariants.sampling.patches import cut_patches
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps, smooth_border
from gpuinvariants.segment.closed_path import OUTLINE_HARMONIC_COUNT, OUTLINE_RAY_COUNT
from gpuinvariants.segment.graph_cut import SURFACE_BAND_COUNT, SURFACE_RAY_COUNT
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import FloatArray, Mode
from gpuinvariants.volume import Volume

_SAMPLE_COUNT = 24
_RAY_LENGTH_FACTOR = 1.1  # relative to the object's maximum radius
_MIN_RADIUS_FRACTION = 0.3  # of the mean radius, for rays that miss a curved object
_PATCH_SIZE = 64
_CUBE_SIZE = 24


def _find_outermost_crossings(profiles: FloatArray) -> FloatArray:
    """Return (n, rays): the fractional sample at which each of the (n, samples, rays) last falls below half maximum."""
    xp = get_backend(profiles).xp
    # Interpolated values of a thin object stay below 1, so the level is relative to the maximum.
    levels = profiles / (profiles.max(axis=(1, 2), keepdims=True) + EPSILON) - np.float32(0.5)
    inner = levels[:, :-1]
    outer = levels[:, 1:]
    sample_indices = get_sample_steps(levels, 0, _SAMPLE_COUNT - 2, _SAMPLE_COUNT - 1)[:, None]
    crossings = sample_indices + inner / xp.maximum(inner - xp.minimum(outer, 0), EPSILON)
    outermost = xp.where(inner > 0, crossings, 0).max(axis=1)
    return xp.maximum(outermost, _MIN_RADIUS_FRACTION * outermost.mean(axis=1, keepdims=True) + 0.5)


def _plan_rays(max_radii: FloatArray, size: int, ray_count: int) -> tuple[FloatArray, FloatArray]:
    """Return the (n,) pixel sizes of patches of `size` pixels, and the (n, samples, rays) radii in those pixels."""
    pixel_sizes = max_radii * np.float32(2 * _RAY_LENGTH_FACTOR / (size - 1))
    steps = get_sample_steps(max_radii, 0, (size - 1) / 2, _SAMPLE_COUNT)
    radii = get_backend(max_radii).xp.broadcast_to(steps[:, None], (len(max_radii), _SAMPLE_COUNT, ray_count))
    return pixel_sizes, radii


def _fit_outlines(mask: Volume, centres: FloatArray, max_radii: FloatArray) -> FloatArray:
    ops = mask.backend.ops
    pixel_sizes, radii = _plan_rays(max_radii, _PATCH_SIZE, OUTLINE_RAY_COUNT)
    patches = ops.blur_patches(cut_patches(mask, centres, pixel_sizes, _PATCH_SIZE), 0.8)
    return smooth_border(_find_outermost_crossings(ops.sample_rays(patches, radii, 0)[0]), OUTLINE_HARMONIC_COUNT)


def _fit_surfaces(mask: Volume, centres: FloatArray, max_radii: FloatArray) -> FloatArray:
    voxel_sizes, radii = _plan_rays(max_radii, _CUBE_SIZE, SURFACE_RAY_COUNT)
    cubes = cut_cubes(mask, centres, voxel_sizes, _CUBE_SIZE)
    border = _find_outermost_crossings(sample_radial_profiles(cubes[None], radii)[0])
    smoothed_border = Sphere.lebedev(SURFACE_RAY_COUNT).smoothed(border, SURFACE_BAND_COUNT)
    return mask.backend.xp.maximum(smoothed_border, 0.5 * border.min(axis=1, keepdims=True))


def fit_star_hull(mask: Volume, centres: FloatArray, max_radii: FloatArray, mode: Mode) -> Particles:
    """Return the mask's outermost edge on each ray from each centre, up to `max_radii` (n,) away."""
    fit_borders = _fit_surfaces if mode == "confocal" else _fit_outlines
    border_in_samples = fit_borders(mask, centres, max_radii)
    sample_spacings = max_radii * np.float32(_RAY_LENGTH_FACTOR / (_SAMPLE_COUNT - 1))
    score = mask.backend.xp.ones_like(sample_spacings)
    return Particles(centres, border_in_samples * sample_spacings[:, None], score, mode)
