"""SACO-I and SACO-II against scikit-learn's exact lasso."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Lasso

from gpuinvariants import saco
from tests.compare import compute_relative_error

RNG = np.random.default_rng(0)
POSITIONS = RNG.uniform(-1, 1, (12, 2))
GRID = RNG.uniform(-1, 1, (4, 2))
PATCHES = RNG.normal(size=(3, 4, 200))


def solve_lasso(coder, patch, patch_index):
    """Return the exact codes of eq. 8 or 9, with a factor of 1/2 on each squared term."""
    weights = coder.weights[patch_index]
    if coder.variant == 1:
        design = coder.atoms.T / weights
        target = patch
        scale = weights
    else:
        design = np.vstack([coder.atoms.T, np.diag(np.sqrt(coder.locality) * weights)])
        target = np.append(patch, np.zeros(len(coder.atoms)))
        scale = 1
    return Lasso(coder.sparsity / len(target), fit_intercept=False, tol=1e-10).fit(design, target).coef_ / scale


def compute_exact_codes(coder):
    return np.array([[solve_lasso(coder, patch, index) for index, patch in enumerate(grain)] for grain in PATCHES])


def test_codes_equal_the_lasso_for_orthonormal_atoms(backend):
    atoms = np.linalg.qr(RNG.normal(size=(200, 12)))[0].T
    coder = saco.Coder(atoms, POSITIONS, GRID, variant=1, sparsity=0.6, ridge=0)
    expected = compute_exact_codes(coder)
    assert 0.2 < np.mean(expected == 0) < 0.8
    assert compute_relative_error(coder.codes(backend.transfer_array(PATCHES)), expected) < 1e-5


@pytest.mark.parametrize("variant", [1, 2])
def test_codes_approximate_the_lasso_for_random_atoms(variant, backend):
    atoms = RNG.normal(size=(12, 200)) / np.sqrt(200)
    coder = saco.Coder(atoms, POSITIONS, GRID, variant, sparsity=0.2, locality=0.2, ridge=0)
    assert compute_relative_error(coder.codes(backend.transfer_array(PATCHES)), compute_exact_codes(coder)) < 0.1
    dense_coder = replace(coder, sparsity=1e-9)
    assert compute_relative_error(dense_coder.codes(PATCHES), compute_exact_codes(dense_coder)) < 1e-4
