"""The choice between the CUDA kernels and their NumPy references, and transfers between host and device."""

import ctypes
import functools
import importlib
import importlib.util
import itertools
import logging
import pkgutil
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, Protocol, cast

import numpy as np

from gpuinvariants.errors import BackendError, validate_choice
from gpuinvariants.operations import CudaRuntime, Operations
from gpuinvariants.types import BACKEND_CHOICES, Array, BackendChoice, BackendName

log = logging.getLogger(__name__)

_MAX_FFT_PLAN_BYTES = 2**30
_MAX_CACHED_CONSTANTS = 256
_DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_MODULE_NAMES = {"cpu": ("numpy", "gpuinvariants.cpu_fallback"), "cuda": ("cupy", "gpuinvariants.kernels")}
# The self-test runs the whole pipeline, which lies above this module, so it is imported by name on first use.
_SELF_TEST = "gpuinvariants.diagnostics.self_test:verify_device"

_retained_constants: ContextVar[dict[Hashable, Array]] = ContextVar("retained_constants")


class ArrayModule(Protocol):
    """NumPy or CuPy. Apart from those listed here, every attribute is a function that returns an array."""

    cuda: Any
    fft: Any
    get_default_pinned_memory_pool: Any
    linalg: Any

    def __getattr__(self, name: str) -> Callable[..., Array]: ...


@dataclass(frozen=True, eq=False)
class Backend:
    """The host or one GPU. `xp` is NumPy or CuPy, and `ops` is `cpu_fallback` or `kernels`."""

    name: BackendName
    xp: ArrayModule
    ops: Operations
    device_id: int = 0
    passed_self_test: threading.Event = field(default_factory=threading.Event, repr=False)
    graphs: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    """The CUDA graphs that `graph_cache` has captured, oldest first."""
    seen_graph_keys: set[int] = field(default_factory=set, repr=False)
    """Hashes of the calls that ran once without a graph. Their next occurrence is captured."""

    @property
    def runtime(self) -> CudaRuntime:
        """Devices, transfers, streams and graphs. Only the CUDA backend has them."""
        return cast(CudaRuntime, self.ops)

    @functools.cached_property
    def total_memory(self) -> int:
        """The device's memory in bytes."""
        _, total_bytes = self.xp.cuda.runtime.memGetInfo()
        return int(total_bytes)

    def verify_device(self) -> None:
        """Raise `BackendError` if this GPU fails its self-test against the CPU. A pass is remembered."""
        if self.name == "cuda" and not self.passed_self_test.is_set():
            pkgutil.resolve_name(_SELF_TEST)(self)

    def bind_thread(self) -> None:
        """Make a worker thread use this backend's device, on a stream of its own."""
        if self.name == "cuda":
            self.runtime.bind_thread(self.device_id)

    def import_scipy(self, subpackage: str) -> ModuleType:
        """Import a SciPy subpackage, or its equivalent in `cupyx.scipy`."""
        package = "scipy" if self.name == "cpu" else "cupyx.scipy"
        return importlib.import_module(f"{package}.{subpackage}")

    @contextmanager
    def use_fft(self) -> Iterator[ModuleType]:
        """Yield `scipy.fft` with OpenCV's thread count, or CuPy's equivalent with a bounded plan cache."""
        import cv2
        from scipy.fft import set_workers

        if self.name == "cuda":
            self.xp.fft.config.get_plan_cache().set_memsize(_MAX_FFT_PLAN_BYTES)
        with set_workers(cv2.getNumThreads()):
            yield self.import_scipy("fft")

    def transfer_array(self, array: Array) -> Array:
        """Return `array` on this backend, copied only if it is elsewhere. An upload is queued on the current stream."""
        return to_host(array)[0] if self.name == "cpu" else self.runtime.upload(array, blocking=False)

    def transfer_array_blocking(self, array: Array) -> Array:
        """As `transfer_array`, but wait for the upload, so that other threads can use the result on their streams."""
        return to_host(array)[0] if self.name == "cpu" else self.runtime.upload(array, blocking=True)

    def start_download(self, arrays: Sequence[Array]) -> Callable[[], list[Array]]:
        """Queue copies of this backend's arrays to the host, and return a function that waits for them, once.

        Several downloads that are started before the first wait share one synchronization. A GPU's results lie in
        pinned memory, so copy what is kept.
        """
        return (lambda: list(arrays)) if self.name == "cpu" else self.runtime.start_download(arrays)

    def allocate_pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Return an uninitialized host array in CuPy's pinned pool, which reuses it once no upload or view holds it."""
        buffer: Array = importlib.import_module("cupyx").empty_pinned(shape, dtype)
        return buffer

    def release_pinned_memory(self) -> None:
        """Return the unused pinned buffers to the system."""
        if self.name == "cuda":
            self.allocate_pinned((1,), np.dtype(np.uint8))  # makes CuPy drop the buffers of finished uploads
            self.xp.get_default_pinned_memory_pool().free_all_blocks()

    def get_constant(self, build: Callable[..., Array], *arguments: Hashable) -> Array:
        """Return `build(*arguments)` on this backend, built and uploaded once. Callers must not write to it."""
        retained = _retained_constants.get({})
        key = (self, build, arguments)
        if key not in retained:
            retained[key] = _get_cached_constant(*key)
        return retained[key]

    def run_parallel_branches[Item](self, *branches: Iterable[Item]) -> Iterable[Item]:
        """Chain the items of generators. A CUDA graph runs them concurrently, so none may read another's output."""
        return itertools.chain(*branches) if self.name == "cpu" else self.runtime.run_parallel_branches(branches)

    def release_memory(self) -> None:
        """Free the graphs, and the unused device and pinned memory."""
        if self.name == "cuda":
            self.graphs.clear()
            self.runtime.free_unused_memory()

    def get_active_row_count(self, valid_count: Array, capacity: int) -> int:
        """Return how many rows of a padded list to process: all on a GPU, where reading `valid_count` would block."""
        return min(int(valid_count), capacity) if self.name == "cpu" else capacity


