"""Disk space that is allocated before HDF5 writes to it.

After a failed write HDF5 cannot close its objects: it prints a traceback for each, and can crash the process. A full
disk must therefore be noticed before HDF5 notices it.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py

_METADATA_BYTE_COUNT = 2**18  # always available, so that the file can be closed
_GROWTH_BYTE_COUNT = 2**20


def _allocate_bytes(path: Path, start: int, stop: int) -> None:
    if hasattr(os, "posix_fallocate"):
        with path.open("ab") as file:
            os.posix_fallocate(file.fileno(), start, stop - start)


class SpaceReservation:
    def __init__(self, file: h5py.File, path: Path) -> None:
        self._file = file
        self._path = path
        self._reserved_size = 0

    def reserve_bytes(self, byte_count: int) -> None:
        """Raise `OSError` unless the file can grow by `byte_count`."""
        required_size = self._file.id.get_filesize() + byte_count + _METADATA_BYTE_COUNT
        if required_size > self._reserved_size:
            new_size = required_size + (_GROWTH_BYTE_COUNT if self._reserved_size else 0)
            _allocate_bytes(self._path, self._reserved_size, new_size)
            self._reserved_size = new_size


@contextmanager
def create_hdf5_file(path: Path) -> Iterator[tuple[h5py.File, SpaceReservation]]:
    """Yield a new file and its reservation. The space that was not used is released at the end."""
    _allocate_bytes(path, 0, 2 * _METADATA_BYTE_COUNT)  # HDF5 frees it again, when it truncates the file
    # In older versions of the format, each compressed dataset needs an index of several kilobytes.
    with h5py.File(path, "w", libver=("v110", "v110")) as file:
        reservation = SpaceReservation(file, path)
        reservation.reserve_bytes(0)
        yield file, reservation
        file.flush()
        used_size = file.id.get_filesize()
    os.truncate(path, min(used_size, path.stat().st_size))
