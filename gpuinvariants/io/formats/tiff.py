"""TIFF: plain, ImageJ, OME, LSM, Micro-Manager and the files of slide scanners."""

import json
import math
import re
import struct
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from gpuinvariants.io.formats.axes import (
    MAX_INFERRED_CHANNEL_COUNT,
    assign_unlabelled_axes,
    has_short_last_dimension,
    list_plausible_axes,
)
from gpuinvariants.io.formats.micromanager import is_micromanager_stack, open_micromanager_stack
from gpuinvariants.io.formats.ome_xml import list_ome_files, parse_ome_pixels, read_ome_position, read_ome_voxel_size
from gpuinvariants.io.formats.orientation import ORIENTATION_TAG, apply_orientation
from gpuinvariants.io.formats.source import ImageSource, StagePosition, check_size, stack_sources
from gpuinvariants.io.formats.tiff_calibration import SLIDE_KINDS, read_stage_position, read_voxel_size
from gpuinvariants.io.formats.tiff_colours import convert_colours
from gpuinvariants.io.formats.tiff_pixels import create_region_reader, find_missing_tiles, is_contiguous

_GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_ALPHA_PROBE_SIDE = 256
_PLAIN_KINDS = ("generic", "uniform", "shaped")
_AXIS_TRANSLATION = str.maketrans("IE", "QC")  # tifffile's letters for a sequence of pages and for wavelength
_AUXILIARY_IMAGE_NAME = re.compile(r"(thumbnail|label|macro|map|overview|probability)( image)?", re.IGNORECASE)
_TRUNCATED_MESSAGE = "it ends before its last plane"


def _check_complete(tiff: Any, series: Any) -> None:
    """Raise `EOFError` for a truncated file, which tifffile would read with fewer planes or with zeros."""
    file_size = tiff.filehandle.size
    if tiff.is_imagej and series.kind != "ome":
        plane_count = math.prod(size for axis, size in series.sizes.items() if axis not in "YXS")
        if plane_count * series.keyframe.samplesperpixel < tiff.imagej_metadata.get("images", 1):
            raise EOFError(_TRUNCATED_MESSAGE)
    if is_contiguous(series):
        if series.dataoffset + series.nbytes > file_size:
            raise EOFError(_TRUNCATED_MESSAGE)
        if series.kind in ("imagej", "shaped", "ome"):
            return  # the shape comes from the metadata, so no page can be missing
    if any(page is None for page in series):
        raise EOFError("planes are missing, perhaps with another file of its set")
    last_page_index = len(tiff.pages) - 1
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    (next_page_offset,) = struct.unpack(tiff.tiff.offsetformat, tiff.filehandle.read(tiff.tiff.offsetsize))
    last_page = tiff.pages[last_page_index]
    data_end = max(offset + size for offset, size in zip(last_page.dataoffsets, last_page.databytecounts, strict=True))
    if next_page_offset or data_end > file_size:
        raise EOFError(_TRUNCATED_MESSAGE)


def _get_axes(tiff: Any, series: Any, has_z_spacing: bool) -> str:
    page = series.keyframe
    axes: str = series.axes.translate(_AXIS_TRANSLATION)
    if "S" in axes and page.photometric in _GREY_PHOTOMETRICS:
        is_grey_with_alpha = page.samplesperpixel == 2 and any(kind in _ALPHA_SAMPLES for kind in page.extrasamples[:1])
        if not is_grey_with_alpha:
            axes = axes.replace("S", "C")
    if tiff.is_imagej and has_z_spacing and len(axes) == 3:
        # Planes that were saved under ImageJ's default axis, but with a z spacing.
        has_too_many_channels = axes[0] == "C" and series.shape[0] > MAX_INFERRED_CHANNEL_COUNT
        if axes[0] == "T" or has_too_many_channels:
            return "ZYX"
    return axes


