"""`fit_classifier`: its methods, rejection rules, folds and input validation."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import gpuinvariants as gi
from gpuinvariants.classify.folds import assign_grouped_folds
from tests.classify.blobs import make_blobs


def test_nearest_matches_scikit_learn(backend):
    features, labels = make_blobs()
    queries, _ = make_blobs(60, seed=1)
    classifier = gi.fit_classifier(backend.transfer_array(features), labels, settings=gi.Training("nearest"))
    expected = KNeighborsClassifier(1, p=1).fit(features, labels.astype(str)).predict(queries)
    assert classifier.predict(backend.transfer_array(queries)).best_label.tolist() == expected.tolist()


def test_large_offset_causes_no_cancellation():
    features, labels = make_blobs(sigma=0.2)
    features += 3e4
    assert (gi.fit_classifier(features, labels).predict(features).label == labels.astype(str)).all()


@pytest.mark.parametrize(
    "settings",
    [gi.Training(), gi.Training(prefer="recall"), gi.Training("nearest"), gi.Training("intersection")],
    ids=["default", "recall", "nearest", "intersection"],
)
def test_outliers_are_rejected(settings):
    features, labels = make_blobs(sigma=0.3)
    classifier = gi.fit_classifier(features, labels, settings=settings)
    assert set(classifier.predict(features * 4).label) == {"unknown"}


def test_preferences_trade_recall_for_precision():
    features, labels = make_blobs(900)
    queries, true_labels = make_blobs(3000, seed=1)
    recalls = []
    precisions = []
    for settings in (gi.Training(prefer="recall"), gi.Training(), gi.Training(precision=0.96)):
        classifier = gi.fit_classifier(features, labels, settings=settings)
        predicted_labels = classifier.predict(queries).label
        correct_count = np.sum(predicted_labels == true_labels.astype(str))
        recalls.append(correct_count / len(predicted_labels))
        precisions.append(correct_count / np.sum(predicted_labels != "unknown"))
    assert (np.diff(recalls) < 0).all()
    assert (np.diff(precisions) > 0).all()
    assert precisions[-1] > 0.94


def test_rare_class_keeps_its_recall():
    features, labels = make_blobs(3000, sigma=0.6)
    queries, true_labels = make_blobs(600, seed=1, sigma=0.6)
    is_selected = (labels > 0) | (np.arange(3000) < 45)  # leaves 15 grains of class 0
    predicted_labels = gi.fit_classifier(features[is_selected], labels[is_selected]).predict(queries).best_label
    assert np.mean(predicted_labels[true_labels == 0] == "0") > 0.8


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("aab", "only one grain"),
        ("aaAA", "letter case"),
        ("aaa", "two classes"),
        (["a", "a", "Unknown", "Unknown"], "rejected"),
    ],
)
def test_invalid_classes_raise(labels, message):
    features, _ = make_blobs(len(labels))
    with pytest.raises(gi.InputError, match=message):
        gi.fit_classifier(features, list(labels))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"backend": "gpu"}, "backend .* not 'gpu'"),
        ({"groups": ["slide"] * 5}, "groups .* 6 labels, not 5"),
        ({"features": np.ones((5, 2))}, r"features .* 6 labels, not the shape \(5, 2\)"),
        ({"features": np.array([[0], [1], [np.nan], [3], [4], [5]])}, "finite .* row 2"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    features, labels = make_blobs(6)
    with pytest.raises(gi.InputError, match=message):
        gi.fit_classifier(**{"features": features, "labels": labels, **arguments})


@pytest.mark.parametrize(
    ("parameter", "value"), [("method", "RBF"), ("prefer", "speed"), ("width", 0), ("cost", -1), ("precision", 99)]
)
def test_invalid_setting_is_named(parameter, value):
    with pytest.raises(gi.InputError, match=f"^{parameter} .*not {value!r}"):
        gi.Training(**{parameter: value})


@pytest.mark.parametrize("parameter", ["width", "cost"])
def test_nearest_takes_no_svm_setting(parameter):
    with pytest.raises(gi.InputError, match=f"^{parameter} .* has no effect"):
        gi.Training("nearest", **{parameter: 2})
    features, labels = make_blobs()
    with pytest.warns(UserWarning, match="no effect with method 'nearest'"):
        assert gi.GrainClassifier("nearest", **{parameter: 2}).fit(features, labels).score(features, labels) == 1


def test_precision_with_another_rule_warns():
    with pytest.warns(UserWarning, match="has no effect with prefer 'recall'"):
        assert gi.Training(prefer="recall", precision=0.9).prefer == "recall"


def test_folds_preserve_groups_and_balance_classes():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=900)
    groups = rng.integers(90, size=900)
    folds = assign_grouped_folds(labels, groups, 5)
    assert all(len(set(folds[groups == group])) == 1 for group in set(groups))
    assert all(np.ptp(np.bincount(folds[labels == label])) < 15 for label in range(3))
