"""`gpuinvariants bench`"""

from argparse import ArgumentParser
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.printing import (
    print_json,
    print_table,
)

SUMMARY = "time each stage on this machine against a monitor's hour"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_threads(parser)
    shared.add_json(parser)


def run_command(as_json: bool = False, **options: Any) -> None:
    timings_by_backend = gi.bench(progress=True, **options)
    if as_json:
        print_json(timings_by_backend)
        return
    rows = [[name, *(timings[name] for timings in timings_by_backend.values())] for name in timings_by_backend["cpu"]]
    print_table(["", *timings_by_backend], rows)
