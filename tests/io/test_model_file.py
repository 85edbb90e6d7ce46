import dataclasses
import json
import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.classify.open_set import OpenSetTest
from gpuinvariants.classify.validation import Validation
from gpuinvariants.descriptors.registry import get_descriptor_type
from gpuinvariants.io.model_file import compute_model_hash
from gpuinvariants.io.schemas import (
    DESCRIPTOR_RECORDS,
    ClassifierRecord,
    ModelRecord,
    OpenSetTestRecord,
    ValidationRecord,
)

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/format-1"
STORED_MODEL = STORED_DIRECTORY / "grains.model"


def save_and_load(model, directory):
    gi.save_model(model, directory / "copy.model")
    return gi.load_model(directory / "copy.model")


def test_model_round_trip_preserves_its_contents(model_file, tmp_path):
    model = gi.load_model(model_file)
    copy = save_and_load(model, tmp_path)
    assert compute_model_hash(copy) == compute_model_hash(model)
    assert copy.descriptor == gi.Misp(colour=False)
    assert copy.radius == model.radius
    assert model.radius[0] < 6.3 < 18.7 < model.radius[1]
    assert copy.validation.confusion.sum(axis=1).tolist() == [20] * len(model.classes)
    assert gi.load_model(STORED_MODEL).validation is None


def test_hash_survives_round_trip_of_integers_in_float_fields(tmp_path):
    model = dataclasses.replace(gi.load_model(STORED_MODEL), radius=(5, 13), descriptor=gi.ThesisMisp(height=7))
    assert compute_model_hash(save_and_load(model, tmp_path)) == compute_model_hash(model)


@pytest.mark.parametrize(
    ("runtime_type", "schema"),
    [
        (gi.Model, ModelRecord),
        (gi.Classifier, ClassifierRecord),
        (OpenSetTest, OpenSetTestRecord),
        (Validation, ValidationRecord),
        *((get_descriptor_type(kind, mode), schema) for (kind, mode), schema in DESCRIPTOR_RECORDS.items()),
    ],
)
def test_schema_declares_every_dataclass_field(runtime_type, schema):
    """A field that the schema lacks would silently revert to its default on loading."""
    expected = {field.name for field in dataclasses.fields(runtime_type)}
    assert {field.name for field in msgspec.structs.fields(schema)} == expected


@dataclasses.dataclass(frozen=True)
class CustomDescriptor(gi.Descriptor):
    rings: tuple = ()
    backbone: gi.saco.Backbone = dataclasses.field(default_factory=lambda: gi.saco.Backbone("builtin"))
    template: np.ndarray | None = dataclasses.field(default=None, compare=False)


def test_custom_descriptor_round_trip_preserves_its_fields(tmp_path):
    gi.register_descriptor("round-trip", CustomDescriptor)
    descriptor = CustomDescriptor(((1, 2.5), ("a", None)), gi.saco.Backbone("resnet18", ("layer1",)), np.eye(2))
    model = dataclasses.replace(gi.load_model(STORED_MODEL), descriptor=descriptor)
    copy = save_and_load(model, tmp_path)
    assert copy.descriptor == descriptor
    np.testing.assert_array_equal(copy.descriptor.template, np.eye(2))
    assert compute_model_hash(copy) == compute_model_hash(model)

    with pytest.raises(gi.InputError, match="cannot store the value"):
        gi.save_model(dataclasses.replace(model, descriptor=CustomDescriptor(rings=(len,))), tmp_path / "bad.model")


def test_weights_directory_is_applied_but_not_hashed(tmp_path):
    path = STORED_DIRECTORY / "kinds/hybrid.model"
    model = gi.load_model(path, weights=tmp_path)
    assert Path(model.descriptor.backbone.weights_directory) == tmp_path
    assert compute_model_hash(model) == compute_model_hash(gi.load_model(path))


CORRUPTIONS = {
    "empty": lambda contents: b"",
    "truncated": lambda contents: contents[: len(contents) // 2],
    "pickle": lambda contents: pickle.dumps({}),
    "changed bytes": lambda contents: contents[:9000] + b"xx" + contents[9002:],
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corrupt_archive_is_an_error_that_names_the_file(name, tmp_path):
    (tmp_path / "bad.model").write_bytes(CORRUPTIONS[name](STORED_MODEL.read_bytes()))
    with pytest.raises(gi.InputError, match=r"bad\.model"):
        gi.load_model(tmp_path / "bad.model")


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ('"mode": "transmitted", "non', '"mode": "bright", "non', r"'bright'.*\$\.mode"),
        ('"gamma"', '"gama"', "gama"),
        ('"starts": [0, ', '"starts": [9999, ', "starts must ascend"),
        ('"colour": false', '"colour": "no"', r"descriptor.*\$\.colour"),
        ('"kind": "misp"', '"kind": "absent"', "'absent' is not registered"),
    ],
)
def test_edited_settings_are_an_error_that_names_the_key(old_text, new_text, message, tmp_path):
    with np.load(STORED_MODEL) as archive:
        members = dict(archive)
    members["settings"] = str(members["settings"]).replace(old_text, new_text)
    np.savez(tmp_path / "edited.npz", **members)
    with pytest.raises(gi.InputError, match=rf"edited\.npz .*{message}"):
        gi.load_model(tmp_path / "edited.npz")


def test_newer_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "next.npz", settings=json.dumps({"format": 99}))
    with pytest.raises(gi.InputError, match="Upgrade"):
        gi.load_model(tmp_path / "next.npz")
