"""One module per command, with `SUMMARY`, `add_arguments(parser)` and `run_command(**options)`.

`run_command` returns the exit status, or None for success. It receives only the options that the user specified, so
the API's defaults apply. A module imports heavy libraries inside `run_command`, or through the lazy `gi` namespace.
"""

import argparse
import importlib

COMMAND_NAMES = (
    "demo",
    "info",
    "simulate",
    "analyze",
    "correct",
    "monitor",
    "status",
    "season",
    "features",
    "train",
    "calibrate",
    "classify",
    "evaluate",
    "cross-validate",
    "explain",
    "label",
    "reclassify",
    "export",
    "validate",
    "bench",
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpuinvariants", description="Find, describe and classify particles in microscope volumes."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMAND_NAMES:
        command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        subparser = subparsers.add_parser(
            name, help=command.SUMMARY, description=command.SUMMARY, argument_default=argparse.SUPPRESS
        )
        subparser.set_defaults(run_command=command.run_command)
        command.add_arguments(subparser)
    return parser
