"""The current CUDA device, and each thread's stream on it."""

import functools
import itertools
import threading
from typing import Any

import cupy as cp

_STREAM_COUNT = 16
_stream_indices = itertools.cycle(range(_STREAM_COUNT))
_thread_state = threading.local()


def count_devices() -> int:
    """Return the number of visible GPUs, without creating a context on any."""
    return int(cp.cuda.runtime.getDeviceCount())


def get_device_id() -> int:
    """Return the calling thread's current device."""
    return int(cp.cuda.runtime.getDevice())


def describe_device() -> str:
    """Return the current device's name, and the versions of the driver and CuPy."""
    name = cp.cuda.runtime.getDeviceProperties(get_device_id())["name"].decode()
    return f"{name}, CUDA driver {cp.cuda.runtime.driverGetVersion()}, CuPy {cp.__version__}"


@functools.cache
def _get_stream(device_id: int, index: int) -> Any:
    return cp.cuda.Stream(non_blocking=True)


def bind_thread(device_id: int) -> None:
    """Give this thread a stream on the device, once, so that its uploads overlap with other threads' kernels.

    The streams are reused in rotation, because CuPy's pool reuses a block only on the stream that allocated it.
    """
    if getattr(_thread_state, "device_id", None) != device_id:
        cp.cuda.runtime.setDevice(device_id)
        _get_stream(device_id, next(_stream_indices)).use()
        _thread_state.device_id = device_id


def free_unused_memory() -> None:
    """Return the unused blocks of CuPy's device and pinned pools to the driver."""
    cp.get_default_memory_pool().free_all_blocks()
    cp.get_default_pinned_memory_pool().free_all_blocks()
