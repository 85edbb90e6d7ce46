"""Training on annotated fields, and analysis with the learned detector."""

from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.crop_cutting import cut_encoded_crops
from gpuinvariants.io.model_file import compute_model_hash
from gpuinvariants.learning.detector import proposer, refiner
from gpuinvariants.pipeline import fused_learned_stages
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from tests.compare import read_csv_rows
from tests.learning.slides import CELL_SIZE, draw_slide, match_objects, to_colour_volume, write_fields, write_volume

TEST_SEED = 100


def train_briefly(inputs, round_count=25, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refiner, "ROUND_COUNT", round_count)
        patch.setattr(proposer, "_STEP_COUNTS", (60, 150))
        return gi.train(inputs, backend="cpu", **options)


def analyze_in_memory(volume, model, timer=None):
    return analyze_volume(volume, gi.Analysis(model), model.radius, timer)


def assert_finds_exactly(volume, model, objects, pixel_size=1.0):
    particles, prediction, *_ = analyze_in_memory(volume, model)
    matches = match_objects(particles, objects, pixel_size)
    assert [item and item.label for item in matches] == prediction.label.tolist()
    assert len(matches) == len(objects)
    return particles, matches


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    return write_fields(tmp_path_factory.mktemp("detector") / "fields")


@pytest.fixture(scope="module")
def model(fields):
    return train_briefly(fields)


@pytest.fixture(scope="module")
def slide():
    transmittance, objects = draw_slide(TEST_SEED)
    return to_colour_volume(transmittance), objects


def test_finds_discs_and_spindles_and_no_dirt(model, slide):
    assert model.classes == ("disc", "spindle")
    assert_finds_exactly(slide[0], model, slide[1])


def test_preferring_precision_sets_a_certainty_threshold_that_keeps_clear_objects(fields, slide):
    model = train_briefly(fields, settings=gi.Training(prefer="precision", precision=0.9))
    assert 0 <= model.detector.min_certainty < 1
    assert_finds_exactly(slide[0], model, slide[1])


def test_calibrated_model_finds_the_same_objects_in_micrometres(model, slide):
    volume = replace(slide[0], voxel_size=(None, 0.3, 0.3), in_pixels=False)
    expected = analyze_in_memory(slide[0], model).particles
    actual, _ = assert_finds_exactly(volume, gi.calibrate_model(model, 0.3), slide[1], pixel_size=0.3)
    np.testing.assert_allclose(np.sort(actual.score), np.sort(expected.score), atol=0.01)


def test_outlines_follow_elongated_objects(model, slide):
    particles, matches = assert_finds_exactly(slide[0], model, slide[1])
    measures = gi.measure(particles)
    is_spindle = np.array([item.label == "spindle" for item in matches])
    np.testing.assert_allclose(measures["major_axis_{unit}"], np.where(is_spindle, 34, 18), rtol=0.2)
    np.testing.assert_allclose(measures["minor_axis_{unit}"], np.where(is_spindle, 9, 18), rtol=0.2)


def test_held_out_fields_give_the_error_counts(model):
    validation = model.validation
    assert validation.confusion.trace() == validation.confusion.sum() > 10
    assert validation.missed.tolist() == [0, 0]
    assert validation.false_finds.tolist() == [0, 0, 0]
    assert validation.field_area == pytest.approx(2 * (4 * CELL_SIZE - 2 * model.detector.settings.max_radius) ** 2)


