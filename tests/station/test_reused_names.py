"""Each distinct sample keeps its own result, and a changed sample updates only its own."""

import json
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import gpuinvariants as gi
from gpuinvariants.io.directory_lock import hold_directory
from gpuinvariants.io.labels import read_labels, write_labels
from gpuinvariants.monitoring.metrics import _StateCollector
from gpuinvariants.monitoring.seen_files import SeenFilesStore
from gpuinvariants.monitoring.state import read_state
from tests.station.helpers import read_results, read_run_json


class Station:
    """An inbox with the one sample directory "hour", and a monitor that runs only in `process_backlog`."""

    def __init__(self, root, stack_paths, model_file):
        self.directory = root / "inbox/hour"
        self.output_directory = root / "out"
        self.stack_paths = stack_paths
        self.model_file = model_file

    def write_stack(self, name, stack_index):
        shutil.copy2(self.stack_paths[stack_index], self.directory / name)  # with the same modification time

    def write_sheet(self, day=None, air_per_mm2=0.08, year=2026):
        times = f"start = {year}-04-{day:02}T10:00:00Z\nend = {year}-04-{day:02}T11:00:00Z\n" if day else ""
        (self.directory / "sample.toml").write_text(f"{times}air_per_mm2 = {air_per_mm2}\n")

    def write_sample(self, day, stack_indices, prefix=""):
        shutil.rmtree(self.directory, ignore_errors=True)
        self.directory.mkdir(parents=True)
        for position, stack_index in enumerate(stack_indices):
            self.write_stack(f"{prefix}{position}.tif", stack_index)
        self.write_sheet(day)

    def process_backlog(self, **options):
        inbox = self.directory.parent
        return gi.monitor(inbox, self.output_directory, model=self.model_file, once=True, settle=0, **options)

    def read_run(self, name="hour"):
        return read_run_json(self.output_directory / name)

    def summarize_results(self):
        """Return (day, stack count) by result name."""
        runs = {name: self.read_run(name) for name in read_results(self.output_directory)}
        return {
            name: (run["sample"]["start"] and int(run["sample"]["start"][8:10]), len(run["inputs"]))
            for name, run in runs.items()
        }

    def get_status(self):
        return gi.monitor_status(self.output_directory)

    def convert_state_to_format_1(self):
        path = self.output_directory / ".monitor/seen/hour"
        files = json.loads(path.read_text())["files"]
        path.write_text(json.dumps({name: values[:2] for name, values in files.items()}))


@pytest.fixture
def station(tmp_path, stack_paths, model_file):
    return Station(tmp_path, stack_paths, model_file)


@pytest.mark.parametrize("state", ["current", "format 1", "lost"])
@pytest.mark.parametrize("days", [(5, 6, 7, 8), (None,) * 4], ids=["times", "no times"])
def test_each_sample_under_a_reused_name_keeps_its_result(days, state, station, run_cli):
    station.write_sample(days[0], [0, 1])
    station.process_backlog()
    first_result = read_results(station.output_directory)["hour"]
    if state == "format 1":
        station.convert_state_to_format_1()
    elif state == "lost":
        shutil.rmtree(station.output_directory / ".monitor")
    station.process_backlog()
    assert list(station.summarize_results()) == ["hour"]

    for day, stack_indices, prefix in zip(days[1:], ([2, 3], [2], [4]), ("", "", "other"), strict=True):
        station.write_sample(day, stack_indices, prefix)
        assert station.process_backlog() == {}
    assert station.summarize_results() == {
        "hour": (days[0], 2),
        "hour~2": (days[1], 2),
        "hour~3": (days[2], 1),
        "hour~4": (days[3], 1),
    }
    assert read_results(station.output_directory)["hour"] == first_result
    assert "hour~4" in run_cli("status", station.output_directory).partition("reuses a name")[2]

    station.write_stack("late.tif", 5)
    station.process_backlog()
    assert station.summarize_results()["hour~4"] == (days[3], 2)


def test_released_record_of_seen_files_opens():
    output_directory = Path(__file__).parents[1] / "stored/format-1/results"
    expected_files = json.loads((output_directory / ".monitor/seen/hour").read_text())
    record = SeenFilesStore(output_directory).read_record("hour")
    assert {name: [file.size, file.mtime_ns] for name, file in record.files.items()} == expected_files


def test_copy_of_the_inbox_is_no_new_sample(station):
    station.write_sample(5, [0, 1])
    station.process_backlog()
    old_directory = station.directory.rename(station.directory.with_name(".old"))
    shutil.copytree(old_directory, station.directory, copy_function=shutil.copyfile)
    station.process_backlog()
    assert station.summarize_results() == {"hour": (5, 2)}


