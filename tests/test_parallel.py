"""Threads and batches within one call."""

import threading

import cv2
import numpy as np
import pytest

import gpuinvariants as gi
from gpuinvariants.execution.library_threads import limit_library_threads
from gpuinvariants.parallel import map_in_parallel
from gpuinvariants.sampling import batches


@pytest.fixture(autouse=True)
def _use_three_threads():
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield
    cv2.setNumThreads(original_count)


def test_items_run_concurrently_and_keep_their_order():
    barrier = threading.Barrier(3, timeout=30)

    def square(value):
        barrier.wait()
        return value * value

    assert map_in_parallel(square, range(9)) == [value * value for value in range(9)]


def test_workers_and_small_arrays_use_the_calling_thread():
    def get_thread(_):
        return threading.get_ident()

    assert set(map_in_parallel(get_thread, range(50), array_size=100)) == {threading.get_ident()}
    with limit_library_threads():
        assert set(map_in_parallel(get_thread, range(50))) == {threading.get_ident()}


@pytest.mark.parametrize("fails_in_caller", [False, True])
def test_an_error_in_any_thread_reaches_the_caller(fails_in_caller):
    caller = threading.get_ident()
    barrier = threading.Barrier(3, timeout=30)

    def fail(_):
        barrier.wait()
        if (threading.get_ident() == caller) == fails_in_caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        map_in_parallel(fail, range(3))


def test_detection_is_independent_of_threads_and_batches(monkeypatch):
    volume, _ = gi.simulate_stack(4, grains=12, shape=(8, 1100, 1100))
    threaded = gi.outline(volume, gi.detect_spheres(volume, (5, 25), "transmitted"))
    with limit_library_threads():
        expected = gi.outline(volume, gi.detect_spheres(volume, (5, 25), "transmitted"))
    monkeypatch.setattr(batches, "_MAX_BATCH_SIZE", 5)
    batched = gi.outline(volume, gi.detect_spheres(volume, (5, 25), "transmitted"))
    assert len(expected) > 5
    for threaded_array, batched_array, expected_array in zip(
        threaded.arrays, batched.arrays, expected.arrays, strict=True
    ):
        np.testing.assert_array_equal(threaded_array, expected_array)
        np.testing.assert_allclose(batched_array, expected_array, atol=1e-3)
