"""The files of each released format version must keep opening with the same meaning. Never rewrite tests/stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.labels import read_labels
from gpuinvariants.io.model_file import compute_model_hash
from gpuinvariants.io.results import read_run
from tests.compare import read_csv_rows

FORMAT_DIRECTORIES = sorted(Path(__file__).with_name("stored").glob("format-*"))


@pytest.fixture(params=FORMAT_DIRECTORIES, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / request.param.name)


def test_stored_model_reproduces_the_stored_predictions(stored, tmp_path):
    model = gi.load_model(stored / "grains.model")
    stored_result = stored / "results/hour"
    assert compute_model_hash(model) == read_run(stored_result)["model"]["sha256"]
    new_result = gi.reclassify(model, stored_result, tmp_path / "again", backend="cpu").folder
    expected_rows = read_csv_rows(stored_result / "particles.csv")
    actual_rows = read_csv_rows(new_result / "particles.csv")
    assert [row["best_label"] for row in actual_rows] == [row["best_label"] for row in expected_rows] != []
    decisions = [[float(row["decision"]) for row in rows] for rows in (actual_rows, expected_rows)]
    np.testing.assert_allclose(*decisions, atol=0.01)
    assert read_labels(stored_result) == {0: "Birke, größer", 1: "dust"}
    # In format 2 the field is marked complete, so the name that the reviewer accepted becomes a label too.
    accepted_labels = {2: "Betula"} if stored.name == "format-2" else {}
    assert read_labels(new_result) == read_labels(stored_result) | accepted_labels


def test_format_1_result_enters_a_season(tmp_path):
    stored = shutil.copytree(FORMAT_DIRECTORIES[0], tmp_path / "stored")
    gi.season(stored / "results", tmp_path / "season")
    hourly_concentrations, stored_concentrations = (
        {row["taxon"]: float(row["grains_per_m3"]) for row in read_csv_rows(table)}
        for table in (tmp_path / "season/hourly.csv", stored / "results/hour/concentrations.csv")
    )
    # The stored labels rename the one grain that the model counted as Betula.
    assert hourly_concentrations["Birke, größer"] == pytest.approx(stored_concentrations["Betula"]) != 0
    assert hourly_concentrations["Betula"] == 0


def test_format_2_review_enters_a_season_with_its_added_object_and_unsampled_area(tmp_path):
    stored = shutil.copytree(FORMAT_DIRECTORIES[1], tmp_path / "stored")
    gi.season(stored / "results", tmp_path / "season")
    actual = {row["taxon"]: float(row["grains_per_m3"]) for row in read_csv_rows(tmp_path / "season/hourly.csv")}
    for taxon in ("Betula", "Birke, größer", "Zea"):
        assert actual[taxon] == pytest.approx(4113.435)


def test_format_2_added_object_keeps_its_crop(tmp_path):
    stored = shutil.copytree(FORMAT_DIRECTORIES[1], tmp_path / "stored")
    summary = gi.evaluate(stored / "grains.model", stored / "results/hour", backend="cpu")
    assert summary["classes"]["Zea"]["count"] == 1


def test_format_2_learned_detector_keeps_its_hash_and_detections(tmp_path):
    stored = FORMAT_DIRECTORIES[1]
    expected = json.loads((stored / "detector.json").read_text())
    model = gi.load_model(stored / "detector.model")
    assert compute_model_hash(model) == expected["sha256"]

    result = gi.analyze(stored / "field.png", tmp_path / "result", model=model, backend="cpu")
    actual = sorted(
        [row["best_label"], *(float(row[column]) for column in ("y_px", "x_px", "radius_px"))]
        for row in read_csv_rows(result.folder / "particles.csv")
    )
    for actual_particle, expected_particle in zip(actual, expected["particles"], strict=True):
        assert actual_particle == pytest.approx(expected_particle, abs=0.05)


def test_stored_monitor_state_opens(stored):
    status = gi.monitor_status(stored / "results")
    assert (status["last_sample"], status["samples"], status["stacks"]) == ("hour", 1, 1)


KINDS_DIRECTORY = Path(__file__).with_name("stored") / "format-1/kinds"
EXPECTED_BY_KIND = json.loads((KINDS_DIRECTORY / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED_BY_KIND)
def test_stored_model_of_each_kind_keeps_its_hash_and_decisions(name, tmp_path):
    expected = EXPECTED_BY_KIND[name]
    model = gi.load_model(KINDS_DIRECTORY / f"{name}.model")
    assert compute_model_hash(model) == expected["sha256"]

    gi.save_model(model, tmp_path / "copy.model")
    assert compute_model_hash(gi.load_model(tmp_path / "copy.model")) == expected["sha256"]

    prediction, _, _ = gi.classify_files(model, KINDS_DIRECTORY / expected["image"], backend="cpu")
    assert prediction.best_label[0] == expected["best_label"]
    np.testing.assert_allclose(prediction.decisions[0], expected["decisions"], atol=0.01)
