"""The SVM solver against scikit-learn, and its cuML path on the emulator."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import pytest
from sklearn.svm import SVC

import gpuinvariants as gi
from gpuinvariants.classify import svm
from gpuinvariants.classify.gram import compute_distances, compute_kernel
from tests.classify.blobs import CLASS_COUNT, make_blobs
from tests.cuda_on_cpu import fake_cuml


def train_and_decide(features, class_indices, queries, *, method, gamma, cost, **options):
    """Train on the backend of `features`, and return the (queries, classes) decision values on the host."""
    costs = np.full(len(features), cost, np.float32)
    solution = svm.train_svm(
        features, class_indices, class_count=CLASS_COUNT, costs=costs, method=method, gamma=gamma, **options
    )
    support_vectors = gi.to_host(features)[0][solution.support_rows]
    gram = compute_kernel(compute_distances(queries, support_vectors, method), method, gamma)
    return gram @ solution.coefficients + solution.intercepts


@pytest.fixture
def cuml(emulator, monkeypatch):
    package = ModuleType("cuml")
    package.__spec__ = ModuleSpec("cuml", None)
    monkeypatch.setitem(sys.modules, "cuml", package)
    monkeypatch.setitem(sys.modules, "cuml.svm", fake_cuml)


def test_rbf_matches_scikit_learn(backend):
    features, class_indices = make_blobs()
    queries, _ = make_blobs(30, seed=1)
    actual = train_and_decide(backend.transfer_array(features), class_indices, queries, method="rbf", gamma=0.1, cost=5)
    expected = [
        SVC(C=5, gamma=0.1).fit(features, class_indices == index).decision_function(queries)
        for index in range(CLASS_COUNT)
    ]
    np.testing.assert_allclose(actual.T, expected, atol=5e-3)


def test_intersection_matches_the_sum_of_minima():
    features, class_indices = make_blobs()
    histograms = abs(features)
    queries = abs(make_blobs(30, seed=1)[0])
    actual = train_and_decide(histograms, class_indices, queries, method="intersection", gamma=0.5, cost=1)
    reference = SVC(kernel=lambda a, b: np.minimum(a[:, None], b).sum(axis=2)).fit(histograms, class_indices == 0)
    np.testing.assert_allclose(actual[:, 0], reference.decision_function(queries), atol=5e-3)


def test_hard_negative_mining_converges_to_the_full_solution():
    features, class_indices = make_blobs(1500, sigma=0.5)
    options = {"method": "rbf", "gamma": 0.1, "cost": 5}
    full = train_and_decide(features, class_indices, features, working_set_size=1500, **options)
    mined = train_and_decide(features, class_indices, features, working_set_size=120, **options)
    np.testing.assert_allclose(full, mined, atol=0.05)


def test_cuml_classifier_matches_the_cpu_classifier_across_backends(cuda, emulator, cuml):
    features, labels = make_blobs()
    queries, _ = make_blobs(30, seed=1)
    settings = gi.Training(width=1, cost=3)
    emulator.counts.clear()
    cuda_classifier = gi.fit_classifier(cuda.transfer_array(features), labels, settings=settings)
    cpu_classifier = gi.fit_classifier(features, labels, settings=settings)
    assert emulator.counts["cuml fits"] == 3
    assert gi.machine_info()["svm_solver"] == "cuML"
    actual = cuda_classifier.predict(queries).decisions
    expected = cpu_classifier.predict(cuda.transfer_array(queries)).decisions
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(("backend_name", "expected_fit_count"), [("cpu", 0), ("cuda", 3)])
def test_backend_name_overrides_the_location_of_the_features(backend_name, expected_fit_count, cuda, emulator, cuml):
    features, labels = make_blobs()
    other_backend_features = cuda.transfer_array(features) if backend_name == "cpu" else features
    emulator.counts.clear()
    gi.fit_classifier(other_backend_features, labels, settings=gi.Training(width=1, cost=3), backend=backend_name)
    assert emulator.counts["cuml fits"] == expected_fit_count


def test_unconverged_cuml_fit_raises(cuda, cuml, monkeypatch):
    monkeypatch.setattr(svm, "_SOLVER_TOLERANCE", 1.5)
    features, labels = make_blobs()
    with pytest.raises(gi.BackendError, match="optimum"):
        gi.fit_classifier(cuda.transfer_array(features), labels)


def test_importing_cuml_leaves_the_memory_pool_in_use(cuda, emulator, cuml):
    features, labels = make_blobs()
    gi.fit_classifier(cuda.transfer_array(features), labels, settings=gi.Training(width=1, cost=3))
    assert emulator.allocator == "pool"


def test_stalled_cuml_solver_falls_back_on_scikit_learn(cuda, cuml, monkeypatch):
    def raise_solver_error(*_):
        raise RuntimeError("SMO error: no progress")

    monkeypatch.setattr(fake_cuml.FakeSVC, "fit", raise_solver_error)
    features, labels = make_blobs()
    settings = gi.Training(width=1, cost=3)
    actual = gi.fit_classifier(cuda.transfer_array(features), labels, settings=settings).predict(features).decisions
    expected = gi.fit_classifier(features, labels, settings=settings).predict(features).decisions
    np.testing.assert_allclose(actual, expected, atol=1e-3)
