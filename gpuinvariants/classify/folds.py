"""Cross-validation folds that keep the grains of a slide or sample together."""

import numpy as np

from gpuinvariants.types import Array, IntArray

_FOLD_SIZE_WEIGHT = 1e-12  # breaks ties in favour of the smallest fold
_TRAINING_FOLD_COUNT = 5
_MIN_SAMPLE_SIZE_PER_CLASS = 10


def assign_grouped_folds(labels: Array, groups: Array | None, fold_count: int) -> IntArray:
    """Return each grain's fold index. No group is split, and each class is spread as evenly as the groups allow.

    Without `groups`, each grain is a group.
    """
    _, class_indices = np.unique(labels, return_inverse=True)
    _, group_indices = np.unique(np.arange(len(labels)) if groups is None else groups, return_inverse=True)
    group_count = group_indices.max() + 1
    class_count = class_indices.max() + 1

    # The fraction of each class that lies in each group.
    group_fractions = np.zeros((group_count, class_count))
    np.add.at(group_fractions, (group_indices, class_indices), 1 / np.bincount(class_indices)[class_indices])

    # Greedy assignment, largest fraction first: a group joins the fold that has the least of the group's classes.
    shuffled_groups = np.random.default_rng(0).permutation(group_count)
    order = np.argsort(-group_fractions[shuffled_groups].max(axis=1), kind="stable")
    fold_fractions = np.zeros((fold_count, class_count))
    group_folds = np.empty(group_count, int)
    for group in shuffled_groups[order]:
        overlap = fold_fractions @ group_fractions[group]
        fold = np.argmin(overlap + _FOLD_SIZE_WEIGHT * fold_fractions.sum(axis=1))
        group_folds[group] = fold
        fold_fractions[fold] += group_fractions[group]
    folds: IntArray = group_folds[group_indices]
    return folds


def assign_training_folds(class_indices: IntArray, groups: Array | None) -> IntArray:
    """Keep groups together, unless a class then lies in one fold, as a class from a single slide does."""
    folds = assign_grouped_folds(class_indices, groups, _TRAINING_FOLD_COUNT)
    if all(len(np.unique(folds[class_indices == index])) > 1 for index in np.unique(class_indices)):
        return folds
    return assign_grouped_folds(class_indices, None, _TRAINING_FOLD_COUNT)


def sample_rows_by_class(class_indices: IntArray, sample_size: int) -> IntArray:
    """Draw rows with the same quota for each class, so that large classes do not displace small ones."""
    class_count = int(class_indices.max()) + 1
    shuffled_rows = np.random.default_rng(0).permutation(len(class_indices))
    quota = max(sample_size // class_count, _MIN_SAMPLE_SIZE_PER_CLASS)
    class_rows = [shuffled_rows[class_indices[shuffled_rows] == index][:quota] for index in range(class_count)]
    return np.sort(np.concatenate(class_rows))
