"""Quadrature points on the unit sphere, and real spherical harmonics on them.

Harmonics have a mean square of 1 and no Condon-Shortley phase. Degree l and order m have row l² + l + m, where
m < 0 is the sine. Directions are (z, y, x), colatitudes run from the z axis, and longitudes from x towards y.
"""

import functools
import math
from dataclasses import dataclass
from typing import override

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.types import Array, FloatArray, IntArray

_LEBEDEV_ORDER_BY_RAY_COUNT = {50: 11, 86: 15, 194: 23, 302: 29, 590: 41, 1202: 59, 2030: 77, 5810: 131}


def _list_degrees_and_orders(bands: int) -> tuple[IntArray, IntArray]:
    """Return the degree l and the order m of each of the bands² rows."""
    degrees = np.repeat(np.arange(bands), 2 * np.arange(bands) + 1)
    return degrees, np.arange(bands**2) - degrees * (degrees + 1)


def real_harmonics(directions: Array, bands: int) -> FloatArray:
    """Evaluate the real spherical harmonics, normalised as pyshtools does by default.

    Parameters
    ----------
    directions : array of shape (n, 3)
        Host vectors (z, y, x) of any length.
    bands : int
        The number of degrees: 0 to `bands` - 1.

    Returns
    -------
    array of shape (bands², n)
        Degree l and order m have row l² + l + m, where m < 0 is the sine. Each harmonic has a mean square of 1 and
        no Condon-Shortley phase.

    Examples
    --------
    >>> gi.real_harmonics(np.array([[1, 0, 0]]), bands=2)[[0, 2], 0].round(3)
    array([1.   , 1.732])
    """
    from scipy.special import sph_legendre_p_all

    if bands < 1:
        raise InputError(f"bands must be at least 1, not {bands}.")
    z, y, x = np.asarray(directions, float).T
    degrees, orders = _list_degrees_and_orders(bands)
    colatitudes = np.arctan2(np.hypot(y, x), z)
    legendre = sph_legendre_p_all(bands - 1, bands - 1, colatitudes)[0][degrees, np.abs(orders)]
    phases = np.abs(orders)[:, None] * np.arctan2(y, x)
    # SciPy's functions have an integral of 1 and include the Condon-Shortley phase.
    normalisation = np.sqrt(4 * np.pi * np.where(orders, 2, 1)) * (-1.0) ** orders
    azimuthal = np.where(orders[:, None] < 0, np.sin(phases), np.cos(phases))
    harmonics: FloatArray = normalisation[:, None] * legendre * azimuthal
    return harmonics


