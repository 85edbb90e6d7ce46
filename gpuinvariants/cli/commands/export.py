"""`gpuinvariants export`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.types import EXPORT_FORMATS

log = logging.getLogger(__name__)

SUMMARY = "write a result's outlines and classes for annotation tools"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="RESULT")
    parser.add_argument(
        "--format", choices=EXPORT_FORMATS, required=True, help="geojson is for QuPath; labels writes label images"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="by default RESULT-FORMAT in the working directory")
    parser.add_argument("--no-images", action="store_false", dest="images", help="do not copy the images")
    shared.add_overwrite(parser)


def run_command(**options: Any) -> None:
    log.info("Wrote %s", gi.export(**options))
