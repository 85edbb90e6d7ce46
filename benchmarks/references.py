"""What a workload is timed beside: a peer, which does the same work, or a baseline, which no implementation beats."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import fft

READ_BUFFER_BYTES = 1 << 20


@dataclass
class Baseline:
    """A part of the work that cannot be avoided, such as reading the input."""

    name: str
    run: Callable[[], object]


@dataclass
class Peer:
    """An independent library on the same work. Its result must pass the workload's check."""

    name: str
    run: Callable[[], object]


def list_files(*paths):
    """Return `paths`, with each directory replaced by the files below it."""
    return [file for path in map(Path, paths) for file in (path, *sorted(path.rglob("*"))) if file.is_file()]


def make_read_baseline(*paths):
    files = list_files(*paths)
    buffer = bytearray(READ_BUFFER_BYTES)

    def read_files():
        for path in files:
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    return Baseline("reading the files", read_files)


def make_startup_baseline(*paths):
    read_files = make_read_baseline(*paths).run

    def start_python():
        subprocess.run([sys.executable, "-c", "import numpy"], check=True)
        read_files()

    return Baseline("Python with NumPy" + (", reading the files" if list_files(*paths) else ""), start_python)


def make_copy_baseline(*arrays):
    return Baseline("a float32 copy", lambda: [array.astype(np.float32) for array in arrays])


def make_scan_baseline(*arrays):
    return Baseline("one pass over the input", lambda: [array.max() for array in arrays])


def make_fill_baseline(shape):
    return Baseline("filling the output", lambda: np.ones(shape, np.float32))


def make_noise_baseline(shape):
    rng = np.random.default_rng(0)
    return Baseline("a random number for each voxel", lambda: rng.random(shape, np.float32))


def make_fft_baseline(array):
    return Baseline("one FFT", lambda: fft.rfftn(array, workers=-1))


def make_write_baseline(path, size):
    contents = bytes(size)
    return Baseline("writing as many bytes", lambda: path.write_bytes(contents))


CALL_BASELINE = Baseline("an empty call", lambda: None)
