"""The voxel size and the stage position in the tags and descriptions of a TIFF file that is not OME."""

import math
import re
from typing import Any

from tifffile import RESUNIT

from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, StagePosition, get_centre
from gpuinvariants.io.formats.units import (
    convert_coordinate,
    convert_position,
    convert_to_micrometres,
    get_micrometres_per_unit,
)
from gpuinvariants.types import VoxelSize

SLIDE_KINDS = ("svs", "ndpi", "qpi", "bif", "philips", "huron", "trestle", "mikroscan", "motic", "indica", "avs")
"""tifffile's names for the series of slide scanners."""

_MAX_PIXEL_SIZE = 10.0  # µm; a coarser resolution tag describes a screen or a printer, such as 72 or 300 dpi
_PRINTER_DPIS = (72, 96, 150, 300, 600, 1200)
_INCH = get_micrometres_per_unit("inch") or 0
_RESOLUTION_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm", RESUNIT.MICROMETER: "um"}
_NDPI_X_OFFSET_TAG = 65422
_NDPI_Y_OFFSET_TAG = 65423


def _get_imagej_metadata(tiff: Any) -> dict[str, Any]:
    """Python scripts also put ImageJ's keys into tifffile's own ("shaped") description."""
    return tiff.imagej_metadata or next(iter(tiff.shaped_metadata or ()), {})


def _convert_resolution(page: Any, y_unit: str | None, x_unit: str | None) -> tuple[float | None, float | None]:
    """Return the pixel's height and width."""
    has_resolution = "XResolution" in page.tags
    width, height = (1 / density if density and has_resolution else None for density in page.resolution)
    return convert_to_micrometres(height, y_unit), convert_to_micrometres(width, x_unit)


def _read_tag_voxel_size(page: Any) -> VoxelSize:
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    y, x = _convert_resolution(page, unit, unit)
    return (None, y, x) if y and x and max(y, x) <= _MAX_PIXEL_SIZE else UNKNOWN_VOXEL_SIZE


def _is_printer_resolution(pixel_size: float, unit: str) -> bool:
    """ImageJ takes the resolution of any picture for a calibration, and saves it again as one."""
    if get_micrometres_per_unit(unit) == _INCH:
        return pixel_size > _MAX_PIXEL_SIZE
    return unit == "cm" and any(math.isclose(_INCH / pixel_size, dpi, rel_tol=1e-3) for dpi in _PRINTER_DPIS)


def _read_imagej_voxel_size(tiff: Any, page: Any, metadata: dict[str, Any]) -> VoxelSize:
    unit = metadata["unit"]
    # ImageJ omits `spacing` both when it is 1 and when it was never set, so a missing one is unknown.
    z = convert_to_micrometres(metadata.get("spacing"), metadata.get("zunit", unit))
    if not tiff.is_imagej and page.resolution == (1, 1):  # tifffile's default, not a calibration
        return z, None, None
    _, tag_y, tag_x = _read_tag_voxel_size(page)
    if page.resolutionunit == RESUNIT.CENTIMETER and tag_x:  # Micro-Manager writes pixels per cm beside "unit=um"
        return z, tag_y, tag_x
    y, x = _convert_resolution(page, metadata.get("yunit", unit), unit)
    return UNKNOWN_VOXEL_SIZE if x and _is_printer_resolution(x, unit) else (z, y, x)


def read_voxel_size(tiff: Any, series: Any) -> VoxelSize:
    metadata = _get_imagej_metadata(tiff)
    if metadata.get("unit"):
        return _read_imagej_voxel_size(tiff, series.keyframe, metadata)
    if series.kind == "lsm":
        z, y, x = (convert_to_micrometres(tiff.lsm_metadata[f"VoxelSize{axis}"], "m") for axis in "ZYX")
        return z, y, x
    if series.kind in SLIDE_KINDS:
        scales = series.coord_scales
        z, y, x = (convert_to_micrometres(scales.get(axis), series.coord_units.get(axis)) for axis in "ZYX")
        if y and x and max(y, x) <= _MAX_PIXEL_SIZE:
            return z, y, x
    return _read_tag_voxel_size(series.keyframe)


def read_stage_position(tiff: Any, series: Any, voxel_size: VoxelSize) -> StagePosition | None:
    page = series.keyframe
    if series.kind == "ndpi":
        return convert_position(page.tags.valueof(_NDPI_Y_OFFSET_TAG), page.tags.valueof(_NDPI_X_OFFSET_TAG), "nm")
    metadata = _get_imagej_metadata(tiff)
    _, pixel_height, pixel_width = voxel_size
    if series.kind == "svs":
        offsets = dict(re.findall(r"\|\s*(Top|Left) = (-?[\d.]+)", page.description))
        corner = [convert_coordinate(offsets.get(name), "mm") for name in ("Top", "Left")]
    elif pixel_height and pixel_width and {"yorigin", "xorigin"} & metadata.keys():
        # ImageJ stores the pixel coordinates of the point whose calibrated coordinates are 0.
        corner = [-metadata.get("yorigin", 0) * pixel_height, -metadata.get("xorigin", 0) * pixel_width]
    else:
        unit = _RESOLUTION_UNITS.get(page.resolutionunit)
        fractions = (page.tags.valueof(name, (0, 0)) for name in ("YPosition", "XPosition"))
        corner = [convert_coordinate(count / divisor, unit) if divisor else None for count, divisor in fractions]
    return get_centre(corner, (page.imagelength, page.imagewidth), voxel_size)
