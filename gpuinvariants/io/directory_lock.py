"""Advisory locks on directories. The kernel releases them when their process ends, also after a kill."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def _lock_directory(directory: Path, *, is_exclusive: bool) -> Iterator[None]:
    """A shared lock is awaited. An exclusive one raises `BlockingIOError` if the directory is locked."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    file_descriptor = os.open(directory, os.O_RDONLY)
    try:
        try:
            fcntl.flock(file_descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if is_exclusive else fcntl.LOCK_SH)
        except BlockingIOError:
            raise
        except OSError:
            pass  # the file system has no locks
        yield
    finally:
        os.close(file_descriptor)


@contextmanager
def hold_directory(directory: Path) -> Iterator[None]:
    """Keep this machine's other commands from replacing or deleting `directory`. Several can hold it at once."""
    with _lock_directory(directory, is_exclusive=False):
        yield


@contextmanager
def claim_directory(directory: Path) -> Iterator[None]:
    """Delay any `hold_directory`. Raise `BlockingIOError` if one is active."""
    with _lock_directory(directory, is_exclusive=True):
        yield


def is_directory_held(directory: Path) -> bool:
    with suppress(BlockingIOError), claim_directory(directory):
        return False
    return True
