"""The intervals of counts under a classifier that rejects and confuses grains."""

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.aerobiology.concentration import compute_bounded_intervals
from gpuinvariants.classify.validation import Validation
from gpuinvariants.pipeline.count_bounds import summarize_validation
from gpuinvariants.pipeline.counting import ParticleSummary, count_taxa

TAXA = np.array(["Alnus", "Corylus", "Poaceae"])
RADII = np.array([11, 12, 20])
BEST_LABEL_PROBABILITIES = np.array([[0.85, 0.15, 0], [0.05, 0.95, 0], [0, 0, 1]])
TRAINING_REJECTION_RATES = np.array([0.3, 0.05, 0.1])


def summarize_particles(labels, best_labels, radii, is_reviewed=False):
    return ParticleSummary(
        centres=np.zeros((len(labels), 2)),
        radius=np.array(radii, float),
        label=np.array(labels, str),
        best_label=np.array(best_labels, str),
        in_frame=np.ones(len(labels), bool),
        is_reviewed=np.full(len(labels), is_reviewed),
    )


def classify_grains(true_indices, rejection_rates, rng):
    """Return the indices of `label` and `best_label`. A rejected grain has the index `len(TAXA)`."""
    best_indices = (rng.random((len(true_indices), 1)) > BEST_LABEL_PROBABILITIES.cumsum(axis=1)[true_indices]).sum(1)
    is_rejected = rng.random(len(true_indices)) < rejection_rates[true_indices]
    return np.where(is_rejected, len(TAXA), best_indices), best_indices


def train_model(rng, **detection_counts):
    true_indices = np.repeat(np.arange(len(TAXA)), 60)
    confusion, best_confusion = np.zeros((2, len(TAXA), len(TAXA) + 1), int)
    for counts, indices in zip(
        (confusion, best_confusion), classify_grains(true_indices, TRAINING_REJECTION_RATES, rng), strict=True
    ):
        np.add.at(counts, (true_indices, indices), 1)
    validation = Validation(confusion, best_confusion[:, :-1], np.outer(RADII, [0.9, 1.1]), **detection_counts)
    return {"classes": tuple(TAXA.tolist()), "non_pollen": (), "rates": summarize_validation(TAXA.tolist(), validation)}


@pytest.mark.parametrize("rejection_rates", [TRAINING_REJECTION_RATES, np.full(3, 0.85)], ids=["as trained", "noisy"])
def test_intervals_hold_the_true_mean(rejection_rates):
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(200):
        model = train_model(rng)
        means = np.exp(rng.uniform(0, 6, len(TAXA))) * (rng.random(len(TAXA)) < 0.7)
        true_indices = np.repeat(np.arange(len(TAXA)), rng.poisson(means))
        indices, best_indices = classify_grains(true_indices, rejection_rates, rng)
        particles = summarize_particles(np.append(TAXA, "unknown")[indices], TAXA[best_indices], RADII[true_indices])
        low, high = compute_bounded_intervals(list(count_taxa(particles, model).bounds.values()))
        is_covered.append((low <= means + 1e-9) & (means <= high))
    assert np.mean(is_covered, axis=0).min() >= 0.95


def test_rejections_widen_only_the_taxa_that_they_can_be():
    model = train_model(np.random.default_rng(0))
    labels = ["Alnus"] * 70 + ["unknown"] * 230
    taxa = count_taxa(summarize_particles(labels, ["Alnus"] * 300, [11] * 100 + [3] * 200), model)
    assert [bounds.high for bounds in taxa.bounds.values()] == [100, 0, 0]
    assert taxa.rejected_share == pytest.approx(230 / 300)


def test_without_rates_a_rejected_particle_can_be_any_taxon():
    particles = summarize_particles(["Alnus"] * 4 + ["unknown"] * 20, ["Alnus"] * 24, [11] * 24)
    bounds = count_taxa(particles, {"classes": ("Alnus", "Corylus"), "non_pollen": ()}).bounds
    assert bounds == {"Alnus": (4, 24, 1), "Corylus": (0, 20, 1)}


def test_detection_errors_apply_until_the_fields_are_complete():
    detection_counts = {"missed": np.full(3, 60), "false_finds": np.full(4, 10), "field_area": 1.0}
    model = train_model(np.random.default_rng(0), **detection_counts)
    grains = (["Poaceae"] * 100, ["Poaceae"] * 100, [20] * 100)
    unreviewed = count_taxa(summarize_particles(*grains), model, area=2).bounds["Poaceae"]
    assert unreviewed.low < 100 - 20
    assert 0.4 < unreviewed.sensitivity < 0.5

    reviewed = count_taxa(summarize_particles(*grains, is_reviewed=True), model, area=2, complete_area=2).bounds
    assert compute_bounded_intervals([reviewed["Poaceae"]]).ravel() == pytest.approx(gi.count_interval(100))
