"""Confocal volumes of simulated grains with fluorescent walls, in random orientations.

A seed must keep giving the same voxels, so the order of the draws from `rng` is fixed. Lengths are in micrometres.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from gpuinvariants.defaults import CONFOCAL_SHAPE
from gpuinvariants.errors import validate_choice
from gpuinvariants.simulate.ground_truth import (
    MAX_PLACEMENT_ATTEMPTS,
    TOUCHING_PROBABILITY,
    GroundTruth,
    Seed,
    draw_class_names,
)
from gpuinvariants.simulate.taxa import CLASS_NAMES, DUST, RADIUS_FACTOR_RANGE, TAXA, WALL_FACTOR_RANGE, Morphology
from gpuinvariants.sphere import Sphere, real_harmonics
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

# The microscope. The detector's values are in grey levels.
_VOXEL_SIZE = (0.8, 0.4, 0.4)
_PSF_SIGMA = (0.9, 0.3, 0.3)
_PSF_MARGIN = 3
_DETECTOR_GAIN = 150
_DETECTOR_OFFSET = 6
_NOISE_VARIANCE_FACTOR = 2

# The surface.
_SURFACE_RAY_COUNT = 590
_GOLDEN_ANGLE = 2.39996
_PORE_BULGE_SHARPNESS = 12
_SPINE_AMPLITUDE = 0.1
_SPINE_SHARPNESS = 90
_SPHERE_SPINE_FACTOR = 3  # spines on the whole surface, per spine on a 2D outline
# Dust is deformed by random spherical harmonics of bands 2 to 4.
_ROUGHNESS_BAND_COUNT = 5
_FIRST_ROUGHNESS_INDEX = 4
_ROUGHNESS_SIGMA = 0.05
_DUST_RADIUS_RANGE = (1.5, 7)
_DUST_ELONGATION_RANGE = (1, 2.5)
_DUST_WALL_THICKNESS = 9  # exceeds its radius, so dust is solid
_DUST_TEXTURE_CONTRAST = 0.3

# Emission, relative to that of the wall.
_EDGE_WIDTH = 0.5
_INTERIOR_EMISSION = 0.2
_PORE_CONTRAST = 0.85
_PORE_VARIANCE = 3  # µm², of a pore's Gaussian profile
_BRIGHTNESS_FACTOR_RANGE = (0.7, 1.3)
_ATTENUATION_PER_RADIUS = 0.25

# Placement.
_CONTACT_GAP = 0.01
_MIN_EDGE_GAP = 1
_GRAIN_MARGIN = 5
_GRAIN_JITTER = 1


def _compute_nearest_site_cosines(directions: FloatArray, site_count: int, *, equatorial: bool) -> FloatArray:
    """Return each direction's cosine to the nearest of evenly spaced sites, on the equator or a Fibonacci lattice."""
    indices = np.arange(site_count)
    heights = np.zeros(site_count) if equatorial else 1 - (2 * indices + 1) / site_count
    azimuths = indices * (2 * np.pi / site_count if equatorial else _GOLDEN_ANGLE)
    ring_radii = np.sqrt(1 - heights**2)
    sites = np.stack([heights, ring_radii * np.sin(azimuths), ring_radii * np.cos(azimuths)])
    cosines: FloatArray = (directions @ sites.astype(np.float32)).max(axis=1)
    return cosines


def _draw_dust_morphology(rng: np.random.Generator) -> Morphology:
    return Morphology(
        radius=rng.uniform(*_DUST_RADIUS_RANGE),
        elongation=rng.uniform(*_DUST_ELONGATION_RANGE),
        wall_thickness=_DUST_WALL_THICKNESS,
        texture_contrast=_DUST_TEXTURE_CONTRAST,
    )


