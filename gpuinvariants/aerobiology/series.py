"""A time series of samples, and its mean concentrations over hours, days or any other periods."""

import enum
import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.aerobiology.concentration import compute_count_intervals
from gpuinvariants.types import Array, BoolArray, FloatArray, IntArray

MIN_COVERAGE = 0.75
"""The fraction of a period that must be sampled and counted for it to get an allergy level and to enter a season."""

_TOLERANCE = 1e-9  # of a fraction, for rounding errors
_MAX_SAMPLE_TO_PERIOD_RATIO = 1.25
_MIN_PERIOD_SECONDS = 3600  # for that ratio, so that the rest of an hour can take its part of an hourly sample
_MAX_OUTSIDE_FRACTION = 0.25
_MAX_REJECTED_SHARE = 0.5
_MIN_REJECTED_COUNT = 5  # fewer do not flag a period of clean air
_MIN_EXAMINED_SHARE = 0.1  # EN 16868
_NORMAL_QUANTILE = 1.96
# Intervals are computed for counts rounded to this many significant digits, which leaves few distinct values.
_SIGNIFICANT_DIGIT_COUNT = 3


class PeriodFlag(enum.IntFlag):
    """The reasons to doubt a period's mean. Tables show their names in lower case."""

    INCOMPLETE = enum.auto()
    """Its coverage is below `MIN_COVERAGE`."""
    DOUBTFUL = enum.auto()
    """It includes a sample that its own result flags."""
    COARSE = enum.auto()
    """It lies in a much longer sample, which does not enter its mean."""
    REJECTED = enum.auto()
    """The rejected particles outnumber the pollen."""
    SHIFTED = enum.auto()
    """Over a quarter of its mean stems from air that was sampled outside it."""
    UNDEREXAMINED = enum.auto()
    """Less of a Hirst trap's deposit was examined than the standard requires."""


INVALIDATING_FLAGS = PeriodFlag.INCOMPLETE | PeriodFlag.DOUBTFUL


@functools.cache
def format_flags(flags: int) -> str:
    """Return the names of the `PeriodFlag` bits in `flags`, separated by spaces."""
    return " ".join(str(flag.name).lower() for flag in PeriodFlag(flags))


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleSeries:
    """Samples in chronological order that do not overlap, along the first axis. Times are Unix times in seconds.

    The arrays of shape (sample, taxon) are NaN where the sample's model lacks the taxon.
    """

    start_times: FloatArray
    end_times: FloatArray
    air_m3: FloatArray
    completeness: FloatArray
    """The fraction of the expected stacks that was counted."""
    weights: FloatArray
    """The weight of each sampled second in a mean."""
    is_doubtful: BoolArray
    rejected_counts: FloatArray
    reviewed_shares: FloatArray
    examined_shares: FloatArray
    """Of a Hirst trap's deposit; NaN for another instrument."""
    counts: FloatArray
    """(sample, taxon)."""
    bounds: FloatArray
    """(sample, taxon, 3): the fields of `CountBounds`."""
    recalls: FloatArray
    false_per_m3: FloatArray
    """(sample, taxon): with `recalls`, the `Correction`. Both are NaN without them."""

    def find_sample_ranges(self, start_times: Array, end_times: Array) -> tuple[IntArray, IntArray]:
        """Return, for each period, the start and stop index of the samples that overlap it."""
        return np.searchsorted(self.end_times, start_times, "right"), np.searchsorted(self.start_times, end_times)


class Estimate(NamedTuple):
    """A mean over the sampled time, and the 95 % interval of the mean over the whole period."""

    mean: FloatArray
    low: FloatArray
    high: FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class PeriodMeans:
    """Arrays of shape (period, taxon), or (period,). Concentrations are per m³, and NaN where nothing was sampled."""

    coverage: FloatArray
    """The fraction of the period that was sampled, times the fraction of the stacks that was counted."""
    measured: Estimate
    corrected: Estimate
    """After the applied error rates. It equals `measured` without them."""
    is_corrected: BoolArray
    standard_error: FloatArray
    """The Poisson standard error of `corrected.mean`."""
    max_mean: FloatArray
    """The mean if every rejected particle that can be of this taxon is; at least `corrected.mean`."""
    may_be_misclassified: BoolArray
    """Whether a model that is known to miss this taxon has found a particle that can be pollen."""
    flags: IntArray
    """The bits of `PeriodFlag`."""
    rejected_per_m3: FloatArray
    rejected_share: FloatArray
    reviewed_share: FloatArray
    examined_share: FloatArray
    """These four have shape (period,)."""

    @property
    def is_valid(self) -> BoolArray:
        is_valid: BoolArray = self.flags & INVALIDATING_FLAGS == 0
        return is_valid


