import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuinvariants.aerobiology.season import Season, find_seasons
from gpuinvariants.aerobiology.taxa import get_allergy_level


@pytest.mark.parametrize(
    ("taxon", "daily_mean", "expected_level"),
    [
        ("Betula pendula", 0, "none"),
        ("Betula pendula", 0.4, "low"),
        ("Betula pendula", 1, "low"),
        ("Betula pendula", 10.4, "low"),
        ("Betula pendula", 11, "moderate"),
        ("Betula pendula", 50, "moderate"),
        ("Betula pendula", 51, "high"),
        ("grass", 31, "high"),
        ("Rye grass", 7, "moderate"),
        ("Rye", 7, "high"),
        ("Silver birch pollen", 51, "high"),
        ("Corylus", 100, "moderate"),
        ("Pinus", 999, None),
    ],
)
def test_allergy_levels_match_thesis_table_1_1(taxon, daily_mean, expected_level):
    assert get_allergy_level(taxon, daily_mean) == expected_level


def test_season_by_each_definition():
    daily_means = np.array([1, 1, 2, 12, 4, 20, np.nan, 40, 60, 20, 7, 2, 1, 0.0])
    assert find_seasons("Betula", daily_means) == [
        Season("95 %", start_index=3, peak_index=8, end_index=10, integral=193, missing_day_count=1, is_spanned=True),
        Season("90 %", start_index=3, peak_index=8, end_index=9, integral=186, missing_day_count=1, is_spanned=True),
        Season("98 %", start_index=1, peak_index=8, end_index=11, integral=198, missing_day_count=1, is_spanned=True),
        Season("EAACI", start_index=3, peak_index=8, end_index=9, integral=186, missing_day_count=1, is_spanned=True),
    ]


@pytest.mark.parametrize("daily_means", [[0, np.nan, 0], [np.nan, np.nan]])
def test_no_season_without_pollen(daily_means):
    assert find_seasons("Betula", np.array(daily_means)) == []


def find_spanned_ranges(taxon, daily_means):
    """Return (start, end) by definition, for measurements that begin and end within the year."""
    seasons = find_seasons(taxon, np.r_[np.nan, daily_means, np.nan])
    return {item.definition: (item.start_index - 1, item.end_index - 1) for item in seasons if item.is_spanned}


@pytest.mark.parametrize(
    ("taxon", "scale"), [("Birch", 1), ("Olive", 2), ("Cypress", 2), ("Olea europaea", 2), ("Cupressaceae/Taxaceae", 2)]
)
def test_eaaci_season_sums_the_five_highest_days_of_a_week(taxon, scale):
    daily_means = scale * np.array([0, 25, 25, 10, 10, 25, 15, 15, 0, 0, 0])
    assert find_spanned_ranges(taxon, daily_means)["EAACI"] == (1, 7)
    assert "EAACI" not in find_spanned_ranges(taxon, 0.95 * daily_means)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0, 9, 10, 15, 25, 40]), min_size=1, max_size=25))
def test_eaaci_season_matches_a_search_from_each_end(daily_means):
    def find_first_day(means):
        for index, mean in enumerate(means):
            high_means = sorted(value for value in means[index : index + 7] if value >= 10)
            if mean >= 10 and len(high_means) >= 5 and sum(high_means[-5:]) >= 100:
                return index
        return None

    start_index = find_first_day(daily_means)
    expected = [] if start_index is None else [(start_index, len(daily_means) - 1 - find_first_day(daily_means[::-1]))]
    seasons = find_seasons("Betula", np.array(daily_means, float))
    assert [(season.start_index, season.end_index) for season in seasons if season.definition == "EAACI"] == expected


FLOWERING_CURVE = 500 * np.exp(-0.5 * ((np.arange(81) - 40) / 8) ** 2)


@pytest.mark.parametrize(
    "daily_means",
    [
        [30, 60],
        [0, 60, 0],
        [50] * 100,
        FLOWERING_CURVE[28:],
        FLOWERING_CURVE[:50],
        np.r_[FLOWERING_CURVE[:30], [np.nan] * 20, FLOWERING_CURVE[50:]],
        np.r_[0, [np.nan] * 30, FLOWERING_CURVE[40:]],
    ],
)
def test_no_season_that_the_data_do_not_span(daily_means):
    assert find_spanned_ranges("Betula", daily_means) == {}


def test_short_gap_keeps_the_season():
    daily_means = np.r_[FLOWERING_CURVE[:30], [np.nan] * 4, FLOWERING_CURVE[34:]]
    assert find_spanned_ranges("Betula", daily_means)["95 %"] == (24, 56)
