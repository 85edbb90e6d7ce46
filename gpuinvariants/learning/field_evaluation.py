"""The whole analysis on annotated fields: what it misses, finds falsely and counts."""

import logging
import math
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.classify.metrics import FieldEvaluationSummary, FieldRates
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.errors import InputError, UnreadableError
from gpuinvariants.execution.executor import LocalExecutor
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.io.annotations.directories import DEFAULT_CLASS
from gpuinvariants.io.annotations.field import AnnotatedField, list_classes, respell_classes
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.learning.scoring import (
    UNMATCHED,
    Detections,
    FieldMatch,
    compute_border_margin,
    match_field,
    summarize_matches,
)
from gpuinvariants.model import Model
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.jobs import StackJob, run_stack_jobs
from gpuinvariants.pipeline.results import SkippedStack, StackResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.report.field_errors import FieldErrors, Marker, MarkerKind, render_field_errors
from gpuinvariants.types import Mode
from gpuinvariants.volume import Volume

log = logging.getLogger(__name__)

_UNCOUNTED_LABELS = (UNKNOWN, BACKGROUND_LABEL)
_MAX_MARGIN_FRACTION = 0.25  # of a field's shorter side, so that one huge object does not leave nothing to score
_MAX_REPORTED_FIELDS = 24
_MAX_REPORTED_SIDE = 2048  # pixels; a larger field is shown in a window around its first error


class FieldMatches(NamedTuple):
    matches: list[FieldMatch]
    margin: float
    """The distance from the border, in pixels, within which nothing is scored."""


def _load_header(field: AnnotatedField, reading: Reading, model: Model) -> tuple[Volume, Reading]:
    """An image without a pixel size is read in pixels if the model was trained in pixels."""
    reading = field.get_reading(reading)
    with open_image(field.paths, reading) as image:
        header = image.get_header()
    if model.in_pixels and header.voxel_size[2] is None:
        return replace(header, in_pixels=True), replace(reading, pixels=True)
    return header, reading


def _collect_detections(result: StackResult, header: Volume) -> Detections:
    columns = [tile.columns for tile in result.tiles]
    z, y, x, radii, labels = (
        np.concatenate([tile_columns[name] for tile_columns in columns])
        for name in ("z_{unit}", "y_{unit}", "x_{unit}", "radius_{unit}", "label")
    )
    dz, dy, dx = header.spacing
    return Detections(
        np.column_stack([y / dy, x / dx]), radii / math.sqrt(dy * dx), labels, np.rint(z / dz).astype(int)
    )


def detect_in_fields(
    model: Model, fields: Sequence[AnnotatedField], reading: Reading, runner: BatchRunner
) -> list[Detections]:
    """Analyse each field as `analyze` does with the model's defaults. Only the particles' positions are retained."""
    headers = []
    jobs = []
    for field in fields:
        header, field_reading = _load_header(field, reading, model)
        model.check_volume(header)
        headers.append(header)
        stack = Field(field.name, field.paths, field_reading)
        jobs.append(StackJob(stack, render_overview=False, skippable_errors=(UnreadableError,), materialize=False))

    detections = []
    executor = LocalExecutor(runner.backend, runner.threads)
    with (
        create_progress_bar(len(jobs), "fields", "Analysing", runner.progress) as progress_bar,
        closing(run_stack_jobs(executor, jobs, Analysis(model=model))) as outcomes,
    ):
        for header, outcome in zip(headers, outcomes, strict=True):
            if isinstance(outcome, SkippedStack):
                raise InputError(outcome.reason)
            detections.append(_collect_detections(outcome, header))
            progress_bar.update()
    return detections


def adapt_fields_to_model(fields: Sequence[AnnotatedField], model: Model) -> list[AnnotatedField]:
    """Spell the annotated classes as the model does, and warn about those that it lacks."""
    fields = respell_classes(fields, model.classes)
    if unknown_classes := sorted(set(list_classes(fields)) - {*model.classes, DEFAULT_CLASS}):
        log.warning(
            "The model has no class %s, so all those objects count as errors. "
            "To leave them out, set ignore_classes (--ignore-classes).",
            ", ".join(unknown_classes),
        )
    return fields


