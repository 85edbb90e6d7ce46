"""MiSP invariants under rotation about z, as in the thesis (chapter 9 and 10.4.1)."""

from dataclasses import dataclass, replace
from typing import Self, override

import numpy as np

from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.descriptors.names import name_features
from gpuinvariants.descriptors.shells import build_deformation_weights
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import cut_patches, offset_centres_in_z
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps, smooth_border
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_RAY_COUNT = 128
_BORDER_HARMONIC_COUNT = 16
_PATCH_SIZE = 192
_PATCH_MARGIN = 4
_GRADIENT_SIGMA_PX = 0.8
_MONITOR_PIXEL_SIZE_UM = 0.3225


@dataclass(frozen=True)
class ThesisMisp(Descriptor):
    """The thesis's MiSP invariants of transmitted-light stacks. The defaults are those of its table 10.7.

    The structural features have unit sum, and are ordered by layer, shell, gradient direction and Fourier term:
    11 × 31 × 16 × 16 = 87,296 by default. The shape terms follow them. In a volume that is measured in pixels, a
    pixel counts as the pollen monitor's 0.3225 µm.

    Parameters
    ----------
    layers : int, default 11
        The number of z layers. Single images have one.
    height : float, default 7.5
        The distance of the outermost layers from the sharpest one, in micrometres.
    shells : int, default 31
        The number of shells parallel to the outline.
    depth : float, default 9.6
        The distance of the last shell inside the outline, in micrometres.
    directions : int, default 16
        The number of bins for the gradient's direction relative to the ray.
    terms : int, default 16
        The number of Fourier terms along each shell.
    deformation : float, default 0.1
        The standard deviation of radial deformations, as a fraction of the distance from the outline.
    shape_terms : int, default 8
        The number of Fourier terms of the outline.
    shape_weight : float, default 0.01
        The factor of the shape terms, which are measured in multiples of `depth`.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "transmitted"), gi.ThesisMisp(layers=1, terms=2)).shape
    (1, 1000)
    """

    layers: int = 11
    height: float = 7.5
    shells: int = 31
    depth: float = 9.6
    directions: int = 16
    terms: int = 16
    deformation: float = 0.1
    shape_terms: int = 8
    shape_weight: float = 0.01

    @override
    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        return self if properties.layers else replace(self, layers=1)

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        profile_shape = (self.layers, self.shells, self.directions, self.terms)
        profile_names = name_features("edge_spectrum", profile_shape, ["layer", "shell", "direction", "term"])
        return profile_names + name_features("outline", [self.shape_terms], ["term"])

    @override
    def blocks(self, feature_count: int) -> list[FeatureBlock] | None:
        return None

    @override
    def convert_to_micrometres(self, pixel_size: float) -> Self:
        factor = pixel_size / _MONITOR_PIXEL_SIZE_UM
        return replace(self, height=self.height * factor, depth=self.depth * factor)

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        ops = volume.backend.ops
        if not len(particles):
            feature_count = self.layers * self.shells * self.directions * self.terms + self.shape_terms
            return xp.zeros((0, feature_count), np.float32)

        units_per_um = 1 / _MONITOR_PIXEL_SIZE_UM if volume.in_pixels else 1.0
        border = smooth_border(particles.border, _BORDER_HARMONIC_COUNT, _RAY_COUNT)
        profile = self._compute_profile(volume, particles.centres, border, units_per_um)
        structure = ops.compute_fourier_magnitudes(profile, self.terms).reshape(len(particles), -1)
        structure /= structure.sum(axis=1, keepdims=True) + EPSILON
        shape_factor = np.float32(self.shape_weight / units_per_um / self.depth)
        shape = ops.compute_fourier_magnitudes(border, self.shape_terms) * shape_factor
        return xp.concatenate([structure, shape], axis=1)

    def _compute_profile(
        self, volume: Volume, centres: FloatArray, border: FloatArray, units_per_um: float
    ) -> FloatArray:
        """Return (n × layers, shells, directions, rays)."""
        backend = volume.backend
        xp = backend.xp
        height = self.height * units_per_um if self.layers > 1 else 0.0
        z_offsets = get_sample_steps(border, -height, height, self.layers)
        layer_centres = offset_centres_in_z(volume, centres, z_offsets[None])
        pixel_size = xp.maximum(border.max(axis=1) / (_PATCH_SIZE / 2 - _PATCH_MARGIN), min(volume.spacing[1:]))
        patches = cut_patches(volume, layer_centres, xp.repeat(pixel_size, self.layers), _PATCH_SIZE)
        patches = backend.ops.blur_patches(patches, _GRADIENT_SIGMA_PX)

        depths = get_sample_steps(border, 0, self.depth * units_per_um, self.shells)
        radii = xp.repeat((border[:, None] - depths[:, None]) / pixel_size[:, None, None], self.layers, axis=0)
        radial, tangential = backend.ops.sample_rays(patches, radii, 1)
        magnitude = xp.sqrt(radial * radial + tangential * tangential)
        direction = 0.5 + 0.5 * radial / (magnitude + EPSILON)

        shell_weights = backend.get_constant(build_deformation_weights, 0.0, self.depth, self.shells, self.deformation)
        return backend.ops.project_profile(direction, magnitude * (radii > 0), shell_weights, self.directions)
