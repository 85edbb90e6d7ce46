"""Features and predictions for a dataset, computed batch by batch in threads or processes."""

import functools
import tempfile
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, choose_backend, to_host
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.descriptors.base import BatchFunction, Descriptor, TrainingData
from gpuinvariants.descriptors.registry import create_descriptor
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.execution.workers import get_worker_count, map_in_threads
from gpuinvariants.learning.batching import outline_batch, outline_images, plan_batches
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.learning.detection_scores import read_stored_scores
from gpuinvariants.learning.parallel_reading import (
    load_spooled_batch,
    map_files_in_processes,
    should_read_in_processes,
    spool_batches,
)
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.stages import resolve_mode
from gpuinvariants.types import Array, BackendName, FloatArray, IntArray, Mode
from gpuinvariants.volume import Volume

# Smaller datasets do not repay the start of worker processes.
_MIN_BATCHES_FOR_PROCESSES = 12
_MIN_EXAMPLES_FOR_PROCESSES = 64


def _process_batch(
    dataset: ParticleDataset, function: BatchFunction, mode: Mode, backend_name: BackendName, examples: list[Example]
) -> list[Array]:
    loaded_examples = [dataset.load_example(example) for example in examples]
    volume, particles = outline_batch(loaded_examples, mode, choose_backend(backend_name))
    return to_host(*function(volume, particles))


@dataclass(frozen=True)
class BatchRunner:
    """The backend, worker count and progress display with which datasets are processed."""

    backend: Backend
    threads: int | None = None
    progress: bool = False

    def _should_use_processes(self, dataset: ParticleDataset, descriptor: Descriptor, batch_count: int) -> bool:
        return (
            self.backend.name == "cpu"
            and get_worker_count(self.threads) > 1
            and batch_count >= _MIN_BATCHES_FOR_PROCESSES
            and len(dataset.examples) >= _MIN_EXAMPLES_FOR_PROCESSES
            and dataset.has_only_files
            # A network releases the GIL, and would take seconds to load in each process.
            and not descriptor.uses_network
        )

    def _should_decode_in_processes(self, dataset: ParticleDataset) -> bool:
        return (
            self.backend.name == "cuda"
            and should_read_in_processes(len(dataset.examples), self.threads)
            and all(header.is_planar for header in dataset.distinct_headers)
            and dataset.has_only_files
        )

    def _iterate_spooled_outputs(
        self, dataset: ParticleDataset, mode: Mode, function: BatchFunction, batches: Sequence[list[int]]
    ) -> Generator[list[Array]]:
        """Processes decode the images, so that the threads that feed the GPU have the GIL to themselves."""

        def process_spooled_batch(path: Path) -> list[Array]:
            return to_host(*function(*outline_images(load_spooled_batch(path), mode, self.backend)))

        batch_paths = ([dataset.examples[row].path for row in rows] for rows in batches)
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory,
            closing(spool_batches(batch_paths, dataset.reading, Path(directory), self.threads)) as spooled_paths,
        ):
            yield from map_in_threads(process_spooled_batch, spooled_paths, self.backend, self.threads)

    def _iterate_batch_outputs(
        self, dataset: ParticleDataset, descriptor: Descriptor, function: BatchFunction, batches: Sequence[list[int]]
    ) -> Generator[list[Array]]:
        if self._should_decode_in_processes(dataset):
            return self._iterate_spooled_outputs(dataset, descriptor.mode, function, batches)
        uses_processes = self._should_use_processes(dataset, descriptor, len(batches))
        # Reading a file takes only `reading`, so the examples and headers are not sent to each process.
        reader = ParticleDataset([], dataset.reading) if uses_processes else dataset
        process_batch = functools.partial(_process_batch, reader, function, descriptor.mode, self.backend.name)
        batch_examples = ([dataset.examples[row] for row in rows] for rows in batches)
        if uses_processes:
            return map_files_in_processes(process_batch, batch_examples, self.threads)
        return map_in_threads(process_batch, batch_examples, self.backend, self.threads)

    def map_batches(
        self,
        dataset: ParticleDataset,
        descriptor: Descriptor,
        function: BatchFunction,
        progress_label: str = "Describing",
    ) -> list[Array]:
        """Apply `function` to the outlined grains, and return its outputs as host arrays in the examples' order."""
        example_count = len(dataset.examples)
        batches = list(plan_batches(dataset, descriptor, self.backend))
        outputs: list[Array] = []
        with (
            create_progress_bar(example_count, "grains", progress_label, self.progress) as progress_bar,
            closing(self._iterate_batch_outputs(dataset, descriptor, function, batches)) as batch_outputs,
        ):
            for rows, arrays in zip(batches, batch_outputs, strict=True):
                if not outputs:
                    outputs = [np.empty((example_count, *array.shape[1:]), array.dtype) for array in arrays]
                for output, array in zip(outputs, arrays, strict=True):
                    output[rows] = array
                progress_bar.update(len(rows))
        return outputs

    def predict(self, dataset: ParticleDataset, model: Model) -> Prediction:
        """Classify every example. Only the scores are collected, so memory does not grow with the feature count."""

        def score_batch(volume: Volume, particles: Particles) -> tuple[FloatArray, ...]:
            return model.compute_scores(model.describe(volume, particles))

        dataset.load_headers_for_model(model, self.threads)
        scores = self.map_batches(dataset, model.descriptor, score_batch)
        detection_scores = None if model.classifier.typical_scores is None else read_stored_scores(dataset)
        return model.decide(scores, detection_scores)


