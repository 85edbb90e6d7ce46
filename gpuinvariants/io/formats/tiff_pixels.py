"""Windows of a TIFF series, for which only the strips or tiles that they touch are decoded."""

import functools
import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np

from gpuinvariants.io.formats.gaps import find_uncovered_rectangles
from gpuinvariants.io.formats.source import ArrayIndex, RegionReader
from gpuinvariants.types import Array, IntArray

_TILE_CACHE_BYTES = 2**27
_STRIP_CACHE_BYTES = 2**30  # every window in a row of windows needs the same strips
_MAX_WHOLE_SERIES_BYTES = 2**26  # a smaller series is decoded once, whole


def is_contiguous(series: Any) -> bool:
    """Return whether the pixels are one uncompressed block in this file."""
    return series.dataoffset is not None and not series.is_multifile and not series.keyframe.is_subsampled


def map_array(keyframe: Any, offset: int, shape: tuple[int, ...], tiff: Any) -> Array:
    """Map uncompressed pixels. Each region has its own map, so that its pages leave this process's memory with it."""
    dtype = keyframe.dtype.newbyteorder(tiff.byteorder)
    return np.asarray(np.memmap(tiff.filehandle.path, dtype, mode="r", offset=offset, shape=shape))


def _decode_segment(page: Any, segment_index: int) -> Array | None:
    """Return a strip or tile as (depth, height, width, sample), or None if the file omits it."""
    offset = page.dataoffsets[segment_index]
    byte_count = page.databytecounts[segment_index]
    if not offset or not byte_count:
        return None
    with Path(page.parent.filehandle.path).open("rb") as file:  # a handle of its own needs no lock
        file.seek(offset)
        data = file.read(byte_count)
    if len(data) < byte_count:
        raise EOFError("it ends before its last plane")
    keyframe = page.keyframe
    segment: Array = keyframe.decode(data, segment_index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader)[0]
    return segment


class _SegmentReader:
    """Reads a series whose shape is that of its pages after some leading dimensions, apart from lengths of 1."""

    def __init__(self, series: Any) -> None:
        self._series = series
        self._keyframe = keyframe = series.keyframe
        # A page's normalized shape is (separate sample, depth, height, width, contiguous sample).
        tile_shape = (keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth)
        spatial_shape = tile_shape if keyframe.is_tiled else (1, keyframe.rowsperstrip, keyframe.imagewidth)
        self._segment_shape = (1, *spatial_shape, keyframe.shaped[4])
        self._grid_shape = [-(-size // step) for size, step in zip(keyframe.shaped, self._segment_shape, strict=True)]
        cache_bytes = _TILE_CACHE_BYTES if keyframe.is_tiled else _STRIP_CACHE_BYTES
        segment_bytes = math.prod(self._segment_shape) * series.dtype.itemsize
        self._decode_cached = functools.lru_cache(max(cache_bytes // segment_bytes, 1))(
            lambda page_number, segment_index: _decode_segment(series[page_number], segment_index)
        )

    def _read_page_window(self, page_number: int, window: list[range], output: Array) -> None:
        page = self._series[page_number]
        if self._keyframe.is_final and page.dataoffsets[0]:
            slices = tuple(slice(span.start, span.stop) for span in window)
            output[...] = map_array(self._keyframe, page.dataoffsets[0], self._keyframe.shaped, page.parent)[slices]
            return
        is_whole_page = output.shape == self._keyframe.shaped
        steps = self._segment_shape
        cells = [range(span.start // step, -(-span.stop // step)) for span, step in zip(window, steps, strict=True)]
        for cell in itertools.product(*cells):
            index = int(np.ravel_multi_index(cell, self._grid_shape))
            segment = _decode_segment(page, index) if is_whole_page else self._decode_cached(page_number, index)
            if segment is None:
                continue
            segment_slices = []
            output_slices = []
            for span, step, number in zip(window, steps, cell, strict=True):
                origin = number * step
                start = max(span.start, origin)
                stop = min(span.stop, origin + step)
                segment_slices.append(slice(start - origin, stop - origin))
                output_slices.append(slice(start - span.start, stop - span.start))
            output[tuple(output_slices)] = segment[None][tuple(segment_slices)]

    def read_region(self, index: ArrayIndex) -> Array:
        shape = self._series.shape
        spans = [range(size)[item] for size, item in zip(shape, index, strict=True)]
        region_shape = [len(span) for span in spans if isinstance(span, range)]
        if math.prod(region_shape) == self._series.size:  # tifffile decodes a whole series in threads
            return np.reshape(self._series.asarray(), region_shape)
        leading_shape = [size for size in shape if size > 1]
        ranges = [
            span if isinstance(span, range) else range(span, span + 1)
            for span, size in zip(spans, shape, strict=True)
            if size > 1
        ]
        window = [ranges.pop() if size > 1 else range(1) for size in reversed(self._keyframe.shaped)][::-1]
        page_numbers = np.arange(len(self._series)).reshape(leading_shape[: len(ranges)])[np.ix_(*ranges)].ravel()
        region = np.zeros((len(page_numbers), *map(len, window)), self._series.dtype)
        for page_number, output in zip(page_numbers.tolist(), region, strict=True):
            self._read_page_window(page_number, window, output)
        return region.reshape(region_shape)


def _has_regular_pages(series: Any) -> bool:
    page_shape = [size for size in series.keyframe.shaped if size > 1]
    ends_in_page_shape = [size for size in series.shape if size > 1][-len(page_shape) :] == page_shape
    return ends_in_page_shape and len(series) * series.keyframe.size == series.size and series.transform is None


def create_region_reader(series: Any) -> RegionReader:
    if is_contiguous(series):
        return lambda index: map_array(series.keyframe, series.dataoffset, series.shape, series.keyframe.parent)[index]
    if series.nbytes > _MAX_WHOLE_SERIES_BYTES and _has_regular_pages(series):
        return _SegmentReader(series).read_region
    decode_series = functools.cache(series.asarray)
    return lambda index: decode_series()[index]


def find_missing_tiles(series: Any) -> IntArray:
    """Return the rectangles whose tiles every page omits, as scanners do for what they did not scan."""
    page = series.keyframe
    if not page.is_tiled or all(page.databytecounts):
        return np.empty((0, 4), np.int64)
    grid_shape = (-(-page.imagelength // page.tilelength), -(-page.imagewidth // page.tilewidth))
    is_stored = np.zeros(grid_shape, bool)
    for plane in series:
        is_stored |= np.reshape(plane.databytecounts, (-1, *grid_shape)).any(axis=0)
    rows, edges = np.nonzero(np.diff(is_stored, axis=1, prepend=False, append=False))
    runs = np.column_stack([rows[::2], edges[::2], rows[::2] + 1, edges[1::2]])
    return find_uncovered_rectangles(runs * np.tile((page.tilelength, page.tilewidth), 2), *page.shaped[2:4])
