"""The confusion counts that training measures on held-out folds."""

import numpy as np

import gpuinvariants as gi
from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.training import fit_validated_classifier
from gpuinvariants.classify.validation import count_confusions
from tests.classify.blobs import make_blobs


def test_other_labels_are_counted_in_the_last_column():
    counts = count_confusions("ab", np.array(list("aaab")), np.array(["a", "b", "unknown", "b"]))
    assert counts.tolist() == [[1, 1, 1], [0, 1, 0]]


def test_held_out_rates_match_those_of_new_data():
    features, labels = make_blobs(900)
    queries, true_labels = make_blobs(3000, seed=1)
    classifier, held_out = fit_validated_classifier(
        features, labels, None, blocks=None, settings=gi.Training(), backend=choose_backend("cpu")
    )
    actual = count_confusions(classifier.classes, labels[held_out.rows].astype(str), held_out.label)
    expected = count_confusions(classifier.classes, true_labels.astype(str), classifier.predict(queries).label)
    assert expected[:, -1].sum() > 0
    np.testing.assert_allclose(actual / 300, expected / 1000, atol=0.06)
