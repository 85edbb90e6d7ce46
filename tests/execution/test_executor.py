"""The local executor, on jobs that are not stacks."""

import os

import cv2
import pytest

import gpuinvariants as gi
from gpuinvariants.execution.executor import create_executor
from gpuinvariants.execution.library_threads import limit_library_threads


@pytest.mark.parametrize(("job_count", "worker_kind"), [(0, "thread"), (5, "thread"), (16, "process")])
def test_results_arrive_in_job_order(job_count, worker_kind):
    with create_executor("cpu", threads=2) as executor:
        assert executor.get_worker_kind(job_count) == worker_kind
        results = list(executor.map(lambda job, backend: (job**2, backend.name, os.getpid()), range(job_count)))
    assert [result[:2] for result in results] == [(job**2, "cpu") for job in range(job_count)]
    assert all((pid == os.getpid()) == (worker_kind == "thread") for _, _, pid in results)


def test_closing_the_results_leaves_later_jobs_unstarted():
    started_jobs = []
    with create_executor("cpu", threads=1) as executor:
        results = executor.map(lambda job, _: started_jobs.append(job), range(100))
        next(results)
        results.close()
    assert started_jobs in ([0], [0, 1])


def test_threads_cannot_apply_to_an_existing_cluster():
    with pytest.raises(gi.InputError, match=r"threads \(--threads\) is 2"), create_executor(threads=2, scheduler=""):
        pass


def test_last_user_restores_the_library_thread_count():
    original_count = cv2.getNumThreads()
    with limit_library_threads():
        with limit_library_threads():
            pass
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == original_count
