"""Accuracy, precision, recall and confusion of predictions (thesis 10.1)."""

from typing import NotRequired, TypedDict

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.types import BoolArray, FloatArray, StringArray


class Rates(TypedDict):
    """The precision and recall of one class (eq. 10.3). A rate whose denominator is 0 is None."""

    precision: float | None
    recall: float | None
    false_positives: int
    false_positives_per_m3: NotRequired[float | None]


class ClassSummary(TypedDict):
    count: int
    with_rejection: Rates
    without_rejection: Rates


class ConfusionMatrix(TypedDict):
    """A row for each true class, and a column for each predicted label including "unknown"."""

    rows: list[str]
    columns: list[str]
    counts: list[list[int]]


class PredictionSummary(TypedDict, total=False):
    """`accuracy` and `balanced_accuracy` are those of `best_label`. `rejected` is a fraction.

    An evaluation without single grains has none of these keys.
    """

    count: int
    accuracy: float
    balanced_accuracy: float
    rejected: float
    accuracy_of_accepted: float | None
    classes: dict[str, ClassSummary]
    confusion: ConfusionMatrix


class DetectionRates(TypedDict):
    """The outcome on annotated fields, for one class or for all. A rate whose denominator is 0 is None."""

    annotated: int
    counted: int
    correct: int
    missed: int
    """The annotated objects without a detection."""
    misclassified: int
    """The annotated objects that were counted as another class."""
    false_finds: int
    """The detections without an annotated object."""
    precision: float | None
    recall: float | None
    f1: float | None
    count_error: float | None
    """The sum over the classes of |counted - annotated|, as a fraction of `annotated`."""


class DetectionSummary(DetectionRates):
    classes: dict[str, DetectionRates]


class FieldRates(TypedDict):
    name: str
    annotated: int
    counted: int
    missed: int
    misclassified: int
    false_finds: int


class FieldEvaluationSummary(DetectionSummary):
    margin_px: float
    """The distance from the border within which nothing is scored."""
    ignored_classes: list[str]
    fields: list[FieldRates]


class EvaluationSummary(PredictionSummary):
    """The result of `cross_validate`. Its keys are those of the JSON output."""

    method: str
    passed_over: int
    air_m3: float | None
    detection: NotRequired[FieldEvaluationSummary]
    """The outcome on annotated fields, if there are any."""


class ModelEvaluationSummary(EvaluationSummary):
    """The result of `evaluate`, with the model's hash."""

    model: str | None


def _count_true(mask: BoolArray) -> int:
    return int(np.count_nonzero(mask))


def divide_counts(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _compute_rates(is_member: BoolArray, is_predicted: BoolArray) -> Rates:
    true_positive_count = _count_true(is_member & is_predicted)
    predicted_count = _count_true(is_predicted)
    return Rates(
        precision=divide_counts(true_positive_count, predicted_count),
        recall=divide_counts(true_positive_count, _count_true(is_member)),
        false_positives=predicted_count - true_positive_count,
    )


def _compute_confusion_matrix(true_label: StringArray, label: StringArray, classes: list[str]) -> ConfusionMatrix:
    columns = [*(name for name in classes if name != UNKNOWN), UNKNOWN]
    counts = []
    for true_class in classes:
        member_labels = label[true_label == true_class]
        counts.append([_count_true(member_labels == column) for column in columns])
    return ConfusionMatrix(rows=classes, columns=columns, counts=counts)


def summarize_predictions(true_label: StringArray, label: StringArray, best_label: StringArray) -> PredictionSummary:
    """Compare the predictions with rejection (`label`) and without it (`best_label`) to `true_label`."""
    classes = sorted({*true_label.tolist(), *best_label.tolist()})
    class_summaries = {
        name: ClassSummary(
            count=_count_true(true_label == name),
            with_rejection=_compute_rates(true_label == name, label == name),
            without_rejection=_compute_rates(true_label == name, best_label == name),
        )
        for name in classes
    }
    recalls = [np.mean(best_label[true_label == name] == name) for name in np.unique(true_label)]
    is_accepted = label != UNKNOWN
    return PredictionSummary(
        count=len(true_label),
        accuracy=float(np.mean(true_label == best_label)),
        balanced_accuracy=float(np.mean(recalls)),
        rejected=float(np.mean(~is_accepted)),
        accuracy_of_accepted=divide_counts(_count_true((true_label == label) & is_accepted), _count_true(is_accepted)),
        classes=class_summaries,
        confusion=_compute_confusion_matrix(true_label, label, classes),
    )


def compute_precision_recall_curve(is_member: BoolArray, decision: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the recall and the precision of one class as the threshold on its decision value decreases."""
    true_positive_counts = np.cumsum(is_member[np.argsort(-decision, kind="stable")])
    recall = true_positive_counts / max(_count_true(is_member), 1)
    precision = true_positive_counts / np.arange(1, len(decision) + 1)
    return recall, precision
