"""What all commands share: the help, the rejection of ignored options, and the absence of side effects."""

import inspect
import json
import logging
import os
import re
import signal
import subprocess
import sys

import pytest

import gpuinvariants as gi
from gpuinvariants.cli import main
from gpuinvariants.cli.commands import COMMAND_NAMES, build_parser
from gpuinvariants.cli.conversion import convert_training_options

API_FUNCTIONS = {
    "analyze": "analyze",
    "correct": "correct_files",
    "cross-validate": "cross_validate",
    "monitor": "monitor",
    "season": "season",
    "simulate": "simulate_sample",
    "validate": "validate",
}


def get_subparser(command):
    (subparsers,) = build_parser()._subparsers._group_actions
    return subparsers.choices[command]


def test_help_imports_no_heavy_library():
    code = "import sys; from gpuinvariants.cli import build_parser; build_parser().format_help(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "cv2", "cupy"} & set(modules)


@pytest.mark.parametrize("command", COMMAND_NAMES)
def test_every_command_prints_its_help(command, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main([command, "--help"])
    assert exit_info.value.code == 0
    assert f"gpuinvariants {command}" in capsys.readouterr().out


@pytest.mark.parametrize("command", API_FUNCTIONS)
def test_help_states_the_defaults_of_the_api(command):
    parameters = inspect.signature(getattr(gi, API_FUNCTIONS[command])).parameters
    checked_count = 0
    for action in get_subparser(command)._actions:
        match = re.search(r"(?:^|; )default (\S+)$", action.help or "")
        if match and action.dest in parameters:
            expected = parameters[action.dest].default
            assert type(expected)(match[1]) == expected, action.dest
            checked_count += 1
    assert checked_count > 0


@pytest.mark.parametrize(
    ("command_line", "ignored_option"),
    [
        ("info --channel 1", "--channel"),
        ("simulate out --single-grains 2 --dust 3", "--dust"),
        ("correct a.tif --out out --background 9 --bleaching uniform", "--bleaching"),
        ("correct a.tif --out out --background 9 --iterations 20", "--iterations"),
        ("monitor inbox --out out --once --metrics-address 127.0.0.1", "--metrics-address"),
        ("features a.tif --out out.npz --model MODEL --exemplars 9", "--exemplars"),
        ("train grains --out out --variant 1", "--variant"),
        ("train grains --out out --prefer recall --precision 0.9", "--precision"),
        ("train grains --out out --weights w", "--weights"),
        ("train grains --out out --kind saco --backbone builtin --weights w", "--weights"),
        ("analyze a.tif --out out --radius 5,9 --weights w", "--weights"),
        ("evaluate MODEL grains --weights w", "--weights"),
        ("explain MODEL --out out.html --pixels", "--pixels"),
    ],
)
def test_ignored_option_is_an_error(command_line, ignored_option, stored_model_path, tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    arguments = [stored_model_path if word == "MODEL" else word for word in command_line.split()]
    assert f"{ignored_option} has no effect" in run_cli(*arguments, fails=True)
    assert not list(tmp_path.iterdir())


def test_info_in_pixels_reports_the_spacing(sample, run_cli):
    info = json.loads(run_cli("info", sample / "stack_000.tif", "--pixels", "--voxel-size", "2,0.5,0.5", "--json"))
    assert info["spacing_px"] == [4, 1, 1]


def test_label_rejects_unused_weights(sample, model_file, tmp_path, run_cli):
    result = gi.analyze(sample / "stack_000.tif", tmp_path / "result", model=model_file)
    assert "--weights has no effect" in run_cli("label", result.folder, "--no-browser", "--weights", "w", fails=True)


@pytest.fixture
def stored_model_path(request):
    return request.config.rootpath / "tests/stored/format-1/grains.model"


@pytest.mark.parametrize(("kind", "expected_method"), [("misp", "rbf"), ("saco", "linear")])
def test_classifier_options_keep_the_default_method_of_the_kind(kind, expected_method):
    settings = convert_training_options({"kind": kind, "precision": 0.9})["settings"]
    assert settings == gi.Training(method=expected_method, prefer="precision", precision=0.9)


@pytest.mark.parametrize(
    "command_line",
    ["info", "monitor missing --out out --once --verbose", "train missing --out out --kind saco --weights w"],
)
def test_main_restores_process_state(command_line, tmp_path, monkeypatch):
    def get_process_state():
        loggers = [logging.getLogger(name) for name in ("", "gpuinvariants", "tifffile")]
        return (
            [(logger.level, list(logger.handlers)) for logger in loggers],
            signal.getsignal(signal.SIGTERM),
            {name: value for name, value in os.environ.items() if name.startswith("GPUINVARIANTS")},
        )

    monkeypatch.chdir(tmp_path)
    expected = get_process_state()
    main(command_line.split())
    assert get_process_state() == expected
