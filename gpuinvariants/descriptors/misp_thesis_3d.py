"""MiSP invariants under all rotations, as in the thesis (9.5 and 10.2.3)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.descriptors.base import Descriptor, split_into_batches
from gpuinvariants.descriptors.misp_3d import compute_signed_root, decompose_gradient
from gpuinvariants.descriptors.names import name_features
from gpuinvariants.descriptors.shells import build_deformation_weights
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.cubes import cut_cubes, filter_cubes, resample_border, sample_radial_profiles
from gpuinvariants.sampling.rays import EPSILON, get_sample_steps
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import FloatArray, Mode
from gpuinvariants.volume import Volume

_RAY_COUNT = 1202
_BORDER_BAND_COUNT = 9
_CUBE_SIZE = 96
_CUBE_MARGIN = 4
_GRADIENT_SIGMA = 0.8
_GRADIENT_ORDERS = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
_CONFOCAL_VOXEL_SIZE_UM = 0.4
_BATCH_SIZES = {"cpu": 1, "cuda": 64}


@dataclass(frozen=True)
class ThesisMisp3D(Descriptor):
    """The thesis's MiSP invariants of true volumes. The defaults are those of its table 10.3.

    The features have unit sum, and are ordered by shell, gradient direction and band: 64 × 7 × 2 = 896 by default.
    In a volume that is measured in pixels, a pixel counts as 0.4 µm.

    Parameters
    ----------
    shells : int, default 64
        The number of shells parallel to the surface.
    outside : float, default 2.0
        The distance of the first shell outside the surface, in micrometres.
    depth : float, default 10.0
        The distance of the last shell inside the surface, in micrometres.
    directions : int, default 7
        The number of bins for the gradient's direction relative to the ray.
    bands : int, default 2
        The number of spherical harmonic bands.
    deformation : float, default 0.1
        The standard deviation of radial deformations, as a fraction of the distance from the surface.

    Examples
    --------
    >>> grain = gi.simulate_confocal_grain("Corylus", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "confocal"), gi.ThesisMisp3D(shells=8)).shape
    (1, 112)
    """

    mode: ClassVar[Mode] = "confocal"

    shells: int = 64
    outside: float = 2.0
    depth: float = 10.0
    directions: int = 7
    bands: int = 2
    deformation: float = 0.1

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        return name_features(
            "edge_spectrum", (self.shells, self.directions, self.bands), ["shell", "direction", "band"]
        )

    @override
    def blocks(self, feature_count: int) -> list[FeatureBlock] | None:
        return None

    @override
    def convert_to_micrometres(self, pixel_size: float) -> Self:
        factor = pixel_size / _CONFOCAL_VOXEL_SIZE_UM
        return replace(self, outside=self.outside * factor, depth=self.depth * factor)

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        rows = [xp.zeros((0, self.shells * self.directions * self.bands), np.float32)]
        for batch in split_into_batches(particles, _BATCH_SIZES[volume.backend.name]):
            invariants = self._compute_invariants(volume, batch)
            rows.append(invariants.reshape(len(batch), -1))
        features = xp.concatenate(rows)
        normalized: FloatArray = features / (features.sum(axis=1, keepdims=True) + EPSILON)
        return normalized

    def _compute_invariants(self, volume: Volume, particles: Particles) -> FloatArray:
        """Return (n, shells, directions, bands)."""
        backend = volume.backend
        units_per_um = 1 / _CONFOCAL_VOXEL_SIZE_UM if volume.in_pixels else 1.0
        border = resample_border(particles, _RAY_COUNT, _BORDER_BAND_COUNT)
        voxel_size = (border.max(axis=1) + self.outside * units_per_um) / (_CUBE_SIZE / 2 - _CUBE_MARGIN)
        depths = get_sample_steps(border, -self.outside * units_per_um, self.depth * units_per_um, self.shells)
        radii = border[:, None] - depths[:, None]

        cubes = cut_cubes(volume, particles.centres, voxel_size, _CUBE_SIZE)
        sample_radii = radii / voxel_size[:, None, None]
        derivatives = (filter_cubes(cubes, _GRADIENT_SIGMA, orders) for orders in _GRADIENT_ORDERS)
        gradient = backend.xp.concatenate([sample_radial_profiles(field[None], sample_radii) for field in derivatives])
        magnitude, direction = decompose_gradient(gradient)

        shell_weights = backend.get_constant(
            build_deformation_weights, -self.outside, self.depth, self.shells, self.deformation
        )
        profile = backend.ops.project_profile(direction, magnitude * (radii > 0), shell_weights, self.directions)
        return compute_signed_root(Sphere.lebedev(_RAY_COUNT).band_products(profile, self.bands))
