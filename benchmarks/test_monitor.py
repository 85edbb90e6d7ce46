"""Monitor stacks, read from their files, beside OpenCV's circle detector."""

import functools
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile

import gpuinvariants as gi
from benchmarks.references import Baseline, make_read_baseline
from gpuinvariants.backend import choose_backend
from gpuinvariants.execution.workers import map_in_processes, map_in_threads
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from tests.compare import read_csv_rows
from tests.correct import faults

BATCH_DETECTION = "Detection, a monitor stack of many"
SINGLE_DETECTION = "Detection, one call at a time"
ANALYZE = "`analyze` with a model, a monitor stack (the peer only detects)"
ANALYZE_FLAT_FIELD = "The same with `--flat-field`"
SINGLE_PINNED = "From pinned memory to labels, one monitor stack at a time"
BATCH_PINNED = "From pinned memory to labels, a monitor stack of many"
HOUR = "`analyze` with a model, an hour of 225 stacks"
CROWDED = "`analyze` with a model, a crowded stack of 150 particles"

PIXEL_SIZE = 0.3225
DISTINCT_STACK_COUNT = 8
MIN_RECALL = 0.97
MAX_COUNT_DIFFERENCE = 0.01  # rounding can move one of a hundred scores across the threshold
HOUGH_DOWNSCALE = 4


