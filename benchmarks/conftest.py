"""Each case times one contender on a named workload, after checking its result. `figures.py` pairs them."""

import itertools
import shutil
import statistics
import time
import timeit

import pytest

import gpuinvariants as gi
from benchmarks.cases.inputs import Inputs
from benchmarks.references import Peer
from conftest import REAL_GPU

TARGET_SECONDS = 0.4  # the total duration of a case's rounds, where their number is not given
MAX_ROUNDS = 25


def uses_cuda(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return parameters.get("backend") == "cuda" or "cuda" in item.fixturenames


def pytest_collection_modifyitems(config, items):
    """Narrow the tables of commands and functions, whose parameters are `name`, `size` and `backend`."""
    table_rows = {item: item.callspec.params for item in items if "inputs" in item.fixturenames}
    cuda_names = {row["name"] for row in table_rows.values() if row["backend"] == "cuda"}

    def is_selected(name, size, backend):
        if config.getoption("--only-cuda") and name not in cuda_names:
            return False
        # `validate` takes the emulator 10 s.
        return not config.getoption("--small") or (size == "small" and name != "validate")

    items[:] = [item for item in items if item not in table_rows or is_selected(**table_rows[item])]


@pytest.fixture(scope="session")
def is_small_run(request):
    return request.config.getoption("--small")


@pytest.fixture(autouse=True)
def _skip_timing_on_the_emulator(request, is_small_run):
    if uses_cuda(request.node) and not REAL_GPU and not is_small_run:
        pytest.skip("no GPU")


def measure_median_seconds(run, rounds):
    return statistics.median(timeit.repeat(run, number=1, repeat=rounds))


@pytest.fixture
def time_workload(benchmark, is_small_run, request):
    """`time_workload(workload, run, check)` times this package on the case's backend, or the library `peer`.

    `reference` is a `Peer` or a `Baseline` to time in the same case, and `each` the number of items in a run.
    With `rounds=None`, the duration of the checked run chooses the number of rounds.
    """

    def time_case(workload, run, check, *, peer=None, reference=None, each=1, rounds=5, **annotations):
        backend_fixtures = [name for name in ("backend", "cuda") if name in request.fixturenames]
        backend = request.getfixturevalue(backend_fixtures[0]) if backend_fixtures else None
        name = peer or (backend.name if backend else "cpu")
        on_gpu = backend is not None and backend.name == "cuda"

        def run_and_synchronize():
            result = run()
            if on_gpu:
                backend.xp.cuda.get_current_stream().synchronize()
            return result

        def check_and_choose_rounds(function, is_checked=True):
            start = time.perf_counter()
            result = function()
            seconds = time.perf_counter() - start
            assert not is_checked or check(result)
            return rounds or min(max(int(TARGET_SECONDS / seconds), 1), MAX_ROUNDS)

        round_count = check_and_choose_rounds(run_and_synchronize)
        if reference:
            is_peer = isinstance(reference, Peer)
            reference_round_count = check_and_choose_rounds(reference.run, is_checked=is_peer)
        if is_small_run:
            benchmark.pedantic(lambda: None)
            return
        benchmark.group = workload
        benchmark.extra_info.update(who=name, peer=bool(peer), each=each, **annotations)
        benchmark.pedantic(run_and_synchronize, rounds=round_count)
        if reference:
            seconds = measure_median_seconds(reference.run, reference_round_count) / each
            benchmark.extra_info["reference"] = {"who": reference.name, "peer": is_peer, "seconds": seconds}

    return time_case


@pytest.fixture(scope="session")
def model(tmp_path_factory, is_small_run):
    directory = tmp_path_factory.mktemp("grains") / "grains"
    gi.simulate_grains(directory, each=5 if is_small_run else 20, seed=1)
    return gi.train(directory, mode="transmitted", backend="cpu")


@pytest.fixture(scope="session")
def sample(tmp_path_factory, is_small_run):
    """Monitor stacks with 7 grains and 8 dust particles on average, under a seed that nothing was tuned on."""
    directory = tmp_path_factory.mktemp("sample") / "sample"
    size = (
        {"stacks": 2, "shape": (12, 200, 220), "grains": 2, "dust": 0} if is_small_run else {"stacks": 8, "grains": 7}
    )
    gi.simulate_sample(directory, seed=2027, **size)
    return directory


@pytest.fixture(scope="session")
def hour(sample, is_small_run):
    """The files of an hour's sample, as links to those stacks. Their directory is the only one in a monitor's inbox."""
    directory = sample.with_name("inbox") / "hour"
    directory.mkdir(parents=True)
    for index, path in zip(range(2 if is_small_run else 225), itertools.cycle(sorted(sample.glob("*.tif")))):
        (directory / f"{index:03}.tif").hardlink_to(path)
    (directory / "sample.toml").write_text("air_per_mm2 = 0.07639")
    return sorted(directory.glob("*.tif"))


@pytest.fixture(scope="session")
def inputs_by_size(tmp_path_factory, sample, model):
    return {size: Inputs(size == "large", tmp_path_factory.mktemp(size), sample, model) for size in ("small", "large")}


@pytest.fixture
def inputs(size, inputs_by_size):
    """The shared inputs of the parameter `size`."""
    return inputs_by_size[size]


@pytest.fixture
def output_paths(tmp_path):
    """An iterator of new paths, because a monitor skips what it has processed."""
    yield (tmp_path / f"output-{index}" for index in itertools.count())
    shutil.rmtree(tmp_path)


def pytest_benchmark_update_json(output_json):
    if REAL_GPU:
        output_json["gpu"] = gi.machine_info()["reason"].removeprefix("a kernel ran on the ")
