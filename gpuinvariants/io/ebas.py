"""EBAS NASA Ames 1001, the file format that European networks submit to NILU's database."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.season_periods import DAY_SECONDS, HOUR_SECONDS
from gpuinvariants.aerobiology.series import MIN_COVERAGE, PeriodFlag, SampleSeries, compute_period_means
from gpuinvariants.io.ebas_station import Station, assign_components
from gpuinvariants.types import FloatArray

_MINUTE_SECONDS = 60
_PERIOD_UNIT_SECONDS = {"w": 7 * DAY_SECONDS, "d": DAY_SECONDS, "h": HOUR_SECONDS, "mn": _MINUTE_SECONDS, "s": 1}
_TIMESTAMP_FORMAT = "%Y%m%d%H%M%S"
_METADATA_KEY_WIDTH = 30
_MATRIX = "aerosol"
_UNIT = "1/m3"

# EBAS defines level 1.5 as automatic hourly averages, and level 1 as values at the instrument's own resolution.
_HOURLY_DATA_LEVEL = "1.5"
_NATIVE_DATA_LEVEL = "1"

# EBAS flags. A flag column concatenates them as the decimals of one number.
_MISSING_FLAG = "999"
_SAMPLING_ANOMALY_FLAG = "659"  # invalid
_RECOVERY_ANOMALY_FLAG = "531"  # valid, but inaccurate
# (limit, flag) for a data completeness below the limit. Only the last flag leaves the value valid.
_COMPLETENESS_FLAGS = ((0.5, "391"), (MIN_COVERAGE, "393"), (0.9, "394"))


@dataclass(frozen=True, eq=False, kw_only=True)
class _DataTable:
    """The data rows of one file, in chronological order. Times are Unix times."""

    year: int
    component_names: list[str]
    start_times: FloatArray
    end_times: FloatArray
    values: FloatArray
    """(row, component, 2): the concentration and its Poisson standard error in grains per m³; NaN if missing."""
    flags: list[str]
    """For each row, the flags of the values that are not missing."""
    is_hirst: bool

    @property
    def sample_seconds(self) -> float:
        return _find_typical_seconds(self.end_times - self.start_times)

    @property
    def spacing_seconds(self) -> float:
        """The typical time between the starts of two rows."""
        return _find_typical_seconds(np.diff(self.start_times)) if len(self.start_times) > 1 else self.sample_seconds

    @property
    def is_uniform(self) -> bool:
        """Whether several rows start at equal intervals."""
        return len(np.unique(np.diff(self.start_times))) == 1

    @property
    def flag_digit_count(self) -> int:
        return max(map(len, [_MISSING_FLAG, *self.flags]))

    @property
    def missing_value_text(self) -> str:
        """All nines, with one digit more than the largest value."""
        digit_count = int(math.log10(np.nanmax(self.values, initial=1))) + 1
        return "9" * (digit_count + 1) + ".99"


def _find_typical_seconds(durations: FloatArray) -> float:
    """Return the duration that NILU's reader expects in the header.

    Among more than three, it is one that makes up 75 %, or else the mean of two that make up 90 %; else the median.
    """
    values, counts = zip(*Counter(durations.tolist()).most_common(2), strict=True)
    if len(durations) > 3 and counts[0] >= 0.75 * len(durations):
        return float(values[0])
    if len(durations) > 3 and sum(counts) >= 0.9 * len(durations):
        return float(np.mean(values))
    return float(np.median(durations))


def _list_gap_rows(start_times: FloatArray, end_times: FloatArray) -> FloatArray:
    """Return (2, row): the starts and ends of the samples that a regular schedule would have had in the gaps."""
    if len(start_times) < 2:
        return np.empty((2, 0))
    sample_seconds = statistics.median_low((end_times - start_times).tolist())
    spacing_seconds = max(statistics.median_low(np.diff(start_times).tolist()), sample_seconds)
    # Two samples alone do not tell a gap from a schedule with pauses.
    if spacing_seconds >= 2 * sample_seconds and len(start_times) == 2:
        spacing_seconds = sample_seconds
    first_starts = end_times[:-1] + spacing_seconds - sample_seconds
    row_counts = np.maximum((start_times[1:] - sample_seconds - first_starts) // spacing_seconds + 1, 0)
    gap_starts = np.concatenate(
        [start + spacing_seconds * np.arange(count) for start, count in zip(first_starts, row_counts, strict=True)]
    )
    return np.array([gap_starts, gap_starts + sample_seconds])


def _format_flags(period_flags: int, completeness: float) -> str:
    flags = [flag for limit, flag in _COMPLETENESS_FLAGS if completeness < limit][:1]
    if period_flags & PeriodFlag.REJECTED:
        flags.insert(0, _RECOVERY_ANOMALY_FLAG)
    if period_flags & PeriodFlag.DOUBTFUL:
        flags.insert(0, _SAMPLING_ANOMALY_FLAG)
    return "".join(flags)


def _build_data_table(
    series: SampleSeries, sample_periods: FloatArray, components: Mapping[str, Sequence[int]], year: int
) -> _DataTable:
    """Return a row for each of `sample_periods` (2, sample), and rows of missing values in the gaps between them."""
    periods = np.hstack([sample_periods, _list_gap_rows(*sample_periods)])
    start_times, end_times = periods[:, np.argsort(periods[0])]
    means = compute_period_means(series, start_times, end_times)

    values = np.full((len(start_times), len(components), 2), np.nan)
    for component_index, taxon_indices in enumerate(components.values()):
        concentrations = means.corrected.mean[:, taxon_indices]
        variances = means.standard_error[:, taxon_indices] ** 2
        sums = np.stack([np.nansum(concentrations, axis=1), np.sqrt(np.nansum(variances, axis=1))], axis=1)
        is_measured = ~np.isnan(concentrations).all(axis=1)
        values[is_measured, component_index] = sums[is_measured]
    completeness = np.where(np.isnan(means.rejected_share), 1, means.coverage.max(axis=1))  # a gap has its own flag
    return _DataTable(
        year=year,
        component_names=list(components),
        start_times=start_times,
        end_times=end_times,
        values=values,
        flags=list(map(_format_flags, means.flags[:, 0].tolist(), completeness.tolist())),
        is_hirst=not np.isnan(means.examined_share).all(),
    )


def _format_period_code(duration_seconds: float) -> str:
    """Return a duration in the largest unit that divides it, such as "3h", rounded as NILU's reader rounds it."""
    seconds = round(duration_seconds)
    if seconds > 4 * DAY_SECONDS:
        seconds = round(seconds / DAY_SECONDS) * DAY_SECONDS
    elif seconds > DAY_SECONDS or (seconds > HOUR_SECONDS and seconds % _MINUTE_SECONDS):
        seconds = round(seconds / HOUR_SECONDS) * HOUR_SECONDS
    elif seconds > HOUR_SECONDS / 4:
        seconds = round(seconds / _MINUTE_SECONDS) * _MINUTE_SECONDS
    unit = next(unit for unit, unit_seconds in _PERIOD_UNIT_SECONDS.items() if seconds % unit_seconds == 0)
    return f"{seconds // _PERIOD_UNIT_SECONDS[unit]}{unit}"


