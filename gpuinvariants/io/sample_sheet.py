"""sample.toml: when a sample was taken, and from how much air."""

import difflib
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from gpuinvariants.aerobiology.hirst import compute_air_per_mm2
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import find_file_in_any_case
from gpuinvariants.io.schemas import PositionSource, RunHirst, RunSample, TimeAxis
from gpuinvariants.io.settings_file import SettingsFile, read_settings_file

SAMPLE_SHEET_FILE_NAME = "sample.toml"

_SAMPLE_TABLE = "sample"
_HIRST_TABLE = "hirst"
# By setting name.
_SAMPLE_EXAMPLES = {
    "start": "2027-04-05T13:00:00+02:00",
    "end": "2027-04-05T14:00:00+02:00",
    "air_per_mm2": "0.0764",
    "stacks": "225",
    "timezone": '"Europe/Berlin"',
}
_HIRST_EXAMPLES = {
    "flow_l_per_min": "10",
    "drum_mm_per_hour": "2",
    "deposit_width_mm": "14",
    "time_axis": '"+x"',
    "start_position_mm": "12.5",
    "centre_position_mm": "9.5",
    "positions": '"table"',
}
# By the result of `_normalize_key`.
_OTHER_SPELLINGS = {
    "starttime": "start",
    "endtime": "end",
    "airpermm²": "air_per_mm2",
    "centerpositionmm": "centre_position_mm",
}
_TIME_AXES: tuple[TimeAxis, ...] = ("+x", "-x", "+y", "-y")
_POSITION_SOURCES: tuple[PositionSource, ...] = ("table", "stage", "scan")
_MAX_TAPE_DURATION = timedelta(days=32)
_AIR_TOLERANCE = 0.005  # relative; allows for a value that is rounded to three digits
_MIN_TYPO_SIMILARITY = 0.78  # of `difflib`; an unknown key this close to a setting is taken for a misspelling of it
_VALID_YEARS = range(1901, 3000)


@dataclass(frozen=True)
class SampleSheet:
    """The settings of a sample.toml, each None if the file omits it."""

    start: datetime | None = None
    end: datetime | None = None
    air_per_mm2: float | None = None
    """m³ of air per mm² of the sample's surface: as stated, or else as it follows from `hirst`."""
    stacks: int | None = None
    """The number of stacks that the instrument announces."""
    timezone: str | None = None
    """The station's IANA time zone."""
    hirst: RunHirst | None = None

    def resolve_air_per_mm2(self, default: float | None) -> float | None:
        """The sheet describes this sample, so it takes precedence over air_per_mm2 (--air-per-mm2)."""
        return self.air_per_mm2 or default

    def list_air_conflicts(self, default: float | None) -> list[str]:
        """Return a sentence that names both values if `resolve_air_per_mm2` overrides a different `default`."""
        if not self.air_per_mm2 or not default or math.isclose(self.air_per_mm2, default, rel_tol=_AIR_TOLERANCE):
            return []
        return [
            f"{SAMPLE_SHEET_FILE_NAME} gives {self.air_per_mm2:.6g} m³ of air per mm², and air_per_mm2 (--air-per-mm2) "
            f"is {default:.6g}. The value of {SAMPLE_SHEET_FILE_NAME} is used: correct that file to change it."
        ]

    def build_record(self) -> RunSample:
        """Return the entry for run.json: the times in UTC, and the offset with which `start` was written."""
        record = RunSample(
            start=self.start.astimezone(UTC).isoformat() if self.start else None,
            end=self.end.astimezone(UTC).isoformat() if self.end else None,
            utc_offset=self.start.strftime("%:z") if self.start else None,
            timezone=self.timezone,
            stacks=self.stacks,
        )
        if self.hirst:
            record["hirst"] = self.hirst
        return record


def parse_time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name.strip())
    except KeyError, ValueError, OSError:
        raise InputError(f"{name!r} is not a time zone. Use a name like Europe/Berlin, or UTC.") from None


