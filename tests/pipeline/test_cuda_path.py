"""The pipeline on the CUDA backend: its transfers, its launches, and its agreement with the CPU."""

import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.backend import get_cuda_error
from gpuinvariants.detect import circle_votes
from gpuinvariants.detect.overlap import get_final_count
from gpuinvariants.io.crop_cutting import cut_encoded_crops
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.io.images import open_image
from gpuinvariants.io.pinned_reading import read_into_pinned_memory
from gpuinvariants.pipeline import fused_stages
from gpuinvariants.pipeline.quality_metrics import start_quality_statistics
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from tests.compare import compute_relative_error, read_csv_rows


def test_one_upload_and_one_synchronization_per_stack(small_stack, model_file, cuda, emulator, tmp_path):
    write_tiff(tmp_path / "a.tif", small_stack)
    write_tiff(tmp_path / "b.tif", gi.Volume(small_stack.grey[:, ::-1], small_stack.voxel_size))
    model = gi.load_model(model_file)
    gi.analyze(tmp_path / "a.tif", tmp_path / "first", model=model, backend="cuda")  # uploads the model and the tables
    emulator.counts.clear()
    result = gi.analyze(tmp_path / "b.tif", tmp_path / "second", model=model, backend="cuda")
    assert result.run["backend"] == "cuda"
    assert emulator.counts["uploads"] == 1
    assert emulator.counts["synchronisations"] == 1
    assert emulator.counts["pinned releases"] == 1
    assert result.run["particles"] >= 3


def test_launch_count_is_independent_of_the_particle_count(small_stack, model_file, cuda, emulator):
    analysis = gi.Analysis(gi.load_model(model_file))
    doubled_stack = gi.Volume(np.tile(small_stack.grey, (1, 1, 2)), small_stack.voxel_size)
    launch_counts = {}
    for volume in (small_stack, small_stack, doubled_stack):  # the first run also builds the constants
        cuda.release_memory()
        cuda.seen_graph_keys.clear()
        emulator.counts.clear()
        particles, *_ = analyze_volume(volume.to(cuda), analysis, (6, 20))
        launch_counts[len(particles)] = emulator.counts["launches"]
    assert len(launch_counts) == 2
    assert len(set(launch_counts.values())) == 1


def draw_discs(grain_count):
    y, x = np.indices((192, 192)) % 16 - 7.5
    discs = np.kron(np.arange(144).reshape(12, 12) < grain_count, np.ones((16, 16))) * (1 - np.tanh(np.hypot(y, x) - 5))
    return gi.Volume(np.random.default_rng(0).normal(200 - 60 * discs, 0.5), in_pixels=True)


@pytest.mark.parametrize(("grain_count", "factors"), [(0, (1,)), (4, (1,)), (49, (1, 4)), (49, (1,))])
def test_empty_and_overflowing_stacks_match_the_cpu(grain_count, factors, cuda, monkeypatch):
    monkeypatch.setattr(fused_stages, "_CAPACITY_FACTORS", factors)
    volume = draw_discs(grain_count)
    expected, *_ = analyze_volume(volume, gi.Analysis(), (4, 7))
    timer = StageTimer()
    actual, *_ = analyze_volume(volume.to(cuda), gi.Analysis(), (4, 7), timer)
    assert len(actual) == len(expected) == grain_count
    # Beyond the fused stages' last capacity, they run separately.
    assert ("outline" in timer.seconds) == (grain_count > 32 * factors[-1])
    distances = np.abs(actual.centres[:, None] - expected.centres).max(axis=2, initial=0)
    assert (distances.min(axis=1, initial=np.inf) < 0.05).all()


@pytest.mark.parametrize("grain_count", [0, 20, 33, 49, 144])
def test_crowded_stacks_fit_their_first_capacity(grain_count):
    volume = draw_discs(grain_count)
    factor = fused_stages.list_capacity_factors(volume, (4, 7))[0]
    padded = fused_stages.enqueue_stages(volume, (4, 7), 0.55, None, None, factor)
    assert get_final_count(padded.valid_counts.tolist(), padded.capacities) == grain_count
    assert factor == 1 or grain_count > 0


@pytest.mark.parametrize("capacity", [2**26, 500], ids=["fused", "overflow"])
def test_crops_and_measurements_match_the_cpu(capacity, cuda, monkeypatch):
    monkeypatch.setattr(fused_stages, "_MAX_CROP_CAPACITY", capacity)
    volume = draw_discs(4)
    result = analyze_volume(volume.to(cuda), gi.Analysis(), (4, 7), with_crops=True)
    assert len(result.crops) == 4
    for actual, expected in zip(result.crops, cut_encoded_crops(volume, result.particles), strict=True):
        np.testing.assert_array_equal(actual.decode_volume().data, expected.decode_volume().data)
        assert actual.checksum == expected.checksum
    expected_measurements = gi.measure(result.particles)
    assert list(result.measurements) == list(expected_measurements)
    for name, expected in expected_measurements.items():
        np.testing.assert_allclose(result.measurements[name], expected, rtol=1e-4)


