"""OME-Zarr up to version 0.5, and plain Zarr arrays."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gpuinvariants.io.formats.axes import get_axis_letter, resolve_named_axes
from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ImageSource, UnsupportedImageError, get_centre
from gpuinvariants.io.formats.units import convert_coordinate, convert_to_micrometres

_NEWEST_OME_VERSION = "0.5"
_NEWEST_ZARR_VERSION = "3"


def _check_version(format_name: str, version: object, newest_version: str) -> None:
    numbers, newest_numbers = (list(map(int, re.findall(r"\d+", text)))[:2] for text in (str(version), newest_version))
    if numbers > newest_numbers:
        raise UnsupportedImageError(
            f"is {format_name} version {version}, which is newer than this release reads (up to {newest_version}). "
            f"Upgrade gpuinvariants, or export it as version {newest_version}."
        )


def _get_axis_letters(axes: list[dict[str, Any]]) -> str:
    """Go by each axis's type. The spatial axes are z, y, x in this order, unless they have just these names."""
    letters = []
    spatial_dimensions = []
    for dimension, axis in enumerate(axes):
        letter = get_axis_letter(axis.get("type"))
        if letter == "Q":  # a spatial axis, a custom type or none
            letter = get_axis_letter(axis["name"])
        letters.append(letter)
        is_untyped_space = not axis.get("type") and (letter in "ZYX" or dimension >= len(axes) - 2)
        if axis.get("type") == "space" or is_untyped_space:
            spatial_dimensions.append(dimension)
    spatial_letters = "ZYX"[-len(spatial_dimensions) :].rjust(len(spatial_dimensions), "Q")
    if sorted(axes[dimension]["name"].upper() for dimension in spatial_dimensions) != sorted(spatial_letters):
        for dimension, letter in zip(spatial_dimensions, spatial_letters, strict=True):
            letters[dimension] = letter
    return "".join(letters)


def _create_array_source(array: Any, axes: str) -> ImageSource:
    return ImageSource(
        axes=axes,
        shape=array.shape,
        dtype=array.dtype,
        voxel_size=UNKNOWN_VOXEL_SIZE,
        read_region=lambda index: np.asarray(array[index]),
    )


def _create_pyramid_source(group: Any, pyramid: dict[str, Any]) -> ImageSource:
    """Return one entry of a group's "multiscales"."""
    _check_version("OME-Zarr", pyramid.get("version"), _NEWEST_OME_VERSION)
    first_level, *coarser_levels = pyramid["datasets"]
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")]
    letters = _get_axis_letters(axes)
    source = _create_array_source(group[first_level["path"]], letters)

    scale = np.ones(len(axes))
    translation = np.zeros(len(axes))
    transforms = [*first_level.get("coordinateTransformations", []), *pyramid.get("coordinateTransformations", [])]
    for transform in transforms:
        scale = scale * transform.get("scale", 1)
        translation = translation * transform.get("scale", 1) + transform.get("translation", 0)
    spacings = {}
    corner = {}
    for letter, axis, step, first_centre in zip(letters, axes, scale, translation, strict=True):
        spacings[letter] = convert_to_micrometres(step, axis.get("unit"))
        corner[letter] = convert_coordinate(first_centre - step / 2, axis.get("unit"))
    voxel_size = (spacings.get("Z"), spacings["Y"], spacings["X"])
    position = None
    if any("translation" in transform for transform in transforms):
        position = get_centre((corner["Y"], corner["X"]), (source.get_size("Y"), source.get_size("X")), voxel_size)
    return replace(
        source,
        voxel_size=voxel_size,
        name=group.path,
        read_stage_position=lambda scene_index: position,
        open_levels=lambda: [_create_array_source(group[level["path"]], letters) for level in coarser_levels],
    )


def _find_sources(node: Any) -> Iterator[ImageSource]:
    if isinstance(node, zarr.Array):
        names = getattr(node.metadata, "dimension_names", None) or node.attrs.asdict().get("_ARRAY_DIMENSIONS")
        if 2 <= node.ndim <= 5:
            axes, *alternative_axes = resolve_named_axes(names if isinstance(names, list | tuple) else (), node.shape)
            yield replace(_create_array_source(node, axes), alternative_axes=tuple(alternative_axes))
        return
    _check_version("OME-Zarr", node.attrs.get("ome", {}).get("version"), _NEWEST_OME_VERSION)
    pyramids = node.attrs.get("ome", node.attrs).get("multiscales", [])
    for pyramid in pyramids:
        yield _create_pyramid_source(node, pyramid)
    if not pyramids:  # a plate, a well, or several series
        children = dict(node.groups())
        for name in sorted(children, key=lambda name: (len(name), name)):  # "2" before "10"
            yield from _find_sources(children[name])


def open_ome_zarr(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    if (path / "zarr.json").exists():
        _check_version("Zarr", json.loads((path / "zarr.json").read_bytes()).get("zarr_format"), _NEWEST_ZARR_VERSION)
    return list(_find_sources(zarr.open(path, mode="r")))
