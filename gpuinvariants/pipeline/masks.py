"""Label images that are read in windows, and binary masks as label images."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.images import ImageFile, Window
from gpuinvariants.io.label_files import open_label_file
from gpuinvariants.pipeline.components import label_components
from gpuinvariants.types import Array, FilePath, IntArray
from gpuinvariants.volume import Volume

_SLAB_VOXELS = 2**23  # read at a time
_BINARY_FOREGROUND_VALUES = (1, 2**8 - 1, 2**16 - 1)

type MaskSource = Array | FilePath


def _get_max_exact_integer(floats: Array) -> int:
    return 2 << np.finfo(floats.dtype).nmant


@dataclass(frozen=True)
class LabelImage:
    """Integer labels (z, y, x), with 0 for the background, that are read one window at a time."""

    name: str
    shape: tuple[int, ...]
    read_pixels: Callable[[Window], Array]

    def read_labels(self, window: Window) -> IntArray:
        """Read a window. A single layer of labels applies to every layer of a focus stack."""
        z, y, x = window
        labels = self.read_pixels((z if self.shape[0] > 1 else slice(None), y, x))
        is_float = labels.dtype.kind == "f"
        if is_float and (labels == np.floor(labels)).all() and np.abs(labels).max() <= _get_max_exact_integer(labels):
            labels = labels.astype(np.int64 if labels.itemsize > 4 else np.int32)
        if labels.dtype.kind not in "biu" or (labels.dtype.kind == "i" and labels.min() < 0):
            raise InputError(
                f"{self.name} is no label image. masks (--masks) must hold whole numbers, with 0 for the background."
            )
        return labels.view(np.uint8) if labels.dtype == bool else labels

    def list_slabs(self) -> list[Window]:
        """Return windows of whole rows that cover the image in raster order."""
        depth, height, width = self.shape
        slab_height = max(min(_SLAB_VOXELS // width, height), 1)
        slab_depth = max(_SLAB_VOXELS // (slab_height * width), 1)
        origins = itertools.product(range(0, depth, slab_depth), range(0, height, slab_height))
        return [(slice(z, z + slab_depth), slice(y, y + slab_height), slice(None)) for z, y in origins]


def validate_shape(name: str, shape: tuple[int, ...], header: Volume) -> None:
    if shape not in (header.shape, (1, *header.shape[1:])):
        raise InputError(
            f"{name} has the shape {shape}, and {header.name} has {header.shape}. "
            "masks (--masks) must be made from this image, at its full size."
        )


def are_binary(frames: Iterable[LabelImage], windows: Sequence[Window]) -> bool:
    """Return whether the only value apart from 0 is a mask's usual one. This stops at the first other value."""
    foreground_value = 0
    for frame in frames:
        for window in windows:
            labels = frame.read_labels(window)
            foreground_value = foreground_value or int(labels.max())
            if foreground_value and (
                foreground_value not in _BINARY_FOREGROUND_VALUES
                or np.count_nonzero(labels) != np.count_nonzero(labels == foreground_value)
            ):
                return False
    return bool(foreground_value)


def split_components(mask: LabelImage, exit_stack: ExitStack) -> LabelImage:
    """Label a binary mask's connected components. A single object keeps its label."""
    read_components, component_count = label_components(mask.read_labels, mask.shape, mask.list_slabs(), exit_stack)
    return replace(mask, read_pixels=read_components) if component_count > 1 else mask


@contextmanager
def open_masks(path: Path, header: Volume, image: ImageFile) -> Iterator[LabelImage]:
    """Open a file that has the shape of `header`, or of one of its layers, at the scene and time point of `image`."""
    with ExitStack() as exit_stack:
        file = exit_stack.enter_context(open_label_file(path, header.shape, image))
        validate_shape(str(path), file.shape, header)
        labels = LabelImage(str(path), file.shape, lambda window: file.read_pixels(window)[0])
        yield split_components(labels, exit_stack) if are_binary([labels], labels.list_slabs()) else labels
