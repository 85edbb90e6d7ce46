"""A stored result under its review: a person's edits take precedence, and the model's answers stay on record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.io.labels import read_review_with_hash
from gpuinvariants.io.particle_table import ParticleTable, create_table_error, get_label_key, read_particle_table
from gpuinvariants.io.results import read_run
from gpuinvariants.io.schemas import OutlineRecord, ReviewRecord, RunInput, RunRecord
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.aggregation import StackSummary
from gpuinvariants.pipeline.counting import UNCLASSIFIED_TAXON, ParticleSummary, is_background
from gpuinvariants.pipeline.quality import QualityVerdict
from gpuinvariants.pipeline.results import NO_LABEL, ParticleColumns
from gpuinvariants.pipeline.sampled_area import SampledArea, split_polygon
from gpuinvariants.pipeline.slide import Placement
from gpuinvariants.types import Array, BoolArray, FloatArray, IntArray, Mode, StringArray


@dataclass(frozen=True, eq=False, kw_only=True)
class ResultParticles:
    """Particles of a result, in the order of their ids. Lengths are in the result's unit."""

    ids: IntArray
    stack_indices: IntArray
    """Into `inputs` of run.json."""
    centres: FloatArray
    """(n, 3): (z, y, x) in the field."""
    radius: FloatArray
    label: StringArray
    """A person's label, or else `model_label`. It can be `BACKGROUND_LABEL`, which never counts."""
    model_label: StringArray
    """`NO_LABEL` without a model. `UNKNOWN` for an object that a person added to a model's result."""
    best_label: StringArray
    certainty: FloatArray
    """NaN without a model's answer."""
    is_labelled: BoolArray
    """Whether `label` is a person's."""
    is_reviewed: BoolArray
    """Whether it is labelled, or in a field that is marked as complete."""
    counted: BoolArray

    def __len__(self) -> int:
        return len(self.ids)

    def select_rows(self, rows: Array) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    def count_model_labels(self) -> dict[str, int]:
        """Return the positive counts by row of concentrations.csv, as they are without a review."""
        counts = Counter(self.model_label[self.counted].tolist())
        return {label or UNCLASSIFIED_TAXON: count for label, count in sorted(counts.items())}


@dataclass(frozen=True, eq=False, kw_only=True)
class ReviewedResult:
    run: RunRecord
    """As stored, so its counts can predate `review`."""
    review: ReviewRecord
    review_hash: str | None
    """Of labels.json, or None without that file."""
    detected: ResultParticles
    """The rows of particles.csv, without any edit."""
    particles: ResultParticles
    """With the added objects and the new outlines, and without the deleted objects."""
    stacks: list[StackSummary]
    """The input of the aggregation."""

    def get_drawn_outline(self, particle_id: int) -> OutlineRecord | None:
        """Return the outline that a person added or replaced, or None if the one in particles.h5 applies."""
        return self.review.outlines.get(particle_id) or self.review.added.get(particle_id)


def convert_outline(outline: OutlineRecord, mode: Mode) -> Particles:
    """Return the one particle of `outline`, in the field's coordinates."""
    centres = np.array([outline.centre], np.float32)
    return Particles(centres, np.array([outline.border], np.float32), np.ones(1, np.float32), mode)


def convert_particle_table(table: ParticleTable, run: RunRecord) -> ResultParticles:
    row_count = len(table["id"])
    unit = run["settings"]["unit"]

    def get_column(name: str, dtype: type) -> Array:
        return np.array(table[name], dtype)

    particle_counts = [stack["particles"] for stack in run["inputs"]]
    label = get_column("label", str)
    return ResultParticles(
        ids=np.arange(row_count),
        stack_indices=np.repeat(np.arange(len(particle_counts)), particle_counts),
        centres=np.column_stack([get_column(f"{axis}_{unit}", float) for axis in "zyx"]),
        radius=get_column(f"radius_{unit}", float),
        label=label,
        model_label=label,
        best_label=get_column("best_label", str),
        certainty=np.array([cell or "nan" for cell in table["certainty"]], float),
        is_labelled=np.zeros(row_count, bool),
        is_reviewed=np.zeros(row_count, bool),
        counted=get_column("counted", str) == "true",
    )


