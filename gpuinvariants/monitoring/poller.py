"""Poll the inbox, process the samples that need it, retry those that fail, and keep the counters."""

import logging
import math
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuinvariants.errors import InputError
from gpuinvariants.io.schemas import MonitorStateRecord, RunRecord
from gpuinvariants.monitoring.inbox import (
    DirectorySnapshot,
    FileSignature,
    SampleNotReadyError,
    list_sample_directories,
)
from gpuinvariants.monitoring.sample_processor import ProcessedSample, SampleProcessor
from gpuinvariants.monitoring.state import write_state

log = logging.getLogger(__name__)

_MIN_RETRY_SECONDS = 5.0
_MAX_RETRY_SECONDS = 600.0
_DEFAULT_SAMPLE_SECONDS = 3600.0
_CLOCK_TOLERANCE_SECONDS = 600.0


@dataclass(frozen=True)
class _Retry:
    """A failed sample is retried at `due_time` (of `time.monotonic`), or as soon as its files differ from `files`."""

    due_time: float
    delay_seconds: float
    files: dict[str, FileSignature] | None


class InboxPoller:
    """Runs the samples of `inbox` through `processor`, one at a time, and updates `state` in place."""

    def __init__(self, inbox: Path, processor: SampleProcessor, state: MonitorStateRecord) -> None:
        self._inbox = inbox
        self._processor = processor
        self._state = state
        self._retries: dict[str, _Retry] = {}
        state.outdated = {}  # the first poll finds them again

    def poll_inbox(self) -> dict[str, SampleNotReadyError]:
        """Attempt each pending sample in name order. Return the reasons of those that are not ready, by name."""
        sample_directories = list_sample_directories(self._inbox)
        sample_names = {directory.name for directory in sample_directories}
        self._state.outdated = {name: reason for name, reason in self._state.outdated.items() if name in sample_names}
        pending_directories = list(filter(self.is_pending, sample_directories))
        pending_names = {directory.name for directory in pending_directories}
        self._state.failing = {name: reason for name, reason in self._state.failing.items() if name in pending_names}

        waiting_samples: dict[str, SampleNotReadyError] = {}
        for index, directory in enumerate(pending_directories):
            self._state.backlog_samples = len(pending_directories) - index + len(waiting_samples)
            try:
                self._attempt_sample(directory)
            except SampleNotReadyError as reason:
                waiting_samples[directory.name] = reason
        self._state.backlog_samples = len(waiting_samples)
        write_state(self._processor.output_directory, self._state)
        return waiting_samples

    def is_pending(self, directory: Path) -> bool:
        try:
            return self._processor.seen_files.has_changes(directory)
        except OSError, InputError:
            return True  # the attempt either rewrites a damaged record or reports the error

    def _is_backing_off(self, directory: Path) -> bool:
        retry = self._retries.get(directory.name)
        if retry is None or time.monotonic() >= retry.due_time:
            return False
        return DirectorySnapshot.from_directory(directory).files == retry.files

    def _attempt_sample(self, directory: Path) -> None:
        """Process one sample. Only `SampleNotReadyError` propagates, so a failure does not affect other samples."""
        start_time = time.monotonic()
        try:
            if self._is_backing_off(directory):
                return
            self._state.working_on = directory.name
            write_state(self._processor.output_directory, self._state)
            sample = self._processor.process_directory(directory)
            self._record_success(directory.name, sample, time.monotonic() - start_time)
        except SampleNotReadyError:
            raise
        except Exception as error:
            self._record_failure(directory, error)
        finally:
            self._state.working_on = None

    def _record_success(self, sample_name: str, sample: ProcessedSample, elapsed_seconds: float) -> None:
        state = self._state
        self._retries.pop(sample_name, None)
        state.failing.pop(sample_name, None)
        state.outdated.pop(sample_name, None)
        if sample.outdated_reason:
            log.warning("%s: %s", sample_name, sample.outdated_reason)
            state.outdated[sample_name] = sample.outdated_reason
        run = sample.run
        if run is None:
            return

        if sample.result_name not in (sample_name, state.reused_names.get(sample_name)):
            log.info(
                "%s is a new sample under an earlier one's name. Its result is %s", sample_name, sample.result_name
            )
            state.reused_names[sample_name] = sample.result_name
        self._record_last_sample(sample, run)
        if sample.analyzed_stack_count is None:
            log.info("%s: counted again with its corrected sample.toml", sample.result_name)
            return
        state.samples += 1
        state.stacks += sample.analyzed_stack_count
        state.stacks_left_out += len(run["skipped"])
        if sample.analyzed_stack_count:
            sheet = sample.sheet
            sample_seconds = _DEFAULT_SAMPLE_SECONDS
            if sheet.start and sheet.end:
                sample_seconds = sheet.end.timestamp() - sheet.start.timestamp()
            state.seconds_a_stack = elapsed_seconds / sample.analyzed_stack_count
            state.budget_seconds_a_stack = sample_seconds / max(len(run["inputs"]), sheet.stacks or 0)
        stack_count = len(run["inputs"])
        log.info(
            "%s: %d particles in %d stacks, %.1f s", sample.result_name, run["particles"], stack_count, elapsed_seconds
        )

    def _record_last_sample(self, sample: ProcessedSample, run: RunRecord) -> None:
        """A sample cannot end after it was analysed, so a later end, such as a mistyped year, counts as now."""
        state = self._state
        now = time.time()
        end_time = sample.sheet.end.timestamp() if sample.sheet.end else now
        if end_time > now + _CLOCK_TOLERANCE_SECONDS:
            log.warning("%s ends in the future, at %s. Check its sample.toml.", sample.result_name, sample.sheet.end)
        end_time = min(end_time, now)
        if end_time >= (state.last_sample_time or 0) or sample.result_name == state.last_sample:
            state.last_sample = sample.result_name
            state.last_sample_time = end_time
            state.last_sample_rejected_share = run["rejected_share"] if run["model"] else None
            state.last_sample_flags = run["flags"]

    def _record_failure(self, directory: Path, error: Exception) -> None:
        """Log the error, and schedule a retry with exponential backoff."""
        message = str(error) or type(error).__name__
        is_expected = isinstance(error, InputError | OSError | MemoryError)
        log.error("%s failed: %s", directory.name, message, exc_info=None if is_expected else error)
        self._state.failing[directory.name] = message
        self._state.failures += 1

        previous = self._retries.get(directory.name)
        delay_seconds = min(2 * previous.delay_seconds, _MAX_RETRY_SECONDS) if previous else _MIN_RETRY_SECONDS
        # Invalid input fails in the same way until its files change.
        due_time = math.inf if isinstance(error, InputError) else time.monotonic() + delay_seconds
        files = previous.files if previous else None
        with suppress(OSError):
            files = DirectorySnapshot.from_directory(directory).files
        self._retries[directory.name] = _Retry(due_time, delay_seconds, files)
