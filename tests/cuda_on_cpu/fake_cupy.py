"""A CuPy that keeps its arrays in NumPy, and rejects what the real one rejects or silently corrupts."""

import contextlib
import importlib
import inspect
import itertools
import operator
import sys
from types import ModuleType, SimpleNamespace

import cupy as real_cupy
import cupyx as real_cupyx
import numpy as np

from .device import allocate_poisoned, device, run_kernel
from .races import RaceDetector

# Their results' sizes depend on the data, or a library underneath waits for the stream.
_SYNCHRONIZING_FUNCTIONS = {
    *("argwhere", "bincount", "flatnonzero", "histogram", "nonzero", "unique", "label"),
    *("argpartition", "argsort", "lexsort", "median", "partition", "percentile", "quantile", "sort"),
    *("eigh", "inv", "lstsq", "pinv", "solve", "svd"),
}
_CUBLAS_FUNCTIONS = {"dot", "einsum", "matmul", "tensordot"}
_VIEW_FUNCTIONS = {"broadcast_to", "reshape", "swapaxes", "transpose"}
_BINARY_OPERATORS = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
_IN_PLACE_FUNCTIONS = {"copyto", "fill", *(f"i{name}" for name in _BINARY_OPERATORS)}
_SEQUENCE_FUNCTIONS = {"concatenate", "hstack", "stack", "vstack"}


def _unwrap(value):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>: a host array among device arrays")
    return type(value)(map(_unwrap, value)) if type(value) in (list, tuple) else value


def _wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return ndarray(np.asarray(value))
    return (
        [*map(_wrap, value)]
        if isinstance(value, list)
        else (*map(_wrap, value),)
        if isinstance(value, tuple)
        else value
    )


def _list_arrays(value):
    if isinstance(value, list | tuple):
        return [array for member in value for array in _list_arrays(member)]
    return [value] if isinstance(value, np.ndarray) else []


def _run_capturable(name, compute, operands, target=None):
    """Return `compute()`, which reads `operands` and may write `target` in place.

    During a capture the values are undefined, and each replay recomputes them in place.
    """

    def compute_without_warnings():
        with np.errstate(all="ignore"):
            result = compute()
        return np.asarray(result) if isinstance(result, np.generic) else result

    def replay():
        new_result = compute_without_warnings()
        if isinstance(result, np.ndarray) and not np.may_share_memory(result, new_result):
            np.copyto(result, new_result)

    result = compute_without_warnings()
    if device.captured_steps is not None:
        reads = _list_arrays(operands)
        outputs = _list_arrays(result if target is None else target)
        is_view = target is None and any(np.may_share_memory(output, read) for output in outputs for read in reads)
        device.add_captured_step(name, replay, reads=() if is_view else reads, writes=() if is_view else outputs)
    return result


def _wrap_function(function, name, real=None):
    def device_function(*arguments, **options):
        if inspect.isfunction(real):
            inspect.signature(real).bind(*arguments, **options)
        if isinstance(function, np.ufunc) and any(type(value) in (list, tuple) for value in arguments):
            raise TypeError(f"Unsupported type <class 'list'> in {name}")
        if name in _SEQUENCE_FUNCTIONS and not all(isinstance(part, ndarray) for part in arguments[0]):
            raise TypeError("Only cupy arrays can be concatenated")
        if options.get("iterations", 1) > 1 and not options.get("brute_force"):
            raise NotImplementedError("only brute_force iteration has been implemented")
        device.synchronize() if name in _SYNCHRONIZING_FUNCTIONS else device.flush_uploads()
        uploads_array_list = name in _SEQUENCE_FUNCTIONS and len(arguments[0]) > 8
        if name in _CUBLAS_FUNCTIONS or uploads_array_list:
            device.reject_during_capture(name)
        device.counts["launches"] += name not in _VIEW_FUNCTIONS
        values = _unwrap(arguments)
        host_options = {key: _unwrap(value) for key, value in options.items()}
        operands = [getattr(function, "__self__", None), *values, *host_options.values()]
        target = _list_arrays(operands)[0] if name in _IN_PLACE_FUNCTIONS else host_options.get("out")
        return _wrap(_run_capturable(name, lambda: function(*values, **host_options), operands, target))

    return device_function


