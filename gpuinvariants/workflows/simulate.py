"""Simulated samples and training grains as files."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuinvariants import defaults
from gpuinvariants.backend import choose_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.io.tables import write_table
from gpuinvariants.simulate.brightfield import simulate_grain, simulate_stack
from gpuinvariants.simulate.confocal import simulate_confocal_grain, simulate_volume
from gpuinvariants.simulate.ground_truth import GroundTruth
from gpuinvariants.simulate.taxa import TAXA
from gpuinvariants.types import MODES, FilePath, Mode
from gpuinvariants.volume import Volume

DEMO_MODEL_NAME = "demo.model"
_MANIFEST_NAME = "simulated.txt"
_MANIFEST_HEADER = "These files were made by gpuinvariants' simulator, not by a microscope:"
_TRUTH_COLUMNS = ("stack", "z_um", "y_um", "x_um", "radius_um", "taxon")
_STACK_THREAD_COUNT = 2  # each thread holds an entire stack in memory

# These extend the seed, so that the random streams are independent of each other and of a stack's.
_PARTICLE_COUNT_STREAM = 1
_SINGLE_GRAIN_STREAM = 2


class _Simulator(NamedTuple):
    simulate_field: Callable[..., tuple[Volume, GroundTruth]]
    simulate_grain: Callable[[str, Sequence[int]], Volume]
    default_shape: tuple[int, int, int]


_SIMULATORS: dict[Mode, _Simulator] = {
    "transmitted": _Simulator(simulate_stack, simulate_grain, defaults.MONITOR_SHAPE),
    "confocal": _Simulator(simulate_volume, simulate_confocal_grain, defaults.CONFOCAL_SHAPE),
}


def _list_files(directory: Path) -> set[str]:
    names = {path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()}
    return names - {_MANIFEST_NAME}


def write_manifest(directory: Path) -> None:
    """List the directory's files as simulated, which allows a later simulation to replace them."""
    lines = [_MANIFEST_HEADER, *sorted(_list_files(directory))]
    (directory / _MANIFEST_NAME).write_text("\n".join(lines) + "\n", "utf-8")


def is_simulated_directory(directory: Path, *, is_demo: bool = False) -> bool:
    """Whether the directory's manifest lists all of its files, and is a demo's exactly if `is_demo`."""
    manifest_path = directory / _MANIFEST_NAME
    if not manifest_path.is_file():
        return False
    listed_files = set(manifest_path.read_text("utf-8", errors="replace").splitlines())
    return _list_files(directory) <= listed_files and (DEMO_MODEL_NAME in listed_files) == is_demo


def _check_minimum(value: float, minimum: int, parameter: str) -> None:
    if not minimum <= value < math.inf:
        raise InputError(f"{parameter} must be {minimum} or more, not {value}.")


