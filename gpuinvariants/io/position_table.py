"""positions.csv: the centre of each field of a slide."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.tables import find_header

POSITION_TABLE_FILE_NAME = "positions.csv"

type Position = tuple[float, float]
"""(y, x) in mm."""

_MAX_FILE_BYTES = 2**25
_NAME_COLUMNS = ("file", "filename", "image", "stack", "field", "name")
_MILLIMETRES_BY_UNIT = {"mm": 1.0, "um": 1e-3, "μm": 1e-3}
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_REMEDY = "Save it as UTF-8 CSV with the columns file, x_mm and y_mm (or x_um and y_um), and a row for each image."


def _normalize_heading(heading: str) -> str:
    """Make "X (mm)" and "x_mm" equal."""
    return re.sub(r"[\W_]", "", heading.casefold())


def _is_header(cells: list[str]) -> bool:
    headings = set(map(_normalize_heading, cells))
    return not headings.isdisjoint(_NAME_COLUMNS) and any(heading.startswith("x") for heading in headings)


def _find_coordinate_column(headings: Sequence[str], axis: str) -> tuple[int, float]:
    """Return the column's index, and the millimetres in its unit."""
    columns = [
        (index, factor)
        for index, heading in enumerate(headings)
        for unit, factor in _MILLIMETRES_BY_UNIT.items()
        if heading == axis + unit
    ]
    if len(columns) != 1:
        raise ValueError(f"it has {len(columns)} columns named {axis}_mm or {axis}_um, and needs one")
    return columns[0]


def _parse_coordinate(text: str, millimetres_per_unit: float) -> float:
    # No stage travels 1,000 mm, so only a length in micrometres can have a thousands separator.
    if millimetres_per_unit < 1 and _THOUSANDS_OR_DECIMAL.fullmatch(text):
        raise ValueError(f"the comma in {text!r} can be a decimal sign or a thousands separator")
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError(f"the coordinate {text!r} is not a number")
    return value * millimetres_per_unit


def _parse_table(lines: Sequence[str]) -> dict[str, Position]:
    header_index, delimiter = find_header(lines, _is_header, "it has no header with the columns file and x_mm")
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
    headings = list(map(_normalize_heading, next(reader)))
    name_column = next(headings.index(name) for name in _NAME_COLUMNS if name in headings)
    coordinate_columns = [_find_coordinate_column(headings, axis) for axis in "yx"]

    positions: dict[str, Position] = {}
    for row in reader:
        cells = [cell.strip() for cell in row] + [""] * (len(headings) - len(row))
        if not any(cells[index] for index, _ in coordinate_columns):
            continue  # an empty row or a note; an image without a position is reported by its name
        try:
            if any(cells[len(headings) :]):
                raise ValueError(f"there are {len(cells)} cells for {len(headings)} columns")
            y, x = (_parse_coordinate(cells[index], factor) for index, factor in coordinate_columns)
            if positions.setdefault(cells[name_column], (y, x)) != (y, x):
                raise ValueError(f"{cells[name_column]!r} has a second position")
        except ValueError as error:
            raise ValueError(f"in line {header_index + reader.line_num}, {error}") from None
    return positions


def read_position_table(path: Path) -> dict[str, Position]:
    """Return the positions by the text of the column `file`."""
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {_MAX_FILE_BYTES} bytes. {_REMEDY}")
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            return _parse_table(list(file))
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {error}. {_REMEDY}") from None


class PositionIndex:
    """Finds a field's row: by its exact name, or else without the directory, letter case and leading zeros."""

    def __init__(self, positions: Mapping[str, Position]) -> None:
        self._positions = positions
        self._positions_by_key: dict[str, set[Position]] = {}
        for name, position in positions.items():
            self._positions_by_key.setdefault(self._normalize_name(name), set()).add(position)

    @staticmethod
    def _normalize_name(name: str) -> str:
        return re.split(r"[/\\]", name)[-1].casefold().lstrip("0")

    def find_position(self, names: Sequence[str]) -> Position | None:
        """Return the position under the first of `names` that identifies one."""
        for name in names:
            if name in self._positions:
                return self._positions[name]
        for name in names:
            matches = self._positions_by_key.get(self._normalize_name(name), set())
            if len(matches) == 1:
                return next(iter(matches))
        return None
