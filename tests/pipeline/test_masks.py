"""Label images as the input of `describe_labels`, `features --masks` and `analyze --masks`."""

import tracemalloc

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.pipeline import cutouts
from gpuinvariants.pipeline import masks as masks_module
from tests.compare import compute_relative_error, read_csv_rows

SHAPE = (20, 60, 70)
VOXEL_SIZE = (2.0, 1.0, 1.0)
BACKGROUND_LEVEL = 20
# Centres and semi-axes in micrometres, by label. The first two touch, and the third crosses the image border.
ELLIPSOIDS = {3: ((20, 20, 20), (9, 7, 9)), 7: ((20, 20, 36), (7, 11, 8)), 8: ((2, 55, 60), (8, 8, 8))}
SHEET_LABEL = 900
SINGLE_VOXEL_LABEL = 4_000_000_000


@pytest.fixture(scope="module")
def labels():
    coordinates = np.moveaxis(np.indices(SHAPE), 0, 3) * VOXEL_SIZE
    labels = np.zeros(SHAPE, np.uint32)
    for label, (centre, semi_axes) in ELLIPSOIDS.items():
        labels[np.linalg.norm((coordinates - centre) / semi_axes, axis=3) < 1] = label
    labels[15, 40:50, 5:20] = SHEET_LABEL
    labels[3, 40, 30] = SINGLE_VOXEL_LABEL
    return labels


@pytest.fixture(scope="module")
def volume(labels):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=SHAPE), 1)
    grey = BACKGROUND_LEVEL + (labels > 0) * (200 + 300 * texture)
    return gi.Volume(grey.clip(0).astype(np.uint16), VOXEL_SIZE)


@pytest.fixture
def image_path(volume, tmp_path):
    path = tmp_path / "cells.tif"
    write_tiff(path, volume)
    return path


@pytest.fixture
def masks_path(labels, tmp_path):
    path = tmp_path / "cells_cp_masks.tif"
    tifffile.imwrite(path, np.minimum(labels, 1000).astype(np.uint16))
    return path


def get_feature_matrix(table):
    return np.array([values for column, values in table.items() if column != "label"]).T


def describe_confocal(image, masks, **options):
    return get_feature_matrix(gi.describe_labels(image, masks, mode="confocal", **options))


@pytest.mark.parametrize("kind", ["misp", "two-point", "three-point"])
def test_features_are_independent_of_neighbours_and_position(kind, volume, labels, backend):
    table = gi.describe_labels(volume, labels, mode="confocal", kind=kind, backend=backend.name)
    features = get_feature_matrix(table)
    assert table["label"].tolist() == [*ELLIPSOIDS, SHEET_LABEL, SINGLE_VOXEL_LABEL]
    assert np.isfinite(features).all()

    shifted_mask = np.roll(labels == 7, 9, axis=2)
    shifted_grey = np.where(shifted_mask, np.roll(volume.grey, 9, axis=2), BACKGROUND_LEVEL)
    isolated_features = describe_confocal(gi.Volume(shifted_grey, VOXEL_SIZE), shifted_mask, kind=kind, backend="cpu")
    assert compute_relative_error(isolated_features[0], features[1]) < 1e-3


def test_features_are_invariant_to_a_90_degree_rotation(volume, labels):
    rotated_volume = gi.Volume(np.rot90(volume.grey, axes=(1, 2)), VOXEL_SIZE)
    actual = describe_confocal(rotated_volume, np.rot90(labels, axes=(1, 2)))
    expected = describe_confocal(volume, labels)
    assert compute_relative_error(actual[:3], expected[:3]) < 1e-3


def test_features_are_independent_of_the_slab_size(volume, labels, monkeypatch):
    expected = describe_confocal(volume, labels)
    monkeypatch.setattr(masks_module, "_SLAB_VOXELS", 900)
    monkeypatch.setattr(cutouts, "_BLOCK_VOXELS", 900)
    actual = describe_confocal(volume, labels)
    assert compute_relative_error(actual[:4], expected[:4]) < 1e-3


def test_second_channel_enters_the_features(volume, labels):
    aligned_volume = gi.Volume(np.array([volume.grey, volume.grey]), VOXEL_SIZE)
    shifted_volume = gi.Volume(np.array([volume.grey, np.roll(volume.grey, 5, axis=2)]), VOXEL_SIZE)
    aligned_features = describe_confocal(aligned_volume, labels, kind="two-point")
    shifted_features = describe_confocal(shifted_volume, labels, kind="two-point")
    assert compute_relative_error(aligned_features[0], shifted_features[0]) > 0.01


