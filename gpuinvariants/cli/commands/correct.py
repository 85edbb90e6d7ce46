"""`gpuinvariants correct`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import make_tuple_parser, parse_positive_integer
from gpuinvariants.types import BLEACHING_MODELS

log = logging.getLogger(__name__)

SUMMARY = "write corrected copies of recordings"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser)
    shared.add_output(parser, "DIR")
    shared.add_shading_options(parser)
    parser.add_argument(
        "--background", type=float, metavar="RADIUS", help="remove shadows around particles up to this radius"
    )
    parser.add_argument(
        "--exposures",
        type=parse_positive_integer,
        metavar="N",
        help="merge each N consecutive files as exposures of one field",
    )
    parser.add_argument(
        "--bleaching", choices=BLEACHING_MODELS, help=f"between exposures; default {defaults.DEFAULT_BLEACHING}"
    )
    parser.add_argument(
        "--camera-from", type=Path, metavar="FILE", help="convert to photons, calibrated on these repeated frames"
    )
    parser.add_argument(
        "--phases", type=parse_positive_integer, metavar="N", help="section by structured light, N planes per layer"
    )
    parser.add_argument("--psf", type=Path, metavar="FILE", help="deconvolve with this recording of a bead")
    parser.add_argument(
        "--optics",
        type=make_tuple_parser("NA,WAVELENGTH,INDEX"),
        metavar="NA,WAVELENGTH,INDEX",
        help="deconvolve with a model; the wavelength is in µm",
    )
    parser.add_argument(
        "--iterations",
        type=parse_positive_integer,
        metavar="N",
        help=f"of the deconvolution; default {defaults.DEFAULT_DECONVOLUTION_ITERATIONS}",
    )
    shared.add_mode(parser)
    shared.add_image_grouping(parser)
    shared.add_backend(parser)
    shared.add_reading_options(parser)


def run_command(out: Path, **options: Any) -> None:
    if "exposures" not in options:
        shared.reject_options(options, "bleaching", reason="without --exposures")
    if "psf" not in options and "optics" not in options:
        shared.reject_options(options, "iterations", reason="without --psf or --optics")
    output_paths = gi.correct_files(out=out, progress=True, **options)
    log.info("Wrote %d corrected files to %s", len(output_paths), out)