@pytest.mark.parametrize(
    "convert",
    [lambda data: data.astype(np.uint16) * 16, lambda data: data / 255, lambda data: data // 2],
    ids=["12 bits", "normalized", "dim"],
)
def test_grey_scale_does_not_matter(convert, model, slide):
    assert_finds_exactly(replace(slide[0], data=convert(slide[0].data)), model, slide[1])


@pytest.mark.parametrize("shape", [(40, 40), (12, 300), (150, 150)])
@pytest.mark.parametrize("level", [0, 200])
def test_blank_image_has_no_objects(shape, level, model):
    particles, prediction, *_ = analyze_in_memory(to_colour_volume(np.full((3, 1, *shape), level / 200)), model)
    assert len(particles) == 0
    assert prediction is None


def test_stored_model_needs_no_options(model, slide, tmp_path, run_cli):
    gi.save_model(model, tmp_path / "model")
    assert compute_model_hash(gi.load_model(tmp_path / "model")) == compute_model_hash(model)
    (tmp_path / "images").mkdir()
    write_volume(tmp_path / "images/a.png", slide[0])
    write_volume(tmp_path / "images/b.png", to_colour_volume(draw_slide(TEST_SEED + 1)[0]))
    run_cli("analyze", tmp_path / "images", "--model", tmp_path / "model", "--out", tmp_path / "result")
    rows = [row for row in read_csv_rows(tmp_path / "result/particles.csv") if row["stack"] == "a"]
    assert sorted(row["label"] for row in rows) == sorted(item.label for item in slide[1])
    assert all(row["counted"] == "true" for row in rows)

    labels = [row["label"] for row in read_csv_rows(tmp_path / "result/particles.csv")]
    for index, other_model in enumerate((model, replace(model, non_pollen=("spindle",)))):
        result = gi.reclassify(other_model, tmp_path / "result", tmp_path / f"again{index}")
        assert [row["label"] for row in read_csv_rows(result.folder / "particles.csv")] == labels


def test_stages_of_the_api_agree_with_the_analysis(model, slide):
    volume, objects = slide
    circles = gi.detect_spheres(volume, model=model)
    expected_labels = [item.label for item in match_objects(circles, objects)]
    assert len(circles) == len(objects)
    assert model.predict(model.describe(volume, circles)).label.tolist() == expected_labels
    empty_spot = gi.Particles.from_circles(np.array([0, CELL_SIZE, CELL_SIZE]), np.array([10]))
    assert model.predict(model.describe(volume, empty_spot)).label.tolist() == ["background"]
    assert len(model.predict(model.describe(volume, circles[:0])).label) == 0


def test_radius_range_overrides_the_model(model, slide):
    counts = [len(gi.detect_spheres(slide[0], radius, model=model)) for radius in ((3, 6), (6, 15), (15, 30))]
    assert counts == [0, len(slide[1]), 0]


def test_tiles_give_the_untiled_result(model, tmp_path):
    transmittance, objects = draw_slide(TEST_SEED, cells=(2, 14))
    shading = np.linspace(0.6, 1.2, transmittance.shape[-1])
    write_volume(tmp_path / "scan.png", to_colour_volume(transmittance * shading))
    tables = []
    for tile_voxels in (2**27, 150**2):
        result = gi.analyze(tmp_path / "scan.png", tmp_path / str(tile_voxels), model=model, tile_voxels=tile_voxels)
        rows = read_csv_rows(result.folder / "particles.csv")
        tables.append(sorted([float(row[name]) for name in ("x_px", "y_px", "radius_px", "decision")] for row in rows))
    assert len(tables[0]) == len(objects)
    np.testing.assert_allclose(tables[1], tables[0], atol=0.01)


def test_cuda_matches_the_cpu_with_one_synchronization(model, cuda, emulator, monkeypatch):
    monkeypatch.setattr(fused_learned_stages, "_MIN_PROPOSAL_CAPACITY", 24)  # the emulator is slow
    monkeypatch.setattr(fused_learned_stages, "_CANDIDATE_CAPACITIES", (4, 4))
    volume = to_colour_volume(draw_slide(TEST_SEED + 1, cells=(2, 2))[0])
    analysis = gi.Analysis(model)
    expected, expected_prediction, expected_measurements, _ = analyze_volume(volume, analysis, model.radius)
    assert len(expected) >= 2
    for _ in range(3):  # run directly, capture, and replay
        emulator.counts.clear()
        actual, prediction, measurements, crops = analyze_volume(
            volume.to(cuda), analysis, model.radius, with_crops=True
        )
    assert emulator.counts["uploads"] == emulator.counts["synchronisations"] == len(cuda.graphs) == 1
    actual_rows, expected_rows = (particles.centres[:, 2].argsort() for particles in (actual, expected))
    np.testing.assert_allclose(actual.centres[actual_rows], expected.centres[expected_rows], atol=0.05)
    np.testing.assert_allclose(actual.radius[actual_rows], expected.radius[expected_rows], rtol=1e-3)
    assert prediction.label[actual_rows].tolist() == expected_prediction.label[expected_rows].tolist()
    for name, values in measurements.items():
        np.testing.assert_allclose(values[actual_rows], expected_measurements[name][expected_rows], rtol=0.01)
    assert [crop.checksum for crop in crops] == [crop.checksum for crop in cut_encoded_crops(volume, actual)]


def test_cuda_stages_run_separately_for_another_segmenter(model, cuda):
    transmittance, objects = draw_slide(TEST_SEED + 1, cells=(1, 2))
    volume = to_colour_volume(transmittance).to(cuda)
    timer = StageTimer()
    particles, prediction, *_ = analyze_volume(volume, gi.Analysis(model, segmenter="snake"), model.radius, timer)
    assert "outline" in timer.seconds
    assert len(particles) == len(objects) > 0
    features = model.describe(volume, gi.detect_spheres(volume, model=model))
    assert model.predict(features).label.tolist() == prediction.label.tolist()


def test_thread_count_does_not_change_the_model(tmp_path):
    directory = write_fields(tmp_path / "fields", count=3, cells=(2, 2))
    first, second = (train_briefly(directory, round_count=2, threads=threads) for threads in (1, 3))
    assert compute_model_hash(first) == compute_model_hash(second)


def test_points_of_one_class_in_dark_field(tmp_path):
    def to_volume(transmittance):
        return gi.Volume((4000 * (1 - transmittance[1])).clip(min=0).astype(np.uint16), in_pixels=True)

    model = train_briefly(write_fields(tmp_path / "fields", to_volume, as_points=True, labels=("ring",), count=6))
    assert model.detector.settings.levels == pytest.approx((11,), rel=0.12)
    transmittance, objects = draw_slide(TEST_SEED, labels=("ring",))
    assert_finds_exactly(to_volume(transmittance), model, objects)


def test_calibrated_focus_stacks(tmp_path):
    def to_volume(transmittance):
        return gi.Volume((200 * transmittance[1]).astype(np.uint8), voxel_size=(1.5, 0.5, 0.5))

    options = {"cells": (3, 3), "layer_count": 17}
    model = train_briefly(write_fields(tmp_path / "fields", to_volume, ".tif", **options))
    assert not model.in_pixels
    transmittance, objects = draw_slide(TEST_SEED, **options)
    particles, matches = assert_finds_exactly(to_volume(transmittance), model, objects, pixel_size=0.5)
    assert (particles.centres[:, 0] / 1.5).tolist() == [item.layer for item in matches]


def test_class_directory_adds_a_class_and_an_ignored_class_is_dropped(tmp_path):
    fields = write_fields(tmp_path / "fields")
    (tmp_path / "crops/ring").mkdir(parents=True)
    for seed in range(24):
        transmittance, objects = draw_slide(seed, cells=(1, 1), labels=("ring",))
        if objects:
            write_volume(tmp_path / f"crops/ring/{seed}.png", to_colour_volume(transmittance[..., 8:-8, 8:-8]))
    model = train_briefly([fields, tmp_path / "crops"], ignore_classes="Spindle")
    assert (model.classes, model.ignored_classes) == (("disc", "ring"), ("spindle",))
    transmittance, objects = draw_slide(TEST_SEED, labels=("disc", "ring"))
    assert_finds_exactly(to_colour_volume(transmittance), model, objects)
    assert set(gi.classify_files(model, tmp_path / "crops")[0].label) == {"ring"}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ignore_classes": ["disc", "spindle"]}, "no object that is not ignored"), ({"mode": "confocal"}, "confocal")],
)
def test_impossible_training_is_refused(options, message, fields):
    with pytest.raises(gi.InputError, match=message):
        gi.train(fields, **options)


def test_one_field_and_a_supervised_descriptor_suffice(tmp_path):
    saco = gi.Saco(gi.saco.Backbone("builtin"), exemplars=8)
    model = train_briefly(write_fields(tmp_path / "fields", count=1), kind=saco)
    assert model.validation is None
    transmittance, objects = draw_slide(0)
    assert_finds_exactly(to_colour_volume(transmittance), model, objects)
