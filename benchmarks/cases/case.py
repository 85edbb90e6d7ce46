"""One call of a public function, with its check and its peer or baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import gpuinvariants as gi
from benchmarks.references import Baseline, Peer, list_files
from tests.compare import compute_relative_error

OUTPUT_PATH = object()
"""An argument that is replaced by a new path in each call."""


class Arguments:
    def __init__(self, *positional, **keywords):
        self.positional = positional
        self.keywords = keywords


@dataclass
class Case:
    arguments: Arguments
    check: Callable[..., bool]
    """Receives the result, and the peer's. A volume arrives as its grey values on the host."""
    reference: Peer | Baseline
    size: str | None = None
    """The input in words. By default, it describes the first argument."""
    select: Callable = lambda result: result
    """Extracts the part of the result that the peer computes too."""


def compare_with_peer(arguments, name, run_peer, tolerance=1e-4, **options):
    """Return a case whose result must equal the peer's, within the relative error `tolerance`."""
    expected = np.asarray(run_peer())

    def matches_peer(actual):
        return compute_relative_error(np.asarray(actual), expected) < tolerance

    return Case(arguments, matches_peer, Peer(name, run_peer), **options)


def is_near(expected, tolerance=1e-3):
    """Return a check of the relative error."""
    return lambda actual: compute_relative_error(np.asarray(actual), np.asarray(expected)) < tolerance


def is_finite_of_length(length):
    return lambda values: len(values) == length and np.isfinite(values).all() and values.std() > 0


def describe_size(value):
    match value:
        case gi.Volume() | np.ndarray() | tuple():
            return " × ".join(f"{length:,}" for length in getattr(value, "shape", value))
        case list():
            return f"{len(value)} of {describe_size(value[0])}"
        case Path():
            files = list_files(value)
            files = [path for path in files if path.suffix == ".tif"] or files
            byte_count = float(f"{sum(path.stat().st_size for path in files):.2g}")
            size = f"{byte_count / 1e6:g} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:g} kB"
            return f"{len(files):,} files, {size}" if len(files) > 1 else size
    raise TypeError(f"size must be given for an argument of {type(value)}.")
