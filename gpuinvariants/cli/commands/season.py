"""`gpuinvariants season`"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import parse_positive_integer
from gpuinvariants.cli.printing import print_table

SUMMARY = "compute hourly and daily concentrations, and the seasons"
_PRINTED_DEFINITION = "95 %"
_HEADINGS = {
    "taxon": "taxon",
    "start": "start",
    "peak": "peak",
    "end": "end",
    "peak_per_m3": "peak per m3",
    "integral_grain_days_per_m3": "integral",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULTS")
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default {defaults.DEFAULT_SEASON_DIRECTORY}")
    shared.add_overwrite(parser)
    parser.add_argument(
        "--timezone", metavar="ZONE", help="the station's, such as Europe/Berlin; by default that of the samples"
    )
    parser.add_argument(
        "--first-month",
        type=parse_positive_integer,
        metavar="N",
        help=f"of a pollen year; default {defaults.DEFAULT_FIRST_MONTH}",
    )
    parser.add_argument("--mix-models", action="store_true", help="accept results of different models")
    parser.add_argument("--ebas", type=Path, metavar="STATION.toml", help="also write EBAS NASA Ames files")


def run_command(**options: Any) -> None:
    seasons = [dict(row) for row in gi.season(**options) if row["definition"] == _PRINTED_DEFINITION]
    print_table(list(_HEADINGS.values()), ([season[name] for name in _HEADINGS] for season in seasons))
