"""Counts as grains per cubic metre of air, with their uncertainty (thesis 10.1.1)."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.types import Array, FloatArray

POLLEN_GROUP = "pollen"

type ConcentrationRow = dict[str, Any]
"""A row of concentrations.csv, by column name."""

_BISECTION_STEP_COUNT = 28
_MIN_LOWER_BOUND = 1e-300  # keeps the logarithm finite for a count of 0
_COLUMN_SUFFIXES = ("", "_low", "_high")


def compute_count_intervals(counts: Array, confidence: float = 0.95) -> FloatArray:
    """Return (2, *counts.shape): the lower and upper bounds that `count_interval` describes, for each count."""
    from scipy.special import gammaincinv

    if np.min(counts, initial=0) < 0:
        raise InputError(f"count must be 0 or more, not {np.min(counts)}.")
    if not 0 < confidence < 1:
        raise InputError(f"confidence must be between 0 and 1, not {confidence}.")

    # Bisect the probability below the interval until the density is equal at both bounds. For a count of 0 the
    # density has its maximum at 0, so that probability stays 0.
    unique_counts, inverse_indices = np.unique(counts, return_inverse=True)
    lower_tail = (unique_counts > 0) * (1 - confidence) / 2
    step = lower_tail / 2
    for _ in range(_BISECTION_STEP_COUNT):
        lower, upper = gammaincinv(unique_counts + 1, [lower_tail, lower_tail + confidence])
        log_density_ratio = unique_counts * np.log(upper / np.maximum(lower, _MIN_LOWER_BOUND)) - upper + lower
        lower_tail = lower_tail + step * np.sign(log_density_ratio)
        step = step / 2
    return np.array([lower[inverse_indices], upper[inverse_indices]])


class CountBounds(NamedTuple):
    """The limits of a taxon's count that rejection and misclassification leave, before the Poisson error.

    `low` and `high` can be summed over samples.
    """

    low: float
    """The count without the possible false positives. It can be negative."""
    high: float
    """The count with the rejected particles that can be of this taxon."""
    sensitivity: float
    """The smallest plausible fraction of the true grains that `high` includes. It scales the air volume of `high`."""


def compute_bounded_intervals(bounds: Array) -> FloatArray:
    """Return (2, n): the 95 % intervals of the true counts, for n `CountBounds`. Divide them by the air volume."""
    low, high, sensitivity = np.reshape(bounds, (-1, 3)).T
    intervals = compute_count_intervals(np.r_[np.maximum(low, 0), high])
    return np.array([intervals[0, : len(low)], intervals[1, len(low) :] / sensitivity])


def count_interval(count: float, confidence: float = 0.95) -> tuple[float, float]:
    """Compute the shortest interval that holds the mean of a Poisson count with a given probability.

    It is the highest-density interval of Gamma(count + 1), as in table 1.2 of the thesis.

    Parameters
    ----------
    count : float
        The number of grains counted, 0 or more.
    confidence : float, default 0.95
        The probability, between 0 and 1.

    Returns
    -------
    tuple of float
        The lower and upper bound, in grains. Divide them by the air volume in m³ for a concentration.

    Examples
    --------
    >>> low, high = gi.count_interval(100)
    >>> round(low, 1), round(high, 1)
    (81.6, 120.9)
    """
    low, high = compute_count_intervals(np.array(count), confidence).tolist()
    return low, high


@dataclass(frozen=True)
class ErrorRates:
    """A model's error rates for one taxon (thesis 10.1.3).

    Parameters
    ----------
    recall : float
        The fraction of the taxon's grains that the model labels correctly, above 0 and up to 1.
    false_per_m3 : float, default 0
        The number of other particles per m³ of air that the model labels as this taxon.
    model_sha256 : str, optional
        The hash of the model whose rates these are. Any other model refuses them.

    Examples
    --------
    >>> gi.ErrorRates(recall=0.8, false_per_m3=2).corrected(60)
    72.5
    """

    recall: float
    false_per_m3: float = 0.0
    model_sha256: str | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.recall, Real) and 0 < self.recall <= 1):
            raise InputError(f"recall must be a number above 0 and at most 1, not {self.recall!r}.")
        if not (isinstance(self.false_per_m3, Real) and 0 <= self.false_per_m3 < math.inf):
            raise InputError(f"false_per_m3 must be a number, 0 or more, not {self.false_per_m3!r}.")

    def corrected(self, per_m3: float) -> float:
        """Estimate the true concentration: thesis eq. 10.16, after subtracting the false positives.

        Parameters
        ----------
        per_m3 : float
            The measured concentration, in grains per m³.

        Returns
        -------
        float
            Grains per m³, never negative.
        """
        return max(per_m3 - self.false_per_m3, 0.0) / self.recall


class CorrectedCount(NamedTuple):
    """A count under `ErrorRates`, as a linear function of the count."""

    value: float
    """It can be negative, so that it can be summed over samples."""
    slope: float


def correct_count(count: int, reviewed_count: int, rates: ErrorRates, *, unreviewed_air_m3: float) -> CorrectedCount:
    """Apply `rates` to the part of `count` that nobody reviewed."""
    corrected_count = (count - reviewed_count - rates.false_per_m3 * unreviewed_air_m3) / rates.recall
    if reviewed_count:
        corrected_count = reviewed_count + max(corrected_count, 0)
    unreviewed_share = 1 - reviewed_count / count if count else float(unreviewed_air_m3 > 0)
    return CorrectedCount(corrected_count, slope=1 + unreviewed_share * (1 / rates.recall - 1))


def _compute_corrected_columns(count: int, interval: Sequence[float], corrected: CorrectedCount) -> list[float]:
    """Return the corrected count and its interval, which includes the uncorrected `interval`.

    The rates were measured on other samples, so they cannot rule out what this sample's rejections allow.
    """
    low, high = (corrected.value + corrected.slope * (limit - count) for limit in count_interval(count))
    return [max(corrected.value, 0.0), max(min(low, interval[0]), 0.0), max(high, interval[1])]


def compute_concentrations(
    counts: Mapping[str, int],
    air_m3: float | None,
    non_pollen_groups: Mapping[str, Collection[str]],
    bounds: Mapping[str, CountBounds],
    corrected_counts: Mapping[str, CorrectedCount] | None = None,
) -> list[ConcentrationRow]:
    """Return a row for each taxon in `counts`, sorted by group and then by descending count.

    `non_pollen_groups` holds class names by group name. These classes follow the pollen and have no percentage.
    A taxon without `bounds` has the Poisson interval of its count.
    """
    group_order = [POLLEN_GROUP, *non_pollen_groups]
    groups = {taxon: _find_group(taxon, non_pollen_groups) for taxon in counts}
    pollen_count = sum(count for taxon, count in counts.items() if groups[taxon] == POLLEN_GROUP)
    all_bounds = [bounds.get(taxon, CountBounds(count, count, 1.0)) for taxon, count in counts.items()]
    intervals = dict(zip(counts, compute_bounded_intervals(np.array(all_bounds)).T.tolist(), strict=True))

    rows = []
    for taxon in sorted(counts, key=lambda taxon: (group_order.index(groups[taxon]), -counts[taxon], taxon)):
        count = counts[taxon]
        percent = 100 * count / pollen_count if pollen_count and groups[taxon] == POLLEN_GROUP else None
        row: ConcentrationRow = {"taxon": taxon, "group": groups[taxon], "count": count, "percent": percent}
        count_by_suffix = dict(zip(_COLUMN_SUFFIXES, (count, *intervals[taxon]), strict=True))
        for suffix, grain_count in count_by_suffix.items():
            row[f"grains_per_m3{suffix}"] = grain_count / air_m3 if air_m3 else None
        if corrected_counts is not None:
            row |= {f"corrected_per_m3{suffix}": None for suffix in _COLUMN_SUFFIXES}
            if air_m3 and taxon in corrected_counts:
                corrected_columns = _compute_corrected_columns(count, intervals[taxon], corrected_counts[taxon])
                for suffix, grain_count in zip(_COLUMN_SUFFIXES, corrected_columns, strict=True):
                    row[f"corrected_per_m3{suffix}"] = grain_count / air_m3
        rows.append(row)
    return rows


def _find_group(taxon: str, non_pollen_groups: Mapping[str, Collection[str]]) -> str:
    return next((group for group, class_names in non_pollen_groups.items() if taxon in class_names), POLLEN_GROUP)
