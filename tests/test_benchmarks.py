"""The benchmarks cover the whole interface, and their figures are merged correctly."""

import inspect
import json

import pytest

from benchmarks.cases import CASES_BY_SECTION
from benchmarks.figures import write_figures
from benchmarks.test_commands import COMMANDS
from docs.api_index import list_public_objects
from gpuinvariants.cli.commands import COMMAND_NAMES


def test_every_command_has_a_benchmark():
    assert set(COMMAND_NAMES) - {name.split()[0] for name in COMMANDS} == set()


def test_every_public_function_has_a_benchmark():
    function_names = {name for name, value in list_public_objects().items() if not inspect.isclass(value)}
    assert function_names - {name.split()[0] for cases in CASES_BY_SECTION.values() for name in cases} == set()


@pytest.fixture
def write_runs(tmp_path):
    """`write_runs(*runs)` writes the figures of runs that map a workload to (seconds, reference), and returns them."""
    (tmp_path / "pictures").mkdir()
    (tmp_path / "speed.md").write_text("<!-- cpu -->\n<!-- /cpu -->\n")

    def write(*runs, keep=False, core_count=2):
        paths = [tmp_path / f"{index}.json" for index in range(len(runs))]
        machine = {"cpu": {"count": core_count, "brand_raw": "EPYC"}, "python_version": "3.14"}
        for path, run in zip(paths, runs, strict=True):
            notes = {"who": "cpu", "peer": False, "each": 1}
            cases = [
                {"group": work, "stats": {"median": seconds}, "extra_info": notes | {"reference": reference}}
                for work, (seconds, reference) in run.items()
            ]
            path.write_text(json.dumps({"machine_info": machine, "benchmarks": cases}))
        write_figures(paths, keep, tmp_path)
        return (tmp_path / "speed.md").read_text("utf-8").splitlines()[7:-1]

    return write


PEER = {"who": "SciPy", "peer": True, "seconds": 6}
BASELINE = {"who": "a copy", "peer": False, "seconds": 0.5}


def test_a_later_run_replaces_only_its_workloads(write_runs):
    first_run = {"A": (2, PEER), "B": (9, PEER)}
    second_run = {"B": (4, BASELINE)}
    expected = ["| A | 2 s | SciPy 6 s | **3× as fast** |", "| B | 4 s | *a copy 500 ms* | *8 baselines* |"]
    assert write_runs(first_run, second_run) == expected
    write_runs(first_run)
    assert write_runs(second_run, keep=True) == expected
    assert write_runs(second_run) == expected[1:]


def test_rows_of_other_hardware_are_not_kept(write_runs):
    write_runs({"A": (2, PEER)})
    with pytest.raises(SystemExit, match="different hardware"):
        write_runs({"B": (2, PEER)}, keep=True, core_count=16)
