"""One-vs-rest support vector machines that share one Gram matrix."""

import importlib.util
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, get_backend, to_host
from gpuinvariants.classify.gram import compute_distances, compute_kernel
from gpuinvariants.classify.settings import Method
from gpuinvariants.errors import BackendError, InputError
from gpuinvariants.types import FloatArray, IntArray

DEFAULT_WORKING_SET_SIZE = 10_000
MAX_WORKING_SET_SIZE = 30_000  # 11 GB of Gram matrices on the CPU; cuML's limit is 46,340

_SOLVER_TOLERANCE = 1e-3
_MARGIN_TOLERANCE = 0.02  # a larger margin violation marks a solution as not optimal, or a grain as a hard example
# A dual coefficient counts as at its bound outside this range, in units of the grain's cost.
_MIN_FREE_COEFFICIENT = 1e-6
_MAX_FREE_COEFFICIENT = 0.999
_MARGIN_BATCH_SIZE = 2048


class SvmSolution(NamedTuple):
    """Host arrays. The decision values are `kernel(queries, features[support_rows]) @ coefficients + intercepts`."""

    support_rows: IntArray
    coefficients: FloatArray
    intercepts: FloatArray


def get_solver_name(backend: Backend) -> Literal["cuML", "scikit-learn"]:
    """Return the library that solves the SVM for this backend."""
    return "cuML" if backend.name == "cuda" and importlib.util.find_spec("cuml") else "scikit-learn"


def compute_class_costs(class_indices: IntArray, cost: float) -> FloatArray:
    """Return each grain's C: `cost` times the square root of the mean class size over the size of the grain's class."""
    class_sizes = np.bincount(class_indices)
    mean_size = class_sizes[class_sizes > 0].mean()
    costs: FloatArray = (cost * np.sqrt(mean_size / class_sizes[class_indices])).astype(np.float32)
    return costs


def _encode_targets(class_indices: IntArray, class_count: int) -> FloatArray:
    """Return (n, classes): 1 for a grain's class, and -1 for the others."""
    return np.where(class_indices[:, None] == np.arange(class_count), np.float32(1), np.float32(-1))


def _fit_cuml_svc(gram: FloatArray, targets: FloatArray, costs: FloatArray) -> Any:
    backend = get_backend(gram)
    # Importing cuML replaces CuPy's pooled allocator with RMM's, which has no pool.
    allocator = backend.xp.cuda.get_allocator()
    from cuml.svm import SVC

    backend.xp.cuda.set_allocator(allocator)
    svc = SVC(C=1.0, kernel="precomputed", gamma=1.0, tol=_SOLVER_TOLERANCE, output_type="cupy")
    # cuML takes column-major input, and the Gram matrix is symmetric.
    try:
        svc.fit(gram.T, backend.transfer_array(targets), backend.transfer_array(costs))
    except RuntimeError:
        # In float32, cuML's solver can stop making progress before it converges. scikit-learn's works in float64.
        return _fit_sklearn_svc(to_host(gram)[0].astype(np.float64), targets, costs)
    return svc


def _fit_sklearn_svc(gram: FloatArray, targets: FloatArray, costs: FloatArray) -> Any:
    from sklearn import config_context
    from sklearn.svm import SVC

    with config_context(assume_finite=True, skip_parameter_validation=True):
        return SVC(C=1.0, kernel="precomputed", tol=_SOLVER_TOLERANCE).fit(gram, targets, costs)


def _check_optimality(
    gram: FloatArray, targets: FloatArray, costs: FloatArray, coefficients: FloatArray, intercepts: FloatArray
) -> None:
    """Check the Karush-Kuhn-Tucker conditions, because cuML reports success whether or not it has converged."""
    (products,) = to_host(gram @ get_backend(gram).transfer_array(coefficients))
    margins = targets * (products + intercepts)
    relative_coefficients = np.abs(coefficients) / costs[:, None]
    satisfies_lower_bound = (margins > 1 - _MARGIN_TOLERANCE) | (relative_coefficients > _MAX_FREE_COEFFICIENT)
    satisfies_upper_bound = (margins < 1 + _MARGIN_TOLERANCE) | (relative_coefficients < _MIN_FREE_COEFFICIENT)
    if not (satisfies_lower_bound & satisfies_upper_bound).all():
        raise BackendError('cuML did not reach the SVM\'s optimum. Train with backend="cpu" (--backend cpu).')


