"""Work that runs beside the server, so that it delays no key press."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from gpuinvariants.errors import BackendError, InputError
from gpuinvariants.labeling.messages import TaskStatus
from gpuinvariants.labeling.open_result import escape_file_name
from gpuinvariants.workflows.recount import recount_result

log = logging.getLogger(__name__)

type ProgressCallback = Callable[[str], None]

_RECOUNT_DELAY_SECONDS = 0.7


def _describe_failure(error: Exception) -> TaskStatus:
    """Call it while handling `error`. An unexpected one is logged with its traceback."""
    if not isinstance(error, InputError | BackendError | OSError):
        log.exception("A background task failed.")
    return TaskStatus(state="failed", message=escape_file_name(str(error) or type(error).__name__))


class TaskCancelledError(Exception):
    """Raised by a `ProgressCallback` once the server stops."""


class BackgroundTask:
    """Runs a function, one call at a time. The function reports its progress, and returns its final message."""

    def __init__(self, function: Callable[[ProgressCallback], str]) -> None:
        self._function = function
        self._start_lock = threading.Lock()
        self._is_cancelled = False
        self.status = TaskStatus()

    def start(self) -> None:
        with self._start_lock:
            if self.status.state != "running":
                self.status = TaskStatus(state="running", message="Starting")
                threading.Thread(target=self._run, daemon=True).start()

    def cancel(self) -> None:
        self._is_cancelled = True

    def _report_progress(self, message: str) -> None:
        if self._is_cancelled:
            raise TaskCancelledError
        self.status = TaskStatus(state="running", message=message)

    def _run(self) -> None:
        try:
            self.status = TaskStatus(state="finished", message=self._function(self._report_progress))
        except Exception as error:
            if not self._is_cancelled:
                self.status = _describe_failure(error)


class Recounter:
    """Updates the counts and the report of each edited result, once the edits pause."""

    def __init__(self) -> None:
        self._pending_directories: dict[Path, None] = {}
        self._condition = threading.Condition()
        self._is_closing = False
        self.status = TaskStatus()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def schedule(self, result_directory: Path) -> None:
        with self._condition:
            self._pending_directories[result_directory] = None
            if self.status.state != "failed":
                self.status = TaskStatus(state="running")
            self._condition.notify()

    def close(self) -> None:
        """Finish the pending recounts."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        self._thread.join()

    def _wait_for_directories(self) -> list[Path]:
        with self._condition:
            self._condition.wait_for(lambda: self._pending_directories or self._is_closing)
            while not self._is_closing and self._condition.wait(_RECOUNT_DELAY_SECONDS):
                pass  # each edit restarts the delay
            directories = list(self._pending_directories)
            self._pending_directories.clear()
            return directories

    def _run(self) -> None:
        while directories := self._wait_for_directories():
            status = TaskStatus(state="finished")
            for directory in directories:
                try:
                    recount_result(directory)
                except Exception as error:
                    status = _describe_failure(error)
                    log.warning("The counts of %s are out of date: %s", directory, status.message)
            with self._condition:
                is_pending = self._pending_directories and status.state != "failed"
                self.status = TaskStatus(state="running") if is_pending else status
