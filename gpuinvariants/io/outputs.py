"""What an output may replace: only an earlier output of its own kind, and never an input."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gpuinvariants.errors import InputError
from gpuinvariants.io.schemas import MODEL_SETTINGS_MEMBER, REPORT_FILE_NAME, RUN_FILE_NAME, ManifestRecord

type DirectoryCheck = Callable[[Path], bool]
"""Tests that a directory holds one kind of output, and nothing else."""

_HEAD_BYTE_COUNT = 2**16
_FEATURE_HEADER = re.compile(rb"(label|file),[^\n]*(-0|,touches_border)[,\n]")


@dataclass(frozen=True)
class OutputKind:
    """A kind of output file."""

    description: str
    """Completes the sentence "PATH is not ..."."""
    matches: Callable[[Path], bool]
    """Tests an existing file by its contents."""


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTE_COUNT)


def _list_archive_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [name.removesuffix(".npy") for name in archive.namelist()]
    except zipfile.BadZipFile:
        return []


def _is_model(path: Path) -> bool:
    members = _list_archive_members(path)
    return MODEL_SETTINGS_MEMBER in members and any(name.startswith("classifier.") for name in members)


def _is_feature_file(path: Path) -> bool:
    return {"features", "files"} <= set(_list_archive_members(path)) or bool(_FEATURE_HEADER.match(_read_head(path)))


def _is_classification_table(path: Path) -> bool:
    return _read_head(path).startswith(b"file,label,best_label,decision\n")


def _create_page_kind(description: str, title: str) -> OutputKind:
    title_element = f"<title>{title} · gpuinvariants</title>".encode()

    def is_page(path: Path) -> bool:
        # A result's report has the name of its directory as its title, which can be `title`.
        is_result_report = path.name == REPORT_FILE_NAME and path.with_name(RUN_FILE_NAME).exists()
        return title_element in _read_head(path) and not is_result_report

    return OutputKind(description, is_page)


def make_manifest_check(manifest_name: str) -> DirectoryCheck:
    """Return a check that a directory holds only the JSON file `manifest_name` and the files that it lists."""

    def holds_only_listed_files(directory: Path) -> bool:
        try:
            manifest = msgspec.convert(json.loads((directory / manifest_name).read_bytes()), ManifestRecord)
            file_names = {path.name for path in directory.iterdir()}
        except OSError, ValueError, msgspec.ValidationError:
            return False
        return file_names <= {manifest_name, *manifest.files}

    return holds_only_listed_files


MODEL_FILE = OutputKind("a model", _is_model)
FEATURE_FILE = OutputKind("a file that `features` wrote", _is_feature_file)
CLASSIFICATION_TABLE = OutputKind("a table that `classify` wrote", _is_classification_table)
EVALUATION_REPORT = _create_page_kind("an evaluation report", "Evaluation")
EXEMPLAR_REPORT = _create_page_kind("a page that `explain` wrote", "Exemplars")


def _iterate_paths(values: Iterable[object]) -> Iterator[Path]:
    """Yield the paths among `values` and in its lists. Other values, such as None or a loaded model, are no files."""
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield Path(value)
        elif isinstance(value, list | tuple):
            yield from _iterate_paths(value)


def _check_inputs_are_outside(target: Path, inputs: Iterable[object]) -> None:
    """Compare by inode, which sees through links, mount points and a file system that ignores letter case."""
    checked_paths: set[Path] = set()
    for input_path in filter(Path.exists, _iterate_paths(inputs)):
        resolved_path = input_path.resolve()
        link_directory = (input_path.parent if input_path.is_symlink() else resolved_path).resolve()
        paths = {resolved_path, *resolved_path.parents, link_directory, *link_directory.parents} - checked_paths
        if any(path.samefile(target) for path in paths):
            raise InputError(
                f"Writing {target} would replace the input {input_path}. Inputs are never replaced: choose a new path."
            )
        checked_paths |= paths


def check_output_file(target: Path, kind: OutputKind, overwrite: bool = True, inputs: Iterable[object] = ()) -> None:
    """Raise `InputError` unless `target` is new, or may be replaced: with `overwrite`, if empty or of `kind`."""
    if not target.exists():
        return
    if target.is_dir():
        raise InputError(f"{target} is a directory. Set the output path to the name of a file.")
    _check_inputs_are_outside(target, inputs)
    if not target.is_file() or (target.stat().st_size and not kind.matches(target)):
        raise InputError(f"{target} exists and is not {kind.description}, so it is not replaced. Choose another name.")
    if not overwrite:
        raise InputError(f"{target} exists. Choose another name, or replace it with overwrite=True (--overwrite).")


def check_output_directory(
    target: Path, overwrite: bool, is_replaceable: DirectoryCheck, inputs: Iterable[object] = ()
) -> bool:
    """Return whether `target` has contents to replace. Raise `InputError` if they must not be replaced."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return False
    _check_inputs_are_outside(target, inputs)
    if not target.is_dir() or not is_replaceable(target):
        raise InputError(f"{target} holds files that this command did not write. Choose a new directory.")
    if not overwrite:
        raise InputError(f"{target} exists. Choose another directory, or replace it with overwrite=True (--overwrite).")
    return True
