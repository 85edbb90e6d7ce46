"""What the computation of one stack returns. Everything here is on the host."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.io.crop_codec import EncodedCrop
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.quality_metrics import QualityMetrics
from gpuinvariants.report.field_overview import FieldOverview
from gpuinvariants.types import Array, BackendName, BoolArray, FloatArray, RadiusRange, Unit, VoxelSize

type ParticleColumns = dict[str, Array]
"""Columns of particles.csv. `{unit}` in a column's name stands for um or px."""

NO_LABEL = ""
"""The label of every particle when there is no model."""
_PREDICTION_COLUMNS = ("label", "best_label", "decision", "certainty", "novelty")


class VolumeResult(NamedTuple):
    """The particles of one volume, in its coordinates. `prediction` is None without a model or without particles."""

    particles: Particles
    prediction: Prediction | None
    measurements: ParticleColumns
    crops: list[EncodedCrop] | None = None


@dataclass(frozen=True, eq=False)
class TileResult:
    """The particles of a stack, or of one part of a large stack."""

    columns: ParticleColumns
    crops: list[EncodedCrop]
    seconds: dict[str, float]
    """The time spent in each stage."""
    overview: FieldOverview | None = None
    """Rendered for the report while the pixels are in memory."""
    quality: QualityMetrics | None = None
    """None for the objects of a label image."""


@dataclass(frozen=True)
class StackResult:
    """An analysed stack."""

    shape: tuple[int, int, int]
    voxel_size: VoxelSize
    area_mm2: float | None
    """The area in which particles are counted, or None without a pixel size."""
    gaps: FloatArray
    """The parts of a mosaic that were not recorded, as `SampledArea.unsampled`."""
    radius: RadiusRange
    unit: Unit
    backend: BackendName
    tiles: Iterable[TileResult]
    """A list, or for a large stack an iterator that computes each tile on demand, so that memory stays bounded."""


@dataclass(frozen=True)
class SkippedStack:
    """A stack that could not be analysed."""

    reason: str


type StackOutcome = StackResult | SkippedStack


def get_prediction_columns(prediction: Prediction | None, row_count: int) -> ParticleColumns:
    """Return the classifier's columns, which are empty without a prediction."""
    if prediction is None:
        return {name: np.full(row_count, NO_LABEL) for name in _PREDICTION_COLUMNS}
    return {name: getattr(prediction, name) for name in _PREDICTION_COLUMNS}


def build_particle_columns(
    particles: Particles, counted: BoolArray, prediction: Prediction | None, measurements: ParticleColumns | None = None
) -> ParticleColumns:
    """Return the columns of particles whose centres are in the field's coordinates, measuring them if need be."""
    z, y, x = particles.centres.T
    return {
        "z_{unit}": z,
        "y_{unit}": y,
        "x_{unit}": x,
        "radius_{unit}": particles.radius,
        "score": particles.score,
        **get_prediction_columns(prediction, len(particles)),
        "counted": counted,
        **(measurements or stages.measure(particles)),
    }


def select_rows(columns: ParticleColumns, rows: Array) -> ParticleColumns:
    return {name: values[rows] for name, values in columns.items()}
