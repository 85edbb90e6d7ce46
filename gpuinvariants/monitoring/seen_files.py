"""The record of the input files behind each result, which decides whether a sample is looked at again."""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_directory_atomically, write_file_atomically
from gpuinvariants.io.records import decode_record, encode_record
from gpuinvariants.io.results import is_replaceable
from gpuinvariants.io.schemas import RUN_FILE_NAME, SEEN_FILES_FORMAT, VERSION_KEY, SeenFile, SeenFilesRecord
from gpuinvariants.monitoring.inbox import DirectorySnapshot, FileSignature, get_change_stamp, has_sample_sheet
from gpuinvariants.monitoring.state import BACKUPS_DIRECTORY, SEEN_FILES_DIRECTORY

log = logging.getLogger(__name__)

# Within a backup.
_BACKUP_RESULT = "result"
_BACKUP_RECORD = "seen"


def _format_result_name(sample_name: str, number: int) -> str:
    return sample_name if number == 1 else f"{sample_name}~{number}"


def _read_record_file(path: Path) -> SeenFilesRecord:
    values = json.loads(path.read_bytes())
    if isinstance(values, dict) and not isinstance(values.get(VERSION_KEY), int):
        values[VERSION_KEY] = 1  # format 1 has no version key
    return decode_record(SEEN_FILES_FORMAT, json.dumps(values), path)


class SeenFilesStore:
    """One record per inbox directory, and an empty marker file for each sample with skipped stacks.

    A record's own modification time is set to its directory's `get_change_stamp`. Polling a finished sample therefore
    costs a few `stat` calls, whatever its number of files.
    """

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        # For directories that changed without getting a new result: their stamp when that was checked.
        self._checked_stamps: dict[str, int] = {}
        self._declined_files: dict[str, dict[str, FileSignature]] = {}
        self._result_names: dict[str, str] = {}

    def _get_record_path(self, sample_name: str) -> Path:
        return self._output_directory / SEEN_FILES_DIRECTORY / sample_name

    def _get_marker_path(self, sample_name: str) -> Path:
        return self._get_record_path(f"{sample_name}.gaps")

    def read_record(self, sample_name: str) -> SeenFilesRecord | None:
        """Return None if the record is missing or damaged."""
        try:
            return _read_record_file(self._get_record_path(sample_name))
        except FileNotFoundError, ValueError:
            return None

    def _list_result_names(self, sample_name: str) -> list[str]:
        """Return the sample's name with the numbers 1, 2, ..., up to the first one that is not in use."""
        names = []
        for number in itertools.count(1):
            names.append(_format_result_name(sample_name, number))
            path = self._output_directory / names[-1]
            if not path.exists() or (path.is_dir() and not any(path.iterdir())):
                break
        return names

    def choose_result_directory(self, sample_name: str) -> Path:
        """Return an unused directory for a new sample."""
        return self._output_directory / self._list_result_names(sample_name)[-1]

    def find_result_directory(self, sample_name: str) -> Path:
        """Return the directory of the newest result of an inbox directory. It need not exist."""
        if sample_name not in self._result_names:
            if record := self.read_record(sample_name):
                self._result_names[sample_name] = record.result_name or sample_name
            else:
                *used_names, unused_name = self._list_result_names(sample_name)
                return self._output_directory / (used_names[-1] if used_names else unused_name)
        return self._output_directory / self._result_names[sample_name]

    def save_record(
        self, snapshot: DirectorySnapshot, result_name: str, files: dict[str, SeenFile], *, has_skipped_stacks: bool
    ) -> None:
        sample_name = snapshot.directory.name
        record = SeenFilesRecord(result_name=result_name, files=files)
        is_current = not snapshot.list_modified_files(files)
        with write_file_atomically(self._get_record_path(sample_name)) as partial_path:
            partial_path.write_text(encode_record(SEEN_FILES_FORMAT, record), "utf-8")
            stamp = snapshot.change_stamp if is_current else 0
            os.utime(partial_path, ns=(stamp, stamp))
        self._result_names[sample_name] = result_name
        self._declined_files.pop(sample_name, None)
        if has_skipped_stacks:
            self._get_marker_path(sample_name).touch()
        else:
            self._get_marker_path(sample_name).unlink(missing_ok=True)

    def decline_changes(self, snapshot: DirectorySnapshot) -> None:
        """Do not report these files as changed again, until the monitor is restarted."""
        self._declined_files[snapshot.directory.name] = snapshot.files

    def has_changes(self, sample_directory: Path) -> bool:
        """Return whether a complete sample has no result, or has files that its result was not made from."""
        sample_name = sample_directory.name
        if not has_sample_sheet(sample_directory):
            return False
        record_path = self._get_record_path(sample_name)
        if not record_path.exists() or not (self.find_result_directory(sample_name) / RUN_FILE_NAME).exists():
            return True

        try:
            known_stamps = (record_path.stat().st_mtime_ns, self._checked_stamps.get(sample_name))
            # Repairing a stack in place does not change the stamp, so the files of a sample with skipped stacks are
            # always compared.
            if get_change_stamp(sample_directory) in known_stamps and not self._get_marker_path(sample_name).exists():
                return False
            snapshot = DirectorySnapshot.from_directory(sample_directory)
        except FileNotFoundError:
            return False  # the directory is being deleted
        if snapshot.files != self._declined_files.get(sample_name):
            record = self.read_record(sample_name)
            if record is None or snapshot.list_modified_files(record.files):
                return True
        self._checked_stamps[sample_name] = snapshot.change_stamp
        return False

    def _get_backup_directory(self, result_directory: Path) -> Path:
        return self._output_directory / BACKUPS_DIRECTORY / result_directory.name

    def back_up_result(self, sample_name: str, result_directory: Path) -> None:
        """Keep a result and its record before stacks that it counts are replaced. An earlier backup stays.

        The new stacks can turn out to be the next sample's, when its sample.toml follows them.
        """
        backup_directory = self._get_backup_directory(result_directory)
        if not backup_directory.exists():
            with write_directory_atomically(backup_directory, False, is_replaceable) as partial_directory:
                shutil.copytree(result_directory, partial_directory / _BACKUP_RESULT)
                shutil.copy2(self._get_record_path(sample_name), partial_directory / _BACKUP_RECORD)
            log.info("%s: stacks were replaced. Its earlier result is kept in %s", sample_name, backup_directory)

    def discard_backup(self, result_directory: Path) -> None:
        """Forget the backup of a result that the user has removed, before another sample takes its name."""
        shutil.rmtree(self._get_backup_directory(result_directory), ignore_errors=True)

    def restore_backup(self, sample_name: str, result_directory: Path, untouched_files: Collection[str]) -> bool:
        """Undo the analyses since `back_up_result`, if the stacks that caused them are among `untouched_files`."""
        backup_directory = self._get_backup_directory(result_directory)
        record = self.read_record(sample_name)
        if record is None or not backup_directory.exists():
            return False
        backup_record = _read_record_file(backup_directory / _BACKUP_RECORD)
        if all(record.files[name] == backup_record.files.get(name) for name in untouched_files):
            return False
        with suppress(InputError):  # a result that has got labels stays
            with write_directory_atomically(result_directory, True, is_replaceable) as partial_directory:
                shutil.copytree(backup_directory / _BACKUP_RESULT, partial_directory, dirs_exist_ok=True)
            (backup_directory / _BACKUP_RECORD).replace(self._get_record_path(sample_name))
            shutil.rmtree(backup_directory)
            return True
        return False