def solve_one_vs_rest(
    gram: FloatArray, class_indices: IntArray, class_count: int, costs: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients (n, classes) and the intercepts (classes,) on the host.

    `class_indices` and `costs` (each grain's C) are host arrays. The decision values are
    `gram @ coefficients + intercepts`, which is -1 for a class without grains.
    """
    coefficients = np.zeros((len(class_indices), class_count), np.float32)
    intercepts = np.full(class_count, -1, np.float32)
    targets = _encode_targets(class_indices, class_count)
    uses_cuml = get_solver_name(get_backend(gram)) == "cuML"
    fit_svc = _fit_cuml_svc if uses_cuml else _fit_sklearn_svc
    solver_gram = gram if uses_cuml else to_host(gram)[0].astype(np.float64)
    for class_index in np.unique(class_indices):
        if (targets[:, class_index] > 0).all():
            intercepts[class_index] = 1
        elif class_count == 2 and class_index == 1:
            # With two classes, the second SVM is the negative of the first.
            coefficients[:, 1] = -coefficients[:, 0]
            intercepts[1] = -intercepts[0]
        else:
            svc = fit_svc(solver_gram, targets[:, class_index], costs)
            support_rows, dual_coefficients, intercept = to_host(svc.support_, svc.dual_coef_, svc.intercept_)
            coefficients[support_rows, class_index] = dual_coefficients[0]
            intercepts[class_index] = intercept.item()
    if uses_cuml:
        _check_optimality(gram, targets, costs, coefficients, intercepts)
    return coefficients, intercepts


def _select_initial_rows(class_indices: IntArray, class_count: int, row_count: int) -> IntArray:
    """Draw `row_count` rows from the classes in round-robin order, so that rare classes are included in full."""
    rng = np.random.default_rng(0)
    rank_in_class = np.empty(len(class_indices))
    for class_index in range(class_count):
        is_member = class_indices == class_index
        rank_in_class[is_member] = rng.permutation(np.count_nonzero(is_member))
    return np.sort(np.argsort(rank_in_class, kind="stable")[:row_count])


def _compute_min_margins(
    features: FloatArray, class_indices: IntArray, rows: IntArray, solution: SvmSolution, method: Method, gamma: float
) -> FloatArray:
    """Return each grain's smallest margin among the SVMs if it is in `rows`, and otherwise 1."""
    backend = get_backend(features)
    support_vectors = features[backend.transfer_array(solution.support_rows)]
    coefficients = backend.transfer_array(solution.coefficients)
    margins = np.ones(len(class_indices))
    for batch_rows in np.array_split(rows, math.ceil(len(rows) / _MARGIN_BATCH_SIZE)):
        queries = features[backend.transfer_array(batch_rows)]
        gram = compute_kernel(compute_distances(queries, support_vectors, method), method, gamma)
        decisions = to_host(gram @ coefficients)[0] + solution.intercepts
        targets = _encode_targets(class_indices[batch_rows], len(solution.intercepts))
        margins[batch_rows] = (targets * decisions).min(axis=1)
    return margins


def train_svm(
    features: FloatArray,
    class_indices: IntArray,
    *,
    class_count: int,
    costs: FloatArray,
    method: Method,
    gamma: float,
    working_set_size: int = DEFAULT_WORKING_SET_SIZE,
) -> SvmSolution:
    """Train one SVM per class on scaled `features`, which may be on either backend.

    Up to `working_set_size` grains are solved at once. With more, the SVMs are trained on a subset, the grains that
    violate a margin are added, and this repeats until none does. That is the hard-negative mining of thesis 10.4.2,
    continued to the solution for all grains. Memory then grows with the support vectors, not with the grains.
    """
    backend = get_backend(features)
    grain_count = len(class_indices)
    increment = working_set_size // 2
    initial_size = working_set_size if grain_count <= working_set_size else increment
    working_rows = _select_initial_rows(class_indices, class_count, initial_size)
    is_hard_example = np.zeros(grain_count, bool)
    while True:
        if len(working_rows) > MAX_WORKING_SET_SIZE:
            raise InputError(
                f"These classes need more than {MAX_WORKING_SET_SIZE} support vectors. Train on fewer grains, "
                "or check the labels: so many arise when classes overlap."
            )
        vectors = features if len(working_rows) == grain_count else features[backend.transfer_array(working_rows)]
        gram = compute_kernel(compute_distances(vectors, vectors, method), method, gamma)
        coefficients, intercepts = solve_one_vs_rest(
            gram, class_indices[working_rows], class_count, costs[working_rows]
        )
        del gram
        is_support = coefficients.any(axis=1)
        solution = SvmSolution(working_rows[is_support], coefficients[is_support], intercepts)

        other_rows = np.setdiff1d(np.arange(grain_count), working_rows)
        if not len(other_rows):
            return solution
        margins = _compute_min_margins(features, class_indices, other_rows, solution, method, gamma)
        violation_count = int(np.count_nonzero(margins < 1 - _MARGIN_TOLERANCE))
        if not violation_count:
            return solution
        # A hard example stays in the working set, which guarantees termination.
        is_hard_example[np.argsort(margins, kind="stable")[: min(violation_count, increment)]] = True
        working_rows = np.union1d(solution.support_rows, np.flatnonzero(is_hard_example))
