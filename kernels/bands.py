"""Products of spherical-harmonic coefficients."""

import math

from gpuinvariants.types import FloatArray

from .loader import (
    allocate,
    launch_threads,
)


def compute_band_products(first: FloatArray, second: FloatArray) -> FloatArray:
    coefficient_count, column_count = first.shape
    products = allocate((math.isqrt(coefficient_count), column_count))
    launch_threads(
        "bands.compute_band_products",
        products.size,
        first=first,
        second=second,
        products=products,
        column_count=column_count,
    )
    return products
