import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile
from scipy import ndimage

import gpuinvariants as gi
from tests.compare import compute_relative_error
from tests.haar.volumes import make_noise_volume


def test_voxel_features_rotate_with_the_volume():
    volume = make_noise_volume(1)
    rotated = gi.haar.voxel_features(gi.Volume(np.rot90(volume.grey, 1, (0, 2)), (1, 1, 1)), 3)
    assert rotated.shape[0] == 16
    assert compute_relative_error(rotated, np.rot90(gi.haar.voxel_features(volume, 3), 1, (1, 3))) < 1e-3


def test_example_script_segments_held_out_nuclei(data_directory, tmp_path):
    true_labels, _ = ndimage.label(tifffile.imread(data_directory / "volumes/embryo/nuclei.tif"))
    background = true_labels == 0
    training_nuclei = np.isin(true_labels, [1, 3, 5, 6])
    nearby_background = ndimage.binary_dilation(training_nuclei, iterations=6) & background
    rng = np.random.default_rng(0)
    strokes = np.zeros(true_labels.shape, np.uint8)
    for label, mask, voxel_count in ((1, background, 150), (1, nearby_background, 250), (2, training_nuclei, 200)):
        strokes.flat[rng.choice(np.flatnonzero(mask), voxel_count)] = label
    tifffile.imwrite(tmp_path / "strokes.tif", strokes)

    paths = [data_directory / "volumes/embryo/raw.tif", tmp_path / "strokes.tif", tmp_path / "out.tif"]
    script = Path(__file__).parents[2] / "examples/segment_nuclei.py"
    subprocess.run([sys.executable, script, *paths, "--radius", "9", "--voxel-size", "2.18", "1", "1"], check=True)

    held_out = ~ndimage.binary_dilation(training_nuclei, iterations=3)
    actual = (tifffile.imread(tmp_path / "out.tif") > 0) & held_out
    expected = ~background & held_out
    dice = 2 * np.sum(actual & expected) / (actual.sum() + expected.sum())
    print(f"Dice on the four held-out nuclei: {dice:.3f}")
    assert dice > 0.75