class _Overlaps:
    """Each pair of a period and a sample that overlap, ordered by period. Its arrays have shape (pair, 1 or taxon)."""

    def __init__(self, series: SampleSeries, start_times: FloatArray, end_times: FloatArray) -> None:
        start_indices, stop_indices = series.find_sample_ranges(start_times, end_times)
        pair_counts = stop_indices - start_indices
        first_pairs = np.cumsum(pair_counts) - pair_counts
        self._is_sampled = pair_counts > 0
        self._first_pairs = first_pairs[self._is_sampled]
        self.period_indices = np.repeat(np.arange(len(pair_counts)), pair_counts)
        self.sample_indices = np.arange(pair_counts.sum()) + (start_indices - first_pairs)[self.period_indices]

        period_starts = start_times[self.period_indices, None]
        period_ends = end_times[self.period_indices, None]
        sample_starts = self.select(series.start_times)
        sample_ends = self.select(series.end_times)
        starts = np.maximum(sample_starts, period_starts)
        ends = np.minimum(sample_ends, period_ends)
        period_seconds = period_ends - period_starts
        sample_seconds = sample_ends - sample_starts
        self.period_fractions: FloatArray = (ends - starts) / period_seconds
        self.sample_fractions: FloatArray = (ends - starts) / sample_seconds
        max_sample_seconds = _MAX_SAMPLE_TO_PERIOD_RATIO * np.maximum(period_seconds, _MIN_PERIOD_SECONDS)
        self.is_coarse: BoolArray = sample_seconds > max_sample_seconds

        # The gap before each sample, and after the last sample of each period, as fractions of the period.
        previous_ends = np.roll(ends, 1, axis=0)
        previous_ends[self._first_pairs] = period_starts[self._first_pairs]
        is_last = np.diff(self.period_indices, append=-1)[:, None] != 0
        squared_gaps = (starts - previous_ends) ** 2 + is_last * (period_ends - ends) ** 2
        self.squared_gap_fractions: FloatArray = squared_gaps / period_seconds**2

    def select(self, sample_values: Array) -> Array:
        """Return the value of each pair's sample."""
        values = sample_values[self.sample_indices]
        columns: Array = values[:, None] if values.ndim == 1 else values
        return columns

    def sum_by_period(self, values: Array) -> FloatArray:
        sums = np.zeros((len(self._is_sampled), values.shape[1]))
        sums[self._is_sampled] = np.add.reduceat(values, self._first_pairs, axis=0, dtype=float)
        return sums


class _WeightedMean:
    """Averages over each period's samples."""

    def __init__(self, overlaps: _Overlaps, weights: FloatArray) -> None:
        total_weights = overlaps.sum_by_period(weights)
        self._overlaps = overlaps
        self._is_defined = total_weights > 0
        self.weights: FloatArray = weights / np.where(self._is_defined, total_weights, 1)[overlaps.period_indices]
        """They sum to 1 in each period that has a mean."""

    def compute(self, values: Array) -> FloatArray:
        sums = self._overlaps.sum_by_period(np.where(self.weights > 0, self.weights * values, 0))
        return np.where(self._is_defined, sums, np.nan)


def _approximate_count_intervals(counts: FloatArray) -> FloatArray:
    """Return (2, *counts.shape): the intervals of the rounded counts, shifted by the rounding error."""
    # Counts below 10 are rounded like those from 10 to 100, to one decimal.
    resolution = 10.0 ** np.floor(np.log10(np.maximum(counts, 10)) - (_SIGNIFICANT_DIGIT_COUNT - 1))
    rounded_counts = np.rint(counts / resolution) * resolution
    intervals: FloatArray = np.maximum(compute_count_intervals(rounded_counts) + (counts - rounded_counts), 0)
    intervals[0][rounded_counts == 0] = 0
    return intervals


def _estimate_mean(average: _WeightedMean, counts: FloatArray, air_m3: FloatArray, gap_error: FloatArray) -> Estimate:
    """Return the mean of `counts / air_m3` and its interval, which `gap_error` widens in quadrature.

    The interval is that of the Poisson count with the same relative error as the mean. For samples of equal
    duration and air volume, this count is their sum.
    """
    mean = np.maximum(average.compute(counts / air_m3), 0)
    # The variance of the mean divided by the mean: the concentration that one grain stands for.
    concentration_per_grain = average.compute(average.weights / air_m3)
    low, high = _approximate_count_intervals(np.nan_to_num(mean / concentration_per_grain)) * concentration_per_grain
    return Estimate(
        mean=mean,
        low=np.maximum(mean - np.hypot(mean - low, gap_error), 0),
        high=mean + np.hypot(high - mean, gap_error),
    )


def _compute_gap_error(
    overlaps: _Overlaps, average: _WeightedMean, counts: FloatArray, air_m3: FloatArray
) -> FloatArray:
    """Return the 95 % limit of the difference between the weighted mean and the mean over the whole period.

    Each gap is taken to differ from the mean as a sample does, apart from the sample's Poisson error.
    """
    concentrations = counts / air_m3
    deviations = concentrations - average.compute(concentrations)[overlaps.period_indices]
    bessel_factor = 1 - average.compute(average.weights)
    variance = average.compute(deviations**2) / np.where(bessel_factor > _TOLERANCE, bessel_factor, np.inf)
    true_variance = np.maximum(variance - average.compute(concentrations / air_m3), 0)
    weight_errors = (average.weights - overlaps.period_fractions) ** 2 + overlaps.squared_gap_fractions
    gap_error: FloatArray = _NORMAL_QUANTILE * np.sqrt(true_variance * overlaps.sum_by_period(weight_errors))
    return gap_error


