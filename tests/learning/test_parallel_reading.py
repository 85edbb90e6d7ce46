"""Many crops are read in processes, with the results, warnings and errors of reading them in the caller."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import gpuinvariants as gi
from gpuinvariants.learning import parallel_reading
from tests.compare import compute_relative_error


def draw_disc(size):
    distances = np.hypot(*(np.indices((size, size + 3)) - size / 2))
    return np.uint8(
        120 + 60 * np.tanh(distances - size / 4) + np.random.default_rng(size).uniform(0, 20, distances.shape)
    )


@pytest.fixture
def crop_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel_reading, "_MIN_FILES_FOR_PROCESSES", 2)
    monkeypatch.setattr(parallel_reading, "_HEADERS_PER_JOB", 2)
    monkeypatch.chdir(tmp_path)  # differs from that of the processes of an earlier test
    for index, size in enumerate((40, 32, 40)):
        Image.fromarray(draw_disc(size)).save(tmp_path / f"{index}.png")
    return tmp_path


def test_processes_give_the_features_and_warnings_of_the_caller(crop_directory, backend, caplog):
    tifffile.imwrite(crop_directory / "3.tif", np.array([draw_disc(40)] * 2), imagej=True, metadata={"axes": "TYX"})
    expected, _, _ = gi.describe_files(".", backend="cpu", threads=1)
    caplog.clear()
    actual, _, _ = gi.describe_files(".", backend=backend.name, threads=2)
    assert compute_relative_error(actual, expected) < 1e-3
    assert caplog.text.count("3.tif holds 2 time points") == 1


@pytest.mark.parametrize("byte_count", [20, 200], ids=["header", "pixels"])
def test_a_truncated_file_is_named(byte_count, crop_directory, backend):
    path = crop_directory / "2.png"
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(gi.InputError, match=r"2\.png is damaged"):
        gi.describe_files(".", backend=backend.name, threads=2)


def test_launches_and_transfers_do_not_grow_with_a_batch(cuda, emulator, tmp_path):
    emulator.is_executing = False
    paths = [tmp_path / f"{index}.png" for index in range(50)]
    for index, path in enumerate(paths):
        Image.fromarray(draw_disc(20 + index)).save(path)
    counts = []
    for crop_count in (3, 3, 50):  # the first run also uploads the constants
        cuda.release_memory()
        cuda.seen_graph_keys.clear()
        emulator.counts.clear()
        gi.describe_files(paths[:crop_count], backend="cuda")
        counts.append(dict(emulator.counts))
    assert counts[1] == counts[2]
    assert counts[2]["synchronisations"] == 1
