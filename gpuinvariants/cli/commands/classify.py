"""`gpuinvariants classify`"""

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

SUMMARY = "classify images of one particle each"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model_path(parser)
    shared.add_inputs(parser)
    shared.add_output(parser, "FILE.csv")
    shared.add_mode(parser)
    shared.add_execution_options(parser)
    shared.add_reading_options(parser)


def run_command(out: Path, overwrite: bool = False, **options: Any) -> None:
    from gpuinvariants.io.atomic import write_output_file
    from gpuinvariants.io.outputs import CLASSIFICATION_TABLE, check_output_file
    from gpuinvariants.io.tables import write_columns

    check_output_file(out, CLASSIFICATION_TABLE, overwrite, inputs=options.values())
    prediction, paths, ignored_paths = gi.classify_files(progress=True, **load_model_option(options))
    with write_output_file(out, CLASSIFICATION_TABLE) as temporary_path:
        write_columns(
            temporary_path,
            {
                "file": map(str, paths),
                "label": prediction.label,
                "best_label": prediction.best_label,
                "decision": prediction.decision,
            },
        )
    log.info("Wrote labels for %d files to %s. Other files ignored: %d.", len(paths), out, len(ignored_paths))
