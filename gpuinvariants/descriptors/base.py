"""The interface between a descriptor and the pipeline and classifier that use it."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, override

import numpy as np

from gpuinvariants.backend import Backend
from gpuinvariants.classify.scaling import FeatureBlock
from gpuinvariants.classify.settings import Method
from gpuinvariants.descriptors.names import Axis, name_features, number_labels
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.particles import Particles
from gpuinvariants.types import Array, BackendName, FilePath, FloatArray, IntArray, Mode
from gpuinvariants.volume import Volume

type BatchFunction = Callable[[Volume, Particles], tuple[Array, ...]]
"""Computes arrays with one row per particle from a batch of outlined particles."""


@dataclass(frozen=True)
class InputProperties:
    """What all images of a dataset have in common, and therefore what their features can use."""

    layers: bool
    """Whether they have more than one z layer."""
    colour: bool
    channels: int = 1

    @classmethod
    def from_volume(cls, volume: Volume) -> Self:
        channel_count = len(volume.data) if volume.channel is None else 1
        return cls(layers=not volume.is_planar, colour=volume.is_colour, channels=channel_count)


@dataclass(frozen=True)
class TrainingData:
    """The training particles, which are loaded on demand."""

    class_indices: IntArray
    """(n,): each particle's class, from 0, on the host."""
    map_rows: Callable[[IntArray, BatchFunction], list[Array]]
    """`map_rows(rows, function)` applies `function` to those particles in batches, and returns host arrays."""
    backend: Backend


class TrainingFeatures(NamedTuple):
    """Host features that `Descriptor.fit` computed as a by-product, so that training need not compute them again."""

    rows: IntArray
    features: FloatArray
    radii: FloatArray


