"""The cross-validation folds of labelled grains and annotated fields."""

import logging
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from gpuinvariants.classify.folds import assign_grouped_folds
from gpuinvariants.classify.training import MIN_CLASS_SIZE
from gpuinvariants.errors import InputError
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.learning.labelled_dataset import get_labels_and_groups
from gpuinvariants.learning.labelled_inputs import LabelledInputs
from gpuinvariants.pipeline.review import read_reviewed_result
from gpuinvariants.types import IntArray, StringArray

log = logging.getLogger(__name__)

_FIELD_LABEL = ""  # stands for a field itself, so that empty fields are spread over the folds too


@dataclass(frozen=True)
class Folds:
    """The fold index of each grain and of each field."""

    grain_folds: IntArray
    field_folds: IntArray
    group_count: int

    def list_folds(self) -> list[int]:
        return sorted({*self.grain_folds.tolist(), *self.field_folds.tolist()})


def _find_untrainable_classes(labels: StringArray, fold_indices: IntArray) -> list[str]:
    """Return the classes that have too few members outside some fold."""
    class_sizes = Counter(labels.tolist())
    fold_sizes = Counter(zip(labels.tolist(), fold_indices.tolist(), strict=True))
    names = {name for (name, _), size in fold_sizes.items() if class_sizes[name] - size < MIN_CLASS_SIZE}
    return sorted(names - {_FIELD_LABEL})


def _warn_about_untrainable_classes(names: list[str]) -> None:
    log.warning(
        "Leaving out one fold leaves fewer than two objects of %s, so that fold's count as errors. "
        "Label more of them in other samples, or set ignore_classes (--ignore-classes).",
        ", ".join(names),
    )


def _read_stack_groups(result_directory: Path) -> dict[int | None, str]:
    """Return a name for each particle's stack, by particle id."""
    particles = read_reviewed_result(result_directory).particles
    names = [f"{result_directory}/{stack_index}" for stack_index in particles.stack_indices.tolist()]
    return dict(zip(particles.ids.tolist(), names, strict=True))


def assign_grain_folds(dataset: ParticleDataset, fold_count: int) -> Folds:
    """If a class of a result occurs in one sample only, its particles are held out by stack, or else one by one."""
    labels, group_array = get_labels_and_groups(dataset)
    groups: list[str] = group_array.tolist()
    fold_indices = assign_grouped_folds(labels, group_array, fold_count)
    read_stack_groups = cache(_read_stack_groups)
    for unit in ("stack", "particle"):
        names = _find_untrainable_classes(labels, fold_indices)
        regrouped_names = set()
        for row, example in enumerate(dataset.examples):
            if example.label in names and example.is_stored_particle:
                groups[row] = read_stack_groups(example.path)[example.index] if unit == "stack" else example.name
                regrouped_names.add(example.label)
        if regrouped_names:
            fold_indices = assign_grouped_folds(labels, np.array(groups), fold_count)
            if trainable_names := sorted(regrouped_names - set(_find_untrainable_classes(labels, fold_indices))):
                log.warning(
                    "%s: too few samples to hold one out, so the grains are held out by %s, which overestimates the "
                    "accuracy on a new sample.",
                    ", ".join(trainable_names),
                    unit,
                )

    names = _find_untrainable_classes(labels, fold_indices)
    if file_names := sorted({example.label for example in dataset.examples if example.is_file} & set(names)):
        raise InputError(
            f"Leaving out one fold leaves fewer than two grains of {', '.join(file_names)}. Each class needs "
            "grains from several slides or samples: add some, or form smaller groups with group_by (--group-by)."
        )
    if names:
        _warn_about_untrainable_classes(names)
    return Folds(fold_indices, np.empty(0, int), len(set(groups)))


def assign_field_folds(inputs: LabelledInputs, fold_count: int) -> Folds:
    """Spread the classes of the fields' objects and of the grains evenly, without splitting a group."""
    examples = inputs.grains.examples
    rows = [(example.label, example.group) for example in examples]
    rows += [(_FIELD_LABEL, field.group) for field in inputs.fields]
    member_count = len(rows)
    rows += [(item.label, field.group) for field in inputs.fields for item in field.objects if not item.is_ignored]
    labels, groups = np.array(rows).T
    fold_indices = assign_grouped_folds(labels, groups, fold_count)
    grain_folds, field_folds = np.split(fold_indices[:member_count], [len(examples)])
    if len(np.unique(field_folds)) < 2:
        raise InputError(
            f"The {len(inputs.fields)} annotated field(s) form one group, so none can be held out. "
            "Annotate more slides, or form smaller groups with group_by (--group-by)."
        )
    if names := _find_untrainable_classes(labels, fold_indices):
        _warn_about_untrainable_classes(names)
    return Folds(grain_folds, field_folds, len(np.unique(groups)))
