"""The Haar integrals of isolated, size-normalized particles.

The comment on each block lists its axes after the particle axis.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.descriptors.base import BlockDescriptor, BlockValues, Descriptor, InputProperties
from gpuinvariants.descriptors.isolation import IsolatedParticles, isolate_particles
from gpuinvariants.descriptors.misp_3d import compute_signed_root
from gpuinvariants.descriptors.names import Axis, label_pairs, label_shell_pairs, name_features, number_labels
from gpuinvariants.descriptors.shells import compute_shell_products, compute_soft_root
from gpuinvariants.haar.co_occurrence import compute_level_membership
from gpuinvariants.haar.convolution import APERTURE, compute_spectrum, get_fast_fft_length
from gpuinvariants.haar.two_point import compute_correlations, thesis_invariants
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import sample_radial_profiles
from gpuinvariants.sampling.rays import get_sample_steps
from gpuinvariants.types import Array, BackendName, FloatArray, Mode
from gpuinvariants.volume import Volume

_IMAGE_SIZES: dict[Mode, int] = {"confocal": 24, "transmitted": 80}

# Distances are fractions of the image size, and grey levels are multiples of the root mean square.
_TWO_POINT_DISTANCES = np.array([0, *np.geomspace(0.03, 0.65, 11)])
_CO_OCCURRENCE_DISTANCES = np.geomspace(0.04, 0.5, 5)
_GREY_LEVELS: dict[Mode, tuple[float, ...]] = {
    "confocal": (0.0, 0.5, 1.0, 1.5, 2.2),
    "transmitted": (-2.0, -1.2, -0.6, 0.0, 0.6, 1.2, 2.0),
}
_MIN_SHELL_RADIUS = 0.06
_MAX_SHELL_RADIUS = 0.42

_SHELL_COUNT = 8
_MAX_SHELL_OFFSET = 2
_RAY_COUNTS: dict[Mode, int] = {"confocal": 302, "transmitted": 192}
_BAND_COUNT = 8
_FOURIER_TERM_COUNT = 12
_CIRCLE_SIGMA_PX = 1.2

_THESIS_FEATURE_COUNT = 14
_THESIS_SIDE_PER_RADIUS = 2.5
_THESIS_SIZE_STEP = 16
_THESIS_MAX_SIZE = 128


def _compute_gradient_magnitude(images: FloatArray) -> FloatArray:
    """The differences wrap around, so the (n, z, y, x) images must be 0 at their edges."""
    xp = get_backend(images).xp
    return xp.sqrt(sum((xp.roll(images, 1, axis) - xp.roll(images, -1, axis)) ** 2 for axis in (1, 2, 3)))


def _iterate_grey_and_gradient(channels: list[IsolatedParticles]) -> Iterator[FloatArray]:
    for channel in channels:
        yield channel.grey
        yield _compute_gradient_magnitude(channel.grey)


def _label_channels(labels: Sequence[str], channel_count: int) -> list[str]:
    """Repeat `labels` for each channel, with its index if there are several."""
    if channel_count == 1:
        return list(labels)
    return [f"{label}_channel{index}" for index in range(channel_count) for label in labels]


def _correlate_image_pairs(images: list[FloatArray], distances: FloatArray) -> FloatArray:
    """Return (n, pairs, distances) for each unordered pair of (n, z, y, x) images, including each with itself."""
    _, depth, _, width = images[0].shape
    is_planar = depth == 1
    fft_length = get_fast_fft_length(width + math.ceil(distances.max()))
    fft_shape = (1 if is_planar else fft_length, fft_length, fft_length)
    grid = (fft_shape, (1.0, 1.0, 1.0), is_planar)
    spectra = [compute_spectrum(image, fft_shape) for image in images]
    correlations = [
        compute_correlations(first, second, grid, distances, APERTURE)
        for first, second in itertools.combinations_with_replacement(spectra, 2)
    ]
    return get_backend(images[0]).xp.stack(correlations, axis=1)


def _compute_circle_products(images: FloatArray, radii: FloatArray) -> Iterator[FloatArray]:
    """Yield (n, circle pairs, Fourier terms) for each offset between two concentric circles."""
    ops = get_backend(images).ops
    circles = ops.sample_rays(ops.blur_patches(images[:, 0], _CIRCLE_SIGMA_PX), radii, 0)[0]
    for offset in range(_MAX_SHELL_OFFSET + 1):
        outer = circles[:, offset:]
        inner = circles[:, : _SHELL_COUNT - offset]
        # Re(a b*) = (|a + b|² - |a - b|²) / 4
        sum_power = ops.compute_fourier_magnitudes(outer + inner, _FOURIER_TERM_COUNT) ** 2
        difference_power = ops.compute_fourier_magnitudes(outer - inner, _FOURIER_TERM_COUNT) ** 2
        yield compute_soft_root((sum_power - difference_power) / 4)


@dataclass(frozen=True)
class HaarIntegralDescriptor(BlockDescriptor):
    """The log radius, followed by a subclass's invariants of each of the first `channels` channels."""

    mode: ClassVar[Mode] = "confocal"
    batch_size: ClassVar[dict[BackendName, int]] = {"cpu": 4, "cuda": 256}

    channels: int = 1

    @override
    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        return replace(self, channels=1 if properties.colour else properties.channels)

    def compute_invariants(self, channels: list[IsolatedParticles], size: int) -> Iterator[BlockValues]:
        raise NotImplementedError

    @override
    def compute_blocks(self, volume: Volume, particles: Particles) -> Iterator[BlockValues]:
        size = _IMAGE_SIZES[self.mode]
        channel_indices = range(self.channels) if self.channels > 1 else [None]
        channels = [isolate_particles(volume, particles, size, channel=index) for index in channel_indices]
        yield BlockValues("size", 0.2, volume.backend.xp.log(particles.radius))
        yield from self.compute_invariants(channels, size)


