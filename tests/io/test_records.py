import dataclasses
import json
import shutil
from pathlib import Path

import h5py
import pytest

import gpuinvariants as gi
from gpuinvariants.io import schemas
from gpuinvariants.io.crop_store import open_crop_store
from gpuinvariants.io.labels import read_labels
from gpuinvariants.io.records import decode_record, encode_record, read_record
from gpuinvariants.io.results import read_run, read_run_summary, write_run

STORED_RESULTS = Path(__file__).parents[1] / "stored/format-1/results"


@pytest.fixture
def result_copy(tmp_path):
    return shutil.copytree(STORED_RESULTS / "hour", tmp_path / "hour")


def edit_run(result_directory, edit):
    path = result_directory / "run.json"
    run = json.loads(path.read_text())
    edit(run)
    path.write_text(json.dumps(run, indent=1))


@pytest.mark.parametrize(
    ("stored_format", "name"),
    [
        (schemas.RUN_FORMAT, "hour/run.json"),
        (schemas.LABELS_FORMAT, "hour/labels.json"),
        (schemas.MONITOR_STATE_FORMAT, ".monitor/state.json"),
    ],
)
def test_round_trip_preserves_every_stored_key(stored_format, name):
    path = STORED_RESULTS / name
    stored = json.loads(path.read_bytes())
    written = json.loads(encode_record(stored_format, read_record(stored_format, path)))
    stored.pop("format", None)
    assert {key: written[key] for key in stored} == stored


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda run: run.pop("air_m3"), "damaged.*air_m3.*gpuinvariants analyze"),
        (lambda run: run.pop("format"), "damaged.*format"),
        (lambda run: run.update(format="one"), "damaged.*format.*'one'"),
        (lambda run: run.update(format=99), "format 99.*Upgrade"),
        (lambda run: run["counts"].update(Betula=-1), r"damaged.*\$\.counts"),
        (lambda run: run["sample"].update(start=5), r"damaged.*\$\.sample\.start"),
    ],
)
@pytest.mark.parametrize("read", [read_run, read_run_summary])
def test_edited_run_is_a_one_line_error_that_names_file_and_key(read, edit, message, result_copy):
    edit_run(result_copy, edit)
    with pytest.raises(gi.InputError, match=rf"^.*run\.json .*{message}.*$"):
        read(result_copy)


def test_numpy_scalars_that_format_1_stored_as_text_are_read(result_copy):
    edit_run(result_copy, lambda run: run["settings"].update(channel="1", radius=["5.0", "13.0"]))
    settings = read_run(result_copy)["settings"]
    assert (settings["channel"], settings["radius"]) == (1, (5.0, 13.0))


def test_file_name_that_is_not_utf_8_survives_round_trip(result_copy):
    run = read_run(result_copy)
    run["inputs"][0]["files"] = ["gr\udcfcn.tif"]
    write_run(result_copy, run)
    assert read_run(result_copy) == run


def test_summary_is_read_from_a_run_with_sorted_keys(result_copy):
    expected = read_run_summary(result_copy)
    path = result_copy / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True))
    assert read_run_summary(result_copy) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_saved_by_a_text_editor_are_read(encoding, result_copy):
    (result_copy / "labels.json").write_text('{"format": 1,\r\n"labels": {"1": " Föhre ", "0": ""}}', encoding)
    assert read_labels(result_copy) == {1: "Föhre"}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1, "labels": {"3": "a",}}', '{"format": 1, "labels": {"x": ""}}']
)
def test_damaged_labels_are_an_error_with_a_remedy(text, result_copy):
    (result_copy / "labels.json").write_text(text)
    with pytest.raises(gi.InputError, match=r"labels\.json is damaged.*text editor"):
        read_labels(result_copy)


@pytest.mark.parametrize(("version", "key"), [(1, "names"), (2, "classes"), (3, "labels")])
def test_migrations_run_in_order_from_the_stored_version(version, key):
    migrations = (lambda values: {"classes": values["names"]}, lambda values: {"labels": values["classes"]})
    stored_format = dataclasses.replace(schemas.LABELS_FORMAT, version=3, migrations=migrations)
    text = json.dumps({"format": version, key: {"0": "dust"}})
    assert decode_record(stored_format, text, "labels.json").labels == {0: "dust"}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda file: file.attrs.pop("format"), "damaged.*format"),
        (lambda file: file.attrs.update(format=99), "format 99.*Upgrade"),
        (lambda file: file.pop("centre"), "damaged.*centre"),
        (lambda file: file.pop("border"), "damaged.*border"),
    ],
)
def test_edited_crop_store_is_an_error_that_names_file_and_key(edit, message, result_copy):
    with h5py.File(result_copy / "particles.h5", "r+") as file:
        edit(file)
    with pytest.raises(gi.InputError, match=rf"particles\.h5 .*{message}"), open_crop_store(result_copy) as store:
        store[0]
