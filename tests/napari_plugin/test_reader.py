"""Result directories as layers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("napari", reason="napari is not installed: it is in the extra [napari]")

import tifffile
from napari.layers import Layer

import gpuinvariants as gi
from gpuinvariants.io.labels import write_review
from gpuinvariants.io.results import read_run
from gpuinvariants.io.schemas import AddedObjectRecord, ReviewRecord
from gpuinvariants.napari_plugin import lazy_arrays, result_layers, steps
from gpuinvariants.napari_plugin.layers import RASTERS_KEY
from gpuinvariants.napari_plugin.options import Options
from gpuinvariants.napari_plugin.reader import get_reader
from tests.compare import read_csv_rows
from tests.napari_plugin.test_steps import assert_covers_discs, draw_discs, run_step

DISCS = (200 - 120 * (draw_discs() > 0)).astype(np.uint8)


def open_layers(path):
    return [Layer.create(*layer) for layer in get_reader(str(path))(str(path))]


def analyze_discs(directory, **options):
    return gi.analyze(directory, directory.with_name("result"), radius=(10, 24), pixels=True, **options).folder


def test_other_paths_are_declined(sample, stack_path, result):
    assert [get_reader(path) for path in (str(sample), str(stack_path), [str(result)] * 2)] == [None] * 3


def test_layers_are_the_images_and_the_exported_labels(result, stack, tmp_path):
    image, labels = open_layers(result / "run.json")
    np.testing.assert_array_equal(image.data[0], stack.grey)
    assert image.data.shape == labels.data.shape == (3, *stack.shape)
    assert tuple(labels.scale) == tuple(image.scale) == (1, *stack.voxel_size)
    exported = tifffile.imread(gi.export(result, "labels", tmp_path / "export") / "stack_001_masks.tif")
    first_id = labels.features.query("position == 1")["id"].min()
    np.testing.assert_array_equal(labels.data[1, 5], np.where(exported, exported + first_id, 0))


def test_review_is_applied(result, tmp_path):
    directory = Path(shutil.copytree(result, tmp_path / "reviewed"))
    rows = read_csv_rows(directory / "particles.csv")
    added = AddedObjectRecord(stack="stack_002", centre=(0, 4, 4), border=[3] * 16)
    result_id = read_run(directory)["result_id"]
    names = {0: "Quercus", 2: "background", len(rows): "Pinus"}
    write_review(directory, ReviewRecord(result_id=result_id, labels=names, deleted=[1], added={len(rows): added}))
    _, labels = open_layers(directory)
    features = labels.features.set_index("index")
    assert features["class"].tolist() == ["Quercus", *(row["label"] for row in rows[3:]), "Pinus"]
    assert features.loc[1, ["model_label", "reviewed"]].tolist() == [rows[0]["label"], True]
    assert set(np.unique(labels.data[:, 0].compute())) == {0, *features.index}


def test_steps_work_on_the_position_at_the_slider(result, model_file):
    image, labels = open_layers(result)
    options = Options(model_path=model_file)
    classified = run_step(steps.classify_labels, image, labels, options=options, world_point=(2, 0, 0, 0))
    expected = labels.features.query("position == 2")
    scores = [float(row["score"]) for row in read_csv_rows(result / "particles.csv") if row["stack"] == "stack_002"]
    assert [particle.score[0] for particle in labels.metadata[RASTERS_KEY][2].particles] == pytest.approx(scores)
    assert classified.name == "result particles[2] classified"
    assert classified.features["class"].tolist() == expected["class"].tolist()
    assert classified.features["certainty"].tolist() == pytest.approx(expected["certainty"].tolist(), abs=2e-3)


def test_images_of_each_format_are_grouped_and_a_missing_one_keeps_its_particles(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(result_layers, "show_warning", warnings.append)
    images = tmp_path / "images"
    images.mkdir()
    tifffile.imwrite(images / "a.tif", np.dstack([DISCS] * 3), photometric="rgb")
    tifffile.imwrite(images / "b.tif", np.stack([DISCS, DISCS // 2]), metadata={"axes": "CYX"})
    tifffile.imwrite(images / "c.tif", DISCS + 1)
    result = analyze_discs(images, images_are="fields", channel=0)
    (images / "c.tif").unlink()
    layers = {layer.name: layer for layer in open_layers(result)}
    assert list(layers) == ["a", "a particles", "b channel 0", "b channel 1", "b particles", "c particles"]
    assert layers["a"].rgb
    assert str(layers["a"].units[0]) == "pixel"
    np.testing.assert_array_equal(layers["b channel 1"].data, DISCS // 2)
    assert_covers_discs(layers["c particles"].data)
    assert len(warnings) == 1
    assert "c.tif" in warnings[0]


def test_large_field_is_a_pyramid_of_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_arrays, "_MAX_SINGLE_SCALE_SIDE", 50)
    monkeypatch.setattr(lazy_arrays, "_CHUNK_SIDE", 23)
    tifffile.imwrite(tmp_path / "slide.tif", DISCS)
    image, labels = open_layers(analyze_discs(tmp_path / "slide.tif"))
    np.testing.assert_array_equal(image.data[1], DISCS[::4, ::4])
    assert_covers_discs(labels.data[0])
    np.testing.assert_array_equal(labels.data[1], np.asarray(labels.data[0])[::4, ::4])
