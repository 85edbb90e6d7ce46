"""`analyze` and `reclassify` with a user's descriptor."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.descriptors import registry
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import read_csv_rows


def create_size_model():
    """Return a model with a new descriptor class, which worker processes cannot import."""

    @dataclass(frozen=True)
    class BorderRange(gi.Descriptor):
        def describe(self, volume, particles):
            return volume.backend.xp.stack([particles.border.min(axis=1), particles.border.max(axis=1)], axis=1)

    radii = np.linspace(5, 25, 40, dtype=np.float32)
    classifier = gi.fit_classifier(np.c_[0.9 * radii, 1.1 * radii], np.where(radii < 12, "small", "large"))
    return gi.Model(BorderRange(), classifier, mode="transmitted", radius=(5, 25), in_pixels=False)


def test_unregistered_descriptor_fails_before_the_first_stack(tmp_path):
    (tmp_path / "unreadable.tif").touch()
    with pytest.raises(gi.InputError, match="BorderRange is not registered"):
        gi.analyze(tmp_path / "unreadable.tif", tmp_path / "out", model=create_size_model())
    assert not (tmp_path / "out").exists()


def test_registered_descriptor_classifies_in_worker_processes(small_stack, tmp_path, monkeypatch):
    monkeypatch.setitem(registry._REGISTRIES, "transmitted", copy.deepcopy(registry._REGISTRIES["transmitted"]))
    model = create_size_model()
    gi.register_descriptor("border-range", type(model.descriptor))
    for index in range(16):
        write_tiff(tmp_path / f"{index}.tif", small_stack)

    result = gi.analyze(tmp_path, tmp_path / "out", model=model, backend="cpu", threads=2, keep_flagged=True)
    rows = read_csv_rows(result.folder / "particles.csv")
    assert result.run["model"]["kind"] == "border-range"
    assert len(rows) >= 16
    assert all(row["best_label"] == "small" for row in rows if float(row["radius_um"]) < 10)
    assert all(row["best_label"] == "large" for row in rows if float(row["radius_um"]) > 14)
    assert {row["best_label"] for row in rows} == {"small", "large"}
    assert gi.reclassify(model, result.folder, tmp_path / "reclassified").concentrations == result.concentrations
