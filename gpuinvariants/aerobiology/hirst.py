"""The arithmetic of a Hirst trap (EN 16868), whose tape moves past a slit at a constant speed."""

import itertools
from datetime import datetime, timedelta

REQUIRED_EXAMINED_SHARE = 0.1
"""The fraction of a deposit that the standard requires to be examined."""

PERIOD_DURATION = timedelta(hours=2)
"""The finest resolution that is reported. The slit itself smears the deposit over about an hour."""

_M3_PER_HOUR_PER_L_PER_MIN = 60 / 1000


def compute_air_per_mm2(flow_l_per_min: float, drum_mm_per_hour: float, deposit_width_mm: float) -> float:
    """Return the air volume in m³ behind each mm² of the deposit."""
    return flow_l_per_min * _M3_PER_HOUR_PER_L_PER_MIN / (drum_mm_per_hour * deposit_width_mm)


def compute_tape_length_mm(duration: timedelta, drum_mm_per_hour: float) -> float:
    return duration / timedelta(hours=1) * drum_mm_per_hour


def split_into_periods(start: datetime, end: datetime) -> list[tuple[datetime, datetime]]:
    """Return two-hour periods from `start`. A shorter remainder is part of the last one. Pass times in UTC."""
    period_count = max((end - start) // PERIOD_DURATION, 1)
    starts = [start + index * PERIOD_DURATION for index in range(period_count)]
    return list(itertools.pairwise([*starts, end]))