def match_fields(
    fields: Sequence[AnnotatedField], detections: Sequence[Detections], model: Model, ignored_classes: Collection[str]
) -> FieldMatches:
    """Match each field's particles to its objects.

    A rejected particle is not a detection. Nor is one of an ignored class, or of a non-pollen class that nobody
    annotated. Annotations without classes are compared with the particles of any class.
    """
    classes = list_classes(fields)
    ignored_names = {name.casefold() for name in ignored_classes}
    uncounted_labels = [
        *_UNCOUNTED_LABELS,
        *(name for name in model.classes if name.casefold() in ignored_names),
        *(name for name in model.non_pollen if name not in classes),
    ]
    counted_detections = [item.select_rows(~np.isin(item.labels, uncounted_labels)) for item in detections]
    if classes == [DEFAULT_CLASS]:
        counted_detections = [
            replace(item, labels=np.full(len(item.labels), DEFAULT_CLASS)) for item in counted_detections
        ]
    max_detected_radius = max(item.radii.max(initial=0) for item in counted_detections)
    margin = min(
        compute_border_margin(fields, default=float(max_detected_radius)),
        _MAX_MARGIN_FRACTION * min(min(field.shape) for field in fields),
    )
    matches = [match_field(field, item, margin) for field, item in zip(fields, counted_detections, strict=True)]
    return FieldMatches(matches, margin)


def summarize_fields(field_matches: FieldMatches, ignored_classes: Collection[str]) -> FieldEvaluationSummary:
    matches, margin = field_matches
    field_rates = []
    for match in matches:
        rates = summarize_matches([match])
        field_rates.append(
            FieldRates(
                name=match.field.name,
                annotated=rates["annotated"],
                counted=rates["counted"],
                missed=rates["missed"],
                misclassified=rates["misclassified"],
                false_finds=rates["false_finds"],
            )
        )
    return {
        **summarize_matches(matches),
        "margin_px": round(margin, 1),
        "ignored_classes": sorted(ignored_classes),
        "fields": field_rates,
    }


def _create_markers(match: FieldMatch, layer_count: int) -> list[Marker]:
    """Mark each detection, and each object without one."""
    field = match.field
    detections = match.detections
    markers = []
    for row, object_index in enumerate(match.object_indices):
        label = str(detections.labels[row])
        true_label = None if object_index == UNMATCHED else str(field.labels[object_index])
        kind: MarkerKind = "correct"
        if not match.is_detection_scored[row]:
            kind = "unscored"
        elif true_label != label:
            kind = "false-find" if true_label is None else "misclassified"
        y, x = detections.centres[row].tolist()
        layer = 0 if detections.layers is None else int(detections.layers[row])
        markers.append(Marker(kind, layer, y, x, float(detections.radii[row]), true_label, label))

    default_layer = int(np.median([marker.layer for marker in markers])) if markers else layer_count // 2
    point_radius = float(np.median(detections.radii)) if markers else min(field.shape) / 50
    for index in np.setdiff1d(np.arange(len(field.objects)), match.object_indices):
        item = field.objects[index]
        kind = "missed" if match.is_object_scored[index] else "unscored"
        layer = default_layer if item.layer is None else min(item.layer, layer_count - 1)
        radius = point_radius if math.isnan(item.radius) else item.radius
        markers.append(Marker(kind, layer, *item.centre, radius, item.label, None))
    return markers


def _render_match(match: FieldMatch, reading: Reading, mode: Mode) -> FieldErrors:
    field = match.field
    with open_image(field.paths, field.get_reading(reading)) as image:
        markers = _create_markers(match, layer_count=image.shape[0])
        first_error = next(((marker.y, marker.x) for marker in markers if marker.is_error), (0, 0))
        max_origin = np.maximum(np.array(field.shape) - _MAX_REPORTED_SIDE, 0)
        top, left = np.clip(np.array(first_error, int) - _MAX_REPORTED_SIDE // 2, 0, max_origin).tolist()
        volume = image.read((slice(None), slice(top, top + _MAX_REPORTED_SIDE), slice(left, left + _MAX_REPORTED_SIDE)))
        window_markers = [replace(marker, y=marker.y - top, x=marker.x - left) for marker in markers]
        return render_field_errors(field.name, volume, window_markers, mode)


def render_worst_fields(matches: Sequence[FieldMatch], reading: Reading, mode: Mode) -> list[FieldErrors]:
    """Render the fields with the most errors, for the report."""

    def count_errors(match: FieldMatch) -> int:
        return sum(count for (true_label, label), count in match.count_outcomes().items() if true_label != label)

    worst_matches = sorted(matches, key=count_errors, reverse=True)[:_MAX_REPORTED_FIELDS]
    return [_render_match(match, reading, mode) for match in worst_matches]
