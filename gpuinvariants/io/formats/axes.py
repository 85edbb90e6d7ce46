"""The meaning of an array's dimensions: from their names, from its shape, or from the `axes` option."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from gpuinvariants.errors import InputError
from gpuinvariants.io.formats.source import ImageSource

MAX_INFERRED_CHANNEL_COUNT = 4
"""A dimension longer than this is assumed to be spatial."""
SINGLETON_AXIS = "1"
"""The letter of a dimension of length 1 that has no meaning."""

_MIN_SUSPICIOUS_ASPECT_RATIO = 4
_OPTION_LETTERS = "PTCZYXS"
_NAMES_BY_LETTER = {
    "P": ("p", "position", "scene", "series", "tile"),
    "T": ("t", "time", "frame", "timepoint"),
    "C": ("c", "ch", "channel", "λ", "lambda", "wavelength", "spectral", "spectrum", "band", "emission"),
    "Z": ("z", "slice", "plane", "depth", "layer"),
    "Y": ("y", "row", "height"),
    "X": ("x", "col", "column", "width"),
    "S": ("s", "sample", "rgb", "rgba"),
}
_LETTERS_BY_NAME = {name: letter for letter, names in _NAMES_BY_LETTER.items() for name in names}


def get_axis_letter(name: str | None) -> str:
    """Return the letter for a dimension's name, or Q for an unknown name."""
    lowercase_name = (name or "").strip().lower()
    return _LETTERS_BY_NAME.get(lowercase_name) or _LETTERS_BY_NAME.get(lowercase_name.removesuffix("s"), "Q")


def has_short_last_dimension(shape: Sequence[int]) -> bool:
    """Return whether the last dimension is so much shorter than the two before it that it may not be X."""
    if len(shape) < 3:
        return False
    side = min(shape[-3:-1])
    return shape[-1] <= MAX_INFERRED_CHANNEL_COUNT < side or shape[-1] * _MIN_SUSPICIOUS_ASPECT_RATIO <= side


def list_plausible_axes(shape: Sequence[int]) -> list[str]:
    """Return the axes that an unlabelled array may have, the most conventional first."""
    leading_count = len(shape) - 3
    if leading_count < 0:
        return ["YX"]
    if not has_short_last_dimension(shape):
        if all(size == 1 for size in shape[:-3]) and not 1 < shape[-3] <= MAX_INFERRED_CHANNEL_COUNT:
            return [SINGLETON_AXIS * leading_count + "ZYX"]
        return _fill_unlabelled_axes("Q" * (leading_count + 1) + "YX", shape, "ZCT")
    if shape[-1] == 1:
        return [axes + SINGLETON_AXIS for axes in list_plausible_axes(shape[:-1])]
    if shape[-1] == 3 and all(size == 1 for size in shape[:-4]):
        return [("Q" * leading_count + "Z")[1:] + "YXS"]
    unlabelled = "Q" * leading_count
    return [
        *_fill_unlabelled_axes(unlabelled + "YXC", shape, "ZT"),
        *_fill_unlabelled_axes(unlabelled + "YXZ", shape, "CT"),
        *_fill_unlabelled_axes(unlabelled + "ZYX", shape, "CT"),
    ]


def _fill_unlabelled_axes(axes: str, shape: Sequence[int], letters: str) -> list[str]:
    """Return each assignment of `letters` to the dimensions marked Q, the longest dimension's letter varying last."""
    dimensions = sorted((index for index, axis in enumerate(axes) if axis == "Q"), key=lambda index: -shape[index])
    assignments = []
    for permutation in itertools.permutations(letters.ljust(len(dimensions), "P"), len(dimensions)):
        letters_by_dimension = dict(zip(dimensions, permutation, strict=True))
        assignments.append("".join(letters_by_dimension.get(index, axis) for index, axis in enumerate(axes)))
    return assignments


def resolve_named_axes(names: Sequence[str | None], shape: Sequence[int]) -> list[str]:
    """Return the axes that `names` state, or the plausible ones if they do not identify Y and X."""
    axes = "".join(map(get_axis_letter, names))
    return [axes] if len(axes) == len(shape) and {"Y", "X"} <= set(axes) else list_plausible_axes(shape)


def assign_unlabelled_axes(source: ImageSource) -> ImageSource:
    """Replace each Q. The only unlabelled dimension of an image without Z is Z; any other has alternatives."""
    if "Q" not in source.axes:
        return source
    axes = "".join(
        SINGLETON_AXIS if axis == "Q" and size == 1 else axis
        for axis, size in zip(source.axes, source.shape, strict=True)
    )
    if "Z" not in axes and axes.count("Q") == 1:
        axes = axes.replace("Q", "Z")
    unused_letters = "".join(letter for letter in "ZCT" if letter not in axes)
    first_axes, *other_axes = _fill_unlabelled_axes(axes, source.shape, unused_letters)
    return replace(source, axes=first_axes, alternative_axes=(*other_axes, *source.alternative_axes))


def validate_axes(axes: object) -> str:
    """Return the `axes` option in upper case."""
    letters = axes.upper() if isinstance(axes, str) else ""
    if not {"Y", "X"} <= set(letters) <= set(_OPTION_LETTERS) or len(set(letters)) < len(letters):
        raise InputError(
            f"axes (--axes) must name each dimension of the file once, such as ZYX or YXC, not {axes!r}. The letters "
            "are Z, Y, X, C (channel), S (RGB samples), T (time) and P (position)."
        )
    return letters


def apply_axes(source: ImageSource, axes: str) -> ImageSource | None:
    """Return `source` with `axes`, which may omit the dimensions of length 1, or None if they do not fit it."""
    if len(axes) != len(source.shape):
        if len(axes) != sum(size > 1 for size in source.shape):
            return None
        letters = iter(axes)
        axes = "".join(next(letters) if size > 1 else SINGLETON_AXIS for size in source.shape)
    relabelled_source = replace(source, axes=axes, alternative_axes=())
    if relabelled_source.get_size("S") > MAX_INFERRED_CHANNEL_COUNT:
        return None
    if all(axes.index(axis) == source.axes.find(axis) for axis in "YX"):
        return relabelled_source
    return replace(relabelled_source, find_gaps=ImageSource.find_gaps, open_levels=ImageSource.open_levels)
