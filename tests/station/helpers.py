"""Run the monitor as a process, and read its output."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager

WAIT_TIMEOUT_SECONDS = 60


def read_run_json(result_directory):
    return json.loads((result_directory / "run.json").read_text())


def read_results(output_directory):
    """Return the contents of each result by sample name, without its timings and the paths of its stacks."""
    results = {}
    for directory in sorted(output_directory.glob("[!.]*")):
        run = read_run_json(directory)
        files = [(directory / name).read_bytes() for name in ("particles.csv", "concentrations.csv", "particles.h5")]
        report_without_timings = (directory / "report.html").read_text("utf-8").partition("Timings")[0]
        results[directory.name] = (*files, run["counts"], run["air_m3"], report_without_timings)
    return results


@contextmanager
def start_monitor(inbox, output_directory, model_file, *options):
    """Yield a running `gpuinvariants monitor`, and kill it on exit."""
    arguments = ["monitor", inbox, "--out", output_directory, "--model", model_file, *options]
    command = [sys.executable, "-m", "gpuinvariants", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
