"""An ordered map over the workers of a Dask cluster."""

import os
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from gpuinvariants.backend import Backend, choose_backend, count_cuda_devices
from gpuinvariants.errors import BackendError, InputError
from gpuinvariants.execution.library_threads import limit_library_threads
from gpuinvariants.execution.workers import get_worker_count, iterate_results, keep_freed_memory
from gpuinvariants.types import BackendChoice

type DaskClient = Any
type DaskCluster = Any

_DEFAULT_THREADS_PER_GPU = 4
_CONNECT_TIMEOUT_SECONDS = 15
_FIRST_WORKER_TIMEOUT_SECONDS = 120
_LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def _import_distributed() -> ModuleType:
    try:
        import distributed
    except ModuleNotFoundError:
        raise InputError(
            "scheduler (--scheduler) and gpus (--gpus) need Dask. Install gpuinvariants with its [cluster] extra."
        ) from None
    module: ModuleType = distributed
    return module


def _parse_gpu_indices(gpus: str, device_count: int) -> list[int]:
    if gpus == "all":
        return list(range(device_count))
    entries = gpus.split(",")
    if not all(entry.isdecimal() and int(entry) < device_count for entry in entries):
        raise InputError(
            f"gpus (--gpus) must be 'all' or a list of indices from 0 to {device_count - 1}, not {gpus!r}."
        )
    return [int(entry) for entry in entries]


def start_gpu_cluster(gpus: str, threads: int | None = None) -> DaskCluster:
    """Start a cluster on the loopback address. Each GPU in `gpus` ("all" or "0,2") gets a worker with `threads`."""
    device_count = count_cuda_devices()
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(device_count)))).split(",")
    gpu_indices = _parse_gpu_indices(gpus, device_count)
    thread_count = _DEFAULT_THREADS_PER_GPU if threads is None else get_worker_count(threads)
    distributed = _import_distributed()

    workers = {}
    for index in gpu_indices:
        options = {"nthreads": thread_count, "memory_limit": 0, "env": {"CUDA_VISIBLE_DEVICES": visible_devices[index]}}
        workers[f"gpu-{index}"] = {"cls": distributed.Nanny, "options": {**options, **_LOOPBACK_OPTIONS}}
    scheduler = {"cls": distributed.Scheduler, "options": {"port": 0, **_LOOPBACK_OPTIONS}}
    return distributed.SpecCluster(workers, scheduler)


@contextmanager
def connect_client(cluster: DaskCluster | str) -> Iterator[DaskClient]:
    """Connect to a cluster or a scheduler's address, and wait for its first worker."""
    distributed = _import_distributed()
    with ExitStack() as resources:
        try:
            client = distributed.Client(cluster, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            resources.enter_context(client)
            client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler with workers answers at {cluster} ({error}). "
                "Start them first, or correct scheduler (--scheduler)."
            ) from error
        yield client


def _return_argument[Value](value: Value) -> Value:
    return value


def _run_on_worker[Job, Result](task: Callable[[Job, Backend], Result], job: Job, backend: BackendChoice) -> Result:
    keep_freed_memory()
    worker_backend = choose_backend(backend)
    worker_backend.bind_thread()
    with limit_library_threads():
        return task(job, worker_backend)


def map_on_cluster[Job, Result](
    task: Callable[[Job, Backend], Result], jobs: Iterable[Job], client: DaskClient, backend: BackendChoice
) -> Generator[Result]:
    """Map `task` over `jobs` on a cluster. Each worker resolves `backend` on its own machine."""
    # The task passes through the scheduler once. Unlike scattered data, a future's result survives its worker's death.
    shared_task = client.submit(_return_argument, task, key=f"task-{uuid.uuid4().hex}")
    futures = (client.submit(_run_on_worker, shared_task, job, backend, pure=False) for job in jobs)
    try:
        yield from iterate_results(futures, lambda: 2 * sum(client.nthreads().values()))
    except _import_distributed().KilledWorker as error:
        raise BackendError(f"One job killed several Dask workers ({error}). Give the workers more memory.") from error
