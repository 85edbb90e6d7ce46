"""Simulated seasons at the level of particles, through the real aggregation and `season`.

benchmarks/season_coverage.py does the same from pixels.
"""

from collections import Counter

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.sample_sheet import SampleSheet
from gpuinvariants.pipeline.aggregation import CountingSettings, StackSummary, aggregate_sample
from gpuinvariants.pipeline.counting import ParticleSummary
from gpuinvariants.pipeline.quality_metrics import QualityMetrics
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.workflows.run_record import build_count_record
from tests.compare import read_csv_rows
from tests.station.coverage import score_rows
from tests.station.results import write_synthetic_result

CLASSES = np.array(["Alnus", "Betula", "Corylus", "Poaceae", "dust"])
TAXON_COUNT = 4
RADII = np.array([11.5, 11, 12.5, 17, 6])
# The probability of each best label by true class, and of a rejection.
CONFUSION = np.array(
    [
        [0.88, 0.07, 0.04, 0, 0.01],
        [0.04, 0.92, 0.03, 0, 0.01],
        [0.05, 0.1, 0.84, 0, 0.01],
        [0, 0, 0.01, 0.97, 0.02],
        [0.005, 0.005, 0.005, 0.005, 0.98],
    ]
)
REJECTION_RATES = np.array([0.3, 0.1, 0.05, 0.1, 0.05])
TRAINING_COUNT = 100

PEAK_DAYS = np.array([15, 28, 8, 42])
PEAKS_PER_M3 = np.array([100, 300, 40, 50])
FLOWERING_SIGMA_DAYS = 5
DUST_PER_M3 = 20
DAY_COUNT = 50
SAMPLES_PER_DAY = 8
STACK_COUNT = 8
STACK_AIR_M3 = 0.25
FAULTS = ("flicker", "focus drift", "missing stacks", "noise", "outage")


def draw_labels(class_indices, degradation, rng):
    """Return `label` and `best_label`. With probability `degradation`, a particle is rejected with any best label."""
    best_indices = (rng.random((len(class_indices), 1)) > CONFUSION.cumsum(axis=1)[class_indices, :-1]).sum(axis=1)
    is_degraded = rng.random(len(class_indices)) < degradation
    best_labels = CLASSES[np.where(is_degraded, rng.integers(len(CLASSES), size=len(class_indices)), best_indices)]
    is_rejected = is_degraded | (rng.random(len(class_indices)) < REJECTION_RATES[class_indices])
    return np.where(is_rejected, "unknown", best_labels), best_labels


def draw_model_record(rng):
    """Return a model whose stored rates are estimates from a small validation."""
    rates = {}
    for index, name in enumerate(CLASSES.tolist()):
        labels, best_labels = draw_labels(np.full(TRAINING_COUNT, index), 0, rng)
        rates[name] = {
            "radius": (0.9 * RADII[index], 1.1 * RADII[index]),
            "labels": dict(Counter(labels.tolist())),
            "best_correct": int(np.sum(best_labels == name)),
        }
    return {"sha256": "a" * 64, "classes": CLASSES.tolist(), "non_pollen": ["dust"], "rates": rates}


def draw_stack(name, class_counts, rng, *, light, degradation, is_defocused):
    """Out of focus, half of the particles are missed and most of the others are rejected."""
    class_indices = np.repeat(np.arange(len(CLASSES)), rng.binomial(class_counts, 0.5 if is_defocused else 1))
    particle_count = len(class_indices)
    labels, best_labels = draw_labels(class_indices, 0.7 if is_defocused else degradation, rng)
    particles = ParticleSummary(
        centres=np.zeros((particle_count, 2)),
        radius=RADII[class_indices] * rng.uniform(0.9, 1.1, particle_count),
        label=labels,
        best_label=best_labels,
        in_frame=np.ones(particle_count, bool),
        is_reviewed=np.zeros(particle_count, bool),
    )
    metrics = QualityMetrics(
        median_level=190 * light,
        max_level=220 * light,
        focused_count=0 if is_defocused else particle_count,
        defocused_count=particle_count if is_defocused else 0,
        fingerprint=name,
    )
    frame = SampledArea(np.array([0, 0, 1000, 1000.0]))
    return StackSummary(name=name, particles=particles, area_mm2=1, sampled_area=frame, quality=metrics)


