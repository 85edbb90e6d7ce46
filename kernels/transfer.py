"""Copies between host and device, through pinned memory and on the calling thread's stream."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy as cp
import cupyx

from gpuinvariants.types import Array


def upload(array: Array, *, blocking: bool) -> Array:
    """Copy `array` to the device. Unless `blocking`, the copy is asynchronous and `array` must not be modified."""
    # CuPy copies through a pinned buffer from its pool, and holds that buffer until the transfer has ended.
    device_array: Array = cp.asarray(array, order="C", blocking=blocking)
    return device_array


class _Download:
    """Copies that are queued on a stream. Calling it waits for them, and returns their pinned buffers."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._stream = cp.cuda.get_current_stream()
        self._buffers = [cupyx.empty_pinned(array.shape, array.dtype) for array in arrays]
        for array, buffer in zip(arrays, self._buffers, strict=True):
            contiguous_array: Any = array if array.flags.c_contiguous else cp.ascontiguousarray(array)
            contiguous_array.get(out=buffer, blocking=False)

    def __call__(self) -> list[Array]:
        if not self._stream.done:
            self._stream.synchronize()
        buffers, self._buffers = self._buffers, []
        return buffers

    def __del__(self) -> None:
        if self._buffers:  # after an error, the pool must not reuse them while the copies are pending
            self()


def start_download(arrays: Sequence[Array]) -> Callable[[], list[Array]]:
    """Queue a copy of each array. The result waits for the stream, unless it is idle, and returns them, once."""
    return _Download(arrays)
