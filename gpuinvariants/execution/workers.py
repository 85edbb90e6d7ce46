"""Ordered maps over local threads or processes, with a bounded number of pending jobs."""

import atexit
import ctypes
import functools
import gc
import os
import pickle
import platform
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import cv2

from gpuinvariants.backend import Backend
from gpuinvariants.errors import InputError
from gpuinvariants.execution.library_threads import limit_library_threads

_MAX_DEFAULT_THREADS = 8
_MAX_DEFAULT_PROCESSES = 32
_IDLE_PROCESS_TIMEOUT_SECONDS = 30
_PARENT_POLL_INTERVAL_SECONDS = 1
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# Parameter numbers of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_THRESHOLD_BYTES = 2**28
_MMAP_THRESHOLD_BYTES = 2**25


def get_worker_count(threads: int | None, max_default: int = _MAX_DEFAULT_THREADS) -> int:
    """Return `threads`, or by default the number of cores, up to `max_default`."""
    if threads is None:
        return min(cv2.getNumberOfCPUs(), max_default)
    if threads < 1:
        raise InputError(f"threads (--threads) must be at least 1, not {threads}.")
    return threads


def iterate_results[Result](futures: Iterable[Future[Result]], get_max_pending: Callable[[], int]) -> Generator[Result]:
    """Yield the results in order. `futures` is consumed lazily, at most `get_max_pending()` ahead of the caller."""
    pending: deque[Future[Result]] = deque()
    try:
        for future in futures:
            pending.append(future)
            if len(pending) > get_max_pending():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_in_threads[Job, Result](
    task: Callable[[Job], Result], jobs: Iterable[Job], backend: Backend, threads: int | None = None
) -> Generator[Result]:
    """Map `task` over `jobs` in threads. Each has its own CUDA stream, so reading, uploads and kernels overlap."""
    thread_count = get_worker_count(threads)
    # With further jobs queued, the threads keep feeding a GPU while the caller writes a result.
    max_pending = thread_count if backend.name == "cpu" else 2 * thread_count
    with limit_library_threads(), ThreadPoolExecutor(thread_count, initializer=backend.bind_thread) as pool:
        yield from iterate_results((pool.submit(task, job) for job in jobs), lambda: max_pending)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from returning each large array to the system, which costs the next array its page faults.

    This lasts as long as the process, so only worker processes call it.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES)
        libc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)


def _exit_with_parent(parent_pid: int) -> None:
    """End this worker once its parent is gone. Otherwise it would block forever on sending its result."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)


def _initialize_process(parent_pid: int) -> None:
    """The parent passes its own `parent_pid`, because it can be killed before this worker has started."""
    keep_freed_memory()
    atexit.register(gc.freeze)  # the parent's exit waits for this process's last garbage collections
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles interrupts
    cv2.setNumThreads(1)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


@functools.lru_cache(maxsize=1)
def _load_task(task_path: Path) -> Callable[[object], object]:
    task: Callable[[object], object] = pickle.loads(task_path.read_bytes())
    return task


def _run_task(task_path: Path, job: object) -> object:
    return _load_task(task_path)(job)


def map_in_processes[Job, Result](
    task: Callable[[Job], Result], jobs: Iterable[Job], processes: int | None = None
) -> Generator[Result]:
    """Map `task` over `jobs` in processes, for CPU work that holds the GIL. Each process unpickles `task` once.

    The processes take half a second to start, and are reused by later calls until they time out.
    """
    import loky
    from loky.backend.reduction import dumps

    process_count = get_worker_count(processes, _MAX_DEFAULT_PROCESSES)
    # loky replaces its processes when `env` changes, so reused ones never have outdated settings.
    environment = {name: value for name, value in os.environ.items() if name.startswith("GPUINVARIANTS_")}
    environment |= dict.fromkeys(_THREAD_COUNT_VARIABLES, "1")
    pool = loky.get_reusable_executor(
        process_count,
        timeout=_IDLE_PROCESS_TIMEOUT_SECONDS,
        initializer=_initialize_process,
        initargs=(os.getpid(),),
        env=environment,
    )
    # Submitting starts the processes. It runs in a thread, where an interrupt cannot leave one half started.
    with tempfile.TemporaryDirectory() as directory, limit_library_threads(), ThreadPoolExecutor(1) as submitter:
        task_path = Path(directory, "task")
        task_path.write_bytes(dumps(task))
        futures = (submitter.submit(pool.submit, _run_task, task_path, job).result() for job in jobs)
        try:
            yield from iterate_results(futures, lambda: 2 * process_count)
        except loky.BrokenProcessPool as error:
            raise MemoryError("A worker process was killed.") from error
