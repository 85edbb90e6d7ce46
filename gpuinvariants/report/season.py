"""The page of a season: a pollen calendar, the seasons, and a curve of daily means for each taxon."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuinvariants.aerobiology.season_tables import MANUAL_MODEL, LevelRange, SeasonTables
from gpuinvariants.aerobiology.series import PeriodFlag, format_flags
from gpuinvariants.report.pages import render_template
from gpuinvariants.types import FloatArray

_COLOUR_THRESHOLDS = (0.5, 3, 10, 30, 100, 300)  # grains per m³ above which the calendar takes the next colour
_CURVE_HEIGHT = 100  # SVG units
_AXIS_MANTISSAS = (1, 2, 4, 6, 8, 10)
_MAX_TICK_COUNT = 13
_NARROW_TICK_COUNT = 4  # the labels that fit on a phone
_MAX_LABEL_POSITION = 0.94  # of the axis; a later label would overflow it
_MAX_NARROW_LABEL_POSITION = 0.82
# From these day counts, ticks mark only the first of a month, and their labels show the year instead of the day.
_MONTHLY_TICKS_DAY_COUNT = 40
_YEAR_LABELS_DAY_COUNT = 400


class _CalendarCell(NamedTuple):
    day: date
    mean: float
    colour_index: int | None
    """The number of `_COLOUR_THRESHOLDS` below `mean`, or None for a missing day."""
    levels: LevelRange
    flags: str


class _Tick(NamedTuple):
    position: float
    """From 0 to 1."""
    label: str
    fits_narrow_axis: bool


@dataclass(frozen=True)
class _StepCurve:
    """SVG points, with x in days: a line of means and a band of intervals for each run of days without a gap."""

    axis_max: int
    lines: list[str]
    bands: list[str]


@dataclass(frozen=True)
class _TaxonPlot:
    name: str
    cells: list[_CalendarCell]
    curve: _StepCurve


def _round_up_axis_max(value: float) -> int:
    """Return the smallest round number that is at least `value`, which is 1 or more."""
    magnitude: int = 10 ** math.floor(math.log10(value))
    return next(mantissa * magnitude for mantissa in _AXIS_MANTISSAS if mantissa * magnitude >= value)


def _build_step_curve(mean: FloatArray, low: FloatArray, high: FloatArray) -> _StepCurve:
    axis_max = _round_up_axis_max(float(np.nanmax(high, initial=1)))

    def list_points(values: FloatArray, day_indices: Sequence[int]) -> list[str]:
        heights = _CURVE_HEIGHT - _CURVE_HEIGHT * values[day_indices] / axis_max
        return [f"{x},{y:.1f}" for index, y in zip(day_indices, heights, strict=True) for x in (index, index + 1)]

    lines = []
    bands = []
    for is_missing, group in itertools.groupby(range(len(mean)), key=lambda index: math.isnan(mean[index])):
        if not is_missing:
            day_indices = list(group)
            lines.append(" ".join(list_points(mean, day_indices)))
            bands.append(" ".join(list_points(high, day_indices) + list_points(low, day_indices)[::-1]))
    return _StepCurve(axis_max, lines, bands)


def _build_taxon_plot(tables: SeasonTables, taxon_index: int) -> _TaxonPlot:
    daily_means = tables.daily.means
    means, low, high = np.where(daily_means.is_valid, daily_means.corrected, np.nan)[:, :, taxon_index]
    colour_indices = np.searchsorted(_COLOUR_THRESHOLDS, means).tolist()
    cells = [
        _CalendarCell(
            day=tables.dates[day_index],
            mean=mean,
            colour_index=None if math.isnan(mean) else colour_indices[day_index],
            levels=tables.allergy_levels[day_index][taxon_index],
            flags=format_flags(int(daily_means.flags[day_index, taxon_index])),
        )
        for day_index, mean in enumerate(means.tolist())
    ]
    return _TaxonPlot(tables.taxa[taxon_index], cells, _build_step_curve(means, low, high))


def _list_ticks(dates: Sequence[date]) -> list[_Tick]:
    """Return the labels of the time axis, at least 1 / `_MAX_TICK_COUNT` of it apart."""
    shows_year = (dates[-1] - dates[0]).days >= _YEAR_LABELS_DAY_COUNT
    ticks: list[_Tick] = []
    narrow_position = -math.inf
    for index, day in enumerate(dates):
        position = index / len(dates)
        is_candidate = (len(dates) < _MONTHLY_TICKS_DAY_COUNT or day.day == 1) and position <= _MAX_LABEL_POSITION
        if not is_candidate or (ticks and position - ticks[-1].position < 1 / _MAX_TICK_COUNT):
            continue
        fits_narrow_axis = narrow_position + 1 / _NARROW_TICK_COUNT <= position <= _MAX_NARROW_LABEL_POSITION
        if fits_narrow_axis:
            narrow_position = position
        ticks.append(_Tick(position, f"{day:%b %Y}" if shows_year else f"{day.day} {day:%b}", fits_narrow_axis))
    return ticks


def _count_flagged_days(tables: SeasonTables) -> dict[str, int]:
    """Return, by flag name, the number of days on which every taxon has that flag."""
    day_flags = np.bitwise_and.reduce(tables.daily.means.flags, axis=1) if tables.taxa else np.zeros(0, int)
    day_counts = {format_flags(flag.value): int(np.count_nonzero(day_flags & flag.value)) for flag in PeriodFlag}
    return {name: day_count for name, day_count in day_counts.items() if day_count}


def _compute_mean(values: FloatArray) -> float | None:
    """Return the mean of the values that are not NaN, if there is one."""
    return None if np.isnan(values).all() else float(np.nanmean(values))


def write_season_report(
    path: Path,
    tables: SeasonTables,
    sample_count_by_model: Mapping[str, int],
    excluded_results: Mapping[str, str],
    flagged_results: Mapping[str, str],
) -> None:
    series = tables.series
    rejected_count = series.rejected_counts.sum()
    page = render_template(
        "season.html",
        title="Pollen season",
        dates=tables.dates,
        time_zone=str(tables.time_zone),
        seasons=tables.seasons,
        unspanned_seasons=tables.unspanned_seasons,
        sample_count=sum(sample_count_by_model.values()),
        sample_count_by_model={name: count for name, count in sample_count_by_model.items() if name != MANUAL_MODEL},
        excluded_results=excluded_results,
        flagged_results=flagged_results,
        missing_day_count=int(np.isnan(tables.valid_daily_means).all(axis=1).sum()),
        flagged_day_counts=_count_flagged_days(tables),
        rejected_share=float(rejected_count / np.maximum(rejected_count + np.nansum(series.counts), 1)),
        daily_rejected_shares=[None if math.isnan(share) else share for share in tables.daily.means.rejected_share],
        reviewed_share=_compute_mean(series.reviewed_shares),
        examined_share=_compute_mean(series.examined_shares),
        is_corrected=bool(tables.daily.means.is_corrected.any()),
        plots=[_build_taxon_plot(tables, index) for index in range(len(tables.taxa))],
        ticks=_list_ticks(tables.dates),
        colour_thresholds=_COLOUR_THRESHOLDS,
        curve_height=_CURVE_HEIGHT,
    )
    path.write_bytes(page)
