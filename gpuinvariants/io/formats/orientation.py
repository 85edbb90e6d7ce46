"""The orientation tag of TIFF and EXIF."""

from dataclasses import replace

import numpy as np

from gpuinvariants.io.formats.source import ArrayIndex, ImageSource
from gpuinvariants.types import Array

ORIENTATION_TAG = 274

# The stored axes that run backwards in the upright image. From 5 on, stored rows are upright columns.
_REVERSED_AXES = {2: "X", 3: "YX", 4: "Y", 5: "", 6: "Y", 7: "YX", 8: "X"}
_FIRST_TRANSPOSED_ORIENTATION = 5


def apply_orientation(source: ImageSource, orientation: int | None) -> ImageSource:
    """Return `source` upright, as viewers show it. Like them, ignore an invalid `orientation`."""
    if orientation is None or orientation not in _REVERSED_AXES:
        return source
    is_transposed = orientation >= _FIRST_TRANSPOSED_ORIENTATION
    y_dimension = source.axes.index("Y")
    x_dimension = source.axes.index("X")
    reversed_dimensions = tuple(source.axes.index(axis) for axis in _REVERSED_AXES[orientation])
    stored_dimensions = list(range(len(source.shape)))
    if is_transposed:
        stored_dimensions[y_dimension], stored_dimensions[x_dimension] = x_dimension, y_dimension

    def read_region(index: ArrayIndex) -> Array:
        stored_index = []
        for dimension, size in enumerate(source.shape):
            span = range(size)[index[stored_dimensions[dimension]]]
            start, stop = (span, span + 1) if isinstance(span, int) else (span.start, span.stop)
            is_reversed = dimension in reversed_dimensions
            stored_index.append(slice(size - stop, size - start) if is_reversed else slice(start, stop))
        region = np.flip(source.read_region(tuple(stored_index)), reversed_dimensions).transpose(stored_dimensions)
        return np.ascontiguousarray(region[tuple(slice(None) if isinstance(item, slice) else 0 for item in index)])

    z, y, x = source.voxel_size
    return replace(
        source,
        shape=tuple(source.shape[dimension] for dimension in stored_dimensions),
        voxel_size=(z, x, y) if is_transposed else (z, y, x),
        read_region=read_region,
        find_gaps=ImageSource.find_gaps,
        open_levels=lambda: [apply_orientation(level, orientation) for level in source.open_levels()],
        orientation=int(orientation),
        label_source=source.label_source and apply_orientation(source.label_source, orientation),
    )
