"""Write features as a NumPy archive or as CSV, one chunk of rows at a time."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gpuinvariants.io.atomic import write_output_file
from gpuinvariants.io.outputs import FEATURE_FILE
from gpuinvariants.io.tables import format_cell, write_table
from gpuinvariants.types import Array, FloatArray


@dataclass(frozen=True)
class FeatureTable:
    """The contents of a feature file. The CSV columns are in the order of the first four fields."""

    keys: Mapping[str, Array]
    """At least one array with a value per row, such as "files". In CSV their names are singular."""
    numbered_names: Sequence[str]
    """The features' CSV columns "misp-0", "misp-1" and so on, or none."""
    measurements: Mapping[str, Array] = field(default_factory=dict)
    names: Sequence[str] = ()
    """The features' descriptive CSV columns, or none."""
    weights: FloatArray | None = None
    """The weight for each of `names`, which only an archive stores."""


def _format_key(key: object) -> str:
    return '"' + format_cell(key).replace('"', '""') + '"' if isinstance(key, str) else str(key)


def _write_csv(path: Path, table: FeatureTable, chunks: Iterable[FloatArray]) -> None:
    """Format each row with one `%` operation, which is much faster than `csv` for thousands of columns."""
    key_columns = [name.removesuffix("s") for name in table.keys]
    write_table(path, [*key_columns, *table.numbered_names, *table.measurements, *table.names], rows=())
    feature_format = ",%.7g" * len(table.numbered_names or table.names)
    feature_rows = (row for chunk in chunks for row in chunk.tolist())
    key_rows = zip(*table.keys.values(), strict=True)
    with path.open("a", encoding="utf-8", errors="backslashreplace", newline="") as file:
        for row_index, (keys, features) in enumerate(zip(key_rows, feature_rows, strict=True)):
            feature_cells = feature_format % tuple(features)
            file.write(",".join(map(_format_key, keys)) + (feature_cells if table.numbered_names else ""))
            file.writelines(f",{str(values[row_index].item()).lower()}" for values in table.measurements.values())
            file.write((feature_cells if table.names else "") + "\n")


def _write_npz(path: Path, table: FeatureTable, chunks: Iterable[FloatArray]) -> None:
    shape = (len(next(iter(table.keys.values()))), len(table.numbered_names or table.names))
    members = {**table.keys, **table.measurements}
    if table.names and table.weights is not None:
        members |= {"feature_names": np.array(table.names), "feature_weights": table.weights}
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
        with archive.open("features.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_2_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
            for chunk in chunks:
                member.write(chunk.astype("<f4").tobytes())


def write_features(path: Path, table: FeatureTable, chunks: Iterable[FloatArray]) -> None:
    """Write `chunks` of shape (rows, features) as CSV if `path` ends in .csv, and otherwise as a NumPy archive."""
    with write_output_file(path, FEATURE_FILE) as partial_path:
        write = _write_csv if path.suffix.lower() == ".csv" else _write_npz
        write(partial_path, table, chunks)
