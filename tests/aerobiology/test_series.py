import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.aerobiology.series import PeriodFlag, SampleSeries, compute_period_means


def create_series(start_times, end_times, air_m3, counts):
    """Return complete samples of one taxon, counted without error."""
    ones = np.ones(len(counts))
    counts = np.array(counts, float)[:, None]
    return SampleSeries(
        start_times=np.array(start_times, float),
        end_times=np.array(end_times, float),
        air_m3=ones * air_m3,
        completeness=ones,
        weights=ones,
        is_doubtful=ones == 0,
        rejected_counts=0 * ones,
        reviewed_shares=0 * ones,
        examined_shares=np.nan * ones,
        counts=counts,
        bounds=np.stack([counts, counts, np.ones_like(counts)], axis=2),
        recalls=np.nan * counts,
        false_per_m3=np.nan * counts,
    )


def test_sample_enters_only_periods_of_at_least_its_duration():
    series = create_series([1800], [12600], 4, [9])
    hours = compute_period_means(series, np.arange(4) * 3600.0, np.arange(1, 5) * 3600.0)
    assert np.isnan(hours.measured).all()
    assert (hours.flags == PeriodFlag.INCOMPLETE | PeriodFlag.COARSE).all()

    period = compute_period_means(series, np.array([0.0]), np.array([14400.0]))
    assert period.coverage == 0.75
    np.testing.assert_allclose(np.ravel(period.measured), np.divide([9, *gi.count_interval(9)], 4))


@pytest.mark.parametrize("true_concentration", [0.6, 3, 20, 400])
def test_hourly_and_daily_intervals_cover_the_true_concentration(true_concentration):
    rng = np.random.default_rng(0)
    hour_edges = np.arange(24 * 1500 + 1) * 3600.0
    air_m3 = rng.uniform(0.3, 2.4, len(hour_edges) - 1)
    series = create_series(hour_edges[:-1], hour_edges[1:], air_m3, rng.poisson(true_concentration * air_m3))
    for edges in (hour_edges, hour_edges[::24]):
        _, low, high = compute_period_means(series, edges[:-1], edges[1:]).measured
        assert 0.93 < np.mean((low <= true_concentration) & (true_concentration <= high)) < 0.995


@pytest.mark.parametrize("missing_hour_count", [1, 3, 6])
def test_daily_interval_allows_for_an_outage(missing_hour_count):
    rng = np.random.default_rng(0)
    day_count = 1000
    hours = np.arange(24 * day_count).reshape(day_count, 24)
    true_concentrations = 400 * (1 + 0.8 * np.sin(hours * np.pi / 12)) * rng.lognormal(0, 0.3, hours.shape)
    is_sampled = (hours - rng.integers(24, size=(day_count, 1))) % 24 >= missing_hour_count
    start_times = 3600 * hours[is_sampled]
    series = create_series(start_times, start_times + 3600, 2, rng.poisson(2 * true_concentrations[is_sampled]))
    midnights = 86400.0 * np.arange(day_count + 1)
    _, low, high = compute_period_means(series, midnights[:-1], midnights[1:]).measured
    true_means = true_concentrations.mean(axis=1, keepdims=True)
    assert 0.92 < np.mean((low <= true_means) & (true_means <= high)) < 0.995
