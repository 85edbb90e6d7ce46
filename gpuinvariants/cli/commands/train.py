"""`gpuinvariants train`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import parse_name_list
from gpuinvariants.cli.conversion import (
    convert_training_options,
)

log = logging.getLogger(__name__)

SUMMARY = "train on annotated fields, class directories and labelled results"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser, "DIR")
    shared.add_output(parser, "MODEL")
    shared.add_training_options(parser)
    parser.add_argument(
        "--non-pollen",
        type=parse_name_list,
        metavar="A,B",
        help=f"the classes to count separately; by default {', '.join(defaults.DEFAULT_NON_POLLEN_CLASSES)}",
    )
    shared.add_ignore_classes(parser)
    shared.add_execution_options(parser)
    shared.add_reading_options(parser)


def run_command(out: Path, overwrite: bool = False, **options: Any) -> None:
    from gpuinvariants.io.outputs import MODEL_FILE, check_output_file

    check_output_file(out, MODEL_FILE, overwrite, inputs=options.values())
    model = gi.train(progress=True, **convert_training_options(options))
    gi.save_model(model, out)
    unit = "px" if model.in_pixels else "µm"
    log.info("Wrote %s: mode %s, radius %g to %g %s.", out, model.mode, *model.radius, unit)
