"""Benchmarks on single grains: descriptors, the classifier and SACO, each beside its peer."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.linear_model import Lasso
from sklearn.svm import SVC

import gpuinvariants as gi
from benchmarks.references import make_read_baseline, make_scan_baseline
from gpuinvariants import saco
from gpuinvariants.execution.workers import get_worker_count
from tests.compare import compute_relative_error

# The rows of the results table.
DESCRIPTOR_TASK = "The default descriptor, file to features, a grain"
FIT_TASK = "SVM training, 300 × 87,304"
PREDICT_TASK = "SVM prediction, 100 × 87,304"
COVERAGE_TASK = "Facility location, 600 of 10,000"
SELECTION_TASK = "All five terms, 600 of 10,000"
CODING_TASK = "Coding by 300 exemplars, a patch"

NETWORK_KINDS = ("hybrid", "saco")
TRAINING_ROWS = slice(300)
TEST_ROWS = slice(300, None)
CODING_GRAIN_COUNT = 16
PATCHES_PER_GRAIN = 64
LASSO_PATCHES_PER_GRAIN = 8
ATOM_COUNT = 300
PATCH_DIMENSION = 512


@pytest.fixture(scope="module")
def crop_files(data_directory, is_small_run):
    return sorted((data_directory / "crops/pollen13k").glob("*/*"))[:: 1000 if is_small_run else 9]


@pytest.mark.parametrize("kind", ["misp", "misp-thesis", "two-point", "three-point", "co-occurrence", *NETWORK_KINDS])
def test_features(kind, backend, time_workload, crop_files):
    files = crop_files
    descriptor = kind
    if kind in NETWORK_KINDS:
        pytest.importorskip("timm")
        files = crop_files[:64]
        training_files = files[:32]
        labels = np.arange(len(training_files)) % 2
        descriptor = gi.Invariants(kind, backend="cpu").fit(training_files, labels).descriptor_
    expected, _, _ = gi.describe_files(files[:1], kind=descriptor, backend="cpu")
    time_workload(
        DESCRIPTOR_TASK if kind == "misp" else f"`--kind {kind}`, a grain",
        lambda: gi.describe_files(files, kind=descriptor, backend=backend.name)[0],
        lambda actual: compute_relative_error(actual[:1], expected) < 1e-2,
        reference=make_read_baseline(*files),
        each=len(files),
        rounds=1 if kind in NETWORK_KINDS else 3,
    )


def test_resnet(time_workload, is_small_run):
    timm = pytest.importorskip("timm")
    torch = pytest.importorskip("torch")
    torch.set_num_threads(get_worker_count(None))
    network = timm.create_model("resnet50").eval()
    batch = torch.rand(1 if is_small_run else 8, 3, 224, 224)

    @torch.inference_mode()
    def run_network():
        return network(batch)

    time_workload(
        DESCRIPTOR_TASK,
        run_network,
        lambda logits: logits.isfinite().all(),
        peer="ResNet-50 at 224 px",
        each=len(batch),
    )


@pytest.fixture(scope="module")
def svm_dataset(is_small_run):
    """Features and labels of six classes, with as many features as the thesis's preset."""
    rng = np.random.default_rng(0)
    feature_count = 500 if is_small_run else 87_304
    class_indices = np.arange(400) % 6
    class_means = rng.normal(size=(6, feature_count)) * 3 / feature_count**0.25
    features = class_means[class_indices] + rng.normal(size=(400, feature_count))
    return features.astype(np.float32), class_indices.astype(str)


def benchmark_classifier(time_workload, task, fit, predict, expected_labels, **options):
    """Time `fit()` or `predict(classifier)`, according to `task`."""

    def check_labels(actual_labels):
        return (actual_labels == expected_labels).all()

    if task == FIT_TASK:
        time_workload(task, fit, lambda classifier: check_labels(predict(classifier)), **options)
    else:
        classifier = fit()
        time_workload(task, lambda: predict(classifier), check_labels, **options)


@pytest.mark.parametrize("task", [FIT_TASK, PREDICT_TASK], ids=["fit", "predict"])
def test_svm(task, backend, time_workload, svm_dataset):
    host_features, labels = svm_dataset
    features = backend.transfer_array(host_features)
    settings = gi.Training(width=1, cost=10)
    benchmark_classifier(
        time_workload,
        task,
        fit=lambda: gi.fit_classifier(features[TRAINING_ROWS], labels[TRAINING_ROWS], settings=settings),
        predict=lambda classifier: classifier.predict(features[TEST_ROWS]).best_label,
        expected_labels=labels[TEST_ROWS],
    )


@pytest.mark.parametrize("task", [FIT_TASK, PREDICT_TASK], ids=["fit", "predict"])
def test_scikit_learn_svm(task, time_workload, svm_dataset):
    features, labels = svm_dataset
    benchmark_classifier(
        time_workload,
        task,
        fit=lambda: SVC(C=10).fit(features[TRAINING_ROWS], labels[TRAINING_ROWS]),
        predict=lambda classifier: classifier.predict(features[TEST_ROWS]),
        expected_labels=labels[TEST_ROWS],
        peer="scikit-learn `SVC`",
        rounds=1,
    )


