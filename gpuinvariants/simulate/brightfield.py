"""Bright-field focus stacks of simulated particles.

A seed must keep giving the same pixels, so the order of the draws from `rng` is fixed. Lengths are in micrometres.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft

from gpuinvariants.defaults import MONITOR_SHAPE
from gpuinvariants.errors import validate_choice
from gpuinvariants.simulate.ground_truth import (
    MAX_PLACEMENT_ATTEMPTS,
    TOUCHING_PROBABILITY,
    GroundTruth,
    Seed,
    draw_class_names,
)
from gpuinvariants.simulate.particles import RAY_ANGLES, RAY_COUNT, Specimen, draw_specimen
from gpuinvariants.simulate.taxa import CLASS_NAMES
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

# The optics of the thesis's pollen monitor.
_Z_SPACING = 1.5
_PIXEL_SIZE = 0.3225
_WAVELENGTH = 0.533 / 1.45  # its green LED, in the embedding medium
_IN_FOCUS_BLUR_SIGMA = 0.22
# Blur sigma per micrometre of defocus. A narrow illumination cone gives the Fresnel rings, and a wide one the blur.
_CONE_SLOPES = (0.02, 0.13)
_PHASE_TO_ABSORPTION_RATIO = 0.15
_MIN_EXPONENT = -30  # avoids denormal float32 values, which are slow
_TAPER_STEEPNESS = 5  # a specimen's image fades to 0 over the outer fifth of its radius

# Illumination, in grey values and pixels.
_BRIGHTNESS_RANGE = (170, 210)
_MAX_AXIS_OFFSET_PIXELS = 150
_VIGNETTING_RADIUS_PIXELS = 870
_VIGNETTING_STRENGTH = 0.25
_SHOT_NOISE_FACTOR = 0.15

# Placement.
_DEPTH_FRACTION_RANGE = (0.3, 0.7)
_NEIGHBOUR_Z_SIGMA = 2
_OVERLAP_TOLERANCE = 0.3

# The stack of a single grain.
_GRAIN_LAYER_COUNT = 21
_GRAIN_MARGIN = 6
_GRAIN_LATERAL_JITTER = 1.5
_GRAIN_Z_JITTER = 2


class Placement(NamedTuple):
    specimen: Specimen
    z: float
    y: float
    x: float


def _compute_transfer_function(defocus: FloatArray, squared_frequencies: FloatArray) -> FloatArray:
    """Return the contrast transfer of a weak object in partially coherent light: Fresnel rings that fade."""
    phase = np.float32(np.pi * _WAVELENGTH) * defocus * squared_frequencies
    envelope = np.zeros_like(phase)
    for slope in _CONE_SLOPES:
        blur_variance = _IN_FOCUS_BLUR_SIGMA**2 + (slope * defocus) ** 2
        exponent = np.float32(-2 * np.pi**2) * squared_frequencies * blur_variance
        envelope += np.exp(np.maximum(exponent, _MIN_EXPONENT)) / len(_CONE_SLOPES)
    transfer: FloatArray = (np.cos(phase) + np.float32(_PHASE_TO_ABSORPTION_RATIO) * np.sin(phase)) * envelope
    return transfer


def _render_through_focus(specimen: Specimen, focus_heights: FloatArray) -> FloatArray:
    """Return (layer, size, size): the apparent optical density with the focus at each height from the centre."""
    size = specimen.slices.shape[1]
    y_frequencies = np.fft.fftfreq(size, _PIXEL_SIZE)[:, None]
    x_frequencies = np.fft.rfftfreq(size, _PIXEL_SIZE)
    squared_frequencies = (y_frequencies**2 + x_frequencies**2).astype(np.float32)
    spectrum = np.zeros((len(focus_heights), *squared_frequencies.shape), np.complex64)
    for slice_spectrum, height in zip(scipy.fft.rfft2(specimen.slices), specimen.heights, strict=True):
        defocus = (focus_heights - height).astype(np.float32)[:, None, None]
        spectrum += slice_spectrum * _compute_transfer_function(defocus, squared_frequencies)

    relative_distance = np.hypot(*(np.indices((size, size)) - size // 2)) / (size // 2)
    taper = np.sin(np.pi / 2 * np.clip((1 - relative_distance) * _TAPER_STEEPNESS, 0, 1), dtype=np.float32) ** 2
    density: FloatArray = scipy.fft.irfft2(spectrum, (size, size)) * taper
    return density


def _render_density(placements: Sequence[Placement], shape: tuple[int, int, int]) -> FloatArray:
    depth, height, width = shape
    density = np.zeros(shape, np.float32)
    for specimen, z, y, x in placements:
        image = _render_through_focus(specimen, np.arange(depth) * _Z_SPACING - z)
        size = image.shape[1]
        top = round(y / _PIXEL_SIZE) - size // 2
        left = round(x / _PIXEL_SIZE) - size // 2
        visible_image = image[:, max(-top, 0) : height - top, max(-left, 0) : width - left]
        density[:, max(top, 0) : top + size, max(left, 0) : left + size] += visible_image
    return density


def _draw_illumination(height: int, width: int, rng: np.random.Generator) -> FloatArray:
    """Return the grey values of an empty field, with vignetting around a random optical axis."""
    axis_offset = rng.uniform(-_MAX_AXIS_OFFSET_PIXELS, _MAX_AXIS_OFFSET_PIXELS, (2, 1, 1))
    rows, columns = (np.indices((height, width)) + axis_offset).astype(np.float32)
    squared_distance = ((rows - height / 2) ** 2 + (columns - width / 2) ** 2) / _VIGNETTING_RADIUS_PIXELS**2
    brightness = np.float32(rng.uniform(*_BRIGHTNESS_RANGE))
    illumination: FloatArray = brightness / (1 + np.float32(_VIGNETTING_STRENGTH) * squared_distance)
    return illumination


def render_stack(placements: Sequence[Placement], shape: tuple[int, int, int], rng: np.random.Generator) -> Volume:
    """Return an 8-bit stack with uneven illumination and shot noise."""
    depth, height, width = shape
    density = _render_density(placements, shape)
    illumination = _draw_illumination(height, width, rng)
    # Each layer takes a random window of one noise pool. Drawing 100 million values would take longer than the optics.
    pixel_count = height * width
    noise_pool = rng.standard_normal(2 * pixel_count, np.float32) * np.float32(_SHOT_NOISE_FACTOR)
    stack = np.empty(shape, np.uint8)
    for layer_index, offset in enumerate(rng.integers(pixel_count, size=depth)):
        grey = illumination * np.exp(-density[layer_index])
        grey += np.sqrt(grey) * noise_pool[offset : offset + pixel_count].reshape(height, width)
        stack[layer_index] = np.clip(grey + 0.5, 0, 255)
    return Volume(stack, (_Z_SPACING, _PIXEL_SIZE, _PIXEL_SIZE))


def _get_lateral_extent(shape: tuple[int, int, int]) -> FloatArray:
    return np.array(shape[1:], float) * _PIXEL_SIZE


def _propose_placement(
    specimen: Specimen, placements: Sequence[Placement], shape: tuple[int, int, int], rng: np.random.Generator
) -> Placement:
    """Return a position on the pixel grid: either uniformly random, or in contact with one of `placements`."""
    z = rng.uniform(*_DEPTH_FRACTION_RANGE) * (shape[0] - 1) * _Z_SPACING
    position = rng.uniform(0, _get_lateral_extent(shape))
    if placements and rng.random() < TOUCHING_PROBABILITY:
        neighbour = placements[int(rng.integers(len(placements)))]
        ray_index = rng.integers(RAY_COUNT)
        distance = neighbour.specimen.border[ray_index] + specimen.border[ray_index - RAY_COUNT // 2] + _PIXEL_SIZE
        direction = np.array([np.sin(RAY_ANGLES[ray_index]), np.cos(RAY_ANGLES[ray_index])])
        position = np.array([neighbour.y, neighbour.x]) + distance * direction
        z = float(np.clip(neighbour.z + rng.normal(0, _NEIGHBOUR_Z_SIGMA), 0, (shape[0] - 1) * _Z_SPACING))
    y, x = np.rint(position / _PIXEL_SIZE) * _PIXEL_SIZE
    return Placement(specimen, z, y, x)


def _is_overlapping(first: Placement, second: Placement) -> bool:
    """Return whether, seen along z, the outline of `first` enters that of `second` or covers its centre."""
    y_offset = first.y - second.y
    x_offset = first.x - second.x
    outline_y = y_offset + first.specimen.border * np.sin(RAY_ANGLES)
    outline_x = x_offset + first.specimen.border * np.cos(RAY_ANGLES)
    ray_indices = np.rint(np.degrees(np.arctan2(outline_y, outline_x))).astype(int) % RAY_COUNT
    is_inside_second = np.hypot(outline_y, outline_x) < second.specimen.border[ray_indices] - _OVERLAP_TOLERANCE
    return bool(is_inside_second.any() or np.hypot(y_offset, x_offset) < first.specimen.radius)


def _place_specimens(
    specimens: Sequence[Specimen], shape: tuple[int, int, int], rng: np.random.Generator
) -> list[Placement]:
    """Place the specimens inside the field without overlap, omitting those for which no position is found."""
    y_extent, x_extent = _get_lateral_extent(shape)
    placements: list[Placement] = []
    for specimen in specimens:
        for _ in range(MAX_PLACEMENT_ATTEMPTS):
            candidate = _propose_placement(specimen, placements, shape, rng)
            edge_distance = min(candidate.y, candidate.x, y_extent - candidate.y, x_extent - candidate.x)
            is_inside = edge_distance >= specimen.border.max()
            if is_inside and not any(_is_overlapping(candidate, placement) for placement in placements):
                placements.append(candidate)
                break
    return placements


def simulate_stack(
    seed: Seed = 0, *, grains: int = 4, dust_particles: int = 8, shape: tuple[int, int, int] = MONITOR_SHAPE
) -> tuple[Volume, GroundTruth]:
    """Simulate a pollen monitor's bright-field focus stack, with grains of random taxa and dust.

    Parameters
    ----------
    seed : int or sequence of int, default 0
        The same seed gives the same stack.
    grains : int, default 4
        The number of pollen grains. A particle for which no free position is found is omitted.
    dust_particles : int, default 8
        The number of dust particles.
    shape : tuple of int, default (70, 1040, 1392)
        The number of voxels along (z, y, x).

    Returns
    -------
    volume : Volume
        An 8-bit stack with voxels of (1.5, 0.3225, 0.3225) micrometres.
    truth : GroundTruth
        For the n particles, including dust: `centres` of shape (n, 3) as (z, y, x) and `radii` of shape (n,), both
        in micrometres, and the class names `taxa`.

    Examples
    --------
    >>> stack, truth = gi.simulate_stack(seed=1, grains=2, dust_particles=1, shape=(12, 300, 300))
    >>> stack.shape, truth.centres.shape
    ((12, 300, 300), (3, 3))
    """
    rng = np.random.default_rng(seed)
    specimens = [draw_specimen(name, _PIXEL_SIZE, rng) for name in draw_class_names(grains, dust_particles, rng)]
    placements = _place_specimens(specimens, shape, rng)
    truth = GroundTruth(
        centres=np.array([(placement.z, placement.y, placement.x) for placement in placements]).reshape(-1, 3),
        radii=np.array([placement.specimen.radius for placement in placements]),
        taxa=np.array([placement.specimen.class_name for placement in placements], str),
    )
    return render_stack(placements, shape, rng), truth


def simulate_grain(taxon: str, seed: Seed = 0) -> Volume:
    """Simulate a small bright-field focus stack with one particle near its centre, as a training example.

    Parameters
    ----------
    taxon : str
        "Alnus", "Ambrosia", "Apiaceae", "Artemisia", "Betula", "Corylus", "Poaceae", "Urtica" or "dust".
    seed : int or sequence of int, default 0
        The same seed gives the same stack.

    Returns
    -------
    Volume
        An 8-bit stack of 21 square layers, with voxels of (1.5, 0.3225, 0.3225) micrometres.

    Examples
    --------
    >>> gi.simulate_grain("Betula", seed=1).spacing
    (1.5, 0.3225, 0.3225)
    """
    rng = np.random.default_rng(seed)
    specimen = draw_specimen(validate_choice(taxon, CLASS_NAMES, "taxon"), _PIXEL_SIZE, rng)
    size = int(2 * (specimen.border.max() + _GRAIN_MARGIN) / _PIXEL_SIZE)
    y, x = size / 2 * _PIXEL_SIZE + rng.uniform(-_GRAIN_LATERAL_JITTER, _GRAIN_LATERAL_JITTER, 2)
    z = _GRAIN_LAYER_COUNT // 2 * _Z_SPACING + rng.uniform(-_GRAIN_Z_JITTER, _GRAIN_Z_JITTER)
    return render_stack([Placement(specimen, z, y, x)], (_GRAIN_LAYER_COUNT, size, size), rng)
