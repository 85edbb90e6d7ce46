"""The default descriptor for transmitted light: MiSP profiles at several scales of a size-normalized particle.

The comment on each block lists its axes after the particle axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self, override

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.descriptors.base import BlockDescriptor, BlockValues, InputProperties, add_name_suffix
from gpuinvariants.descriptors.names import number_labels
from gpuinvariants.descriptors.shells import (
    LocalStructure,
    compute_histograms,
    compute_profile,
    get_effective_sigma,
    get_triangular_weights,
)
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches, offset_centres_in_z
from gpuinvariants.sampling.rays import EPSILON, differentiate_border, get_sample_steps, smooth_border
from gpuinvariants.types import BackendName, FloatArray
from gpuinvariants.volume import Volume


class _Scale(NamedTuple):
    sigma_px: float
    sample_count: int
    """Per ray."""
    ray_count: int


_TEXTURE_SCALES = (_Scale(0.5, 36, 128), _Scale(1.0, 36, 128), _Scale(2.0, 24, 64), _Scale(4.0, 18, 64))

_RADIUS_PX = 44
"""Every particle is resampled to this radius."""
_PATCH_SIZE = 144
_HALF_PATCH_SIZE = _PATCH_SIZE // 2
_BORDER_HARMONIC_COUNT = 12
_OUTLINE_LABELS = (*number_labels("term", range(1, _BORDER_HARMONIC_COUNT + 1)), "max", "min", "std")
_RAY_COUNT = 128

# Distances from the centre, as multiples of the outline's.
_MIN_SAMPLED_RADIUS = 0.1
_MAX_SAMPLED_RADIUS = 1.08
_MAX_INTERIOR_RADIUS = 0.95
_ISOLATION_RADIUS = 1.12
"""Pixels beyond it do not affect the features."""

_GREY_SAMPLE_COUNT = 36
_INTERIOR_SAMPLE_COUNT = 32
"""The grey samples per ray that lie inside the outline."""
_MEAN_INTERIOR_RADIUS = np.float32(0.525)

_SCULPTURE_ZOOM = 2.5
_SCULPTURE_PATCH_SIZE = 96
_SCULPTURE_SIGMAS_PX = (0.6, 1.3)

_LAYER_OFFSET = 0.35
"""The distance of the layers above and below the sharpest one, in radii."""
_LAYER_SIGMA_PX = 0.7


@dataclass(frozen=True, eq=False)
class _NormalizedParticles:
    """What all blocks share: a batch at a radius of `_RADIUS_PX`, and its grey-value statistics."""

    volume: Volume
    centres: FloatArray
    radius: FloatArray
    """(n,), in the volume's unit."""
    pixel_size: FloatArray
    """(n,), in the volume's unit."""
    border: FloatArray
    """(n, rays), smoothed, in patch pixels."""
    grey_samples: FloatArray
    """(n, samples, rays), not standardized."""
    mean: FloatArray
    """(n, 1, 1), inside the outline."""
    deviation: FloatArray
    """(n, 1, 1): the standard deviation inside the outline."""
    patches: FloatArray
    """(n, size, size), isolated and standardized."""


