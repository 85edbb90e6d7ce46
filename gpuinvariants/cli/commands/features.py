"""`gpuinvariants features`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import gpuinvariants as gi
from gpuinvariants.cli import options as shared
from gpuinvariants.cli.conversion import (
    DESCRIPTOR_FIELDS,
    Options,
    convert_descriptor_options,
    load_model_option,
)
from gpuinvariants.descriptors.registry import DEFAULT_KIND, get_kind_name
from gpuinvariants.errors import InputError

log = logging.getLogger(__name__)

SUMMARY = "describe images of one particle each, or each label of one image"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_inputs(parser)
    shared.add_output(parser, "FILE.npz|FILE.csv")
    shared.add_descriptor_options(parser)
    parser.add_argument("--masks", type=Path, metavar="FILE", help="a label image of the input: one row per label")
    parser.add_argument(
        "--no-invariants", action="store_true", help="with --masks, only positions, shapes and intensities"
    )
    parser.add_argument("--model", type=Path, help="use this model's fitted descriptor")
    shared.add_execution_options(parser)
    shared.add_reading_options(parser)


def run_command(
    inputs: list[Path],
    out: Path,
    overwrite: bool = False,
    masks: Path | None = None,
    no_invariants: bool = False,
    **options: Any,
) -> None:
    from gpuinvariants.io.outputs import FEATURE_FILE, check_output_file

    check_output_file(out, FEATURE_FILE, overwrite, inputs=(inputs, masks, *options.values()))
    if masks is not None and len(inputs) > 1:
        raise InputError(f"With --masks, features takes one image, not {len(inputs)}. For several, use analyze.")
    if masks is None and no_invariants:
        raise InputError("--no-invariants applies only with --masks.")
    if "model" in options:
        shared.reject_options(options, *DESCRIPTOR_FIELDS, reason="with --model, whose descriptor is already fitted")
        keywords = load_model_option(options)
        kind_name = get_kind_name(keywords["model"].descriptor)
    else:
        keywords = convert_descriptor_options(options)
        kind_name = options.get("kind", DEFAULT_KIND)

    if masks is None:
        _write_file_features(inputs, out, kind_name, keywords)
    else:
        _write_label_features(inputs[0], masks, out, {**keywords, "invariants": not no_invariants})


def _write_file_features(inputs: list[Path], output_path: Path, kind_name: str, keywords: Options) -> None:
    import numpy as np

    from gpuinvariants.io.features import FeatureTable, write_features

    features, paths, ignored_paths = gi.describe_files(inputs, progress=True, **keywords)
    columns = [f"{kind_name}-{index}" for index in range(features.shape[1])]
    write_features(output_path, FeatureTable({"files": np.array([str(path) for path in paths])}, columns), [features])
    log.info("Wrote %d features for each of %d files to %s.", len(columns), len(paths), output_path)
    log.info("Other files ignored: %d.", len(ignored_paths))


def _write_label_features(image_path: Path, masks_path: Path, output_path: Path, keywords: Options) -> None:
    import numpy as np

    from gpuinvariants.io.features import FeatureTable, write_features
    from gpuinvariants.learning.regions import open_measured_regions

    with open_measured_regions(masks_path, image_path, progress=True, **keywords) as regions:
        measurements = dict(regions.columns)
        labels = measurements.pop("label")
        keys = {"labels": labels, "files": np.broadcast_to(str(image_path), len(labels))}
        table = FeatureTable(keys, (), measurements)
        if descriptor := regions.descriptor:
            numbered_names = descriptor.list_numbered_names() if len(descriptor.channels_by_prefix) == 1 else []
            table = FeatureTable(keys, numbered_names, measurements, descriptor.names, descriptor.get_weights())
        write_features(output_path, table, regions.features.iterate_chunks())
    message = "Wrote %d measurements and %d invariants for each of %d objects to %s."
    log.info(message, len(measurements), len(table.names), len(labels), output_path)
