from contextlib import ExitStack

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants.io.images import FULL_WINDOW, open_image
from gpuinvariants.pipeline import components, masks
from gpuinvariants.pipeline.fields import attach_masks, find_fields
from tests.compare import read_csv_rows
from tests.io.writers import write_grey_png

LABELS = np.zeros((3, 40, 50), np.uint8)
LABELS[:, 5:15, 5:15] = 1
LABELS[1:, 20:35, 25:45] = 2
FRAMES = np.stack([LABELS, LABELS[:, ::-1]])


def write_imagej(path, data, axes):
    tifffile.imwrite(path, data, imagej=True, metadata={"axes": axes})
    return path


def read_masks(image_path, mask_path, **options):
    with (
        open_image([image_path], gi.Reading(**options)) as image,
        masks.open_masks(mask_path, image.get_header(), image) as label_image,
    ):
        return label_image.read_labels(FULL_WINDOW).copy()


@pytest.mark.parametrize(
    "write",
    [
        lambda path, data: write_imagej(path, data, "TZYX"[-data.ndim :]),
        lambda path, data: tifffile.imwrite(path, data, imagej=True),
        lambda path, data: tifffile.imwrite(path, data, photometric="rgb", planarconfig="separate"),
        lambda path, data: np.save(path, data),
    ],
    ids=["labelled", "imagej defaults", "planar rgb", "npy"],
)
def test_masks_follow_the_time_point_whatever_their_axes(write, tmp_path):
    image = write_imagej(tmp_path / "image.tif", FRAMES, "TZYX")
    write(tmp_path / "masks.npy", FRAMES)
    np.testing.assert_array_equal(read_masks(image, tmp_path / "masks.npy", time=1), FRAMES[1])
    write(tmp_path / "frame.npy", LABELS)
    np.testing.assert_array_equal(read_masks(image, tmp_path / "frame.npy", time=1), LABELS)


def test_unlabelled_masks_of_a_planar_time_lapse_are_frames(tmp_path):
    image = write_imagej(tmp_path / "image.tif", LABELS, "TYX")
    tifffile.imwrite(tmp_path / "masks.tif", LABELS, photometric="minisblack")
    np.testing.assert_array_equal(read_masks(image, tmp_path / "masks.tif", time=1), LABELS[1:2])


def test_masks_with_another_number_of_frames_are_an_error(tmp_path):
    image = write_imagej(tmp_path / "image.tif", LABELS, "ZYX")
    with pytest.raises(gi.InputError, match="2 time points, and the image has 1"):
        read_masks(image, write_imagej(tmp_path / "masks.tif", FRAMES, "TZYX"))


def test_masks_follow_the_scene(tmp_path):
    for name in ("image.ome.tif", "image_masks.ome.tif"):
        with tifffile.TiffWriter(tmp_path / name) as file:
            for scene in FRAMES:
                file.write(scene, photometric="minisblack", metadata={"axes": "ZYX"})
    fields = attach_masks(find_fields(tmp_path, gi.Reading(), every_scene=True), tmp_path)
    labels = [read_masks(field.paths[0], field.masks, scene=field.reading.scene) for field in fields]
    np.testing.assert_array_equal(labels, FRAMES)


def test_labels_beside_raw_data_are_found_by_name(tmp_path):
    with h5py.File(tmp_path / "both.h5", "w") as file:
        file["raw"] = LABELS + 9
        file["label"] = LABELS
    np.testing.assert_array_equal(read_masks(tmp_path / "both.h5", tmp_path / "both.h5", axes="ZYX"), LABELS)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
@pytest.mark.parametrize("palette", [[0, 0, 0, 128, 0, 0, 0, 128, 0], [9, 9, 9, 50, 50, 50, 50, 50, 50]])
def test_palette_indices_are_the_labels(palette, suffix, tmp_path):
    picture = Image.fromarray(LABELS[1])
    picture.save(tmp_path / "image.png")
    picture.putpalette(palette)
    picture.save(tmp_path / f"masks{suffix}")
    np.testing.assert_array_equal(read_masks(tmp_path / "image.png", tmp_path / f"masks{suffix}"), LABELS[1:2])


def test_labels_of_a_four_bit_png_are_not_stretched(tmp_path):
    rows = np.pad(LABELS[1, :, ::2] << 4 | LABELS[1, :, 1::2], [(0, 0), (1, 0)])  # each starts with filter type 0
    write_grey_png(tmp_path / "masks.png", (40, 50), 4, rows.tobytes())
    np.testing.assert_array_equal(read_masks(tmp_path / "masks.png", tmp_path / "masks.png"), LABELS[1:2])


def test_pickle_is_refused_and_yields_to_an_exported_label_image(tmp_path):
    image = write_imagej(tmp_path / "a.tif", LABELS, "ZYX")
    np.save(tmp_path / "a_seg.npy", {"masks": LABELS})
    (field,) = attach_masks(find_fields(tmp_path, gi.Reading()), tmp_path)
    with pytest.raises(gi.InputError, match=r"a_seg\.npy is a pickle.*Cellpose.*--save_tif"):
        read_masks(image, field.masks)
    exported = write_imagej(tmp_path / "a_cp_masks.tif", LABELS, "ZYX")
    assert [field.masks for field in attach_masks(find_fields(tmp_path, gi.Reading()), tmp_path)] == [exported]


@pytest.mark.parametrize("slab_voxels", [30, 100, 600, 1300, 10**6])
@pytest.mark.parametrize("max_in_memory_voxels", [0, 10**6])
def test_binary_mask_has_the_components_of_scipy(slab_voxels, max_in_memory_voxels, monkeypatch):
    monkeypatch.setattr(masks, "_SLAB_VOXELS", slab_voxels)
    monkeypatch.setattr(components, "_MAX_IN_MEMORY_VOXELS", max_in_memory_voxels)
    mask = np.random.default_rng(slab_voxels).random((7, 20, 30)) < 0.09
    with ExitStack() as exit_stack:
        label_image = masks.split_components(masks.LabelImage("mask", mask.shape, mask.__getitem__), exit_stack)
        np.testing.assert_array_equal(label_image.read_labels(FULL_WINDOW), ndimage.label(mask, np.ones((3, 3, 3)))[0])


@pytest.mark.parametrize(
    ("values", "expected"),
    [((255, 255), [1, 2]), ((7, 0), [7]), ((2**63 + 1, 5), [5, 2**63 + 1]), ((2**64 - 1, 2**64 - 2), None)],
)
def test_labels_are_exact_in_every_table(values, expected, tmp_path):
    labels = np.array([0, *values], np.uint64)[LABELS[1]]
    expected = expected or sorted(values)
    image = write_imagej(tmp_path / "image.tif", LABELS[1] * 90, "YX")
    tifffile.imwrite(tmp_path / "masks.tif", labels)
    assert gi.describe_labels(image, labels, backend="cpu")["label"].tolist() == expected
    gi.analyze(image, tmp_path / "result", masks=tmp_path / "masks.tif", pixels=True, backend="cpu")
    assert [int(row["mask_label"]) for row in read_csv_rows(tmp_path / "result/particles.csv")] == expected