def get_stored_model_counts(run: RunRecord) -> dict[str, int]:
    """Return what `count_model_labels` gave when run.json was written."""
    counts = run["review"]["model_counts"] if run["review"] else run["counts"]
    return {label: count for label, count in counts.items() if count}


def _build_sampled_area(stack: RunInput, run: RunRecord, polygons: Sequence[FloatArray]) -> SampledArea:
    settings = run["settings"]
    margin = settings["radius"][1] if settings["radius"] else 0.0
    sampled_area = SampledArea.from_stack(stack["shape"], stack["voxel_size_um"], settings["unit"], margin)
    rectangles = [np.reshape(stack.get("unsampled", []), (-1, 4)), *map(split_polygon, polygons)]
    return sampled_area.exclude_rectangles(np.concatenate(rectangles))


def _append_added_objects(detected: ResultParticles, run: RunRecord, review: ReviewRecord) -> ResultParticles:
    """Return a copy of `detected` with a row for each added object, whose outline is not yet set."""
    stack_indices = {stack["stack"]: index for index, stack in enumerate(run["inputs"])}
    ids = sorted(review.added)
    added_columns: dict[str, Sequence[object]] = {
        "ids": ids,
        "certainty": [np.nan] * len(ids),
        "stack_indices": [stack_indices[review.added[particle_id].stack] for particle_id in ids],
        "model_label": [UNKNOWN if run["model"] else NO_LABEL] * len(ids),
    }
    columns = {}
    for name, values in vars(detected).items():
        added_values = added_columns.get(name, np.zeros((len(ids), *values.shape[1:]), values.dtype))
        columns[name] = np.concatenate([values, np.asarray(added_values)] if ids else [values])
    return ResultParticles(**columns)


def _resolve_labels(particles: ResultParticles, run: RunRecord, review: ReviewRecord) -> StringArray:
    """Return each particle's label. A person's label takes the spelling of the model's class of that name."""
    classes = run["model"]["classes"] if run["model"] else ()
    spellings = {get_label_key(name): name for name in (*classes, UNKNOWN)}
    labels = []
    for particle_id, model_label in zip(particles.ids.tolist(), particles.model_label.tolist(), strict=True):
        label = review.labels.get(particle_id)
        labels.append(model_label if label is None else spellings.setdefault(get_label_key(label), label))
    return np.array(labels, str)


def _apply_edits(
    detected: ResultParticles, run: RunRecord, review: ReviewRecord, sampled_areas: Sequence[SampledArea]
) -> ResultParticles:
    """Return the edited particles. Their `counted` does not yet allow for the review's areas and labels."""
    particles = _append_added_objects(detected, run, review)
    # The stored `counted` does not say whether background, or a new outline, lies in the counting frame.
    is_undecided = is_background(particles.model_label)
    for particle_id, outline in (review.added | review.outlines).items():
        row = particles.ids.searchsorted(particle_id)
        particles.centres[row] = outline.centre
        particles.radius[row] = convert_outline(outline, run["settings"]["mode"]).radius[0]
        is_undecided[row] = True
    for stack_index in np.unique(particles.stack_indices[is_undecided]).tolist():
        rows = is_undecided & (particles.stack_indices == stack_index)
        particles.counted[rows] = sampled_areas[stack_index].is_in_frame(particles.centres[rows, 1:])

    is_labelled = np.isin(particles.ids, list(review.labels))
    is_complete = np.array([stack["stack"] in review.complete for stack in run["inputs"]])
    particles = replace(
        particles,
        label=_resolve_labels(particles, run, review),
        is_labelled=is_labelled,
        is_reviewed=is_labelled | is_complete[particles.stack_indices],
    )
    return particles.select_rows(~np.isin(particles.ids, review.deleted))