class _Body:
    """A random grain or dust particle. `radius` is that of the sphere of equal volume."""

    def __init__(self, class_name: str, rng: np.random.Generator) -> None:
        self.class_name = class_name
        self._rotation = Rotation.random(rng=rng).as_matrix()
        self._morphology = _draw_dust_morphology(rng) if class_name == DUST else TAXA[class_name]
        # Only dust uses these coefficients. Drawing them for grains too is part of the fixed order of draws.
        self._roughness_coefficients = rng.normal(0, _ROUGHNESS_SIGMA, _ROUGHNESS_BAND_COUNT**2)
        self._roughness_coefficients[:_FIRST_ROUGHNESS_INDEX] = 0
        self.radius = self._morphology.radius * rng.uniform(*RADIUS_FACTOR_RANGE)

        sphere = Sphere.lebedev(_SURFACE_RAY_COUNT)
        border = self._compute_unscaled_border(sphere.directions)
        self._scale = self.radius / np.cbrt(border**3 @ sphere.weights)
        self.bounding_radius = float(self._scale * border.max())

    def _compute_unscaled_border(self, directions: FloatArray) -> FloatArray:
        """Return the distance to the surface along (n, 3) directions in the body's frame."""
        morphology = self._morphology
        border: FloatArray = 1 / np.sqrt(1 + directions[:, 2] ** 2 * (morphology.elongation**-2 - 1))
        if morphology.pore_bulge:
            cosines = _compute_nearest_site_cosines(directions, morphology.pore_count, equatorial=True)
            border *= 1 + 2 * morphology.pore_bulge * np.exp(_PORE_BULGE_SHARPNESS * (cosines - 1))
        if morphology.spine_count:
            spine_count = _SPHERE_SPINE_FACTOR * morphology.spine_count
            cosines = _compute_nearest_site_cosines(directions, spine_count, equatorial=False)
            border *= 1 + _SPINE_AMPLITUDE * np.exp(_SPINE_SHARPNESS * (cosines - 1))
        if self.class_name == DUST:
            border = border * np.exp(self._roughness_coefficients @ real_harmonics(directions, _ROUGHNESS_BAND_COUNT))
        return border

    def draw_emission(self, offsets: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return the (z, y, x) fluorescence at `offsets` of shape (z, y, x, 3) from the centre."""
        morphology = self._morphology
        distance = np.linalg.norm(offsets, axis=3) + np.float32(1e-6)  # never 0, since it is a divisor
        is_near = distance < self.bounding_radius + 2 * _EDGE_WIDTH
        directions = offsets[is_near] / distance[is_near, None] @ self._rotation.astype(np.float32)
        depth = self._scale * self._compute_unscaled_border(directions) - distance[is_near]

        wall_thickness = morphology.wall_thickness * rng.uniform(*WALL_FACTOR_RANGE)
        interior = np.clip((depth - wall_thickness) / _EDGE_WIDTH + 0.5, 0, 1)
        wall = np.clip(depth / _EDGE_WIDTH + 0.5, 0, 1) - interior
        if morphology.pore_count:
            cosines = _compute_nearest_site_cosines(directions, morphology.pore_count, equatorial=True)
            wall *= 1 - _PORE_CONTRAST * np.exp(self.radius**2 / _PORE_VARIANCE * (cosines - 1))

        noise = rng.standard_normal(is_near.shape, np.float32)
        texture = ndimage.gaussian_filter(noise, morphology.granule_size / np.array(_VOXEL_SIZE))
        # The interior has twice the wall's texture contrast.
        log_modulation = (2 * interior + wall) * morphology.texture_contrast * texture[is_near] / (texture.std() or 1)
        emission = np.zeros(is_near.shape, np.float32)
        emission[is_near] = (wall + _INTERIOR_EMISSION * interior) * np.exp(log_modulation)

        # The body absorbs light along z, so its far side is dimmer.
        path_length = np.clip(offsets[..., 0] / self.radius + 1, 0, 2)
        transmission = np.exp(-_ATTENUATION_PER_RADIUS * path_length)
        detected_emission: FloatArray = emission * rng.uniform(*_BRIGHTNESS_FACTOR_RANGE) * transmission
        return detected_emission


def _render_volume(
    bodies: Sequence[_Body], centres: FloatArray, shape: tuple[int, int, int], rng: np.random.Generator
) -> Volume:
    """Return an 8-bit volume, blurred by the point spread function and with shot noise."""
    voxel_size = np.array(_VOXEL_SIZE)
    emission = np.zeros(shape, np.float32)
    for body, centre in zip(bodies, centres, strict=True):
        start = np.maximum((centre - body.bounding_radius - _PSF_MARGIN) // voxel_size, 0).astype(int)
        stop = ((centre + body.bounding_radius + _PSF_MARGIN) // voxel_size + 1).astype(int)
        region = emission[tuple(map(slice, start, stop))]
        offsets = (np.moveaxis(np.indices(region.shape), 0, 3) + start) * voxel_size - centre
        body_emission = body.draw_emission(offsets.astype(np.float32), rng)
        region += ndimage.gaussian_filter(body_emission, _PSF_SIGMA / voxel_size, mode="constant")
    grey = _DETECTOR_GAIN * emission + _DETECTOR_OFFSET
    grey += np.sqrt(_NOISE_VARIANCE_FACTOR * grey) * rng.standard_normal(shape, np.float32)
    return Volume(np.clip(grey + 0.5, 0, 255).astype(np.uint8), _VOXEL_SIZE)


def _find_free_position(
    body: _Body, placed_bodies: Sequence[_Body], centres: FloatArray, extent: FloatArray, rng: np.random.Generator
) -> FloatArray | None:
    """Return a centre at which the body's bounding sphere is inside the volume and intersects no other."""
    contact_distances = np.array([placed_body.bounding_radius for placed_body in placed_bodies]) + body.bounding_radius
    for _ in range(MAX_PLACEMENT_ATTEMPTS):
        centre: FloatArray = rng.uniform(0, extent)
        if placed_bodies and rng.random() < TOUCHING_PROBABILITY:
            neighbour_index = rng.integers(len(placed_bodies))
            offset = Rotation.random(rng=rng).apply([contact_distances[neighbour_index] + _CONTACT_GAP, 0, 0])
            centre = centres[neighbour_index] + offset
        is_separate = (np.linalg.norm(centres - centre, axis=1) >= contact_distances).all()
        is_inside = (np.minimum(centre, extent - centre) > body.bounding_radius + _MIN_EDGE_GAP).all()
        if is_separate and is_inside:
            return centre
    return None


def simulate_volume(
    seed: Seed = 0, *, grains: int = 4, dust_particles: int = 8, shape: tuple[int, int, int] = CONFOCAL_SHAPE
) -> tuple[Volume, GroundTruth]:
    """Simulate a confocal volume with grains of random taxa and dust.

    Parameters
    ----------
    seed : int or sequence of int, default 0
        The same seed gives the same volume.
    grains : int, default 4
        The number of pollen grains. A particle for which no free position is found is omitted.
    dust_particles : int, default 8
        The number of dust particles.
    shape : tuple of int, default (72, 384, 384)
        The number of voxels along (z, y, x).

    Returns
    -------
    volume : Volume
        An 8-bit volume with voxels of (0.8, 0.4, 0.4) micrometres.
    truth : GroundTruth
        For the n particles, including dust: `centres` of shape (n, 3) as (z, y, x) and `radii` of shape (n,), both
        in micrometres, and the class names `taxa`. A radius is that of the sphere of equal volume.

    Examples
    --------
    >>> volume, truth = gi.simulate_volume(seed=1, grains=0, dust_particles=2, shape=(50, 120, 120))
    >>> volume.shape, truth.taxa.tolist()
    ((50, 120, 120), ['dust', 'dust'])
    """
    rng = np.random.default_rng(seed)
    extent = np.array(shape) * _VOXEL_SIZE
    bodies: list[_Body] = []
    centres: FloatArray = np.empty((0, 3))
    for class_name in draw_class_names(grains, dust_particles, rng):
        body = _Body(class_name, rng)
        centre = _find_free_position(body, bodies, centres, extent, rng)
        if centre is not None:
            bodies.append(body)
            centres = np.vstack([centres, centre])
    truth = GroundTruth(
        centres=centres,
        radii=np.array([body.radius for body in bodies]),
        taxa=np.array([body.class_name for body in bodies], str),
    )
    return _render_volume(bodies, centres, shape, rng), truth


def simulate_confocal_grain(taxon: str, seed: Seed = 0) -> Volume:
    """Simulate a small confocal volume with one particle near its centre, as a training example.

    Parameters
    ----------
    taxon : str
        One of the class names that `simulate_grain` lists.
    seed : int or sequence of int, default 0
        The same seed gives the same volume.

    Returns
    -------
    Volume
        An 8-bit volume with voxels of (0.8, 0.4, 0.4) micrometres.

    Examples
    --------
    >>> gi.simulate_confocal_grain("Urtica", seed=1).spacing
    (0.8, 0.4, 0.4)
    """
    rng = np.random.default_rng(seed)
    body = _Body(validate_choice(taxon, CLASS_NAMES, "taxon"), rng)
    half_extent = body.bounding_radius + _GRAIN_MARGIN
    depth, height, width = (math.ceil(2 * half_extent / spacing) for spacing in _VOXEL_SIZE)
    centres = half_extent + rng.uniform(-_GRAIN_JITTER, _GRAIN_JITTER, (1, 3))
    return _render_volume([body], centres, (depth, height, width), rng)
