"""The rows of two_hourly.csv."""

from collections.abc import Iterator, Sequence

from gpuinvariants.aerobiology.concentration import POLLEN_GROUP, ConcentrationRow, CountBounds, compute_concentrations
from gpuinvariants.io.schemas import RunPeriod


def tabulate_periods(
    periods: Sequence[RunPeriod], sample_rows: Sequence[ConcentrationRow]
) -> Iterator[ConcentrationRow]:
    """Yield a row for each period and taxon, with the taxa in the order and the groups of `sample_rows`."""
    non_pollen_groups: dict[str, list[str]] = {}
    for row in sample_rows:
        if row["group"] != POLLEN_GROUP:
            non_pollen_groups.setdefault(row["group"], []).append(row["taxon"])

    for period in periods:
        bounds = {taxon: CountBounds(*values) for taxon, values in period["count_bounds"].items()}
        rows = compute_concentrations(period["counts"], period["air_m3"], non_pollen_groups, bounds)
        rows_by_taxon = {row["taxon"]: row for row in rows}
        for sample_row in sample_rows:
            yield {
                "start": period["start"],
                "end": period["end"],
                **rows_by_taxon[sample_row["taxon"]],
                "rejected_share": period["rejected_share"],
                "area_mm2": period["area_mm2"],
                "air_m3": period["air_m3"],
            }
