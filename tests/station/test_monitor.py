import json
import shutil
import signal
import socket
import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

import gpuinvariants as gi
from tests.station.helpers import read_results, read_run_json, start_monitor, wait_until


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def process_backlog(inbox, output_directory, model_file):
    """A function that runs the monitor with `once`, and returns its failures."""

    def run_monitor(settle=0, **options):
        return gi.monitor(inbox, output_directory, model=model_file, once=True, settle=settle, **options)

    return run_monitor


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch_metrics(port):
    opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener_without_proxy.open(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_result_equals_analyze_and_is_written_once(
    create_sample, process_backlog, inbox, output_directory, model_file, tmp_path
):
    sample_directory = create_sample(inbox, 1)
    incomplete_directory = create_sample(inbox, 2)
    (incomplete_directory / "sample.toml").unlink()
    original_times = get_modification_times(inbox)

    assert process_backlog() == {}
    gi.analyze(sample_directory, tmp_path / "reference" / sample_directory.name, model=model_file)
    assert read_results(output_directory) == read_results(tmp_path / "reference")
    assert read_run_json(output_directory / "hour 1")["sample"]["start"] == "2027-04-05T01:00:00+00:00"
    assert get_modification_times(inbox) == original_times

    (sample_directory / "0.tif").unlink()  # the station deletes old stacks
    process_backlog()
    assert gi.monitor_status(output_directory)["samples"] == 1
    assert len(read_run_json(output_directory / "hour 1")["inputs"]) == 3


def test_incomplete_samples_wait_for_their_files(create_sample, process_backlog, inbox, output_directory, stack_paths):
    directory_with_missing_stack = create_sample(inbox, 1, extra_sheet_lines="stacks = 4")
    directory_with_open_file = create_sample(inbox, 2)
    with (directory_with_open_file / "1.tif").open("ab"):
        process_backlog()
    assert read_results(output_directory) == {}
    assert gi.monitor_status(output_directory)["backlog_samples"] == 2

    process_backlog(patience=0)
    assert "never arrived" in read_run_json(output_directory / "hour 1")["skipped"][0]["reason"]

    shutil.copyfile(stack_paths[5], directory_with_missing_stack / "3.tif")
    process_backlog(settle=0.5)
    assert len(read_run_json(output_directory / "hour 1")["inputs"]) == 4
    assert len(read_results(output_directory)) == 2


def test_broken_stacks_and_sheets_do_not_block_other_samples(
    create_sample, process_backlog, inbox, output_directory, run_cli
):
    broken_sheet = create_sample(inbox, 0) / "sample.toml"
    broken_stack = create_sample(inbox, 1) / "1.tif"
    create_sample(inbox, 2)
    broken_sheet.write_text("start = 2027-04-05T00:00:00")
    original_bytes = broken_stack.read_bytes()
    broken_stack.write_bytes(original_bytes[:50_000])

    assert "line 1" in process_backlog()["hour 0"]
    partial_run = read_run_json(output_directory / "hour 1")
    complete_run = read_run_json(output_directory / "hour 2")
    assert "1.tif" in partial_run["skipped"][0]["reason"]
    assert partial_run["air_m3"] == pytest.approx(complete_run["air_m3"] * 2 / 3)
    assert "time zone" in run_cli("status", output_directory)

    broken_sheet.write_text("")
    broken_stack.write_bytes(original_bytes)
    assert process_backlog() == {}
    assert read_run_json(output_directory / "hour 1")["air_m3"] == complete_run["air_m3"]


def test_running_monitor_reports_status_and_metrics(create_sample, inbox, output_directory, model_file, run_cli):
    create_sample(inbox, 1)
    port = find_free_port()
    with start_monitor(inbox, output_directory, model_file, "--settle", "0.2", "--metrics-port", port) as process:
        wait_until((output_directory / "hour 1").exists)
        error = run_cli("monitor", inbox, "--out", output_directory, "--model", model_file, "--once", fails=True)
        assert "Another monitor" in error

        create_sample(inbox, 2)
        wait_until(lambda: gi.monitor_status(output_directory)["samples"] == 2)
        status = json.loads(run_cli("status", output_directory, "--json"))
        assert status["running"] is True
        assert status["last_sample"] == "hour 2"
        assert status["budget_seconds_a_stack"] == 1200

        metrics = fetch_metrics(port)
        assert metrics["gpuinvariants_stacks_total"] == 6
        assert metrics["gpuinvariants_failures_total"] == 0
        for gauge_name in ("backlog_samples", "seconds_a_stack", "last_sample_age_seconds"):
            assert f"gpuinvariants_{gauge_name}" in metrics

        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        assert "Traceback" not in process.stderr.read()
    assert not gi.monitor_status(output_directory)["running"]


def test_output_directory_inside_the_inbox_is_rejected(inbox, model_file, run_cli):
    assert "never changes" in run_cli("monitor", inbox, "--out", inbox / "out", "--model", model_file, fails=True)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"settle": float("nan")}, r"settle \(--settle\).*nan"),
        ({"patience": -1}, r"patience \(--patience\).*-1"),
        ({"images_are": "Planes"}, r"images_are \(--images-are\).*'Planes'"),
        ({"metrics_address": "localhost"}, r"requires metrics_port"),
    ],
)
def test_invalid_parameter_is_named_before_anything_is_written(
    options, expected_message, process_backlog, output_directory
):
    with pytest.raises(gi.InputError, match=expected_message):
        process_backlog(**options)
    assert not output_directory.exists()


def test_unknown_keyword_is_a_type_error(process_backlog):
    with pytest.raises(TypeError, match="banana"):
        process_backlog(banana=1)


def test_damaged_state_is_reported_and_reset(process_backlog, output_directory, caplog):
    process_backlog()
    (output_directory / ".monitor/state.json").write_text('{"format": 1, "samples": "many"}')
    assert gi.monitor_status(output_directory)["samples"] == 0
    assert "state.json is damaged" in caplog.text
