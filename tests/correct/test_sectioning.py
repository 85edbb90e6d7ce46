"""Structured illumination and focus stacking."""

import numpy as np
import pytest
from scipy import ndimage

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error
from tests.correct import faults


@pytest.mark.parametrize("phase_count", [3, 5])
def test_structured_illumination_removes_haze(phase_count, backend, tmp_path, run_cli):
    focused = faults.simulate_fluorescence()[5:7]
    haze = 3 * ndimage.gaussian_filter(focused, (0, 15, 15))
    stack = faults.simulate_structured_illumination(focused, haze, phase_count)
    section = gi.optical_section(gi.split_phases(stack.to(backend), phase_count))
    assert compute_relative_error(section.grey, focused) < 0.05

    write_tiff(tmp_path / "a.tif", stack)
    assert "planes" in run_cli("correct", tmp_path / "a.tif", "--phases", "4", "--out", tmp_path / "out", fails=True)
    run_cli("correct", tmp_path / "a.tif", "--phases", phase_count, "--out", tmp_path / "out")
    assert compute_relative_error(gi.read(tmp_path / "out/a.tif").grey, focused) < 0.05


def test_all_in_focus_takes_each_half_from_its_sharp_layer(backend):
    sharp = ndimage.gaussian_filter(np.random.default_rng(0).random((60, 80)), 1).astype(np.float32) - 0.5
    blurred = ndimage.gaussian_filter(sharp, 2)
    is_left = np.arange(80) < 40
    stack = gi.Volume(np.array([np.where(is_left, sharp, blurred), blurred, np.where(is_left, blurred, sharp)]))
    assert compute_relative_error(gi.all_in_focus(stack.to(backend)).grey[0], sharp) < 0.15
