"""From the labels of counted particles to the count of each taxon, and the bounds of the true count."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from gpuinvariants.aerobiology.concentration import CountBounds
from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.defaults import BACKGROUND_LABEL, NON_POLLEN_SPELLINGS
from gpuinvariants.io.schemas import RunModel
from gpuinvariants.pipeline.count_bounds import UnreviewedParticles, compute_count_bounds
from gpuinvariants.pipeline.results import NO_LABEL
from gpuinvariants.types import Array, BoolArray, FloatArray, StringArray

UNCLASSIFIED_TAXON = "particles"
"""The row of the particles without a label, in a result without a model."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ParticleSummary:
    """All that counting needs of some particles, with a row for each."""

    centres: FloatArray
    """(n, 2): (y, x) in the field."""
    radius: FloatArray
    label: StringArray
    """A person's label, or else the model's, or else `NO_LABEL`."""
    best_label: StringArray
    in_frame: BoolArray
    """Whether the centre lies in the counting frame."""
    is_reviewed: BoolArray

    @classmethod
    def from_columns(cls, columns: Mapping[str, Array]) -> Self:
        """Summarize the columns of a `TileResult`."""
        return cls(
            centres=np.column_stack([columns["y_{unit}"], columns["x_{unit}"]]),
            radius=columns["radius_{unit}"],
            label=columns["label"],
            best_label=columns["best_label"],
            in_frame=columns["counted"],
            is_reviewed=np.zeros(len(columns["label"]), bool),
        )

    @classmethod
    def concatenate(cls, parts: Sequence[ParticleSummary]) -> Self:
        """Join at least one summary."""
        return cls(**{field.name: np.concatenate([vars(part)[field.name] for part in parts]) for field in fields(cls)})

    def select_rows(self, rows: Array) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def __len__(self) -> int:
        return len(self.label)


@dataclass(frozen=True, kw_only=True)
class TaxonCounts:
    counts: dict[str, int]
    """By row of concentrations.csv."""
    bounds: dict[str, CountBounds]
    """By taxon, which excludes the row of the unnamed particles."""
    non_pollen: tuple[str, ...]
    unnamed_row: str
    """`UNKNOWN`, or `UNCLASSIFIED_TAXON` without a model."""
    rejected_count: int
    """The unnamed particles that nobody reviewed."""
    reviewed_counts: Counter[str]
    """The reviewed particles by label."""
    unreviewed_share: float
    """Of the particles, or without any, of the area."""

    @property
    def pollen_taxa(self) -> list[str]:
        return [taxon for taxon in self.bounds if taxon not in self.non_pollen]

    @property
    def rejected_share(self) -> float:
        """The rejected particles as a fraction of these and the pollen grains."""
        total = self.rejected_count + sum(self.counts[taxon] for taxon in self.pollen_taxa)
        return self.rejected_count / total if total else 0.0


def is_background(labels: StringArray) -> BoolArray:
    """Test for the label of a detection that is no particle."""
    return np.asarray(np.strings.lower(labels.astype(str)) == BACKGROUND_LABEL)


def _select_non_pollen(taxa: Sequence[str], model: RunModel | None, reviewed_names: Sequence[str]) -> tuple[str, ...]:
    """The model decides for its own classes, unless the review names them."""
    reviewed_keys = {name.casefold() for name in reviewed_names}

    def is_non_pollen(taxon: str) -> bool:
        if taxon.casefold() in reviewed_keys:
            return True
        if model and taxon in model["classes"]:
            return taxon in model["non_pollen"]
        return taxon.casefold() in NON_POLLEN_SPELLINGS

    return tuple(filter(is_non_pollen, taxa))


def count_taxa(
    particles: ParticleSummary,
    model: RunModel | None,
    non_pollen: Sequence[str] = (),
    *,
    area: float = 0.0,
    complete_area: float = 0.0,
) -> TaxonCounts:
    """Count `particles`, none of which is background, by the model's classes and by any other label.

    `non_pollen` holds the classes that the review excludes from pollen. `area` is where the particles were counted,
    in the square of their unit, and `complete_area` is its part in the fields that are marked as complete.
    """
    is_unnamed = np.isin(particles.label, (UNKNOWN, NO_LABEL))
    is_rejected = is_unnamed & ~particles.is_reviewed
    is_accepted = ~is_unnamed & ~particles.is_reviewed
    label_counts = Counter(particles.label[~is_unnamed].tolist())
    model_taxa = [name for name in model["classes"] if name.lower() != BACKGROUND_LABEL] if model else []
    taxa = list(dict.fromkeys([*model_taxa, *sorted(label_counts)]))
    unnamed_row = UNKNOWN if model else UNCLASSIFIED_TAXON
    counts = {taxon: label_counts[taxon] for taxon in taxa}
    area_share = 1 - complete_area / area if area else 1.0
    unreviewed = UnreviewedParticles(
        accepted_labels=particles.label[is_accepted],
        accepted_radii=particles.radius[is_accepted],
        rejected_radii=particles.radius[is_rejected],
        rejected_best_labels=particles.best_label[is_rejected],
        particle_share=1 - float(particles.is_reviewed.mean()) if len(particles) else area_share,
        area=area - complete_area,
        area_share=area_share,
    )
    counts.pop(unnamed_row, None)
    return TaxonCounts(
        counts=counts | {unnamed_row: label_counts[unnamed_row] + int(is_unnamed.sum())},
        bounds=compute_count_bounds(counts, unreviewed, model.get("rates", {}) if model else {}),
        non_pollen=_select_non_pollen(taxa, model, non_pollen),
        unnamed_row=unnamed_row,
        rejected_count=int(is_rejected.sum()),
        reviewed_counts=Counter(particles.label[particles.is_reviewed].tolist()),
        unreviewed_share=unreviewed.particle_share,
    )
