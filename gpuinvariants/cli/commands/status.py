"""`gpuinvariants status`"""

from argparse import ArgumentParser
from pathlib import Path

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.printing import (
    print_fields,
    print_json,
    print_table,
)

SUMMARY = "show a monitor's backlog, speed and failures"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="DIR")
    shared.add_json(parser)


def run_command(out: Path, as_json: bool = False) -> None:
    status = gi.monitor_status(out)
    if as_json:
        print_json(status)
        return
    fields = {name: value for name, value in status.items() if not isinstance(value, dict)}
    fields["working_on"] = status["working_on"] or "nothing"
    fields["last_sample_flags"] = status["last_sample_flags"] or "none"
    print_fields(fields)
    tables = {
        "failed because": status["failing"],
        "is outdated because": status["outdated"],
        "reuses a name; its newest result": status["reused_names"],
    }
    for heading, values in tables.items():
        if values:
            print_table(["sample", heading], values.items())
