"""`gpuinvariants calibrate`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import load_model_option

log = logging.getLogger(__name__)

SUMMARY = "give a model that was trained in pixels the pixel size of its training images"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model_path(parser)
    parser.add_argument("--pixel-size", type=float, required=True, metavar="UM", help="in µm")
    shared.add_output(parser, "MODEL")
    shared.add_weights(parser)


def run_command(out: Path, overwrite: bool = False, **options: Any) -> None:
    from gpuinvariants.io.outputs import MODEL_FILE, check_output_file

    check_output_file(out, MODEL_FILE, overwrite, inputs=options.values())
    model = gi.calibrate_model(**load_model_option(options))
    gi.save_model(model, out)
    log.info("Wrote %s: radius %.4g to %.4g µm.", out, *model.radius)
