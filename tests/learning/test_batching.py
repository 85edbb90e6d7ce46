"""A focus stack has the same features in a batch as alone."""

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.learning import extraction
from tests.compare import compute_relative_error

# The sharpest layer is number 10, so these put it at either end of a stack, next to another stack's layers.
LAYER_RANGES = {"Betula": slice(10, 16), "Urtica": slice(5, 11), "Corylus": slice(7, 13), "Poaceae": slice(8, 13)}


@pytest.mark.parametrize("kind", ["misp", "misp-thesis"])
def test_stacks_of_equal_depth_share_a_batch(kind, backend, tmp_path, monkeypatch):
    paths = []
    expected_rows = []
    for taxon, layers in LAYER_RANGES.items():
        grain = gi.simulate_grain(taxon, seed=1)
        volume = gi.Volume(grain.grey[layers], grain.voxel_size)
        paths.append(tmp_path / f"{len(paths)}.tif")
        write_tiff(paths[-1], volume)
        expected_rows.append(gi.describe(volume, gi.locate(volume, "transmitted"), kind)[0])

    batch_sizes = []
    outline_batch = extraction.outline_batch

    def record_batch(examples, *arguments):
        batch_sizes.append(len(examples))
        return outline_batch(examples, *arguments)

    monkeypatch.setattr(extraction, "outline_batch", record_batch)
    actual, _, _ = gi.describe_files(paths, kind=kind, mode="transmitted", backend=backend.name)
    assert sorted(batch_sizes) == [1, 3]
    assert np.max(list(map(compute_relative_error, actual, expected_rows))) < 1e-3