@pytest.mark.parametrize("layer_count", [1, 9])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_pixel_statistics_match_the_cpu(layer_count, channel_count, small_stack, cuda):
    for step in (1, -1, 1):  # a direct run, a capture and a replay
        pixels = np.repeat(small_stack.data[:, :layer_count, ::step], channel_count, axis=0)
        volume = gi.Volume(pixels, rgb=channel_count == 3)
        expected = start_quality_statistics(volume, "transmitted")()
        actual = start_quality_statistics(volume.to(cuda), "transmitted")()
        np.testing.assert_allclose(actual.levels, expected.levels, rtol=1e-5)
        np.testing.assert_array_equal(actual.grid, expected.grid)
        assert np.count_nonzero(np.abs(actual.structure - expected.structure) > 1e-5) <= 5  # one point at a threshold
        assert expected.structure.any() == (layer_count > 1)


@pytest.mark.parametrize("window", [np.s_[:, :, :], np.s_[2:5, :, :], np.s_[3:4, 5:9, :], np.s_[:, :, 3:9]])
def test_pinned_reading_gives_the_pixels_of_the_window(window, cuda, tmp_path):
    pixels = np.random.default_rng(0).integers(2**16, size=(6, 20, 30), dtype=np.uint16)
    write_tiff(tmp_path / "a.tif", gi.Volume(pixels, (1, 1, 1)))
    with open_image([tmp_path / "a.tif"], gi.Reading()) as image:
        mapped_volume = image.read(window)
        volume = read_into_pinned_memory(mapped_volume, cuda)
    np.testing.assert_array_equal(volume.data[0], pixels[window])
    assert (volume is not mapped_volume) == pixels[window].flags.c_contiguous


def test_both_backends_give_the_same_result(small_stack, model_file, cuda, tmp_path, run_cli):
    write_tiff(tmp_path / "a.tif", small_stack)
    tables = []
    for backend in ("cpu", "cuda"):
        run_cli("analyze", tmp_path / "a.tif", "--model", model_file, "--backend", backend, "--out", tmp_path / backend)
        tables.append(read_csv_rows(tmp_path / backend / "particles.csv"))
    assert [row["label"] for row in tables[0]] == [row["label"] for row in tables[1]]
    columns = ("z_um", "y_um", "x_um", "radius_um")
    geometries = [np.array([[row[name] for name in columns] for row in table], float) for table in tables]
    assert compute_relative_error(*geometries) < 1e-4
    stdout = run_cli("validate", tmp_path / "a.tif", "--model", model_file)
    assert all(word in stdout for word in ("detect", "outline", "describe", "classify", "agree"))


def test_validate_detects_a_faulty_kernel(small_stack, cuda, tmp_path, monkeypatch):
    write_tiff(tmp_path / "a.tif", small_stack)
    original = cuda.ops.compute_fourier_magnitudes
    monkeypatch.setattr(cuda.ops, "compute_fourier_magnitudes", lambda *arguments: original(*arguments) * 1.1)
    assert not gi.validate(tmp_path / "a.tif", radius=(6, 20), mode="transmitted").passed


def test_crop_features_match_on_both_backends(data_directory, cuda):
    files = sorted((data_directory / "crops/polen23e/mimosa_distans").iterdir())[:3]
    actual, _, _ = gi.describe_files(files, backend="cuda")
    expected, _, _ = gi.describe_files(files, backend="cpu")
    assert compute_relative_error(actual, expected) < 1e-3


def test_monitor_sized_stack_stays_within_launch_limits(model_file, cuda, emulator):
    emulator.is_executing = False
    emulator.launched_kernels.clear()
    volume = gi.Volume(np.zeros((70, 1040, 1392), np.uint8), (1.5, 0.3225, 0.3225)).to(cuda)
    assert len(circle_votes.propose_circles(volume, (5, 25), None)) > 3000
    particles = gi.Particles.from_circles(cuda.xp.ones((60, 3)), cuda.xp.ones(60))
    for kind in ("misp", "misp-thesis"):
        gi.describe(volume, particles, kind)
    assert {"cast_votes", "rank_peaks", "project_profile"} <= emulator.launched_kernels


def test_cuda_without_a_gpu_is_an_error(emulator, sample, tmp_path, run_cli):
    emulator.is_present = False
    get_cuda_error.cache_clear()
    assert "driver" in run_cli("analyze", sample, "--backend", "cuda", "--out", tmp_path / "out", fails=True)
    assert "backend: cpu" in run_cli("info")
    with pytest.raises(gi.BackendError):
        gi.read(sample / "stack_000.tif", backend="cuda")
    emulator.is_present = True