def write_sample(root, hour, concentrations, fault, model, rng):
    """Write a sample's result, and return the number of grains of each taxon in its stacks."""
    severity = rng.uniform(0.1, 1)
    faulty_count = min(round(severity * STACK_COUNT), STACK_COUNT - (fault == "missing stacks"))
    arrived_count = STACK_COUNT - faulty_count * (fault == "missing stacks")
    class_counts = rng.poisson(STACK_AIR_M3 * np.r_[concentrations, DUST_PER_M3], (arrived_count, len(CLASSES)))
    stacks = [
        draw_stack(
            str(index),
            counts,
            rng,
            light=rng.normal(1, 0.05) if fault == "flicker" else 1,
            degradation=0.85 * severity if fault == "noise" else 0,
            is_defocused=fault == "focus drift" and index >= STACK_COUNT - faulty_count,
        )
        for index, counts in enumerate(class_counts)
    ]
    settings = CountingSettings(model=model, mode="transmitted", air_per_mm2=STACK_AIR_M3, error_rates={})
    outcome = aggregate_sample(stacks, settings)
    counted_count = sum(verdict.counted for verdict in outcome.verdicts)
    write_synthetic_result(
        root,
        hour,
        hour_count=24 // SAMPLES_PER_DAY,
        model=model,
        flags=outcome.flags,
        stack_counts={"promised": STACK_COUNT, "arrived": arrived_count, "counted": counted_count},
        **build_count_record(outcome, SampleSheet().build_record()),
    )
    return class_counts.sum(axis=0)[:TAXON_COUNT]


def simulate_season(root, seed):
    """Return the scores of the samples and of the days. On every other day, a fault hits a run of samples."""
    rng = np.random.default_rng(seed)
    model = draw_model_record(rng)
    days = np.arange(DAY_COUNT * SAMPLES_PER_DAY).reshape(DAY_COUNT, -1, 1) / SAMPLES_PER_DAY
    flowering = np.exp(-0.5 * ((days - PEAK_DAYS) / FLOWERING_SIGMA_DAYS) ** 2)
    weather = rng.lognormal(0, 0.5, (DAY_COUNT, 1, 1)) * rng.lognormal(0, 0.3, days.shape)
    concentrations = PEAKS_PER_M3 * flowering * weather * (1 - 0.6 * np.cos(2 * np.pi * days))
    grain_counts = np.zeros(concentrations.shape, int)
    for day in range(DAY_COUNT):
        first_faulty, last_faulty = np.sort(rng.integers(SAMPLES_PER_DAY, size=2))
        for index in range(SAMPLES_PER_DAY):
            fault = FAULTS[day // 2 % len(FAULTS)] if day % 2 == 0 and first_faulty <= index <= last_faulty else None
            if fault != "outage":
                hour = 24 * day + 24 // SAMPLES_PER_DAY * index
                sample_truth = concentrations[day, index]
                grain_counts[day, index] = write_sample(root / "results", hour, sample_truth, fault, model, rng)

    gi.season(root / "results", root / "season")
    sample_rows = [row for row in read_csv_rows(root / "season/hourly.csv") if row["grains_per_m3"]]
    start_times = np.array([row["start_utc"].removesuffix("Z") for row in sample_rows], "datetime64[h]")
    sample_indices = (start_times - np.datetime64("2026-03-01")).astype(int) * SAMPLES_PER_DAY // 24
    flat_indices = sample_indices * TAXON_COUNT + np.arange(len(sample_rows)) % TAXON_COUNT
    daily_rows = read_csv_rows(root / "season/daily.csv")
    return (
        score_rows(sample_rows, concentrations.ravel()[flat_indices], grain_counts.ravel()[flat_indices]),
        score_rows(daily_rows, concentrations.mean(axis=1).ravel(), grain_counts.sum(axis=1).ravel()),
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_intervals_hold_the_true_concentration_without_flagging_most_periods(seed, tmp_path):
    sample_score, daily_score = simulate_season(tmp_path, seed)
    print(sample_score, daily_score, sep="\n")
    for score in (sample_score, daily_score):
        assert score.covered_if_unflagged >= 0.93
        assert score.flagged <= 0.25
        assert score.median_high_ratio <= 2
    assert daily_score.false_none_count == 0
    assert daily_score.with_level >= 0.3
