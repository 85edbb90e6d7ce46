"""The accuracy of a trained model on annotated fields and labelled grains."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.classifier import UNKNOWN, Prediction
from gpuinvariants.classify.metrics import (
    EvaluationSummary,
    ModelEvaluationSummary,
    PredictionSummary,
    compute_precision_recall_curve,
    summarize_predictions,
)
from gpuinvariants.descriptors.registry import is_registered
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_output_file
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import compute_model_hash, resolve_model
from gpuinvariants.io.outputs import EVALUATION_REPORT, check_output_file
from gpuinvariants.learning.batching import outline_batch
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.field_evaluation import (
    FieldMatches,
    adapt_fields_to_model,
    detect_in_fields,
    match_fields,
    render_worst_fields,
    summarize_fields,
)
from gpuinvariants.learning.labelled_dataset import get_labels_and_groups
from gpuinvariants.learning.labelled_inputs import LabelledInputs, open_labelled_inputs, validate_ignored_classes
from gpuinvariants.model import Model, resolve_channel
from gpuinvariants.pipeline.aggregation import CountingSettings, aggregate_sample
from gpuinvariants.pipeline.review import ReviewedResult, read_reviewed_result
from gpuinvariants.report.evaluation import Misclassification, write_evaluation_report
from gpuinvariants.types import BackendChoice, FilePath, Mode, VoxelSize

log = logging.getLogger(__name__)

_MAX_REPORTED_MISCLASSIFICATIONS = 48


def _compute_air_volume(result: ReviewedResult) -> float | None:
    """Return the air volume in m³, without the areas that the review marks as not sampled."""
    settings = result.run["settings"]
    counting = CountingSettings(model=None, mode=settings["mode"], air_per_mm2=settings["air_per_mm2"], error_rates={})
    return aggregate_sample(result.stacks, counting).air_m3


def _find_fully_labelled_samples(dataset: ParticleDataset) -> tuple[float, list[int]]:
    """Return the air volume in m³ and the counted rows of the results with known air and no unlabelled count."""
    total_air_m3 = 0.0
    rows = []
    for directory in dataset.stores:
        rows_by_id = {example.index: row for row, example in enumerate(dataset.examples) if example.path == directory}
        result = read_reviewed_result(directory)
        counted_ids = result.particles.ids[result.particles.counted].tolist()
        air_m3 = _compute_air_volume(result)
        if air_m3 and all(particle_id in rows_by_id for particle_id in counted_ids):
            total_air_m3 += air_m3
            rows += [rows_by_id[particle_id] for particle_id in counted_ids]
    return total_air_m3, rows


def _summarize_grains(dataset: ParticleDataset, prediction: Prediction) -> tuple[PredictionSummary, float]:
    """Return the metrics, with the false positives per m³ of thesis 10.1.3, and the air volume behind those."""
    true_label, _ = get_labels_and_groups(dataset)
    metrics = summarize_predictions(true_label, prediction.label, prediction.best_label)
    air_m3, rows = _find_fully_labelled_samples(dataset)
    for name, class_summary in metrics["classes"].items():
        false_positive_count = np.count_nonzero((prediction.label[rows] == name) & (true_label[rows] != name))
        class_summary["with_rejection"]["false_positives_per_m3"] = false_positive_count / air_m3 if air_m3 else None
    return metrics, air_m3


def _format_label_command(example: Example) -> str | None:
    if example.index is None:
        return None
    return shlex.join(["gpuinvariants", "label", str(example.path), "--go-to", str(example.index)])


def _load_misclassification(
    dataset: ParticleDataset, prediction: Prediction, row: int, mode: Mode
) -> Misclassification:
    example = dataset.examples[row]
    volume, particle = outline_batch([dataset.load_example(example)], mode, choose_backend("cpu"))
    return Misclassification(
        name=example.name,
        command=_format_label_command(example),
        true_label=example.label,
        best_label=prediction.best_label[row],
        decision=prediction.decision[row],
        is_rejected=prediction.label[row] == UNKNOWN,
        volume=volume,
        particle=particle,
    )


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The predictions for the grains and the fields of `inputs`."""

    inputs: LabelledInputs
    method: str
    mode: Mode
    classes: Sequence[str]
    """The names of the columns of `prediction.decisions`."""
    prediction: Prediction | None
    """None without grains."""
    field_matches: FieldMatches | None
    """None without fields."""

    def summarize(self) -> EvaluationSummary:
        grains = self.inputs.grains
        metrics, air_m3 = _summarize_grains(grains, self.prediction) if self.prediction else (PredictionSummary(), 0.0)
        summary: EvaluationSummary = {
            **metrics,  # type: ignore[typeddict-item]  # mypy takes the optional "detection" for missing
            "method": self.method,
            "passed_over": len(grains.ignored_paths),
            "air_m3": air_m3 or None,
        }
        if self.field_matches:
            summary["detection"] = summarize_fields(self.field_matches, self.inputs.ignored_classes)
        return summary

    def write_report(self, path: FilePath, summary: EvaluationSummary) -> None:
        grains = self.inputs.grains
        curves = {}
        misclassifications = []
        if prediction := self.prediction:
            true_label, _ = get_labels_and_groups(grains)
            error_rows = np.flatnonzero(prediction.best_label != true_label)
            reported_rows = error_rows[np.argsort(-prediction.decision[error_rows])][:_MAX_REPORTED_MISCLASSIFICATIONS]
            misclassifications = [_load_misclassification(grains, prediction, row, self.mode) for row in reported_rows]
            curves = {
                name: compute_precision_recall_curve(true_label == name, prediction.decisions[:, column])
                for column, name in enumerate(self.classes)
                if name in true_label
            }
        matches = self.field_matches.matches if self.field_matches else []
        fields = render_worst_fields(matches, self.inputs.reading, self.mode)
        with write_output_file(Path(path), EVALUATION_REPORT) as temporary_path:
            write_evaluation_report(temporary_path, summary, curves, misclassifications, fields)


