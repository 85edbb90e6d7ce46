"""Zeiss CZI. Each scene is an image, with its tiles stitched."""

import functools
import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import czifile
import numpy as np

from gpuinvariants.io.formats.gaps import find_uncovered_rectangles
from gpuinvariants.io.formats.source import ArrayIndex, ImageSource, StagePosition
from gpuinvariants.io.formats.units import convert_position, convert_to_micrometres
from gpuinvariants.types import Array, IntArray


class _Mosaic:
    """The subblocks of one scene at one pyramid level."""

    def __init__(self, file: Any, lock: threading.Lock, image: Any, downsampling: int) -> None:
        self._lock = lock
        self._file = file
        self._image = image
        self._axes = [axis for axis in image.dims if axis != "S"]
        # Subblocks have full-resolution coordinates at every level, and these do not start at 0.
        self._scales = np.array([downsampling if axis in "YX" else 1 for axis in self._axes])
        self._origin = np.array(image.start[: len(self._axes)])

    @functools.cached_property
    def _bounds(self) -> tuple[IntArray, IntArray]:
        """The starts and the stops (subblock, axis)."""
        starts = []
        sizes = []
        for entry in self._image.directory_entries:
            extents = dict(zip(entry.dims, zip(entry.start, entry.shape, strict=True), strict=True))
            starts.append([extents.get(axis, (0, 1))[0] for axis in self._axes])
            sizes.append([extents.get(axis, (0, 1))[1] for axis in self._axes])
        return np.array(starts), np.add(starts, sizes)

    def find_gaps(self) -> IntArray:
        plane = [self._axes.index(axis) for axis in "YX"]
        tiles = np.hstack([(bound - self._origin)[:, plane] for bound in self._bounds])
        return find_uncovered_rectangles(np.unique(tiles, axis=0), self._image.sizes["Y"], self._image.sizes["X"])

    def read_region(self, index: ArrayIndex) -> Array:
        """Paste what czifile composes into zeros: it omits the planes that have no subblock in the window."""
        spans = [range(size)[item] for size, item in zip(self._image.shape, index, strict=True)]
        ranges = [span if isinstance(span, range) else range(span, span + 1) for span in spans[: len(self._axes)]]
        start = self._origin + [span.start for span in ranges]
        stop = self._origin + [span.stop for span in ranges]
        region = np.zeros((*(stop - start), self._image.sizes.get("S", 1)), self._image.dtype)

        subblock_starts, subblock_stops = self._bounds
        overlaps = (subblock_starts < stop * self._scales) & (subblock_stops > start * self._scales)
        entries = tuple(self._image.directory_entries[number] for number in np.flatnonzero(overlaps.all(axis=1)))
        if entries:
            plane = [self._axes.index(axis) for axis in "XY"]
            roi = (*(start * self._scales)[plane].tolist(), *((stop - start) * self._scales)[plane].tolist())
            part = czifile.CziImage(self._file, entries, squeeze=False, roi=roi, pixeltype=self._image.pixeltype)
            dimensions = [part.dims.index(axis) for axis in (*self._axes, "S")]
            with self._lock:  # czifile locks the file only among its own threads
                pixels = np.moveaxis(part.asarray(), dimensions, range(len(dimensions)))
            pixels = pixels.reshape(pixels.shape[: len(dimensions)])
            part_start = np.take(part.start, dimensions[:-1])
            lower = np.maximum(start, part_start)
            upper = np.minimum(stop, part_start + pixels.shape[:-1])
            overlap = pixels[tuple(map(slice, lower - part_start, upper - part_start))]
            region[tuple(map(slice, lower - start, upper - start))] = overlap
        samples = index[-1] if "S" in self._image.dims else 0
        return region[(*(slice(None) if isinstance(item, slice) else 0 for item in index[: len(ranges)]), samples)]


def _read_stage_position(file: Any, scene_number: int) -> StagePosition | None:
    root = file.xml_element
    scene = None if root is None else root.find(f".//Dimensions/S/Scenes/Scene[@Index='{scene_number}']")
    if scene is None:
        return None
    if centre := scene.findtext("CenterPosition"):
        x, y = centre.split(",")
        return convert_position(y, x, "um")
    position = scene.find("Positions/Position")
    return None if position is None else convert_position(position.get("Y"), position.get("X"), "um")


def _create_source(file: Any, lock: threading.Lock, scene: Any, scene_number: int) -> ImageSource:
    def create_level_source(level: Any) -> ImageSource:
        entry = level.directory_entries[0]
        x_dimension = entry.dims.index("X")
        downsampling = round(entry.shape[x_dimension] / entry.stored_shape[x_dimension])
        return replace(source, shape=level.shape, read_region=_Mosaic(file, lock, level, downsampling).read_region)

    mosaic = _Mosaic(file, lock, scene, downsampling=1)
    z, y, x = (convert_to_micrometres(scene.coord_scales.get(axis), scene.coord_units.get(axis)) for axis in "ZYX")
    source = ImageSource(
        axes="".join(scene.dims),
        shape=scene.shape,
        dtype=scene.dtype,
        voxel_size=(z, y, x),
        read_region=mosaic.read_region,
        name=scene.name,
        read_stage_position=lambda scene_index: _read_stage_position(file, scene_number),
        find_gaps=mosaic.find_gaps,
        open_levels=lambda: [create_level_source(level) for level in scene.levels[1:] if level.dims == scene.dims],
    )
    return source


def open_czi(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    file = exit_stack.enter_context(czifile.CziFile(path))
    lock = threading.Lock()
    return [_create_source(file, lock, scene, scene_number) for scene_number, scene in file.scenes.items()]