def _build_metadata(station: Station, table: _DataTable, creation_time: datetime) -> dict[str, str]:
    """Return the EBAS metadata elements, among them the file name that EBAS prescribes."""
    start_timestamp = datetime.fromtimestamp(table.start_times[0], UTC).strftime(_TIMESTAMP_FORMAT)
    creation_timestamp = creation_time.strftime(_TIMESTAMP_FORMAT)
    period_code = _format_period_code(table.end_times[-1] - table.start_times[0])
    resolution_code = _format_period_code(table.spacing_seconds)
    data_level = station.data_level or (_HOURLY_DATA_LEVEL if resolution_code == "1h" else _NATIVE_DATA_LEVEL)
    method_reference = f"{station.laboratory}_gpuinvariants"
    component_name = table.component_names[0] if len(table.component_names) == 1 else ""
    file_name_parts = [
        station.station,
        start_timestamp,
        creation_timestamp,
        station.instrument_type,
        component_name,
        _MATRIX,
        period_code,
        resolution_code,
        f"{station.laboratory}_{station.instrument}",
        method_reference,
        f"lev{data_level}",
        "nas",
    ]
    return {
        "Data definition": "EBAS_1.1",
        "Set type code": "TU" if table.is_uniform else "TI",
        "Timezone": "UTC",
        "File name": ".".join(file_name_parts),
        "File creation": creation_timestamp,
        "Startdate": start_timestamp,
        "Revision date": creation_timestamp,
        "Data level": data_level,
        "Period code": period_code,
        "Resolution code": resolution_code,
        "Sample duration": _format_period_code(table.sample_seconds),
        "Station code": station.station,
        "Platform code": station.station[:-1] + "S",
        "Regime": "IMG",
        "Component": component_name,
        "Unit": _UNIT,
        "Matrix": _MATRIX,
        "Laboratory code": station.laboratory,
        "Instrument type": station.instrument_type,
        "Instrument name": station.instrument,
        "Method ref": method_reference,
        **({"Comment": "Hirst-type volumetric trap, counted in microscope images"} if table.is_hirst else {}),
        "Originator": f"{station.originator}, {station.organisation}",
        "Submitter": f"{station.submitter}, {station.organisation}",
    }


