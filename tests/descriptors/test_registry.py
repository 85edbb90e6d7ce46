"""A user's descriptor: registration, training, storage, worker processes and the command line."""

import copy
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.descriptors import registry
from tests.compare import read_csv_rows

TAXA = ("Poaceae", "Urtica")

PLUGIN_SOURCE = """
from dataclasses import dataclass

import numpy as np

import gpuinvariants as gi


@dataclass(frozen=True)
class OutlineSpectrum(gi.Descriptor):
    term_count: int = 3

    def describe(self, volume, particles):
        spectrum = np.fft.rfft(particles.border, norm="forward")
        return np.abs(spectrum[:, : self.term_count]).astype(np.float32)
"""


@dataclass(frozen=True)
class RelativeRadius(gi.Descriptor):
    """Has a setting and a learnt array."""

    supervised = True

    exponents: tuple[int, ...] = (1,)
    mean_radius: np.ndarray | None = field(default=None, compare=False)

    def fit(self, training_data):
        rows = np.arange(len(training_data.class_indices))
        (radii,) = training_data.map_rows(rows, lambda _, particles: (particles.radius,))
        return replace(self, mean_radius=radii.mean(keepdims=True)), None

    def describe(self, volume, particles):
        return ((particles.radius / self.mean_radius)[:, None] ** self.exponents).astype(np.float32)


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTRIES", copy.deepcopy(registry._REGISTRIES))


@pytest.fixture(scope="module")
def training_directory(grains, tmp_path_factory):
    directory = tmp_path_factory.mktemp("two_taxa")
    for taxon in TAXA:
        (directory / taxon).mkdir()
        for path in sorted((grains / taxon).iterdir())[:6]:
            (directory / taxon / path.name).symlink_to(path)
    return directory


@pytest.fixture(scope="module")
def custom_model(training_directory):
    return gi.train(training_directory, kind=RelativeRadius(exponents=(1, 2)), backend="cpu")


def run_python(*arguments, directory):
    """Run a new interpreter, which has no registrations, with `directory` on its path."""
    search_path = os.pathsep.join([str(directory), str(Path(gi.__file__).parent.parent)])
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": search_path}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_registered_descriptor_is_saved_loaded_and_analyzed(custom_model, sample, tmp_path):
    gi.register_descriptor("relative-radius", RelativeRadius)
    gi.save_model(custom_model, tmp_path / "custom.model")
    loaded = gi.load_model(tmp_path / "custom.model")
    assert loaded.descriptor == RelativeRadius(exponents=(1, 2))
    np.testing.assert_array_equal(loaded.descriptor.mean_radius, custom_model.descriptor.mean_radius)

    gi.analyze(sample / "stack_000.tif", tmp_path / "result", model=loaded, radius=(5, 25), backend="cpu")
    assert {row["best_label"] for row in read_csv_rows(tmp_path / "result/particles.csv")} == set(TAXA)


def test_unregistered_descriptor_is_refused_before_any_stack_is_described(custom_model, sample, tmp_path, monkeypatch):
    with pytest.raises(gi.InputError, match=r"RelativeRadius is not registered.*register_descriptor"):
        gi.save_model(custom_model, tmp_path / "custom.model")

    def fail_if_described(self, volume, particles):
        assert not len(particles), "a stack was analyzed"
        return np.zeros((0, 2), np.float32)

    monkeypatch.setattr(RelativeRadius, "describe", fail_if_described)
    with pytest.raises(gi.InputError, match="RelativeRadius is not registered"):
        gi.analyze(sample, tmp_path / "result", model=custom_model, backend="cpu")
    assert not list(tmp_path.iterdir())


def test_loading_an_unregistered_kind_names_the_remedy(custom_model, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_REGISTRIES", copy.deepcopy(registry._REGISTRIES))
        gi.register_descriptor("relative-radius", RelativeRadius)
        gi.save_model(custom_model, tmp_path / "custom.model")
    with pytest.raises(gi.InputError, match=r"'relative-radius' is not registered.*register_descriptor"):
        gi.load_model(tmp_path / "custom.model")


def test_descriptor_defined_in_a_script_runs_in_worker_processes(training_directory, tmp_path):
    script = PLUGIN_SOURCE + textwrap.dedent("""
        import os, pathlib, sys

        from gpuinvariants.io.image_writer import write_tiff


        @dataclass(frozen=True)
        class ProcessRecorder(OutlineSpectrum):
            def describe(self, volume, particles):
                pathlib.Path(f"process-{os.getpid()}").touch()
                return super().describe(volume, particles)


        gi.register_descriptor("recorder", ProcessRecorder)
        gi.save_model(gi.train(sys.argv[1], kind="recorder", mode="transmitted", backend="cpu"), "custom.model")
        os.mkdir("sample")
        for index in range(16):
            write_tiff(pathlib.Path(f"sample/{index}.tif"), gi.simulate_grain("Urtica", index))
        gi.analyze("sample", "result", model="custom.model", backend="cpu", threads=2)
    """)
    (tmp_path / "script.py").write_text(script)
    run_python("script.py", training_directory, directory=tmp_path)
    assert len(list(tmp_path.glob("process-*"))) > 1
    assert {row["best_label"] for row in read_csv_rows(tmp_path / "result/particles.csv")} == {"Urtica"}


def test_entry_point_is_a_kind_on_the_command_line(training_directory, sample, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE)
    metadata_directory = tmp_path / "plugin-1.0.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[gpuinvariants.descriptors]\nspectrum = plugin:OutlineSpectrum\n"
    )

    def run_command(*arguments):
        return run_python("-m", "gpuinvariants", *arguments, "--backend", "cpu", directory=tmp_path)

    run_command("train", training_directory, "--kind", "spectrum", "--mode", "transmitted", "--out", "custom.model")
    run_command("analyze", sample / "stack_000.tif", "--model", "custom.model", "--radius", "5,25", "--out", "result")
    assert {row["best_label"] for row in read_csv_rows(tmp_path / "result/particles.csv")} == set(TAXA)


def test_listing_kinds_does_not_import_numpy(tmp_path):
    code = "import sys, gpuinvariants.descriptors.registry as r; print(r.list_kinds()[0], 'numpy' in sys.modules)"
    assert run_python("-c", code, directory=tmp_path).split() == ["misp", "False"]


def make_descriptor_class(*fields):
    return make_dataclass("Custom", fields, bases=(gi.Descriptor,), frozen=True)


@pytest.mark.parametrize(
    ("name", "cls", "message"),
    [
        ("misp", RelativeRadius, "already registered"),
        ("", RelativeRadius, "non-empty"),
        ("custom", RelativeRadius(), "subclass of gpuinvariants.Descriptor"),
        ("custom", type("Undecorated", (gi.Descriptor,), {}), "@dataclass"),
        ("custom", make_descriptor_class(("bins", int)), "bins needs a default"),
        ("custom", make_descriptor_class(("kind", str, "a")), "field 'kind'"),
    ],
)
def test_invalid_registration_is_refused(name, cls, message):
    with pytest.raises(gi.InputError, match=message):
        gi.register_descriptor(name, cls)


def test_kind_of_the_other_mode_is_refused():
    with pytest.raises(gi.InputError, match="'saco' does not apply to mode"):
        registry.create_descriptor("saco", "confocal")
