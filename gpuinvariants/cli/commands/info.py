"""`gpuinvariants info`"""

from argparse import ArgumentParser
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.printing import (
    print_fields,
    print_json,
    print_table,
)

SUMMARY = "show a file's shape and voxel size, a model's classes and settings, or which backend will run"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="an image or a model")
    shared.add_backend(parser)
    shared.add_json(parser)
    shared.add_reading_options(parser)


def _print_model_info(info: Mapping[str, Any]) -> None:
    fields = dict(info)
    held_out = fields.pop("held_out")
    fields["descriptor"] = [f"{name}={value}" for name, value in info["descriptor"].items()]
    print_fields({name: value for name, value in fields.items() if value not in (None, [])})
    if held_out:
        print_table(
            ["class", "held out", "correct", "rejected"], ([name, *row.values()] for name, row in held_out.items())
        )


def run_command(file: str | None = None, as_json: bool = False, **options: Any) -> None:
    from gpuinvariants.io.outputs import MODEL_FILE

    print_info = print_json if as_json else print_fields
    if file is None:
        shared.reject_options(options, *sorted(options.keys() - {"backend"}), reason="without FILE")
        print_info(gi.machine_info(**options))
    elif Path(file).is_file() and (MODEL_FILE.matches(Path(file)) or Path(file).suffix.lower() == ".model"):
        shared.reject_options(options, *sorted(options.keys() - {"backend"}), reason="on a model")
        (print_json if as_json else _print_model_info)(gi.model_info(file))
    else:
        options.pop("backend", None)  # a file's header is the same on every backend
        print_info(gi.image_info(file, **options))
