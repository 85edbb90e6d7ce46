"""A model's classes and settings, as `gpuinvariants info MODEL` prints them."""

import dataclasses
from typing import TypedDict

import numpy as np

from gpuinvariants.descriptors.registry import get_kind_name
from gpuinvariants.io.model_file import compute_model_hash, resolve_model
from gpuinvariants.model import Model
from gpuinvariants.types import FilePath, Mode, Unit


class HeldOutRates(TypedDict):
    count: int
    correct: float | None
    rejected: float | None


class ModelInfo(TypedDict):
    classes: list[str]
    non_pollen: list[str]
    ignored_classes: list[str]
    mode: Mode
    unit: Unit
    radius: list[float]
    channel: int | None
    detector: str
    kind: str
    descriptor: dict[str, object]
    features: int
    method: str
    certainty_threshold: float
    rejects_unseen_taxa: bool
    sha256: str
    held_out: dict[str, HeldOutRates]


def _list_descriptor_settings(model: Model) -> dict[str, object]:
    """Return the scalar fields, and a backbone's name. Learned arrays are omitted."""
    values = {field.name: getattr(model.descriptor, field.name) for field in dataclasses.fields(model.descriptor)}
    values = {name: getattr(value, "name", value) for name, value in values.items()}
    return {name: np.asarray(value).item() for name, value in values.items() if np.isscalar(value)}


def _compute_held_out_rates(model: Model) -> dict[str, HeldOutRates]:
    validation = model.validation
    if validation is None:
        return {}
    rates = {}
    for index, (name, row) in enumerate(zip(model.classes, validation.confusion.tolist(), strict=True)):
        count = sum(row) + (0 if validation.missed is None else int(validation.missed[index]))
        rates[name] = HeldOutRates(
            count=count, correct=row[index] / count if count else None, rejected=row[-1] / count if count else None
        )
    return rates


def model_info(model: Model | FilePath) -> ModelInfo:
    """Return a model's classes and settings.

    Parameters
    ----------
    model : Model or path
        A trained model.

    Returns
    -------
    dict
        "classes", "non_pollen" and "ignored_classes"; "mode", "unit", "radius" and "channel"; the "detector"; the
        "kind" of the features, the "descriptor"'s settings and the number of "features"; the classifier's "method",
        "certainty_threshold" and "rejects_unseen_taxa"; and the "sha256" that results record. "held_out" has each
        class's "count" in training's cross-validation, and the fractions "correct" and "rejected". It is empty for
        a model of format 1.

    Examples
    --------
    >>> info = gi.model_info("demo/demo.model")
    >>> info["kind"], info["unit"], "Corylus" in info["classes"]
    ('misp', 'um', True)
    """
    model = resolve_model(model)
    return ModelInfo(
        classes=list(model.classes),
        non_pollen=list(model.non_pollen),
        ignored_classes=list(model.ignored_classes),
        mode=model.mode,
        unit="px" if model.in_pixels else "um",
        radius=[float(limit) for limit in model.radius],
        channel=model.channel,
        detector="learned" if model.detector else "votes",
        kind=get_kind_name(model.descriptor),
        descriptor=_list_descriptor_settings(model),
        features=len(model.classifier.centre),
        method=model.classifier.method,
        certainty_threshold=float(model.classifier.threshold),
        rejects_unseen_taxa=model.classifier.open_set_test is not None,
        sha256=compute_model_hash(model),
        held_out=_compute_held_out_rates(model),
    )
