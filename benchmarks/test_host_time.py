"""Host time on the CUDA path, without a GPU. The device executes nothing, and downloads return recorded results.

The clock is the process's CPU time, over all threads. It excludes reading pixels, uploads and the emulator's
arithmetic, and includes the fake CuPy's dispatch, which stands in for the real one's.
"""

import contextvars
import importlib
import itertools
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import gpuinvariants as gi
from conftest import REAL_GPU
from gpuinvariants.io import images
from gpuinvariants.io.crop_cutting import count_window_values, start_packing
from gpuinvariants.io.images import ImageFile
from gpuinvariants.learning import batching, dataset, extraction, regions
from gpuinvariants.learning.dataset import ParticleDataset
from gpuinvariants.pipeline import cutouts, fused_stages, tile_analysis
from gpuinvariants.pipeline.quality_metrics import start_quality_statistics
from gpuinvariants.workflows.result_directory import ParticleSpool
from tests.cuda_on_cpu import fake_cupy
from tests.cuda_on_cpu.device import device

pytestmark = pytest.mark.skipif(REAL_GPU, reason="needs the emulator")

MIN_STACK_COUNT = 60  # the report's pictures are complete by then
EXCLUDED_CATEGORIES = ("device", "reading")


class HostClock:
    """The process's CPU time, by category. That of a function excludes the categorized functions that it calls."""

    def __init__(self, monkeypatch):
        self._monkeypatch = monkeypatch
        self._durations = []
        self._category = contextvars.ContextVar("category", default="other")

    def categorize(self, category, owner, name, replacement=None):
        function = replacement or getattr(owner, name)

        def run_timed(*arguments, **options):
            outer_category = self._category.get()
            token = self._category.set(outer_category if outer_category in EXCLUDED_CATEGORIES else category)
            start = time.thread_time()
            try:
                return function(*arguments, **options)
            finally:
                self._durations.append((self._category.get(), outer_category, time.thread_time() - start))
                self._category.reset(token)

        self._monkeypatch.setattr(owner, name, run_timed)

    def measure_seconds(self, run, count):
        self._durations.clear()
        start = time.process_time()
        run(count)
        seconds = Counter(other=time.process_time() - start)
        for category, outer_category, duration in self._durations:
            seconds[category] += duration
            seconds[outer_category] -= duration
        return seconds

    def measure_median_seconds(self, run, counts, repeat_count=5):
        """As `measure_marginal_seconds`, for short runs, which one full garbage collection would double."""
        repeats = [self.measure_marginal_seconds(run, counts) for _ in range(repeat_count)]
        return sorted(repeats, key=lambda seconds: sum(seconds.values()))[repeat_count // 2]

    def measure_marginal_seconds(self, run, counts):
        """Return the seconds for each further item by category, from `run(count)` at two counts."""
        few, many = (self.measure_seconds(run, count) for count in counts)
        return {
            category: (many[category] - few[category]) / (counts[1] - counts[0])
            for category in many
            if category not in EXCLUDED_CATEGORIES and many[category]
        }


@pytest.fixture
def idle_backend(request, monkeypatch):
    """The CUDA backend, with kernels that do nothing."""
    backend = request.getfixturevalue("cuda")
    monkeypatch.setattr(device, "is_executing", False)
    yield backend
    backend.release_memory()


@pytest.fixture
def clock(idle_backend, monkeypatch):
    clock = HostClock(monkeypatch)
    clock.categorize("device", fake_cupy, "_run_capturable")
    clock.categorize("device", idle_backend.runtime, "upload", lambda array, blocking: wrap_as_device_array(array))
    clock.categorize("device", importlib.import_module("cupy"), "copyto", lambda target, source: None)
    clock.categorize("reading", ImageFile, "read")
    clock.categorize("reading", ParticleDataset, "load_example")
    clock.categorize("reading", ParticleDataset, "load_headers")
    clock.categorize("device", fake_cupy, "allocate_poisoned")
    clock.categorize("listing files", dataset, "find_image_files")
    clock.categorize("batching", extraction, "outline_batch")
    clock.categorize("launches", batching, "_locate_as_graph")
    clock.categorize("region statistics", regions, "measure_label_image")
    clock.categorize("launches", cutouts._Block, "cut_objects")
    clock.categorize("launches", gi.Misp3D, "describe")
    clock.categorize("headers", images, "open_sources")
    clock.categorize("graph and classifier", tile_analysis, "analyze_volume")
    clock.categorize("crops", fused_stages, "start_packing")
    clock.categorize("crops", fused_stages, "unpack_crops")
    clock.categorize("quality", tile_analysis, "start_quality_statistics")
    clock.categorize("quality", tile_analysis, "compute_quality_metrics")
    clock.categorize("writing", ParticleSpool, "add_tile")
    return clock


def wrap_as_device_array(array):
    return array if isinstance(array, fake_cupy.ndarray) else fake_cupy.ndarray(np.ascontiguousarray(array))


@pytest.fixture
def print_seconds(capsys, is_small_run):
    def print_seconds(workload, seconds):
        if is_small_run:
            return
        parts = ", ".join(f"{category} {1e3 * duration:.3f}" for category, duration in seconds.items())
        with capsys.disabled():
            print(f"\nHost time of {workload}: {1e3 * sum(seconds.values()):.3f} ms ({parts})")

    return print_seconds


def record_downloads(volume, model):
    """Return the particle count, and the arrays of each of a stack's downloads by their number, from the CPU."""
    padded = fused_stages.enqueue_stages(volume, model.radius, gi.Analysis().least_score, None, model.descriptor, 1)
    capacity = int(count_window_values(volume, padded.windows).sum())
    statistics = start_quality_statistics(volume, "transmitted")()
    downloads = [
        [padded.valid_counts, padded.table, padded.windows, *model.compute_scores(padded.features)],
        start_packing(volume, padded.windows, capacity)(),
        [np.r_[np.float32(statistics.levels), statistics.structure.ravel()], statistics.grid],
    ]
    return int(padded.valid_counts[-1]), {len(arrays): arrays for arrays in downloads}


def test_monitor_stack(idle_backend, clock, model, sample, is_small_run, print_seconds, tmp_path):
    path = min(sample.glob("*.tif"))
    volume = gi.read(path, backend="cpu")
    particle_count, downloads = record_downloads(volume, model)
    clock.categorize("device", idle_backend.runtime, "start_download", lambda arrays: lambda: downloads[len(arrays)])
    loaded_volume = replace(volume, data=volume.data.copy())
    clock.categorize("reading", tile_analysis, "read_into_pinned_memory", lambda volume, backend: loaded_volume)
    counts = (2, 3) if is_small_run else (MIN_STACK_COUNT, 160)
    links = [tmp_path / f"{index:03}.tif" for index in range(counts[1])]
    for link in links:
        link.hardlink_to(path)
    run_numbers = itertools.count()

    def analyze_stacks(count):
        output_directory = tmp_path / f"result_{next(run_numbers)}"
        result = gi.analyze(links[:count], output_directory, model=model, backend="cuda", keep_flagged=True)
        assert result.run["particles"] == count * particle_count > 0

    for _ in range(2):  # the second run captures the graph
        analyze_stacks(1)
    seconds = clock.measure_median_seconds(analyze_stacks, counts, 1 if is_small_run else 5)
    print_seconds(f"a monitor stack of {particle_count} particles", seconds)


def test_crop(idle_backend, clock, data_directory, is_small_run, print_seconds):
    files = sorted((data_directory / "crops/pollen13k").glob("*/*.*"))
    counts = (2, 4) if is_small_run else (1024, 2048)

    def describe_crops(count):
        # With more threads, processes would pad the batches, and the clock would miss that.
        features, _, _ = gi.describe_files(files[:count], backend="cuda", threads=1)
        assert len(features) == count

    describe_crops(counts[0])  # captures the graphs
    print_seconds("a crop", clock.measure_median_seconds(describe_crops, counts))


def test_nucleus(idle_backend, clock, is_small_run, print_seconds):
    """The nuclei of `test_volumes.py`, in rows of 20."""
    voxel_size = (2, 1, 1)
    is_inside = np.linalg.norm(np.moveaxis(np.indices((10, 22, 22)), 0, 3) * voxel_size - 10, axis=3) < 8.5
    counts = (20, 40) if is_small_run else (20, 1040)  # a batch has up to 1024
    labels = np.kron(np.arange(1, counts[1] + 1, dtype=np.uint16).reshape(1, -1, 20), is_inside)
    volume = gi.Volume(200 * (labels > 0).view(np.uint8), voxel_size)

    def describe_nuclei(count):
        rows = slice(count // 20 * is_inside.shape[1])
        image = replace(volume, data=volume.data[:, :, rows])
        assert len(gi.describe_labels(image, labels[:, rows], mode="confocal", backend="cuda")["label"]) == count

    for count in counts:  # uploads the constants
        describe_nuclei(count)
    print_seconds("a nucleus", clock.measure_median_seconds(describe_nuclei, counts, 3))
