"""The source images of results, as tiles and windows. Memory is bounded, whatever their size."""

import functools
import math
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.images import ImageFile, Window, open_image
from gpuinvariants.io.schemas import RunRecord
from gpuinvariants.pipeline.result_fields import get_stack_reading
from gpuinvariants.report.focus_stacking import blend_layers, select_layer_indices
from gpuinvariants.report.rendering import convert_to_picture, stretch_to_uint8
from gpuinvariants.types import Array
from gpuinvariants.volume import Volume

TILE_SIZE = 512  # also in static/field-viewer.js
_MAX_OPEN_FIELDS = 3
_MAX_CACHED_TILES = 160  # for each open field, of at most 0.75 MiB
_MAX_READ_FACTOR = 8
"""A tile that is reduced more than this is made from four finer tiles, so that a scan is decoded only once."""
_OVERSAMPLING = 4  # pixels read along each axis for one pixel of a reduced tile
_FOCUS_HALO = 32  # pixels; hides the seams between all-in-focus tiles
_CONTRAST_WINDOW_SIZE = 2048
_CONTRAST_LAYER_COUNT = 5


def _read_picture(image: ImageFile, layer: int, rows: slice, columns: slice) -> Array:
    volume = image.read((slice(layer, layer + 1), rows, columns))
    return convert_to_picture(volume, volume.data[:, 0])


def _reduce_picture(picture: Array, height: int, width: int) -> Array:
    return np.asarray(cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA))


