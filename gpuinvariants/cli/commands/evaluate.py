"""`gpuinvariants evaluate`"""

from argparse import ArgumentParser
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    check_report_option,
    load_model_option,
)
from gpuinvariants.cli.printing import (
    print_evaluation,
)

SUMMARY = "test a model on annotated fields or labelled grains"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model_path(parser)
    shared.add_inputs(parser, "DIR")
    shared.add_evaluation_options(parser)
    shared.add_mode(parser)
    shared.add_execution_options(parser)
    shared.add_reading_options(parser)


def run_command(as_json: bool = False, **options: Any) -> None:
    keywords = load_model_option(check_report_option(options))
    print_evaluation(gi.evaluate(progress=True, **keywords), as_json=as_json)
