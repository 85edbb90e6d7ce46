"""Fixtures for the tests and the benchmarks: the backends, and the real data."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.cuda_on_cpu import fake_cupy
from tests.cuda_on_cpu.device import device

REAL_GPU = fake_cupy.has_gpu()
if not REAL_GPU:
    fake_cupy.install()

from gpuinvariants.backend import _load_backend, choose_backend, get_cuda_error  # noqa: E402

settings.register_profile(
    "quick", max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--small", action="store_true", help="run each benchmark once, at a small size, untimed")
    parser.addoption("--only-cuda", action="store_true", help="run only what uses CUDA, and its CPU counterpart")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--only-cuda"):
        items[:] = [item for item in items if {"cuda", "backend"} & set(item.fixturenames)]


def pytest_report_header():
    return f"CUDA: {'a real GPU' if REAL_GPU else 'emulated on the CPU'}"


@pytest.fixture
def cuda():
    """The CUDA backend: the GPU if there is one, and otherwise the emulator, which other tests do not see."""
    device.is_present = True
    device.device_id = 0
    device.is_reversed = False
    device.is_executing = True
    get_cuda_error.cache_clear()
    _load_backend("cuda").passed_self_test.set()  # tests/diagnostics runs the self-test
    backend = choose_backend("cuda")
    backend.graphs.clear()  # an earlier graph would not launch what this test patches
    backend.seen_graph_keys.clear()
    yield backend
    device.flush_uploads()
    device.is_present = False
    get_cuda_error.cache_clear()


@pytest.fixture
def emulator(cuda):
    if REAL_GPU:
        pytest.skip("tests the emulator, and a real GPU is in use")
    return device


@pytest.fixture(params=["cpu", "cuda"])
def backend(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else choose_backend("cpu")


@pytest.fixture(scope="session")
def data_directory():
    directory = Path(os.environ.get("GPUINVARIANTS_DATA", Path(__file__).parent.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("no real data: set GPUINVARIANTS_DATA (docs/development.md)")
    return directory
