"""Training and using `saco` and `hybrid` models."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.model_file import compute_model_hash
from gpuinvariants.saco import Backbone, descriptor
from gpuinvariants.saco.network import Network
from tests.compare import compute_relative_error, read_csv_rows

RESNET18 = "resnet18.a1_in1k"
SIMILAR_TAXA = ("Alnus", "Betula", "Corylus")


@pytest.fixture(scope="module")
def split(grains, tmp_path_factory):
    """A directory with two thirds of the grains in train/, and the rest in test/."""
    root = tmp_path_factory.mktemp("split")
    for taxon in SIMILAR_TAXA:
        for index, path in enumerate(sorted((grains / taxon).iterdir())):
            directory = root / ("test" if index % 3 == 2 else "train") / taxon
            directory.mkdir(parents=True, exist_ok=True)
            (directory / path.name).symlink_to(path)
    return root


@pytest.fixture
def run_training(run_cli, split, tmp_path):
    """Train tmp_path/trained.model with the options in a string."""

    def run_train_command(options, fails=False):
        arguments = ["--mode", "transmitted", "--out", tmp_path / "trained.model", *options.split()]
        return run_cli("train", split / "train", *arguments, fails=fails)

    return run_train_command


def test_saco_with_the_builtin_backbone(split, tmp_path, run_cli, run_training, cuda):
    run_training("--kind saco --backbone builtin --exemplars 80 --backend cpu")
    model_path = tmp_path / "trained.model"
    assert json.loads(run_cli("evaluate", model_path, split / "test", "--json", "--backend", "cpu"))["accuracy"] >= 0.9
    model = gi.load_model(model_path)
    assert model.classifier.method == "linear"
    assert np.bincount(model.descriptor.classes).min() > 15

    image_path = next(split.glob("test/Corylus/*"))
    volume = gi.read(image_path, backend="cpu")
    particle = gi.locate(volume, "transmitted")
    expected = model.describe(volume, particle)
    assert compute_relative_error(model.describe(volume.to(cuda), particle.map(cuda.transfer_array)), expected) < 1e-3
    run_cli("features", image_path, "--model", model_path, "--backend", "cpu", "--out", tmp_path / "features.npz")
    np.testing.assert_allclose(np.load(tmp_path / "features.npz")["features"], expected, atol=1e-5)

    (explanation,) = gi.explain(model_path, tmp_path / "page.html", image_path)
    assert explanation.best_label == "Corylus"
    assert explanation.parts.min() > 0
    assert (tmp_path / "page.html").read_text("utf-8").count("<image") == 81


def test_each_fold_fits_exemplars_to_its_training_grains(split, monkeypatch):
    grain_counts = []
    original_fit = descriptor.fit_exemplars

    def record_fit(saco, feature_maps, *arguments):
        grain_counts.append(len(feature_maps))
        return original_fit(saco, feature_maps, *arguments)

    monkeypatch.setattr(descriptor, "fit_exemplars", record_fit)
    gi.cross_validate(split / "test", kind=gi.Saco(Backbone("builtin"), exemplars=20), folds=2)
    assert grain_counts == [9, 9]


def test_each_image_passes_through_the_network_once(split, resnet18_weights, monkeypatch):
    batch_sizes = []
    original_compute = Network.compute_feature_maps

    def record_batch(self, images, use_gpu):
        batch_sizes.append(len(images))
        return original_compute(self, images, use_gpu)

    monkeypatch.setattr(Network, "compute_feature_maps", record_batch)
    monkeypatch.setattr(descriptor, "_MAX_TRAINING_GRAINS", 12)
    model = gi.train(split / "train", kind=gi.Saco(Backbone(RESNET18, ("layer1", "layer2"), 96), exemplars=60))
    assert sum(batch_sizes) == 42
    assert gi.evaluate(model, split / "test")["accuracy"] > 0.8


def test_hybrid_model_accepts_only_its_own_weights(split, sample, resnet18_weights, tmp_path, run_cli, run_training):
    from safetensors.numpy import load_file, save_file

    run_training("--kind hybrid --backbone resnet18:layer1,layer2")
    model_path = tmp_path / "trained.model"
    assert gi.evaluate(model_path, split / "test")["accuracy"] == 1

    shutil.copy(resnet18_weights, tmp_path / f"{RESNET18}.safetensors")
    options = ["--model", model_path, "--radius", "6,20", "--weights", tmp_path, "--out", tmp_path / "result"]
    run_cli("analyze", sample / "stack_000.tif", *options)
    assert all(row["best_label"] in SIMILAR_TAXA for row in read_csv_rows(tmp_path / "result/particles.csv"))
    model = gi.load_model(model_path)
    relocated_model = replace(model, descriptor=model.descriptor.with_weights(tmp_path))
    assert compute_model_hash(relocated_model) == compute_model_hash(model)

    other_directory = tmp_path / "other"
    other_directory.mkdir()
    evaluate_command = ["evaluate", model_path, split / "test", "--weights", other_directory]
    assert f"{RESNET18}.safetensors" in run_cli(*evaluate_command, fails=True)
    modified_weights = load_file(resnet18_weights) | {"fc.bias": np.zeros(1000, "f4")}
    save_file(modified_weights, other_directory / "model.safetensors")
    assert "other weights" in run_cli(*evaluate_command, fails=True)


def test_unfitted_saco_is_refused():
    volume = gi.Volume(np.eye(30), in_pixels=True)
    with pytest.raises(gi.InputError, match="Train a model"):
        gi.describe(volume, gi.locate(volume), "saco")


@pytest.mark.parametrize(
    ("descriptor_type", "name", "value"),
    [(gi.Saco, "variant", 3), (gi.Saco, "exemplars", 0), (gi.Saco, "views", -1), (gi.Hybrid, "turns", 0)],
)
def test_invalid_setting_is_refused(descriptor_type, name, value):
    with pytest.raises(gi.InputError, match=f"{name}.* not {value}"):
        descriptor_type(**{name: value})


def test_missing_timm_names_the_extra(run_training, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    assert "[cnn]" in run_training("--kind hybrid --backbone resnet34", fails=True)
