"""Conversion of parsed options into the API's keywords, where the two differ."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gpuinvariants as gi
from gpuinvariants.classify.settings import Training
from gpuinvariants.cli.options import reject_options
from gpuinvariants.descriptors.registry import DEFAULT_KIND, create_descriptor, get_kind_name

if TYPE_CHECKING:
    from gpuinvariants.descriptors.base import Descriptor

type Options = dict[str, Any]
"""The options that the user specified, by argparse's `dest`."""

DESCRIPTOR_FIELDS = ("backbone", "exemplars", "variant")
_TRAINING_FIELDS = ("method", "prefer", "precision")


def _omit_options(options: Options, *names: str) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def _select_options(options: Options, *names: str) -> Options:
    return {name: value for name, value in options.items() if name in names}


def _reject_unused_weights(options: Options, descriptor: Descriptor) -> None:
    if not descriptor.uses_network:
        reject_options(options, "weights", reason=f"on the kind {get_kind_name(descriptor)}, which has no network")
    elif hasattr(descriptor, "backbone") and descriptor.backbone.name == "builtin":
        reject_options(options, "weights", reason="on the builtin backbone")


def load_model_option(options: Options) -> Options:
    """Replace `model`, `weights` and `mode` with the loaded model, which determines the mode."""
    if "model" not in options:
        reject_options(options, "weights", reason="without --model")
        return options
    model = gi.load_model(options["model"], weights=options.get("weights"))
    _reject_unused_weights(options, model.descriptor)
    model.check_mode(options.get("mode"))
    return _omit_options(options, "weights", "mode") | {"model": model}


def load_error_rates_option(options: Options) -> Options:
    if "error_rates" not in options:
        return options
    return options | {"error_rates": gi.read_error_rates(options["error_rates"])}


def _create_default_descriptor(options: Options) -> Descriptor:
    return create_descriptor(options.get("kind", DEFAULT_KIND), options.get("mode", "transmitted"))


def convert_descriptor_options(options: Options) -> Options:
    """Replace `weights` and the descriptor's fields with a configured descriptor in `kind`."""
    if options.keys().isdisjoint({*DESCRIPTOR_FIELDS, "weights"}):
        return options
    descriptor = _create_default_descriptor(options)
    unsupported_names = [name for name in DESCRIPTOR_FIELDS if not hasattr(descriptor, name)]
    kind_name = options.get("kind", DEFAULT_KIND)
    reject_options(options, *unsupported_names, reason=f"on --kind {kind_name}, but applies to --kind saco")

    fields = _select_options(options, *DESCRIPTOR_FIELDS)
    if "backbone" in fields:
        fields["backbone"] = gi.saco.Backbone.named(fields["backbone"])
    descriptor = dataclasses.replace(descriptor, **fields).with_weights(options.get("weights"))
    _reject_unused_weights(options, descriptor)
    return _omit_options(options, *DESCRIPTOR_FIELDS, "weights") | {"kind": descriptor}


def convert_training_options(options: Options) -> Options:
    """Replace the descriptor's options with `kind`, and the classifier's with `settings`."""
    fields = _select_options(options, *_TRAINING_FIELDS)
    if "precision" in fields and fields.get("prefer", "precision") != "precision":
        reject_options(options, "precision", reason=f"with --prefer {fields['prefer']}")
    keywords = _omit_options(convert_descriptor_options(options), *_TRAINING_FIELDS)
    if not fields:
        return keywords
    fields.setdefault("method", _create_default_descriptor(options).method)
    return keywords | {"settings": Training(**fields)}


def check_report_option(options: Options) -> Options:
    """Check that `report` may be written, and remove `overwrite`, which only the command line has."""
    from gpuinvariants.io.outputs import EVALUATION_REPORT, check_output_file

    report: Path | None = options.get("report")
    if report is not None:
        inputs = _omit_options(options, "report").values()
        check_output_file(report, EVALUATION_REPORT, options.get("overwrite", False), inputs)
    return _omit_options(options, "overwrite")
