"""`gpuinvariants analyze`"""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any, Literal

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    load_error_rates_option,
    load_model_option,
)
from gpuinvariants.cli.printing import (
    print_result,
)

SUMMARY = "find, classify and count the particles of one sample"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser)
    shared.add_output(parser, "DIR")
    shared.add_counting_options(parser)
    parser.add_argument("--masks", type=Path, metavar="PATH", help="a label image, or a directory with one per stack")
    parser.add_argument(
        "--skip-broken", action="store_true", help="exclude unreadable stacks from the counts and the air volume"
    )
    shared.add_reading_options(parser, allow_all_scenes=True)


def run_command(scene: int | Literal["all"] | None = None, **options: Any) -> None:
    keywords = load_error_rates_option(load_model_option(options))
    keywords |= {"every_scene": True} if scene == "all" else {"scene": scene}
    print_result(gi.analyze(progress=True, **keywords))
