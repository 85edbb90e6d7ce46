import logging
import pickle
from fractions import Fraction

import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.monitoring.checkpoints import CheckpointStore
from gpuinvariants.monitoring.inbox import DirectorySnapshot
from tests.station.helpers import read_results


@pytest.mark.parametrize(
    ("mode", "simulate_grain"), [("transmitted", gi.simulate_grain), ("confocal", gi.simulate_confocal_grain)]
)
def test_resumed_sample_loads_its_checkpoints(mode, simulate_grain, tmp_path, monkeypatch, caplog):
    sample_directory = tmp_path / "inbox/sample"
    sample_directory.mkdir(parents=True)
    write_tiff(sample_directory / "stack.tif", simulate_grain("Urtica"))
    (sample_directory / "sample.toml").touch()

    def process_backlog(name):
        return gi.monitor(tmp_path / "inbox", tmp_path / name, mode=mode, radius=(5, 9), once=True, settle=0)

    def fail_after_last_stack(snapshot):
        raise OSError("injected fault")

    process_backlog("reference")
    with monkeypatch.context() as patch:
        patch.setattr(DirectorySnapshot, "is_outdated", fail_after_last_stack)
        assert process_backlog("out") == {"sample": "injected fault"}

    with caplog.at_level(logging.INFO, "gpuinvariants"):
        assert process_backlog("out") == {}
    assert "sample: 1 particles" in caplog.text
    assert gi.monitor_status(tmp_path / "out")["stacks"] == 0  # none was analysed again
    assert read_results(tmp_path / "out") == read_results(tmp_path / "reference")


def test_checkpoint_with_a_foreign_class_is_rejected_and_deleted(tmp_path):
    store = CheckpointStore(tmp_path, settings=None)
    store.save_result("stack", Fraction(1, 2))
    assert "stack" in store
    with pytest.raises(pickle.UnpicklingError, match="Fraction"):
        store.load_result("stack")
    assert "stack" not in store


def test_checkpoint_of_other_settings_is_a_miss(tmp_path):
    CheckpointStore(tmp_path, settings="first").save_result("stack", None)
    assert "stack" in CheckpointStore(tmp_path, settings="first")
    assert "stack" not in CheckpointStore(tmp_path, settings="second")
