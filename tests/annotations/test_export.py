import json
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.io.annotations.directories import read_annotated_inputs
from gpuinvariants.io.labels import read_review, write_review
from gpuinvariants.io.schemas import AddedObjectRecord, UnsampledAreaRecord
from tests.compare import read_csv_rows

PIXEL_SIZE = 0.5
DISCS = [(40, 50, 12), (90, 120, 16), (130, 60, 10)]  # y, x and radius in pixels


def draw_discs(discs=DISCS):
    y, x = np.indices((170, 190))
    coverage = sum(np.clip(radius + 0.5 - np.hypot(y - row, x - column), 0, 1) for row, column, radius in discs)
    return (200 - 140 * coverage + np.random.default_rng(0).normal(0, 1, y.shape)).astype(np.uint8)


@pytest.fixture
def result(tmp_path, monkeypatch):
    """The result for a field with `DISCS` and an empty field."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fields").mkdir()
    Image.fromarray(draw_discs()).save("fields/slide 1.5.png")
    Image.fromarray(np.full((170, 190), 200, np.uint8)).save("fields/vacant.png")
    options = {"voxel_size": (1, PIXEL_SIZE, PIXEL_SIZE), "radius": (4, 10), "backend": "cpu"}
    return gi.analyze("fields", tmp_path / "result", images_are="fields", **options).folder


def get_ids_by_row(result):
    rows = read_csv_rows(result / "particles.csv")
    return {round(float(row["y_um"]) / PIXEL_SIZE): int(row["id"]) for row in rows}


def list_objects(field):
    return sorted(field.objects, key=lambda item: item.centre)


@pytest.mark.parametrize("format_name", ["coco", "yolo", "geojson"])
def test_export_reads_back_with_the_true_geometry(result, run_cli, format_name, caplog):
    run_cli("export", result, "--format", format_name)
    field, empty_field = read_annotated_inputs(f"result-{format_name}", gi.Reading()).fields
    assert empty_field.objects == ()
    assert field.labels.tolist() == ["particle"] * 3
    np.testing.assert_allclose([(*item.centre, item.radius) for item in list_objects(field)], DISCS, atol=0.4)
    assert all(len(item.polygon) >= 48 for item in field.objects)


@pytest.mark.parametrize("format_name", ["coco", "yolo", "geojson"])
def test_review_replaces_the_detections(result, format_name):
    ids = get_ids_by_row(result)
    review = read_review(result)
    review.deleted = [ids[130]]
    review.added = {3: AddedObjectRecord(stack="slide 1.5", centre=(0, 75, 75), border=[3.0] * 16)}
    review.labels = {ids[40]: "no", 3: "Bétula: 1"}
    review.unsampled = [UnsampledAreaRecord(stack="vacant", polygon=[(0, 0), (0, 20), (20, 20), (20, 0)])]
    write_review(result, review)

    field, empty_field = read_annotated_inputs(gi.export(result, format_name), gi.Reading()).fields
    objects = list_objects(field)
    assert [(item.label, item.is_ignored) for item in objects] == [
        ("no", False),
        ("unknown", True),
        ("Bétula: 1", False),
    ]
    np.testing.assert_allclose((*objects[2].centre, objects[2].radius), (150, 150, 6), atol=0.01)
    if format_name != "yolo":
        assert empty_field.find_unannotated_points(np.array([[39.0, 39], [41, 41]])).tolist() == [True, False]


def test_coco_box_starts_at_the_corner_of_the_first_pixel(result):
    document = json.loads((gi.export(result, "coco") / "annotations.json").read_text())
    boxes = sorted(annotation["bbox"] for annotation in document["annotations"])
    np.testing.assert_allclose(boxes[0], (38.5, 28.5, 24, 24), atol=0.6)


def test_label_image_has_each_disc_and_its_class(result):
    review = read_review(result)
    review.labels = {get_ids_by_row(result)[90]: "=Betula"}
    write_review(result, review)
    directory = gi.export(result, "labels")
    labels = tifffile.imread(directory / "slide 1.5_masks.tif")
    classes = {int(row["value"]): row["class"] for row in read_csv_rows(directory / "classes.csv")}
    assert [classes[labels[y, x]] for y, x, _ in DISCS] == ["unknown", "'=Betula", "unknown"]
    for y, x, radius in DISCS:
        pixels = np.argwhere(labels == labels[y, x])
        np.testing.assert_allclose(pixels.mean(axis=0), (y, x), atol=0.3)
        assert len(pixels) == pytest.approx(np.pi * radius**2, rel=0.08)
    again = gi.analyze("fields", "again", images_are="fields", masks=directory, pixels=True, backend="cpu")
    assert again.run["particles"] == 3


def test_label_image_of_a_volume_has_the_sphere(tmp_path):
    z, y, x = np.indices((30, 60, 60))
    is_inside = np.sqrt((2 * (z - 14)) ** 2 + (y - 28) ** 2 + (x - 33) ** 2) <= 13
    tifffile.imwrite(tmp_path / "ball.tif", (10 + 150 * is_inside).astype(np.uint8))
    options = {"mode": "confocal", "voxel_size": (2, 1, 1), "radius": (8, 16), "backend": "cpu"}
    result = gi.analyze(tmp_path / "ball.tif", tmp_path / "result", **options).folder
    mask = tifffile.imread(gi.export(result, "labels", tmp_path / "out") / "ball_masks.tif") == 1
    assert (mask & is_inside).sum() / (mask | is_inside).sum() > 0.9
    (field,) = read_annotated_inputs(gi.export(result, "geojson", tmp_path / "qupath"), gi.Reading()).fields
    assert field.objects[0].layer == 14
    np.testing.assert_allclose((*field.centres[0], *field.radii), (28, 33, 13), atol=0.7)


def test_planes_are_exported_as_one_stack(tmp_path):
    (tmp_path / "planes").mkdir()
    for index in range(3):
        Image.fromarray(draw_discs()).save(tmp_path / f"planes/{index}.png")
    options = {"images_are": "planes", "mode": "transmitted", "pixels": True, "radius": (8, 20), "backend": "cpu"}
    result = gi.analyze(tmp_path / "planes", tmp_path / "result", **options).folder
    (field,) = read_annotated_inputs(gi.export(result, "yolo", tmp_path / "out"), gi.Reading()).fields
    assert gi.image_info(field.paths[0])["shape"] == [3, 170, 190]
    assert len(field.objects) == 3


def test_annotations_are_exported_without_their_images(result, caplog):
    shutil.rmtree("fields")
    directory = gi.export(result, "geojson")
    assert len(json.loads((directory / "slide 1.5.geojson").read_text())["features"]) == 3
    assert "2 image(s) no longer exist" in caplog.text


def test_only_an_earlier_export_is_overwritten(result):
    directory = gi.export(result, "yolo")
    with pytest.raises(gi.InputError, match="--overwrite"):
        gi.export(result, "yolo")
    gi.export(result, "yolo", overwrite=True, images=False)
    assert not (directory / "images").exists()
    (directory / "labels/new.txt").write_text("")
    with pytest.raises(gi.InputError, match="did not write"):
        gi.export(result, "yolo", overwrite=True)
