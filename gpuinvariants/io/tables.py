"""CSV that spreadsheets, pandas and R read without options, and the header of a table that one of them saved."""

import csv
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

type Rows = Iterable[Iterable[object]]
type RowWriter = Callable[[Rows], None]

# A spreadsheet evaluates text with these prefixes. The apostrophe is the escape character, so it is escaped too.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20


class Verbatim(str):
    """A cell that is written without escaping, such as a negative number read from one of our tables."""


def format_cell(value: object) -> str:
    """Return a value as text. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe."""
    if type(value) is float:  # most cells are, and class patterns are slow
        return f"{value:.7g}" if math.isfinite(value) else ""
    match value:
        case Verbatim():
            return value
        case str():
            return f"'{value}" if value.startswith(_FORMULA_PREFIXES) else value
        case bool() | np.bool_():
            return "true" if value else "false"
        case float() | np.floating():
            return format_cell(float(value))
    return "" if value is None else str(value)


@contextmanager
def open_table_writer(path: Path, header: Sequence[str]) -> Iterator[RowWriter]:
    """Create a table, and yield a function that appends rows to it."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(format_cell, header))
        yield lambda rows: writer.writerows(map(format_cell, row) for row in rows)


def write_table(path: Path, header: Sequence[str], rows: Rows) -> None:
    with open_table_writer(path, header) as write_rows:
        write_rows(rows)


def write_columns(path: Path, columns: Mapping[str, Iterable[object]]) -> None:
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def find_header(lines: Sequence[str], is_header: Callable[[list[str]], bool], error_message: str) -> tuple[int, str]:
    """Return the index of the first line whose cells pass `is_header`, and the delimiter that separates them."""
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                return index, delimiter
    raise ValueError(error_message)