def apply_review(
    run: RunRecord, detected: ResultParticles, review: ReviewRecord, review_hash: str | None = None
) -> ReviewedResult:
    """Combine a result with its review, without I/O."""
    polygons: dict[str, list[FloatArray]] = {}
    for area in review.unsampled:
        polygons.setdefault(area.stack, []).append(np.array(area.polygon))
    sampled_areas = [_build_sampled_area(stack, run, polygons.get(stack["stack"], [])) for stack in run["inputs"]]
    particles = _apply_edits(detected, run, review, sampled_areas)

    summary = ParticleSummary(
        centres=particles.centres[:, 1:],
        radius=particles.radius,
        label=particles.label,
        best_label=particles.best_label,
        in_frame=particles.counted,
        is_reviewed=particles.is_reviewed,
    )
    order = np.argsort(particles.stack_indices, kind="stable")
    rows_by_stack = np.split(order, particles.stack_indices[order].searchsorted(np.arange(1, len(sampled_areas))))
    counted = np.zeros(len(particles), bool)
    stacks = []
    for stack, sampled_area, rows in zip(run["inputs"], sampled_areas, rows_by_stack, strict=True):
        stack_summary = StackSummary(
            name=stack["stack"],
            particles=summary.select_rows(rows),
            area_mm2=stack["area_mm2"],
            sampled_area=sampled_area,
            quality=QualityVerdict(tuple(stack["flags"]), stack["counted"]),
            is_complete=stack["stack"] in review.complete,
            placement=Placement.from_record(stack["placement"]) if "placement" in stack else None,
        )
        counted[rows] = stack_summary.find_countable_particles() & stack["counted"]
        stacks.append(stack_summary)
    return ReviewedResult(
        run=run,
        review=review,
        review_hash=review_hash,
        detected=detected,
        particles=replace(particles, counted=counted),
        stacks=stacks,
    )


def replace_predictions(run: RunRecord, detected: ResultParticles, columns: ParticleColumns) -> ResultParticles:
    """Return `detected` under another model, which can differ on what is background, and so on what is counted."""
    labels = columns["label"]
    relabelled = apply_review(run, detected, ReviewRecord(labels=dict(enumerate(labels.tolist())))).particles
    return replace(
        detected,
        label=labels,
        model_label=labels,
        best_label=columns["best_label"],
        certainty=columns["certainty"],
        counted=relabelled.counted,
    )


def confirm_complete_fields(run: RunRecord, detected: ResultParticles, review: ReviewRecord) -> ReviewRecord:
    """Return `review` with a label for each detected particle of a complete field, so that no model renames it."""
    is_complete = np.array([stack["stack"] in review.complete for stack in run["inputs"]])[detected.stack_indices]
    is_confirmed = is_complete & ~np.isin(detected.ids, review.deleted)
    labels = np.where(np.isin(detected.model_label, (UNKNOWN, NO_LABEL)), BACKGROUND_LABEL, detected.model_label)
    confirmed_labels = dict(zip(detected.ids[is_confirmed].tolist(), labels[is_confirmed].tolist(), strict=True))
    return msgspec.structs.replace(review, labels=dict(sorted((confirmed_labels | review.labels).items())))


def validate_model_counts(result_directory: Path, run: RunRecord, detected: ResultParticles) -> None:
    """Raise `InputError` unless the labels of particles.csv give the model's counts in run.json."""
    counts = detected.count_model_labels()
    stored_counts = get_stored_model_counts(run)
    for label in (*counts, *stored_counts):
        if counts.get(label) != stored_counts.get(label):
            cause = (
                f"it counts {counts.get(label, 0)} of {label!r}, and run.json {stored_counts.get(label, 0)} "
                "(a cell was edited, or the encoding is not UTF-8)"
            )
            raise create_table_error(result_directory, cause)


def read_reviewed_result(result_directory: Path) -> ReviewedResult:
    """Read run.json, particles.csv and labels.json, and apply the review."""
    run = read_run(result_directory)
    review, review_hash = read_review_with_hash(result_directory, run)
    detected = convert_particle_table(read_particle_table(result_directory, run, all_columns=False), run)
    validate_model_counts(result_directory, run, detected)
    return apply_review(run, detected, review, review_hash)
