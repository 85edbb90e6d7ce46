"""Reading uncompressed pixels straight into pinned memory, which a GPU uploads without another copy."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.backend import Backend
from gpuinvariants.errors import UnreadableError
from gpuinvariants.types import Array
from gpuinvariants.volume import Volume

_MAX_PINNED_BYTES = 2**29  # CuPy's own upload copes with a failure to pin a larger array


def _find_file_position(pixels: Array) -> tuple[Path, int] | None:
    """Return the file and byte offset of an array that is one block of a read-only memory map."""
    root: object = pixels
    while isinstance(root, np.ndarray) and isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and root.filename and root.mode == "r" and pixels.flags.c_contiguous):
        return None
    return Path(root.filename), root.offset + pixels.ctypes.data - root.ctypes.data


def read_into_pinned_memory(volume: Volume, backend: Backend) -> Volume:
    """Return a memory-mapped volume in a buffer of the CUDA backend's pinned pool, and any other volume as it is."""
    if backend.name == "cpu" or volume.data.nbytes > _MAX_PINNED_BYTES:
        return volume
    position = _find_file_position(volume.data)
    if position is None:
        return volume
    path, offset = position
    pixels = backend.allocate_pinned(volume.data.shape, volume.data.dtype)
    try:
        with path.open("rb") as file:
            file.seek(offset)
            byte_count = file.readinto(pixels.data.cast("B"))
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read: {error.strerror}. Copy it again.") from error
    if byte_count < pixels.nbytes:
        raise UnreadableError(f"{path} became shorter while it was read. Analyze it once it is complete.")
    return replace(volume, data=pixels)
