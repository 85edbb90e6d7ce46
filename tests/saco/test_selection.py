"""Exemplar selection against a direct evaluation of its objective."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import entr

import gpuinvariants as gi
from gpuinvariants.saco import Objective, select_exemplars, similarity_graph


class Problem(NamedTuple):
    similarity: np.ndarray
    labels: np.ndarray
    positions: np.ndarray


def create_problem(seed, candidate_count):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=candidate_count)
    points = rng.normal(size=(candidate_count, 2)) + labels[:, None]
    similarity = np.exp(-cdist(points, points, "sqeuclidean")).astype("f4")
    return Problem(similarity, labels, rng.random((candidate_count, 2)))


def solve_problem(problem, count, **options):
    return select_exemplars(problem.similarity, count, problem.labels, problem.positions, **options)


def evaluate_objective(exemplars, problem):
    """Evaluate eq. 6 with the default weights."""
    similarity, labels, positions = problem
    weights = Objective()
    assignments = similarity[exemplars].argmax(axis=0)
    squared_distances = cdist(positions, positions, "sqeuclidean")
    proximity = np.exp(-squared_distances[exemplars] / (0.05 * squared_distances.mean()))
    class_counts = np.array([np.bincount(labels[assignments == index], minlength=3) for index in range(len(exemplars))])
    return (
        similarity[exemplars].max(axis=0).sum(dtype=float)
        + weights.spread * proximity.max(axis=0).sum()
        + weights.purity * class_counts.max(axis=1).sum()
        + weights.balance * len(labels) * np.log1p(np.bincount(labels[exemplars])).sum()
        + weights.compactness * len(labels) * entr(class_counts.sum(axis=1) / len(labels)).sum()
    )


@given(seed=st.integers(0, 10**6))
def test_plain_greedy_maximizes_the_objective_at_each_step(seed):
    problem = create_problem(seed, 30)
    exemplars = solve_problem(problem, 6, lazy=False).tolist()
    for step in range(6):
        previous = exemplars[:step]
        expected = max(evaluate_objective([*previous, row], problem) for row in range(30) if row not in previous)
        assert evaluate_objective(exemplars[: step + 1], problem) == pytest.approx(expected, 1e-6)


@given(seed=st.integers(0, 10**6))
def test_lazy_equals_plain_greedy_for_the_submodular_terms(seed):
    problem = create_problem(seed, 200)
    objective = Objective(purity=0, compactness=0)
    expected = solve_problem(problem, 40, objective=objective, lazy=False)
    np.testing.assert_array_equal(solve_problem(problem, 40, objective=objective, lazy=True), expected)


def test_lazy_approximates_plain_greedy_for_all_terms():
    ratios = []
    for seed in range(10):
        problem = create_problem(seed, 300)
        lazy_score = evaluate_objective(solve_problem(problem, 30, lazy=True), problem)
        plain_score = evaluate_objective(solve_problem(problem, 30, lazy=False), problem)
        ratios.append(lazy_score / plain_score)
    print(f"lazy / plain: {min(ratios):.4f} to {max(ratios):.4f}")
    assert min(ratios) > 0.98


def test_complete_graph_equals_its_matrix(backend):
    points = np.random.default_rng(0).normal(size=(70, 5))
    labels = points[:, 0] > 0
    squared_distances = cdist(points, points, "sqeuclidean")
    expected = select_exemplars(np.exp(-squared_distances / squared_distances.mean()), 9, labels)
    graph = similarity_graph(backend.transfer_array(points), neighbours=70)
    np.testing.assert_array_equal(select_exemplars(graph, 9, labels), expected)


def test_graph_links_the_nearest_rows():
    points = np.random.default_rng(1).normal(size=(200, 4)) + 1000
    expected = np.sort(cdist(points, points).argsort(axis=1)[:, :7])
    np.testing.assert_array_equal(np.sort(similarity_graph(points, neighbours=7).neighbours), expected)


def test_memory_is_not_quadratic():
    points = np.random.default_rng(2).normal(size=(20_000, 8)).astype("f4")
    tracemalloc.start()
    select_exemplars(similarity_graph(points), 20, labels=points[:, 0] > 0, positions=points[:, 1:3])
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 200e6  # the dense matrix would take 1,600 MB


def test_identical_candidates_are_each_selected_once():
    assert sorted(select_exemplars(np.ones((5, 5)), 5, [0, 0, 1, 1, 1])) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("similarity", "count", "message"),
    [(np.ones((5, 5)), 6, "count must"), (np.full((5, 5), np.nan), 2, "finite"), (np.ones((5, 4)), 2, "square")],
)
def test_invalid_arguments_are_refused(similarity, count, message):
    with pytest.raises(gi.InputError, match=message):
        select_exemplars(similarity, count)
