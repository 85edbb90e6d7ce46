"""The writers of a result directory. They store what they are given, and decide nothing."""

import csv
import hashlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from gpuinvariants.aerobiology.concentration import ConcentrationRow
from gpuinvariants.io import schemas
from gpuinvariants.io.atomic import write_file_atomically
from gpuinvariants.io.crop_store import open_crop_writer
from gpuinvariants.io.results import encode_run
from gpuinvariants.io.tables import format_cell, open_table_writer, write_table
from gpuinvariants.pipeline.period_table import tabulate_periods
from gpuinvariants.pipeline.results import TileResult
from gpuinvariants.report.sample import SampleReport
from gpuinvariants.types import BoolArray, Unit

_ROW_SPOOL_NAME = "particles.spool"


@dataclass(frozen=True)
class Result:
    """A finished result directory, as `analyze` and `reclassify` return it.

    Parameters
    ----------
    folder : pathlib.Path
        The directory.
    concentrations : list of dict
        The rows of concentrations.csv, by column name, with None for an empty cell.
    run : dict
        The contents of run.json: the settings, the stacks, the area in mm² and the air volume in m³.

    Examples
    --------
    >>> result = gi.analyze("demo/sample/stack_000.tif", "counts", mode="transmitted", radius=(5, 25))
    >>> result.folder.name, result.run["settings"]["unit"]
    ('counts', 'um')
    """

    folder: Path
    concentrations: list[dict[str, Any]]
    run: schemas.RunRecord


class ParticleSpool:
    """Stores the crops and rows of particles as they arrive, so that memory does not grow with the sample.

    Whether a stack is counted is known only after aggregation, so the rows wait in a temporary file.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._files = ExitStack()
        self._crop_writer = self._files.enter_context(open_crop_writer(directory / schemas.CROPS_FILE_NAME))
        self._write_rows: Callable[[Iterable[Iterable[object]]], None] | None = None
        self._identity = hashlib.sha256()
        self.particle_count = 0

    @property
    def result_id(self) -> str:
        """A hash of the stacks' names and the particles' positions, which is the same if the ids mean the same."""
        return self._identity.hexdigest()

    def add_tile(self, stack_name: str, unit: Unit, tile: TileResult) -> None:
        """Append a tile's particles. Their ids continue from `particle_count`."""
        if self._write_rows is None:
            header = ["id", "stack", *(name.format(unit=unit) for name in tile.columns)]
            self._write_rows = self._files.enter_context(open_table_writer(self._directory / _ROW_SPOOL_NAME, header))
        rows = zip(*(values.tolist() for values in tile.columns.values()), strict=True)
        self._write_rows((particle_id, stack_name, *row) for particle_id, row in enumerate(rows, self.particle_count))
        self._crop_writer.add(stack_name, tile.crops)
        positions = np.rint([tile.columns["y_{unit}"], tile.columns["x_{unit}"]]).astype("<i8")
        self._identity.update(stack_name.encode(errors="backslashreplace") + positions.tobytes())
        self.particle_count += len(tile.crops)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self._crop_writer.set_result_id(self.result_id)
        self._files.__exit__(error_type, error, traceback)

    def write_particle_table(self, counted: BoolArray) -> None:
        """Turn the closed spool into particles.csv, with the aggregation's value of `counted` for each particle."""
        spool_path = self._directory / _ROW_SPOOL_NAME
        with (
            spool_path.open(newline="", encoding="utf-8") as spool_file,
            (self._directory / schemas.PARTICLES_FILE_NAME).open("w", newline="", encoding="utf-8") as table_file,
        ):
            rows = csv.reader(spool_file)
            writer = csv.writer(table_file, lineterminator="\n")
            header = next(rows)
            writer.writerow(header)
            counted_column = header.index("counted")
            for row, is_counted in zip(rows, counted.tolist(), strict=True):
                row[counted_column] = format_cell(is_counted)
                writer.writerow(row)
        spool_path.unlink()


def write_summary_files(
    directory: Path,
    run: schemas.RunRecord,
    concentrations: Sequence[ConcentrationRow],
    report: SampleReport,
    *,
    atomically: bool = False,
) -> None:
    """Write the tables of counts, report.html and, last, run.json. A new directory needs no `atomically`."""
    open_path = write_file_atomically if atomically else nullcontext
    page = report.render_page(run, concentrations)
    with open_path(directory / schemas.CONCENTRATIONS_FILE_NAME) as path:
        write_table(path, list(concentrations[0]), (row.values() for row in concentrations))
    if "periods" in run:
        period_rows = list(tabulate_periods(run["periods"], concentrations))
        with open_path(directory / schemas.PERIODS_FILE_NAME) as path:
            write_table(path, list(period_rows[0]), (row.values() for row in period_rows))
    with open_path(directory / schemas.REPORT_FILE_NAME) as path:
        path.write_bytes(page)
    with open_path(directory / schemas.RUN_FILE_NAME) as path:
        path.write_bytes(encode_run(run))
