import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import gpuinvariants as gi
from tests.compare import compute_relative_error

BANDS = 7
SPHERES = [gi.Sphere.lebedev(194), gi.Sphere.gauss(9)]


def convert_to_pyshtools(rows):
    """Rearrange our rows into pyshtools's array of (cosine or sine, degree, order)."""
    table = np.zeros((2, BANDS, BANDS))
    for degree in range(BANDS):
        for order in range(-degree, degree + 1):
            table[int(order < 0), degree, abs(order)] = rows[degree**2 + degree + order]
    return table


def test_harmonics_match_pyshtools():
    pyshtools = pytest.importorskip("pyshtools")
    for z, y, x in Rotation.random(5, rng=0).apply([1, 0, 0]):
        expected = pyshtools.expand.spharm(BANDS - 1, np.arccos(z), np.arctan2(y, x), degrees=False)
        np.testing.assert_allclose(
            convert_to_pyshtools(gi.real_harmonics([[z, y, x]], BANDS)[:, 0]), expected, atol=1e-12
        )


@pytest.mark.parametrize("sphere", SPHERES, ids=["lebedev", "gauss"])
def test_band_products_match_pyshtools_cross_spectrum(sphere, backend):
    pyshtools = pytest.importorskip("pyshtools")
    tables = [convert_to_pyshtools(rows) for rows in np.random.default_rng(0).normal(size=(2, BANDS**2))]
    z, y, x = sphere.directions.T
    coordinates = np.degrees([np.arcsin(z), np.arctan2(y, x)])
    first, second = (backend.transfer_array(pyshtools.expand.MakeGridPoint(table, *coordinates)) for table in tables)
    expected = pyshtools.spectralanalysis.cross_spectrum(*tables)
    assert compute_relative_error(sphere.band_products(first, BANDS, second), expected) < 1e-5


@pytest.mark.parametrize("sphere", SPHERES, ids=["lebedev", "gauss"])
def test_band_products_are_rotation_invariant(sphere):
    rows = np.random.default_rng(1).normal(size=(3, BANDS**2))
    original, rotated = (
        rows @ gi.real_harmonics(rotation.apply(sphere.directions), BANDS) for rotation in Rotation.random(2, rng=2)
    )
    assert compute_relative_error(sphere.band_products(rotated, BANDS), sphere.band_products(original, BANDS)) < 1e-5
    np.testing.assert_allclose(
        sphere.band_products(original, BANDS).sum(axis=1), original**2 @ sphere.weights, rtol=1e-5
    )
