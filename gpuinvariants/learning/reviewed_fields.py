"""The fields that a person marked as complete, as annotated fields."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.annotations.source import get_box_corners
from gpuinvariants.pipeline.result_fields import ResultField, iterate_result_fields
from gpuinvariants.pipeline.results import NO_LABEL
from gpuinvariants.pipeline.review import ReviewedResult

log = logging.getLogger(__name__)

UNNAMED_LABELS = (UNKNOWN, NO_LABEL)


def _restrict_to_checked_objects(result_field: ResultField, margin: float) -> AnnotatedField:
    """An unnamed object is background. Nothing counts in the `margin`, so objects may be unmarked there."""
    field = result_field.field
    top, left = margin / np.array(result_field.header.spacing[1:]) - 0.5
    height, width = field.shape
    return replace(
        field,
        objects=tuple(item for item in field.objects if item.label not in UNNAMED_LABELS),
        annotated_regions=(get_box_corners((top, left, height - 1 - top, width - 1 - left)),),
    )


def read_complete_fields(result_directory: Path, result: ReviewedResult) -> list[AnnotatedField]:
    """Return the complete fields that a detector can learn from: transmitted light, with their source images."""
    has_masks = any("masks" in stack for stack in result.run["inputs"])
    if not result.review.complete or has_masks or result.run["settings"]["mode"] != "transmitted":
        return []
    _, margin = result.run["settings"]["radius"] or (0, 0)
    complete_fields = [
        _restrict_to_checked_objects(result_field, margin)
        for result_field in iterate_result_fields(result_directory, result, stack_names=set(result.review.complete))
    ]
    fields = [field for field in complete_fields if all(path.exists() for path in field.paths)]
    if missing_count := len(complete_fields) - len(fields):
        message = "The source images of %d complete fields of %s are gone. Only their grains are used."
        log.warning(message, missing_count, result_directory)
    return fields
