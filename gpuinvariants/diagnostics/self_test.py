"""A known-answer test of the CUDA graph path, run once for each version, device and driver."""

import contextlib
import hashlib
import logging
import os
import threading
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpuinvariants.backend import Backend
from gpuinvariants.classify.settings import Training
from gpuinvariants.classify.training import fit_classifier
from gpuinvariants.descriptors.misp import Misp
from gpuinvariants.errors import BackendError
from gpuinvariants.io.crops import get_window_slices
from gpuinvariants.model import Model
from gpuinvariants.pipeline.results import VolumeResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from gpuinvariants.simulate.brightfield import simulate_stack
from gpuinvariants.volume import Volume

log = logging.getLogger(__name__)

_RADIUS = (6.0, 20.0)
_MAX_LENGTH_ERROR_UM = 0.01
_MAX_DECISION_ERROR = 0.01
# Rounding can break a tie between two outlines either way, so one particle's error may be larger by this factor.
_TIE_ERROR_FACTOR = 50

_lock = threading.RLock()
_running_backends: set[Backend] = set()


def _get_record_path(backend: Backend) -> Path:
    """The file whose existence records a pass. It lies in CuPy's cache, with the kernels that it vouches for."""
    configuration = f"{version('gpuinvariants')} {backend.runtime.describe_device()}"
    cache_directory = Path(os.environ.get("CUPY_CACHE_DIR", "~/.cupy/kernel_cache")).expanduser()
    return cache_directory / f"gpuinvariants-self-test-{hashlib.sha256(configuration.encode()).hexdigest()[:16]}"


def _train_model(stack: Volume) -> Model:
    """Train a model that separates the stack's smaller particles from its larger ones, on the CPU."""
    particles = analyze_volume(stack, Analysis(mode="transmitted"), _RADIUS).particles
    descriptor = Misp(colour=False)
    features = descriptor.describe(stack, particles)
    labels = np.where(particles.radius < np.median(particles.radius), "small", "large")
    blocks = descriptor.blocks(features.shape[1])
    classifier = fit_classifier(features, labels, blocks=blocks, settings=Training(width=0.3, cost=10))
    return Model(descriptor, classifier, "transmitted", _RADIUS, in_pixels=False)


def _describe_mismatch(actual: VolumeResult, expected: VolumeResult) -> str | None:
    if actual.prediction is None or expected.prediction is None or len(actual.particles) != len(expected.particles):
        return f"it found {len(actual.particles)} particles instead of {len(expected.particles)}"
    comparisons = {
        "centres": (actual.particles.centres - expected.particles.centres, _MAX_LENGTH_ERROR_UM),
        "borders": (actual.particles.border - expected.particles.border, _MAX_LENGTH_ERROR_UM),
        "decision values": (actual.prediction.decisions - expected.prediction.decisions, _MAX_DECISION_ERROR),
    }
    for name, (difference, tolerance) in comparisons.items():
        *_, second_error, max_error = np.sort(np.abs(difference).max(axis=1))  # NaN sorts last
        if not (second_error <= tolerance and max_error <= _TIE_ERROR_FACTOR * tolerance):
            return f"its {name} differ by {max_error:.3g}"
    return None


def _describe_wrong_crop(actual: VolumeResult, volume: Volume) -> str | None:
    """Compare each decoded crop with the host's pixels at the position that the crop states."""
    assert actual.crops is not None
    for centre, crop in zip(actual.particles.centres, actual.crops, strict=True):
        window = np.r_[np.rint((centre - crop.centre) / volume.spacing), crop.shape[1:]].astype(int)
        try:
            pixels = crop.decode_volume().data
        except (RuntimeError, ValueError) as error:
            return f"a crop does not decode ({error})"
        if not np.array_equal(pixels, volume.data[:, *get_window_slices(window)]):
            return "a crop has other pixels than its stack"
    return None


def run_self_test(backend: Backend) -> None:
    """Raise `BackendError` unless a direct run, a graph capture and a replay each agree with the CPU."""
    stack, _ = simulate_stack(4, grains=5, dust_particles=0, shape=(16, 300, 340))
    mirrored_stack = replace(stack, data=stack.data[..., ::-1])
    analysis = Analysis(_train_model(stack))
    # The replay gets other pixels than the capture, so that stale outputs cannot pass.
    for volume in (stack, mirrored_stack, stack):
        expected = analyze_volume(volume, analysis, _RADIUS)
        actual = analyze_volume(volume.to(backend), analysis, _RADIUS, with_crops=True)
        if mismatch := _describe_mismatch(actual, expected) or _describe_wrong_crop(actual, volume):
            raise BackendError(
                f"The GPU ({backend.runtime.describe_device()}) failed its self-test against the CPU: {mismatch}. "
                'Set backend="cpu" (--backend cpu), and check the driver and CuPy.'
            )


def verify_device(backend: Backend) -> None:
    """Run the self-test unless this configuration has passed it. Other threads wait for the outcome."""
    with _lock:
        if backend.passed_self_test.is_set() or backend in _running_backends:  # the test itself uses the backend
            return
        record_path = _get_record_path(backend)
        if not record_path.exists():
            log.info("Testing this GPU against the CPU, once.")
            _running_backends.add(backend)
            try:
                run_self_test(backend)
            finally:
                _running_backends.remove(backend)
            with contextlib.suppress(OSError):  # with a read-only cache, each process runs the test
                record_path.parent.mkdir(parents=True, exist_ok=True)
                record_path.touch()
        backend.passed_self_test.set()