def _unwrap_index(key):
    parts = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, list | np.ndarray):
            part = asarray(part)
        if isinstance(part, ndarray) and part.dtype == bool:
            device.synchronize()
        parts.append(_unwrap(part))
    device.flush_uploads()
    return tuple(parts)


class ndarray:
    __module__ = "cupy"
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data):
        self._data = data

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __getattr__(self, name):
        getattr(real_cupy.ndarray, name)
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("item", "tolist"):
            device.synchronize()
        value = getattr(self._data, name)
        return _wrap_function(value, name) if callable(value) else _wrap(value)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key):
        index = _unwrap_index(key)
        if device.captured_steps is not None:  # the indices are undefined until a replay
            zero_index = tuple(np.zeros_like(part) if isinstance(part, np.ndarray) else part for part in index)
            indices = itertools.chain([zero_index], itertools.repeat(index))
            return _wrap(_run_capturable("getitem", lambda: self._data[next(indices)], [self._data, index]))
        return _wrap(self._data[index])

    def __setitem__(self, key, value):
        index = _unwrap_index(key)
        values = _unwrap(value)
        is_view = not _list_arrays(index)
        target = _list_arrays(self._data[index]) if is_view else []
        _run_capturable(
            "setitem", lambda: operator.setitem(self._data, index, values), [index, values], target or self._data
        )

    def get(self, out=None, blocking=True):
        device.flush_uploads()
        if out is not None and (out.shape, out.dtype) != (self.shape, self.dtype):
            raise ValueError("out differs in shape or dtype")
        out = allocate_poisoned(self.shape, self.dtype) if out is None else out
        device.counts["downloads"] += 1
        device.downloads.append((out, self._data.copy()))
        if blocking:
            device.synchronize()
        return out


def _wrap_operator(function, swapped=False):
    device_function = _wrap_function(function, function.__name__)
    return (
        (lambda self, other: device_function(other, self))
        if swapped
        else (lambda *operands: device_function(*operands))
    )


