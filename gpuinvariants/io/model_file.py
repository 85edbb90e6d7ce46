"""A model as one file: a NumPy archive of plain arrays, with its settings as JSON. io/schemas.py has the keys."""

import dataclasses
import hashlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from gpuinvariants.classify.classifier import Classifier
from gpuinvariants.classify.open_set import OpenSetTest
from gpuinvariants.classify.validation import Validation
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import get_descriptor_type, get_kind_name
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.detect.proposer import Proposer
from gpuinvariants.detect.pyramid import PyramidSettings
from gpuinvariants.detect.refiner import Refiner
from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import write_output_file
from gpuinvariants.io.outputs import MODEL_FILE
from gpuinvariants.io.records import create_damage_error, create_read_error, parse_json_object, validate_record
from gpuinvariants.io.schemas import (
    DESCRIPTOR_RECORDS,
    MODEL_FORMAT,
    MODEL_SETTINGS_MEMBER,
    VERSION_KEY,
    BackboneRecord,
    ClassifierRecord,
    DescriptorIdentity,
    DetectorRecord,
    JsonObject,
    ModelRecord,
    OpenSetTestRecord,
    ProposerRecord,
    PyramidSettingsRecord,
    RefinerRecord,
    ValidationRecord,
)
from gpuinvariants.model import Model
from gpuinvariants.types import Array, FilePath

if TYPE_CHECKING:
    from gpuinvariants.saco.backbones import Backbone

_RECORDS_BY_TYPE: dict[type, type[msgspec.Struct]] = {
    Classifier: ClassifierRecord,
    OpenSetTest: OpenSetTestRecord,
    Validation: ValidationRecord,
    LearnedDetector: DetectorRecord,
    PyramidSettings: PyramidSettingsRecord,
    Proposer: ProposerRecord,
    Refiner: RefinerRecord,
}
"""The parts of a model that are stored as nested objects. A record's attributes are its class's parameters."""
_TYPES_BY_RECORD = {schema: part_type for part_type, schema in _RECORDS_BY_TYPE.items()}


def _import_backbone_type() -> type[Backbone]:
    """Import the saco package on demand: it takes 0.3 s, and most models do not need it."""
    from gpuinvariants.saco.backbones import Backbone

    return Backbone


def _get_stored_values(instance: object, schema: type[msgspec.Struct]) -> JsonObject:
    """Return the attributes of `instance` that `schema` declares, by file key."""
    return {field.encode_name: getattr(instance, field.name) for field in msgspec.structs.fields(schema)}


def _serialize_descriptor(descriptor: Descriptor) -> JsonObject:
    identity = DescriptorIdentity(kind=get_kind_name(descriptor), mode=descriptor.mode)
    schema = DESCRIPTOR_RECORDS.get((identity.kind, identity.mode))
    if schema is None:
        values = {field.name: getattr(descriptor, field.name) for field in dataclasses.fields(descriptor) if field.init}
    else:
        values = _get_stored_values(descriptor, schema)
    return values | _get_stored_values(identity, DescriptorIdentity)


def _convert_to_json(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, _import_backbone_type()):
        return list(_get_stored_values(value, BackboneRecord).values())
    raise InputError(
        f"A model cannot store the value {value!r}. The fields of a descriptor must hold numbers, text, None, "
        "tuples of those, or a NumPy array."
    )


def _serialize_record(instance: object, schema: type[msgspec.Struct]) -> JsonObject:
    """Return the values that `schema` declares, with nested records as objects and without unset optional keys."""
    values = {}
    for field in msgspec.structs.fields(schema):
        value = getattr(instance, field.name)
        if type(value) in _RECORDS_BY_TYPE:
            values[field.encode_name] = _serialize_record(value, _RECORDS_BY_TYPE[type(value)])
        elif field.required or isinstance(value, np.ndarray) or value != field.default:
            values[field.encode_name] = value
    return values


def _extract_arrays(values: JsonObject, prefix: str = "") -> dict[str, Array]:
    """Remove the arrays from `values` and its nested objects, and return them by dotted path."""
    arrays = {}
    for key, value in list(values.items()):
        if isinstance(value, np.ndarray):
            arrays[prefix + key] = values.pop(key)
        elif isinstance(value, dict):
            arrays |= _extract_arrays(value, f"{prefix}{key}.")
    return arrays


def _uses_optional_keys(values: JsonObject, schema: type[msgspec.Struct]) -> bool:
    return any(not field.required and field.encode_name in values for field in msgspec.structs.fields(schema))


def _serialize_model(model: Model) -> dict[str, Array]:
    """Return the members of the archive. A model that format 1 can hold is serialized so, which keeps its hash."""
    settings = _serialize_record(model, ModelRecord)
    settings["descriptor"] = _serialize_descriptor(model.descriptor)
    needs_format_2 = _uses_optional_keys(settings, ModelRecord)
    needs_format_2 |= _uses_optional_keys(settings["classifier"], ClassifierRecord)
    settings[VERSION_KEY] = 2 if needs_format_2 else 1
    arrays = _extract_arrays(settings)
    text = json.dumps(settings, sort_keys=True, default=_convert_to_json)
    return {MODEL_SETTINGS_MEMBER: np.array(text), **arrays}


