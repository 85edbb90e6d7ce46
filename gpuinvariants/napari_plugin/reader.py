"""Open a result directory as layers: its images, and its particles with a person's edits applied."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuinvariants.io.schemas import PARTICLES_FILE_NAME, RUN_FILE_NAME


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """napari calls this for every directory that it opens, so it imports little."""
    if isinstance(path, list):
        return None
    directory = _get_result_directory(path)
    is_result = all((directory / name).is_file() for name in (RUN_FILE_NAME, PARTICLES_FILE_NAME))
    return _read_layers if is_result else None


def _get_result_directory(path: str) -> Path:
    return Path(path).parent if Path(path).name == RUN_FILE_NAME else Path(path)


def _read_layers(path: str) -> list[Any]:
    from gpuinvariants.napari_plugin.result_layers import read_result_layers

    return [tuple(layer) for layer in read_result_layers(_get_result_directory(path))]
