"""The monitor's state directory: its lock, and the counters that `status` and Prometheus report."""

import fcntl
import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from gpuinvariants.errors import InputError
from gpuinvariants.io.atomic import remove_abandoned_output
from gpuinvariants.io.records import read_record, write_record
from gpuinvariants.io.schemas import MONITOR_STATE_FORMAT, MonitorStateRecord
from gpuinvariants.types import FilePath

log = logging.getLogger(__name__)

# Relative to the output directory.
STATE_DIRECTORY = Path(".monitor")
SEEN_FILES_DIRECTORY = STATE_DIRECTORY / "seen"
CHECKPOINTS_DIRECTORY = STATE_DIRECTORY / "work"
BACKUPS_DIRECTORY = STATE_DIRECTORY / "replaced"
_STATE_FILE = STATE_DIRECTORY / "state.json"
_LOCK_FILE = STATE_DIRECTORY / "lock"

# `monitor_status` holds the lock briefly, so a starting monitor retries.
_LOCK_ATTEMPT_COUNT = 10
_LOCK_RETRY_SECONDS = 0.05


class MonitorStatus(TypedDict):
    """The result of `monitor_status`, which documents the keys."""

    running: bool
    backlog_samples: int
    working_on: str | None
    seconds_a_stack: float | None
    budget_seconds_a_stack: float | None
    last_sample: str | None
    samples: int
    stacks: int
    stacks_left_out: int
    failures: int
    failing: dict[str, str]
    failing_samples: int
    last_sample_age_seconds: float | None
    last_sample_rejected_share: float | None
    last_sample_flags: list[str]
    reused_names: dict[str, str]
    outdated: dict[str, str]
    outdated_samples: int


def read_state(output_directory: Path) -> MonitorStateRecord:
    """Return the saved state. A damaged file resets the counters, since it holds nothing that the results lack."""
    path = output_directory / _STATE_FILE
    if path.exists():
        try:
            state = read_record(MONITOR_STATE_FORMAT, path)
            if state.last_sample_time is not None:
                # Format 1 can hold a mistyped year, which would hide every later sample.
                state.last_sample_time = min(state.last_sample_time, path.stat().st_mtime, time.time())
            return state
        except InputError as error:
            log.warning("%s", error)
    return MonitorStateRecord()


def write_state(output_directory: Path, state: MonitorStateRecord) -> None:
    """Save the state. A failure, such as a full disk, is logged and does not stop the monitor."""
    try:
        write_record(MONITOR_STATE_FORMAT, output_directory / _STATE_FILE, state)
    except OSError as error:
        log.warning("The monitor's state cannot be saved: %s", error)


def build_status(state: MonitorStateRecord, *, running: bool) -> MonitorStatus:
    last_time = state.last_sample_time
    return MonitorStatus(
        running=running,
        backlog_samples=state.backlog_samples,
        working_on=state.working_on if running else None,
        seconds_a_stack=state.seconds_a_stack,
        budget_seconds_a_stack=state.budget_seconds_a_stack,
        last_sample=state.last_sample,
        samples=state.samples,
        stacks=state.stacks,
        stacks_left_out=state.stacks_left_out,
        failures=state.failures,
        failing=dict(state.failing),
        failing_samples=len(state.failing),
        last_sample_age_seconds=None if last_time is None else max(time.time() - last_time, 0.0),
        last_sample_rejected_share=state.last_sample_rejected_share,
        last_sample_flags=list(state.last_sample_flags),
        reused_names=dict(state.reused_names),
        outdated=dict(state.outdated),
        outdated_samples=len(state.outdated),
    )


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Exclude other monitors. The kernel releases the lock when the process ends, also after a kill."""
    (output_directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    with (output_directory / _LOCK_FILE).open("a") as lock_file:
        for _ in range(_LOCK_ATTEMPT_COUNT):
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(_LOCK_RETRY_SECONDS)
        else:
            raise InputError(f"Another monitor is writing to {output_directory}. Stop it, or change out (--out).")
        yield


def remove_stale_files(inbox: Path, output_directory: Path, is_pending: Callable[[Path], bool]) -> None:
    """Delete what a killed monitor left: partial results, and checkpoints of samples that are finished or removed."""
    remove_abandoned_output(output_directory)
    for checkpoint_directory in (output_directory / CHECKPOINTS_DIRECTORY).glob("*"):
        if not is_pending(inbox / checkpoint_directory.name):
            shutil.rmtree(checkpoint_directory, ignore_errors=True)


def _is_monitor_running(output_directory: Path) -> bool:
    try:
        with (output_directory / _LOCK_FILE).open() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError, NotADirectoryError:
        raise InputError(
            f"No monitor has written to {output_directory}. Pass the directory that was the monitor's out (--out)."
        ) from None
    return False


def monitor_status(out: FilePath) -> MonitorStatus:
    """Report whether a monitor runs on an output directory, and its latest counters.

    Parameters
    ----------
    out : path
        The monitor's output directory.

    Returns
    -------
    dict
        With these keys; a value that is not known yet is None.

        - `running`, and `working_on`: the name of the sample being analysed.
        - `backlog_samples`: the number of complete samples that wait or are being analysed.
        - `seconds_a_stack`: the elapsed seconds per stack of the last sample. `budget_seconds_a_stack`: that
          sample's duration per stack, or an hour per stack count if it has no times.
        - `last_sample`, `last_sample_age_seconds`: the newest sample with a result, and the time since its end.
        - `last_sample_rejected_share`: the fraction of that sample's grains that the model rejected.
          `last_sample_flags`: its faults.
        - `reused_names`: the newest result's name, for each inbox name that several samples have had.
        - `outdated`: by sample name, why a change in the inbox is not in its result. `outdated_samples`: their number.
        - `samples`, `stacks`, `stacks_left_out`, `failures`: totals, which continue across restarts.
        - `failing`: the error message by sample name. `failing_samples`: their number.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path("inbox").mkdir()
    >>> failures = gi.monitor("inbox", "results", model="demo/demo.model", once=True)
    >>> status = gi.monitor_status("results")
    >>> status["running"], status["samples"]
    (False, 0)
    """
    output_directory = Path(out)
    running = _is_monitor_running(output_directory)
    return build_status(read_state(output_directory), running=running)
