"""NumPy, CuPy, Dask, Zarr and xarray arrays as image sources, of which only the requested windows are loaded."""

from typing import Any

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.errors import InputError
from gpuinvariants.io.formats.axes import get_axis_letter
from gpuinvariants.io.formats.source import ImageSource
from gpuinvariants.io.formats.units import convert_to_micrometres
from gpuinvariants.types import Array


def _is_xarray(array: Any) -> bool:
    return hasattr(array, "dims") and hasattr(array, "coords")


def _load_region(region: Any) -> Array:
    if hasattr(region, "compute"):
        region = region.compute()
    (host_region,) = to_host(region.data if _is_xarray(region) else region)
    return np.asarray(host_region)


def _get_named_axes(array: Any) -> str:
    """Return a letter for each of xarray's or Zarr's dimension names, or only Q unless they identify Y and X."""
    names = array.dims if _is_xarray(array) else getattr(getattr(array, "metadata", None), "dimension_names", None)
    axes = "".join(get_axis_letter(str(name)) for name in names or ())
    return axes if {"Y", "X"} <= set(axes) else "Q" * len(array.shape)


def _get_coordinate_step(array: Any, axes: str, axis: str) -> float | None:
    """Return the step in µm of an xarray coordinate that is evenly spaced and has a unit of length."""
    if not _is_xarray(array) or axis not in axes:
        return None
    coordinate = array[array.dims[axes.index(axis)]]
    if coordinate.size < 2 or coordinate.dtype.kind not in "if":
        return None
    steps = np.diff(coordinate.values.astype(float))
    unit = coordinate.attrs.get("units", coordinate.attrs.get("unit"))
    return convert_to_micrometres(steps.mean(), str(unit)) if np.allclose(steps, steps.mean(), 1e-3, 0) else None


def _get_chunk_shape(array: Any) -> tuple[int, ...] | None:
    """Dask lists the length of every chunk along each dimension, and Zarr and h5py give one length."""
    chunks = getattr(array, "chunks", None)
    return tuple(int(np.max(lengths)) for lengths in chunks) if chunks else None


def open_array(array: Any, parameter: str) -> tuple[ImageSource, tuple[int, ...] | None]:
    """Return a source whose unnamed axes are Q, and the shape of the array's chunks if it has any."""
    if not (hasattr(array, "shape") and hasattr(array, "dtype")) or not hasattr(array.dtype, "kind"):
        array = np.asarray(array)
    if array.dtype.kind not in "buif" or not 2 <= len(array.shape) <= 6 or not all(size > 0 for size in array.shape):
        raise InputError(
            f"{parameter} holds {array.dtype} values of shape {array.shape}. "
            "Give a path, or a non-empty array of real numbers with 2 to 6 dimensions."
        )
    axes = _get_named_axes(array)
    z, y, x = (_get_coordinate_step(array, axes, axis) for axis in "ZYX")
    source = ImageSource(axes, tuple(array.shape), array.dtype, (z, y, x), lambda index: _load_region(array[index]))
    return source, _get_chunk_shape(array)