def _get_sample_radii(
    border: FloatArray, sample_count: int, ray_count: int, max_radius: float = _MAX_SAMPLED_RADIUS
) -> FloatArray:
    """Return (n, samples, rays) radii on shells that are scaled copies of the outline."""
    fractions = get_sample_steps(border, _MIN_SAMPLED_RADIUS, max_radius, sample_count)
    return border[:, None, :: border.shape[1] // ray_count] * fractions[:, None]


def _normalize_particles(volume: Volume, particles: Particles) -> _NormalizedParticles:
    xp = volume.backend.xp
    ops = volume.backend.ops
    pixel_size = particles.radius / np.float32(_RADIUS_PX)
    border = smooth_border(particles.border, _BORDER_HARMONIC_COUNT, _RAY_COUNT) / pixel_size[:, None]
    patches = cut_patches(volume, particles.centres, pixel_size, _PATCH_SIZE)
    patches = ops.isolate_particles(patches, border * _ISOLATION_RADIUS)
    grey_samples = ops.sample_rays(patches, _get_sample_radii(border, _GREY_SAMPLE_COUNT, _RAY_COUNT), 0)[0]

    # The area that a sample represents is proportional to its radius.
    interior = grey_samples[:, :_INTERIOR_SAMPLE_COUNT]
    interior_radii = get_sample_steps(border, _MIN_SAMPLED_RADIUS, _MAX_INTERIOR_RADIUS, _INTERIOR_SAMPLE_COUNT)
    area_weights = interior_radii[:, None] / _MEAN_INTERIOR_RADIUS
    mean = (interior * area_weights).mean(axis=(1, 2), keepdims=True)
    deviation = xp.sqrt(((interior - mean) ** 2 * area_weights).mean(axis=(1, 2), keepdims=True))
    deviation += 1e-4 * xp.abs(mean) + 1e-20  # keeps the features of a uniform image finite
    deviation = xp.maximum(deviation, 1e-6 * patches.max(axis=(1, 2), keepdims=True))  # and those of a black interior

    return _NormalizedParticles(
        volume=volume,
        centres=particles.centres,
        radius=particles.radius,
        pixel_size=pixel_size,
        border=border,
        grey_samples=grey_samples,
        mean=mean,
        deviation=deviation,
        patches=(patches - mean) / deviation,
    )


def _compute_outline_blocks(border: FloatArray) -> Iterator[BlockValues]:
    backend = get_backend(border)
    xp = backend.xp
    log_border = xp.log(border / _RADIUS_PX)

    statistics = xp.stack([log_border.max(axis=1), log_border.min(axis=1), log_border.std(axis=1)], axis=1)
    spectrum = xp.sqrt(backend.ops.compute_fourier_magnitudes(log_border, _BORDER_HARMONIC_COUNT + 1)[:, 1:])
    yield BlockValues("outline", 1.0, xp.concatenate([spectrum, statistics], axis=1), axes=[_OUTLINE_LABELS])

    rays_per_radian = np.float32(border.shape[1] / (2 * np.pi))
    slope = differentiate_border(log_border) * rays_per_radian
    curvature = differentiate_border(slope) * rays_per_radian
    quantities = (xp.tanh(3 * xp.abs(slope)), 0.5 + 0.5 * xp.tanh(0.5 * curvature), 0.5 + 0.5 * xp.tanh(5 * log_border))
    histograms = [
        compute_histograms(quantity[:, None], xp.ones_like(log_border)[:, None], shell_count=1, bin_count=5)
        for quantity in quantities
    ]
    yield BlockValues("corners", 0.4, xp.stack(histograms, axis=1), axes=[("slope", "curvature", "radius"), "bin"])


def _compute_global_blocks(batch: _NormalizedParticles) -> Iterator[BlockValues]:
    xp = batch.volume.backend.xp
    yield BlockValues("size", 0.6, xp.log(batch.radius))
    yield BlockValues("contrast", 0.1, xp.log(batch.deviation / (xp.abs(batch.mean) + batch.deviation)))
    yield from _compute_outline_blocks(batch.border)

    # The bins span ±2.5 standard deviations.
    grey = (batch.grey_samples - batch.mean) / (5 * batch.deviation) + 0.5
    yield BlockValues(
        "grey", 0.5, compute_histograms(grey, xp.ones_like(grey), shell_count=12, bin_count=7), axes=["shell", "bin"]
    )


def _compute_texture_blocks(batch: _NormalizedParticles, scale: _Scale) -> Iterator[BlockValues]:
    xp = batch.volume.backend.xp
    ops = batch.volume.backend.ops
    radii = _get_sample_radii(batch.border, scale.sample_count, scale.ray_count)
    structure = LocalStructure.from_patches(batch.patches, radii, scale.sigma_px)
    gradient = structure.gradient_magnitude
    uniform = xp.ones_like(gradient)

    def stack_histograms(*values_and_weights: tuple[FloatArray, FloatArray], shells: int, bins: int) -> FloatArray:
        histograms = [compute_histograms(*pair, shell_count=shells, bin_count=bins) for pair in values_and_weights]
        return xp.stack(histograms, axis=1)

    profile = compute_profile(structure.gradient_direction, gradient, shell_count=6, bin_count=4)
    yield BlockValues(
        "edge_spectrum", 0.18, xp.sqrt(ops.compute_fourier_magnitudes(profile, 8)), axes=["shell", "direction", "term"]
    )

    edges = compute_histograms(structure.gradient_direction, gradient, shell_count=12, bin_count=7)
    yield BlockValues("edge_direction", 0.18, edges, axes=["shell", "direction"])

    spots = compute_histograms(structure.shape_index, structure.curvedness, shell_count=6, bin_count=7)
    yield BlockValues("spots", 0.15, spots, axes=["shell", "shape"])

    dark_ridges = structure.ridge_strength * structure.shape_index
    bright_ridges = structure.ridge_strength - dark_ridges
    ridges = stack_histograms(
        (structure.ridge_direction, dark_ridges), (structure.ridge_direction, bright_ridges), shells=6, bins=3
    )
    yield BlockValues("ridges", 0.25, ridges, axes=[("dark", "bright"), "shell", "direction"])

    # Every sample counts equally, regardless of its magnitude.
    structure_types = stack_histograms(
        (structure.shape_index, uniform),
        (structure.curvature_dominance, uniform),
        (structure.gradient_direction, uniform),
        shells=3,
        bins=6,
    )
    yield BlockValues(
        "structure_types", 0.15, structure_types, axes=[("shape", "dominance", "direction"), "shell", "bin"]
    )

    # The bins span scale-normalized log values from -4.75 to 0.25.
    sigma = get_effective_sigma(scale.sigma_px)
    log_gradient = xp.log(sigma * gradient + 1e-6)
    log_curvedness = xp.log(1.5 * sigma**2 * structure.curvedness + 1e-6)
    magnitudes = stack_histograms(
        (0.2 * log_gradient + 0.95, uniform), (0.2 * log_curvedness + 0.95, uniform), shells=3, bins=7
    )
    yield BlockValues("magnitudes", 0.15, magnitudes, axes=[("gradient", "curvedness"), "shell", "bin"])

    curvatures = stack_histograms(
        (structure.isophote_curvature, gradient), (structure.gradient_curvature, gradient), shells=3, bins=7
    )
    yield BlockValues("curvatures", 0.25, curvatures, axes=[("isophote", "gradient"), "shell", "bin"])


def _compute_sculpture_blocks(batch: _NormalizedParticles) -> Iterator[BlockValues]:
    """Resampling removes the finest sculpture of large grains, so their centre is sampled again, magnified."""
    xp = batch.volume.backend.xp
    patches = cut_patches(batch.volume, batch.centres, batch.pixel_size / _SCULPTURE_ZOOM, _SCULPTURE_PATCH_SIZE)
    patches = (patches - batch.mean) / batch.deviation
    circle_radii = get_sample_steps(patches, 8, _RADIUS_PX, 24)
    radii = xp.broadcast_to(circle_radii[:, None], (len(patches), len(circle_radii), _RAY_COUNT))

    log_histograms = []
    for sigma in _SCULPTURE_SIGMAS_PX:
        structure = LocalStructure.from_patches(patches, radii, sigma)
        histogram = compute_histograms(structure.shape_index, structure.curvedness, shell_count=1, bin_count=7)
        log_histograms.append(xp.log(histogram + 0.01))
    yield BlockValues("sculpture", 0.7, xp.stack(log_histograms, axis=1), axes=["scale", "shape"])


def _compute_colour_blocks(batch: _NormalizedParticles) -> Iterator[BlockValues]:
    """Compute two opponent-colour hues at half resolution."""
    xp = batch.volume.backend.xp
    ops = batch.volume.backend.ops
    sample_count = 18
    shell_count = 6
    radii = _get_sample_radii(batch.border, sample_count, ray_count=32, max_radius=_MAX_INTERIOR_RADIUS) / 2

    def sample_channel(channel: int) -> FloatArray:
        patches = cut_patches(batch.volume, batch.centres, 2 * batch.pixel_size, _HALF_PATCH_SIZE, channel)
        samples: FloatArray = ops.sample_rays(patches, radii, 0)[0]
        return samples

    def average_by_shell(values: FloatArray) -> FloatArray:
        ray_means = values.mean(axis=3).reshape(-1, sample_count, 1)
        return ops.mix_samples(get_triangular_weights(values, shell_count), ray_means).reshape(-1, 2, shell_count)

    red, green, blue = map(sample_channel, range(3))
    brightness = xp.abs(red + green + blue) + 0.05 * xp.abs(batch.mean) + EPSILON
    hues = xp.stack([(red - green) / brightness, (red + green - 2 * blue) / brightness], axis=1)
    hue_mean = average_by_shell(hues)
    hue_variance = xp.maximum(average_by_shell(hues * hues) - hue_mean * hue_mean, 0)

    yield BlockValues(
        "colour",
        1.6,
        xp.stack([hue_mean, xp.sqrt(hue_variance + 1e-6)], axis=1),
        axes=[("mean", "std"), ("red_green", "yellow_blue"), "shell"],
    )


def _compute_layer_blocks(batch: _NormalizedParticles) -> Iterator[BlockValues]:
    """Compute the texture on both sides of the sharpest layer, at half resolution."""
    xp = batch.volume.backend.xp
    z_offsets = batch.radius[:, None] * get_sample_steps(batch.border, -_LAYER_OFFSET, _LAYER_OFFSET, 2)
    centres = offset_centres_in_z(batch.volume, batch.centres, z_offsets)
    patches = cut_patches(batch.volume, centres, xp.repeat(2 * batch.pixel_size, 2), _HALF_PATCH_SIZE)
    patches = patches / xp.repeat(batch.deviation, 2, axis=0)
    radii = _get_sample_radii(batch.border, sample_count=18, ray_count=64, max_radius=0.9) / 2
    structure = LocalStructure.from_patches(patches, xp.repeat(radii, 2, axis=0), _LAYER_SIGMA_PX)

    edges = compute_histograms(structure.gradient_direction, structure.gradient_magnitude, shell_count=4, bin_count=5)
    spots = compute_histograms(structure.shape_index, structure.curvedness, shell_count=4, bin_count=5)
    histograms = xp.stack([edges, spots], axis=1)
    yield BlockValues(
        "adjacent_layers",
        0.6,
        histograms.reshape(-1, 2, *histograms.shape[1:]),
        axes=[("lower", "higher"), ("edges", "spots"), "shell", "bin"],
    )


@dataclass(frozen=True)
class Misp(BlockDescriptor):
    """The default descriptor for transmitted light, with about 2,200 features.

    The features are invariant to rotation about z, reflection, brightness, the background and the crop's size.
    Feature 0 is the log radius, in the volume's unit. docs/features.md lists the blocks.

    Parameters
    ----------
    colour : bool, default True
        Add the hue of each shell, if the images are RGB.
    layers : bool, default True
        Add the texture above and below the sharpest layer, if the images are stacks.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "transmitted"), gi.Misp(layers=False)).shape
    (1, 2098)
    """

    supports_graph_capture: ClassVar[bool] = True
    batch_size: ClassVar[dict[BackendName, int]] = {"cpu": 16, "cuda": 4096}

    colour: bool = True
    layers: bool = True

    @override
    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        return replace(self, colour=self.colour and properties.colour, layers=self.layers and properties.layers)

    @override
    def compute_blocks(self, volume: Volume, particles: Particles) -> Iterator[BlockValues]:
        batch = _normalize_particles(volume, particles)
        yield from volume.backend.run_parallel_branches(
            _compute_global_blocks(batch),
            *(
                add_name_suffix(_compute_texture_blocks(batch, scale), f"scale{index}")
                for index, scale in enumerate(_TEXTURE_SCALES)
            ),
            _compute_sculpture_blocks(batch),
            _compute_colour_blocks(batch) if self.colour else (),
            _compute_layer_blocks(batch) if self.layers else (),
        )
