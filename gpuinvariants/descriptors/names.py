"""Feature names: a block's name, followed by a label on each of its axes, such as "spots_scale1_shell2_bin4"."""

import itertools
from collections.abc import Iterable, Sequence

type Axis = str | Sequence[str]
"""The labels along one axis of a block. A single word stands for that word with each index from 0."""


def number_labels(word: str, indices: Iterable[int]) -> list[str]:
    return [f"{word}{index}" for index in indices]


def label_pairs(labels: Sequence[str]) -> list[str]:
    """Label each unordered pair, including each label with itself."""
    return [f"{first}_x_{second}" for first, second in itertools.combinations_with_replacement(labels, 2)]


def label_shell_pairs(shell_count: int, offsets: Iterable[int]) -> list[str]:
    """Label the pairs of shells that are each offset apart, by offset and then by the inner shell."""
    return [f"shell{inner}_x_shell{inner + offset}" for offset in offsets for inner in range(shell_count - offset)]


def name_features(block_name: str, shape: Sequence[int], axes: Sequence[Axis]) -> list[str]:
    """Name the values of an array of `shape`, in C order."""
    labels_by_axis = []
    for length, axis in zip(shape, axes, strict=True):
        labels = number_labels(axis, range(length)) if isinstance(axis, str) else axis
        if len(labels) != length:
            raise ValueError(f"Block {block_name} has an axis of length {length}, with the labels {labels}.")
        labels_by_axis.append(labels)
    return ["_".join((block_name, *labels)) for labels in itertools.product(*labels_by_axis)]
