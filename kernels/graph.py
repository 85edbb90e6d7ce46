"""CUDA graphs: many launches captured once, and replayed at the cost of one."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import cupy as cp

from gpuinvariants.types import Array

type LaunchFunction = Callable[[Sequence[Array]], Sequence[Array]]

_capture_resources: ContextVar[list[Any] | None] = ContextVar("capture_resources", default=None)
"""During a capture: the streams and events of its branches, which must outlive the capture."""


def run_parallel_branches[Item](branches: Sequence[Iterable[Item]]) -> list[Item]:
    """Return the items of all branches. During a capture each runs on a new stream, so they share no pool blocks."""
    resources = _capture_resources.get()
    if resources is None:
        return [item for branch in branches for item in branch]

    main_stream = cp.cuda.get_current_stream()
    fork_event = main_stream.record()
    resources.append(fork_event)
    items: list[Item] = []
    join_events = []
    try:
        for branch in branches:
            stream = cp.cuda.Stream(non_blocking=True)
            resources.append(stream)
            stream.use()
            stream.wait_event(fork_event)
            try:
                items += branch
            finally:
                join_events.append(stream.record())
    finally:
        main_stream.use()
        for event in join_events:
            main_stream.wait_event(event)
        resources += join_events
    return items


class Graph:
    """The launches of `function` on arrays of the shapes and dtypes of `arrays`. Any thread may call it, on any stream.

    The graph holds the addresses of everything that it accesses, so it owns that memory: `byte_count` bytes.
    """

    def __init__(self, function: LaunchFunction, arrays: Sequence[Array]) -> None:
        allocations: list[Any] = []

        # A closure, not a method: a reference cycle would delay freeing the memory of an evicted graph.
        def allocate(byte_count: int) -> Any:
            allocations.append(cp.cuda.Memory(byte_count))
            return cp.cuda.MemoryPointer(allocations[-1], 0)

        self._allocations = allocations  # the pool alone would free its unused blocks when memory runs out
        self._pool = cp.cuda.MemoryPool(allocate)
        self._capture(function, arrays)
        self.byte_count = sum(allocation.size for allocation in allocations)
        self._lock = threading.Lock()
        self._finished_event = cp.cuda.Event(disable_timing=True)

    def _capture(self, function: LaunchFunction, arrays: Sequence[Array]) -> None:
        previous_stream = cp.cuda.get_current_stream()
        stream = cp.cuda.Stream(non_blocking=True)
        stream.use()
        token = _capture_resources.set([])
        try:
            with cp.cuda.using_allocator(self._pool.malloc):
                self._inputs = [cp.empty(array.shape, array.dtype) for array in arrays]
                stream.begin_capture()
                try:
                    self._outputs = function(self._inputs)
                finally:
                    self._graph = stream.end_capture()
        finally:
            _capture_resources.reset(token)
            previous_stream.use()

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        stream = cp.cuda.get_current_stream()
        with self._lock:
            stream.wait_event(self._finished_event)
            try:
                for graph_input, array in zip(self._inputs, arrays, strict=True):
                    cp.copyto(graph_input, array)
                self._graph.launch(stream)
                return [output.copy() for output in self._outputs]
            finally:
                self._finished_event.record(stream)


def capture_launches(function: LaunchFunction, arrays: Sequence[Array]) -> Graph:
    """Capture `function` as a graph. It must not synchronize, upload or use cuBLAS."""
    return Graph(function, arrays)
