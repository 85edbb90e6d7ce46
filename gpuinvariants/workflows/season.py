"""From a station's result directories to the tables, page and EBAS files of its seasons."""

import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from pathlib import Path

from gpuinvariants.aerobiology.season_tables import MANUAL_MODEL, SeasonRow, SeasonTables, compute_season_tables
from gpuinvariants.defaults import DEFAULT_FIRST_MONTH, DEFAULT_SEASON_DIRECTORY
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.ebas import write_ebas_files
from gpuinvariants.io.ebas_station import read_station
from gpuinvariants.io.outputs import make_manifest_check
from gpuinvariants.io.records import write_record
from gpuinvariants.io.sample_sheet import parse_time_zone
from gpuinvariants.io.schemas import SEASON_FILE_NAME, SEASON_FORMAT, SeasonRecord
from gpuinvariants.io.season_files import SHORT_HASH_LENGTH, write_season_tables
from gpuinvariants.report.season import write_season_report
from gpuinvariants.types import FilePath
from gpuinvariants.workflows.season_inputs import StoredSample, list_counted_samples, read_samples

log = logging.getLogger(__name__)

_REPORT_FILE_NAME = "season.html"
_MAX_LOGGED_EXCLUSIONS = 10


def _validate_single_model(samples: Sequence[StoredSample]) -> None:
    first_directories: dict[str, Path] = {}
    for sample in samples:
        if sample.model_hash != MANUAL_MODEL:
            first_directories.setdefault(sample.model_hash, sample.directory)
    if len(first_directories) > 1:
        models = [f"{model_hash[:SHORT_HASH_LENGTH]} ({path})" for model_hash, path in first_directories.items()]
        raise InputError(
            f"The results come from {len(models)} models: {', '.join(models)}. "
            "Reclassify them with one model, or set mix_models (--mix-models)."
        )


def _infer_time_zone(samples: Sequence[StoredSample]) -> tzinfo:
    """Return the one time zone that the sample sheets name, or else the one UTC offset of all their times."""
    zone_names = {sample.time_zone_name for sample in samples if sample.time_zone_name}
    if len(zone_names) == 1:
        return parse_time_zone(zone_names.pop())
    utc_offsets = {sample.utc_offset for sample in samples}
    if zone_names or len(utc_offsets) > 1:
        raise InputError(
            f"The samples have the time zones {', '.join(sorted(zone_names or utc_offsets))}. "
            "Set timezone (--timezone) to the one in which the station's days begin, such as Europe/Berlin."
        )
    fixed_zone = datetime.strptime(utc_offsets.pop(), "%z").tzinfo
    assert fixed_zone is not None
    return fixed_zone


def _parse_time_zone_parameter(timezone: str) -> tzinfo:
    try:
        return parse_time_zone(timezone)
    except InputError as error:
        raise InputError(f"timezone (--timezone): {error}") from None


def _log_omissions(excluded_results: Mapping[str, str], tables: SeasonTables) -> None:
    for directory_name, reason in itertools.islice(excluded_results.items(), _MAX_LOGGED_EXCLUSIONS):
        log.warning("Left out: %s %s.", directory_name, reason)
    if len(excluded_results) > _MAX_LOGGED_EXCLUSIONS:
        log.warning("Left out: %d results in all, which %s names.", len(excluded_results), SEASON_FILE_NAME)
    if taxa := sorted({row["taxon"] for row in tables.unspanned_seasons}):
        log.warning("Seasons that the measured days do not span are omitted, for %s.", ", ".join(taxa))


@document_shared_parameters
def season(
    results: InputPaths,
    out: FilePath = DEFAULT_SEASON_DIRECTORY,
    *,
    timezone: str | None = None,
    first_month: int = DEFAULT_FIRST_MONTH,
    mix_models: bool = False,
    ebas: FilePath | None = None,
    overwrite: bool = False,
) -> list[SeasonRow]:
    """Aggregate a station's results into hourly and daily concentrations, and pollen seasons.

    Writes hourly.csv, daily.csv, daily_by_taxon.csv, seasons.csv, season.html and season.json. The counts include
    each result's labels. A result that lacks a file, an air volume, its sample's times, or both a model and labels is
    excluded, and named in season.html and season.json.

    Parameters
    ----------
    results : path or sequence of path
        Result directories, or directories that contain them. Their samples must not overlap in time.
    out : path, default "season"
        The directory to write.
    timezone : str, optional
        The time zone in which days begin, such as "Europe/Berlin". By default the samples' time zone, or else their
        common UTC offset.
    first_month : int, default 1
        The month, from 1 to 12, in which a year of seasons begins.
    mix_models : bool, default False
        Accept results of different models.
    ebas : path, optional
        The station's TOML file. Adds an EBAS NASA Ames file for each calendar year.
    %(overwrite)s

    Returns
    -------
    list of dict
        The rows of seasons.csv, one for each `year`, `taxon` and `definition` ("95 %", "90 %", "98 %" or "EAACI"),
        with the dates `start`, `peak` and `end`, the counts `days` and `missing_days`, `peak_per_m3`,
        `integral_grain_days_per_m3`, `rejected_share` and `flagged_days`. A season that the measured days do not span
        has no row.

    Examples
    --------
    >>> import shutil
    >>> from pathlib import Path
    >>> Path("day").mkdir()
    >>> _ = shutil.copy(min(Path("demo/sample").glob("*.tif")), "day")
    >>> _ = Path("day/sample.toml").write_text("start = 2027-04-05T00:00:00Z\\nend = 2027-04-06T00:00:00Z")
    >>> result = gi.analyze("day", "results/day", model="demo/demo.model", air_per_mm2=0.0764)
    >>> gi.season("results", "season")  # one day spans no season
    []
    >>> Path("season/daily_by_taxon.csv").read_text().splitlines()[1][:10]
    '2027-04-05'
    """
    if first_month not in range(1, 13):
        raise InputError(f"first_month (--first-month) must be an integer from 1 to 12, not {first_month!r}.")
    requested_zone = _parse_time_zone_parameter(timezone) if timezone else None
    station = None if ebas is None else read_station(Path(ebas))

    samples, excluded_results = read_samples(results)
    time_zone = requested_zone or _infer_time_zone(samples)
    if not mix_models:
        _validate_single_model(samples)

    tables = compute_season_tables(list_counted_samples(samples), time_zone, first_month)
    _log_omissions(excluded_results, tables)
    flagged_results = {str(sample.directory): ", ".join(sample.flags) for sample in samples if sample.flags}
    record = SeasonRecord(
        timezone=str(time_zone),
        sample_count=len(samples),
        sample_count_by_model=dict(Counter(sample.model_hash for sample in samples)),
        excluded_results=excluded_results,
    )

    with write_directory_atomically(Path(out), overwrite, make_manifest_check(SEASON_FILE_NAME)) as directory:
        write_season_tables(directory, tables)
        if station:
            write_ebas_files(directory, station, tables.series, tables.taxa)
        write_season_report(
            directory / _REPORT_FILE_NAME, tables, record.sample_count_by_model, excluded_results, flagged_results
        )
        record.files = sorted(path.name for path in directory.iterdir())
        write_record(SEASON_FORMAT, directory / SEASON_FILE_NAME, record)
    log.info("Samples: %d, with days in %s. Open %s", len(samples), time_zone, Path(out, _REPORT_FILE_NAME))
    return tables.seasons
