"""The docs' examples run, and the docs name what exists."""

import json
import re
import shlex
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from docs import api_index
from gpuinvariants.cli.commands import build_parser
from gpuinvariants.learning.detector import refiner
from tests.compare import read_csv_rows

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text("utf-8"), re.DOTALL)


def find_true_taxon(particle, truth_rows):
    def compute_distance(truth):
        return np.hypot(*(float(particle[axis]) - float(truth[axis]) for axis in ("y_um", "x_um")))

    return min((truth for truth in truth_rows if truth["stack"] == particle["stack"]), key=compute_distance)["taxon"]


def post_true_labels(arguments):
    """Run the tutorial's `label` command, and label each particle from the ground truth through its server."""
    truth_rows = read_csv_rows(Path("monday/truth.csv"))
    particle_rows = read_csv_rows(Path("found/particles.csv"))
    changes = [[[0, int(row["id"])], "", find_true_taxon(row, truth_rows)] for row in particle_rows]
    edit = {"type": "SetLabels", "changes": changes}
    command = [sys.executable, "-m", "gpuinvariants", *arguments, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            opener.open(server.stdout.readline().strip() + "edits/0", json.dumps(edit).encode()).close()
        finally:
            server.terminate()


def check_error_rate_correction(run):
    """A fully labelled sample of known air volume corrects a concentration."""
    run("analyze", "monday", "--mode", "transmitted", "--radius", "5,22", "--air-per-mm2", "0.0764", "--out", "checked")
    label_file = json.loads(Path("found/labels.json").read_text())
    labels = label_file["labels"]
    counted_birch_ids = [
        row["id"]
        for row in read_csv_rows(Path("checked/particles.csv"))
        if row["counted"] == "true" and labels[row["id"]] == "Betula"
    ]
    labels[counted_birch_ids.pop(0)] = "dust"  # a false positive
    Path("checked/labels.json").write_text(json.dumps(label_file))
    Path("rates.json").write_text(run("evaluate", "lab.model", "checked", "--json"))
    Path("checked/labels.json").unlink()  # the rates apply to unreviewed particles only
    run("reclassify", "lab.model", "checked", "--error-rates", "rates.json", "--out", "corrected")

    birch = next(row for row in read_csv_rows(Path("corrected/concentrations.csv")) if row["taxon"] == "Betula")
    predicted_ids = {row["id"] for row in read_csv_rows(Path("corrected/particles.csv")) if row["label"] == "Betula"}
    true_ids = {particle_id for particle_id, label in labels.items() if label == "Betula"}
    recall = len(predicted_ids & true_ids) / len(true_ids)
    expected = len(predicted_ids & set(counted_birch_ids)) / recall / int(birch["count"])
    assert float(birch["corrected_per_m3"]) / float(birch["grains_per_m3"]) == pytest.approx(expected, 1e-5)


def test_tutorial_commands_count_the_true_taxa(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(refiner, "ROUND_COUNT", 20)
    for line in "".join(read_code_blocks("tutorial.md", "sh")).strip().splitlines():
        _, *arguments = shlex.split(line)
        if arguments[0] == "label":
            post_true_labels(arguments)
        else:
            run_cli(*arguments)
    expected = Counter(row["taxon"] for row in read_csv_rows(Path("tuesday/truth.csv")) if row["taxon"] != "dust")
    for result_name in ("counted", "slides"):
        actual = Counter(row["best_label"] for row in read_csv_rows(Path(result_name, "particles.csv")))
        assert (actual & expected).total() >= 0.85 * expected.total(), result_name
    check_error_rate_correction(run_cli)


@pytest.mark.parametrize("page", [page for page in PAGES if read_code_blocks(page, "python")])
def test_python_examples_run(page, sample, model_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("demo").mkdir()
    Path("demo/sample").symlink_to(sample)
    Path("demo/demo.model").symlink_to(model_file)
    namespace = {}
    exec("\n".join(read_code_blocks(page, "python")), namespace)
    assert namespace["gi"] is gi


@pytest.mark.parametrize("page", PAGES)
def test_commands_parse_and_link_targets_exist(page):
    for line in "".join(read_code_blocks(page, "sh")).splitlines():
        if line.startswith("gpuinvariants "):
            build_parser().parse_args(shlex.split(line, comments=True)[1:])
    for target in re.findall(r"\]\(([^)#]+)", PAGES[page].read_text("utf-8")):
        assert (PAGES[page].parent / target).exists(), target


def test_api_index_matches_the_docstrings():
    """To update the index, run `python -m docs.api_index`."""
    assert api_index.INDEX_PATTERN.search(PAGES["api.md"].read_text("utf-8"))[0] == api_index.render_index()


def test_bench_scales_the_elapsed_time_to_an_hour():
    timings = gi.bench(stacks=4, shape=(12, 200, 200))["cpu"]
    assert timings["an hour's 225 stacks, s"] == pytest.approx(0.225 * timings["elapsed, ms a stack"])
    assert "detect, ms a stack" in timings