@dataclass(frozen=True)
class TwoPoint(HaarIntegralDescriptor):
    """Two-point invariants of the grey value and gradient magnitude, and of a single channel's root and square."""

    @override
    def compute_invariants(self, channels: list[IsolatedParticles], size: int) -> Iterator[BlockValues]:
        grey = channels[0].grey
        images = list(_iterate_grey_and_gradient(channels))
        labels = _label_channels(("grey", "gradient"), len(channels))
        if len(channels) == 1:
            images += [compute_signed_root(grey), grey**2]
            labels += ["root", "square"]
        correlations = _correlate_image_pairs(images, size * _TWO_POINT_DISTANCES) / (0.1 * grey[0].size)

        axes: list[Axis] = [label_pairs(labels), "distance"]
        yield BlockValues("correlations", 0.5, compute_soft_root(correlations), axes)
        yield BlockValues("slopes", 1.0, compute_soft_root(correlations[..., :-1] - correlations[..., 1:]), axes)


@dataclass(frozen=True)
class CoOccurrence(HaarIntegralDescriptor):
    """The frequency of each pair of grey levels at each of 5 distances."""

    @override
    def compute_invariants(self, channels: list[IsolatedParticles], size: int) -> Iterator[BlockValues]:
        levels = np.array(_GREY_LEVELS[self.mode])
        level_functions = [compute_level_membership(levels, index) for index in range(len(levels))]
        axes: list[Axis] = [label_pairs(number_labels("level", range(len(levels)))), "distance"]
        for name, channel in zip(_label_channels(["co_occurrence"], len(channels)), channels, strict=True):
            memberships: list[Array] = [
                channel.mask * level_function(channel.grey) for level_function in level_functions
            ]
            correlations = _correlate_image_pairs(memberships, size * _CO_OCCURRENCE_DISTANCES)
            yield BlockValues(name, 1.0, compute_soft_root(correlations / channel.grey[0].size), axes)


@dataclass(frozen=True)
class ThreePoint(HaarIntegralDescriptor):
    """Three-point invariants with the first point at the centre: band products within and between 8 shells."""

    @override
    def compute_invariants(self, channels: list[IsolatedParticles], size: int) -> Iterator[BlockValues]:
        grey = channels[0].grey
        shell_radii = get_sample_steps(grey, _MIN_SHELL_RADIUS * size, _MAX_SHELL_RADIUS * size, _SHELL_COUNT)
        sample_shape = (len(grey), _SHELL_COUNT, _RAY_COUNTS[self.mode])
        radii = get_backend(grey).xp.broadcast_to(shell_radii[:, None], sample_shape)

        labels = _label_channels(("grey", "gradient"), len(channels))
        for label, image in zip(labels, _iterate_grey_and_gradient(channels), strict=True):
            if self.mode == "confocal":
                spheres = sample_radial_profiles(image[None], radii)[0]
                products = compute_shell_products(spheres, band_count=_BAND_COUNT, max_shell_offset=_MAX_SHELL_OFFSET)
                pairs = label_shell_pairs(_SHELL_COUNT, range(_MAX_SHELL_OFFSET + 1))
                yield BlockValues(f"spheres_{label}", 1.0, products, axes=[pairs, "band"])
            else:
                for offset, products in enumerate(_compute_circle_products(image, radii)):
                    pairs = label_shell_pairs(_SHELL_COUNT, [offset])
                    yield BlockValues(f"circles_{label}", 1.0, products, axes=[pairs, "term"])


class PlanarTwoPoint(TwoPoint):
    mode = "transmitted"


class PlanarCoOccurrence(CoOccurrence):
    mode = "transmitted"


class PlanarThreePoint(ThreePoint):
    mode = "transmitted"


@dataclass(frozen=True)
class ThesisTwoPoint(Descriptor):
    """The 14 invariants of thesis 10.2.1. Scale 1:1 has voxels of `voxel` micrometres, or of one pixel."""

    mode: ClassVar[Mode] = "confocal"

    voxel: float = 0.4

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        return name_features("two_point", (_THESIS_FEATURE_COUNT // 2, 2), ["scale", ("grey", "root")])

    @override
    def convert_to_micrometres(self, pixel_size: float) -> Self:
        return replace(self, voxel=pixel_size)

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        unit_length = 1.0 if volume.in_pixels else self.voxel
        (max_radii,) = to_host(particles.border.max(axis=1))
        rows = [xp.zeros((0, _THESIS_FEATURE_COUNT))]
        for index, max_radius in enumerate(max_radii.tolist()):
            side = _THESIS_SIDE_PER_RADIUS * max_radius
            size = min(_THESIS_SIZE_STEP * math.ceil(side / unit_length / _THESIS_SIZE_STEP), _THESIS_MAX_SIZE)
            voxel_size = max(unit_length, side / size)
            particle = particles[index : index + 1]
            isolated = isolate_particles(volume, particle, size, voxel_size=xp.full(1, voxel_size, np.float32))
            cube = Volume(isolated.grey, (voxel_size, voxel_size, voxel_size))
            rows.append(thesis_invariants(cube, unit=unit_length)[None])
        return xp.concatenate(rows).astype(np.float32)
