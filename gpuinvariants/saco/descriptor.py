"""SACO as a descriptor, which learns its canonical views and its exemplars from the training grains."""

import functools
import math
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self, override

import numpy as np

from gpuinvariants.backend import Backend, DeviceCacheMixin, get_backend, to_host
from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.classify.settings import Method
from gpuinvariants.defaults import DEFAULT_EXEMPLAR_COUNT
from gpuinvariants.descriptors.base import (
    Descriptor,
    InputProperties,
    TrainingData,
    TrainingFeatures,
    split_into_batches,
)
from gpuinvariants.descriptors.names import name_features
from gpuinvariants.errors import InputError
from gpuinvariants.particles import Particles
from gpuinvariants.saco.alignment import align, grain_views, k_medoids, turn_distances
from gpuinvariants.saco.backbones import DEFAULT_BACKBONE, Backbone, build_cell_positions
from gpuinvariants.saco.coding import DEFAULT_LOCALITY, DEFAULT_SPARSITY, Coder, Variant, pooled, validate_variant
from gpuinvariants.saco.pictures import grain_pictures
from gpuinvariants.saco.selection import select_exemplars
from gpuinvariants.saco.similarity import similarity_graph
from gpuinvariants.types import Array, FilePath, FloatArray, IntArray
from gpuinvariants.volume import Volume

TILES_PER_SIDE = 4
"""The side of a grain's image, in exemplar tiles."""
_TILE_SOURCE_SIZE = 96
_MAX_TRAINING_GRAINS = 400
_MAX_CANDIDATE_PATCHES = 10_000
_MAX_CELL_RADIUS = 0.95
"""Cells within this fraction of half the image's side lie on the grain."""
_SIZE_BLOCK_WEIGHT = 0.05
_BATCH_SIZES = {"cpu": 32, "cuda": 512}
_FIT_BATCH_SIZE = 32


def select_training_rows(class_indices: IntArray) -> IntArray:
    """Sample the grains that supply the views and candidate patches, up to an equal number from each class."""
    class_count = int(class_indices.max()) + 1
    max_rows_per_class = math.ceil(_MAX_TRAINING_GRAINS / class_count)
    shuffled_rows = np.random.default_rng(0).permutation(len(class_indices))
    shuffled_classes = class_indices[shuffled_rows]
    rows_by_class = [shuffled_rows[shuffled_classes == index][:max_rows_per_class] for index in range(class_count)]
    return np.sort(np.concatenate(rows_by_class))


def _build_grain_cell_indices(map_size: int) -> IntArray:
    """Return the flat indices of a feature map's cells that lie on the grain."""
    return np.flatnonzero(np.hypot(*build_cell_positions(map_size).T) < _MAX_CELL_RADIUS)


def _normalize_vectors(vectors: FloatArray) -> FloatArray:
    norms = get_backend(vectors).xp.sqrt((vectors * vectors).sum(axis=-1, keepdims=True) + np.float32(1e-12))
    unit_vectors: FloatArray = vectors / norms
    return unit_vectors


def _downsample_feature_map(feature_map: FloatArray, map_size: int) -> FloatArray:
    factor = feature_map.shape[1] // map_size
    if factor == 1:
        return feature_map
    cropped = feature_map[:, : map_size * factor, : map_size * factor]
    means: FloatArray = cropped.reshape(len(cropped), map_size, factor, map_size, factor, -1).mean(axis=(2, 4))
    return means


def _cut_tiles(images: FloatArray, image_indices: IntArray, positions: FloatArray) -> Array:
    """Return 8-bit tiles (n, 3, size, size) around (y, x) `positions` from -1 to 1."""
    image_size = images.shape[2]
    tile_size = image_size // TILES_PER_SIDE
    corners = np.rint((positions + 1) / 2 * image_size - tile_size / 2)
    corners = np.clip(corners, 0, image_size - tile_size).astype(int)
    tiles = [
        images[index, :, y : y + tile_size, x : x + tile_size]
        for index, (y, x) in zip(image_indices, corners, strict=True)
    ]
    return np.clip(255 * np.array(tiles), 0, 255).astype(np.uint8)