@document_shared_parameters
def simulate_sample(
    out: FilePath,
    *,
    stacks: int = defaults.DEFAULT_SIMULATED_STACK_COUNT,
    seed: int = defaults.DEFAULT_SIMULATION_SEED,
    mode: Mode = "transmitted",
    grains: float = defaults.DEFAULT_MEAN_GRAIN_COUNT,
    dust: float = defaults.DEFAULT_MEAN_DUST_COUNT,
    shape: tuple[int, int, int] | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Write simulated stacks, and truth.csv with each particle's centre and radius in micrometres and its taxon.

    Parameters
    ----------
    out : str or path-like
        The output directory.
    stacks : int, default 4
        The number of stacks.
    seed : int, default 0
        Determines all random choices.
    mode : {"transmitted", "confocal"}, default "transmitted"
        The simulated microscope.
    grains : float, default 5
        The mean of the Poisson-distributed number of grains per stack.
    dust : float, default 8
        The mean of the Poisson-distributed number of dust particles per stack.
    shape : tuple of int, optional
        The (z, y, x) voxels of a stack. By default (70, 1040, 1392), or (72, 384, 384) if confocal.
    %(overwrite)s
    %(progress)s

    Examples
    --------
    >>> gi.simulate_sample("sample", stacks=1, grains=1, dust=0, shape=(12, 200, 240))
    >>> gi.read("sample/stack_000.tif").shape
    (12, 200, 240)
    """
    simulator = _SIMULATORS[validate_choice(mode, MODES, "mode (--mode)")]
    _check_minimum(stacks, 1, "stacks (--stacks)")
    _check_minimum(seed, 0, "seed (--seed)")
    _check_minimum(grains, 0, "grains (--grains)")
    _check_minimum(dust, 0, "dust (--dust)")
    stack_shape = simulator.default_shape if shape is None else shape
    if len(stack_shape) != 3 or min(stack_shape) < 1:
        raise InputError(f"shape (--shape Z,Y,X) must be three positive numbers of voxels, not {shape}.")

    with write_directory_atomically(Path(out), overwrite, is_simulated_directory) as directory:

        def write_stack(index: int) -> list[list[object]]:
            """Return the stack's rows of truth.csv."""
            generator = np.random.default_rng([seed, index, _PARTICLE_COUNT_STREAM])
            grain_count, dust_count = generator.poisson([grains, dust]).tolist()
            volume, truth = simulator.simulate_field(
                [seed, index], grains=grain_count, dust_particles=dust_count, shape=stack_shape
            )
            stack_name = f"stack_{index:03}"
            write_tiff(directory / f"{stack_name}.tif", volume)
            particles = zip(truth.centres, truth.radii, truth.taxa, strict=True)
            return [[stack_name, *centre, radius, taxon] for centre, radius, taxon in particles]

        truth_rows = []
        with create_progress_bar(stacks, "stacks", "Simulating", progress) as progress_bar:
            for stack_rows in map_in_threads(write_stack, range(stacks), choose_backend("cpu"), _STACK_THREAD_COUNT):
                truth_rows += stack_rows
                progress_bar.update()
        write_table(directory / "truth.csv", _TRUTH_COLUMNS, truth_rows)
        write_manifest(directory)


@document_shared_parameters
def simulate_grains(
    out: FilePath,
    *,
    each: int = 20,
    seed: int = defaults.DEFAULT_SIMULATION_SEED,
    mode: Mode = "transmitted",
    overwrite: bool = False,
    progress: bool = False,
) -> None:
    """Write single grains of every simulated taxon, with one subdirectory per taxon as `train` expects.

    Parameters
    ----------
    out : str or path-like
        The output directory.
    each : int, default 20
        The number of grains per taxon.
    seed : int, default 0
        Determines all random choices.
    mode : {"transmitted", "confocal"}, default "transmitted"
        The simulated microscope.
    %(overwrite)s
    %(progress)s

    Examples
    --------
    >>> gi.simulate_grains("grains", each=1)
    >>> gi.read("grains/Betula/grain_000.tif").voxel_size
    (1.5, 0.3225, 0.3225)
    """
    simulator = _SIMULATORS[validate_choice(mode, MODES, "mode (--mode)")]
    _check_minimum(each, 1, "each (--single-grains)")
    _check_minimum(seed, 0, "seed (--seed)")
    jobs = [(taxon_index, taxon, index) for taxon_index, taxon in enumerate(TAXA) for index in range(each)]

    with write_directory_atomically(Path(out), overwrite, is_simulated_directory) as directory:

        def write_grain(job: tuple[int, str, int]) -> None:
            taxon_index, taxon, index = job
            volume = simulator.simulate_grain(taxon, [seed, index, _SINGLE_GRAIN_STREAM, taxon_index])
            (directory / taxon).mkdir(exist_ok=True)
            write_tiff(directory / taxon / f"grain_{index:03}.tif", volume)

        with create_progress_bar(len(jobs), "grains", "Simulating", progress) as progress_bar:
            for _ in map_in_threads(write_grain, jobs, choose_backend("cpu")):
                progress_bar.update()
        write_manifest(directory)
