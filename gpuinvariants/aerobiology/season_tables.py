"""Aggregate a station's samples into hourly means, daily means and seasons, without any I/O."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import NamedTuple, TypedDict

import numpy as np

from gpuinvariants.aerobiology.season import Season, find_seasons
from gpuinvariants.aerobiology.season_periods import list_days, list_hours
from gpuinvariants.aerobiology.series import PeriodMeans, SampleSeries, compute_period_means
from gpuinvariants.aerobiology.taxa import AllergyLevel, get_allergy_level
from gpuinvariants.types import FloatArray, IntArray

MANUAL_MODEL = "manual"
"""Stands for the model hash of a sample that a person counted."""

_MISSING_COUNT = (math.nan,) * 4


class Correction(NamedTuple):
    """The `ErrorRates` that hold for a count after its review. `false_per_m3` can be negative."""

    recall: float
    false_per_m3: float


@dataclass(frozen=True, kw_only=True)
class CountedSample:
    """The pollen counts of a sample, or of a part of a Hirst slide. See `SampleSeries` for the fields."""

    start_time: float
    end_time: float
    air_m3: float
    model_hash: str
    counts: Mapping[str, int]
    bounds: Mapping[str, tuple[float, float, float]]
    """The fields of `CountBounds` by taxon. A taxon without them may include any rejected particle."""
    corrections: Mapping[str, Correction]
    rejected_count: int
    completeness: float
    weight: float
    is_doubtful: bool
    reviewed_share: float
    examined_share: float | None

    def get_bounded_count(self, taxon: str) -> tuple[float, ...]:
        """Return the count and its bounds. A model cannot count a taxon that it lacks, but a person can."""
        count = self.counts.get(taxon, 0 if self.model_hash == MANUAL_MODEL else None)
        if count is None:
            return _MISSING_COUNT
        return count, *(self.bounds.get(taxon) or (count, count + self.rejected_count, 1))


@dataclass(frozen=True, eq=False)
class PeriodTable:
    """The means of periods in chronological order, such as hours or days. Times are Unix times."""

    start_times: FloatArray
    end_times: FloatArray
    means: PeriodMeans
    model_hashes: list[list[str]]
    """For each period, the sorted hashes of the models that counted its samples."""


class LevelRange(NamedTuple):
    """The allergy levels between which rejection and misclassification leave a day."""

    low: AllergyLevel | None = None
    high: AllergyLevel | None = None

    @property
    def level(self) -> AllergyLevel | None:
        return self.low if self.low == self.high else None


class SeasonRow(TypedDict):
    """A row of seasons.csv."""

    year: int
    taxon: str
    definition: str
    start: date
    peak: date
    end: date
    days: int
    missing_days: int
    peak_per_m3: float
    integral_grain_days_per_m3: float
    rejected_share: float
    flagged_days: int


@dataclass(frozen=True, eq=False, kw_only=True)
class SeasonTables:
    """All that `season` writes and renders. The taxon axis of every array follows `taxa`."""

    taxa: list[str]
    time_zone: tzinfo
    series: SampleSeries
    hourly: PeriodTable
    daily: PeriodTable
    dates: list[date]
    """The date of each period of `daily`, in `time_zone`."""
    valid_daily_means: FloatArray
    """The corrected means of `daily`, with NaN for the days that are not valid."""
    allergy_levels: list[list[LevelRange]]
    """By day and taxon."""
    seasons: list[SeasonRow]
    unspanned_seasons: list[SeasonRow]
    """The seasons that may begin, peak or end outside the measured days."""


def _build_series(samples: Sequence[CountedSample], taxa: Sequence[str]) -> SampleSeries:
    bounded_counts = np.array([[sample.get_bounded_count(taxon) for taxon in taxa] for sample in samples], float)
    bounded_counts = bounded_counts.reshape(len(samples), len(taxa), len(_MISSING_COUNT))
    rates = np.full((2, len(samples), len(taxa)), np.nan)
    for sample_index, sample in enumerate(samples):
        for taxon_index, taxon in enumerate(taxa if sample.corrections else ()):
            rates[:, sample_index, taxon_index] = sample.corrections.get(taxon, math.nan)
    return SampleSeries(
        start_times=np.array([sample.start_time for sample in samples]),
        end_times=np.array([sample.end_time for sample in samples]),
        air_m3=np.array([sample.air_m3 for sample in samples], float),
        completeness=np.array([sample.completeness for sample in samples], float),
        weights=np.array([sample.weight for sample in samples], float),
        is_doubtful=np.array([sample.is_doubtful for sample in samples]),
        rejected_counts=np.array([sample.rejected_count for sample in samples], float),
        reviewed_shares=np.array([sample.reviewed_share for sample in samples], float),
        examined_shares=np.array([sample.examined_share for sample in samples], float),
        counts=bounded_counts[..., 0],
        bounds=bounded_counts[..., 1:],
        recalls=rates[0],
        false_per_m3=rates[1],
    )


def compute_season_tables(samples: Sequence[CountedSample], time_zone: tzinfo, first_month: int) -> SeasonTables:
    """Aggregate `samples`, which are in chronological order and do not overlap.

    Hours are in UTC, and days in `time_zone`. A year of seasons begins on the first day of `first_month`.
    """
    taxa = sorted({taxon for sample in samples for taxon in sample.counts})
    series = _build_series(samples, taxa)
    model_hashes = [sample.model_hash for sample in samples]
    dates, days = list_days(series.start_times, series.end_times, time_zone)
    daily = _compute_period_table(series, model_hashes, days)
    valid_daily_means = np.where(daily.means.is_valid, daily.means.corrected.mean, np.nan)
    seasons = list(_iterate_seasons(taxa, dates, daily.means, valid_daily_means, first_month))
    return SeasonTables(
        taxa=taxa,
        time_zone=time_zone,
        series=series,
        hourly=_compute_period_table(series, model_hashes, list_hours(series.start_times, series.end_times)),
        daily=daily,
        dates=dates,
        valid_daily_means=valid_daily_means,
        allergy_levels=_list_allergy_levels(taxa, daily.means),
        seasons=[row for season, row in seasons if season.is_spanned],
        unspanned_seasons=[row for season, row in seasons if not season.is_spanned],
    )


def _compute_period_table(series: SampleSeries, model_hashes: Sequence[str], periods: FloatArray) -> PeriodTable:
    start_times, end_times = periods
    start_indices, stop_indices = series.find_sample_ranges(start_times, end_times)
    sample_ranges = map(slice, start_indices.tolist(), stop_indices.tolist())
    period_hashes = [sorted(set(model_hashes[sample_range])) for sample_range in sample_ranges]
    return PeriodTable(start_times, end_times, compute_period_means(series, start_times, end_times), period_hashes)


def _find_level_range(taxon: str, means: PeriodMeans, index: tuple[int, int]) -> LevelRange:
    high_level = get_allergy_level(taxon, means.max_mean[index])
    if high_level == "none":
        # A count of 0 means "none" only in enough air to exclude more than a low concentration.
        upper_level = get_allergy_level(taxon, means.corrected.high[index])
        if upper_level != "low" or means.may_be_misclassified[index]:
            high_level = upper_level
    return LevelRange(get_allergy_level(taxon, means.corrected.mean[index]), high_level)


def _list_allergy_levels(taxa: Sequence[str], means: PeriodMeans) -> list[list[LevelRange]]:
    return [
        [
            _find_level_range(taxon, means, (day_index, taxon_index)) if is_valid[taxon_index] else LevelRange()
            for taxon_index, taxon in enumerate(taxa)
        ]
        for day_index, is_valid in enumerate(means.is_valid.tolist())
    ]


def _compute_rejected_share(means: PeriodMeans, day_indices: IntArray) -> float:
    rejected = float(np.nansum(means.rejected_per_m3[day_indices]))
    return rejected and rejected / (rejected + float(np.nansum(means.measured.mean[day_indices])))


def _iterate_seasons(
    taxa: Sequence[str], dates: Sequence[date], means: PeriodMeans, valid_means: FloatArray, first_month: int
) -> Iterator[tuple[Season, SeasonRow]]:
    """Yield the seasons of each year and taxon. A year is named after the calendar year in which it begins."""
    ordinals = np.array([day.toordinal() for day in dates])
    years = np.array([day.year - (day.month < first_month) for day in dates])
    for year in np.unique(years).tolist():
        first_ordinal = date(year, first_month, 1).toordinal()
        year_means = np.full((date(year + 1, first_month, 1).toordinal() - first_ordinal, len(taxa)), np.nan)
        year_means[ordinals[years == year] - first_ordinal] = valid_means[years == year]
        for taxon_index, taxon in enumerate(taxa):
            for season in find_seasons(taxon, year_means[:, taxon_index]):
                start_ordinal = first_ordinal + season.start_index
                end_ordinal = first_ordinal + season.end_index
                day_indices = np.flatnonzero((start_ordinal <= ordinals) & (ordinals <= end_ordinal))
                row = SeasonRow(
                    year=year,
                    taxon=taxon,
                    definition=season.definition,
                    start=date.fromordinal(start_ordinal),
                    peak=date.fromordinal(first_ordinal + season.peak_index),
                    end=date.fromordinal(end_ordinal),
                    days=season.end_index - season.start_index + 1,
                    missing_days=season.missing_day_count,
                    peak_per_m3=float(year_means[season.peak_index, taxon_index]),
                    integral_grain_days_per_m3=season.integral,
                    rejected_share=_compute_rejected_share(means, day_indices),
                    flagged_days=int(np.count_nonzero(means.flags[day_indices, taxon_index])),
                )
                yield season, row
