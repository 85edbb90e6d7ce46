"""The emulated device: its counters, its queue of copies, and kernels compiled by g++."""

import ctypes
import functools
import hashlib
import math
import os
import re
import subprocess
import tempfile
import threading
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

GUARD_BYTES = 4096
POISON_BYTE = 0xFF  # NaN as a float, -1 as an integer


@dataclass
class Device:
    is_present: bool = False
    device_id: int = 0
    allocator: str = "pool"
    is_reversed: bool = False
    is_executing: bool = True
    """False checks launches without running them, for sizes that would take too long."""
    counts: Counter = field(default_factory=Counter)
    launched_kernels: set = field(default_factory=set)
    uploads: list = field(default_factory=list)
    downloads: list = field(default_factory=list)
    thread_state: threading.local = field(default_factory=threading.local)

    @property
    def captured_steps(self):
        """The steps of the graph that this thread is capturing, or None."""
        return getattr(self.thread_state, "steps", None)

    def add_captured_step(self, name, step, reads=(), writes=()):
        self.captured_steps.append(step)
        self.thread_state.race_detector.add_operation(name, self.thread_state.stream, reads, writes)

    def reject_during_capture(self, operation):
        if self.captured_steps is not None:
            raise RuntimeError(f"{operation} is not permitted when the stream is capturing")

    def flush_uploads(self):
        """Perform the queued uploads, because device memory is about to be used."""
        if not self.is_present:
            raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        while self.uploads:
            np.copyto(*self.uploads.pop(0))

    def synchronize(self):
        self.reject_during_capture("synchronization")
        self.flush_uploads()
        self.counts["synchronisations"] += 1
        while self.downloads:
            np.copyto(*self.downloads.pop(0))


device = Device()


def allocate_poisoned(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[:] = POISON_BYTE
    return array


@functools.cache
def _compile_library(code):
    exports = "".join(f"\nEXPORT({name})" for name in re.findall(r"^KERNEL (\w+)", code, re.MULTILINE))
    text = Path(__file__).with_name("cuda.h").read_text() + code + exports
    library_path = Path(
        tempfile.gettempdir(), f"gpuinvariants-tests-{os.getuid()}", hashlib.sha256(text.encode()).hexdigest()
    )
    if not library_path.exists():
        library_path.parent.mkdir(mode=0o700, exist_ok=True)
        temporary_path = library_path.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++17", "-O2", "-ffp-contract=off", "-shared", "-fPIC", "-fno-gnu-unique"]
        subprocess.run(["g++", *flags, "-x", "c++", "-", "-o", temporary_path], input=text.encode(), check=True)
        temporary_path.replace(library_path)
    return ctypes.PyDLL(library_path)  # keeps the GIL, as the emulator's state is global


def run_kernel(code, name, grid, block, values, shared_mem):
    """Check a launch as CuPy does not, and run it. `values` are NumPy scalars and the arrays behind device arrays."""
    library = _compile_library(code)
    declared_types = ctypes.create_string_buffer(1024)
    library[f"types_{name}"](declared_types)
    actual_types = [("*" if isinstance(value, np.ndarray) else "") + value.dtype.str[1:] for value in values]
    if actual_types != declared_types.value.decode().split():
        raise TypeError(f"{name} takes {declared_types.value.decode()}but was given {' '.join(actual_types)}")
    if len(grid) != 1 or not 0 < grid[0] < 2**31 or not 0 < math.prod(block) <= 1024 or shared_mem > 48 * 1024:
        raise ValueError(f"{name} cannot be launched with grid {grid}, block {block}, {shared_mem} shared bytes")
    arrays = {position: value for position, value in enumerate(values) if isinstance(value, np.ndarray)}
    if not all(array.flags.c_contiguous for array in arrays.values()):
        raise ValueError(f"{name} was given an array that is not contiguous")
    device.flush_uploads()
    device.counts["launches"] += 1
    device.launched_kernels.add(name)
    step = functools.partial(_execute_kernel, code, name, grid, block, values, arrays, shared_mem)
    if device.captured_steps is not None:
        parameters = re.search(rf"^KERNEL {name}\(([^)]*)", code, re.MULTILINE)[1].split(",")
        writes = [array for position, array in arrays.items() if "const" not in parameters[position].split()]
        device.add_captured_step(name, step, reads=arrays.values(), writes=writes)
    else:
        step()


def _execute_kernel(code, name, grid, block, values, arrays, shared_mem):
    if not device.is_executing:
        return
    library = _compile_library(code)
    guarded = {
        position: allocate_poisoned(array.nbytes + 2 * GUARD_BYTES, np.uint8) for position, array in arrays.items()
    }
    argument_buffers = [np.array(value) for value in values]
    for position, array in arrays.items():
        guarded[position][GUARD_BYTES:-GUARD_BYTES] = array.reshape(-1).view(np.uint8)
        argument_buffers[position] = np.array(guarded[position].ctypes.data + GUARD_BYTES, np.uintp)
    body = re.search(rf"^KERNEL {name}\(.*?^}}", code, re.MULTILINE | re.DOTALL).group()
    has_barriers = bool(re.search("__syncthreads|__shfl|warp_", body))
    pointers = (ctypes.c_void_p * len(argument_buffers))(*(buffer.ctypes.data for buffer in argument_buffers))
    if not library[f"run_{name}"](pointers, grid[0], block[0], shared_mem, device.is_reversed, has_barriers):
        raise RuntimeError(f"{name} deadlocked")
    for position, array in arrays.items():
        if (guarded[position][:GUARD_BYTES] != POISON_BYTE).any() or (
            guarded[position][-GUARD_BYTES:] != POISON_BYTE
        ).any():
            raise IndexError(f"{name} wrote outside argument {position}")
        if array.flags.writeable:
            array.reshape(-1).view(np.uint8)[:] = guarded[position][GUARD_BYTES:-GUARD_BYTES]