def _has_alpha_values(source: ImageSource) -> bool:
    """Return whether the last sample is only opaque or transparent at the centre of the first plane."""
    rows, columns = (
        slice(max(size - _ALPHA_PROBE_SIDE, 0) // 2, (size + _ALPHA_PROBE_SIDE) // 2) for size in source.shape[-3:-1]
    )
    alpha = source.read_region((*[0] * (len(source.shape) - 3), rows, columns, -1))
    opaque = np.iinfo(source.dtype).max if source.dtype.kind in "iu" else 1
    return bool(alpha.any() and np.isin(alpha, (0, opaque)).all())


def _list_array_axes(source: ImageSource, page: Any, has_z_spacing: bool) -> list[str]:
    """Return the plausible axes of an array that tifffile saved without axes.

    tifffile then declares RGB wherever a dimension has length 3 or 4, and takes the last two of the rest for Y and X.
    """
    if page.photometric == PHOTOMETRIC.RGB and page.planarconfig == PLANARCONFIG.SEPARATE:
        return [*list_plausible_axes(source.shape), assign_unlabelled_axes(source).axes]
    if page.photometric == PHOTOMETRIC.RGB and source.axes.endswith("YXS") and source.shape[-1] > 3:
        rgb_axes = assign_unlabelled_axes(source).axes
        return [source.axes] if _has_alpha_values(source) else [rgb_axes.replace("S", "C"), rgb_axes]
    may_be_two_channels = source.shape[:-2] == (2,) and not has_z_spacing
    if page.samplesperpixel == 1 and (has_short_last_dimension(source.shape) or may_be_two_channels):
        return list_plausible_axes(source.shape)
    return [source.axes]


def _create_source(tiff: Any, series: Any, levels: list[Any], ome_pixels: ElementTree.Element | None) -> ImageSource:
    page = series.keyframe
    voxel_size = read_voxel_size(tiff, series) if ome_pixels is None else read_ome_voxel_size(ome_pixels)
    has_z_spacing = voxel_size[0] is not None

    def read_position(scene_index: int) -> StagePosition | None:
        return read_stage_position(tiff, series, voxel_size) if ome_pixels is None else read_ome_position(ome_pixels)

    def open_levels() -> list[ImageSource]:
        return [
            convert_colours(replace(source, shape=level.shape, read_region=create_region_reader(level)), level)
            for level in levels
            if level.ndim == series.ndim
        ]

    source = ImageSource(
        axes=_get_axes(tiff, series, has_z_spacing),
        shape=series.shape,
        dtype=series.dtype,
        voxel_size=voxel_size,
        read_region=create_region_reader(series),
        name=series.name or "",
        read_stage_position=read_position,
        find_gaps=lambda: find_missing_tiles(series),
        open_levels=open_levels,
    )
    check_size(assign_unlabelled_axes(source).axes, source.shape)
    _check_complete(tiff, series)
    if series.kind == "shaped" and '"axes"' not in page.shaped_description:
        axes, *alternative_axes = _list_array_axes(source, page, has_z_spacing)
        source = replace(source, axes=axes, alternative_axes=tuple(alternative_axes))
    # ImageJ and Bio-Formats ignore the orientation, so their files are upright as stored.
    orientation = page.tags.valueof(ORIENTATION_TAG) if series.kind in _PLAIN_KINDS else None
    return apply_orientation(convert_colours(source, series), orientation)


def _is_downsampled_copy(series: Any, largest: Any) -> bool:
    height, width = series.keyframe.shaped[2:4]
    full_height, full_width = largest.keyframe.shaped[2:4]
    has_same_aspect_ratio = abs(height * full_width - width * full_height) <= full_width + full_height
    is_tiled = series.keyframe.is_tiled and largest.keyframe.is_tiled
    return bool(is_tiled and series.axes == largest.axes and width < full_width and has_same_aspect_ratio)


def _select_scenes(all_series: list[Any]) -> dict[int, list[Any]]:
    """Return the coarser levels of each series, by its index, that is not a level, a thumbnail or a slide's label."""
    largest = max(all_series, key=lambda series: series.keyframe.imagelength * series.keyframe.imagewidth)
    is_plain = largest.kind in _PLAIN_KINDS
    unlinked_levels = [series for series in all_series if is_plain and _is_downsampled_copy(series, largest)]
    is_slide = largest.kind in SLIDE_KINDS or largest.is_pyramidal or bool(unlinked_levels)
    levels_by_index = {}
    for series_index, series in enumerate(all_series):
        page = series.keyframe
        is_named_auxiliary = _AUXILIARY_IMAGE_NAME.fullmatch(series.name or "")
        is_unnamed_auxiliary = is_plain and not page.is_tiled and not series.is_pyramidal
        is_auxiliary = page.is_reduced or (is_slide and (is_named_auxiliary or is_unnamed_auxiliary))
        if series is largest:
            levels_by_index[series_index] = [*series.levels[1:], *unlinked_levels]
        elif not is_auxiliary and not any(series is level for level in unlinked_levels):
            levels_by_index[series_index] = series.levels[1:]
    return levels_by_index


def _open_ome_series(path: Path, tiff: Any, elements: list[ElementTree.Element]) -> list[ImageSource]:
    """Return the images that have a plane in this file. The XML of a set of files describes those of all."""
    all_series = list(tiff.series)
    has_several_files = len(set().union(*map(list_ome_files, elements))) > 1
    if len(elements) > len(all_series):  # tifffile skips the images without any plane
        elements = [
            pixels
            for pixels in elements
            if pixels.find("{*}TiffData") is not None
            and any(path.with_name(name).exists() for name in list_ome_files(pixels) or [path.name])
        ] or elements
    levels_by_index = _select_scenes(all_series)
    local_indices = [index for index in levels_by_index if path.name in list_ome_files(elements[index])]
    return [
        replace(
            _create_source(tiff, all_series[index], levels_by_index[index], elements[index]),
            files=tuple(sorted(list_ome_files(elements[index]))) if has_several_files else (),
        )
        for index in local_indices or levels_by_index
    ]


def _check_described_size(tiff: Any, ome_elements: list[ElementTree.Element]) -> None:
    """Check the descriptions before tifffile allocates a list of their planes, or ignores them."""
    page = tiff.pages.first
    check_size("YX", page.shaped[2:4])
    for pixels in ome_elements:
        check_size("TCZYX", [int(pixels.get(f"Size{axis}", 1)) for axis in "TCZYX"])
    if tiff.is_imagej:
        counts = [tiff.imagej_metadata.get(key, 1) for key in ("frames", "channels", "slices")]
        check_size("TCZYX", (*counts, *page.shaped[2:4]))
    if match := re.search(r'"shape": ?(\[[\d, ]+\])', page.shaped_description or ""):
        shape = json.loads(match[1])
        check_size("YX".rjust(len(shape), "T")[-len(shape) :], shape)


def _open_file(path: Path) -> tifffile.TiffFile:
    """NDPI has 64-bit offsets under the classic signature. tifffile goes by the suffix, which may be stale."""
    if path.suffix.lower() == ".ndpi":
        with path.open("rb") as file:
            first_page_offset = int.from_bytes(file.read(12)[4:], "little")
        if first_page_offset >= path.stat().st_size:
            return tifffile.TiffFile(path, is_ndpi=False)
    return tifffile.TiffFile(path)


def open_tiff(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    tiff: Any = exit_stack.enter_context(_open_file(path))
    tiff.filehandle.set_lock(True)  # windows are read in several threads
    if is_micromanager_stack(tiff):
        return open_micromanager_stack(path, tiff, exit_stack)
    ome_elements = parse_ome_pixels(tiff.ome_metadata)
    _check_described_size(tiff, ome_elements)
    all_series = list(tiff.series)
    if all_series[0].kind == "ome":
        return _open_ome_series(path, tiff, ome_elements)
    sources = [
        _create_source(tiff, all_series[index], levels, ome_pixels=None)
        for index, levels in _select_scenes(all_series).items()
    ]
    are_planes = sources[0].axes in ("YX", "YXS") and len({(source.shape, source.dtype) for source in sources}) == 1
    if len(sources) > 1 and are_planes and not tiff.is_ome:  # a stack that was saved one page at a time
        return [stack_sources(sources, "Z", (len(sources),))]
    return sources
