"""Features and predictions for image files that each show one particle."""

from pathlib import Path

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import DEFAULT_KIND
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.learning.dataset import find_unlabelled_dataset
from gpuinvariants.learning.extraction import BatchRunner, fit_descriptor, resolve_descriptor
from gpuinvariants.learning.model_options import resolve_optional_model
from gpuinvariants.model import Model, resolve_channel
from gpuinvariants.types import BackendChoice, FilePath, FloatArray, Mode, VoxelSize


@document_shared_parameters
def describe_files(
    inputs: InputPaths,
    *,
    kind: str | Descriptor | None = None,
    mode: Mode | None = None,
    model: Model | FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> tuple[FloatArray, list[Path], list[Path]]:
    """Compute the features of images that each show one particle.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, and directories, which are searched recursively.
    kind : str or Descriptor, optional
        The name of a descriptor, or its settings. By default that of `model`, or else "misp".
    %(mode)s
    model : Model or path, optional
        Compute the features that this model classifies. A `kind` or `mode` that contradicts it is an error.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    features : numpy.ndarray of shape (n, features)
        In float32.
    files : list of Path
        The file of each row.
    ignored_paths : list of Path
        The files in the directories that are not images.

    Examples
    --------
    >>> features, files, _ = gi.describe_files("demo/grains/Corylus/grain_000.tif", mode="transmitted")
    >>> len(features), files[0].name
    (1, 'grain_000.tif')
    """
    model = resolve_optional_model(model, kind, mode)
    runner = BatchRunner(choose_backend(backend), threads, progress)
    reading = Reading(voxel_size, pixels, resolve_channel(model, channel), scene, time, axes)
    dataset = find_unlabelled_dataset(inputs, reading)
    if model is None:
        descriptor = resolve_descriptor(dataset, DEFAULT_KIND if kind is None else kind, mode, threads)
        single_class_labels = np.zeros(len(dataset.examples), int)
        _, features, _ = fit_descriptor(dataset, descriptor, single_class_labels, runner)
    else:
        dataset.load_headers_for_model(model, threads)
        (features,) = runner.map_batches(dataset, model.descriptor, lambda *batch: (model.describe(*batch),))
    return features, [example.path for example in dataset.examples], dataset.ignored_paths


@document_shared_parameters
def classify_files(
    model: Model | FilePath,
    inputs: InputPaths,
    *,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> tuple[Prediction, list[Path], list[Path]]:
    """Classify images that each show one particle.

    Parameters
    ----------
    model : Model or path
        A trained model. Its channel is the default of `channel`.
    inputs : path or sequence of paths
        Image files, and directories, which are searched recursively.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    prediction : Prediction
        With a row for each image.
    files : list of Path
        The file of each row.
    ignored_paths : list of Path
        The files in the directories that are not images.

    Examples
    --------
    >>> prediction, files, _ = gi.classify_files("demo/demo.model", "demo/grains/Corylus/grain_000.tif")
    >>> prediction.best_label.tolist()
    ['Corylus']
    """
    model = resolve_model(model)
    runner = BatchRunner(choose_backend(backend), threads, progress)
    reading = Reading(voxel_size, pixels, resolve_channel(model, channel), scene, time, axes)
    dataset = find_unlabelled_dataset(inputs, reading)
    prediction = runner.predict(dataset, model)
    return prediction, [example.path for example in dataset.examples], dataset.ignored_paths
