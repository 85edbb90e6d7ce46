"""The rejection of unseen classes and of particles with a low detection score."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import eigh
from scipy.spatial.distance import pdist

import gpuinvariants as gi
from gpuinvariants.classify.open_set import fit_open_set_test
from tests.classify.blobs import make_blobs
from tests.compare import read_csv_rows

KNOWN_CLASS_COUNT = 9
UNSEEN_CLASS_COUNT = 6


def make_taxa(grains_per_class, seed, separation=1.5):
    """Classes differ in 12 features, and 100 others hold only noise, which dominates the distance between grains."""
    class_indices = np.repeat(np.arange(KNOWN_CLASS_COUNT + UNSEEN_CLASS_COUNT), grains_per_class)
    class_means = np.random.default_rng(0).normal(0, separation, (KNOWN_CLASS_COUNT + UNSEEN_CLASS_COUNT, 12))
    features = np.random.default_rng(seed).normal(size=(len(class_indices), 112))
    features[:, :12] += class_means[class_indices]
    return features.astype(np.float32), class_indices, class_indices < KNOWN_CLASS_COUNT


def fit_known_taxa(**arguments):
    features, labels, is_known = make_taxa(25, seed=1, **arguments)
    return gi.fit_classifier(features[is_known], labels[is_known], settings=gi.Training(width=0.3))


def test_discriminant_equals_the_generalized_eigenvectors():
    features, labels = make_blobs(600)
    features = features @ np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)
    means = np.stack([features[labels == index].mean(axis=0) for index in range(3)])
    within = np.cov((features - means[labels]).T)
    _, eigenvectors = eigh(np.cov(means.T), within + 2 * np.trace(within) / 6 * np.eye(6))
    expected = pdist(features[:30] @ eigenvectors[:, -2:])
    actual = pdist(features[:30] @ fit_open_set_test(features, labels, np.ones(3)).projection)
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), atol=1e-3)


def test_unseen_classes_are_rejected_and_known_ones_accepted(backend):
    classifier = fit_known_taxa()
    queries, _, is_known = make_taxa(60, seed=2)
    is_accepted = classifier.predict(backend.transfer_array(queries)).label != "unknown"
    assert is_accepted[is_known].mean() >= 0.88
    is_accepted_without_test = replace(classifier, open_set_test=None).predict(queries).label != "unknown"
    assert is_accepted[~is_known].mean() < 0.7 * is_accepted_without_test[~is_known].mean()


def test_distinct_classes_tolerate_a_shift_of_all_features():
    classifier = fit_known_taxa(separation=5)
    queries, labels, is_known = make_taxa(30, seed=2, separation=5)
    queries += np.random.default_rng(3).normal(0, 1, queries.shape[1]).astype(np.float32)
    assert (classifier.predict(queries).label == labels.astype(str))[is_known].mean() >= 0.97


@pytest.mark.parametrize(("class_count", "grains_per_class"), [(2, 2), (3, 2), (2, 30), (3, 10), (9, 4), (15, 2)])
def test_small_training_sets_accept_most_new_grains(class_count, grains_per_class):
    features, labels, _ = make_taxa(grains_per_class, seed=1, separation=3)
    classifier = gi.fit_classifier(features[labels < class_count], labels[labels < class_count])
    queries, true_labels, _ = make_taxa(20, seed=2, separation=3)
    assert (classifier.predict(queries).label == true_labels.astype(str))[true_labels < class_count].mean() >= 0.85


def test_constant_features_give_finite_predictions():
    features = np.repeat(np.eye(4, dtype=np.float32), 10, axis=0)
    labels = np.repeat(list("abcd"), 10)
    prediction = gi.fit_classifier(features, labels).predict(features)
    assert prediction.label.tolist() == labels.tolist()


def test_low_detection_score_rejects_a_particle_and_keeps_its_best_label():
    features, labels = make_blobs(sigma=0.5)
    queries, _ = make_blobs(90, seed=1, sigma=0.7)
    classifier = replace(gi.fit_classifier(features, labels), typical_scores=np.float32([0.9, 0.9, 0.6]))
    unscored = classifier.predict(queries)
    scored = classifier.predict(queries, np.full(90, 0.55))
    assert scored.best_label.tolist() == unscored.best_label.tolist()
    is_rough_class = unscored.best_label == "2"
    assert (scored.novelty[~is_rough_class] >= unscored.novelty[~is_rough_class]).all()
    assert (scored.label == "unknown").sum() > 2 * (unscored.label == "unknown").sum()
    assert (scored.novelty[is_rough_class] <= unscored.novelty[is_rough_class]).all()
    np.testing.assert_array_equal(classifier.predict(queries, np.full(90, np.nan)).novelty, unscored.novelty)


def test_reclassify_repeats_the_rejection_of_analyze(sample, model_file, tmp_path):
    model = gi.load_model(model_file)
    first = gi.analyze(sample, tmp_path / "first", model=model, backend="cpu").folder
    second = gi.reclassify(model, first, tmp_path / "second", backend="cpu").folder
    unscored_model = replace(model, classifier=replace(model.classifier, typical_scores=None))
    unscored = gi.reclassify(unscored_model, first, tmp_path / "unscored", backend="cpu").folder
    expected, actual, without_scores = (
        [float(row["novelty"]) for row in read_csv_rows(directory / "particles.csv")]
        for directory in (first, second, unscored)
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01)
    assert not np.allclose(without_scores, expected, rtol=0.1)
