"""A new model from the reviews, and what it finds or names differently."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.classify.training import MIN_CLASS_SIZE
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import DEFAULT_KIND, create_descriptor
from gpuinvariants.errors import InputError
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import save_model
from gpuinvariants.labeling.open_result import Candidate, OpenResult, Proposal, create_outline_record
from gpuinvariants.labeling.similarity import create_dataset, list_particle_chunks
from gpuinvariants.labeling.tasks import ProgressCallback
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.labelled_inputs import open_labelled_inputs
from gpuinvariants.learning.training import train
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.result_fields import get_stack_reading
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.stack import analyze_field


def create_training_descriptor(results: Sequence[OpenResult]) -> Descriptor:
    """Return a descriptor of the kind of the results' model, if they have one."""
    model_records = [result.run["model"] for result in results if result.run["model"]]
    kind = model_records[0].get("kind", DEFAULT_KIND) if model_records else DEFAULT_KIND
    return create_descriptor(kind, results[0].mode)


def train_model(results: Sequence[OpenResult], runner: BatchRunner, weights: Path | None) -> tuple[Model, list[str]]:
    """Train on the results' labels. Also return the classes that are too small."""
    directories = [result.directory for result in results]
    with open_labelled_inputs(directories, Reading()) as inputs:
        class_sizes = Counter(example.label for example in inputs.grains.examples)
    small_classes = sorted(name for name, size in class_sizes.items() if size < MIN_CLASS_SIZE)
    if len(small_classes) == len(class_sizes):
        raise InputError(f"No class has {MIN_CLASS_SIZE} labels. Twenty for each class are a good start.")

    non_pollen_keys = {name.casefold() for result in results for name in result.list_non_pollen()}
    model = train(
        directories,
        kind=create_training_descriptor(results).with_weights(weights),
        non_pollen=[name for name in class_sizes.keys() - small_classes if name.casefold() in non_pollen_keys],
        ignore_classes=small_classes,
        backend=runner.backend.name,
        threads=runner.threads,
    )
    return model, small_classes


def save_new_model(model: Model, result_directory: Path) -> Path:
    """Save it in the result, under a name that replaces no earlier model."""
    paths = (result_directory / f"retrained-{number}.model" for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    save_model(model, path)
    return path


def propose_labels(
    result: OpenResult, model: Model, runner: BatchRunner, report_progress: ProgressCallback
) -> dict[int, Proposal]:
    proposals: dict[int, Proposal] = {}
    chunks = list_particle_chunks(result)
    for chunk_index, chunk in enumerate(chunks):
        report_progress(f"Naming particles: {chunk_index / len(chunks):.0%}")
        dataset = create_dataset(result, chunk)
        prediction = runner.predict(dataset, model)
        answers = zip(dataset.examples, prediction.label.tolist(), prediction.certainty.tolist(), strict=True)
        proposals |= {example.index or 0: Proposal(label, certainty) for example, label, certainty in answers}
    return proposals


def _is_known_object(result: OpenResult, field_index: int, point: Sequence[float], radius: float) -> bool:
    """Return whether a particle of the result, even a deleted one, lies at `point`."""
    particles = result.particles
    rows = np.flatnonzero(particles.stack_indices == field_index)
    distances = np.linalg.norm(particles.centres[rows, 3 - len(point) :] - point, axis=1)
    return bool((distances < np.maximum(particles.radius[rows], radius)).any())


def find_candidates(result: OpenResult, field_index: int, model: Model, runner: BatchRunner) -> Iterator[Candidate]:
    """Analyse a field again, and yield the named objects that the result lacks."""
    stack = result.run["inputs"][field_index]
    settings = result.run["settings"]
    field = Field(stack["stack"], tuple(map(Path, stack["files"])), get_stack_reading(stack, settings))
    analysis = Analysis(model, background=bool(settings["background"]))
    for tile in analyze_field(field, analysis, runner.backend, render_overview=False).tiles:
        centres = np.column_stack([tile.columns[f"{axis}_{{unit}}"] for axis in "zyx"])
        for row, crop in enumerate(tile.crops):
            label = str(tile.columns["label"][row])
            particle = Particles(centres[[row]], crop.particle.border, crop.particle.score, result.mode)
            point = centres[row] if result.mode == "confocal" else centres[row, 1:]
            if label in (UNKNOWN, BACKGROUND_LABEL):
                continue
            if not _is_known_object(result, field_index, point.tolist(), float(particle.radius[0])):
                certainty = float(tile.columns["certainty"][row])
                yield Candidate(label, certainty, field_index, create_outline_record(particle))
