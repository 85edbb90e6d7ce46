"""`gpuinvariants validate`"""

from argparse import ArgumentParser
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    load_model_option,
)
from gpuinvariants.cli.printing import (
    escape_control_characters,
    print_table,
)

SUMMARY = "compare the CUDA and CPU backends on your files"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser)
    shared.add_detection_options(parser)
    shared.add_weights(parser)
    shared.add_reading_options(parser)


def run_command(**options: Any) -> int:
    validation = gi.validate(**load_model_option(options))
    header = [name.replace("_", " ") for name in validation.stages[0]]
    print_table(header, (row.values() for row in validation.stages))
    borderline = [f"{message} (at a threshold)" for message in validation.borderline]
    for message in (*validation.disagreements, *borderline, *validation.skipped):
        print(escape_control_characters(message))
    print("The backends agree." if validation.passed else "The backends DIFFER.")
    return 0 if validation.passed else 1
