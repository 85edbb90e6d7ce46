"""A failure of the system gives one line that fits its cause, and leaves nothing behind."""

import os
import resource
import signal
import socket
import subprocess
import sys

import pytest

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.station.helpers import wait_until

COMMAND = (sys.executable, "-m", "gpuinvariants")


@pytest.fixture(scope="module")
def analyze_arguments(model_file, tmp_path_factory):
    """Enough stacks for worker processes."""
    directory = tmp_path_factory.mktemp("stacks")
    volume, _ = gi.simulate_stack([12, 0], grains=3, dust_particles=1, shape=(16, 260, 300))
    for index in range(16):
        write_tiff(directory / f"{index}.tif", volume)
    return ["analyze", directory, "--model", model_file, "--backend", "cpu"]


@pytest.mark.parametrize("max_file_bytes", [2**12, 600_000])
def test_failed_write_is_one_line(max_file_bytes, analyze_arguments, tmp_path):
    process = subprocess.run(
        [*COMMAND, *analyze_arguments, "--threads", "1", "--out", tmp_path / "result"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 1
    (message,) = process.stderr.splitlines()
    assert f"{tmp_path / 'result'}: File too large" in message
    assert not list(tmp_path.iterdir())


def test_closed_pipe_is_silent(analyze_arguments):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*COMMAND, "info", analyze_arguments[1] / "0.tif"]
    process = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, text=True, check=False)
    os.close(write_end)
    assert (process.returncode, process.stderr) == (128 + signal.SIGPIPE, "")


def test_busy_metrics_port_is_named(model_file, tmp_path, run_cli):
    (tmp_path / "inbox").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        options = ["--out", tmp_path / "out", "--model", model_file, "--once", "--metrics-port", port]
        message = run_cli("monitor", tmp_path / "inbox", *options, fails=True)
    assert f"127.0.0.1:{port}" in message
    assert "space" not in message


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_kill_while_the_workers_start_leaves_nothing(signal_number, analyze_arguments, tmp_path):
    psutil = pytest.importorskip("psutil")
    command = [*COMMAND, *analyze_arguments, "--threads", "2", "--out", tmp_path / "result"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: len(psutil.Process(process.pid).children()) >= 3)  # two resource trackers come first
        process.send_signal(signal_number)
        _, messages = process.communicate(timeout=60)  # the pipe stays open while any worker lives
    if signal_number == signal.SIGKILL:
        assert list(tmp_path.glob(".partial-*"))
        gi.analyze(analyze_arguments[1] / "0.tif", tmp_path / "result", mode="transmitted", radius=(5, 25))
    else:
        assert "Traceback" not in messages
    assert not list(tmp_path.glob(".partial-*"))
