"""One interface to threads, processes and Dask clusters."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Literal, Protocol

from gpuinvariants.backend import Backend, choose_backend
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.execution.cluster import DaskClient, connect_client, map_on_cluster, start_gpu_cluster
from gpuinvariants.execution.workers import get_worker_count, map_in_processes, map_in_threads
from gpuinvariants.types import BACKEND_CHOICES, BackendChoice

type WorkerKind = Literal["thread", "process", "cluster"]
"""Jobs and results are pickled for all but threads, and only threads share the caller's working directory."""

_MIN_JOBS_FOR_PROCESSES = 16  # fewer do not repay the processes' start-up time


class Executor(Protocol):
    """Runs independent jobs concurrently."""

    def get_worker_kind(self, job_count: int) -> WorkerKind:
        """Return where `map` runs this many jobs."""

    def map[Job, Result](self, task: Callable[[Job, Backend], Result], jobs: Sequence[Job]) -> Generator[Result]:
        """Yield `task(job, backend)` for each job in order. Closing the generator cancels the pending jobs."""


def _run_on_cpu[Job, Result](task: Callable[[Job, Backend], Result], job: Job) -> Result:
    return task(job, choose_backend("cpu"))


@dataclass(frozen=True)
class LocalExecutor:
    """Threads on this machine, or processes for many jobs on the CPU."""

    backend: Backend
    threads: int | None = None

    def get_worker_kind(self, job_count: int) -> WorkerKind:
        if self.backend.name == "cuda" or job_count < _MIN_JOBS_FOR_PROCESSES or get_worker_count(self.threads) == 1:
            return "thread"
        return "process"

    def map[Job, Result](self, task: Callable[[Job, Backend], Result], jobs: Sequence[Job]) -> Generator[Result]:
        if self.get_worker_kind(len(jobs)) == "process":
            return map_in_processes(functools.partial(_run_on_cpu, task), jobs, self.threads)
        return map_in_threads(lambda job: task(job, self.backend), jobs, self.backend, self.threads)


@dataclass(frozen=True)
class ClusterExecutor:
    """The workers of a Dask cluster."""

    client: DaskClient
    backend: BackendChoice

    def get_worker_kind(self, job_count: int) -> WorkerKind:
        return "cluster"

    def map[Job, Result](self, task: Callable[[Job, Backend], Result], jobs: Sequence[Job]) -> Generator[Result]:
        return map_on_cluster(task, jobs, self.client, self.backend)


def validate_executor_options(
    backend: BackendChoice, threads: int | None, scheduler: str | None, gpus: str | None
) -> None:
    """Raise `InputError` for an invalid value or combination, without starting a worker."""
    get_worker_count(threads)
    validate_choice(backend, BACKEND_CHOICES, "backend (--backend)")
    if gpus is not None and (scheduler is not None or backend == "cpu"):
        raise InputError(
            f"gpus (--gpus) is {gpus!r}, which starts local CUDA workers. "
            'Omit scheduler (--scheduler) and backend="cpu" (--backend cpu).'
        )
    if scheduler is not None and threads is not None:
        raise InputError(
            f"threads (--threads) is {threads}, but the workers of scheduler (--scheduler) have their own thread "
            "counts. Omit it, and set `dask worker --nthreads` instead."
        )


@contextmanager
def create_executor(
    backend: BackendChoice = "auto", threads: int | None = None, scheduler: str | None = None, gpus: str | None = None
) -> Iterator[Executor]:
    """Yield an executor on this machine, on the Dask cluster at `scheduler`, or on a new cluster of local `gpus`."""
    validate_executor_options(backend, threads, scheduler, gpus)
    if scheduler is None and gpus is None:
        local_backend = choose_backend(backend)
        try:
            yield LocalExecutor(local_backend, threads)
        finally:
            local_backend.release_pinned_memory()
        return
    with ExitStack() as resources:
        cluster = scheduler if gpus is None else resources.enter_context(start_gpu_cluster(gpus, threads))
        client = resources.enter_context(connect_client(cluster))
        yield ClusterExecutor(client, backend if gpus is None else "cuda")
