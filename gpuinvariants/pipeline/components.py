"""The connected components of a binary mask, labelled one slab at a time."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from gpuinvariants.io.images import Window
from gpuinvariants.types import IntArray

_MAX_IN_MEMORY_VOXELS = 2**25
_CHUNK_SHAPE = (1, 64, 1024)
_FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)  # as in scikit-image's `label`

type LabelReader = Callable[[Window], IntArray]


def _create_store(shape: tuple[int, ...], exit_stack: ExitStack) -> Any:
    """Return zeros in memory, or for a large mask in a compressed temporary file."""
    if math.prod(shape) <= _MAX_IN_MEMORY_VOXELS:
        return np.zeros(shape, np.int32)
    import h5py

    directory = exit_stack.enter_context(tempfile.TemporaryDirectory())
    file = exit_stack.enter_context(h5py.File(Path(directory) / "components.h5", "w"))
    return file.create_dataset(
        "labels", shape, np.int32, chunks=tuple(map(min, shape, _CHUNK_SHAPE)), compression="lzf"
    )


def label_components(
    read_mask: LabelReader, shape: tuple[int, ...], slabs: Sequence[Window], exit_stack: ExitStack
) -> tuple[LabelReader, int]:
    """Return a reader of the components, numbered from 1 in raster order, and their count.

    `slabs` cover the mask in raster order, in whole rows. The reader works until `exit_stack` closes.
    """
    from scipy import ndimage, sparse

    store = _create_store(shape, exit_stack)
    part_count = 1  # a part is a component within one slab, and part 0 is the background
    stored_parts = [np.zeros(1, np.int64)]
    links = [np.empty((2, 0), np.int64)]
    for planes, rows, columns in slabs:
        # The margin reaches every neighbour in an earlier slab.
        front = max(planes.start - 1, 0)
        top = max(rows.start - 1, 0)
        window = (slice(front, planes.stop), slice(top, rows.stop + 1), columns)
        core = np.s_[planes.start - front :, rows.start - top : rows.stop - top]
        mask = read_mask(window) != 0
        if not mask[core].any():
            continue
        parts, count = ndimage.label(mask, _FULL_CONNECTIVITY)
        parts[mask] += part_count - 1
        part_count += count
        earlier_parts = store[window]
        is_shared = earlier_parts != 0
        links.append(np.unique([earlier_parts[is_shared], parts[is_shared]], axis=1))
        stored_parts.append(np.unique(parts[core][mask[core]]))
        store[planes, rows, columns] = parts[core]

    link_array = np.hstack(links)
    graph = sparse.coo_array((np.ones(link_array.shape[1], bool), tuple(link_array)), shape=(part_count, part_count))
    _, components = sparse.csgraph.connected_components(graph, directed=False)
    # A part that lay only in a margin is stored by no slab, and gets no number.
    stored_components, first_indices = np.unique(components[np.concatenate(stored_parts)], return_index=True)
    labels_by_component = np.zeros(part_count, np.int32)
    labels_by_component[stored_components[np.argsort(first_indices)]] = np.arange(len(stored_components))
    labels_by_part = labels_by_component[components]
    return lambda window: labels_by_part[store[window]], len(stored_components) - 1