@dataclass(frozen=True)
class Saco(Descriptor, DeviceCacheMixin):
    """The pooled sparse codes of a grain's patches in a dictionary of training patches, and its log radius.

    Training sets `side` and the arrays, so the features come from a trained model.

    Parameters
    ----------
    backbone : gpuinvariants.saco.Backbone, optional
        By default the first three stages of ResNet-50, which need the [cnn] extra.
    exemplars : int, default 600
        The number of patches in the dictionary.
    views : int, default 2
        The number of canonical views. With 0, grains are not aligned.
    variant : {1, 2}, default 2
        SACO-I or SACO-II.
    sparsity : float, default 0.003
        As in `saco.Coder`.
    locality : float, default 3.0
        As in `saco.Coder`.
    spatial : bool, default True
        As in `saco.Coder`.
    selected : bool, default True
        Choose the exemplars with `saco.select_exemplars`. Otherwise they are a random sample.
    colour : bool, default True
        Use the colour channels, if the images are RGB.
    side : int
        The side of the feature maps, in cells.
    canonical : numpy.ndarray of shape (views, rings, rays)
        The canonical views.
    centre : numpy.ndarray of shape (features,)
        The mean training patch.
    atoms : numpy.ndarray of shape (exemplars, features)
        The centred exemplars, with unit norm.
    positions : numpy.ndarray of shape (exemplars, 2)
        Each exemplar's (y, x) on its grain, from -1 to 1.
    classes : numpy.ndarray of shape (exemplars,)
        Each exemplar's class index.
    tiles : numpy.ndarray of shape (exemplars, 3, 24, 24)
        Each exemplar's 8-bit image, for `explain`.

    Examples
    --------
    >>> from pathlib import Path
    >>> paths = sorted(Path("demo/grains").glob("Betula/*"))[:3]
    >>> saco = gi.Saco(gi.saco.Backbone("builtin"), exemplars=10)
    >>> features, _, _ = gi.describe_files(paths, kind=saco)
    >>> features.shape
    (3, 21)
    """

    method: ClassVar[Method] = "linear"
    supervised: ClassVar[bool] = True
    uses_network: ClassVar[bool] = True

    backbone: Backbone = DEFAULT_BACKBONE
    exemplars: int = DEFAULT_EXEMPLAR_COUNT
    views: int = 2
    variant: Variant = 2
    sparsity: float = DEFAULT_SPARSITY
    locality: float = DEFAULT_LOCALITY
    spatial: bool = True
    selected: bool = True
    colour: bool = True
    side: int = 0
    canonical: FloatArray | None = field(default=None, compare=False, repr=False)
    centre: FloatArray | None = field(default=None, compare=False, repr=False)
    atoms: FloatArray | None = field(default=None, compare=False, repr=False)
    positions: FloatArray | None = field(default=None, compare=False, repr=False)
    classes: IntArray | None = field(default=None, compare=False, repr=False)
    tiles: Array | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        validate_variant(self.variant)
        if self.exemplars < 1:
            raise InputError(f"exemplars (--exemplars) must be at least 1, not {self.exemplars}.")
        if self.views < 0:
            raise InputError(f"views must be at least 0, not {self.views}.")

    @override
    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        # An unchanged descriptor is not copied, so that it keeps its coder and its device arrays.
        return replace(self, colour=False) if self.colour and not properties.colour else self

    @override
    def with_weights(self, directory: FilePath | None) -> Self:
        return replace(self, backbone=self.backbone.with_weights(directory))

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        return [*name_features("codes", (2, feature_count // 2), [("positive", "negative"), "exemplar"]), "size"]

    @override
    def blocks(self, feature_count: int) -> list[FeatureBlock]:
        return [FeatureBlock("codes", feature_count - 1, 1.0), FeatureBlock("size", 1, _SIZE_BLOCK_WEIGHT)]

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        rows = [xp.zeros((0, 2 * len(self.coder.atoms) + 1), np.float32)]
        for batch in split_into_batches(particles, _BATCH_SIZES[volume.backend.name]):
            feature_maps = compute_feature_maps(self, volume, batch)
            rows.append(describe_feature_maps(self, feature_maps, batch.radius))
        return xp.concatenate(rows)

    @override
    def fit(self, training_data: TrainingData) -> tuple[Self, TrainingFeatures | None]:
        if self.atoms is not None:
            return self, None
        backend = training_data.backend
        rows = select_training_rows(training_data.class_indices)
        (views,) = training_data.map_rows(rows, lambda volume, particles: (grain_views(volume, particles),))
        aligned = fit_canonical_views(replace(self, backbone=self.backbone.pinned()), views, backend)

        def run_backbone(volume: Volume, particles: Particles) -> tuple[Array, ...]:
            feature_maps = compute_feature_maps(aligned, volume, particles)
            return feature_maps, cut_aligned_images(aligned, volume, particles, _TILE_SOURCE_SIZE), particles.radius

        feature_maps, images, radii = training_data.map_rows(rows, run_backbone)
        fitted = fit_exemplars(aligned, feature_maps, images, training_data.class_indices[rows], backend)

        # Returning these grains' features saves a second pass through the network.
        features: list[FloatArray] = []
        for start in range(0, len(rows), _FIT_BATCH_SIZE):
            batch = slice(start, start + _FIT_BATCH_SIZE)
            batch_maps = backend.transfer_array(feature_maps[batch])
            features += to_host(describe_feature_maps(fitted, batch_maps, backend.transfer_array(radii[batch])))
        return fitted, TrainingFeatures(rows, np.concatenate(features), radii)

    @functools.cached_property
    def coder(self) -> Coder:
        """The coder with the learnt exemplars as its atoms."""
        return Coder(
            atoms=require_fitted(self.atoms),
            positions=require_fitted(self.positions),
            grid=build_cell_positions(self.side)[_build_grain_cell_indices(self.side)],
            variant=self.variant,
            sparsity=self.sparsity,
            locality=self.locality,
            spatial=self.spatial,
        )


def require_fitted(array: Array | None) -> Array:
    """Return one of the arrays that `Saco.fit` sets."""
    if array is None:
        raise InputError("SACO learns its exemplars from grains. Train a model first, and use that.")
    return array


def _get_fitted_array(saco: Saco, name: str, backend: Backend) -> Array:
    return saco.get_cached(
        (backend, name), lambda: backend.transfer_array_blocking(require_fitted(getattr(saco, name)))
    )


def cut_aligned_images(saco: Saco, volume: Volume, particles: Particles, size: int) -> FloatArray:
    """Return (n, 3, size, size): each grain, rotated onto its nearest canonical view."""
    angles = None
    if saco.views:
        _, angles = align(grain_views(volume, particles), _get_fitted_array(saco, "canonical", volume.backend))
    return grain_pictures(volume, particles, size, saco.colour, angles)


def compute_feature_maps(saco: Saco, volume: Volume, particles: Particles) -> FloatArray:
    """Return (n, side, side, features): the backbone's layers on the coarsest one's grid, each with unit norm."""
    layer_maps = saco.backbone.maps(cut_aligned_images(saco, volume, particles, saco.backbone.side))
    map_size = min(layer_map.shape[1] for layer_map in layer_maps)
    normalized_maps = [_normalize_vectors(_downsample_feature_map(layer_map, map_size)) for layer_map in layer_maps]
    return volume.backend.xp.concatenate(normalized_maps, axis=3)


def compute_patch_codes(saco: Saco, feature_maps: FloatArray) -> FloatArray:
    """Return the codes (n, patches, exemplars) of the cells that lie on the grain."""
    backend = get_backend(feature_maps)
    cell_indices = backend.get_constant(_build_grain_cell_indices, saco.side)
    patches = feature_maps.reshape(len(feature_maps), saco.side**2, -1)[:, cell_indices]
    centred = patches.astype(np.float32, copy=False) - _get_fitted_array(saco, "centre", backend)
    return saco.coder.codes(_normalize_vectors(centred))


def describe_feature_maps(saco: Saco, feature_maps: FloatArray, radii: FloatArray) -> FloatArray:
    """Return (n, 2 × exemplars + 1): the pooled positive codes, the pooled negative codes and the log radius."""
    xp = get_backend(feature_maps).xp
    return xp.concatenate([pooled(compute_patch_codes(saco, feature_maps)), xp.log(radii)[:, None]], axis=1)


def fit_canonical_views[SacoType: Saco](saco: SacoType, views: FloatArray, backend: Backend) -> SacoType:
    """Return a copy of `saco` whose canonical views are the medoids of the host `views`."""
    if not saco.views:
        return replace(saco, canonical=views[:0])
    device_views = backend.transfer_array(views)
    distances, _ = turn_distances(device_views, device_views)
    return replace(saco, canonical=views[k_medoids(distances, min(saco.views, len(views)))])


def fit_exemplars[SacoType: Saco](
    saco: SacoType, feature_maps: FloatArray, images: FloatArray, class_indices: IntArray, backend: Backend
) -> SacoType:
    """Return a copy of `saco` with exemplars from the host `feature_maps`, and their tiles from `images`."""
    grain_count, map_size, _, _ = feature_maps.shape
    grain_cells = _build_grain_cell_indices(map_size)
    candidates = np.random.default_rng(0).permutation(grain_count * len(grain_cells))[:_MAX_CANDIDATE_PATCHES]
    grain_indices = candidates // len(grain_cells)
    cell_indices = grain_cells[candidates % len(grain_cells)]
    positions = build_cell_positions(map_size)[cell_indices]
    patch_classes = class_indices[grain_indices]

    patches = feature_maps.reshape(grain_count, map_size**2, -1)[grain_indices, cell_indices].astype(np.float32)
    mean_patch = patches.mean(axis=0)
    unit_patches = _normalize_vectors(patches - mean_patch)

    exemplar_count = min(saco.exemplars, len(patches))
    if saco.selected:
        graph = similarity_graph(backend.transfer_array(unit_patches))
        exemplar_rows = select_exemplars(graph, exemplar_count, labels=patch_classes, positions=positions)
    else:
        exemplar_rows = np.arange(exemplar_count)  # the candidates are in random order
    return replace(
        saco,
        side=map_size,
        centre=mean_patch,
        atoms=unit_patches[exemplar_rows],
        positions=positions[exemplar_rows],
        classes=patch_classes[exemplar_rows],
        tiles=_cut_tiles(images, grain_indices[exemplar_rows], positions[exemplar_rows]),
    )
