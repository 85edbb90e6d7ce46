"""An output replaces only an earlier output of its kind, and never an input."""

import shutil
import subprocess
import sys

import pytest

import gpuinvariants as gi
from gpuinvariants.io.atomic import remove_abandoned_output, write_directory_atomically
from gpuinvariants.io.directory_lock import hold_directory
from gpuinvariants.io.image_writer import write_tiff


@pytest.fixture
def workspace(model_file, tmp_path, monkeypatch):
    """The working directory, with a model, two classes of one grain each, and a user's files."""
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(model_file, "m.model")
    for taxon in ("Betula", "Corylus"):
        (tmp_path / "grains" / taxon).mkdir(parents=True)
        write_tiff(tmp_path / "grains" / taxon / "a.tif", gi.simulate_grain(taxon, 0))
    (tmp_path / "link.model").symlink_to("m.model")
    (tmp_path / "hard.model").hardlink_to("m.model")
    (tmp_path / "notes.csv").write_text("file,label\na.tif,Betula\n")
    (tmp_path / "notes.html").write_text("<title>Evaluation</title>")
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "classify m.model grains/Betula --out",
        "features grains/Betula --model m.model --out",
        "train grains --mode transmitted --out",
        "explain m.model --out",
        "evaluate m.model grains --report",
        "cross-validate grains --mode transmitted --report",
    ],
)
def test_overwrite_keeps_inputs_and_other_kinds_of_file(command, workspace, run_cli):
    expected_files = read_files(workspace)
    targets = ["grains/Betula/a.tif", "notes.csv", "notes.html"]
    if not command.startswith("train"):
        targets += ["m.model", "grains/../m.model", "link.model", "hard.model"]
    for target in targets:
        assert "replace" in run_cli(*command.split(), target, "--overwrite", fails=True)
    assert read_files(workspace) == expected_files


@pytest.mark.parametrize(
    "command",
    [
        "classify m.model grains/Betula --out out.csv",
        "features grains/Betula --model m.model --out out.csv",
        "features grains/Betula --model m.model --out out.npz",
        "evaluate m.model grains --report out.html",
    ],
)
def test_overwrite_replaces_the_same_kind(command, workspace, run_cli):
    run_cli(*command.split())
    output_path = workspace / command.split()[-1]
    first_inode = output_path.stat().st_ino
    assert "--overwrite" in run_cli(*command.split(), fails=True)
    run_cli(*command.split(), "--overwrite")
    assert output_path.stat().st_ino != first_inode


def test_python_functions_replace_only_their_own_kind(workspace):
    model = gi.load_model("m.model")
    expected_files = read_files(workspace)
    with pytest.raises(gi.InputError, match="not a model"):
        gi.save_model(model, "grains/Betula/a.tif")
    with pytest.raises(gi.InputError, match="not an evaluation report"):
        gi.evaluate(model, "grains", report="m.model")
    assert read_files(workspace) == expected_files
    gi.save_model(model, "m.model")


def test_directory_that_holds_an_input_is_not_replaced(workspace):
    gi.analyze("grains/Betula", "result", model="m.model")
    (workspace / "link").symlink_to("result")
    (corrected_path,) = gi.correct_files("grains/Betula", "corrected", background=15)
    expected_files = read_files(workspace)
    with pytest.raises(gi.InputError, match="would replace the input"):
        gi.reclassify("m.model", "result", "link", overwrite=True)
    with pytest.raises(gi.InputError, match="would replace the input"):
        gi.correct_files("grains/Betula", "corrected", flat_field=corrected_path, overwrite=True)
    with hold_directory(workspace / "result"), pytest.raises(gi.InputError, match="is open in"):
        gi.analyze("grains/Betula", "result", model="m.model", overwrite=True)
    assert read_files(workspace) == expected_files


KILLED_WRITER = """
import os, pathlib, sys
from gpuinvariants.io.atomic import write_directory_atomically
pathlib.Path.replace = lambda *_: os._exit(9)  # the earlier output has just been moved aside
with write_directory_atomically(pathlib.Path(sys.argv[1]), True, lambda _: True) as directory:
    (directory / "new").touch()
"""


def test_next_writer_clears_a_killed_one_and_restores_its_earlier_output(tmp_path):
    (tmp_path / "first").mkdir()
    (tmp_path / "first/old").touch()
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path / "first"], check=False).returncode == 9
    assert not (tmp_path / "first").exists()

    with write_directory_atomically(tmp_path / "second", False, lambda _: True) as directory:
        remove_abandoned_output(tmp_path)  # a live writer's directory stays
        (directory / "new").touch()
    paths = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*")}
    assert paths == {"first", "first/old", "second", "second/new"}
