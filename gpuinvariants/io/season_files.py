"""The tables of a season: hourly.csv, daily.csv, daily_by_taxon.csv and seasons.csv."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.season_tables import PeriodTable, SeasonRow, SeasonTables
from gpuinvariants.aerobiology.series import format_flags
from gpuinvariants.io.tables import Verbatim, format_cell, write_table

SHORT_HASH_LENGTH = 12
"""The number of characters of a model hash that tables and messages show."""

_MEAN_COLUMNS = ("coverage", "grains_per_m3", "grains_per_m3_low", "grains_per_m3_high")
_QUALITY_COLUMNS = ("model", "rejected_share", "reviewed_share", "examined_share", "flags")
_CORRECTED_COLUMNS = ("corrected_per_m3", "corrected_per_m3_low", "corrected_per_m3_high")

type _Cells = list[object]


def _iterate_cells(table: PeriodTable, has_error_rates: bool) -> Iterator[tuple[int, int, _Cells, _Cells, _Cells]]:
    """Yield each period's and taxon's index, with its mean, quality and (if `has_error_rates`) corrected columns."""
    means = table.means
    mean_cells = np.stack([means.coverage, *means.measured], axis=2).tolist()
    corrected_values = np.where(means.is_corrected[..., None], np.stack(means.corrected, axis=2), np.nan)
    corrected_cells = corrected_values[..., : None if has_error_rates else 0].tolist()
    shares = np.stack([means.rejected_share, means.reviewed_share, means.examined_share], axis=1).tolist()
    for index, period_flags in enumerate(means.flags.tolist()):
        models = " ".join(model_hash[:SHORT_HASH_LENGTH] for model_hash in table.model_hashes[index])
        period_cells = [Verbatim(format_cell(value)) for value in (models, *shares[index])]
        for taxon_index, flags in enumerate(period_flags):
            quality_cells: _Cells = [*period_cells, format_flags(flags)]
            yield index, taxon_index, mean_cells[index][taxon_index], quality_cells, corrected_cells[index][taxon_index]


def _iterate_hourly_rows(tables: SeasonTables, has_error_rates: bool) -> Iterator[tuple[object, ...]]:
    times = np.array([tables.hourly.start_times, tables.hourly.end_times]).T.astype("datetime64[s]")
    timestamps = [list(map(Verbatim, pair)) for pair in np.datetime_as_string(times, timezone="UTC").tolist()]
    for index, taxon_index, means, quality, corrected in _iterate_cells(tables.hourly, has_error_rates):
        yield *timestamps[index], tables.taxa[taxon_index], *means, *quality, *corrected


def _iterate_daily_rows(tables: SeasonTables, has_error_rates: bool) -> Iterator[tuple[object, ...]]:
    for index, taxon_index, means, quality, corrected in _iterate_cells(tables.daily, has_error_rates):
        key = (tables.dates[index], tables.time_zone, tables.taxa[taxon_index])
        levels = tables.allergy_levels[index][taxon_index]
        yield *key, *means, levels.level, *quality, levels.low, levels.high, *corrected


def _iterate_rows_by_taxon(tables: SeasonTables) -> Iterator[tuple[object, ...]]:
    means = tables.valid_daily_means
    is_valid = ~np.isnan(means).all(axis=1)
    totals = np.where(is_valid, [np.nansum(means, axis=1), tables.daily.means.rejected_per_m3], np.nan)
    for day, values in zip(tables.dates, np.hstack([means, totals.T]).tolist(), strict=True):
        yield day, *values


def write_season_tables(directory: Path, tables: SeasonTables) -> None:
    has_error_rates = bool(tables.hourly.means.is_corrected.any())
    corrected_columns = _CORRECTED_COLUMNS if has_error_rates else ()
    hourly_header = ["start_utc", "end_utc", "taxon", *_MEAN_COLUMNS, *_QUALITY_COLUMNS, *corrected_columns]
    write_table(directory / "hourly.csv", hourly_header, _iterate_hourly_rows(tables, has_error_rates))

    daily_header = ["date", "timezone", "taxon", *_MEAN_COLUMNS, "level", *_QUALITY_COLUMNS, "level_low", "level_high"]
    daily_rows = _iterate_daily_rows(tables, has_error_rates)
    write_table(directory / "daily.csv", [*daily_header, *corrected_columns], daily_rows)

    taxon_header = ["date", *tables.taxa, "total_pollen", "unknown"]
    write_table(directory / "daily_by_taxon.csv", taxon_header, _iterate_rows_by_taxon(tables))
    write_table(directory / "seasons.csv", list(SeasonRow.__annotations__), (row.values() for row in tables.seasons))
