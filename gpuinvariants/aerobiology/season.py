"""The pollen season of one taxon and year, by the percentage and EAACI definitions."""

from dataclasses import dataclass

import numpy as np

from gpuinvariants.aerobiology.taxa import get_eaaci_threshold
from gpuinvariants.types import FloatArray, IntArray

_CENTRAL_PERCENTAGES = (95, 90, 98)
_RELATIVE_TOLERANCE = 1e-12  # a value that equals a limit must reach it despite rounding

_EAACI_WINDOW_DAYS = 7
_EAACI_MIN_DAY_COUNT = 5
_EAACI_SUM_FACTOR = 10

# The conditions under which the data span a season.
_MIN_MEASURED_DAY_COUNT = 7
_MAX_GAP_DAYS = 14
_MAX_MISSING_FRACTION = 0.5
_MARGIN_DAY_COUNT = 3
# Of the season's mean. A Gaussian curve falls to this ratio where about 1 % of its area remains.
_MAX_MARGIN_RATIO = 0.1


@dataclass(frozen=True)
class Season:
    """The indices refer to the daily means, and `end_index` is inclusive."""

    definition: str
    start_index: int
    peak_index: int
    end_index: int
    integral: float
    """In grains × day per m³."""
    missing_day_count: int
    is_spanned: bool
    """Whether the measured days determine the season. If not, it may begin, peak or end outside them."""


def _find_percentage_range(daily_means: FloatArray, percent: int) -> tuple[int, int]:
    """Return the first and last day of the central `percent` of the total."""
    cumulative_fractions = np.cumsum(daily_means) / daily_means.sum()
    tail = (1 - percent / 100) / 2
    limits = [tail - _RELATIVE_TOLERANCE, 1 - tail - _RELATIVE_TOLERANCE]
    start_index, end_index = np.searchsorted(cumulative_fractions, limits).tolist()
    return start_index, end_index


def _find_eaaci_range(daily_means: FloatArray, threshold: float) -> tuple[int, int] | None:
    """Return the first and last day at `threshold` or above of all qualifying weeks.

    A week qualifies if its five highest days reach `threshold` and add up to ten times it.
    """
    padded_means = np.pad(daily_means, (0, _EAACI_WINDOW_DAYS - 1))
    weeks = np.lib.stride_tricks.sliding_window_view(padded_means, _EAACI_WINDOW_DAYS)
    highest_means = np.sort(weeks, axis=1)[:, -_EAACI_MIN_DAY_COUNT:] * (1 + _RELATIVE_TOLERANCE)
    qualifies = (highest_means[:, 0] >= threshold) & (highest_means.sum(axis=1) >= _EAACI_SUM_FACTOR * threshold)
    if not qualifies.any():
        return None
    week_starts, offsets = np.nonzero(qualifies[:, None] & (weeks * (1 + _RELATIVE_TOLERANCE) >= threshold))
    high_days = week_starts + offsets
    return int(high_days.min()), int(high_days.max())


def _has_large_gaps(measured_days: IntArray, start_index: int, end_index: int) -> bool:
    """Return whether most days of a range are missing, or a long gap lies within it or next to it."""
    measured_count = np.count_nonzero((start_index <= measured_days) & (measured_days <= end_index))
    if measured_count < (1 - _MAX_MISSING_FRACTION) * (end_index - start_index + 1):
        return True
    touches_range = (measured_days[1:] >= start_index) & (measured_days[:-1] <= end_index)
    return bool((np.diff(measured_days)[touches_range] - 1 > _MAX_GAP_DAYS).any())


def _has_low_margins(daily_means: FloatArray, start_index: int, end_index: int, max_mean: float) -> bool:
    """Return whether the outermost measured days on each side of a range average at most `max_mean`.

    A side on which the first or last day of the year was measured needs no margin, since no day lies beyond it.
    """
    for outer_means, boundary_mean in (
        (daily_means[:start_index], daily_means[0]),
        (daily_means[:end_index:-1], daily_means[-1]),
    ):
        margin = outer_means[~np.isnan(outer_means)][:_MARGIN_DAY_COUNT]
        if np.isnan(boundary_mean) and (margin.size == 0 or margin.mean() > max_mean):
            return False
    return True


def find_seasons(taxon: str, daily_means: FloatArray) -> list[Season]:
    """Return one year's season by each definition that applies.

    `daily_means` has an element for every day of the year. Missing days (NaN) are interpolated linearly.
    """
    is_missing = np.isnan(daily_means)
    measured_days = np.flatnonzero(~is_missing)
    if not daily_means[measured_days].any():
        return []
    interpolated = np.interp(np.arange(len(daily_means)), measured_days, daily_means[measured_days], left=0, right=0)

    day_ranges = {f"{percent} %": _find_percentage_range(interpolated, percent) for percent in _CENTRAL_PERCENTAGES}
    threshold = get_eaaci_threshold(taxon)
    eaaci_range = None if threshold is None else _find_eaaci_range(interpolated, threshold)
    if eaaci_range:
        day_ranges["EAACI"] = eaaci_range

    seasons = []
    for definition, (start_index, end_index) in day_ranges.items():
        days = slice(start_index, end_index + 1)
        if threshold is not None and definition == "EAACI":
            max_margin_mean = float(threshold)
        else:
            max_margin_mean = _MAX_MARGIN_RATIO * float(interpolated[days].mean())
        is_spanned = (
            len(measured_days) >= _MIN_MEASURED_DAY_COUNT
            and _has_low_margins(daily_means, start_index, end_index, max_margin_mean)
            and not _has_large_gaps(measured_days, start_index, end_index)
        )
        season = Season(
            definition=definition,
            start_index=start_index,
            peak_index=start_index + int(np.nan_to_num(daily_means[days]).argmax()),
            end_index=end_index,
            integral=float(interpolated[days].sum()),
            missing_day_count=int(is_missing[days].sum()),
            is_spanned=is_spanned,
        )
        seasons.append(season)
    return seasons
