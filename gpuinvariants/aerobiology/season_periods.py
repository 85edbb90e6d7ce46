"""The hours and days for which a season's tables have rows. Times are Unix times in seconds."""

import math
from datetime import date, datetime, time, timedelta, tzinfo

import numpy as np

from gpuinvariants.types import FloatArray

HOUR_SECONDS = 3600
DAY_SECONDS = 86400

# Longer gaps get no rows, so that the size of a table follows the number of samples and not their span.
_MAX_HOURLY_GAP_SECONDS = 31 * DAY_SECONDS
_MAX_DAILY_GAP_SECONDS = 366 * DAY_SECONDS
_MAX_HOURLY_SAMPLE_SECONDS = 1.1 * HOUR_SECONDS
_END_TOLERANCE_SECONDS = 1e-3  # a sample that ends at midnight does not extend into the next day


def split_at_gaps(start_times: FloatArray, end_times: FloatArray, max_gap_seconds: float) -> list[slice]:
    """Return the index ranges of chronological samples between the gaps that exceed `max_gap_seconds`."""
    boundaries = (np.flatnonzero(start_times[1:] - end_times[:-1] > max_gap_seconds) + 1).tolist()
    return list(map(slice, [0, *boundaries], [*boundaries, len(start_times)]))


def _list_contiguous_hours(start_times: FloatArray, end_times: FloatArray) -> FloatArray:
    hours = np.arange(start_times[0] // HOUR_SECONDS, math.ceil(end_times[-1] / HOUR_SECONDS) + 1) * HOUR_SECONDS
    is_long = end_times - start_times > _MAX_HOURLY_SAMPLE_SECONDS
    long_starts = start_times[is_long]
    long_ends = end_times[is_long]
    splits_long_sample = np.searchsorted(long_starts, hours) > np.searchsorted(long_ends, hours, "right")
    edges = np.unique(np.concatenate([hours[~splits_long_sample], long_starts, long_ends]))

    is_sampled = np.searchsorted(start_times, edges[1:]) > np.searchsorted(end_times, edges[:-1], "right")
    periods = np.array([edges[:-1], edges[1:]])
    return periods[:, is_sampled | (np.diff(edges) == HOUR_SECONDS)]


def list_hours(start_times: FloatArray, end_times: FloatArray) -> FloatArray:
    """Return (2, period): the starts and ends of the UTC hours, with each longer sample as one period of its own."""
    sample_ranges = split_at_gaps(start_times, end_times, _MAX_HOURLY_GAP_SECONDS)
    return np.hstack([_list_contiguous_hours(start_times[indices], end_times[indices]) for indices in sample_ranges])


def list_days(start_times: FloatArray, end_times: FloatArray, time_zone: tzinfo) -> tuple[list[date], FloatArray]:
    """Return the local dates that the samples span, and (2, date): the midnights that begin and end them."""
    dates = []
    for indices in split_at_gaps(start_times, end_times, _MAX_DAILY_GAP_SECONDS):
        first_date = datetime.fromtimestamp(start_times[indices][0], time_zone).date()
        last_date = datetime.fromtimestamp(end_times[indices][-1] - _END_TOLERANCE_SECONDS, time_zone).date()
        dates += [first_date + timedelta(days=offset) for offset in range((last_date - first_date).days + 1)]
    midnights = [
        [datetime.combine(day + timedelta(days=offset), time.min, time_zone).timestamp() for day in dates]
        for offset in (0, 1)
    ]
    return dates, np.array(midnights)
