import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gpuinvariants as gi
from gpuinvariants.aerobiology.concentration import compute_concentrations, correct_count


@pytest.mark.parametrize(
    ("count", "expected_68_percent", "expected_95_percent"),
    [
        (0, (0, 1.15), (0, 3)),
        (1, (0.27, 2.5), (0.04, 4.8)),
        (5, (3, 7.6), (1.8, 10.9)),
        (100, (90.3, 110.3), (81.6, 120.9)),
    ],
)
def test_intervals_match_thesis_table_1_2(count, expected_68_percent, expected_95_percent):
    np.testing.assert_allclose(gi.count_interval(count, 0.6827), expected_68_percent, atol=0.06)
    np.testing.assert_allclose(gi.count_interval(count), expected_95_percent, atol=0.06)


@given(st.integers(1, 10**6))
def test_interval_has_the_highest_density(count):
    low, high = gi.count_interval(count)
    posterior = stats.gamma(count + 1)
    assert posterior.cdf(high) - posterior.cdf(low) == pytest.approx(0.95)
    assert posterior.pdf(low) == pytest.approx(posterior.pdf(high), rel=1e-5)


@pytest.mark.parametrize(
    ("count", "confidence", "expected_message"), [(-1, 0.95, "count.*-1"), (3, 95, "confidence.*95")]
)
def test_invalid_interval_parameter_is_named(count, confidence, expected_message):
    with pytest.raises(gi.InputError, match=expected_message):
        gi.count_interval(count, confidence)


def test_dust_is_excluded_from_percentages_and_error_rates_are_applied():
    birch, ash, dust = compute_concentrations(
        {"dust": 50, "ash": 10, "birch": 30},
        air_m3=0.5,
        non_pollen_groups={"non-pollen": ["dust"]},
        bounds={},
        corrected_counts={"birch": correct_count(30, 0, gi.ErrorRates(0.8, 2), unreviewed_air_m3=0.5)},
    )
    assert [row["percent"] for row in (birch, ash, dust)] == [75, 25, None]
    assert dust["group"] == "non-pollen"
    assert birch["grains_per_m3"] == 60
    assert birch["corrected_per_m3"] == 72.5
    assert ash["corrected_per_m3"] is None
