"""A model's error rates, from the JSON that `evaluate` prints."""

import logging
from collections.abc import Mapping

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.errors import InputError
from gpuinvariants.io.records import create_damage_error, read_record
from gpuinvariants.io.schemas import EVALUATION_FORMAT, RunModel
from gpuinvariants.types import FilePath

log = logging.getLogger(__name__)

_SHORT_HASH_LENGTH = 12
_REMEDY = "Measure them again with `gpuinvariants evaluate MODEL RESULTS --json`."


def read_error_rates(path: FilePath) -> dict[str, ErrorRates]:
    """Read each class's recall and false positives per m³ from an evaluation.

    Parameters
    ----------
    path : str or path-like
        The saved output of `gpuinvariants evaluate --json`, for labelled results that have an air volume.

    Returns
    -------
    dict of str to ErrorRates
        The rates by class name, for `error_rates` of `analyze`. Classes without a positive recall are omitted.
        They are bound to the model that was evaluated.

    Examples
    --------
    >>> import json, pathlib
    >>> rates = {"with_rejection": {"recall": 0.8, "false_positives_per_m3": 2.0}}
    >>> _ = pathlib.Path("evaluation.json").write_text(json.dumps({"air_m3": 1.5, "classes": {"Betula": rates}}))
    >>> gi.read_error_rates("evaluation.json")
    {'Betula': ErrorRates(recall=0.8, false_per_m3=2.0)}
    """
    evaluation = read_record(EVALUATION_FORMAT, path)
    if not evaluation.air_m3:
        raise InputError(
            f"{path} has no false positives per m³. Evaluate on results that were analysed with air_per_mm2 "
            "(--air-per-mm2), and in which every counted particle is labelled."
        )
    error_rates = {}
    for class_name, class_record in evaluation.classes.items():
        rates = class_record.with_rejection
        if not rates.recall:
            continue
        if rates.false_positives_per_m3 is None:
            raise create_damage_error(EVALUATION_FORMAT, path, f"`false_positives_per_m3` of {class_name} is null")
        error_rates[class_name] = ErrorRates(rates.recall, rates.false_positives_per_m3, evaluation.model)
    if evaluation.model is None:
        log.warning("%s does not name its model, so only its classes can be checked. %s", path, _REMEDY)
    return error_rates


def validate_error_rates(error_rates: Mapping[str, ErrorRates], model: RunModel | None) -> None:
    """Raise `InputError` unless the rates can be those of `model`."""
    for taxon, rates in error_rates.items():
        if model is None:
            raise InputError("error_rates (--error-rates) correct a model's counts. Set model (--model), or omit them.")
        if not isinstance(rates, ErrorRates):
            raise InputError(f"error_rates must hold an ErrorRates for each taxon, not {rates!r} for {taxon}.")
        if rates.model_sha256 not in (None, model["sha256"]):
            raise InputError(
                f"error_rates (--error-rates) are those of the model {rates.model_sha256:.{_SHORT_HASH_LENGTH}}, "
                f"not of {model['sha256']:.{_SHORT_HASH_LENGTH}}. {_REMEDY}"
            )
        if taxon not in model["classes"]:
            raise InputError(
                f"error_rates (--error-rates) name {taxon}, but the model's classes are "
                f"{', '.join(model['classes'])}. {_REMEDY}"
            )
