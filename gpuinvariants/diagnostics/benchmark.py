"""The speed of this machine, measured against the hour in which a monitor records a sample."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpuinvariants.backend import choose_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.learning.training import train
from gpuinvariants.types import BackendName
from gpuinvariants.workflows.analyze import analyze
from gpuinvariants.workflows.simulate import simulate_grains, simulate_sample

STACKS_PER_HOUR = 225
_SECONDS_PER_PERCENT_OF_HOUR = 36
_DISTINCT_STACK_COUNT = 4
_TRAINING_GRAINS_PER_TAXON = 8
_WARM_UP_STACK_COUNT = 16  # enough for `analyze` to start worker processes

_FUSED_STAGE = "detect to classify"
_FUSIBLE_STAGES = ("detect", "outline", "describe", "classify")
_REPORTED_STAGES = ("read", *_FUSIBLE_STAGES, _FUSED_STAGE, "measure", "write", "elapsed")


@document_shared_parameters
def bench(
    *, stacks: int = 64, shape: tuple[int, int, int] | None = None, threads: int | None = None, progress: bool = False
) -> dict[BackendName, dict[str, float | None]]:
    """Time `analyze` on simulated monitor stacks, on each backend that works on this machine.

    Stage times are summed over the workers, so their total can exceed the elapsed time. The files are read from the
    operating system's cache.

    Parameters
    ----------
    stacks : int, default 64
        The number of timed stacks.
    shape : tuple of int, optional
        The (z, y, x) voxels of a stack. By default the monitor's (70, 1040, 1392).
    %(threads)s
    %(progress)s

    Returns
    -------
    dict
        For "cpu" and, if it works, "cuda": milliseconds per stack for each stage, and the seconds and the percentage
        of an hour that 225 stacks take. A GPU fuses four stages into "detect to classify", and has None for each.

    Examples
    --------
    >>> timings = gi.bench(stacks=1, shape=(12, 200, 200))
    >>> timings["cpu"]["elapsed, ms a stack"] > 0
    True
    """
    if stacks < 1:
        raise InputError(f"stacks must be 1 or more, not {stacks}.")
    timings_by_backend = {}
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        simulate_grains(directory / "grains", each=_TRAINING_GRAINS_PER_TAXON, progress=progress)
        model = train(directory / "grains", mode="transmitted")
        stack_paths = _create_stacks(directory, stacks, shape, progress)
        # The stacks are duplicates of each other, which only `keep_flagged` counts.
        analyze_stacks = functools.partial(
            analyze, out=directory / "result", model=model, threads=threads, keep_flagged=True, overwrite=True
        )
        backend_names: list[BackendName] = ["cpu", "cuda"] if choose_backend().name == "cuda" else ["cpu"]
        for backend_name in backend_names:
            analyze_stacks(stack_paths[:_WARM_UP_STACK_COUNT], backend=backend_name)  # also compiles the kernels
            result = analyze_stacks(stack_paths, backend=backend_name, progress=progress)
            timings_by_backend[backend_name] = _summarize_timings(result.run["seconds"], stacks)
    return timings_by_backend


def _create_stacks(directory: Path, stack_count: int, shape: tuple[int, int, int] | None, progress: bool) -> list[Path]:
    """Return `stack_count` hard links to a few simulated stacks."""
    simulate_sample(directory / "sample", stacks=_DISTINCT_STACK_COUNT, shape=shape, progress=progress)
    source_paths = sorted((directory / "sample").glob("*.tif"))
    link_paths = [directory / f"{index}.tif" for index in range(stack_count)]
    for index, link_path in enumerate(link_paths):
        link_path.hardlink_to(source_paths[index % len(source_paths)])
    return link_paths


def _summarize_timings(stage_seconds: Mapping[str, float], stack_count: int) -> dict[str, float | None]:
    seconds = dict(stage_seconds)
    seconds.setdefault(_FUSED_STAGE, sum(seconds.get(stage, 0) for stage in _FUSIBLE_STAGES))
    timings = {
        f"{stage}, ms a stack": 1000 * seconds[stage] / stack_count if stage in seconds else None
        for stage in _REPORTED_STAGES
    }
    sample_seconds = seconds["elapsed"] / stack_count * STACKS_PER_HOUR
    timings[f"an hour's {STACKS_PER_HOUR} stacks, s"] = sample_seconds
    timings["% of the hour"] = sample_seconds / _SECONDS_PER_PERCENT_OF_HOUR
    return timings
