"""The thread pools of OpenCV, BLAS and OpenMP, which belong to the whole process."""

import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import cv2
from threadpoolctl import ThreadpoolController


@functools.lru_cache(maxsize=1)
def _find_libraries(module_count: int) -> ThreadpoolController:
    """Searching the process takes milliseconds, so it is repeated only after an import, which may load a library."""
    return ThreadpoolController()


class _SharedThreadLimit:
    """A reference-counted limit. The last of several concurrent users restores the original thread counts."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._restore_stack = ExitStack()

    def acquire(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
                self._restore_stack.enter_context(_find_libraries(len(sys.modules)).limit(limits=1))
                cv2.setNumThreads(1)
            self._reference_count += 1

    def release(self) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._restore_stack.close()


_thread_limit = _SharedThreadLimit()


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Run the libraries single-threaded inside the block.

    Their threads would compete with the workers, and the last bits of a result would depend on the thread count.
    """
    _thread_limit.acquire()
    try:
        yield
    finally:
        _thread_limit.release()