def _parse_time(value: object, time_zone: ZoneInfo | None) -> datetime:
    """Return a time with a UTC offset. `time_zone` applies if `value` has none."""
    if isinstance(value, str) and re.search(r"\d[:T]\d", value):
        value = datetime.fromisoformat(re.sub(r"\s*(UTC|GMT|Z)$", "Z", value.strip(), flags=re.IGNORECASE))
    if not isinstance(value, datetime):
        raise ValueError("it needs a time of day too" if isinstance(value, date) else "it is not a time")
    if value.year not in _VALID_YEARS:
        raise ValueError("the year is out of range")
    if value.tzinfo is not None:
        return value
    if time_zone is None:
        raise ValueError("it has no time zone")
    local_time = value.replace(tzinfo=time_zone)
    if local_time.utcoffset() != local_time.replace(fold=1).utcoffset():
        raise ValueError(f"the clocks change then in {time_zone.key}, so it needs its UTC offset")
    return local_time


def _parse_number(value: object) -> float:
    """Return NaN for a value that is neither a number nor a number in quotes."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            return float(value)
    return math.nan


def _parse_positive_number(value: object) -> float:
    number = _parse_number(value)
    if not 0 < number < math.inf:
        raise ValueError("it must be a positive number")
    return number


def _parse_positive_integer(value: object) -> int:
    number = _parse_number(value)
    if not (number > 0 and number.is_integer()):
        raise ValueError("it must be a positive whole number")
    return int(number)


def _parse_coordinate(value: object) -> float:
    number = _parse_number(value)
    if not math.isfinite(number):
        raise ValueError("it must be a number")
    return number


def _parse_choice[Choice: str](value: object, choices: tuple[Choice, ...]) -> Choice:
    for choice in choices:
        if choice == str(value).strip().casefold():
            return choice
    raise ValueError(f"it must be one of {', '.join(map(repr, choices))}")


def _normalize_key(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.casefold())


type _Entry = tuple[str, object]


def _group_entries(file: SettingsFile) -> dict[str, list[_Entry]]:
    """Return the entries by table. The top-level ones belong to [sample], whose heading is optional."""
    entries: dict[str, list[_Entry]] = {}
    for key, value in file.values.items():
        if not isinstance(value, dict):
            entries.setdefault(_SAMPLE_TABLE, []).append((key, value))
        elif _normalize_key(key) in (_SAMPLE_TABLE, _HIRST_TABLE):
            entries.setdefault(_normalize_key(key), []).extend(value.items())
        else:
            raise InputError(
                f"{file.path}: there is no table [{key}], only [{_SAMPLE_TABLE}] and [{_HIRST_TABLE}]. "
                "Correct the heading, or turn the table into comments with #."
            )
    return entries


class _SheetParser:
    """Looks up entries by setting name, and reports errors with their line and the key as it was typed."""

    def __init__(self, file: SettingsFile, entries: Iterable[_Entry], examples: Mapping[str, str]) -> None:
        self._file = file
        self._examples = examples
        self._names = {_normalize_key(name): name for name in examples}
        self._names |= {spelling: name for spelling, name in _OTHER_SPELLINGS.items() if name in examples}
        self._entries: dict[str, _Entry] = {}
        for key, value in entries:
            name = self._names.get(_normalize_key(key))
            if name is None:
                raise self._create_unknown_key_error(key)
            if name in self._entries:
                raise self.create_error(name, "it is given twice", key=key)
            self._entries[name] = key, value

    def _locate_key(self, key: str) -> str:
        return f"{self._file.path}, line {self._file.find_line_number(key)}, {key}"

    def create_error(self, name: str, reason: str, *, key: str | None = None) -> InputError:
        location = self._locate_key(key or self._entries[name][0])
        return InputError(f"{location}: {reason}. Write it like {name} = {self._examples[name]}")

    def create_missing_error(self, name: str, required_by: str) -> InputError:
        return InputError(f"{self._file.path}: {required_by} needs {name}. Add it like {name} = {self._examples[name]}")

    def parse_setting[Value](self, name: str, parse_value: Callable[[object], Value]) -> Value | None:
        if name not in self._entries:
            return None
        try:
            return parse_value(self._entries[name][1])
        except (ValueError, OverflowError) as error:
            raise self.create_error(name, str(error).rstrip(".")) from None

    def _create_unknown_key_error(self, key: str) -> InputError:
        normalized_key = _normalize_key(key)
        if normalized_key in map(_normalize_key, _SAMPLE_EXAMPLES | _HIRST_EXAMPLES):
            side = "above" if self._examples is _HIRST_EXAMPLES else "under"
            return InputError(f"{self._locate_key(key)}: it must stand {side} the heading [{_HIRST_TABLE}].")
        if matches := difflib.get_close_matches(normalized_key, self._names, n=1, cutoff=_MIN_TYPO_SIMILARITY):
            return self.create_error(self._names[matches[0]], "there is no such setting", key=key)
        return InputError(
            f"{self._locate_key(key)}: there is no such setting, only {', '.join(self._examples)}. "
            "Correct it, or turn it into a comment with #."
        )


def _parse_hirst_table(parser: _SheetParser) -> RunHirst:
    def parse_required_number(name: str) -> float:
        number = parser.parse_setting(name, _parse_positive_number)
        if number is None:
            raise parser.create_missing_error(name, f"[{_HIRST_TABLE}]")
        return number

    hirst = RunHirst(
        flow_l_per_min=parse_required_number("flow_l_per_min"),
        drum_mm_per_hour=parse_required_number("drum_mm_per_hour"),
        deposit_width_mm=parse_required_number("deposit_width_mm"),
        time_axis=parser.parse_setting("time_axis", lambda value: _parse_choice(value, _TIME_AXES)),
        start_position_mm=parser.parse_setting("start_position_mm", _parse_coordinate),
        centre_position_mm=parser.parse_setting("centre_position_mm", _parse_coordinate),
        positions=parser.parse_setting("positions", lambda value: _parse_choice(value, _POSITION_SOURCES)),
    )
    if hirst["time_axis"] is None:
        if (hirst["start_position_mm"], hirst["centre_position_mm"]) != (None, None):
            raise parser.create_missing_error("time_axis", "a position on the tape")
    elif hirst["start_position_mm"] is None:
        raise parser.create_missing_error("start_position_mm", "time_axis")
    return hirst


def _add_hirst_table(sheet: SampleSheet, hirst: RunHirst, parser: _SheetParser) -> SampleSheet:
    if sheet.start and sheet.end:
        if sheet.end - sheet.start > _MAX_TAPE_DURATION:
            raise parser.create_error("end", f"no tape runs for more than {_MAX_TAPE_DURATION.days} days")
    elif hirst["time_axis"]:
        raise parser.create_missing_error("end" if sheet.start else "start", "time_axis")
    air_per_mm2 = compute_air_per_mm2(hirst["flow_l_per_min"], hirst["drum_mm_per_hour"], hirst["deposit_width_mm"])
    if sheet.air_per_mm2 and not math.isclose(sheet.air_per_mm2, air_per_mm2, rel_tol=_AIR_TOLERANCE):
        reason = f"it is {sheet.air_per_mm2:g}, but [{_HIRST_TABLE}] gives {air_per_mm2:.4g}; omit one of them"
        raise parser.create_error("air_per_mm2", reason)
    return replace(sheet, air_per_mm2=air_per_mm2, hirst=hirst)


def read_sample_sheet(path: Path) -> SampleSheet:
    """Read a sample.toml. Keys may have any letter case. An unknown key or table is an error."""
    file = read_settings_file(path)
    entries = _group_entries(file)
    parser = _SheetParser(file, entries.get(_SAMPLE_TABLE, ()), _SAMPLE_EXAMPLES)
    hirst_parser = _SheetParser(file, entries[_HIRST_TABLE], _HIRST_EXAMPLES) if _HIRST_TABLE in entries else None
    time_zone = parser.parse_setting("timezone", lambda value: parse_time_zone(str(value)))
    sheet = SampleSheet(
        start=parser.parse_setting("start", lambda value: _parse_time(value, time_zone)),
        end=parser.parse_setting("end", lambda value: _parse_time(value, time_zone)),
        air_per_mm2=parser.parse_setting("air_per_mm2", _parse_positive_number),
        stacks=parser.parse_setting("stacks", _parse_positive_integer),
        timezone=time_zone.key if time_zone else None,
    )
    if sheet.start and sheet.end and sheet.end.timestamp() <= sheet.start.timestamp():
        raise parser.create_error("end", "it is not after the start")
    return _add_hirst_table(sheet, _parse_hirst_table(hirst_parser), parser) if hirst_parser else sheet


def find_sample_sheet(directory: Path) -> Path | None:
    return find_file_in_any_case(directory, SAMPLE_SHEET_FILE_NAME)
