"""The default invariants, concatenated with a network's features that are averaged over rotations."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, override

import numpy as np

from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.descriptors.base import Descriptor, InputProperties, TrainingData, split_into_batches
from gpuinvariants.descriptors.misp import Misp
from gpuinvariants.descriptors.names import name_features
from gpuinvariants.descriptors.shells import compute_soft_root
from gpuinvariants.errors import InputError
from gpuinvariants.particles import Particles
from gpuinvariants.saco.backbones import DEFAULT_BACKBONE, Backbone, build_cell_positions
from gpuinvariants.saco.pictures import grain_pictures
from gpuinvariants.types import FilePath, FloatArray
from gpuinvariants.volume import Volume

_NETWORK_BLOCK_WEIGHT = 10.0
"""About the total weight of the MiSP blocks."""
_POOLING_RADII = (1.0, 0.55)
"""The whole grain and its centre, as fractions of half the image's side."""
_BATCH_SIZES = {"cpu": 16, "cuda": 256}


def _build_pooling_weights(map_size: int) -> FloatArray:
    """Return (discs, map_size²) weights that average over each disc, which has at least the central cells."""
    distances = np.hypot(*build_cell_positions(map_size).T)
    is_inside = distances <= np.maximum(_POOLING_RADII, distances.min())[:, None]
    weights: FloatArray = is_inside / is_inside.sum(axis=1, keepdims=True)
    return weights.astype(np.float32)


@dataclass(frozen=True)
class Hybrid(Descriptor):
    """The features of `Misp`, followed by a backbone's layers averaged over the grain and over its centre.

    Parameters
    ----------
    backbone : gpuinvariants.saco.Backbone, optional
        By default the first three stages of ResNet-50, which need the [cnn] extra.
    turns : int, default 3
        The number of equally spaced rotations over which the backbone's features are averaged.
    colour : bool, default True
        Use the colour channels, if the images are RGB.
    layers : bool, default True
        As in `Misp`.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> hybrid = gi.Hybrid(gi.saco.Backbone("builtin"), layers=False)
    >>> gi.describe(grain, gi.locate(grain, "transmitted"), hybrid).shape
    (1, 2692)
    """

    uses_network: ClassVar[bool] = True

    backbone: Backbone = DEFAULT_BACKBONE
    turns: int = 3
    colour: bool = True
    layers: bool = True

    def __post_init__(self) -> None:
        if self.turns < 1:
            raise InputError(f"turns must be at least 1, not {self.turns}.")

    @property
    def _misp(self) -> Misp:
        return Misp(colour=self.colour, layers=self.layers)

    @override
    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        misp = self._misp.restrict_to_inputs(properties)
        return replace(self, colour=misp.colour, layers=misp.layers)

    @override
    def with_weights(self, directory: FilePath | None) -> Self:
        return replace(self, backbone=self.backbone.with_weights(directory))

    @override
    def fit(self, training_data: TrainingData) -> tuple[Self, None]:
        return replace(self, backbone=self.backbone.pinned()), None

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        misp_names = self._misp.get_feature_names(feature_count)
        network_shape = (len(_POOLING_RADII), (feature_count - len(misp_names)) // len(_POOLING_RADII))
        return misp_names + name_features("network", network_shape, [("grain", "centre"), "channel"])

    @override
    def blocks(self, feature_count: int) -> list[FeatureBlock]:
        misp_blocks = self._misp.blocks(feature_count)
        network_feature_count = feature_count - sum(block.size for block in misp_blocks)
        return [*misp_blocks, FeatureBlock("network", network_feature_count, _NETWORK_BLOCK_WEIGHT)]

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        if not len(particles):
            # Only a forward pass reveals the number of the backbone's features.
            dummy_particle = Particles.from_circles(xp.zeros((1, 3)), xp.ones(1))
            return self.describe(volume, dummy_particle)[:0]
        batches = split_into_batches(particles, _BATCH_SIZES[volume.backend.name])
        network_features = xp.concatenate([self._pool_feature_maps(volume, batch) for batch in batches])
        return xp.concatenate([self._misp.describe(volume, particles), compute_soft_root(network_features)], axis=1)

    def _pool_feature_maps(self, volume: Volume, particles: Particles) -> FloatArray:
        """Return (n, features), ordered by disc, layer and channel."""
        backend = volume.backend
        image_indices = backend.xp.arange(len(particles) * self.turns)
        angles = (image_indices % self.turns).astype(np.float32) * np.float32(2 * np.pi / self.turns)
        images = grain_pictures(volume, particles[image_indices // self.turns], self.backbone.side, self.colour, angles)

        disc_means = []
        for feature_map in self.backbone.maps(images):
            image_count, map_size, _, channel_count = feature_map.shape
            weights = backend.get_constant(_build_pooling_weights, map_size)
            disc_means.append(weights @ feature_map.reshape(image_count, -1, channel_count))
        features_by_rotation = backend.xp.concatenate(disc_means, axis=2).reshape(len(particles), self.turns, -1)
        features: FloatArray = features_by_rotation.mean(axis=1)
        return features
