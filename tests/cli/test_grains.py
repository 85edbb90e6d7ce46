"""The commands that process images of single grains."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn import metrics

import gpuinvariants as gi
from tests.compare import read_csv_rows

CLASS_NAMES = {"Urtica": "=1+1", "Corylus": "<b>x<b>", "Ambrosia": "Debris"}


@pytest.fixture(scope="module")
def images(grains, tmp_path_factory):
    """Class directories of single images without a pixel size, with names that need escaping and non-image files."""
    root = tmp_path_factory.mktemp("images")
    for taxon, name in CLASS_NAMES.items():
        (root / name / "slide 2").mkdir(parents=True)
        for index, path in enumerate(sorted((grains / taxon).iterdir())[:10]):
            directory = root / name / "slide 2" if index < 2 else root / name
            Image.fromarray(gi.read(path, backend="cpu").grey[10]).save(directory / f"{index}.PNG")
    for file_name in (".DS_Store", "=1+1/Thumbs.db", "Debris/notes.txt"):
        (root / file_name).write_text("not an image")
    return root


@pytest.fixture(scope="module")
def planar_model(images):
    path = images.with_name("planar.model")
    gi.save_model(gi.train(images), path)
    return path


def test_features_do_not_depend_on_their_batch(images, tmp_path, run_cli):
    run_cli("features", images, "--out", tmp_path / "all.npz", "--backend", "cpu")
    stored = np.load(tmp_path / "all.npz")
    assert stored["features"].shape[0] == len(stored["files"]) == 30
    for row in (0, 13, 29):
        features, _, _ = gi.describe_files(stored["files"][row], backend="cpu")
        np.testing.assert_allclose(features[0], stored["features"][row], atol=2e-3)
    assert "--overwrite" in run_cli("features", images, "--out", tmp_path / "all.npz", fails=True)


def test_features_of_a_model_reproduce_its_decisions(images, planar_model, model_file, tmp_path, run_cli):
    run_cli("features", images, "--model", planar_model, "--out", tmp_path / "f.npz")
    prediction = gi.load_model(planar_model).predict(np.load(tmp_path / "f.npz")["features"])
    np.testing.assert_allclose(prediction.decisions, gi.classify_files(planar_model, images)[0].decisions, atol=1e-4)
    assert "micrometres" in run_cli("features", images, "--model", model_file, "--out", tmp_path / "g.npz", fails=True)


def test_class_names_are_escaped_in_tables_and_pages(images, planar_model, sample, tmp_path, run_cli):
    run_cli("classify", planar_model, images, "--out", tmp_path / "names.csv")
    rows = read_csv_rows(tmp_path / "names.csv")
    assert list(rows[0]) == ["file", "label", "best_label", "decision"]
    assert {row["label"] for row in rows} == {"'=1+1", "<b>x<b>", "Debris"}
    # A model of single images applies to a stack's sharpest layer, and only in the unit of its training data.
    assert "--pixels" in run_cli("analyze", sample, "--model", planar_model, "--out", tmp_path / "out", fails=True)
    run_cli("analyze", sample, "--model", planar_model, "--pixels", "--out", tmp_path / "out")
    groups = {row["taxon"]: row["group"] for row in read_csv_rows(tmp_path / "out/concentrations.csv")}
    assert groups == {"'=1+1": "pollen", "<b>x<b>": "pollen", "Debris": "non-pollen", "unknown": "unknown"}
    run_cli("evaluate", planar_model, images, "--report", tmp_path / "page.html")
    for page in (tmp_path / "out/report.html", tmp_path / "page.html"):
        assert "&lt;b&gt;x&lt;b&gt;" in page.read_text()
        assert "<b>x" not in page.read_text()


def test_evaluate_matches_scikit_learn(images, planar_model, tmp_path, run_cli):
    mislabelled = shutil.copytree(images, tmp_path / "mixed")
    for index in (3, 4, 5):
        (mislabelled / "Debris" / f"{index}.PNG").rename(mislabelled / "=1+1" / f"wrong{index}.png")
    summary = json.loads(run_cli("evaluate", planar_model, mislabelled, "--json", "--report", tmp_path / "page.html"))
    prediction, files, _ = gi.classify_files(planar_model, mislabelled)
    true_labels = [path.relative_to(mislabelled).parts[0] for path in files]
    assert (summary["count"], summary["passed_over"], summary["accuracy"]) == (30, 3, 0.9)
    assert summary["balanced_accuracy"] == pytest.approx(
        metrics.balanced_accuracy_score(true_labels, prediction.best_label)
    )
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        true_labels, prediction.label, labels=list(summary["classes"]), average=None
    )
    actual = [
        (rates["with_rejection"]["precision"], rates["with_rejection"]["recall"])
        for rates in summary["classes"].values()
    ]
    np.testing.assert_allclose(actual, np.c_[precision, recall])
    assert (tmp_path / "page.html").read_text().count('<figure class="misclassification">') == 3


def test_cross_validation_keeps_slides_together(images, run_cli):
    summary = json.loads(run_cli("cross-validate", images, "--json", "--group-by", r"^(\d)", "--folds", 3))
    assert summary["method"] == "3-fold cross-validation over 10 groups"
    assert summary["count"] == 30
    assert summary["accuracy"] == 1
    assert "several slides" in run_cli("cross-validate", images, "--group-by", "PNG", fails=True)


def test_incompatible_inputs_are_rejected(images, grains, model_file, planar_model, tmp_path, run_cli):
    output_option = ("--out", tmp_path / "out")
    assert "--voxel-size" in run_cli("classify", model_file, images, *output_option, fails=True)
    assert "layer" in run_cli("classify", model_file, images, "--voxel-size", "1,1,1", *output_option, fails=True)
    assert "--pixels" in run_cli("classify", planar_model, grains, *output_option, fails=True)
    assert "--mode" in run_cli("train", grains, *output_option, fails=True)
    assert "misp-thesis" in run_cli("train", images, "--kind", "mips", *output_option, fails=True)
    assert "sand" in run_cli("train", images, "--non-pollen", "sand", *output_option, fails=True)
    assert not list(tmp_path.iterdir())


def test_error_names_the_unreadable_image(images, tmp_path, run_cli):
    directory = shutil.copytree(images, tmp_path / "copy")
    (directory / "Debris/5.PNG").write_bytes((directory / "Debris/5.PNG").read_bytes()[:900])
    assert "Debris/5.PNG" in run_cli("train", directory, "--out", tmp_path / "model", fails=True)
