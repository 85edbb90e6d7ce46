"""The `model` parameter of the functions that also take `kind` and `mode`."""

from dataclasses import fields

import numpy as np

from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import create_descriptor
from gpuinvariants.errors import InputError
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.model import Model
from gpuinvariants.types import FilePath, Mode


def _matches_model(kind: str | Descriptor, model: Model) -> bool:
    """A name must select the type of the model's descriptor, and a descriptor must also equal it in every field."""
    if isinstance(kind, str):
        return type(create_descriptor(kind, model.mode)) is type(model.descriptor)
    return type(kind) is type(model.descriptor) and all(
        np.array_equal(getattr(kind, field.name), getattr(model.descriptor, field.name)) for field in fields(kind)
    )


def resolve_optional_model(
    model: Model | FilePath | None, kind: str | Descriptor | None, mode: Mode | None
) -> Model | None:
    """Load `model` if it is a path, and raise `InputError` if `kind` or `mode` contradicts it."""
    if model is None:
        return None
    model = resolve_model(model)
    model.check_mode(mode)
    if kind is not None and not _matches_model(kind, model):
        requested = repr(kind) if isinstance(kind, str) else f"{type(kind).__name__}(...)"
        raise InputError(
            f"kind (--kind) {requested} differs from the model's {type(model.descriptor).__name__} descriptor in "
            "its type or settings. Omit either kind or model (--model)."
        )
    return model
