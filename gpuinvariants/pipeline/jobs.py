"""Stacks as the jobs of an executor, with their error handling."""

import functools
import gc
import threading
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from gpuinvariants.backend import Backend, choose_backend
from gpuinvariants.errors import InputError, UnreadableError
from gpuinvariants.execution.executor import Executor
from gpuinvariants.pipeline.fields import SKIP_BROKEN_HINT, Field
from gpuinvariants.pipeline.results import SkippedStack, StackOutcome, StackResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.stack import analyze_field

_MAX_FIELD_OVERVIEWS = 8

_retry_lock = threading.Lock()
"""Serializes the retries after a MemoryError, so that they do not compete for memory."""


@dataclass(frozen=True)
class StackJob:
    field: Field
    render_overview: bool
    skippable_errors: tuple[type[Exception], ...]
    """The errors that give a `SkippedStack` instead of ending the run."""
    materialize: bool
    """Whether the worker computes all tiles before it returns."""


def create_stack_jobs(
    fields: Sequence[Field], *, skippable_errors: tuple[type[Exception], ...] = (), materialize: bool = False
) -> list[StackJob]:
    """Return a job for each field of a sample. The first few render an overview for the report."""
    return [
        StackJob(field, index < _MAX_FIELD_OVERVIEWS, skippable_errors, materialize)
        for index, field in enumerate(fields)
    ]


def _compute_stack(analysis: Analysis, job: StackJob, backend: Backend) -> StackResult:
    result = analyze_field(job.field, analysis, backend, job.render_overview)
    return replace(result, tiles=list(result.tiles)) if job.materialize else result


def _compute_stack_with_retry(analysis: Analysis, job: StackJob, backend: Backend) -> StackResult:
    # The retry is outside any `except` block, because the exception's traceback holds the failed attempt's arrays.
    with suppress(MemoryError):
        return _compute_stack(analysis, job, backend)
    with _retry_lock:
        gc.collect()
        backend.release_memory()
        return _compute_stack(analysis, job, backend)


def _run_job(analysis: Analysis, job: StackJob, backend: Backend) -> StackOutcome:
    try:
        return _compute_stack_with_retry(analysis, job, backend)
    except job.skippable_errors as error:
        return SkippedStack(str(error))
    except UnreadableError as error:
        raise InputError(f"{error} {SKIP_BROKEN_HINT}") from error


def _run_job_unless_streamed(analysis: Analysis, job: StackJob, backend: Backend) -> StackOutcome | None:
    """Return None for a stack whose tiles are computed on demand, because an iterator cannot leave its process."""
    outcome = _run_job(analysis, job, backend)
    is_streamed = isinstance(outcome, StackResult) and not isinstance(outcome.tiles, list)
    return None if is_streamed else outcome


def run_stack_jobs(executor: Executor, jobs: Sequence[StackJob], analysis: Analysis) -> Generator[StackOutcome]:
    """Yield each job's outcome in order. Workers read their stacks themselves, under the caller's paths."""
    worker_kind = executor.get_worker_kind(len(jobs))
    if worker_kind == "thread":
        yield from executor.map(functools.partial(_run_job, analysis), jobs)
        return

    remote_jobs = [
        replace(job, field=job.field.make_absolute(), materialize=job.materialize or worker_kind == "cluster")
        for job in jobs
    ]
    with closing(executor.map(functools.partial(_run_job_unless_streamed, analysis), remote_jobs)) as outcomes:
        for job, outcome in zip(jobs, outcomes, strict=True):
            yield _run_job(analysis, job, choose_backend("cpu")) if outcome is None else outcome