class SelectionProblem(NamedTuple):
    similarity: np.ndarray
    labels: np.ndarray
    positions: np.ndarray
    exemplar_count: int

    def compute_coverage(self, selected_rows):
        return self.similarity[selected_rows].max(axis=0).sum()


@pytest.fixture(scope="module")
def selection_problem(is_small_run):
    rng = np.random.default_rng(0)
    candidate_count = 200 if is_small_run else 10_000
    clusters = rng.integers(200, size=candidate_count)
    points = rng.normal(size=(200, 32))[clusters] + 0.7 * rng.normal(size=(candidate_count, 32))
    squared_distances = cdist(points, points, "sqeuclidean").astype(np.float32)
    return SelectionProblem(
        similarity=np.exp(squared_distances * (-3 / squared_distances.mean())),
        labels=clusters % 3,
        positions=rng.integers(10, size=(candidate_count, 2)),
        exemplar_count=12 if is_small_run else 600,
    )


@pytest.mark.parametrize("term_count", [1, 5])
def test_selection(term_count, backend, time_workload, selection_problem):
    problem = selection_problem
    similarity = backend.transfer_array(problem.similarity)
    extra_arguments = (problem.labels, problem.positions) if term_count == 5 else ()
    baseline_coverage = problem.compute_coverage(slice(problem.exemplar_count))
    time_workload(
        COVERAGE_TASK if term_count == 1 else SELECTION_TASK,
        lambda: saco.select_exemplars(similarity, problem.exemplar_count, *extra_arguments),
        lambda rows: problem.compute_coverage(rows) > baseline_coverage,
        reference=make_scan_baseline(problem.similarity) if backend.name == "cpu" else None,
        rounds=2,
    )


def test_apricot(time_workload, selection_problem):
    apricot = pytest.importorskip("apricot")
    problem = selection_problem
    similarity = problem.similarity.astype(float)
    expected_coverage = problem.compute_coverage(saco.select_exemplars(problem.similarity, problem.exemplar_count))

    def select_rows():
        selector = apricot.FacilityLocationSelection(problem.exemplar_count, "precomputed", optimizer="lazy")
        return selector.fit(similarity).ranking

    time_workload(
        COVERAGE_TASK,
        select_rows,
        lambda rows: problem.compute_coverage(rows) == pytest.approx(expected_coverage, rel=1e-5),
        peer="apricot",
        rounds=1,
    )


@pytest.fixture(scope="module")
def coding_problem():
    """A coder, patches that are sparse combinations of its atoms, and their true codes."""
    rng = np.random.default_rng(0)
    atoms = rng.normal(size=(ATOM_COUNT, PATCH_DIMENSION)) / PATCH_DIMENSION**0.5
    code_shape = (CODING_GRAIN_COUNT, PATCHES_PER_GRAIN, ATOM_COUNT)
    true_codes = rng.normal(size=code_shape) * (rng.random(code_shape) < 0.03)
    atom_positions = rng.uniform(-1, 1, (ATOM_COUNT, 2))
    patch_positions = rng.uniform(-1, 1, (PATCHES_PER_GRAIN, 2))
    coder = saco.Coder(atoms, atom_positions, patch_positions, variant=1, sparsity=0.01, ridge=0)
    return coder, (true_codes @ atoms).astype(np.float32), true_codes


def test_coding(backend, time_workload, coding_problem):
    coder, host_patches, true_codes = coding_problem
    patches = backend.transfer_array(host_patches)
    time_workload(
        CODING_TASK,
        lambda: coder.codes(patches),
        lambda codes: compute_relative_error(codes, true_codes) < 0.05,
        each=CODING_GRAIN_COUNT * PATCHES_PER_GRAIN,
    )


def test_lasso(time_workload, coding_problem):
    coder, patches, true_codes = coding_problem

    def solve_codes():
        solver = Lasso(coder.sparsity / PATCH_DIMENSION, fit_intercept=False, precompute=True)
        codes = []
        for patch_index, weights in enumerate(coder.weights[:LASSO_PATCHES_PER_GRAIN]):
            # Dividing the atoms by their weights turns the weighted L1 penalty into Lasso's uniform one.
            solver.fit(coder.atoms.T / weights, patches[:, patch_index].T)
            codes.append(solver.coef_ / weights)
        return np.stack(codes, axis=1)

    time_workload(
        CODING_TASK,
        solve_codes,
        lambda codes: compute_relative_error(codes, true_codes[:, :LASSO_PATCHES_PER_GRAIN]) < 0.05,
        peer="scikit-learn `Lasso`",
        each=CODING_GRAIN_COUNT * LASSO_PATCHES_PER_GRAIN,
    )
