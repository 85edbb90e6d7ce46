"""Score a season's table against the true concentrations of a simulation."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CoverageScore:
    """Fractions of the rows, each of which is one period and taxon."""

    row_count: int
    flagged: float
    covered_if_unflagged: float
    covered: float
    """Of all rows with an interval, flagged or not."""
    median_high_ratio: float
    """The upper limit divided by the true concentration, over the unflagged rows of at least `MIN_RATIO_PER_M3`."""
    with_level: float
    false_none_count: int
    """The rows that read "none" although the slides held a grain of the taxon."""


MIN_RATIO_PER_M3 = 10


def score_rows(rows, true_concentrations, true_grain_counts):
    """Score rows of hourly.csv or daily.csv against the truth, which has an element for each row."""
    true_concentrations = np.asarray(true_concentrations)
    low, high = (np.array([float(row[f"grains_per_m3_{end}"] or "nan") for row in rows]) for end in ("low", "high"))
    is_covered = (low <= true_concentrations) & (true_concentrations <= high)
    is_flagged = np.array([bool(row["flags"]) for row in rows])
    levels = np.array([row.get("level", "") for row in rows])
    has_ratio = ~is_flagged & (true_concentrations >= MIN_RATIO_PER_M3)

    def compute_mean(values):
        return float(values.mean()) if values.size else np.nan

    return CoverageScore(
        row_count=len(rows),
        flagged=compute_mean(is_flagged),
        covered_if_unflagged=compute_mean(is_covered[~is_flagged]),
        covered=compute_mean(is_covered[~np.isnan(high)]),
        median_high_ratio=float(np.median((high / true_concentrations)[has_ratio])) if has_ratio.any() else np.nan,
        with_level=compute_mean(levels != ""),
        false_none_count=int(np.count_nonzero((levels == "none") & (np.asarray(true_grain_counts) > 0))),
    )
