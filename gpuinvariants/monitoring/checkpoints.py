"""Checkpoints of the finished stacks of an unfinished sample, so that a restart does not analyse them again.

Checkpoints are scratch files, not a stored format: only the code and settings that wrote one can look it up, and
they are deleted when the sample's result is written.
"""

import functools
import hashlib
import json
import pickle
import shutil
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import get_args, get_type_hints, override

from gpuinvariants.io.atomic import write_file_atomically
from gpuinvariants.pipeline.results import StackResult

# The globals that NumPy's pickles of arrays and scalars refer to.
_NUMPY_GLOBALS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


def _iterate_package_classes(annotation: object) -> Iterator[type]:
    """Yield this package's classes in a type annotation, and recursively in the annotations of their fields."""
    for argument in get_args(annotation):
        yield from _iterate_package_classes(argument)
    if isinstance(annotation, type) and annotation.__module__.startswith("gpuinvariants."):
        yield annotation
        for field_annotation in get_type_hints(annotation).values():
            yield from _iterate_package_classes(field_annotation)


@functools.cache
def _get_result_layout() -> dict[tuple[str, str], list[str]]:
    """Return the field names of each class that a `StackResult` can contain, by (module, class name)."""
    return {
        (result_class.__module__, result_class.__qualname__): list(get_type_hints(result_class))
        for result_class in _iterate_package_classes(StackResult)
    }


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and the classes of a `StackResult`, and rejects any other global that a file names."""

    @override
    def find_class(self, module: str, name: str) -> object:
        if (module, name) not in _NUMPY_GLOBALS and (module, name) not in _get_result_layout():
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed in a checkpoint")
        return super().find_class(module, name)


class CheckpointStore:
    """The checkpoints of one sample.

    A file's name is a hash of the package version, the layout of the result classes, `settings` and the stack's
    key. A change to any of them therefore makes the checkpoint a cache miss.
    """

    def __init__(self, directory: Path, settings: object) -> None:
        self._directory = directory
        self._key_prefix = (version("gpuinvariants"), list(_get_result_layout().items()), settings)

    def _get_path(self, stack_key: object) -> Path:
        key_text = json.dumps([self._key_prefix, stack_key], default=str)
        return self._directory / hashlib.sha256(key_text.encode()).hexdigest()

    def __contains__(self, stack_key: object) -> bool:
        return self._get_path(stack_key).exists()

    def save_result(self, stack_key: object, result: StackResult) -> None:
        with write_file_atomically(self._get_path(stack_key)) as partial_path, partial_path.open("wb") as file:
            pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)

    def load_result(self, stack_key: object) -> StackResult:
        """Load a checkpoint. One that fails to load is deleted, so that the next attempt analyses its stack."""
        path = self._get_path(stack_key)
        try:
            with path.open("rb") as file:
                result: StackResult = _RestrictedUnpickler(file).load()
        except Exception:
            path.unlink(missing_ok=True)
            raise
        return result

    def delete_all(self) -> None:
        shutil.rmtree(self._directory, ignore_errors=True)