def _check_labels_against_model(dataset: ParticleDataset, model: Model) -> None:
    """Reject a label that differs from a class of the model only in letter case, and warn about other unknown ones."""
    unknown_labels = sorted({example.label for example in dataset.examples} - set(model.classes))
    model_spellings = {name.casefold(): name for name in model.classes}
    for label in unknown_labels:
        if spelling := model_spellings.get(label.casefold()):
            raise InputError(f"The class {label!r} is {spelling!r} in the model. Rename it to match.")
    if unknown_labels:
        log.warning("The model has no class %s, so all those grains count as wrong.", ", ".join(unknown_labels))


@document_shared_parameters
def evaluate(
    model: Model | FilePath,
    inputs: InputPaths,
    *,
    ignore_classes: str | Sequence[str] | None = None,
    report: FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> ModelEvaluationSummary:
    """Test a model on annotated fields and labelled grains.

    Parameters
    ----------
    model : Model or path
        A trained model. Its channel is the default of `channel`.
    inputs : path or sequence of paths
        Directories of annotated fields, directories with a subdirectory of single-grain images for each class, and
        labelled results. Fields are analysed as by `analyze`.
    ignore_classes : str or sequence of str, optional
        Classes that are not scored, besides those that the model ignored in training.
    report : path, optional
        An HTML report to write. It replaces only an earlier evaluation report.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    dict
        "count" is the number of grains. "accuracy" and "balanced_accuracy" are without rejection; "rejected" and
        "accuracy_of_accepted" are with it. All four are fractions. "classes" has each class's precision and recall
        with and without rejection, and "confusion" has the confusion matrix. "air_m3" is the air volume of the fully
        labelled results, or None. "passed_over" counts the files that are not images. "method" describes the test,
        and "model" is the model's hash, or None if its descriptor is not registered.

        With annotated fields, "detection" has the numbers "annotated", "counted", "correct", "missed",
        "misclassified" and "false_finds", and the fractions "precision", "recall", "f1" and "count_error". Its
        "classes" has the same for each class, and its "fields" has the numbers for each field. Without single grains,
        the keys from "count" to "confusion" are absent.

    Examples
    --------
    >>> from shutil import copytree, ignore_patterns
    >>> for taxon in ("Ambrosia", "Corylus"):  # four grains of each
    ...     _ = copytree(f"demo/grains/{taxon}", f"grains/{taxon}", ignore=ignore_patterns("*_01?.*", "*[4-9].*"))
    >>> summary = gi.evaluate("demo/demo.model", "grains")
    >>> summary["count"], summary["accuracy"]
    (8, 1.0)
    """
    if report is not None:
        check_output_file(Path(report), EVALUATION_REPORT)
    model = resolve_model(model)
    runner = BatchRunner(choose_backend(backend), threads, progress)
    reading = Reading(voxel_size, pixels, resolve_channel(model, channel), scene, time, axes)
    with open_labelled_inputs(inputs, reading) as all_inputs:
        known_classes = {*all_inputs.list_labels(), *model.classes, *model.ignored_classes}
        requested_classes = validate_ignored_classes(ignore_classes, known_classes)
        labelled_inputs = all_inputs.ignore_classes((*model.ignored_classes, *requested_classes))
        prediction = None
        if labelled_inputs.grains.examples:
            _check_labels_against_model(labelled_inputs.grains, model)
            prediction = runner.predict(labelled_inputs.grains, model)
        field_matches = None
        if labelled_inputs.fields:
            fields = adapt_fields_to_model(labelled_inputs.fields, model)
            detections = detect_in_fields(model, fields, reading, runner)
            field_matches = match_fields(fields, detections, model, labelled_inputs.ignored_classes)
        evaluation = Evaluation(
            inputs=labelled_inputs,
            method="a trained model",
            mode=model.mode,
            classes=model.classes,
            prediction=prediction,
            field_matches=field_matches,
        )
        summary = evaluation.summarize()
        if report is not None:
            evaluation.write_report(report, summary)
    # The hash is that of the stored form, which an unregistered descriptor does not have.
    model_hash = compute_model_hash(model) if is_registered(model.descriptor) else None
    return {**summary, "model": model_hash}
