"""Voxel-wise invariants (thesis 6.7 and 7.9), and segmentation from a few labelled voxels (10.5.4)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.classify.classifier import Classifier
from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.classify.training import fit_classifier
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.haar.convolution import GAUSSIAN_CUTOFF, Tile
from gpuinvariants.haar.integration import DEFAULT_TILE_VOXELS, NO_MARGIN, Integrator
from gpuinvariants.haar.sensors import Sensor, power
from gpuinvariants.haar.three_point import compute_shell_coefficients, compute_shell_mean
from gpuinvariants.haar.validation import resolve_blur, validate_lengths
from gpuinvariants.types import Array, BackendChoice, FloatArray, IntArray
from gpuinvariants.volume import Volume

# Lengths relative to the objects' radius.
_RELATIVE_SHELL_RADII = (0.4, 0.8, 1.3)
_MIN_RELATIVE_BLUR = 1 / 8

_BANDS = 3
_CENTRE_WEIGHT = 1e-3  # makes a shell that lies outside the volume take the centre's value
_MAX_TRAINING_VOXELS_PER_CLASS = 1500
_CLASSIFICATION_CHUNK_SIZES = {"cpu": 2**10, "cuda": 2**16}  # voxels

_signed_root = power(0.5)
_COVERAGE_SENSOR = Sensor(lambda grey: 0 * grey + 1, channel=0)
"""1 inside the volume. Dividing by it averages each shell over its part inside, since the rest is unknown."""


def _generate_channel_features(tile: Tile, channel: int, shell_radii: FloatArray, sigma: float) -> Iterator[FloatArray]:
    ops = tile.volume.backend.ops
    sensor = Sensor(_signed_root, channel)
    centre_sum = compute_shell_mean(tile, sensor, radius=0, sigma=sigma)
    centre = centre_sum / compute_shell_mean(tile, _COVERAGE_SENSOR, radius=0, sigma=sigma)
    yield centre
    previous_shell = None
    for radius in shell_radii:
        grey = compute_shell_coefficients(tile, sensor, radius=radius, sigma=sigma, bands=_BANDS)
        coverage = compute_shell_coefficients(tile, _COVERAGE_SENSOR, radius=radius, sigma=sigma, bands=_BANDS)
        mean = (grey[0] + _CENTRE_WEIGHT * centre) / (coverage[0] + _CENTRE_WEIGHT)
        yield mean - centre
        shell = (grey - mean * coverage).reshape(_BANDS**2, -1)
        for other_shell in (shell, shell if previous_shell is None else previous_shell):
            products = ops.compute_band_products(shell, other_shell)[1:]  # band 0 vanishes with the mean
            yield from _signed_root(products).reshape(-1, *tile.output_shape)
        previous_shell = shell


@document_shared_parameters
def voxel_features(
    volume: Volume,
    radius: float,
    *,
    weights: Array | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> FloatArray:
    """Describe the neighbourhood of each voxel with rotation invariants.

    Each channel gives the square root of the grey value at the voxel; then, for each of three spheres, its mean and
    the square roots of two band products with itself and two with the previous sphere.

    Parameters
    ----------
    volume : Volume
        With several layers, on either backend. If it has a selected channel, only that one is described.
    radius : float
        The approximate radius of the objects, in the volume's unit.
    weights : array of shape (z, y, x), optional
        A factor for each voxel's features.
    %(tiling)s

    Returns
    -------
    array of shape (16 × channels, z, y, x)
        The features as float32, on the volume's backend.

    Examples
    --------
    >>> volume = gi.Volume(np.random.default_rng(0).random((8, 10, 12)), voxel_size=(1, 1, 1))
    >>> gi.haar.voxel_features(volume, radius=3).shape
    (16, 8, 10, 12)
    """
    integrator = Integrator(voxelwise=True, weights=weights, backend=backend, tile_voxels=tile_voxels)
    shell_radii = validate_lengths(radius, "radius") * _RELATIVE_SHELL_RADII
    sigma = max(resolve_blur(volume, None, planar=False), radius * _MIN_RELATIVE_BLUR)
    channels = range(len(volume.data)) if volume.channel is None else [volume.channel]

    def generate_maps(tile: Tile) -> Iterator[FloatArray]:
        for channel in channels:
            yield from _generate_channel_features(tile, channel, shell_radii, sigma)

    kernel_extent = [float(shell_radii.max()) + GAUSSIAN_CUTOFF * sigma] * 3
    return integrator.integrate(volume, generate_maps, kernel_extent=kernel_extent, margin=NO_MARGIN)


@dataclass(frozen=True, eq=False)
class VoxelModel:
    """A classifier of voxels by their `voxel_features`. Create one with `train_voxels`.

    Parameters
    ----------
    radius : float
        The radius of the features, in the volume's unit.
    classifier : Classifier
        Its class names are the training labels as text.

    Examples
    --------
    >>> labels = np.ones((4, 6, 12), int)
    >>> labels[..., 6:] = 2
    >>> volume = gi.Volume(100.0 * labels, voxel_size=(1, 1, 1))
    >>> model = gi.haar.train_voxels(volume, labels, radius=2)
    >>> model.segment(volume)[2, 3, [0, -1]]
    array([1, 2], dtype=int32)
    """

    radius: float
    classifier: Classifier

    @document_shared_parameters
    def segment(
        self,
        volume: Volume,
        *,
        weights: Array | None = None,
        backend: BackendChoice | None = None,
        tile_voxels: int = DEFAULT_TILE_VOXELS,
    ) -> IntArray:
        """Classify every voxel.

        Parameters
        ----------
        volume : Volume
            With the channels and the unit of the training volume, on either backend.
        weights : array of shape (z, y, x), optional
            A factor for each voxel's features.
        %(tiling)s

        Returns
        -------
        array of shape (z, y, x)
            Each voxel's training label as int32, on the volume's backend.
        """
        features = voxel_features(volume, self.radius, weights=weights, backend=backend, tile_voxels=tile_voxels)
        rows = features.reshape(len(features), -1).T
        chunk_size = _CLASSIFICATION_CHUNK_SIZES[volume.backend.name]
        class_indices = []
        for start in range(0, len(rows), chunk_size):
            decisions, _ = self.classifier.compute_scores(rows[start : start + chunk_size])
            class_indices.append(decisions.argmax(axis=1))
        class_labels = volume.backend.transfer_array(np.array(self.classifier.classes).astype(np.int32))
        return class_labels[volume.backend.xp.concatenate(class_indices)].reshape(volume.shape)


@document_shared_parameters
def train_voxels(
    volume: Volume,
    labels: IntArray,
    radius: float,
    *,
    weights: Array | None = None,
    backend: BackendChoice | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
) -> VoxelModel:
    """Train a voxel classifier on sparse labels.

    Parameters
    ----------
    volume : Volume
        With several layers, on either backend.
    labels : array of shape (z, y, x)
        Each voxel's class as an integer, with 0 for unlabelled. At most 1,500 voxels per class are used.
    radius : float
        The approximate radius of the objects, in the volume's unit.
    weights : array of shape (z, y, x), optional
        A factor for each voxel's features.
    %(tiling)s

    Returns
    -------
    VoxelModel
        Its `segment` classifies every voxel of a volume.

    Examples
    --------
    >>> grey = np.zeros((4, 6, 12))
    >>> grey[..., 6:] = 100
    >>> labels = np.zeros(grey.shape, int)
    >>> labels[..., 1] = 1
    >>> labels[..., 10] = 2
    >>> gi.haar.train_voxels(gi.Volume(grey, voxel_size=(1, 1, 1)), labels, radius=2).classifier.classes
    ('1', '2')
    """
    (host_labels,) = to_host(labels)
    if host_labels.shape != volume.shape or host_labels.dtype.kind not in "iu":
        raise InputError(
            f"labels must be integers of the shape {volume.shape}, not {host_labels.dtype} {host_labels.shape}."
        )
    flat_labels = host_labels.reshape(-1)
    labelled_indices = np.random.default_rng(0).permutation(np.flatnonzero(flat_labels))
    voxel_classes = flat_labels[labelled_indices]
    classes = np.unique(voxel_classes)
    if len(classes) < 2:
        raise InputError(
            "labels must have at least two classes other than 0, such as 1 for background and 2 for nuclei, "
            f"not {classes.tolist()}."
        )
    training_indices = np.concatenate(
        [labelled_indices[voxel_classes == label][:_MAX_TRAINING_VOXELS_PER_CLASS] for label in classes]
    )
    features = voxel_features(volume, radius, weights=weights, backend=backend, tile_voxels=tile_voxels)
    rows = features.reshape(len(features), -1)[:, volume.backend.transfer_array(training_indices)].T
    blocks = [FeatureBlock("all", len(features), 1.0)]
    return VoxelModel(radius, fit_classifier(rows, flat_labels[training_indices].astype(str), blocks=blocks))
