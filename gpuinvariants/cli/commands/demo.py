"""`gpuinvariants demo`"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.printing import (
    print_result,
)

SUMMARY = "simulate a sample, train a model and count"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_mode(parser)
    shared.add_backend(parser)
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="by default %(default)s")


def run_command(**options: Any) -> None:
    print_result(gi.demo(progress=True, **options))
