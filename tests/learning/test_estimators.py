"""`Invariants` and `GrainClassifier` inside scikit-learn."""

import pickle

import numpy as np
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuinvariants as gi

TAXA = ("Ambrosia", "Corylus", "Artemisia")
EXPECTED_FAILURES = {
    "check_methods_subset_invariance": "float32 decisions differ by 1e-6 with the size of the matrix product"
}


@pytest.fixture(scope="module")
def files(grains):
    return [path for taxon in TAXA for path in sorted((grains / taxon).iterdir())[:9]]


@pytest.fixture(scope="module")
def planes(files):
    return [gi.read(path, backend="cpu").grey[10] for path in files]


@pytest.fixture(scope="module")
def labels(files):
    return [path.parent.name for path in files]


@pytest.mark.parametrize("classifier", [gi.GrainClassifier(), KNeighborsClassifier(1)], ids=["grain", "neighbour"])
def test_pipeline_cross_validates(classifier, planes, labels):
    assert cross_val_score(make_pipeline(gi.Invariants(), classifier), planes, labels, cv=3).min() == 1


def test_unweighted_features_of_files_and_volumes_equal_describe_files(files):
    paths = files[:3]
    expected, _, _ = gi.describe_files(paths, mode="transmitted")
    transformer = gi.Invariants(mode="transmitted", weighted=False)
    for images in (paths, [gi.read(path) for path in paths]):
        np.testing.assert_array_equal(transformer.fit_transform(images), expected)


def test_unpickled_pipeline_predicts_rejects_and_checks_the_unit(files, planes, labels):
    original = make_pipeline(gi.Invariants(), gi.GrainClassifier()).fit(planes, labels)
    pipeline = pickle.loads(pickle.dumps(original))
    rgb_image = np.dstack([planes[0]] * 3)
    assert pipeline.predict([rgb_image]).tolist() == ["Ambrosia"]
    transformer, classifier = pipeline
    assert classifier.accepts(transformer.transform([planes[0], np.eye(50)])).tolist() == [True, False]
    with pytest.raises(gi.InputError, match="pixels"):
        pipeline.predict(files[:1])


@parametrize_with_checks([gi.GrainClassifier(width=1, cost=10)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)