@dataclass(frozen=True, eq=False)
class Sphere:
    """A quadrature rule on the unit sphere, with spherical-harmonic transforms. Create one with `lebedev` or `gauss`.

    Parameters
    ----------
    directions : array of shape (rays, 3)
        The unit vector (z, y, x) of each ray, on the host.
    weights : array of shape (rays,)
        The quadrature weights, which sum to 1.
    bands : int
        The rule averages the product of any two harmonics of degree below `bands` exactly.

    Examples
    --------
    >>> sphere = gi.Sphere.lebedev(86)
    >>> z = sphere.directions[:, 0]
    >>> sphere.band_products(1 + z, bands=3).round(3)
    array([1.   , 0.333, 0.   ], dtype=float32)
    """

    directions: FloatArray
    weights: FloatArray
    bands: int

    @staticmethod
    @functools.cache
    def lebedev(rays: int) -> Sphere:
        """Return evenly spread rays that every quarter turn and reflection of the axes maps onto themselves.

        Parameters
        ----------
        rays : {50, 86, 194, 302, 590, 1202, 2030, 5810}
            The number of rays.

        Returns
        -------
        Sphere
            The Lebedev rule.
        """
        from scipy.integrate import lebedev_rule

        order = _LEBEDEV_ORDER_BY_RAY_COUNT[validate_choice(rays, _LEBEDEV_ORDER_BY_RAY_COUNT, "rays")]
        points, weights = lebedev_rule(order)
        return Sphere(directions=points.T, weights=weights / weights.sum(), bands=(order + 1) // 2)

    @staticmethod
    @functools.cache
    def gauss(rows: int) -> Sphere:
        """Return a Gauss-Legendre grid, whose transform is faster for many bands.

        Parameters
        ----------
        rows : int
            The number of colatitudes, north first. Each has 2 × `rows` equally spaced longitudes from 0.

        Returns
        -------
        Sphere
            With 2 × rows² rays and `rows` bands.
        """
        if rows < 1:
            raise InputError(f"rows must be at least 1, not {rows}.")
        nodes, row_weights = np.polynomial.legendre.leggauss(rows)
        z = np.repeat(-nodes, 2 * rows)
        longitudes = np.tile(np.arange(2 * rows) * np.pi / rows, rows)
        axis_distances = np.sqrt(1 - z * z)
        directions = np.stack([z, axis_distances * np.sin(longitudes), axis_distances * np.cos(longitudes)], axis=1)
        return _GaussSphere(directions=directions, weights=np.repeat(row_weights / (4 * rows), 2 * rows), bands=rows)

    def get_unit_vectors(self, like: Array) -> FloatArray:
        """Return the directions on a backend.

        Parameters
        ----------
        like : array
            Any array on that backend.

        Returns
        -------
        array of shape (3, rays)
            The transpose of `directions`, as float32.
        """
        return get_backend(like).get_constant(_build_directions, self).T

    def get_weights(self, like: Array) -> FloatArray:
        """Return the quadrature weights on a backend.

        Parameters
        ----------
        like : array
            Any array on that backend.

        Returns
        -------
        array of shape (rays,)
            `weights` as float32.
        """
        return get_backend(like).get_constant(_build_weights, self)

    def coefficients(self, shells: Array, bands: int) -> FloatArray:
        """Expand functions on the sphere in real harmonics.

        Parameters
        ----------
        shells : array of shape (..., rays)
            Each function's values at `directions`, on either backend.
        bands : int
            The number of degrees, at most the sphere's `bands`.

        Returns
        -------
        array of shape (bands², ...)
            The coefficients as float32, in the order of `real_harmonics`.
        """
        ray_count = len(self.weights)
        if shells.shape[-1] != ray_count:
            raise InputError(f"shells must have the shape (..., {ray_count}) for this sphere, not {shells.shape}.")
        if not 0 < bands <= self.bands:
            raise InputError(f"bands must be from 1 to {self.bands} for this sphere, not {bands}.")
        rows = shells.reshape(-1, ray_count).astype(np.float32, copy=False)
        return self._transform(rows, bands).reshape((bands**2, *shells.shape[:-1]))

    def _transform(self, shells: FloatArray, bands: int) -> FloatArray:
        """Return the coefficients (bands², n) of `shells` (n, rays)."""
        coefficients: FloatArray = get_backend(shells).get_constant(_build_analysis_matrix, self, bands) @ shells.T
        return coefficients

    def band_products(self, shells: Array, bands: int, others: Array | None = None) -> FloatArray:
        """Compute rotation invariants: per degree, the sum over all orders of the products of two coefficients.

        Parameters
        ----------
        shells : array of shape (..., rays)
            Each function's values at `directions`, on either backend.
        bands : int
            The number of degrees, at most the sphere's `bands`.
        others : array of shape (..., rays), optional
            The second function of each product. By default `shells`, which gives the power spectrum; over all
            degrees it sums to the function's mean square.

        Returns
        -------
        array of shape (..., bands)
            The products, as float32.
        """
        if others is not None and others.shape != shells.shape:
            raise InputError(f"others must have the shape of shells, {shells.shape}, not {others.shape}.")
        first = self.coefficients(shells, bands).reshape(bands**2, -1)
        second = first if others is None else self.coefficients(others, bands).reshape(bands**2, -1)
        return get_backend(shells).ops.compute_band_products(first, second).T.reshape(*shells.shape[:-1], bands)

    def smoothed(self, values: Array, bands: int, onto: Sphere | None = None) -> FloatArray:
        """Low-pass filter functions on the sphere.

        Parameters
        ----------
        values : array of shape (n, rays)
            Each function's values at `directions`, on either backend.
        bands : int
            The number of degrees to keep.
        onto : Sphere, optional
            The rays on which to evaluate the result. By default this sphere's.

        Returns
        -------
        array of shape (n, rays of `onto`)
            The filtered values, as float32.
        """
        coefficients = self.coefficients(values, bands)
        synthesis_matrix = get_backend(values).get_constant(_build_synthesis_matrix, onto or self, bands)
        filtered: FloatArray = coefficients.T @ synthesis_matrix
        return filtered


class _GaussSphere(Sphere):
    @override
    def _transform(self, shells: FloatArray, bands: int) -> FloatArray:
        """Transform along the longitudes first, which leaves one small matrix product per order."""
        backend = get_backend(shells)
        row_count = self.bands
        fourier_matrix = backend.get_constant(_build_fourier_matrix, row_count, bands)
        legendre_matrices = backend.get_constant(_build_legendre_matrices, self, bands)
        by_order = (fourier_matrix @ shells.reshape(-1, 2 * row_count).T).reshape(2 * bands - 1, -1, row_count)
        by_order_and_degree: FloatArray = (legendre_matrices @ by_order.transpose(0, 2, 1)).reshape(-1, len(shells))
        return by_order_and_degree[backend.get_constant(_build_row_indices, bands)]


def _build_directions(sphere: Sphere) -> FloatArray:
    return sphere.directions.astype(np.float32)


def _build_weights(sphere: Sphere) -> FloatArray:
    return sphere.weights.astype(np.float32)


def _build_analysis_matrix(sphere: Sphere, bands: int) -> FloatArray:
    return (real_harmonics(sphere.directions, bands) * sphere.weights).astype(np.float32)


def _build_synthesis_matrix(sphere: Sphere, bands: int) -> FloatArray:
    return real_harmonics(sphere.directions, bands).astype(np.float32)


def _build_fourier_matrix(row_count: int, bands: int) -> FloatArray:
    """Return (orders, longitudes), for the orders 1 - bands to bands - 1."""
    orders = np.arange(1 - bands, bands)[:, None]
    phases = np.abs(orders) * np.arange(2 * row_count) * (math.pi / row_count)
    return np.where(orders < 0, np.sin(phases), np.cos(phases)).astype(np.float32)


def _build_legendre_matrices(sphere: Sphere, bands: int) -> FloatArray:
    """Return the weighted Legendre functions as (orders, degrees, colatitudes), with 0 where |order| > degree."""
    row_count = sphere.bands
    degrees, orders = _list_degrees_and_orders(bands)
    # On the meridian at longitude 0, each cosine harmonic equals its Legendre function.
    meridian = slice(None, None, 2 * row_count)
    meridian_values = real_harmonics(sphere.directions[meridian], bands) * sphere.weights[meridian]
    matrices = np.zeros((2 * bands - 1, bands, row_count), np.float32)
    matrices[orders + bands - 1, degrees] = meridian_values[degrees * (degrees + 1) + np.abs(orders)]
    return matrices


def _build_row_indices(bands: int) -> IntArray:
    """Return the index of each harmonic in a flattened (orders, degrees) array."""
    degrees, orders = _list_degrees_and_orders(bands)
    return (orders + bands - 1) * bands + degrees