class DeviceCacheMixin:
    """Lets a frozen object cache the arrays that it has uploaded. The cache is not pickled."""

    def get_cached[Value](self, key: Hashable, build: Callable[[], Value]) -> Value:
        cache: dict[Hashable, Value] = vars(self).setdefault("_device_cache", {})
        return cache[key] if key in cache else cache.setdefault(key, build())

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_device_cache"}


@functools.lru_cache(maxsize=_MAX_CACHED_CONSTANTS)
def _get_cached_constant(backend: Backend, build: Callable[..., Array], arguments: tuple[Hashable, ...]) -> Array:
    return backend.transfer_array_blocking(build(*arguments))


@contextmanager
def retain_constants() -> Iterator[dict[Hashable, Array]]:
    """Collect the constants used inside the block. Their addresses stay valid while the caller holds the result."""
    token = _retained_constants.set({})
    try:
        yield _retained_constants.get()
    finally:
        _retained_constants.reset(token)


@functools.cache
def _create_backend(name: BackendName, device_id: int) -> Backend:
    array_module, operations = map(importlib.import_module, _MODULE_NAMES[name])
    return Backend(name, cast(ArrayModule, array_module), cast(Operations, operations), device_id)


def _load_backend(name: BackendName) -> Backend:
    """Return the host's backend or the current GPU's. Each GPU has its own, and so its own constants and graphs."""
    first = _create_backend(name, 0)
    return first if name == "cpu" else _create_backend(name, first.runtime.get_device_id())


def count_cuda_devices() -> int:
    """Return the number of visible GPUs, without creating a context on any."""
    try:
        return _create_backend("cuda", 0).runtime.count_devices()
    except Exception:
        raise BackendError(f"The CUDA backend cannot run: {get_cuda_error()}.") from None


def is_device_array(value: object) -> bool:
    """Whether `value` is a CuPy array. This does not import CuPy."""
    return type(value).__module__.startswith("cupy")


def get_backend(array: object) -> Backend:
    """Return the backend that holds `array`."""
    return _load_backend("cuda" if is_device_array(array) else "cpu")


@functools.cache
def get_cuda_error() -> str | None:
    """Return why the CUDA backend cannot run here, or None if it can."""
    if importlib.util.find_spec("cupy") is None:
        return "CuPy is not installed (install gpuinvariants with its [cuda13] or [cuda12] extra)"
    try:
        if "cupy" not in sys.modules:
            ctypes.CDLL(_DRIVER_LIBRARY)  # fails at once without a driver, whereas importing CuPy takes 0.3 s
        # CuPy imports without a driver or a compiler, so only a kernel launch is a valid probe.
        cuda = _load_backend("cuda")
        to_host(cuda.ops.blur_patches(cuda.xp.zeros((1, 4, 4), np.float32), 1.0))
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        return f"CuPy cannot run a kernel ({reason}); it needs an NVIDIA GPU and its driver"
    return None


@functools.cache
def _log_cpu_fallback(cuda_error: str) -> None:
    """Warn once. Whoever installed CuPy expects the GPU to be used."""
    if importlib.util.find_spec("cupy") is not None:
        log.warning("Running on the CPU: %s.", cuda_error)


def choose_backend(choice: BackendChoice | Backend = "auto") -> Backend:
    """Return the backend called "cuda" or "cpu". "auto" is CUDA if a kernel runs, and otherwise the CPU."""
    if isinstance(choice, Backend):
        return choice
    if validate_choice(choice, BACKEND_CHOICES, "backend (--backend)") == "cpu":
        return _load_backend("cpu")
    cuda_error = get_cuda_error()
    if cuda_error and choice == "cuda":
        raise BackendError(
            f'The CUDA backend cannot run: {cuda_error}. Set backend="cpu" (--backend cpu) to work without a GPU.'
        )
    if cuda_error:
        _log_cpu_fallback(cuda_error)
        return _load_backend("cpu")
    backend = _load_backend("cuda")
    backend.verify_device()
    return backend


def to_host(*arrays: Array) -> list[Array]:
    """Copy arrays to the host, with one synchronization for all of them.

    Parameters
    ----------
    *arrays : numpy.ndarray or cupy.ndarray
        Arrays of any shape and dtype. NumPy arrays are returned without a copy.

    Returns
    -------
    list of numpy.ndarray
        One array for each argument.

    Examples
    --------
    >>> volume = gi.Volume(np.ones((4, 6))).to("auto")
    >>> (grey,) = gi.to_host(volume.grey)
    >>> grey.shape
    (1, 4, 6)
    """
    device_arrays = [array for array in arrays if is_device_array(array)]
    downloads = iter(_load_backend("cuda").start_download(device_arrays)() if device_arrays else ())
    # Pinned memory is scarce, so results do not hold it.
    return [next(downloads).copy() if is_device_array(array) else np.asarray(array) for array in arrays]
