"""Atomic output: a file or directory appears complete or not at all, even after a crash.

Output is written in a hidden partial directory beside its target, which its writer holds. A partial directory that
nobody holds was left by a killed process, and the next writer there deletes it.
"""

import os
import platform
import re
import shutil
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.directory_lock import claim_directory, hold_directory
from gpuinvariants.io.outputs import DirectoryCheck, OutputKind, check_output_directory, check_output_file

_PARTIAL_PREFIX = ".partial-"
# The first release wrote no host tag, and appended the target's suffixes.
_PARTIAL_NAME = re.compile(r"\.partial-((?P<host>[0-9a-f]{8})-)?[0-9a-f]{12}(\..*)?")
_OTHER_HOST_TIMEOUT_SECONDS = 24 * 3600  # a network file system does not show another machine's lock on a directory
# Within a partial directory.
_NEW_OUTPUT = "new"
_PREVIOUS_OUTPUT = "previous"


def _sync_to_disk(path: Path) -> None:
    if path.is_dir() and os.name == "nt":
        return  # Windows cannot open a directory
    file_descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(file_descriptor)
    finally:
        os.close(file_descriptor)


def _get_host_tag() -> str:
    return f"{zlib.crc32(platform.node().encode(errors='replace')):08x}"


def _remove_partial_directory(partial_directory: Path) -> None:
    """Delete it, after restoring an output that was moved aside for a replacement that did not follow."""
    for previous_output in partial_directory.glob(f"{_PREVIOUS_OUTPUT}/*"):
        target = partial_directory.parent / previous_output.name
        if (partial_directory / _NEW_OUTPUT).exists() and not target.exists():
            previous_output.rename(target)
    shutil.rmtree(partial_directory, ignore_errors=True)


def _is_abandoned_unless_held(path: Path) -> bool:
    match = _PARTIAL_NAME.fullmatch(path.name)
    if match is None or path.is_symlink() or not path.is_dir():
        return False
    is_lock_visible = os.name != "nt" and match["host"] in (None, _get_host_tag())
    return is_lock_visible or time.time() - path.stat().st_mtime > _OTHER_HOST_TIMEOUT_SECONDS


def remove_abandoned_output(directory: Path) -> None:
    """Delete the partial directories that killed processes left in `directory`."""
    for path in directory.glob(f"{_PARTIAL_PREFIX}*"):
        with suppress(OSError):  # it is in use, already deleted, or another user's
            if _is_abandoned_unless_held(path):
                with claim_directory(path):
                    _remove_partial_directory(path)


def _name_target_in_error(error: OSError, partial_directory: Path, target: Path) -> None:
    """The partial directory is gone when the user reads the error, and a failed write names no file at all."""
    if error.errno and (error.filename is None or str(error.filename).startswith(str(partial_directory))):
        error.filename = str(target)


@contextmanager
def _create_partial_directory(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_output(target.parent)
    partial_directory = target.with_name(f"{_PARTIAL_PREFIX}{_get_host_tag()}-{uuid.uuid4().hex[:12]}")
    with ExitStack() as lock:
        try:
            # Another process can take the directory for abandoned before it is held.
            while not partial_directory.exists():
                partial_directory.mkdir()
                with suppress(FileNotFoundError):
                    lock.enter_context(hold_directory(partial_directory))
            yield partial_directory
        except OSError as error:
            _name_target_in_error(error, partial_directory, target)
            raise
        finally:
            _remove_partial_directory(partial_directory)


@contextmanager
def write_file_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write. On success it is synced to disk and replaces `target`, whatever that holds.

    It is for the files whose names the package chooses. Use `write_output_file` for a path that a user chose.
    """
    with _create_partial_directory(target) as partial_directory:
        partial_path = partial_directory / target.name
        yield partial_path
        _sync_to_disk(partial_path)
        partial_path.replace(target)
        _sync_to_disk(target.parent)


@contextmanager
def write_output_file(target: Path, kind: OutputKind) -> Iterator[Path]:
    """Like `write_file_atomically`, but only an earlier output of the same `kind` is replaced."""
    check_output_file(target, kind)
    with write_file_atomically(target) as partial_path:
        yield partial_path
        check_output_file(target, kind)


@contextmanager
def _claim_output_directory(target: Path) -> Iterator[None]:
    with ExitStack() as lock:
        try:
            if target.is_dir():
                lock.enter_context(claim_directory(target))
        except BlockingIOError:
            raise InputError(f"{target} is open in `gpuinvariants label`. Stop that, or change out (--out).") from None
        yield


@contextmanager
def write_directory_atomically(
    target: Path, overwrite: bool, is_replaceable: DirectoryCheck, inputs: Iterable[object] = ()
) -> Iterator[Path]:
    """Yield a temporary directory to fill. On success it is synced to disk and becomes `target`.

    A non-empty `target` is replaced only as `check_output_directory` allows, and not while it is held.
    """
    target = target.resolve()
    for directory in (target.parent, target):
        remove_abandoned_output(directory)
    with _claim_output_directory(target):
        check_output_directory(target, overwrite, is_replaceable, inputs)
    with _create_partial_directory(target) as partial_directory:
        new_directory = partial_directory / _NEW_OUTPUT
        new_directory.mkdir()
        yield new_directory
        for path in (*new_directory.rglob("*"), new_directory):
            _sync_to_disk(path)
        with _claim_output_directory(target):
            # Check again, because `target` may have changed while the output was computed.
            if check_output_directory(target, overwrite, is_replaceable):
                (partial_directory / _PREVIOUS_OUTPUT).mkdir()
                target.rename(partial_directory / _PREVIOUS_OUTPUT / target.name)
            new_directory.replace(target)
        _sync_to_disk(target.parent)