def _select_usable_pairs(series: SampleSeries, overlaps: _Overlaps) -> BoolArray:
    """Omit coarse samples, and doubtful ones from each period that the other samples cover."""
    is_sound = ~overlaps.is_coarse & ~overlaps.select(series.is_doubtful)
    sound_coverage = overlaps.sum_by_period(is_sound * overlaps.period_fractions * overlaps.select(series.completeness))
    lacks_coverage = sound_coverage < MIN_COVERAGE - _TOLERANCE
    is_usable: BoolArray = is_sound | (~overlaps.is_coarse & lacks_coverage[overlaps.period_indices])
    return is_usable


def compute_period_means(series: SampleSeries, start_times: FloatArray, end_times: FloatArray) -> PeriodMeans:
    """Average over periods in chronological order, weighting each sample by its time in the period."""
    overlaps = _Overlaps(series, start_times, end_times)
    is_usable = _select_usable_pairs(series, overlaps)
    air_m3 = overlaps.select(series.air_m3)
    counts = overlaps.select(series.counts)
    has_taxon = ~np.isnan(counts)
    fractions = is_usable * overlaps.period_fractions
    coverage = overlaps.sum_by_period(fractions * overlaps.select(series.completeness) * has_taxon)
    weights = fractions * overlaps.select(series.weights)
    sample_average = _WeightedMean(overlaps, weights)
    average = _WeightedMean(overlaps, weights * has_taxon)

    gap_error = _compute_gap_error(overlaps, average, counts, air_m3)
    low_counts, high_counts, sensitivities = np.moveaxis(overlaps.select(series.bounds), 2, 0)
    lower = _estimate_mean(average, low_counts, air_m3, gap_error)
    upper = _estimate_mean(average, high_counts, air_m3 * sensitivities, gap_error)
    measured = Estimate(average.compute(counts / air_m3), lower.low, upper.high)

    # False positives are subtracted from the mean, since clipping each sample at 0 would bias it upwards.
    is_corrected = average.compute(~np.isnan(overlaps.select(series.recalls))) > 0
    recalls = np.nan_to_num(overlaps.select(series.recalls), nan=1)
    false_per_m3 = average.compute(np.nan_to_num(overlaps.select(series.false_per_m3)) / recalls)
    corrected = measured
    if is_corrected.any():
        recalled = _estimate_mean(average, counts, air_m3 * recalls, gap_error)
        mean, low, high = np.array(recalled) - false_per_m3
        mean = np.where(mean <= _TOLERANCE * false_per_m3, 0, mean)
        low = np.maximum(low, 0)
        corrected = Estimate(mean, np.minimum(low, measured.low), np.maximum(high, measured.high))

    rejected_counts = overlaps.select(series.rejected_counts)
    rejected_per_m3 = sample_average.compute(rejected_counts / air_m3)
    pollen_counts = np.nansum(counts, axis=1, keepdims=True)
    particles_per_m3 = rejected_per_m3 + sample_average.compute(pollen_counts / air_m3)
    rejected_share = rejected_per_m3 / np.where(particles_per_m3 > 0, particles_per_m3, 1)
    has_many_rejections = overlaps.sum_by_period(is_usable * rejected_counts) >= _MIN_REJECTED_COUNT
    has_possible_pollen = (high_counts > 0).any(axis=1, keepdims=True)
    examined_share = sample_average.compute(overlaps.select(series.examined_shares))
    conditions = {
        PeriodFlag.INCOMPLETE: coverage < MIN_COVERAGE - _TOLERANCE,
        PeriodFlag.DOUBTFUL: sample_average.compute(overlaps.select(series.is_doubtful)) > 0,
        PeriodFlag.COARSE: overlaps.sum_by_period(overlaps.is_coarse) > 0,
        PeriodFlag.REJECTED: has_many_rejections & (rejected_share > _MAX_REJECTED_SHARE),
        PeriodFlag.SHIFTED: sample_average.compute(1 - overlaps.sample_fractions) > _MAX_OUTSIDE_FRACTION,
        PeriodFlag.UNDEREXAMINED: examined_share < _MIN_EXAMINED_SHARE - _TOLERANCE,
    }
    flags = np.zeros(coverage.shape, int)
    for flag, condition in conditions.items():
        flags |= flag.value * condition
    return PeriodMeans(
        coverage=coverage,
        measured=measured,
        corrected=corrected,
        is_corrected=is_corrected,
        standard_error=np.sqrt(average.compute(average.weights * counts / (air_m3 * recalls) ** 2)),
        max_mean=np.maximum(average.compute(high_counts / air_m3), corrected.mean),
        may_be_misclassified=average.compute((sensitivities < 1) & has_possible_pollen) > 0,
        flags=flags,
        rejected_per_m3=rejected_per_m3[:, 0],
        rejected_share=rejected_share[:, 0],
        reviewed_share=sample_average.compute(overlaps.select(series.reviewed_shares))[:, 0],
        examined_share=examined_share[:, 0],
    )
