"""Captures steps as CUDA graphs. Launched one by one from Python, their small kernels would leave a GPU idle."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

import numpy as np

from gpuinvariants.backend import Backend, is_device_array, retain_constants
from gpuinvariants.operations import CapturedGraph
from gpuinvariants.particles import Particles
from gpuinvariants.types import Array
from gpuinvariants.volume import Volume

_MIN_PADDED_ROWS = 16
_MAX_PADDED_ROWS = 1024
_MAX_INPUT_MEMORY_FRACTION = 1 / 32
_MAX_CACHE_MEMORY_FRACTION = 1 / 4
_MAX_SEEN_KEYS = 4096

_inside_step = ContextVar("inside_step", default=False)


class _CacheEntry(NamedTuple):
    graph: CapturedGraph
    result_template: Any
    """The step's result at capture. A replay substitutes its own output arrays."""
    constants: dict[Hashable, Array]
    """Retained because the graph holds their addresses."""


def _map_device_arrays(value: Any, transform: Callable[[Array], Array]) -> Any:
    """Apply `transform` to `value` if it is a device array, or to those among its fields or tuple members."""
    if isinstance(value, tuple):
        return tuple(_map_device_arrays(member, transform) for member in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        members = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changes = {name: transform(member) for name, member in members.items() if is_device_array(member)}
        return dataclasses.replace(value, **changes) if changes else value
    return transform(value) if is_device_array(value) else value


def _collect_device_arrays(value: Any) -> list[Array]:
    """Return the arrays that `_map_device_arrays` visits, in its order, without rebuilding any dataclass."""
    if isinstance(value, tuple):
        return [array for member in value for array in _collect_device_arrays(member)]
    is_instance = dataclasses.is_dataclass(value) and not isinstance(value, type)
    members = [getattr(value, field.name) for field in dataclasses.fields(value)] if is_instance else [value]
    return list(filter(is_device_array, members))


def _substitute_device_arrays(value: Any, arrays: Sequence[Array]) -> Any:
    replacements = iter(arrays)
    return _map_device_arrays(value, lambda _: next(replacements))


def _get_signature(value: Any, *, expand_fields: bool = True) -> Any:
    """Return what determines a step's launches: the argument itself, or the shapes and dtypes of its arrays."""
    if is_device_array(value):
        return value.shape, value.dtype
    if expand_fields and dataclasses.is_dataclass(value):
        members = (getattr(value, field.name) for field in dataclasses.fields(value) if field.compare)
        return type(value), *(_get_signature(member, expand_fields=False) for member in members)
    return value


def _evict_oldest_graphs(backend: Backend) -> None:
    entries = list(backend.graphs.items())
    while sum(entry.graph.byte_count for _, entry in entries) > _MAX_CACHE_MEMORY_FRACTION * backend.total_memory:
        oldest_key, _ = entries.pop(0)
        backend.graphs.pop(oldest_key, None)


def _run_and_capture(step: Callable[..., Any], arguments: tuple[Any, ...], backend: Backend, key: Hashable) -> Any:
    """Run the step, which uploads its constants and compiles its kernels, and then capture it for later calls."""
    captured_results = []

    def launch_step(arrays: Sequence[Array]) -> list[Array]:
        captured_results.append(step(*_substitute_device_arrays(arguments, arrays)))
        return _collect_device_arrays(captured_results[0])

    with retain_constants() as constants:
        result = step(*arguments)
        with contextlib.suppress(MemoryError):  # the step itself fits in memory, so it continues without a graph
            graph = backend.runtime.capture_launches(launch_step, _collect_device_arrays(arguments))
            backend.graphs[key] = _CacheEntry(graph, captured_results[0], constants)
    _evict_oldest_graphs(backend)
    return result


def _dispatch_step(step: Callable[..., Any], arguments: tuple[Any, ...], backend: Backend) -> Any:
    """Run a step directly on its first call, capture it on the second, and replay it from then on."""
    key = (step, *map(_get_signature, arguments))
    if entry := backend.graphs.get(key):
        return _substitute_device_arrays(entry.result_template, entry.graph(_collect_device_arrays(arguments)))

    # A graph's inputs are contiguous, and the memory layout affects the last bits of a reduction.
    arguments = _map_device_arrays(arguments, backend.xp.ascontiguousarray)
    if hash(key) in backend.seen_graph_keys:
        backend.seen_graph_keys.discard(hash(key))  # so that concurrent threads do not capture it too
        return _run_and_capture(step, arguments, backend, key)

    if len(backend.seen_graph_keys) > _MAX_SEEN_KEYS:
        backend.seen_graph_keys.clear()
    result = step(*arguments)
    backend.seen_graph_keys.add(hash(key))
    return result


def _run_outermost_step(step: Callable[..., Any], arguments: tuple[Any, ...], backend: Backend) -> Any:
    token = _inside_step.set(True)
    try:
        return _dispatch_step(step, arguments, backend)
    finally:
        _inside_step.reset(token)


def capture_graph[*Arguments, Result](
    step: Callable[[Volume, *Arguments], Result],
) -> Callable[[Volume, *Arguments], Result]:
    """Decorate a step so that a GPU replays it as a CUDA graph once its shapes and settings have occurred twice.

    The step must not synchronize, upload or use cuBLAS (`@`), and takes its tables from `Backend.get_constant`. So that
    shapes recur, `Particles` after the volume are padded with copies to a power of two, and the padding is removed
    from the result. A step that another step calls becomes part of the caller's graph.
    """

    @functools.wraps(step)
    def run_step(volume: Volume, *arguments: Any) -> Any:
        backend = volume.backend
        backend.verify_device()  # a caller's own CuPy array has not passed through `choose_backend`
        if (
            backend.name == "cpu"
            or _inside_step.get()
            or volume.data.nbytes > _MAX_INPUT_MEMORY_FRACTION * backend.total_memory
        ):
            return step(volume, *arguments)

        particles, *settings = arguments
        if not isinstance(particles, Particles):
            return _run_outermost_step(step, (volume, *arguments), backend)

        row_count = len(particles)
        if not 0 < row_count <= _MAX_PADDED_ROWS:
            return step(volume, *arguments)
        padded_count = max(1 << (row_count - 1).bit_length(), _MIN_PADDED_ROWS)
        rows = backend.xp.arange(padded_count, dtype=np.int32) % row_count
        result = _run_outermost_step(step, (volume, particles[rows], *settings), backend)
        return _map_device_arrays(result, lambda array: array[:row_count] if array.ndim else array)

    return cast(Callable[[Volume, *Arguments], Result], run_step)
