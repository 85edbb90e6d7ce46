"""`gpuinvariants reclassify`"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    load_error_rates_option,
    load_model_option,
)
from gpuinvariants.cli.printing import (
    print_result,
)

SUMMARY = "classify a result's particles with another model, without its stacks"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model_path(parser)
    parser.add_argument("result", type=Path, metavar="RESULT")
    shared.add_output(parser, "DIR")
    shared.add_error_rates(parser)
    shared.add_execution_options(parser)


def run_command(**options: Any) -> None:
    keywords = load_error_rates_option(load_model_option(options))
    print_result(gi.reclassify(progress=True, **keywords))