def _find_stored_mode(dataset: ParticleDataset) -> Mode | None:
    """Return the mode of the first stored particle's outline, if there is one."""
    example = next((example for example in dataset.examples if example.is_stored_particle), None)
    particle = None if example is None else dataset.load_example(example)[1]
    return None if particle is None else particle.mode


def resolve_descriptor(
    dataset: ParticleDataset, kind: str | Descriptor, mode: Mode | None, threads: int | None = 1
) -> Descriptor:
    """Load the headers, and return the descriptor of `kind` restricted to what all examples have."""
    dataset.load_headers(threads=threads)
    if mode is None:
        mode = _find_stored_mode(dataset) if isinstance(kind, str) else kind.mode
    for header in dataset.distinct_headers:
        header.spacing  # noqa: B018 (raises InputError for a missing voxel size)
        resolved_mode = resolve_mode(header, mode)
    return create_descriptor(kind, resolved_mode).restrict_to_inputs(dataset.get_common_properties())


def extract_features(
    dataset: ParticleDataset, descriptor: Descriptor, runner: BatchRunner
) -> tuple[FloatArray, FloatArray]:
    """Return the examples' features (n, features) and radii (n,)."""
    features, radii, _ = _describe_examples(dataset, descriptor, runner)
    return features, radii


def _describe_examples(dataset: ParticleDataset, descriptor: Descriptor, runner: BatchRunner) -> list[Array]:
    def describe_batch(volume: Volume, particles: Particles) -> tuple[FloatArray, FloatArray, FloatArray]:
        return descriptor.describe(volume, particles), particles.radius, particles.score

    return runner.map_batches(dataset, descriptor, describe_batch)


class OutlineMeasures(NamedTuple):
    """The (n,) radii of the examples, and the scores that the detector gives their rims."""

    radii: FloatArray
    scores: FloatArray


def fit_descriptor(
    dataset: ParticleDataset, descriptor: Descriptor, labels: Array, runner: BatchRunner
) -> tuple[Descriptor, FloatArray, OutlineMeasures]:
    """Return the descriptor fitted to the examples, their features and the measures of their outlines.

    Features that the descriptor computes while fitting are not computed again.
    """
    scores = np.full(len(labels), np.nan, np.float32)

    def map_rows(rows: IntArray, function: BatchFunction) -> list[Array]:
        def append_scores(volume: Volume, particles: Particles) -> tuple[Array, ...]:
            return *function(volume, particles), particles.score

        *outputs, scores[rows] = runner.map_batches(dataset.select_rows(rows), descriptor, append_scores, "Learning")
        return outputs

    _, class_indices = np.unique(labels, return_inverse=True)
    fitted_descriptor, precomputed = descriptor.fit(TrainingData(class_indices, map_rows, runner.backend))
    if precomputed is None:
        features, radii, scores = _describe_examples(dataset, fitted_descriptor, runner)
        return fitted_descriptor, features, OutlineMeasures(radii, scores)

    rows, features, radii = precomputed
    remaining_rows = np.setdiff1d(np.arange(len(labels)), rows)
    if len(remaining_rows):
        remaining_features, remaining_radii, scores[remaining_rows] = _describe_examples(
            dataset.select_rows(remaining_rows), fitted_descriptor, runner
        )
        rows = np.concatenate([rows, remaining_rows])
        features = np.concatenate([features, remaining_features])
        radii = np.concatenate([radii, remaining_radii])
    order = np.argsort(rows)
    return fitted_descriptor, features[order], OutlineMeasures(radii[order], scores)
