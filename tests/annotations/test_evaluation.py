import json
from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.labels import read_review, write_review
from gpuinvariants.learning import cross_validation
from gpuinvariants.learning.detector import refiner
from gpuinvariants.learning.training import fit_model
from tests.annotations.slides import POSITIONS, draw_objects, write_crops, write_fields

OUTCOME_KEYS = ("annotated", "counted", "correct", "missed", "misclassified", "false_finds")
DRAWN = [("disc", 45, 45), ("disc", 45, 100), ("ring", 100, 45), ("ring", 100, 100), ("ring", 155, 45)]
# One disc is unmarked, one ring is called a disc, one is <misc>, and the last disc does not exist.
ANNOTATED = [("Disc", 45, 45), ("ring", 100, 45), ("Disc", 100, 100), ("<misc>", 155, 45), ("Disc", 155, 155)]


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    return write_crops(tmp_path_factory.mktemp("crops"))


def train_model(crops, **options):
    return gi.train(crops, settings=gi.Training(prefer="recall"), backend="cpu", **options)


@pytest.mark.parametrize("voxel_size", [None, (1, 0.3, 0.3)])
def test_crop_model_is_scored_on_fields(crops, tmp_path, voxel_size):
    fields = write_fields(tmp_path / "fields", [DRAWN, []], [ANNOTATED, []])
    model = train_model(crops, voxel_size=voxel_size)
    summary = gi.evaluate(model, fields, ignore_classes=["<MISC>"], voxel_size=voxel_size, backend="cpu")
    detection = summary["detection"]
    assert [detection[key] for key in OUTCOME_KEYS] == [4, 4, 2, 1, 1, 1]
    assert [detection["classes"]["disc"][key] for key in OUTCOME_KEYS] == [3, 2, 1, 1, 1, 1]
    assert (detection["f1"], detection["count_error"]) == (0.5, 0.5)
    assert [field["missed"] for field in detection["fields"]] == [1, 0]
    assert "accuracy" not in summary


def test_command_reports_fields_beside_crops(crops, tmp_path, run_cli):
    fields = write_fields(tmp_path / "fields", [DRAWN], [ANNOTATED])
    gi.save_model(train_model(crops), tmp_path / "model")
    arguments = ("evaluate", tmp_path / "model", fields, crops)
    table = run_cli(*arguments, "--ignore-classes", "<misc>", "--report", tmp_path / "report.html")
    assert "all classes 4 4 1 1 1 0.5 0.5 0.5 0.5" in " ".join(table.split())
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("missed disc", "false disc", "disc → ring", "&lt;misc&gt;", "Confusion"))
    summary = json.loads(run_cli(*arguments, "--json"))
    assert (summary["count"], summary["detection"]["classes"]["<misc>"]["misclassified"]) == (24, 1)
    assert "but the classes are" in run_cli(*arguments, "--ignore-classes", "oak", fails=True)


def create_labelled_result(directory, labels_by_stack):
    """Return a result with a stack for each label, whose nine objects have that label."""
    directory.mkdir()
    for index, label in enumerate(labels_by_stack):
        draw_objects([(label, y, x + 14 * (index - 1)) for y, x in POSITIONS], seed=index).save(
            directory / f"{index}.png"
        )
    options = {"images_are": "fields", "pixels": True, "radius": (9, 16), "backend": "cpu"}
    result = gi.analyze(directory, directory.with_name(f"{directory.name} result"), **options)
    assert result.run["particles"] == 9 * len(labels_by_stack)
    review = read_review(result.folder)
    review.labels = {index: labels_by_stack[index // 9] for index in range(result.run["particles"])}
    write_review(result.folder, review)
    return result.folder


def test_results_whose_classes_differ_are_cross_validated(tmp_path, caplog):
    first_result = create_labelled_result(tmp_path / "first", ["disc", "ring", "ring"])
    second_result = create_labelled_result(tmp_path / "second", ["disc"])
    review = read_review(first_result)
    review.labels[20] = "disc"
    write_review(first_result, review)
    summary = gi.cross_validate([first_result, second_result], report=tmp_path / "report.html", backend="cpu")
    assert summary["count"] == 36
    assert summary["classes"]["ring"]["without_rejection"]["recall"] > 0.9
    assert "ring: too few samples to hold one out, so the grains are held out by stack" in caplog.text
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Your label: <b>disc</b><br>Model: <b>ring</b>" in page
    assert "first result&#39; --go-to 20" in page


def create_random_fields(field_count):
    rng = np.random.default_rng(0)
    fields = []
    for _ in range(field_count):
        positions = rng.permutation(POSITIONS)[:5] + rng.integers(-14, 15, (5, 2))
        labels = ("disc", "disc", "ring", "ring", "misc")
        fields.append([(label, y, x) for label, (y, x) in zip(labels, positions.tolist(), strict=True)])
    return fields


def test_fields_and_crops_are_cross_validated_without_leaks(crops, tmp_path, monkeypatch):
    monkeypatch.setattr(refiner, "ROUND_COUNT", 20)
    training_names = []

    def record_training(inputs, **options):
        training_names.append({field.paths[0].stem for field in inputs.fields})
        return fit_model(inputs, **options)

    monkeypatch.setattr(cross_validation, "fit_model", record_training)
    fields = write_fields(tmp_path / "fields", create_random_fields(12))
    options = {"group_by": r"field(\d)", "ignore_classes": "misc", "report": tmp_path / "report.html"}
    summary = gi.cross_validate([fields, crops], folds=2, backend="cpu", **options)

    first_names, second_names = training_names
    assert len(first_names) + len(second_names) == len(first_names | second_names) == 12
    assert any(names >= {"field1", "field10", "field11"} for names in training_names)
    assert (summary["count"], summary["detection"]["annotated"]) == (24, 48)
    assert summary["detection"]["f1"] > 0.9
    assert summary["accuracy"] > 0.9


def test_fields_of_one_group_cannot_be_cross_validated(tmp_path):
    fields = write_fields(tmp_path / "fields", create_random_fields(3))
    with pytest.raises(gi.InputError, match=r"3 annotated field\(s\) form one group"):
        gi.cross_validate(fields, group_by="field", backend="cpu")


def test_model_remembers_its_ignored_classes(crops, tmp_path):
    model = replace(train_model(crops), ignored_classes=("<misc>",))
    summary = gi.evaluate(model, write_fields(tmp_path / "fields", [DRAWN], [ANNOTATED]), backend="cpu")
    assert list(summary["detection"]["classes"]) == ["disc", "ring"]


def test_complete_field_of_a_result_is_scored(crops, tmp_path, caplog):
    result = create_labelled_result(tmp_path / "sample", ["disc", "ring", "disc", "ring"])
    review = read_review(result)
    review.complete = ["0"]
    review.deleted = [4]
    write_review(result, review)
    detection = gi.evaluate(train_model(crops), result, backend="cpu")["detection"]
    assert [detection[key] for key in OUTCOME_KEYS] == [8, 9, 8, 0, 0, 1]
    assert "detection" not in gi.cross_validate(result, folds=2, backend="cpu")
    assert "Only classification is tested" in caplog.text
