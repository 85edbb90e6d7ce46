"""Reading many small image files in processes, because opening one is mostly Python and holds the GIL."""

import contextlib
import functools
import itertools
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from gpuinvariants.execution.workers import get_worker_count, map_in_processes
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.types import VoxelSize
from gpuinvariants.volume import ImageBatch, Volume

_MIN_FILES_FOR_PROCESSES = 2048  # fewer are read before the processes have started
_HEADERS_PER_JOB = 256


class Layout(NamedTuple):
    """All of a header but its name."""

    shape: tuple[int, ...]
    voxel_size: VoxelSize
    in_pixels: bool
    rgb: bool
    channel: int | None

    @classmethod
    def from_volume(cls, volume: Volume) -> Self:
        return cls(volume.data.shape, volume.voxel_size, volume.in_pixels, volume.rgb, volume.channel)


def should_read_in_processes(file_count: int, threads: int | None) -> bool:
    return file_count >= _MIN_FILES_FOR_PROCESSES and get_worker_count(threads) > 1


def _run_in_directory[Job, Result](directory: Path, task: Callable[[Job], Result], job: Job) -> Result:
    with contextlib.chdir(directory):
        return task(job)


def map_files_in_processes[Job, Result](
    task: Callable[[Job], Result], jobs: Iterable[Job], processes: int | None
) -> Generator[Result]:
    """As `map_in_processes`, for jobs with relative paths: a reused process may have another working directory."""
    return map_in_processes(functools.partial(_run_in_directory, Path.cwd(), task), jobs, processes)


def _read_layouts(reading: Reading, paths: Sequence[str]) -> list[Layout | None]:
    layouts: list[Layout | None] = []
    shared_layouts: dict[Layout, Layout] = {}  # pickle stores an object only once
    for path in paths:
        with open_image([Path(path)], reading) as image:
            layout = Layout.from_volume(image.get_header())
            layouts.append(None if image.has_unselected_dimensions else shared_layouts.setdefault(layout, layout))
    return layouts


def read_layouts(paths: Sequence[Path], reading: Reading, processes: int | None) -> list[Layout | None]:
    """Return each file's layout, or None if the file needs a warning, which only the calling process can log."""
    starts = range(0, len(paths), _HEADERS_PER_JOB)
    jobs = (list(map(str, paths[start : start + _HEADERS_PER_JOB])) for start in starts)
    results = map_files_in_processes(functools.partial(_read_layouts, reading), jobs, processes)
    return list(itertools.chain.from_iterable(results))


def _spool_batch(reading: Reading, directory: Path, paths: Sequence[str]) -> Path:
    images = []
    for path in paths:
        with open_image([Path(path)], reading) as image:
            images.append(image.read())
    with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
        pickle.dump(ImageBatch.from_images(images), file, pickle.HIGHEST_PROTOCOL)
    return Path(file.name)


def spool_batches(
    batches: Iterable[Iterable[Path]], reading: Reading, directory: Path, processes: int | None
) -> Generator[Path]:
    """Decode each batch of single images into a file in `directory`, for `load_spooled_batch`.

    A file is read in one call, where a pipe would make the receiver wait for the GIL after every 64 kB.
    """
    jobs = (list(map(str, paths)) for paths in batches)
    return map_files_in_processes(functools.partial(_spool_batch, reading, directory), jobs, processes)


def load_spooled_batch(path: Path) -> ImageBatch:
    """Return the host batch in a file of `spool_batches`, and delete the file."""
    with path.open("rb") as file:
        batch: ImageBatch = pickle.load(file)
    path.unlink()
    return batch