def _format_header(station: Station, table: _DataTable, metadata: dict[str, str], creation_time: datetime) -> list[str]:
    """Return the header's lines. The comments give their names in the NASA Ames specification."""
    variable_names = ["end_time of measurement, days from the file reference point"]
    missing_values = ["9999.999999"]
    column_names = ["starttime", "endtime"]
    missing_value_text = table.missing_value_text
    missing_flag_text = "9." + "9" * table.flag_digit_count
    # Each component has a flag column of its own, since a sample's model may lack one taxon.
    for name in table.component_names:
        variable_names += [
            f"{name}, {_UNIT}, Statistics=arithmetic mean",
            f"{name}, {_UNIT}, Statistics=uncertainty",
            "numflag, no unit",
        ]
        missing_values += [missing_value_text, missing_value_text, missing_flag_text]
        column_names += [name, f"{name}_unc", f"flag_{name}"]
    comments = [f"{key + ':':{_METADATA_KEY_WIDTH}}{value}".rstrip() for key, value in metadata.items()]
    comments.append(" ".join(column_names))

    lines = [
        station.originator.rpartition(",")[0],  # ONAME, without the e-mail address
        f"{station.laboratory}, {station.organisation}",  # ORG
        station.submitter.rpartition(",")[0],  # SNAME
        station.project,  # MNAME
        "1 1",  # IVOL NVOL
        f"{table.year} 01 01 {creation_time:%Y %m %d}",  # DATE RDATE
        f"{table.spacing_seconds / DAY_SECONDS:.6f}" if table.is_uniform else "0",  # DX
        "days from file reference point",  # XNAME
        str(len(variable_names)),  # NV
        " ".join(["1"] * len(variable_names)),  # VSCAL
        " ".join(missing_values),  # VMISS
        *variable_names,  # VNAME
        "0",  # NSCOML
        str(len(comments)),  # NNCOML
        *comments,  # NCOM
    ]
    return [f"{len(lines) + 1} 1001", *lines]  # NLHEAD FFI


def _format_data_lines(table: _DataTable) -> Iterator[str]:
    reference_time = datetime(table.year, 1, 1, tzinfo=UTC).timestamp()
    start_days = (table.start_times - reference_time) / DAY_SECONDS
    end_days = (table.end_times - reference_time) / DAY_SECONDS
    flag_digit_count = table.flag_digit_count
    missing_cells = f"{table.missing_value_text} {table.missing_value_text} 0.{_MISSING_FLAG:0<{flag_digit_count}}"
    rows = zip(start_days.tolist(), end_days.tolist(), table.values.tolist(), table.flags, strict=True)
    for start, end, values, flags in rows:
        flag_cell = f"0.{flags:0<{flag_digit_count}}"
        cells = [missing_cells if math.isnan(mean) else f"{mean:.2f} {error:.2f} {flag_cell}" for mean, error in values]
        yield " ".join([f"{start:.6f}", f"{end:.6f}", *cells])


def write_ebas_files(directory: Path, station: Station, series: SampleSeries, taxa: Sequence[str]) -> None:
    """Write one file for each calendar year (in UTC) in which samples start."""
    components = assign_components(station, taxa)
    sample_periods = np.array([series.start_times, series.end_times])
    years = np.array([datetime.fromtimestamp(start_time, UTC).year for start_time in series.start_times.tolist()])
    creation_time = datetime.now(UTC)
    for year in np.unique(years).tolist():
        table = _build_data_table(series, sample_periods[:, years == year], components, year)
        metadata = _build_metadata(station, table, creation_time)
        lines = [*_format_header(station, table, metadata, creation_time), *_format_data_lines(table)]
        (directory / metadata["File name"]).write_text("\n".join(lines) + "\n", "utf-8")
