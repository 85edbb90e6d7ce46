"""`gpuinvariants monitor`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants import defaults
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import parse_port
from gpuinvariants.cli.conversion import (
    load_error_rates_option,
    load_model_option,
)
from gpuinvariants.cli.logs import use_service_log_format

log = logging.getLogger(__name__)

SUMMARY = "analyse a station's samples as they arrive"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("inbox", type=Path, metavar="INBOX")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    shared.add_counting_options(parser)
    parser.add_argument("--once", action="store_true", help="process the backlog and exit")
    parser.add_argument(
        "--settle",
        type=float,
        metavar="SECONDS",
        help=f"for which a sample's files must be unchanged; default {defaults.DEFAULT_SETTLE_SECONDS:g}",
    )
    parser.add_argument(
        "--patience",
        type=float,
        metavar="SECONDS",
        help=f"the timeout for a sample's missing stacks; default {defaults.DEFAULT_SAMPLE_TIMEOUT_SECONDS:g}",
    )
    parser.add_argument("--metrics-port", type=parse_port, metavar="N", help="serve Prometheus metrics")
    parser.add_argument("--metrics-address", metavar="HOST", help=f"default {defaults.DEFAULT_METRICS_ADDRESS}")
    parser.add_argument("--verbose", action="store_true", help="log each stack")
    shared.add_reading_options(parser)


def run_command(verbose: bool = False, **options: Any) -> int:
    if "metrics_port" not in options:
        shared.reject_options(options, "metrics_address", reason="without --metrics-port")
    use_service_log_format(verbose=verbose)
    try:
        failures = gi.monitor(**load_error_rates_option(load_model_option(options)))
    except KeyboardInterrupt:
        log.info("Stopped. The next start resumes from here.")
        return 0
    return 1 if failures else 0
