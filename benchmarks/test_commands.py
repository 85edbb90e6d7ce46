"""Every command, on a small and a large input. Each runs in a new process, so that the timing includes its startup."""

import contextlib
import io
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import gpuinvariants as gi
from benchmarks.cases.case import describe_size
from benchmarks.cases.workflows import has_all_hours, has_all_particles
from benchmarks.references import Baseline, make_startup_baseline
from gpuinvariants import cli
from tests.compare import read_csv_rows
from tests.labeling.server_process import run_server

CLUSTER_TITLE = "A Dask cluster of two single-threaded workers, a stack of an hour's 225"
BOTH_SIZES = ("small", "large")


class Command(NamedTuple):
    line: str
    """`OUT` is a new path, and `@NAME` an attribute of `Inputs`. The title describes the last of those."""
    check: Callable[..., bool]
    """Receives the inputs, and the path `OUT` if the line has one, or else stdout."""
    sizes: tuple[str, ...] = BOTH_SIZES


def has_accuracy(min_accuracy):
    return lambda _, stdout: json.loads(stdout)["accuracy"] > min_accuracy


COMMANDS = {
    "--help": Command("", lambda _, stdout: "analyze" in stdout, ("small",)),
    "info": Command("@stack_file --json", lambda inputs, stdout: json.loads(stdout)["shape"] == [*inputs.stack.shape]),
    "analyze": Command("--model @model_file @sample --out OUT", has_all_particles),
    "monitor": Command(
        "--model @model_file @inbox --out OUT --once --settle 0",
        lambda inputs, out: has_all_particles(inputs, out / "sample"),
    ),
    "status": Command("@monitor_output --json", lambda _, stdout: json.loads(stdout)["samples"] == 1, ("small",)),
    "season": Command("@season_results --out OUT", has_all_hours),
    "reclassify": Command("@model_file @result --out OUT", has_all_particles),
    "export": Command(
        "@result --format coco --no-images --out OUT", lambda _, out: (out / "annotations.json").exists()
    ),
    "label": Command("@result", lambda _, stdout: "127.0.0.1" in stdout),
    "correct": Command(
        "@stack_file --background 25 --out OUT",
        lambda inputs, out: tuple(gi.image_info(out / "stack_000.tif")["shape"]) == inputs.stack.shape,
    ),
    "train": Command(
        "@grains --mode transmitted --out OUT", lambda inputs, out: gi.load_model(out).classes == inputs.model.classes
    ),
    "cross-validate": Command("@grains --mode transmitted --folds 3 --json", has_accuracy(0.5)),
    "evaluate": Command("@model_file @grains --json", has_accuracy(0.8)),
    "classify": Command(
        "@model_file @grains --out OUT.csv", lambda inputs, out: len(read_csv_rows(out)) == inputs.grain_count
    ),
    "features": Command(
        "@grains --mode transmitted --out OUT.npz",
        lambda inputs, out: len(np.load(out)["features"]) == inputs.grain_count,
    ),
    "explain": Command("@saco_model_file @birch_grains --out OUT.html", lambda _, out: "Betula" in out.read_text()),
    "calibrate": Command(
        "@pixel_model_file --pixel-size 0.3225 --out OUT", lambda _, out: not gi.load_model(out).in_pixels
    ),
    "validate": Command("--model @model_file @stack_file", lambda _, stdout: "The backends agree" in stdout),
    "simulate (a small stack)": Command(
        "OUT --stacks 1 --shape 16,300,300", lambda _, out: (out / "stack_000.tif").exists(), ("small",)
    ),
    "simulate (a monitor stack)": Command(
        "OUT --stacks 1", lambda _, out: (out / "stack_000.tif").exists(), ("large",)
    ),
    "demo": Command("--out OUT", lambda _, out: "Betula" in (out / "report.html").read_text(), ("large",)),
    "bench": Command("--json", lambda _, stdout: json.loads(stdout)["cpu"]["% of the hour"] > 0, ("large",)),
}


def run_command(*arguments):
    """Return a command's stdout. For `label`, that is the address, which it prints once it is ready."""
    if arguments[0] == "label":
        with run_server(*arguments[1:]) as server:
            return server.url
    return subprocess.check_output([sys.executable, "-m", "gpuinvariants", *map(str, arguments)], text=True)


def run_command_in_process(*arguments):
    if arguments[0] in ("label", "--help"):
        return run_command(*arguments)
    with contextlib.redirect_stdout(io.StringIO()) as stdout:
        assert cli.main([*map(str, arguments)]) == 0
    return stdout.getvalue()


PYTHON_BASELINE = Baseline("Python", lambda: subprocess.run([sys.executable, "-c", ""], check=True))


@pytest.mark.parametrize(
    ("name", "size", "backend"),
    [(name, size, "cuda" if name == "validate" else "cpu") for name in COMMANDS for size in COMMANDS[name].sizes],
    indirect=["backend"],
)
def test_command(name, backend, inputs, output_paths, time_workload, is_small_run):
    command = COMMANDS[name]
    command_name, separator, variant = name.partition(" ")
    words = [getattr(inputs, word[1:]) if word.startswith("@") else word for word in command.line.split()]
    input_paths = [word for word in words if isinstance(word, Path)]
    output_word = next((word for word in words if str(word).startswith("OUT")), None)

    def run():
        output_path = output_word and next(output_paths).with_suffix(Path(output_word).suffix)
        arguments = [output_path if word == output_word else word for word in words]
        stdout = (run_command_in_process if is_small_run else run_command)(command_name, *arguments)
        return output_path or stdout

    title = f"`gpuinvariants {command_name}`{separator}{variant}"
    baseline = make_startup_baseline(*input_paths)
    if name in ("--help", "info", "status"):  # these read no more than a header
        baseline = PYTHON_BASELINE
    time_workload(
        f"{title}, {describe_size(input_paths[-1])}" if input_paths and len(command.sizes) > 1 else title,
        run,
        lambda output: command.check(inputs, output),
        reference=None if is_small_run else baseline,
        rounds=None,
        section="Commands",
    )


def test_monitor_processes_an_hour(time_workload, model, hour, output_paths):
    model_path = next(output_paths)
    gi.save_model(model, model_path)

    def run_monitor():
        output_directory = next(output_paths)
        options = ["--model", model_path, "--once", "--settle", "0", "--keep-flagged"]
        run_command("monitor", hour[0].parents[1], "--out", output_directory, *options)
        return json.loads((output_directory / "hour/run.json").read_text())

    time_workload(
        "Command `monitor`, an hour of 225 stacks",
        run_monitor,
        lambda run: len(run["inputs"]) == len(hour),
        reference=make_startup_baseline(*hour),
        rounds=1,
    )


@pytest.mark.parametrize("worker_count", [1, 2])
def test_cluster(worker_count, time_workload, hour, model, tmp_path):
    distributed = pytest.importorskip("distributed")
    stack_count = len(hour)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=worker_count, **options) as cluster:

        def analyze_hour():
            return gi.analyze(hour, tmp_path / "out", model=model, scheduler=cluster.scheduler_address, overwrite=True)

        peer = "one worker" if worker_count == 1 else None
        time_workload(
            CLUSTER_TITLE,
            analyze_hour,
            lambda result: len(result.run["inputs"]) == stack_count,
            peer=peer,
            each=stack_count,
            rounds=1,
        )
