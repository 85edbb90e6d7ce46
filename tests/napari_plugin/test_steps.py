"""The plugin's steps on napari's layers, without a window."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("napari", reason="napari is not installed: it is in the extra [napari]")

import dask.array as da
import pandas as pd
import tifffile
from napari.layers import Image, Labels, Layer
from skimage.measure import regionprops_table

import gpuinvariants as gi
from gpuinvariants.napari_plugin import steps
from gpuinvariants.napari_plugin.layers import RASTERS_KEY, LayerSnapshot
from gpuinvariants.napari_plugin.options import Options, parse_channel, parse_radius, parse_voxel_size
from gpuinvariants.pipeline import tiling
from tests.compare import read_csv_rows
from tests.learning.slides import draw_slide, to_colour_volume, write_fields
from tests.learning.test_detector import analyze_in_memory, train_briefly

DISC_CENTRES = [(40, 50), (100, 130)]
DISC_RADIUS = 16
IN_PIXELS = Options(radius=(10, 24), pixels=True, invariants=False, backend="cpu")
IN_MICROMETRES = replace(IN_PIXELS, radius=(5, 12), pixels=False)


def draw_discs(radius=DISC_RADIUS):
    y, x = np.indices((150, 180))
    return sum(value * (np.hypot(y - row, x - column) <= radius) for value, (row, column) in enumerate(DISC_CENTRES, 1))


@pytest.fixture(scope="module")
def discs():
    return (200 - 120 * (draw_discs() > 0) + np.random.default_rng(0).normal(0, 2, (150, 180))).astype(np.uint8)


@pytest.fixture(scope="module")
def stack_layer(stack):
    return Image(stack.grey, name="stack", scale=stack.voxel_size, units="um")


def run_step(step, *layers, options, world_point=None):
    """Return the new layer, or the labels with their new features."""
    data, attributes, layer_type = step(*(LayerSnapshot.from_layer(layer, world_point) for layer in layers), options)
    if data is not None:
        return Layer.create(data, attributes, layer_type)
    layers[1].features = attributes["features"]
    return layers[1]


def assert_covers_discs(labels):
    assert np.mean((np.asarray(labels) > 0) != (draw_discs() > 0)) < 0.005


def test_importing_the_package_or_the_reader_imports_no_napari():
    code = "import sys, gpuinvariants as gi, gpuinvariants.napari_plugin.reader; gi.analyze; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gpuinvariants" in modules
    assert not {"napari", "qtpy"} & set(modules)


def test_detect_gives_the_particles_of_analyze(stack_layer, model_file, result):
    labels = run_step(steps.detect_particles, stack_layer, options=Options(model_path=model_file))
    expected = pd.read_csv(result / "particles.csv").query("stack == 'stack_000'")
    assert labels.features["class"].tolist() == expected["label"].tolist()
    columns = ["z_um", "y_um", "x_um", "radius_um"]
    np.testing.assert_allclose(labels.features[columns], expected[columns], 1e-4)
    (raster,) = labels.metadata[RASTERS_KEY]
    np.testing.assert_allclose([particle.score[0] for particle in raster.particles], expected["score"], 1e-4)
    for row in labels.features.itertuples():
        assert labels.get_value((row.z_um, row.y_um, row.x_um), world=True) == row.index


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale": (0.5, 0.5), "units": "um", "translate": (100, -30)},
        {"scale": (500, 0.0005), "units": ("nm", "mm")},
        {"scale": (-0.5, 0.5), "units": "micron", "rotate": 30},
        {"scale": (0.25, 0.25), "units": "um", "affine": [[0, 2, 5], [2, 0, 7], [0, 0, 1]]},
    ],
)
def test_labels_lie_on_the_image_and_sizes_are_in_micrometres(attributes, discs):
    image = Image(discs, **attributes)
    labels = run_step(steps.detect_particles, image, options=IN_MICROMETRES)
    assert_covers_discs(labels.data)
    np.testing.assert_allclose(labels.features["radius_um"], [DISC_RADIUS / 2] * 2, 0.03)
    np.testing.assert_allclose(labels.data_to_world((7, 11)), image.data_to_world((7, 11)))
    assert labels.units == image.units


@pytest.mark.parametrize("scale", [(1, 1), (0.5, 0.5)])
def test_scale_without_a_unit_is_no_voxel_size(scale, discs):
    image = Image(discs, name="discs", scale=scale)
    with pytest.raises(gi.InputError, match="discs has no voxel size"):
        run_step(steps.detect_particles, image, options=IN_MICROMETRES)
    overridden = run_step(steps.detect_particles, image, options=replace(IN_MICROMETRES, voxel_size=(None, 0.4, 0.4)))
    np.testing.assert_allclose(overridden.features["radius_um"], [0.4 * DISC_RADIUS] * 2, 0.03)
    measured = run_step(steps.measure_labels, image, Labels(draw_discs()), options=IN_MICROMETRES)
    assert measured.features["area_px2"].tolist() == [np.count_nonzero(draw_discs() == 1)] * 2


def test_stack_without_a_z_unit_is_refused(stack):
    image = Image(stack.grey, name="stack", scale=stack.voxel_size, units=("pixel", "um", "um"))
    with pytest.raises(gi.InputError, match="stack has no z spacing"):
        run_step(steps.detect_particles, image, options=replace(IN_MICROMETRES, mode="transmitted"))


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda pixels: Image(np.dstack([pixels] * 3), rgb=True),
        lambda pixels: Image(np.dstack([pixels] * 3 + [np.zeros_like(pixels)]), rgb=True),
        lambda pixels: Image(da.from_array(pixels, chunks=64)),
        lambda pixels: Image([da.from_array(pixels), da.from_array(pixels[::2, ::2])], multiscale=True),
        lambda pixels: Image(pixels[None].astype(float)),
    ],
    ids=["rgb", "rgba", "dask", "multiscale", "one plane"],
)
def test_every_step_takes_each_kind_of_layer(create_layer, discs):
    image = create_layer(discs)
    labels = run_step(steps.detect_particles, image, options=IN_PIXELS)
    assert_covers_discs(labels.data)
    assert_covers_discs(run_step(steps.outline_labels, image, labels, options=IN_PIXELS).data)
    features = run_step(steps.measure_labels, image, labels, options=IN_PIXELS).features
    assert features["ch0_intensity_mean"].tolist() == pytest.approx([80, 80], abs=6)
    assert "score" in features


@pytest.mark.parametrize("attributes", [{"axis_labels": ("t", "y", "x")}, {"units": ("s", "pixel", "pixel")}])
def test_time_axis_is_taken_at_the_slider(attributes, discs):
    image = Image(np.stack([np.full_like(discs, 200), discs]), name="film", scale=(10, 1, 1), **attributes)
    assert run_step(steps.detect_particles, image, options=IN_PIXELS).features.empty
    labels = run_step(steps.detect_particles, image, options=IN_PIXELS, world_point=(10, 0, 0))
    assert labels.name == "film[1] particles"
    assert_covers_discs(labels.data)


def test_axis_labels_give_the_order_of_the_dimensions(discs):
    image = Image(np.stack([np.full_like(discs.T, 9), discs.T], axis=1), axis_labels=("x", "c", "y"))
    labels = run_step(steps.detect_particles, image, options=replace(IN_PIXELS, channel=1))
    assert labels.data.shape == image.data.shape
    assert_covers_discs(labels.data[:, 0].T)


def test_large_image_is_tiled_and_its_labels_are_lazy(discs, monkeypatch):
    monkeypatch.setattr(tiling, "_MAX_TILE_PIXELS", 90**2)
    monkeypatch.setattr(steps, "MAX_EDITABLE_VOXELS", 1000)
    progress = []
    image = Image(da.from_array(discs))
    layer_data = steps.detect_particles(LayerSnapshot.from_layer(image), IN_PIXELS, lambda *row: progress.append(row))
    assert progress[-1][0] == progress[-1][1] > 1
    assert isinstance(layer_data.data, da.Array)
    assert_covers_discs(layer_data.data)
    assert_covers_discs(run_step(steps.outline_labels, image, Labels(draw_discs(13)), options=IN_PIXELS).data)


def test_outline_moves_painted_labels_onto_the_wall_and_keeps_their_values(discs):
    labels = run_step(steps.outline_labels, Image(discs), Labels(7 * draw_discs(13)), options=IN_PIXELS)
    assert np.mean(labels.data != 7 * draw_discs()) < 0.005
    assert labels.features["index"].tolist() == [7, 14]


def test_confocal_volume_gives_3d_labels_that_measure_as_in_scikit_image():
    volume, truth = gi.simulate_volume(1, grains=2, dust_particles=0, shape=(56, 200, 200))
    image = Image(volume.grey, scale=volume.voxel_size, units="um")
    options = Options(mode="confocal", radius=(6, 22), backend="cpu")
    labels = run_step(steps.detect_particles, image, options=options)
    assert labels.data.shape == volume.shape
    assert len(labels.features) == len(truth.centres)
    outlined = run_step(steps.outline_labels, image, labels, options=options)
    np.testing.assert_allclose(outlined.features["radius_um"], labels.features["radius_um"], 0.05)
    features = run_step(steps.measure_labels, image, labels, options=options).features
    expected = regionprops_table(labels.data, properties=["area", "centroid"], spacing=volume.voxel_size)
    np.testing.assert_allclose(features["volume_um3"], expected["area"], 1e-5)
    np.testing.assert_allclose(features["z_um"], expected["centroid-0"], 1e-5)
    assert set(gi.measure_regions(labels.data, volume)) - {"label"} <= set(features)


def test_measure_takes_layers_as_channels_and_keeps_the_users_columns():
    values = draw_discs()
    labels = Labels(values, features={"note": ["background", "first", "second"]})
    first, second = (LayerSnapshot.from_layer(Image(data)) for data in (values.astype(np.uint8), values * 0.25))
    layer_data = steps.measure_labels(first.add_channels([second]), LayerSnapshot.from_layer(labels), IN_PIXELS)
    features = layer_data.attributes["features"]
    assert layer_data.data is None
    assert features[["index", "note", "ch0_intensity_mean", "ch1_intensity_mean"]].to_numpy().tolist() == [
        [1, "first", 1, 0.25],
        [2, "second", 2, 0.5],
    ]


def test_binary_mask_gives_a_new_layer_with_a_value_for_each_object(discs):
    mask = Labels(draw_discs() > 0)
    labels = run_step(steps.measure_labels, Image(discs), mask, options=IN_PIXELS)
    np.testing.assert_array_equal(labels.data, draw_discs())
    assert labels.features["index"].tolist() == [1, 2]
    assert mask.features.empty


@pytest.mark.parametrize("step", [steps.outline_labels, steps.measure_labels, steps.classify_labels])
def test_empty_labels_give_an_empty_table_and_another_shape_an_error(step, stack_layer, model_file):
    options = Options(model_path=model_file)
    labels = Labels(np.zeros(stack_layer.data.shape[1:], int))
    assert run_step(step, stack_layer, labels, options=options).features.empty
    with pytest.raises(gi.InputError, match="other has the shape"):
        run_step(step, stack_layer, Labels(draw_discs(), name="other"), options=options)


def test_classify_agrees_with_analyze_for_outlines_and_with_masks_for_edits(
    stack_layer, stack_path, model_file, result, backend, tmp_path
):
    model = gi.load_model(model_file)
    options = Options(mode="transmitted", radius=model.radius, backend="cpu")
    labels = run_step(steps.detect_particles, stack_layer, options=options)
    assert "class" not in labels.features
    labels.data[labels.data == 2] = 0
    labels.data[tuple(np.argwhere(labels.data == 1)[0])] = 0
    tifffile.imwrite(tmp_path / "masks.tif", labels.data)
    gi.analyze(stack_path, tmp_path / "masked", model=model, masks=tmp_path / "masks.tif", backend="cpu")
    outlined_rows = [row for row in read_csv_rows(result / "particles.csv") if row["stack"] == "stack_000"]
    expected_rows = [read_csv_rows(tmp_path / "masked/particles.csv")[0], *outlined_rows[2:]]

    options = Options(model_path=model_file, backend=backend.name)
    features = run_step(steps.classify_labels, stack_layer, labels, options=options).features
    assert features["class"].tolist() == [row["label"] for row in expected_rows]
    assert features["decision"].tolist() == pytest.approx([float(row["decision"]) for row in expected_rows], abs=2e-3)


def test_learned_detector_needs_no_options(tmp_path):
    model = train_briefly(write_fields(tmp_path / "fields"))
    gi.save_model(model, tmp_path / "learned.model")
    volume = to_colour_volume(draw_slide(100)[0])
    expected = analyze_in_memory(volume, model)[1].label.tolist()
    image = Image(np.moveaxis(volume.data[:, 0], 0, -1), rgb=True)
    options = Options(model_path=tmp_path / "learned.model")
    labels = run_step(steps.detect_particles, image, options=options)
    assert set(expected) == {"disc", "spindle"}
    assert labels.features["class"].tolist() == expected
    assert run_step(steps.classify_labels, image, labels, options=options).features["class"].tolist() == expected
    from_masks = run_step(steps.classify_labels, image, Labels(labels.data), options=options)
    assert from_masks.features["best_label"].tolist() == expected


def test_text_fields_are_parsed():
    assert parse_radius(" 5, 22.5") == (5, 22.5)
    assert parse_voxel_size("0.3,0.3") == (None, 0.3, 0.3)
    assert parse_voxel_size(" ") is None
    assert [parse_channel(text) for text in ("", " 0")] == [None, 0]
    with pytest.raises(gi.InputError, match="radius must be MIN,MAX, not '5,5,22'"):
        parse_radius("5,5,22")
