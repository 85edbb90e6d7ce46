"""`gpuinvariants cross-validate`"""

from argparse import ArgumentParser
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import parse_positive_integer
from gpuinvariants.cli.conversion import check_report_option, convert_training_options
from gpuinvariants.cli.printing import (
    print_evaluation,
)

SUMMARY = "test on annotated fields or labelled grains, holding out entire slides or samples in turn"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser, "DIR")
    parser.add_argument(
        "--folds", type=parse_positive_integer, metavar="N", help=f"default {defaults.DEFAULT_FOLD_COUNT}"
    )
    shared.add_evaluation_options(parser)
    shared.add_training_options(parser)
    shared.add_execution_options(parser)
    shared.add_reading_options(parser)


def run_command(as_json: bool = False, **options: Any) -> None:
    keywords = convert_training_options(check_report_option(options))
    print_evaluation(gi.cross_validate(progress=True, **keywords), as_json=as_json)
