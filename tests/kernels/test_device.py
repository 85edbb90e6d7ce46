"""The choice of a GPU, its self-test, and its threads and memory."""

import logging

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants import backend as backend_module
from gpuinvariants.backend import choose_backend, count_cuda_devices, get_backend, get_cuda_error
from gpuinvariants.diagnostics import self_test
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.volume import make_float32_array


@pytest.fixture
def unverified(cuda, tmp_path, monkeypatch):
    """The CUDA backend as on its first use."""
    monkeypatch.setattr(self_test, "_get_record_path", lambda _: tmp_path / "cache" / "record")
    cuda.passed_self_test.clear()
    yield cuda
    cuda.passed_self_test.set()


def test_self_test_replays_a_graph_and_is_remembered(unverified, monkeypatch):
    assert choose_backend("cuda") is unverified
    assert len(unverified.graphs) == 1

    unverified.passed_self_test.clear()  # as in a new process
    monkeypatch.setattr(self_test, "run_self_test", lambda _: pytest.fail("the self-test ran again"))
    assert choose_backend("cuda").passed_self_test.is_set()


def test_faulty_gpu_is_an_error_even_with_auto(unverified, tmp_path, monkeypatch):
    find_closed_paths = unverified.ops.find_closed_paths
    monkeypatch.setattr(unverified.ops, "find_closed_paths", lambda *arguments: find_closed_paths(*arguments) * 1.02)
    with pytest.raises(gi.BackendError, match="failed its self-test"):
        choose_backend("auto")
    assert not (tmp_path / "cache").exists()


def test_faulty_compression_is_an_error(unverified, monkeypatch):
    compress_windows = unverified.ops.compress_windows
    monkeypatch.setattr(
        unverified.ops, "compress_windows", lambda packed, *others: compress_windows(packed | 1, *others)
    )
    with pytest.raises(gi.BackendError, match="other pixels"):
        choose_backend("auto")


def test_callers_own_device_array_triggers_the_self_test(unverified, monkeypatch):
    def fail_self_test(_):
        raise gi.BackendError("mismatch")

    monkeypatch.setattr(self_test, "run_self_test", fail_self_test)
    with pytest.raises(gi.BackendError, match="mismatch"):
        gi.detect_spheres(gi.Volume(unverified.xp.ones((64, 64), np.float32), in_pixels=True), (4, 8))


def test_record_depends_on_the_driver(cuda, monkeypatch):
    record_path = self_test._get_record_path(cuda)
    monkeypatch.setattr(cuda.xp.cuda.runtime, "driverGetVersion", lambda: 1)
    assert self_test._get_record_path(cuda) != record_path


def test_each_device_has_its_own_constants_and_graphs(cuda, emulator):
    constant = cuda.get_constant(make_float32_array, 1.0)
    emulator.device_id = 1
    other = get_backend(cuda.xp.ones(1))
    assert other.device_id == 1
    assert other.graphs is not cuda.graphs
    assert other.get_constant(make_float32_array, 1.0) is not constant

    emulator.device_id = 0  # where a new thread starts
    assert list(map_in_threads(lambda _: other.runtime.get_device_id(), [None], other, 1)) == [1]


def test_counting_devices_launches_nothing(cuda, emulator):
    get_cuda_error.cache_clear()
    emulator.counts.clear()
    assert count_cuda_devices() == 1
    assert not emulator.counts


def test_release_memory_frees_pinned_memory(cuda, emulator):
    emulator.counts.clear()
    cuda.release_memory()
    assert emulator.counts["pinned releases"] == 1


def test_auto_warns_when_cupy_is_installed_but_unusable(cuda, emulator, caplog, monkeypatch):
    monkeypatch.setattr(emulator, "is_present", False)
    get_cuda_error.cache_clear()
    backend_module._log_cpu_fallback.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert choose_backend("auto").name == "cpu"
    assert "Running on the CPU" in caplog.text
