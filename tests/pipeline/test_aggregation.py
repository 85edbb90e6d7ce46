"""Aggregation, on summaries alone."""

from dataclasses import replace

import numpy as np
import pytest

from gpuinvariants.pipeline.aggregation import CountingSettings, StackSummary, aggregate_sample
from gpuinvariants.pipeline.counting import ParticleSummary
from gpuinvariants.pipeline.quality import QualityVerdict
from gpuinvariants.pipeline.quality_metrics import QualityMetrics
from gpuinvariants.pipeline.sampled_area import SampledArea

SETTINGS = CountingSettings(model=None, mode="transmitted", air_per_mm2=0.5, error_rates={})


def make_summary(name, particle_count, area_mm2=2.0, **metric_changes):
    metrics = QualityMetrics(
        median_level=200, max_level=255, is_full_scale=True, focused_count=particle_count, fingerprint=name
    )
    particles = ParticleSummary(
        centres=np.ones((particle_count, 2)),
        radius=np.ones(particle_count),
        label=np.full(particle_count, ""),
        best_label=np.full(particle_count, ""),
        in_frame=np.ones(particle_count, bool),
        is_reviewed=np.zeros(particle_count, bool),
    )
    return StackSummary(
        name=name,
        particles=particles,
        area_mm2=area_mm2,
        sampled_area=SampledArea(np.array([0, 0, 10, 10])),
        quality=replace(metrics, **metric_changes),
    )


def test_excluded_stack_contributes_neither_particles_nor_area():
    stacks = [make_summary("a", 3), make_summary("b", 50, saturated_fraction=0.9), make_summary("c", 4, area_mm2=5.0)]
    outcome = aggregate_sample(stacks, SETTINGS)
    assert outcome.verdicts == [QualityVerdict(), QualityVerdict(("saturated",), counted=False), QualityVerdict()]
    assert (outcome.area_mm2, outcome.air_m3) == (7, 3.5)
    assert [(row["count"], row["grains_per_m3"]) for row in outcome.concentrations] == [(7, 2)]


@pytest.mark.parametrize("change", [{"keep_flagged": True}, {"air_per_mm2": None}], ids=str)
def test_flagged_stack_is_counted_on_request_or_without_air_volume(change):
    outcome = aggregate_sample([make_summary("a", 50, saturated_fraction=0.9)], replace(SETTINGS, **change))
    assert outcome.verdicts == [QualityVerdict(("saturated",), counted=True)]
    assert outcome.concentrations[0]["count"] == 50


def test_fixed_verdicts_are_preserved_among_assessed_stacks():
    stored_verdict = QualityVerdict(("too dark",), counted=False)
    stacks = [
        make_summary("a", 1),
        replace(make_summary("b", 10), quality=stored_verdict),
        make_summary("c", 100, fingerprint="a"),
    ]
    outcome = aggregate_sample(stacks, SETTINGS)
    assert outcome.verdicts == [QualityVerdict(), stored_verdict, QualityVerdict(("duplicate of a",), counted=False)]
    assert outcome.concentrations[0]["count"] == 1


def test_one_unknown_area_makes_the_air_volume_unknown():
    outcome = aggregate_sample([make_summary("a", 3), make_summary("b", 4, area_mm2=None)], SETTINGS)
    assert (outcome.area_mm2, outcome.air_m3) == (None, None)
    assert [(row["count"], row["grains_per_m3"]) for row in outcome.concentrations] == [(7, None)]


def test_sample_without_counted_stacks_has_no_concentration():
    outcome = aggregate_sample([make_summary("a", 3, saturated_fraction=0.9)], SETTINGS)
    assert outcome.air_m3 is None
    assert outcome.concentrations[0]["grains_per_m3"] is None