def test_output_tables_join_with_regionprops(image_path, masks_path, tmp_path, run_cli):
    pandas = pytest.importorskip("pandas")
    measure = pytest.importorskip("skimage.measure")
    for file_name in ("table.csv", "table.npz"):
        run_cli("features", image_path, "--masks", masks_path, "--mode", "confocal", "--out", tmp_path / file_name)
    run_cli("analyze", tmp_path, "--masks", tmp_path, "--mode", "confocal", "--out", tmp_path / "result")
    properties = measure.regionprops_table(
        tifffile.imread(masks_path), properties=("label", "centroid", "area"), spacing=VOXEL_SIZE
    )
    regions = pandas.DataFrame(properties)

    features = regions.merge(pandas.read_csv(tmp_path / "table.csv"), on="label", validate="1:1")
    with np.load(tmp_path / "table.npz") as archive:
        np.testing.assert_allclose(features.filter(like="misp-"), archive["features"], rtol=1e-6)
        assert archive["labels"].tolist() == features["label"].tolist() == [3, 7, 8, 900, 1000]

    particle_table = pandas.read_csv(tmp_path / "result/particles.csv")
    particles = regions.merge(particle_table, left_on="label", right_on="mask_label")
    np.testing.assert_allclose(particles[["z_um", "y_um", "x_um", "mask_volume_um3"]], regions.iloc[:, 1:], rtol=1e-5)
    columns = ["volume_um3", "diameter_um", "major_axis_um", "middle_axis_um", "minor_axis_um"]
    np.testing.assert_allclose(particles[columns], features[columns], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(particles[columns[2:]].iloc[1], 2 * np.array([11, 8, 7]), rtol=0.05)


def test_launches_and_transfers_do_not_grow_with_the_object_count(cuda, emulator):
    def count_device_calls(object_count):
        labels = np.kron(np.arange(2, 2 + object_count), np.pad(np.ones((3, 4, 4), int), 2))
        emulator.counts.clear()
        gi.measure_regions(labels, 10.0 * labels, backend="cuda", threads=1)
        return dict(emulator.counts)

    count_device_calls(1)  # uploads the constants
    assert count_device_calls(2) == count_device_calls(5)


def test_large_flat_object_is_not_padded_into_a_cube():
    labels = np.zeros((5, 400, 400), np.uint8)
    labels[2] = 7
    tracemalloc.start()
    gi.measure_regions(labels, labels, (0.1, 1, 1), backend="cpu")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e8  # the padding of a batch would be 10,000 layers, or 1.6 GB for the pixels alone


def rasterize_outlines(particles, shape, pixel_size):
    labels = np.zeros(shape, np.uint8)
    ray_angles = np.linspace(0, 2 * np.pi, particles.border.shape[1], endpoint=False)
    for label, (centre, border) in enumerate(zip(particles.centres, particles.border, strict=True), 1):
        y, x = np.indices(shape) * pixel_size - centre[1:, None, None]
        border_distance = np.interp(np.arctan2(y, x), ray_angles, border, period=2 * np.pi)
        labels[np.hypot(y, x) < border_distance] = label
    return labels


def test_2d_masks_apply_to_a_focus_stack_and_a_single_image(small_stack, model_file, tmp_path):
    grains = gi.outline(small_stack, gi.detect_spheres(small_stack, (6, 20), "transmitted"))
    labels = rasterize_outlines(grains, small_stack.shape[1:], small_stack.spacing[2])
    write_tiff(tmp_path / "stack.tif", small_stack)
    tifffile.imwrite(tmp_path / "masks.tif", labels)
    result = gi.analyze(tmp_path / "stack.tif", tmp_path / "out", masks=tmp_path / "masks.tif", model=model_file)
    rows = read_csv_rows(result.folder / "particles.csv")
    np.testing.assert_allclose([float(row["radius_um"]) for row in rows], grains.radius, rtol=0.03)
    np.testing.assert_allclose([float(row["z_um"]) for row in rows], grains.centres[:, 0], atol=2.3)

    table = gi.describe_labels(gi.Volume(small_stack.grey[8], small_stack.voxel_size), labels)
    assert table["label"].tolist() == list(range(1, len(grains) + 1))


def test_empty_label_image_gives_empty_tables(image_path, masks_path, tmp_path, run_cli):
    tifffile.imwrite(masks_path, np.zeros(SHAPE, np.uint8))
    assert describe_confocal(image_path, masks_path).shape[0] == 0
    run_cli("analyze", image_path, "--masks", masks_path, "--mode", "confocal", "--out", tmp_path / "out")
    assert read_csv_rows(tmp_path / "out/particles.csv") == []


@pytest.mark.parametrize(
    ("invalid_labels", "message"),
    [
        (np.ones((20, 30, 35), np.uint8), "shape"),
        (np.ones(SHAPE[1:], np.uint8), "3D masks"),
        (np.full(SHAPE, 0.5, np.float32), "whole numbers"),
    ],
    ids=["downsampled", "planar", "probabilities"],
)
def test_invalid_masks_give_an_error_with_the_file_name(
    invalid_labels, message, image_path, masks_path, tmp_path, run_cli
):
    tifffile.imwrite(masks_path, invalid_labels)
    output_path = tmp_path / "out"
    for command in ("features", "analyze"):
        stderr = run_cli(
            command, image_path, "--masks", masks_path, "--mode", "confocal", "--out", output_path, fails=True
        )
        assert message in stderr
        assert masks_path.name in stderr
    assert not output_path.exists()
