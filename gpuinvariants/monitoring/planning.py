"""What to do with a sample directory whose files have no result yet."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuinvariants.errors import InputError
from gpuinvariants.io.directory_lock import is_directory_held
from gpuinvariants.io.results import is_replaceable, read_run
from gpuinvariants.io.sample_sheet import SampleSheet
from gpuinvariants.io.schemas import LABELS_FILE_NAME, RUN_FILE_NAME, RunRecord, SeenFile
from gpuinvariants.monitoring.inbox import DirectorySnapshot, SampleNotReadyError, is_stack_file
from gpuinvariants.monitoring.sample_identity import FileChanges, SampleIdentity, identify_sample
from gpuinvariants.monitoring.seen_files import SeenFilesStore


@dataclass(frozen=True)
class AnalyzeSample:
    """Analyse the stacks. Unless `is_new`, the result replaces the sample's earlier one."""

    result_directory: Path
    is_new: bool


@dataclass(frozen=True, kw_only=True)
class KeepParticles:
    """The result's particles stay as they are. A corrected sheet can still apply to them."""

    result_directory: Path
    seen_files: dict[str, SeenFile]
    modified_files: set[str]
    reason: str
    """Why the sample cannot be analysed again."""
    is_sheet_applicable: bool
    """False if the sheet can be that of the next sample, whose stacks have not arrived."""


@dataclass(frozen=True, kw_only=True)
class _EarlierResult:
    directory: Path
    seen_files: dict[str, SeenFile]
    changes: FileChanges
    has_same_start: bool | None


def _select_counted_stacks(run: RunRecord, sample_name: str, file_names: set[str]) -> set[str]:
    """Return the files that are, or lie in, a stack that `run` counts. The inbox may have been moved since."""
    paths = [path for stack in run["inputs"] if stack["counted"] for path in stack["files"]]
    counted_paths = {PurePosixPath(path.rpartition(f"/{sample_name}/")[2]) for path in paths}
    if not any(f"/{sample_name}/" in path for path in paths):
        return file_names if paths else set()
    return {name for name in file_names if counted_paths & {PurePosixPath(name), *PurePosixPath(name).parents}}


def _load_earlier_result(
    store: SeenFilesStore, snapshot: DirectorySnapshot, sheet: SampleSheet
) -> _EarlierResult | None:
    """Return None if there is no result, or if its run.json cannot be read: it is then left as it is."""
    sample_name = snapshot.directory.name
    directory = store.find_result_directory(sample_name)
    try:
        run = read_run(directory)
    except InputError:
        return None
    result_mtime_ns = (directory / RUN_FILE_NAME).stat().st_mtime_ns
    starts = (run["sample"]["start"], sheet.build_record()["start"])
    has_same_start = None if None in starts else starts[0] == starts[1]

    if record := store.read_record(sample_name):
        seen_files = record.files
    else:
        # The result is from `analyze`, or the monitor's state was lost.
        is_older = all(mtime_ns <= result_mtime_ns for _, mtime_ns in snapshot.files.values())
        if not (is_older if has_same_start is None else has_same_start):
            return None
        seen_files = snapshot.describe_files()
    counted_stacks = _select_counted_stacks(run, sample_name, set(filter(is_stack_file, seen_files)))
    changes = FileChanges.from_snapshot(snapshot, seen_files, counted_stacks, result_mtime_ns)
    return _EarlierResult(directory=directory, seen_files=seen_files, changes=changes, has_same_start=has_same_start)


def _find_reason_to_keep(earlier: _EarlierResult) -> str | None:
    changes = earlier.changes
    if not changes.modified:
        return "it is up to date"
    if changes.removed_stacks or not changes.stacks:
        return "stacks that it counts have left the inbox"
    if (earlier.directory / LABELS_FILE_NAME).exists():
        return "it has labels"
    return None if is_replaceable(earlier.directory) else "it holds files that the monitor did not write"


def _plan_same_sample(
    store: SeenFilesStore, sample_name: str, earlier: _EarlierResult
) -> AnalyzeSample | KeepParticles:
    changes = earlier.changes
    if changes.modified and is_directory_held(earlier.directory):
        raise SampleNotReadyError("its result is being labelled", is_settling=False)
    if reason := _find_reason_to_keep(earlier):
        return KeepParticles(
            result_directory=earlier.directory,
            seen_files=earlier.seen_files,
            modified_files=changes.modified,
            reason=reason,
            is_sheet_applicable=bool(changes.stacks or earlier.has_same_start),
        )
    if changes.replaced_stacks:
        store.back_up_result(sample_name, earlier.directory)
    return AnalyzeSample(earlier.directory, is_new=False)


def plan_sample(
    store: SeenFilesStore, snapshot: DirectorySnapshot, sheet: SampleSheet, *, has_timed_out: bool
) -> AnalyzeSample | KeepParticles:
    """Decide which result the files belong to. `has_timed_out` ends the wait for a file that is still expected."""
    sample_name = snapshot.directory.name
    earlier = _load_earlier_result(store, snapshot, sheet)
    if earlier and earlier.changes.is_sheet_modified and not earlier.has_same_start:
        untouched_stacks = earlier.changes.untouched & earlier.changes.stacks
        if store.restore_backup(sample_name, earlier.directory, untouched_stacks):
            earlier = _load_earlier_result(store, snapshot, sheet)

    if earlier:
        match identify_sample(earlier.changes, earlier.has_same_start):
            case SampleIdentity.SAME:
                return _plan_same_sample(store, sample_name, earlier)
            case SampleIdentity.MIXED:
                leftovers = sorted(earlier.changes.untouched & earlier.changes.stacks)
                raise InputError(
                    f"{snapshot.directory} holds a new sample, and {len(leftovers)} file(s) of the one in "
                    f"{earlier.directory}, such as {leftovers[0]}. Delete these, or rename the directory to count all."
                )
            case SampleIdentity.NEW_UNDER_OLD_SHEET if not has_timed_out:
                raise SampleNotReadyError("its sample.toml is still the earlier sample's", is_settling=False)
    return AnalyzeSample(store.choose_result_directory(sample_name), is_new=True)