def test_sample_that_is_written_over_an_earlier_one_keeps_both(station):
    station.write_sample(5, [0, 1])
    station.process_backlog()
    first_result = read_results(station.output_directory)["hour"]
    (station.directory / "0.tif").unlink()
    station.write_stack("0.tif", 2)
    station.process_backlog()  # so far it is a repaired stack
    assert read_results(station.output_directory)["hour"] != first_result

    station.write_sheet(6)
    assert "1 file(s) of the one in" in station.process_backlog()["hour"]
    station.write_stack("1.tif", 3)
    assert station.process_backlog() == {}
    assert station.summarize_results() == {"hour": (5, 2), "hour~2": (6, 2)}
    assert read_results(station.output_directory)["hour"] == first_result


def test_stacks_and_sheet_of_the_next_sample_can_arrive_in_either_order(station):
    station.write_sample(5, [0])
    station.process_backlog()
    (station.directory / "0.tif").unlink()
    station.write_stack("0.tif", 1)
    station.process_backlog()
    assert station.summarize_results() == {"hour": (5, 1)}
    station.write_sheet(6)
    station.process_backlog()

    station.write_sample(7, [])
    station.process_backlog()
    assert station.summarize_results() == {"hour": (5, 1), "hour~2": (6, 1)}
    station.write_stack("0.tif", 2)
    station.process_backlog()
    assert station.summarize_results() == {"hour": (5, 1), "hour~2": (6, 1), "hour~3": (7, 1)}
    assert station.get_status()["outdated"] == {}


def test_late_stack_never_replaces_a_result_under_review(station):
    station.write_sample(5, [0])
    station.process_backlog()
    station.write_stack("1.tif", 1)
    with hold_directory(station.output_directory / "hour"):
        station.process_backlog()
        assert station.get_status()["backlog_samples"] == 1
        write_labels(station.output_directory / "hour", {0: "Alnus"})
    assert station.process_backlog() == {}
    assert station.summarize_results() == {"hour": (5, 1)}
    assert "it has labels" in station.get_status()["outdated"]["hour"]


@pytest.mark.parametrize("obstacle", [None, "labels", "deleted stack"])
def test_sheet_that_is_corrected_in_place_is_applied(obstacle, station):
    station.write_sample(5, [0, 1])
    station.process_backlog()
    first_air_m3 = station.read_run()["air_m3"]
    if obstacle == "labels":
        write_labels(station.output_directory / "hour", {0: "Alnus"})
    elif obstacle == "deleted stack":
        (station.directory / "0.tif").unlink()

    station.write_sheet(15, air_per_mm2=0.16)
    assert station.process_backlog() == {}
    assert station.summarize_results() == {"hour": (15, 2)}
    assert station.read_run()["air_m3"] == pytest.approx(2 * first_air_m3)
    assert read_labels(station.output_directory / "hour") == ({0: "Alnus"} if obstacle == "labels" else {})
    assert station.get_status()["outdated"] == {}


def test_sheet_takes_precedence_over_the_air_option_in_both_commands(station, tmp_path, caplog):
    station.write_sample(5, [0])
    station.process_backlog(air_per_mm2=0.5)
    result = gi.analyze(station.directory, tmp_path / "result", model=station.model_file, air_per_mm2=0.5)
    for run in (station.read_run(), result.run):
        assert run["air_m3"] == pytest.approx(0.08 * run["area_mm2"])
        assert "0.08" in run["notes"][0]
        assert "0.5" in run["notes"][0]
    assert caplog.text.count("--air-per-mm2") == 2
    assert "--air-per-mm2" in (result.folder / "report.html").read_text()


def test_future_year_does_not_make_the_age_negative(station):
    station.write_sample(5, [0])
    station.write_sheet(5, year=2207)
    start_time = time.time()
    station.process_backlog()
    assert read_state(station.output_directory).last_sample_time == pytest.approx(start_time, abs=60)

    metrics = {
        family.name: family.samples[0].value
        for family in _StateCollector(read_state(station.output_directory)).collect()
    }
    assert metrics["gpuinvariants_last_sample_rejected_share"] == station.read_run()["rejected_share"]

    future_time = datetime(2207, 1, 1, tzinfo=UTC).timestamp()
    (station.output_directory / ".monitor/state.json").write_text(f'{{"format": 1, "last_sample_time": {future_time}}}')
    assert 0 < station.get_status()["last_sample_age_seconds"] < 60
