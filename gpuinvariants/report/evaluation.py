"""The HTML report of an evaluation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpuinvariants.classify.metrics import EvaluationSummary
from gpuinvariants.particles import Particles
from gpuinvariants.report.field_errors import FieldErrors
from gpuinvariants.report.pages import render_template
from gpuinvariants.report.thumbnails import render_thumbnail
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_MAX_CURVE_POINTS = 400
_PLOT_SIZE = 100  # the side of the plot's rectangle in evaluation_grains.html


@dataclass(frozen=True)
class Misclassification:
    """A grain whose `best_label` is wrong, with its host volume and outline."""

    name: str
    command: str | None
    """The command that opens a result's particle for labelling."""
    true_label: str
    best_label: str
    decision: float
    is_rejected: bool
    volume: Volume
    particle: Particles


def _format_polyline(recall: FloatArray, precision: FloatArray) -> str:
    """Return SVG points for the thresholds at which the recall increases, preceded by one at recall 0."""
    step_indices = np.flatnonzero(np.diff(recall, prepend=0))
    subsample = np.unique(np.linspace(0, len(step_indices) - 1, _MAX_CURVE_POINTS).astype(int))
    indices = step_indices[subsample]
    points = [(0, precision[indices[0]]), *zip(recall[indices], precision[indices], strict=True)]
    return " ".join(f"{_PLOT_SIZE * x:.1f},{_PLOT_SIZE - _PLOT_SIZE * y:.1f}" for x, y in points)


def write_evaluation_report(
    path: Path,
    summary: EvaluationSummary,
    curves: Mapping[str, tuple[FloatArray, FloatArray]],
    misclassifications: Sequence[Misclassification],
    fields: Sequence[FieldErrors],
) -> None:
    """Write the report. `curves` has the recall and the precision of each class."""
    page = render_template(
        "evaluation.html",
        title="Evaluation",
        summary=summary,
        fields=fields,
        polylines={name: _format_polyline(recall, precision) for name, (recall, precision) in curves.items()},
        misclassifications=[(grain, render_thumbnail(grain.volume, grain.particle)) for grain in misclassifications],
    )
    path.write_bytes(page)
