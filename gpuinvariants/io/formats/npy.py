"""NumPy's .npy, memory-mapped. A pickle is never loaded."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy_format

from gpuinvariants.io.formats.axes import list_plausible_axes
from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ImageSource, UnsupportedImageError


def open_npy(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    with path.open("rb") as file:
        major_version, _ = npy_format.read_magic(file)
        read_header = npy_format.read_array_header_1_0 if major_version == 1 else npy_format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise UnsupportedImageError(
            "is a pickle, as Cellpose's _seg.npy files are. It is not loaded, because that could run code. Export the "
            'masks from Cellpose with --save_tif or "Save masks as PNG/tif", or save the plain array with numpy.save.'
        )
    if dtype.kind not in "buif" or not 2 <= len(shape) <= 5:
        return []
    axes, *alternative_axes = list_plausible_axes(shape)
    source = ImageSource(
        axes=axes,
        shape=shape,
        dtype=dtype,
        voxel_size=UNKNOWN_VOXEL_SIZE,
        # Each region has its own memory map, so that its pages leave this process's memory with it.
        read_region=lambda index: np.asarray(np.load(path, mmap_mode="r")[index]),
        alternative_axes=tuple(alternative_axes),
    )
    return [source]
