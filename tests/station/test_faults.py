"""After any fault, the results equal those of a run without faults. `make soak` runs this with 50 kills."""

import errno
import itertools
import os
import random
import time
from collections import Counter

import pytest

import gpuinvariants as gi
from gpuinvariants.execution.cluster import start_gpu_cluster
from gpuinvariants.io import atomic
from tests.station.helpers import read_results, start_monitor, wait_until

KILL_COUNT = int(os.environ.get("KILLS", "4"))
VERBOSE_CPU_OPTIONS = ("--settle", "0", "--backend", "cpu", "--verbose")
STACK_FINISHED_TEXT = "finished"


@pytest.fixture(scope="module")
def inbox(create_sample, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inbox")
    for hour in range(3):
        create_sample(directory, hour, stack_count=6)
    return directory


@pytest.fixture(scope="module")
def process_backlog(inbox, model_file):
    """A function that runs the monitor on `inbox` with `once`, and returns its failures."""

    def run_monitor(output_directory, **options):
        return gi.monitor(inbox, output_directory, model=model_file, once=True, settle=0, backend="cpu", **options)

    return run_monitor


@pytest.fixture(scope="module")
def expected_results(process_backlog, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("reference")
    process_backlog(output_directory)
    return read_results(output_directory)


def kill_monitor_after_delay(inbox, output_directory, model_file, delay_seconds):
    """Return the log messages of the stacks that the monitor finished before it was killed.

    The delay counts from the first log line, or from the first finished stack if there is no result yet.
    """
    with start_monitor(inbox, output_directory, model_file, *VERBOSE_CPU_OPTIONS) as process:
        log_lines = [next(process.stderr)]
        if not read_results(output_directory):
            log_lines.append(next(line for line in process.stderr if STACK_FINISHED_TEXT in line))
        time.sleep(delay_seconds)
        process.kill()
        log_lines.extend(process.stderr)
    return [line.split("DEBUG")[1] for line in log_lines if STACK_FINISHED_TEXT in line]


def test_recovery_from_kills_at_random_times(inbox, process_backlog, expected_results, model_file, tmp_path):
    rng = random.Random(0)
    kill_count = 0
    while kill_count < KILL_COUNT:
        output_directory = tmp_path / str(kill_count)
        analysis_counts = Counter()
        while kill_count < KILL_COUNT and len(read_results(output_directory)) < len(expected_results):
            analysis_counts.update(kill_monitor_after_delay(inbox, output_directory, model_file, rng.uniform(0, 0.4)))
            kill_count += 1
            assert read_results(output_directory).items() <= expected_results.items()  # no result is partial
        assert max(analysis_counts.values(), default=1) == 1  # no finished stack was analysed again

        process_backlog(output_directory)
        assert read_results(output_directory) == expected_results
        assert [path.name for path in output_directory.glob(".*")] == [".monitor"]
        assert not list(output_directory.glob(".monitor/work/*"))


@pytest.mark.parametrize("successful_sync_count", [0, 8, 18, 24, 30])
def test_recovery_from_a_full_disk(successful_sync_count, process_backlog, expected_results, tmp_path, monkeypatch):
    call_indices = itertools.count()
    original_sync = atomic._sync_to_disk

    def sync_until_disk_is_full(path):
        if next(call_indices) >= successful_sync_count:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original_sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_sync_to_disk", sync_until_disk_is_full)
        assert "No space" in process_backlog(tmp_path)["hour 2"]
    assert read_results(tmp_path).items() <= expected_results.items()
    assert process_backlog(tmp_path) == {}
    assert read_results(tmp_path) == expected_results


def test_recovery_from_device_out_of_memory(create_sample, model_file, cuda, tmp_path, monkeypatch):
    create_sample(tmp_path / "inbox", 0, stack_count=2)
    call_indices = itertools.count()
    compress_windows = cuda.ops.compress_windows

    def run_monitor(name):
        return gi.monitor(
            tmp_path / "inbox", tmp_path / name, model=model_file, once=True, settle=0, backend="cuda", threads=1
        )

    def compress_with_faults(*arguments):
        if next(call_indices) in (0, 2, 3):  # the first stack fails once, and the second twice
            raise MemoryError("Out of memory allocating 1 byte")
        return compress_windows(*arguments)

    run_monitor("reference")
    monkeypatch.setattr(cuda.ops, "compress_windows", compress_with_faults)
    assert "memory" in run_monitor("out")["hour 0"]
    assert run_monitor("out") == {}
    assert read_results(tmp_path / "out") == read_results(tmp_path / "reference")
    assert next(call_indices) == 5  # the second run analysed only the second stack


def test_recovery_from_a_cluster_worker_crash(inbox, process_backlog, expected_results, model_file, tmp_path):
    distributed = pytest.importorskip("distributed")
    crash_marker = tmp_path / "crashed"

    class CrashOncePlugin(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "memory" and "on_worker" in key and not crash_marker.exists():
                crash_marker.touch(exist_ok=False)
                os._exit(1)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        client.register_plugin(CrashOncePlugin())
        address = cluster.scheduler_address
        assert process_backlog(tmp_path / "out", scheduler=address) == {}
        gi.analyze(inbox / "hour 0", tmp_path / "analyzed/hour 0", model=model_file, backend="cpu", scheduler=address)
    assert crash_marker.exists()
    assert read_results(tmp_path / "out") == expected_results
    assert read_results(tmp_path / "analyzed").items() < expected_results.items()


def test_gpu_cluster_has_one_worker_per_gpu(cuda, emulator, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.setattr(cuda.xp.cuda.runtime, "getDeviceCount", lambda: 2)
    with pytest.raises(gi.InputError, match="0 to 1"):
        start_gpu_cluster("2")
    with start_gpu_cluster("all") as cluster, distributed.Client(cluster) as client:
        assert sorted(client.run(os.getenv, "CUDA_VISIBLE_DEVICES").values()) == ["3", "5"]


def test_worker_processes_exit_when_the_monitor_is_killed(create_sample, model_file, tmp_path):
    psutil = pytest.importorskip("psutil")
    create_sample(tmp_path / "inbox", 0, stack_count=16)
    options = (*VERBOSE_CPU_OPTIONS, "--threads", "2")
    with start_monitor(tmp_path / "inbox", tmp_path / "out", model_file, *options) as process:
        next(line for line in process.stderr if STACK_FINISHED_TEXT in line)
        workers = psutil.Process(process.pid).children()
        process.kill()
    assert len(workers) >= 2

    def has_exited(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(has_exited, workers)))
