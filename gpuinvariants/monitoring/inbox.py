"""A station's inbox: its sample directories, and whether their files are still being written."""

import fcntl
import hashlib
import os
import signal
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from gpuinvariants.io.discovery import is_hidden, list_directory
from gpuinvariants.io.formats.registry import IMAGE_SUFFIXES
from gpuinvariants.io.position_table import POSITION_TABLE_FILE_NAME
from gpuinvariants.io.sample_sheet import SAMPLE_SHEET_FILE_NAME, find_sample_sheet
from gpuinvariants.io.schemas import SeenFile

type FileSignature = tuple[int, int]
"""(size in bytes, modification time in nanoseconds)."""

_FINGERPRINT_BYTE_COUNT = 2**16


class SampleNotReadyError(Exception):
    """A sample's files are still arriving. If `is_settling`, it will be ready once the settle timeout has passed."""

    def __init__(self, reason: str, *, is_settling: bool) -> None:
        super().__init__(reason)
        self.is_settling = is_settling


def is_sample_sheet(file_name: str) -> bool:
    return file_name.casefold() == SAMPLE_SHEET_FILE_NAME


def is_stack_file(file_name: str) -> bool:
    """Test a path within a sample directory. A file in a subdirectory is a plane, or a chunk of an OME-Zarr store."""
    return "/" in file_name or Path(file_name).suffix.lower() in IMAGE_SUFFIXES


def _affects_result(file_name: str) -> bool:
    return is_stack_file(file_name) or is_sample_sheet(file_name) or file_name.casefold() == POSITION_TABLE_FILE_NAME


def get_change_stamp(directory: Path) -> int:
    """Return a time in nanoseconds that changes when a file is added or removed, or a settings file is edited."""
    paths = [directory, find_sample_sheet(directory), directory / POSITION_TABLE_FILE_NAME]
    return max((path.stat().st_ctime_ns for path in paths if path and path.exists()), default=0)


def list_sample_directories(inbox: Path) -> list[Path]:
    return [path for path in list_directory(inbox) if not is_hidden(path) and path.is_dir()]


def has_sample_sheet(directory: Path) -> bool:
    """Return whether `directory` holds a sample.toml, which the instrument writes last."""
    try:
        return find_sample_sheet(directory) is not None
    except FileNotFoundError:
        return False  # the directory was removed after the inbox was listed


def _is_open_for_writing(path: Path) -> bool:
    """Test by taking a read lease, which Linux refuses while any process has the file open for writing.

    A lease requires the file's owner or CAP_LEASE. Without one this returns False, and only the modification time
    shows that the file is changing.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            # A writer that opens the file during the lease signals this process. The default, SIGIO, would end it.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True
    except OSError:
        return False
    return False


def _stat_file(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except FileNotFoundError:
        return path.lstat()  # a dangling symbolic link, which is later reported as a broken stack


@dataclass(frozen=True)
class DirectorySnapshot:
    """The files of a sample directory at one time."""

    directory: Path
    files: dict[str, FileSignature]
    """By path relative to `directory`."""
    ctimes_ns: dict[str, int]
    """The files' status change times, which no copy preserves."""
    change_stamp: int
    """Read before the files were listed."""
    last_change_time: float
    """The latest modification time of `directory` or any file, as a Unix time."""

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        change_stamp = get_change_stamp(directory)
        last_change_time = directory.stat().st_mtime
        files = {}
        ctimes_ns = {}
        for parent, _, file_names in directory.walk():
            for file_name in file_names:
                if file_name.startswith("."):
                    continue
                path = parent / file_name
                file_stat = _stat_file(path)
                name = path.relative_to(directory).as_posix()
                files[name] = (file_stat.st_size, file_stat.st_mtime_ns)
                ctimes_ns[name] = file_stat.st_ctime_ns
                last_change_time = max(last_change_time, file_stat.st_mtime)
        return cls(directory, files, ctimes_ns, change_stamp, last_change_time)

    def compute_fingerprint(self, name: str) -> str | None:
        """Hash the size and the middle of a file, which tells a copy from another recording. None if unreadable."""
        size, _ = self.files[name]
        path = self.directory / name
        if not path.is_file():
            return None
        try:
            with path.open("rb") as file:
                file.seek(max(size - _FINGERPRINT_BYTE_COUNT, 0) // 2)
                return hashlib.blake2b(b"%d " % size + file.read(_FINGERPRINT_BYTE_COUNT), digest_size=8).hexdigest()
        except OSError:
            return None

    def describe_file(self, name: str) -> SeenFile:
        return SeenFile(*self.files[name], self.ctimes_ns[name], self.compute_fingerprint(name))

    def describe_files(self) -> dict[str, SeenFile]:
        return {name: self.describe_file(name) for name in filter(_affects_result, self.files)}

    def list_modified_files(self, seen_files: Mapping[str, SeenFile]) -> list[str]:
        """Return the stacks and settings files that are new, or have another size or modification time."""
        seen_signatures = {name: (file.size, file.mtime_ns) for name, file in seen_files.items()}
        return [name for name in self.files if self.files[name] != seen_signatures.get(name) and _affects_result(name)]

    def get_signatures(self, path: Path) -> list[FileSignature]:
        """Return the signature of a file, or those of all files in a directory such as an OME-Zarr store."""
        relative_path = path.relative_to(self.directory).as_posix()
        if relative_path in self.files:
            return [self.files[relative_path]]
        return [signature for name, signature in sorted(self.files.items()) if name.startswith(relative_path)]

    def get_idle_seconds(self) -> float:
        """Return the time since the last change, as an absolute value because a file server's clock may be ahead."""
        return abs(time.time() - self.last_change_time)

    def has_open_writer(self) -> bool:
        return any(_is_open_for_writing(self.directory / name) for name in self.files)

    def is_outdated(self) -> bool:
        """Return whether a file was added, removed or changed after this snapshot was taken."""
        return self.from_directory(self.directory).files != self.files