def detect_with_opencv(path):
    """Return the (n, 2) centres in micrometres of the Hough circles in all downscaled layers."""
    centres = [np.empty((0, 2))]
    scale = 1 / HOUGH_DOWNSCALE
    for layer in tifffile.memmap(path, mode="r"):
        image = cv2.resize(layer, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        circles = cv2.HoughCircles(
            image, cv2.HOUGH_GRADIENT, dp=1, minDist=8, param1=100, param2=20, minRadius=4, maxRadius=19
        )
        if circles is not None:
            centres.append(circles[0, :, 1::-1])
    return np.concatenate(centres) * HOUGH_DOWNSCALE * PIXEL_SIZE


def detect_centres(path, backend):
    particles = gi.detect_spheres(gi.read(path, backend=backend), (5, 25), "transmitted")
    (centres,) = gi.to_host(particles.centres)
    return centres[:, 1:]


def compute_recall(sample, centres_by_stack):
    """Return the fraction of the true grains that have a detected centre within half their radius."""
    is_detected = []
    for grain in read_csv_rows(sample / "truth.csv"):
        if grain["taxon"] != "dust":
            offsets = centres_by_stack[int(grain["stack"][-3:])] - (float(grain["y_um"]), float(grain["x_um"]))
            is_detected.append((np.hypot(*offsets.T) < 0.5 * float(grain["radius_um"])).any())
    return np.mean(is_detected)


@pytest.fixture(scope="module")
def stack_paths(sample, is_small_run):
    """Several links to each stack, because a sample has far more stacks than its report shows."""
    directory = sample.with_name("links")
    directory.mkdir()
    for repetition in range(1 if is_small_run else 8):
        for path in sample.glob("*.tif"):
            (directory / f"{repetition}_{path.name}").hardlink_to(path)
    return sorted(directory.iterdir())


@pytest.mark.parametrize("workload", [BATCH_DETECTION, SINGLE_DETECTION, ANALYZE], ids=["detection", "one", "analyze"])
def test_opencv(workload, time_workload, sample, stack_paths):
    paths = stack_paths[:DISTINCT_STACK_COUNT]

    def detect_all():
        return [detect_with_opencv(path) for path in paths]

    recall = compute_recall(sample, detect_all())
    time_workload(
        workload, detect_all, lambda _: recall > 0.5, peer="OpenCV `HoughCircles`", each=len(paths), found=recall
    )


@pytest.mark.parametrize("workload", [BATCH_DETECTION, SINGLE_DETECTION], ids=["detection", "one"])
def test_detection(workload, backend, time_workload, sample, stack_paths):
    detect = functools.partial(detect_centres, backend=backend.name)
    paths = stack_paths[:DISTINCT_STACK_COUNT] if workload == SINGLE_DETECTION else stack_paths

    def detect_all():
        if workload == SINGLE_DETECTION:
            return [detect(path) for path in paths]
        if backend.name == "cpu":
            return list(map_in_processes(detect, paths))
        return list(map_in_threads(detect, paths, backend))

    recall = compute_recall(sample, detect_all())
    time_workload(workload, detect_all, lambda _: recall >= MIN_RECALL, each=len(paths), rounds=3, found=recall)


@pytest.mark.parametrize("workload", [ANALYZE, ANALYZE_FLAT_FIELD], ids=["plain", "flat field"])
def test_analyze(workload, backend, time_workload, sample, stack_paths, model, tmp_path):
    flat_field = None
    if workload == ANALYZE_FLAT_FIELD:
        layer_shape = gi.image_info(stack_paths[0])["shape"][1:]
        flat_field = gi.FlatField.from_blank(faults.simulate_blank(np.ones(layer_shape), 0))

    def analyze_stacks():
        return gi.analyze(
            stack_paths, tmp_path / "out", model=model, backend=backend.name, flat_field=flat_field, overwrite=True
        )

    def check_recall(result):
        rows = read_csv_rows(result.folder / "particles.csv")
        centres_by_stack = [
            np.array([(row["y_um"], row["x_um"]) for row in rows if row["stack"] == path.stem], float).reshape(-1, 2)
            for path in stack_paths[:DISTINCT_STACK_COUNT]
        ]
        return compute_recall(sample, centres_by_stack) >= MIN_RECALL

    reference = make_parallel_read_baseline(stack_paths)
    time_workload(workload, analyze_stacks, check_recall, reference=reference, each=len(stack_paths), rounds=3)


@pytest.fixture
def pinned_volumes(cuda, stack_paths):
    import cupyx

    volumes = []
    for path in stack_paths[:DISTINCT_STACK_COUNT]:
        volume = gi.read(path, backend="cpu")
        pinned_data = cupyx.empty_pinned(volume.data.shape, volume.data.dtype)
        pinned_data[:] = volume.data
        volumes.append(replace(volume, data=pinned_data))
    return volumes


@pytest.mark.parametrize("workload", [SINGLE_PINNED, BATCH_PINNED], ids=["one", "many"])
def test_from_pinned_memory_to_labels(workload, cuda, time_workload, pinned_volumes, model, is_small_run):
    analysis = gi.Analysis(model)
    volumes = pinned_volumes * (1 if is_small_run else 16)

    def predict_labels(volume, backend=cuda):
        return analyze_volume(volume.to(backend), analysis, model.radius).prediction.best_label.tolist()

    def predict_all():
        if workload == SINGLE_PINNED:
            return [predict_labels(volume) for volume in volumes]
        return list(map_in_threads(predict_labels, volumes, cuda, threads=3))

    def upload_all():
        for volume in volumes:
            cuda.transfer_array_blocking(volume.data)

    expected = [predict_labels(volume, "cpu") for volume in pinned_volumes]
    time_workload(
        workload,
        predict_all,
        lambda actual: actual[-len(expected) :] == expected,
        reference=Baseline("the upload", upload_all),
        each=len(volumes),
    )


def make_parallel_read_baseline(paths):
    thread_state = threading.local()

    def read_file(path):
        if not hasattr(thread_state, "buffer"):
            thread_state.buffer = np.empty(path.stat().st_size, np.uint8)
        with path.open("rb", buffering=0) as file:
            assert file.readinto(thread_state.buffer) == len(thread_state.buffer)

    return Baseline("reading the files", lambda: list(map_in_threads(read_file, paths, choose_backend("cpu"))))


def time_sample(time_workload, workload, paths, model, backend, directory, each=1):
    """Time `analyze` on links that cycle through a few stacks. The CPU backend uses all cores."""
    distinct_count = len({path.stat().st_ino for path in paths})

    def count_particles(stack_paths, backend_name):
        result = gi.analyze(
            stack_paths, directory, model=model, backend=backend_name, keep_flagged=True, overwrite=True
        )
        return [stack["particles"] for stack in result.run["inputs"]]

    expected = np.resize(count_particles(paths[:distinct_count], "cpu"), len(paths))
    time_workload(
        workload,
        lambda: count_particles(paths, backend.name),
        lambda actual: np.allclose(actual, expected, rtol=MAX_COUNT_DIFFERENCE, atol=0),
        reference=make_parallel_read_baseline(paths),
        each=each,
        rounds=3 if backend.name == "cuda" else 1,
    )


def test_an_hour(backend, time_workload, hour, model, tmp_path):
    time_sample(time_workload, HOUR, hour, model, backend, tmp_path / "out")


@pytest.fixture(scope="module")
def crowded_paths(sample, is_small_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("crowded")
    source = min(sample.glob("*.tif"))
    if not is_small_run:
        source = directory / "source.tif"
        write_tiff(source, gi.simulate_stack(2027, grains=70, dust_particles=80)[0])
    links = [directory / f"{index:03}.tif" for index in range(1 if is_small_run else 8 * cv2.getNumberOfCPUs())]
    for link in links:
        link.hardlink_to(source)
    return links


def test_crowded_stacks(backend, time_workload, crowded_paths, model, tmp_path):
    time_sample(time_workload, CROWDED, crowded_paths, model, backend, tmp_path / "out", each=len(crowded_paths))


@pytest.mark.parametrize("factor", [1, 10])
@pytest.mark.parametrize("scaled_quantity", ["particles", "voxels"])
def test_scaling(scaled_quantity, factor, time_workload, model, is_small_run, tmp_path):
    shape = (12, 200, 200) if is_small_run else (30, 900, 900)
    grain_count = 6 * (factor if scaled_quantity == "particles" else 1)
    copy_count = factor if scaled_quantity == "voxels" else 1
    volume, truth = gi.simulate_stack(3, grains=grain_count, dust_particles=0, shape=shape)
    path = tmp_path / "stack.tif"
    write_tiff(path, gi.Volume(np.tile(volume.grey, (1, 1, copy_count)), volume.voxel_size))

    def count_particles():
        return gi.analyze(path, tmp_path / "out", model=model, backend="cpu", overwrite=True).run["particles"]

    min_count = 0.9 * copy_count * len(truth.radii)
    workload = f"`analyze`, one stack, {factor} × the {scaled_quantity}"
    time_workload(
        workload,
        count_particles,
        lambda particle_count: particle_count >= min_count,
        reference=make_read_baseline(path),
        rounds=3,
    )
