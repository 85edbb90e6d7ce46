"""Rotation-invariant products of spherical-harmonic coefficients (thesis eq. 7.67, summed over all orders)."""

import math

import numpy as np

from gpuinvariants.types import FloatArray


def compute_band_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """(bands, n) from two (bands², n): for each degree l, the sum of the products in rows l² to (l + 1)² - 1."""
    products = np.empty((math.isqrt(len(first)), first.shape[1]), np.float32)
    for degree, degree_products in enumerate(products):
        rows = slice(degree**2, (degree + 1) ** 2)
        np.einsum("mn,mn->n", first[rows], second[rows], out=degree_products)
    return products