def compute_model_hash(model: Model) -> str:
    """Return the SHA-256 of a model's contents. Results store it, so a loaded model's hash must never change."""
    digest = hashlib.sha256()
    for name, array in sorted(_serialize_model(model).items()):
        digest.update(name.encode() + np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


def save_model(model: Model, path: FilePath) -> None:
    """Write a model to one file, atomically.

    Parameters
    ----------
    model : Model
        The model, such as `train` returns.
    path : str or path-like
        The file to write. An existing file is replaced only if it is a model.

    Examples
    --------
    >>> model = gi.load_model("demo/demo.model")
    >>> gi.save_model(model, "copy.model")
    >>> gi.load_model("copy.model").classes == model.classes
    True
    """
    members: dict[str, Any] = _serialize_model(model)
    with write_output_file(Path(path), MODEL_FILE) as partial_path, partial_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **members)


def _read_archive(path: FilePath) -> dict[str, Array]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except FileNotFoundError:
        raise InputError(
            f"{path} does not exist. Check the path, or create a model with `gpuinvariants train`."
        ) from None
    except OSError as error:
        raise create_read_error(MODEL_FORMAT, path, error) from error
    except (ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a model, or is damaged: {error}. {MODEL_FORMAT.remedy}") from error


def _read_model_record(path: FilePath) -> ModelRecord:
    members = _read_archive(path)
    if MODEL_SETTINGS_MEMBER not in members:
        raise InputError(f"{path} is not a model: it has no `{MODEL_SETTINGS_MEMBER}`. {MODEL_FORMAT.remedy}")
    settings = parse_json_object(MODEL_FORMAT, str(members.pop(MODEL_SETTINGS_MEMBER)), path)
    for name, array in members.items():
        *sections, key = name.split(".")
        parent = settings
        for section in sections:
            if not isinstance(parent.get(section), dict):
                raise create_damage_error(MODEL_FORMAT, path, f"the array `{name}` has no object `{section}`")
            parent = parent[section]
        parent[key] = array
    return validate_record(MODEL_FORMAT, settings, path)


def _convert_lists_to_tuples(value: object) -> object:
    return tuple(map(_convert_lists_to_tuples, value)) if isinstance(value, list) else value


def _deserialize_descriptor(stored_values: JsonObject) -> Descriptor:
    identity = msgspec.convert(stored_values, DescriptorIdentity)
    identity_keys = DescriptorIdentity.__struct_encode_fields__
    values = {key: value for key, value in stored_values.items() if key not in identity_keys}
    descriptor_type = get_descriptor_type(identity.kind, identity.mode)
    schema = DESCRIPTOR_RECORDS.get((identity.kind, identity.mode))
    if schema is None:
        values = {key: _convert_lists_to_tuples(value) for key, value in values.items()}
    else:
        values = msgspec.structs.asdict(msgspec.convert(values, schema))
    for field in dataclasses.fields(descriptor_type):
        if dataclasses.is_dataclass(field.type) and field.name in values:  # only a backbone can have been stored
            backbone_record = msgspec.convert(values[field.name], BackboneRecord)
            values[field.name] = _import_backbone_type()(**msgspec.structs.asdict(backbone_record))
    return descriptor_type(**values)


def _deserialize_record(record: msgspec.Struct) -> dict[str, Any]:
    """Return the attributes of `record`, with nested records converted to their classes."""
    values = msgspec.structs.asdict(record)
    for name, value in values.items():
        if type(value) in _TYPES_BY_RECORD:
            values[name] = _TYPES_BY_RECORD[type(value)](**_deserialize_record(value))
    return values


def load_model(path: FilePath, *, weights: FilePath | None = None) -> Model:
    """Read a model file. Nothing in the file is executed.

    Parameters
    ----------
    path : str or path-like
        A file that `save_model` or `gpuinvariants train` wrote, in this or any earlier release.
    weights : str or path-like, optional
        The directory with the weights of the model's pretrained network, for a machine without internet access.
        It has no effect on a model without such a network.

    Returns
    -------
    Model
        The model. If its descriptor is user-defined, register that descriptor first.

    Examples
    --------
    >>> gi.load_model("demo/demo.model").mode
    'transmitted'
    """
    record = _read_model_record(path)
    try:
        descriptor = _deserialize_descriptor(record.descriptor)
        values = _deserialize_record(record)
    except InputError as error:
        raise InputError(f"{path} cannot be loaded. {error}") from error
    except (msgspec.ValidationError, TypeError) as error:
        raise create_damage_error(MODEL_FORMAT, path, f"in `descriptor`, {error}") from error
    if weights is not None:
        descriptor = descriptor.with_weights(weights)
    values["descriptor"] = descriptor
    return Model(**values)


def resolve_model(model: Model | FilePath) -> Model:
    """Return `model`, loading it if it is a path."""
    return model if isinstance(model, Model) else load_model(model)
