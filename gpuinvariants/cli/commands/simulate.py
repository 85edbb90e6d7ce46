"""`gpuinvariants simulate`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import make_tuple_parser, parse_positive_integer

log = logging.getLogger(__name__)

SUMMARY = "write simulated stacks and their ground truth"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="DIR")
    shared.add_mode(parser)
    shared.add_overwrite(parser)
    parser.add_argument(
        "--stacks", type=parse_positive_integer, metavar="N", help=f"default {defaults.DEFAULT_SIMULATED_STACK_COUNT}"
    )
    parser.add_argument("--seed", type=int, metavar="S", help=f"default {defaults.DEFAULT_SIMULATION_SEED}")
    parser.add_argument(
        "--grains", type=float, metavar="N", help=f"the mean per stack; default {defaults.DEFAULT_MEAN_GRAIN_COUNT}"
    )
    parser.add_argument(
        "--dust", type=float, metavar="N", help=f"the mean per stack; default {defaults.DEFAULT_MEAN_DUST_COUNT}"
    )
    monitor_shape = ",".join(map(str, defaults.MONITOR_SHAPE))
    confocal_shape = ",".join(map(str, defaults.CONFOCAL_SHAPE))
    parser.add_argument(
        "--shape",
        type=make_tuple_parser("Z,Y,X", int),
        metavar="Z,Y,X",
        help=f"in voxels; by default {monitor_shape}, or {confocal_shape} if confocal",
    )
    parser.add_argument(
        "--single-grains", type=parse_positive_integer, metavar="N", help="write N training grains per taxon instead"
    )


def run_command(out: Path, single_grains: int | None = None, **options: Any) -> None:
    if single_grains is None:
        gi.simulate_sample(out, progress=True, **options)
    else:
        shared.reject_options(options, "stacks", "grains", "dust", "shape", reason="with --single-grains")
        gi.simulate_grains(out, each=single_grains, progress=True, **options)
    log.info("Wrote %s", out)
