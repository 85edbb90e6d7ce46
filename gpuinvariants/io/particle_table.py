"""Read particles.csv, as it was written or as a spreadsheet saved it again."""

import csv
import functools
import math
import operator
import re
import unicodedata
from contextlib import suppress
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.records import create_read_error
from gpuinvariants.io.schemas import PARTICLES_FILE_NAME, RUN_FORMAT, RunRecord
from gpuinvariants.io.tables import find_header

LABEL_COLUMNS = ("label", "best_label")

_OPTIONAL_NUMBER_COLUMNS = ("score", "decision", "certainty", "novelty", "circularity", "mask_label")
_UNIT_SUFFIX = re.compile(r"_(um|px)[23]?$")
# A spreadsheet saves true and false in its user's language.
_TRUE_WORDS = "true 1 yes wahr vrai verdadero verdadeiro vero waar sant sann sand tosi prawda pravda igaz истина"
_FALSE_WORDS = "false 0 no falsch faux falso onwaar falskt usann falsk epätosi fałsz nepravda hamis ложь"
_BOOLEAN_TEXTS = dict.fromkeys(_TRUE_WORDS.split(), "true") | dict.fromkeys(_FALSE_WORDS.split(), "false")


type ParticleTable = dict[str, list[str]]
"""The columns in the order of the ids, as `analyze` wrote them but without the apostrophes that escape formulas."""


@functools.lru_cache(maxsize=4096)
def get_label_key(label: str) -> str:
    """Return a text that is equal for all spellings of a class: in any letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def is_number_column(name: str) -> bool:
    return name == "id" or name in _OPTIONAL_NUMBER_COLUMNS or bool(_UNIT_SUFFIX.search(name))


def create_table_error(result_directory: Path, cause: str) -> InputError:
    return InputError(
        f"{result_directory / PARTICLES_FILE_NAME} was changed after it was written: {cause}. "
        "Restore it, or run analyze again. To correct a particle, use `gpuinvariants label`."
    )


def _is_header(cells: list[str]) -> bool:
    return {"id", "stack"} <= {name.strip().lower() for name in cells}


def _is_finite_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _normalize_numbers(cells: list[str], column: str, is_required: bool, line_numbers: list[int]) -> list[str]:
    """Return `cells` with decimal points."""
    texts = [cell.replace(",", ".") for cell in cells] if "," in "".join(cells) else cells
    with suppress(ValueError):
        if math.isfinite(sum(map(float, texts if is_required else filter(None, texts)))):
            return texts
    row = next(row for row, text in enumerate(texts) if (text or is_required) and not _is_finite_number(text))
    raise ValueError(f"in line {line_numbers[row]}, {column} is {cells[row]!r}, which is no number")


def _normalize_booleans(cells: list[str], column: str, line_numbers: list[int]) -> list[str]:
    texts = [_BOOLEAN_TEXTS.get(cell.lower(), "") for cell in cells]
    if "" in texts:
        row = texts.index("")
        raise ValueError(f"in line {line_numbers[row]}, {column} is {cells[row]!r}, instead of true or false")
    return texts


def _split_columns(lines: list[str], required_columns: list[str], all_columns: bool) -> tuple[ParticleTable, list[int]]:
    """Return the cells by column, and each row's line number. Empty rows and unnamed columns are omitted."""
    header_index, delimiter = find_header(lines, _is_header, "it is not a UTF-8 table with the columns id and stack")
    reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
    indices = {name.strip().lower(): index for index, name in enumerate(next(reader)) if name.strip()}
    for column in required_columns:
        if column not in indices:
            raise ValueError(f"the column {column} is missing")
    names = list(indices) if all_columns else required_columns
    select_cells = operator.itemgetter(*(indices[name] for name in names))
    padding = [""] * max(indices.values())
    selected_cells: list[str] = []
    line_numbers = []
    for cells in reader:
        if any(map(str.strip, cells)):
            selected_cells += map(str.strip, select_cells(cells + padding))
            line_numbers.append(header_index + reader.line_num)
    return {name: selected_cells[offset :: len(names)] for offset, name in enumerate(names)}, line_numbers


def _parse_table(lines: list[str], unit: str, all_columns: bool) -> ParticleTable:
    """Raise `ValueError` with the cause if a cell cannot be restored."""
    required_numbers = ["id", *(f"{name}_{unit}" for name in ("z", "y", "x", "radius"))]
    required_columns = [*required_numbers, *LABEL_COLUMNS, "certainty", "counted"]
    table, line_numbers = _split_columns(lines, required_columns, all_columns)
    for column, cells in table.items():
        if is_number_column(column):
            table[column] = _normalize_numbers(cells, column, column in required_numbers, line_numbers)
        elif column == "counted":
            table[column] = _normalize_booleans(cells, column, line_numbers)
        else:
            table[column] = [cell.removeprefix("'") for cell in cells]
    return table


def _restore_ids_and_names(table: ParticleTable, run: RunRecord) -> ParticleTable:
    """Sort by id, and take stack names and the classes' spelling from run.json: a spreadsheet turns "007" into 7."""
    stack_names = [stack["stack"] for stack in run["inputs"] for _ in range(stack["particles"])]
    expected_ids = list(range(len(stack_names)))
    ids = list(map(float, table["id"]))
    if sorted(ids) != expected_ids:
        raise ValueError(f"its {len(ids)} rows are not those of the {len(stack_names)} particles in run.json")
    if ids != expected_ids:
        order = sorted(expected_ids, key=ids.__getitem__)
        table = {column: [cells[row] for row in order] for column, cells in table.items()}
    classes = (*run["model"]["classes"], "unknown") if run["model"] else ()
    spellings = {get_label_key(name): name for name in classes}
    labels = {column: [spellings.get(get_label_key(cell), cell) for cell in table[column]] for column in LABEL_COLUMNS}
    return table | labels | {"id": list(map(str, expected_ids)), "stack": stack_names}


def read_particle_table(result_directory: Path, run: RunRecord, *, all_columns: bool = True) -> ParticleTable:
    """Read the table of the result whose run.json is `run`. Without `all_columns`, only those that a count needs."""
    path = result_directory / PARTICLES_FILE_NAME
    try:
        with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
            return _restore_ids_and_names(_parse_table(list(file), run["settings"]["unit"], all_columns), run)
    except OSError as error:
        raise create_read_error(RUN_FORMAT, path, error) from error
    except (ValueError, csv.Error) as error:
        raise create_table_error(result_directory, str(error)) from error
