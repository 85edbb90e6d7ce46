"""Compressed crops, as plain h5py reads them, and the extent that the descriptors need."""

from dataclasses import replace

import h5py
import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io import crop_cutting
from gpuinvariants.io.crop_codec import encode_crop
from gpuinvariants.io.crop_cutting import cut_encoded_crops
from gpuinvariants.io.crop_store import open_crop_writer
from gpuinvariants.io.crops import Crop, batch_crops
from gpuinvariants.volume import DeferredFlatField, copy_with_edge_padding
from tests.compare import compute_relative_error


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("level_count", [4, 65536])
def test_h5py_reads_the_original_pixels(dtype, level_count, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(level_count, size=(2, 3, 25, width)).astype(dtype) for width in [*range(1, 70), 4097, 5001]]
    particle = gi.Particles.from_circles(np.zeros(3), np.ones(1))
    crops = [encode_crop(Crop(gi.Volume(array), particle)) for array in arrays]
    with open_crop_writer(tmp_path / "particles.h5") as writer:
        writer.add("stack", crops)
    with h5py.File(tmp_path / "particles.h5") as file:
        for particle_id, (array, crop) in enumerate(zip(arrays, crops, strict=True)):
            np.testing.assert_array_equal(file[f"crops/{particle_id}"][:], array, strict=True)
            np.testing.assert_array_equal(crop.decode_volume().data, array, strict=True)


@pytest.mark.parametrize("kind", ["misp", "misp-thesis", "two-point"])
def test_crops_hold_every_voxel_that_a_descriptor_reads(kind):
    rng = np.random.default_rng(1)
    volume = gi.Volume(rng.integers(256, size=(30, 260, 260), dtype=np.uint8), (1.5, 0.3, 0.3))
    radii = np.array([1.5, 4, 10, 22])[:, None]
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False) + rng.uniform(0, 7, (4, 1))
    border = radii * (1 + 0.25 * np.cos(2 * angles) + 0.1 * np.cos(angles))
    centres = rng.uniform((18, 38, 38), (24, 40, 40), (4, 3))
    particles = gi.Particles(np.float32(centres), np.float32(border), np.ones(4, np.float32))
    for crop, expected in zip(cut_encoded_crops(volume, particles), gi.describe(volume, particles, kind), strict=True):
        assert compute_relative_error(gi.describe(crop.decode_volume(), crop.particle, kind)[0], expected) < 1e-4


def test_crops_of_jpeg_fields_are_compressed(data_directory, tmp_path):
    files = sorted((data_directory / "annotated/ntnu/test/images").iterdir())[::25]
    gi.analyze(files, tmp_path / "result", pixels=True, radius=(40, 95), images_are="fields", backend="cpu")
    with h5py.File(tmp_path / "result/particles.h5") as file:
        stored_size = sum(dataset.id.get_storage_size() for dataset in file["crops"].values())
        assert stored_size < sum(dataset.nbytes for dataset in file["crops"].values()) / 2.5


@pytest.mark.parametrize("padding", [(0, 0, 0, 0), (2, 0, 0, 3), (0, 1, 4, 0), (1, 2, 3, 4)])
def test_edge_padding_matches_numpy(padding):
    before, after, below, right = padding
    source = np.random.default_rng(0).random((2, 3, 4, 5))
    expected = np.pad(source, [(0, 0), (before, after), (0, below), (0, right)], "edge")
    actual = np.full_like(expected, np.nan)
    copy_with_edge_padding(actual, source, before)
    np.testing.assert_array_equal(actual, expected)


def test_batch_of_crops_gives_each_crop_its_own_features():
    rng = np.random.default_rng(2)
    volume = gi.Volume(rng.integers(256, size=(20, 90, 90), dtype=np.uint8), (1.5, 0.5, 0.5))
    particles = gi.Particles.from_circles(np.array([[0, 9, 20], [15, 25, 22], [28.5, 40, 5]]), np.array([5, 12, 8]))
    crops = [Crop.from_volume(volume, particles[[row]]) for row in range(3)]
    actual = gi.describe(*batch_crops(crops), "misp-thesis")
    assert compute_relative_error(actual, gi.describe(volume, particles, "misp-thesis")) < 1e-4


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("gain", [None, 1.1, 500])
def test_both_backends_store_the_corrected_pixels(dtype, gain, backend, tmp_path):
    """A gain of 500 exceeds the range of both integer dtypes, so those crops are stored in float32."""
    pixels = np.random.default_rng(3).normal(200, 3, (3, 4, 70, 90)).round().astype(dtype)
    host_volume = gi.Volume(pixels, (1.5, 0.5, 0.5), rgb=True)
    volume = host_volume.to(backend)
    corrected = pixels
    if gain:
        table = np.float32([2, gain])[:, None, None] * np.ones((3, 1, 70, 90), np.float32)
        volume = replace(volume, shading=DeferredFlatField(*map(backend.transfer_array, (table, table[0]))))
        corrected = (pixels - np.float32(2)) * np.float32(gain)
        if gain < 500 and dtype != np.float32:
            corrected = (corrected + 0.5).astype(dtype)
    particles = gi.Particles.from_circles(np.array([[0, 1, 20], [3, 20, 22], [4, 34, 44]]), np.array([5, 9, 0.1]))
    with open_crop_writer(tmp_path / "particles.h5") as writer:
        writer.add("stack", cut_encoded_crops(volume, particles))
    with h5py.File(tmp_path / "particles.h5") as file:
        assert file["crops/1"].compression == "szip"
        for row in range(len(particles)):
            expected = Crop.from_volume(replace(host_volume, data=corrected), particles[[row]])
            np.testing.assert_array_equal(file[f"crops/{row}"][:], expected.volume.data, strict=True)
            np.testing.assert_array_equal(file["centre"][row], expected.particle.centres[0])


def test_crops_beyond_one_batch_keep_their_order(monkeypatch):
    volume = gi.Volume(np.random.default_rng(4).integers(9, size=(80, 90), dtype=np.uint8), in_pixels=True)
    particles = gi.Particles.from_circles(np.outer(np.arange(9), [0, 9, 10]), np.arange(4, 13))
    expected = [crop.chunk for crop in cut_encoded_crops(volume, particles)]
    monkeypatch.setattr(crop_cutting, "_BATCH_VALUE_COUNT", 700)
    assert [crop.chunk for crop in cut_encoded_crops(volume, particles)] == expected