@dataclass(frozen=True)
class Descriptor:
    """The base class of the settings that turn outlined particles into features.

    A subclass is a frozen dataclass that implements `describe`. Its fields hold numbers, strings, booleans, tuples
    of those, or NumPy arrays declared with ``compare=False``; a model file stores them. `register_descriptor` gives
    the subclass a name.

    Attributes
    ----------
    mode : {"transmitted", "confocal"}
        Class attribute: whether the features are invariant to rotations about z, or to all rotations.
    method : str
        Class attribute: the default `method` of `Training` for these features.
    supervised : bool
        Class attribute: whether `fit` uses the training particles, so that each cross-validation fold needs a fit.
    uses_network : bool
        Class attribute: whether a pretrained network computes the features.
    supports_graph_capture : bool
        Class attribute: whether `describe` can be captured as a CUDA graph: no synchronization, upload or cuBLAS.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class OutlineSpectrum(gi.Descriptor):
    ...     term_count: int = 6
    ...     def describe(self, volume, particles):
    ...         xp = volume.backend.xp  # NumPy or CuPy
    ...         spectrum = xp.fft.rfft(particles.border, norm="forward")
    ...         return xp.abs(spectrum[:, : self.term_count]).astype(np.float32)
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "transmitted"), OutlineSpectrum(term_count=4)).shape
    (1, 4)
    """

    mode: ClassVar[Mode] = "transmitted"
    method: ClassVar[Method] = "rbf"
    supervised: ClassVar[bool] = False
    uses_network: ClassVar[bool] = False
    supports_graph_capture: ClassVar[bool] = False

    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        """Compute the features of each particle.

        Parameters
        ----------
        volume : Volume
            The image, on either backend.
        particles : Particles
            Outlined particles on the same backend. There may be none.

        Returns
        -------
        array of shape (n, features)
            With dtype float32, on the volume's backend.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement describe(volume, particles).")

    def restrict_to_inputs(self, properties: InputProperties) -> Self:
        """Switch off the features that need something that the images lack.

        Parameters
        ----------
        properties : InputProperties
            Whether the images have `layers` and `colour`, and their number of `channels`.

        Returns
        -------
        Descriptor
            An equal descriptor if the images support all its features.
        """
        return self

    def with_weights(self, directory: FilePath | None) -> Self:
        """Set the directory from which a pretrained network's weights are read. A model file does not store it.

        Parameters
        ----------
        directory : path or None
            Holds NAME.safetensors. None selects the variable GPUINVARIANTS_WEIGHTS, or else the Hugging Face hub.

        Returns
        -------
        Descriptor
            An equal descriptor. One without a network returns itself.
        """
        return self

    def convert_to_micrometres(self, pixel_size: float) -> Self:
        """Adapt any lengths among the settings, for `calibrate_model`. By default there are none.

        Parameters
        ----------
        pixel_size : float
            In micrometres.

        Returns
        -------
        Descriptor
            One that samples an image of that pixel size in micrometres as this one samples it in pixels.
        """
        return self

    def fit(self, training_data: TrainingData) -> tuple[Self, TrainingFeatures | None]:
        """Learn whatever the features need from the training particles. By default that is nothing.

        Parameters
        ----------
        training_data : TrainingData
            Has `class_indices` (n,), the `backend`, and ``map_rows(rows, function)``, which applies
            ``function(volume, particles)`` to those rows and returns its tuple of arrays as host arrays.

        Returns
        -------
        descriptor : Descriptor
            A copy with the learnt values in its fields.
        training_features : TrainingFeatures or None
            The (rows, features, radii) of any particles that it has already described.
        """
        return self, None

    def blocks(self, feature_count: int) -> list[FeatureBlock] | None:
        """Divide the features into weighted blocks, as `fit_classifier` takes them.

        Parameters
        ----------
        feature_count : int
            The number of columns that `describe` returns.

        Returns
        -------
        list of FeatureBlock or None
            Consecutive runs of columns, each with its weight after standardization. None leaves them unscaled.
        """
        return [FeatureBlock("all", feature_count, 1.0)]

    def get_feature_names(self, feature_count: int) -> list[str]:
        """Name the features by their block and their position in it, such as scale, shell and band.

        Parameters
        ----------
        feature_count : int
            The number of columns that `describe` returns.

        Returns
        -------
        list of str
            A unique identifier for each column. docs/features.md explains them.
        """
        return number_labels("feature", range(feature_count))

    def get_feature_weights(self, feature_count: int) -> FloatArray:
        """Return the factor for each standardized feature that gives each block its share of a squared distance.

        Parameters
        ----------
        feature_count : int
            The number of columns that `describe` returns.

        Returns
        -------
        array of shape (feature_count,)
            Float32 factors, for clustering and other methods that use distances. They are 1 without blocks.
        """
        blocks = self.blocks(feature_count)
        if blocks is None:
            return np.ones(feature_count, np.float32)
        factors = [math.sqrt(block.weight / block.size) for block in blocks]
        return np.repeat(np.array(factors, np.float32), [block.size for block in blocks])


class BlockValues(NamedTuple):
    """The features of one block."""

    name: str
    weight: float
    """The block's share of the classifier's squared distance."""
    values: FloatArray
    """(n, ...), flattened in C order into the feature columns."""
    axes: Sequence[Axis] = ()
    """The labels of the axes after the first, apart from those of length 1."""


def add_name_suffix(blocks: Iterable[BlockValues], suffix: str) -> Iterator[BlockValues]:
    """Distinguish blocks that recur, for example at several scales."""
    for block in blocks:
        yield block._replace(name=f"{block.name}_{suffix}")


def split_into_batches(particles: Particles, batch_size: int) -> Iterator[Particles]:
    for start in range(0, len(particles), batch_size):
        yield particles[start : start + batch_size]


@dataclass(frozen=True)
class BlockDescriptor(Descriptor):
    """A descriptor that computes its features block by block, for one batch of particles at a time."""

    batch_size: ClassVar[dict[BackendName, int]] = {"cpu": 8, "cuda": 4096}
    """Particles per batch. On the CPU, a batch stays in the cache."""

    def compute_blocks(self, volume: Volume, particles: Particles) -> Iterator[BlockValues]:
        """Yield the blocks of a non-empty batch, in the order of the feature columns."""
        raise NotImplementedError

    @override
    def blocks(self, feature_count: int) -> list[FeatureBlock]:
        return [FeatureBlock(block.name, block.values.size, block.weight) for block in _probe_blocks(self)]

    @override
    def get_feature_names(self, feature_count: int) -> list[str]:
        return list(_name_block_features(self))

    @override
    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        xp = volume.backend.xp
        if not len(particles):
            feature_count = sum(block.values.size for block in _probe_blocks(self))
            return xp.zeros((0, feature_count), np.float32)
        describe_batch = _describe_batch_as_graph if self.supports_graph_capture else _describe_batch
        batches = split_into_batches(particles, self.batch_size[volume.backend.name])
        return xp.concatenate([describe_batch(volume, batch, self) for batch in batches])


def _describe_batch(volume: Volume, particles: Particles, descriptor: BlockDescriptor) -> FloatArray:
    """Copy the blocks into one array. For this many inputs, CuPy's `concatenate` would upload a list of pointers."""
    blocks = [block.values.reshape(len(particles), -1) for block in descriptor.compute_blocks(volume, particles)]
    end_columns = list(itertools.accumulate(block.shape[1] for block in blocks))
    features = volume.backend.xp.empty((len(particles), end_columns[-1]), np.float32)
    for block, end_column in zip(blocks, end_columns, strict=True):
        features[:, end_column - block.shape[1] : end_column] = block
    return features


_describe_batch_as_graph = capture_graph(_describe_batch)


@functools.cache
def _probe_blocks(descriptor: BlockDescriptor) -> list[BlockValues]:
    """Describe one dummy particle, so that the layout cannot disagree with the features."""
    channel_count = max(3, getattr(descriptor, "channels", 1))
    volume = Volume(np.zeros((channel_count, 2, 8, 8), np.uint8), in_pixels=True, channel=0)
    particle = Particles.from_circles(np.array([0, 4, 4]), np.array([2]), descriptor.mode)
    return list(descriptor.compute_blocks(volume, particle))


@functools.cache
def _name_block_features(descriptor: BlockDescriptor) -> list[str]:
    blocks = _probe_blocks(descriptor)
    return [name for block in blocks for name in name_features(block.name, block.values.squeeze().shape, block.axes)]
