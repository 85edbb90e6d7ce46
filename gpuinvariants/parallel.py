"""Threads within one call. There are as many as OpenCV has, which is one inside the workers of an executor."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import cv2

_MIN_ARRAY_SIZE = 2**16  # a NumPy call on fewer elements ends before a thread that waits for the GIL has woken

_pool = ThreadPoolExecutor(thread_name_prefix="gpuinvariants")  # starts its threads on demand


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], array_size: int = _MIN_ARRAY_SIZE
) -> list[Result]:
    """Return `function` of each item, in threads unless the arrays that it works on have too small an `array_size`."""
    thread_count = min(cv2.getNumThreads(), len(items))
    if thread_count <= 1 or array_size < _MIN_ARRAY_SIZE:
        return list(map(function, items))
    pending = deque(enumerate(items))
    results: dict[int, Result] = {}

    def process_pending_items() -> None:
        try:
            while True:
                try:
                    index, item = pending.popleft()
                except IndexError:
                    return
                results[index] = function(item)
        finally:
            pending.clear()  # after an error or an interrupt, the other threads stop too

    # The caller takes part, and there is one future for each thread: waking a thread costs as much as a small item.
    futures = [_pool.submit(process_pending_items) for _ in range(thread_count - 1)]
    try:
        process_pending_items()
    finally:
        # In a nested call or a forked process, the pool may never start a future, so only running ones are awaited.
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return [results[index] for index in range(len(items))]
