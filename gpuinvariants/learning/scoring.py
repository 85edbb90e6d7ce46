"""Match detections to annotated objects, and compute precision, recall, F1 and the count error.

A detection matches an object if its centre lies within the object's radius and its radius is within a factor of two,
one to one and closest first. It is correct if the class agrees too.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from gpuinvariants.classify.metrics import DetectionRates, DetectionSummary, divide_counts
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.types import BoolArray, FloatArray, IntArray, StringArray

MAX_RADIUS_RATIO = 2
UNMATCHED = -1


@dataclass(frozen=True)
class Detections:
    """The particles of one field that count towards a class: `centres` (n, 2) as (y, x) and `radii` in pixels."""

    centres: FloatArray
    radii: FloatArray
    labels: StringArray
    layers: IntArray | None = None
    """Each particle's z index, which only the report uses."""

    def select_rows(self, rows: BoolArray) -> Detections:
        layers = None if self.layers is None else self.layers[rows]
        return Detections(self.centres[rows], self.radii[rows], self.labels[rows], layers)


def match_circles(
    centres: FloatArray, radii: FloatArray, object_centres: FloatArray, object_radii: FloatArray
) -> IntArray:
    """Return the index of each detection's object, or `UNMATCHED`. An object of NaN radius takes the detection's."""
    object_indices = np.full(len(centres), UNMATCHED)
    if not len(centres) or not len(object_centres):
        return object_indices
    neighbour_lists = KDTree(object_centres).query_ball_point(centres, MAX_RADIUS_RATIO * radii)
    rows = np.repeat(np.arange(len(centres)), [len(neighbours) for neighbours in neighbour_lists])
    columns = np.concatenate(neighbour_lists).astype(int)
    pair_radii = np.where(np.isnan(object_radii[columns]), radii[rows], object_radii[columns])
    relative_distances = np.linalg.norm(centres[rows] - object_centres[columns], axis=1) / pair_radii
    radius_ratios = np.maximum(radii[rows] / pair_radii, pair_radii / radii[rows])
    valid_pairs = np.flatnonzero((relative_distances <= 1) & (radius_ratios <= MAX_RADIUS_RATIO))

    is_object_matched = np.zeros(len(object_centres), bool)
    for pair in valid_pairs[np.argsort(relative_distances[valid_pairs], kind="stable")]:
        if object_indices[rows[pair]] == UNMATCHED and not is_object_matched[columns[pair]]:
            object_indices[rows[pair]] = columns[pair]
            is_object_matched[columns[pair]] = True
    return object_indices


@dataclass(frozen=True)
class FieldMatch:
    """The correspondence between the detections and the objects of one field."""

    field: AnnotatedField
    detections: Detections
    object_indices: IntArray
    """For each detection, its object or `UNMATCHED`."""
    is_detection_scored: BoolArray
    is_object_scored: BoolArray

    @property
    def is_object_missed(self) -> BoolArray:
        return self.is_object_scored & ~np.isin(np.arange(len(self.field.objects)), self.object_indices)

    def count_outcomes(self) -> Counter[tuple[str | None, str | None]]:
        """Count by (annotated class, predicted class). The first is None for a false find, the second for a miss."""
        true_labels = self.field.labels.tolist()
        outcomes = Counter[tuple[str | None, str | None]]()
        for row in np.flatnonzero(self.is_detection_scored):
            object_index = self.object_indices[row]
            true_label = None if object_index == UNMATCHED else true_labels[object_index]
            outcomes[true_label, str(self.detections.labels[row])] += 1
        outcomes.update((true_labels[index], None) for index in np.flatnonzero(self.is_object_missed))
        return outcomes


def compute_border_margin(fields: Iterable[AnnotatedField], default: float = 0.0) -> float:
    """Return the largest radius of an object that is not ignored, or `default` if all are points."""
    radii = [radius for field in fields for radius in field.radii[~field.is_ignored].tolist() if not np.isnan(radius)]
    return max(radii, default=default)


def _find_interior_points(points: FloatArray, shape: tuple[int, int], margin: float) -> BoolArray:
    distances_from_start = points + 0.5
    is_interior: BoolArray = np.minimum(distances_from_start, shape - distances_from_start).min(axis=1) >= margin
    return is_interior


def match_field(field: AnnotatedField, detections: Detections, margin: float) -> FieldMatch:
    """Match `detections` to the objects of `field`.

    Ignored objects and those within `margin` pixels of the border are not scored, nor are their detections. Nor is an
    unmatched detection in that margin or in an unannotated area.
    """
    centres = detections.centres
    object_indices = match_circles(centres, detections.radii, field.centres, field.radii)
    is_object_scored = ~field.is_ignored & _find_interior_points(field.centres, field.shape, margin)
    is_detection_scored = _find_interior_points(centres, field.shape, margin) & ~field.find_unannotated_points(centres)
    is_matched = object_indices != UNMATCHED
    is_detection_scored[is_matched] = is_object_scored[object_indices[is_matched]]
    return FieldMatch(field, detections, object_indices, is_detection_scored, is_object_scored)


def _compute_rates(outcomes: Counter[tuple[str | None, str | None]], classes: Sequence[str]) -> DetectionRates:
    annotated_counts = Counter[str | None]()
    predicted_counts = Counter[str | None]()
    for (true_label, label), count in outcomes.items():
        annotated_counts[true_label] += count
        predicted_counts[label] += count
    annotated_count = sum(annotated_counts[name] for name in classes)
    predicted_count = sum(predicted_counts[name] for name in classes)
    correct_count = sum(outcomes[name, name] for name in classes)
    missed_count = sum(outcomes[name, None] for name in classes)
    count_difference = sum(abs(predicted_counts[name] - annotated_counts[name]) for name in classes)
    return DetectionRates(
        annotated=annotated_count,
        counted=predicted_count,
        correct=correct_count,
        missed=missed_count,
        misclassified=annotated_count - correct_count - missed_count,
        false_finds=sum(outcomes[None, name] for name in classes),
        precision=divide_counts(correct_count, predicted_count),
        recall=divide_counts(correct_count, annotated_count),
        f1=divide_counts(2 * correct_count, annotated_count + predicted_count),
        count_error=divide_counts(count_difference, annotated_count),
    )


def summarize_matches(matches: Iterable[FieldMatch]) -> DetectionSummary:
    """Return the rates of all classes together, with those of each class under "classes"."""
    outcomes = Counter[tuple[str | None, str | None]]()
    for match in matches:
        outcomes.update(match.count_outcomes())
    classes = sorted({name for pair in outcomes for name in pair if name is not None})
    class_rates = {name: _compute_rates(outcomes, [name]) for name in classes}
    return {**_compute_rates(outcomes, classes), "classes": class_rates}
