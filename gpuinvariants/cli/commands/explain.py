"""`gpuinvariants explain`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    load_model_option,
)

log = logging.getLogger(__name__)

SUMMARY = "show a saco model's exemplars, and those that decide a grain's class"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model_path(parser)
    parser.add_argument("inputs", type=Path, nargs="*", metavar="INPUT")
    shared.add_output(parser, "FILE.html")
    shared.add_weights(parser)
    shared.add_reading_options(parser)


def run_command(out: Path, overwrite: bool = False, **options: Any) -> None:
    from gpuinvariants.io.outputs import EXEMPLAR_REPORT, check_output_file

    if not options.get("inputs"):
        shared.reject_options(options, *sorted(options.keys() - {"model", "inputs", "weights"}), reason="without INPUT")
    check_output_file(out, EXEMPLAR_REPORT, overwrite, inputs=options.values())
    gi.explain(out=out, **load_model_option(options))
    log.info("Wrote %s", out)
