"""Micro-Manager's image stacks. A file is the positions that it holds, with the files that continue it past 4 GB.

tifffile would open the files of all positions for each of them, and return them as one series.
"""

import itertools
import re
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from gpuinvariants.io.formats.ome_xml import parse_ome_pixels, read_ome_position, read_ome_voxel_size
from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ArrayIndex, ImageSource, StagePosition
from gpuinvariants.io.formats.tiff_pixels import map_array
from gpuinvariants.io.formats.units import convert_position, convert_to_micrometres
from gpuinvariants.types import Array, VoxelSize

_FILE_NAME = re.compile(r"(?P<stem>.*?)(_[1-9]\d*)?(?P<suffix>\.ome\.tif)")

type _Planes = dict[tuple[int, int, int], tuple[Any, int]]
"""The file and the offset of each page of one position, by (time, channel, z)."""


def is_micromanager_stack(tiff: Any) -> bool:
    return bool(tiff.is_mmstack and {"Summary", "IndexMap"} <= (tiff.micromanager_metadata or {}).keys())


def _list_files(path: Path) -> list[Path]:
    """Return NAME.ome.tif, NAME_1.ome.tif and so on, of which `path` is one."""
    match = _FILE_NAME.fullmatch(path.name)
    if match is None:
        return [path]
    stem = match["stem"]
    if not path.with_name(stem + match["suffix"]).exists():  # the number is part of the position's name
        stem = path.name.removesuffix(match["suffix"])
    names = (f"{stem}_{number}" if number else stem for number in itertools.count())
    paths = list(itertools.takewhile(Path.exists, (path.with_name(name + match["suffix"]) for name in names)))
    return paths if path in paths else [path]


def _get_plane_metadata(page: Any) -> dict[str, Any]:
    metadata = page.tags.valueof("MicroManagerMetadata")
    return metadata if isinstance(metadata, dict) else {}


def _find_ome_pixels(tiff: Any, position: int) -> ElementTree.Element | None:
    elements = parse_ome_pixels(tiff.ome_metadata)
    return elements[min(position, len(elements) - 1)] if elements else None


def _read_voxel_size(tiff: Any, position: int) -> VoxelSize:
    """Version 1 has the pixel size in the summary, and version 2 with each plane. It is 0 without a calibration."""
    summary = tiff.micromanager_metadata["Summary"]
    stated_size = summary.get("PixelSize_um") or _get_plane_metadata(tiff.pages.first).get("PixelSizeUm")
    pixel_size = convert_to_micrometres(stated_size, "um")
    z_step = convert_to_micrometres(summary.get("z-step_um"), "um")
    if pixel_size and (z_step or int(summary.get("Slices", 1)) == 1):
        return z_step, pixel_size, pixel_size
    pixels = _find_ome_pixels(tiff, position)
    z, y, x = UNKNOWN_VOXEL_SIZE if pixels is None else read_ome_voxel_size(pixels)
    return z_step or z, pixel_size or y, pixel_size or x


def _create_source(
    tiff: Any, position: int, planes: _Planes, files: tuple[str, ...], lock: threading.Lock
) -> ImageSource:
    summary = tiff.micromanager_metadata["Summary"]
    keyframe = tiff.pages.first
    # An acquisition may be stopped before its last time point, but each stack must be complete.
    planned_shape = (1, int(summary.get("Channels", 1)) // keyframe.samplesperpixel, int(summary.get("Slices", 1)))
    leading_shape = np.maximum(np.max(list(planes), axis=0) + 1, planned_shape).tolist()

    def read_page(key: tuple[int, ...]) -> Any:
        if key not in planes:
            raise EOFError("planes are missing, perhaps with another file of its set")
        file, offset = planes[key]
        with lock:
            file.filehandle.seek(offset)
            return tifffile.TiffPage(file, index=0)

    def read_region(index: ArrayIndex) -> Array:
        spans = [range(size)[item] for size, item in zip(leading_shape, index[:3], strict=True)]
        pages = map(read_page, itertools.product(*(np.ravel(span).tolist() for span in spans)))
        region = np.stack([map_array(page, page.dataoffsets[0], page.shape, page.parent)[index[3:]] for page in pages])
        return region.reshape(*(len(span) for span in spans if isinstance(span, range)), *region.shape[1:])

    def read_stage_position(scene_index: int) -> StagePosition | None:
        metadata = _get_plane_metadata(read_page(min(planes)))
        if stage_position := convert_position(metadata.get("YPositionUm"), metadata.get("XPositionUm"), "um"):
            return stage_position
        pixels = _find_ome_pixels(tiff, position)
        return None if pixels is None else read_ome_position(pixels)

    return ImageSource(
        axes="TCZ" + keyframe.axes,
        shape=(*leading_shape, *keyframe.shape),
        dtype=keyframe.dtype,
        voxel_size=_read_voxel_size(tiff, position),
        read_region=read_region,
        files=files,
        read_stage_position=read_stage_position,
    )


def open_micromanager_stack(path: Path, tiff: Any, exit_stack: ExitStack) -> list[ImageSource]:
    paths = _list_files(path)
    planes_by_position: dict[int, _Planes] = {}
    for file_path in paths:
        file: Any = tiff if file_path == path else exit_stack.enter_context(tifffile.TiffFile(file_path))
        for channel, z, time_index, position, offset in file.micromanager_metadata["IndexMap"].tolist():
            if offset:
                planes_by_position.setdefault(position, {})[time_index, channel, z] = (file, offset)
    names = tuple(file_path.name for file_path in paths)
    lock = threading.Lock()
    return [_create_source(tiff, *item, names, lock) for item in sorted(planes_by_position.items())]