for _name in _BINARY_OPERATORS:
    setattr(ndarray, f"__{_name}__", _wrap_operator(getattr(operator, f"__{_name}__")))
    setattr(ndarray, f"__i{_name}__", _wrap_operator(getattr(operator, f"__i{_name}__")))
    setattr(ndarray, f"__r{_name}__", _wrap_operator(getattr(operator, f"__{_name}__"), swapped=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _wrap_operator(getattr(operator, _name)))
for _kind in (bool, int, float):
    setattr(ndarray, f"__{_kind.__name__}__", lambda self, kind=_kind: kind(self.item()))


def asarray(a, dtype=None, order=None, *, blocking=False):
    device.flush_uploads()
    if isinstance(a, ndarray):
        return ndarray(_run_capturable("asarray", lambda: np.asarray(a._data, dtype, order), a._data))
    device.reject_during_capture("an upload")
    host = np.asarray(a, dtype)
    if host.dtype.kind not in "buifc":
        raise ValueError(f"Unsupported dtype {host.dtype}")
    device_data = allocate_poisoned(host.shape, host.dtype.newbyteorder("="))
    device.counts["uploads"] += 1
    device.uploads.append((device_data, host))
    if blocking:
        device.synchronize()
    return ndarray(device_data)


def empty(shape, dtype=float):
    device.flush_uploads()
    array = allocate_poisoned(shape, dtype)
    if device.captured_steps is not None:  # until the first launch, indices made of it must stay in range
        array[...] = 0
        device.captured_steps.append(lambda: np.copyto(array, allocate_poisoned(shape, dtype)))
    return ndarray(array)


class RawModule:
    def __init__(self, *, code, options):
        self.code = code

    def get_function(self, name):
        def kernel(grid, block, arguments, shared_mem=0):
            # CuPy passes a Python number as 64 bits, whatever the kernel declares.
            values = [np.array(value)[()] if type(value) in (int, float) else _unwrap(value) for value in arguments]
            run_kernel(self.code, name, grid, block, values, shared_mem)

        return kernel


class Stream:
    def __init__(self, non_blocking=False):
        device.flush_uploads()

    def use(self):
        device.thread_state.stream = self

    @property
    def done(self):
        return not device.downloads

    def synchronize(self):
        device.synchronize()

    def wait_event(self, event):
        if device.captured_steps is not None:
            device.thread_state.race_detector.wait_for_event(self, event)

    def record(self):
        return device.thread_state.race_detector.record_event(self) if device.captured_steps is not None else None

    def begin_capture(self):
        device.thread_state.steps = []
        device.thread_state.race_detector = RaceDetector()

    def end_capture(self):
        steps = device.captured_steps
        device.thread_state.steps = device.thread_state.race_detector = None

        def launch(stream):
            device.flush_uploads()
            device.counts["graph launches"] += 1
            for step in steps if device.is_executing else ():
                step()

        return SimpleNamespace(launch=launch)


def get_current_stream():
    if not hasattr(device.thread_state, "stream"):
        Stream().use()
    return device.thread_state.stream


class OutOfMemoryError(MemoryError):
    pass


def _create_module(name, real, host, **overrides):
    """A module with the names in `overrides`, and those of `host` that the `real` module has too."""

    def get_attribute(attribute):
        if attribute.startswith("__") or host is None:
            raise AttributeError(f"the fake {name} has no {attribute}")
        on_device = getattr(real, attribute)
        on_host = getattr(host, attribute)
        if isinstance(on_host, ModuleType):
            return _create_module(f"{name}.{attribute}", on_device, on_host)
        return (
            _wrap_function(on_host, attribute, on_device)
            if callable(on_host) and not isinstance(on_host, type)
            else on_host
        )

    for attribute in overrides:
        getattr(real, attribute)
    module = ModuleType(name)
    vars(module).update(overrides, __getattr__=get_attribute, __spec__=real.__spec__)
    return module


def install():
    """Replace CuPy for the rest of this process. The device is absent until a test enables it."""
    runtime = SimpleNamespace(
        driverGetVersion=lambda: 13000,
        getDevice=lambda: device.device_id,
        setDevice=lambda device_id: setattr(device, "device_id", device_id),
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: {"name": b"emulated device"},
        memGetInfo=lambda: (2**33, 2**33),
    )
    cuda = _create_module(
        "cupy.cuda",
        real_cupy.cuda,
        None,
        Event=lambda disable_timing: SimpleNamespace(record=lambda stream: None),
        MemoryPool=lambda allocator: SimpleNamespace(malloc=allocator),
        Stream=Stream,
        get_current_stream=get_current_stream,
        get_allocator=lambda: device.allocator,
        set_allocator=lambda allocator: setattr(device, "allocator", allocator),
        runtime=runtime,
        using_allocator=contextlib.nullcontext,
    )
    fft_config = SimpleNamespace(get_plan_cache=lambda: SimpleNamespace(set_memsize=operator.index))
    overrides = {
        "ndarray": ndarray,
        "asarray": asarray,
        "empty": empty,
        "empty_like": lambda like: empty(like.shape, like.dtype),
        "RawModule": RawModule,
        "cuda": cuda,
        "get_default_memory_pool": lambda: SimpleNamespace(free_all_blocks=device.synchronize),
        "get_default_pinned_memory_pool": lambda: SimpleNamespace(
            free_all_blocks=lambda: device.counts.update(["pinned releases"])
        ),
        "__version__": real_cupy.__version__,
        "fft": _create_module("cupy.fft", real_cupy.fft, np.fft, config=fft_config),
    }
    modules = {
        "cupy": _create_module("cupy", real_cupy, np, **overrides),
        "cupyx": _create_module("cupyx", real_cupyx, None, empty_pinned=allocate_poisoned),
    }
    for part in ("scipy.fft", "scipy.ndimage", "scipy.special"):
        name = f"cupyx.{part}"
        modules[name] = _create_module(name, importlib.import_module(name), importlib.import_module(part))
    modules["cupyx.scipy"] = _create_module("cupyx.scipy", sys.modules["cupyx.scipy"], importlib.import_module("scipy"))
    sys.modules.update(modules)


def has_gpu():
    try:
        return real_cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False
