"""Whether an inbox directory still holds the sample behind its result, or another sample under the same name.

The monitor may not have been running when the directory was deleted, so only the files can tell. In doubt they are
another sample: a second result can be deleted, and a replaced one cannot be restored.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Self

from gpuinvariants.io.schemas import SeenFile
from gpuinvariants.monitoring.inbox import DirectorySnapshot, is_sample_sheet, is_stack_file


class SampleIdentity(Enum):
    SAME = auto()
    NEW = auto()
    NEW_UNDER_OLD_SHEET = auto()
    """Every stack is another, but sample.toml, which is written last, is still the earlier sample's."""
    MIXED = auto()
    """Another sample was written over only some of the earlier sample's stacks."""


@dataclass(frozen=True, kw_only=True)
class FileChanges:
    """The files of a directory, compared with those that its result was made from. Sets hold file names."""

    stacks: set[str]
    untouched: set[str]
    """The very same files, which were not copied since."""
    retained: set[str]
    """Files with the same contents, which include `untouched`."""
    modified: set[str]
    """Files that are new, or have another size or modification time."""
    seen_stacks: set[str]
    counted_stacks: set[str]
    """Those of `seen_stacks` that the result counts."""
    has_fingerprints: bool
    """False for a record of format 1, with which a copy cannot be told from other contents."""

    @classmethod
    def from_snapshot(
        cls,
        snapshot: DirectorySnapshot,
        seen_files: dict[str, SeenFile],
        counted_stacks: set[str],
        result_mtime_ns: int,
    ) -> Self:
        untouched = set()
        retained = set()
        modified = set(snapshot.list_modified_files(seen_files))
        for name in snapshot.files.keys() & seen_files.keys():
            seen_file = seen_files[name]
            if name not in modified:
                retained.add(name)
                if snapshot.ctimes_ns[name] <= (seen_file.ctime_ns or result_mtime_ns):
                    untouched.add(name)
            elif seen_file.fingerprint and seen_file.fingerprint == snapshot.compute_fingerprint(name):
                retained.add(name)
        return cls(
            stacks=set(filter(is_stack_file, snapshot.files)),
            untouched=untouched,
            retained=retained,
            modified=modified,
            seen_stacks=set(filter(is_stack_file, seen_files)),
            counted_stacks=counted_stacks,
            has_fingerprints=any(seen_file.fingerprint for seen_file in seen_files.values()),
        )

    @property
    def replaced_stacks(self) -> set[str]:
        """Counted stacks that have other contents now. A broken stack that was repaired is not among them."""
        return (self.counted_stacks & self.stacks) - self.retained

    @property
    def removed_stacks(self) -> set[str]:
        return self.counted_stacks - self.stacks

    @property
    def is_sheet_modified(self) -> bool:
        return any(map(is_sample_sheet, self.modified))


def identify_sample(changes: FileChanges, has_same_start: bool | None) -> SampleIdentity:
    """`has_same_start` compares the sheet's start with the result's, and is None if one of them has none."""
    if not changes.stacks:
        return SampleIdentity.SAME  # until stacks arrive
    if changes.stacks & changes.untouched:
        is_overwritten = has_same_start is False and changes.replaced_stacks
        return SampleIdentity.MIXED if is_overwritten else SampleIdentity.SAME
    if has_same_start is False:
        return SampleIdentity.NEW

    if changes.stacks & changes.retained:
        is_exact_copy = changes.stacks == changes.seen_stacks and changes.modified <= changes.retained
        is_same = has_same_start or is_exact_copy or not changes.is_sheet_modified
    elif any(map(is_sample_sheet, changes.untouched)):
        if changes.counted_stacks and has_same_start:
            return SampleIdentity.NEW_UNDER_OLD_SHEET
        is_same = not changes.counted_stacks
    else:
        is_same = bool(has_same_start) and not changes.has_fingerprints and changes.stacks == changes.seen_stacks
    return SampleIdentity.SAME if is_same else SampleIdentity.NEW