class FieldImage:
    """One open stack. A `layer` of None means all in focus, or the maximum projection of a confocal volume."""

    def __init__(self, image: ImageFile, is_confocal: bool) -> None:
        self._image = image
        self._is_confocal = is_confocal
        self._levels = [image, *image.get_levels()]
        self.header = image.get_header()
        self.get_tile = functools.lru_cache(_MAX_CACHED_TILES)(self._render_tile)
        self._value_range = self._measure_value_range()

    def read_window(self, window: Window) -> Volume:
        return self._image.read(window)

    def _measure_value_range(self) -> tuple[float, float] | None:
        """Return the grey values to show as black and white, or None to keep the colours of a photograph."""
        if self.header.is_colour and self._image.source.dtype == np.uint8:
            return None
        level = self._levels[-1]
        layer_count, height, width = level.shape
        rows, columns = (
            slice(max(size - _CONTRAST_WINDOW_SIZE, 0) // 2, (size + _CONTRAST_WINDOW_SIZE) // 2)
            for size in (height, width)
        )
        layers = np.unique(np.linspace(0, layer_count - 1, _CONTRAST_LAYER_COUNT + 2)[1:-1].astype(int)).tolist()
        pictures = (_read_picture(level, layer, rows, columns) for layer in layers)
        extremes = np.array([(picture.min(), picture.max()) for picture in pictures], float)
        min_value, max_value = extremes.min(), extremes.max()
        if not self._is_confocal and min_value > 0:
            min_value /= 2  # the window may hold none of the field's darkest objects
        return min_value, max_value

    def _select_level(self, factor: int) -> tuple[ImageFile, float]:
        """Return the coarsest pyramid level that is reduced by at most `factor`, and the factor that remains."""
        width = self._image.shape[2]
        candidates = [level for level in self._levels if level.shape[2] >= width // factor]
        level = min(candidates, key=lambda level: level.shape[2])
        return level, factor * level.shape[2] / width

    def _read_layer(self, layer: int, rows: range, columns: range, factor: int) -> Array:
        level, remaining_factor = self._select_level(factor)
        scale = remaining_factor / factor
        step = max(round(remaining_factor) // _OVERSAMPLING, 1)
        level_rows, level_columns = (
            slice(min(round(bounds.start * scale), size - 1), math.ceil(bounds.stop * scale), step)
            for bounds, size in zip((rows, columns), level.shape[1:], strict=True)
        )
        picture = _read_picture(level, layer, level_rows, level_columns)
        return _reduce_picture(picture, math.ceil(len(rows) / factor), math.ceil(len(columns) / factor))

    def render_region(self, layer: int | None, rows: range, columns: range, factor: int = 1) -> Array:
        """Return a region within the field in 8 bits, reduced by `factor`."""
        layer_count = self._image.shape[0]
        if layer is not None or layer_count == 1:
            picture = self._read_layer(layer or 0, rows, columns, factor)
        elif self._is_confocal:
            layers = (self._read_layer(index, rows, columns, factor) for index in range(layer_count))
            picture = functools.reduce(np.maximum, layers)
        else:
            picture = self._render_all_in_focus(rows, columns, factor)
        return picture if self._value_range is None else stretch_to_uint8(picture, self._value_range)

    def _render_all_in_focus(self, rows: range, columns: range, factor: int) -> Array:
        layer_count, height, width = self._image.shape
        top, left = (min(_FOCUS_HALO, bounds.start // factor) for bounds in (rows, columns))
        outer_rows = range(rows.start - top * factor, min(rows.stop + _FOCUS_HALO * factor, height))
        outer_columns = range(columns.start - left * factor, min(columns.stop + _FOCUS_HALO * factor, width))
        picture = blend_layers(
            self._read_layer(index, outer_rows, outer_columns, factor) for index in select_layer_indices(layer_count)
        )
        return picture[top:, left:][: math.ceil(len(rows) / factor), : math.ceil(len(columns) / factor)]

    def _render_tile(self, layer: int | None, factor: int, row: int, column: int) -> Array:
        """Return the tile in `row` and `column` of the field reduced by `factor`, which is a power of 2."""
        layer_count, height, width = self._image.shape
        span = TILE_SIZE * factor
        rows = range(row * span, min((row + 1) * span, height))
        columns = range(column * span, min((column + 1) * span, width))
        if not rows or not columns or (layer or 0) >= layer_count:
            raise LookupError(f"no tile at layer {layer}, row {row}, column {column}")
        _, remaining_factor = self._select_level(factor)
        if remaining_factor < 2 * _MAX_READ_FACTOR - 1:
            return self.render_region(layer, rows, columns, factor)

        child_span = span // 2
        child_rows, child_columns = (
            [start // child_span for start in bounds[::child_span]] for bounds in (rows, columns)
        )
        strips = [
            np.hstack([self.get_tile(layer, factor // 2, child_row, child_column) for child_column in child_columns])
            for child_row in child_rows
        ]
        return _reduce_picture(np.vstack(strips), math.ceil(len(rows) / factor), math.ceil(len(columns) / factor))


class _OpenField:
    """A field's files, which close when it has been evicted and its last user has finished."""

    def __init__(self, run: RunRecord, field_index: int) -> None:
        stack = run["inputs"][field_index]
        paths = [Path(name) for name in stack["files"]]
        if missing_path := next((path for path in paths if not path.exists()), None):
            raise InputError(f"The source image {missing_path} is gone. Put it back to see this field.")
        with ExitStack() as exit_stack:
            image = exit_stack.enter_context(open_image(paths, get_stack_reading(stack, run["settings"])))
            if image.shape != tuple(stack["shape"]):
                raise InputError(
                    f"The source image {image.path} has changed: its shape is {image.shape}, not {stack['shape']}. "
                    "Put the analysed image back to see this field."
                )
            self.image = FieldImage(image, is_confocal=run["settings"]["mode"] == "confocal")
            self.files = exit_stack.pop_all()
        self.user_count = 0


class FieldImageCache:
    """Keeps the most recently used fields open."""

    def __init__(self) -> None:
        self._fields = OrderedDict[tuple[Path, int], _OpenField]()
        self._lock = threading.Lock()

    def _close_unused_fields(self, max_count: int) -> None:
        unused_keys = [key for key, field in self._fields.items() if not field.user_count]
        for key in unused_keys[: max(len(self._fields) - max_count, 0)]:
            field = self._fields.pop(key)
            field.files.close()
            vars(field.image).clear()  # its tile cache refers to it, which would delay freeing its pixels

    @contextmanager
    def open_field(self, result_directory: Path, run: RunRecord, field_index: int) -> Iterator[FieldImage]:
        """Raise `InputError` if the field's files are gone, or are not the ones that were analysed."""
        key = (result_directory, field_index)
        with self._lock:
            if key not in self._fields:
                self._fields[key] = _OpenField(run, field_index)
            self._fields.move_to_end(key)
            field = self._fields[key]
            field.user_count += 1
        try:
            yield field.image
        finally:
            with self._lock:
                field.user_count -= 1
                self._close_unused_fields(_MAX_OPEN_FIELDS)

    def close(self) -> None:
        with self._lock:
            self._close_unused_fields(0)
