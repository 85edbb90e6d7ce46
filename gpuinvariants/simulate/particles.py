"""Simulated grains and dust in transmitted light, as optical density in a few thin slices.

A seed must keep giving the same pixels, so the order of the draws from `rng` is fixed. Lengths are in micrometres.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from gpuinvariants.simulate.taxa import DUST, RADIUS_FACTOR_RANGE, TAXA, WALL_FACTOR_RANGE, Morphology
from gpuinvariants.types import FloatArray

RAY_COUNT = 360
RAY_ANGLES = np.radians(np.arange(RAY_COUNT))
"""One ray per degree."""

_DEFOCUS_MARGIN = 14.0  # around a particle, for its Fresnel rings

# A grain's outline.
_ELONGATION_SIGMA = 0.025
_PORE_BULGE_FACTOR_RANGE = (0.7, 1.3)
_SPINE_AMPLITUDE = 0.02
_IRREGULAR_HARMONICS = (2, 3, 4)
_IRREGULARITY_SIGMA = 0.006

# A grain's equatorial slice. Densities are multiplied by a stain factor.
_STAIN_FACTOR_RANGE = (0.7, 1.2)
_WALL_DENSITY = 0.75
_INTERIOR_DENSITY = 0.12
# A thick wall appears as two dark lines with a paler layer between. Its depth and width are in wall thicknesses.
_MIN_LAYERED_WALL_THICKNESS = 2
_PALE_LAYER_CONTRAST = 0.65
_PALE_LAYER_DEPTH = 0.45
_PALE_LAYER_WIDTH = 0.22
# A pore is a pale gap in the wall, inside a dark ring (the annulus).
_PORE_CONTRAST = 0.7
_PORE_WIDTH = 0.9
_ANNULUS_DENSITY = 0.3
_ANNULUS_RADIUS = 2.2
_ANNULUS_WIDTH = 0.45

# The slices above and below the equator show the surface relief. Their height and fade are in grain radii.
_CAP_HEIGHT = 0.7
_CAP_FADE = 0.5
_RELIEF_SIGMA = 0.5
_SMOOTH_RELIEF_DENSITY = 0.025
_SPINY_RELIEF_DENSITY = 0.09

_DUST_PROBABILITIES = {"flake": 0.5, "fibre": 0.15, "soot": 0.2, "droplet": 0.15}
_DUST_ROUGHNESS = {"flake": 0.3, "fibre": 0.1, "soot": 0.08, "droplet": 0.0}
_DUST_HARMONICS = range(2, 12)
_DUST_RADIUS_RANGE = (2, 12)
_FIBRE_RADIUS_RANGE = (2, 6)
_DUST_DENSITY_RANGE = (0.4, 2)
_DUST_TEXTURE_SIGMA_RANGE = (0.5, 2)
_DUST_TEXTURE_CONTRAST = 0.3
_DROPLET_RIM_DENSITY = 1.6
_DROPLET_RIM_WIDTH = 0.3  # in droplet radii


@dataclass(frozen=True)
class Specimen:
    """One particle, independent of its position in a stack."""

    class_name: str
    slices: FloatArray
    """(n, size, size) optical densities."""
    heights: tuple[float, ...]
    """The z of each slice, relative to the centre."""
    border: FloatArray
    """The distance from the centre to the outer wall along each of `RAY_ANGLES`, as in `Particles`."""

    @property
    def radius(self) -> float:
        return float(_compute_rms_radius(self.border))


class _PolarGrid(NamedTuple):
    """For each pixel of a slice: its polar coordinates, and its depth inside the border (negative outside)."""

    distance: FloatArray
    angle: FloatArray
    depth: FloatArray


def _compute_rms_radius(border: FloatArray) -> float:
    return float(np.sqrt(np.mean(border**2)))


def _make_polar_grid(border: FloatArray, pixel_size: float) -> _PolarGrid:
    half_size = cv2.getOptimalDFTSize(int((border.max() + _DEFOCUS_MARGIN) / pixel_size))
    y, x = (np.indices((2 * half_size, 2 * half_size)) - half_size) * pixel_size
    distance = np.hypot(y, x)
    angle = np.arctan2(y, x)
    return _PolarGrid(distance, angle, depth=np.interp(angle, RAY_ANGLES, border, period=2 * np.pi) - distance)


def _make_ellipse_border(elongation: float, orientation: float) -> FloatArray:
    border: FloatArray = 1 / np.hypot(np.cos(RAY_ANGLES - orientation), elongation * np.sin(RAY_ANGLES - orientation))
    return border


def _make_soft_mask(depth: FloatArray, pixel_size: float) -> FloatArray:
    """Return 1 where `depth` is positive and 0 elsewhere, anti-aliased over one pixel."""
    return np.clip(depth / pixel_size + 0.5, 0, 1)


def _draw_harmonic(order: int, amplitude_sigma: float, rng: np.random.Generator) -> FloatArray:
    """Return a cosine of `order` periods around the border, with a random amplitude and phase."""
    amplitude = rng.normal(0, amplitude_sigma)
    phase = rng.uniform(0, 2 * np.pi)
    harmonic: FloatArray = amplitude * np.cos(order * RAY_ANGLES + phase)
    return harmonic


def _draw_texture(shape: tuple[int, ...], sigma_pixels: float, rng: np.random.Generator) -> FloatArray:
    """Return smoothed Gaussian noise of unit variance."""
    noise: FloatArray = np.asarray(cv2.GaussianBlur(rng.standard_normal(shape), (0, 0), sigma_pixels), np.float64)
    return noise / float(noise.std())


def _draw_grain_shape(morphology: Morphology, orientation: float, rng: np.random.Generator) -> FloatArray:
    """Return a border whose size is not yet normalized."""
    border = _make_ellipse_border(morphology.elongation * rng.normal(1, _ELONGATION_SIGMA), orientation)
    pore_bulge = morphology.pore_bulge * rng.uniform(*_PORE_BULGE_FACTOR_RANGE)
    border *= 1 + pore_bulge * np.cos(morphology.pore_count * (RAY_ANGLES - orientation))
    border *= 1 + _SPINE_AMPLITUDE * np.cos(morphology.spine_count * (RAY_ANGLES - orientation))
    for order in _IRREGULAR_HARMONICS:
        border *= 1 + _draw_harmonic(order, _IRREGULARITY_SIGMA, rng)
    return border


def _draw_equatorial_slice(
    morphology: Morphology, grid: _PolarGrid, orientation: float, pixel_size: float, rng: np.random.Generator
) -> FloatArray:
    wall_thickness = morphology.wall_thickness * rng.uniform(*WALL_FACTOR_RANGE)
    body = _make_soft_mask(grid.depth, pixel_size)
    interior = _make_soft_mask(grid.depth - wall_thickness, pixel_size)
    wall = body - interior
    if wall_thickness > _MIN_LAYERED_WALL_THICKNESS:
        layer_offset = (grid.depth - _PALE_LAYER_DEPTH * wall_thickness) / (_PALE_LAYER_WIDTH * wall_thickness)
        wall *= 1 - _PALE_LAYER_CONTRAST * np.exp(-(layer_offset**2))

    texture = _draw_texture(grid.depth.shape, morphology.granule_size / pixel_size, rng)
    density = _WALL_DENSITY * wall + interior * (_INTERIOR_DENSITY + morphology.texture_contrast * texture)
    for pore_index in range(morphology.pore_count):
        angle_from_pore = grid.angle - orientation - 2 * np.pi * pore_index / morphology.pore_count
        arc_length = grid.distance * np.angle(np.exp(1j * angle_from_pore))  # with the angle wrapped to ±π
        pore = np.exp(-((arc_length / _PORE_WIDTH) ** 2) - (grid.depth / (wall_thickness + 1)) ** 2)
        density *= 1 - _PORE_CONTRAST * pore
        annulus_offset = (np.hypot(arc_length, grid.depth - wall_thickness) - _ANNULUS_RADIUS) / _ANNULUS_WIDTH
        density += _ANNULUS_DENSITY * body * np.exp(-(annulus_offset**2))
    return density


def _draw_grain(taxon: str, pixel_size: float, rng: np.random.Generator) -> Specimen:
    morphology = TAXA[taxon]
    orientation = rng.uniform(0, 2 * np.pi)
    border = _draw_grain_shape(morphology, orientation, rng)
    radius = morphology.radius * rng.uniform(*RADIUS_FACTOR_RANGE)
    border *= radius / _compute_rms_radius(border)

    grid = _make_polar_grid(border, pixel_size)
    equator = _draw_equatorial_slice(morphology, grid, orientation, pixel_size, rng)
    cap_mask = np.clip(grid.depth / (_CAP_FADE * radius), 0, 1)
    relief = _SPINY_RELIEF_DENSITY if morphology.spine_count else _SMOOTH_RELIEF_DENSITY
    caps = [relief * cap_mask * _draw_texture(grid.depth.shape, _RELIEF_SIGMA / pixel_size, rng) for _ in range(2)]
    slices = np.array([equator, *caps], np.float32) * np.float32(rng.uniform(*_STAIN_FACTOR_RANGE))
    return Specimen(taxon, slices, heights=(0.0, -_CAP_HEIGHT * radius, _CAP_HEIGHT * radius), border=border)


def _draw_dust(pixel_size: float, rng: np.random.Generator) -> Specimen:
    """Return a mineral flake, a fibre, a round soot particle or a droplet."""
    kind = str(rng.choice(list(_DUST_PROBABILITIES), p=list(_DUST_PROBABILITIES.values())))
    orientation = rng.uniform(0, np.pi)
    elongations = {"flake": rng.uniform(1, 2), "fibre": rng.uniform(5, 10), "soot": 1.1, "droplet": 1.0}
    border = _make_ellipse_border(elongations[kind], orientation)
    for order in _DUST_HARMONICS:
        border *= np.exp(_draw_harmonic(order, _DUST_ROUGHNESS[kind] / order, rng))
    radius_range = _FIBRE_RADIUS_RANGE if kind == "fibre" else _DUST_RADIUS_RANGE
    border *= rng.uniform(*radius_range) / _compute_rms_radius(border)

    depth = _make_polar_grid(border, pixel_size).depth
    if kind == "droplet":
        density = _DROPLET_RIM_DENSITY * np.exp(-np.maximum(depth, 0) / (_DROPLET_RIM_WIDTH * border.mean()))
    else:
        median_density = rng.uniform(*_DUST_DENSITY_RANGE)
        texture = _draw_texture(depth.shape, rng.uniform(*_DUST_TEXTURE_SIGMA_RANGE) / pixel_size, rng)
        density = median_density * np.exp(_DUST_TEXTURE_CONTRAST * texture)
    slices = (density * _make_soft_mask(depth, pixel_size))[None].astype(np.float32)
    return Specimen(DUST, slices, heights=(0.0,), border=border)


def draw_specimen(class_name: str, pixel_size: float, rng: np.random.Generator) -> Specimen:
    """Return a grain of one of `TAXA`, or `DUST`, with a random size, orientation, density and texture."""
    return _draw_dust(pixel_size, rng) if class_name == DUST else _draw_grain(class_name, pixel_size, rng)
