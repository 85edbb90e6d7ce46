"""A closed surface for each particle, as the minimum cut of a graph on its rays (thesis 8.4 and 10.2.2)."""

import functools
from dataclasses import replace

import numpy as np

from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import (
    compute_boundary_distances,
    cut_cubes,
    recentre_surfaces,
    resample_border,
    sample_radial_profiles,
)
from gpuinvariants.sampling.rays import get_sample_steps
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import BackendName, FloatArray, IntArray
from gpuinvariants.volume import Volume

SURFACE_RAY_COUNT = 194
SURFACE_BAND_COUNT = 9

_SAMPLE_COUNT = 20
_STIFFNESS = 0.12  # the cost of each sample by which two adjacent rays differ
_MAX_NEIGHBOUR_ANGLE = 1.4  # in mean angles between rays
_CAPACITY_SCALE = 256  # the solver requires integer capacities
_BATCH_SIZES: dict[BackendName, int] = {"cpu": 16, "cuda": 2048}


@functools.cache
def get_neighbour_pairs(ray_count: int) -> IntArray:
    """Return (2, pairs): the indices of each two adjacent rays, in both orders."""
    directions = Sphere.lebedev(ray_count).directions
    angles = np.arccos(np.clip(directions @ directions.T, -1, 1))
    max_angle = _MAX_NEIGHBOUR_ANGLE * np.sqrt(4 * np.pi / ray_count)
    return np.array(np.nonzero((angles > 1e-6) & (angles < max_angle)))


def build_neighbour_table(ray_count: int) -> IntArray:
    """Return (slots, rays): each ray's adjacent rays, followed by -1."""
    rays, neighbours = get_neighbour_pairs(ray_count)
    slots = np.arange(len(rays)) - np.searchsorted(rays, rays)
    table = np.full((slots.max() + 1, ray_count), -1, np.int32)
    table[slots, rays] = neighbours
    return table


def _build_surface_factors(log_span: float) -> FloatArray:
    """Return a ray's length relative to its guide, for each count of inside samples."""
    inside_counts = np.arange(_SAMPLE_COUNT + 1)
    factors: FloatArray = np.exp(log_span * (2 * (inside_counts - 0.5) / (_SAMPLE_COUNT - 1) - 1), dtype=np.float32)
    return factors


def _cut_surfaces(
    volume: Volume, particles: Particles, *, log_span: float, radius_px: float, cube_size: int
) -> Particles:
    """Return the optimal surfaces within a factor of exp(`log_span`) of the current ones."""
    backend = volume.backend
    guide = resample_border(particles, SURFACE_RAY_COUNT, band_count=8)
    voxel_sizes = (particles.radius + guide.max(axis=1)) / np.float32(2 * radius_px)
    sample_factors = backend.xp.exp(get_sample_steps(guide, -log_span, log_span, _SAMPLE_COUNT))
    radii = (guide / voxel_sizes[:, None])[:, None] * sample_factors[:, None]
    profiles = sample_radial_profiles(cut_cubes(volume, particles.centres, voxel_sizes, cube_size)[None], radii)[0]
    boundary_distances = compute_boundary_distances(volume, replace(particles, border=guide))
    gains = backend.ops.compute_surface_gains(profiles, boundary_distances - guide, _CAPACITY_SCALE)
    neighbours = backend.get_constant(build_neighbour_table, SURFACE_RAY_COUNT)
    inside_counts = backend.ops.find_optimal_surfaces(gains, neighbours, round(_STIFFNESS * _CAPACITY_SCALE))
    factors = backend.get_constant(_build_surface_factors, log_span)[inside_counts]
    return recentre_surfaces(particles, guide * factors, SURFACE_BAND_COUNT)


def segment_by_graph_cut(volume: Volume, particles: Particles) -> Particles:
    """Return each outer surface, as `SURFACE_RAY_COUNT` distances from its centroid."""
    batch_size = _BATCH_SIZES[volume.backend.name]
    batches = []
    for start in range(0, len(particles), batch_size):
        batch = _cut_surfaces(volume, particles[start : start + batch_size], log_span=0.42, radius_px=15, cube_size=52)
        # The second, narrower cut removes the dependence on the initial surface.
        batches.append(_cut_surfaces(volume, batch, log_span=0.22, radius_px=20, cube_size=56))
    return Particles.concatenate(batches)
