"""Analyse one sample of the inbox into its result directory, resuming from checkpoints."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.errors import InputError
from gpuinvariants.execution.executor import Executor
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.directory_lock import is_directory_held
from gpuinvariants.io.images import Reading
from gpuinvariants.io.results import is_replaceable
from gpuinvariants.io.sample_sheet import SAMPLE_SHEET_FILE_NAME, SampleSheet, find_sample_sheet, read_sample_sheet
from gpuinvariants.io.schemas import RunRecord
from gpuinvariants.monitoring.checkpoints import CheckpointStore
from gpuinvariants.monitoring.inbox import DirectorySnapshot, SampleNotReadyError, is_sample_sheet, is_stack_file
from gpuinvariants.monitoring.planning import AnalyzeSample, KeepParticles, plan_sample
from gpuinvariants.monitoring.seen_files import SeenFilesStore
from gpuinvariants.monitoring.state import CHECKPOINTS_DIRECTORY
from gpuinvariants.pipeline.fields import Field, find_fields
from gpuinvariants.pipeline.jobs import StackJob, create_stack_jobs, run_stack_jobs
from gpuinvariants.pipeline.results import StackOutcome, StackResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.types import FilePath, ImageGrouping
from gpuinvariants.workflows.correct import ESTIMATE_FLAT_FIELD, resolve_flat_field
from gpuinvariants.workflows.field_placement import place_fields
from gpuinvariants.workflows.run_record import serialize_analysis
from gpuinvariants.workflows.sample import process_sample
from gpuinvariants.workflows.sheet_correction import apply_corrected_sheet

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ProcessedSample:
    result_name: str
    sheet: SampleSheet
    run: RunRecord | None
    """None if the result was left as it is."""
    analyzed_stack_count: int | None = None
    """Excludes the stacks that were loaded from checkpoints. None if the result kept its particles."""
    outdated_reason: str | None = None
    """Why some changes of the sample are not in its result."""


@dataclass(frozen=True, kw_only=True)
class SampleProcessor:
    """The settings and resources that all samples of a monitor share. Timeouts are in seconds."""

    output_directory: Path
    seen_files: SeenFilesStore
    executor: Executor
    analysis: Analysis
    reading: Reading
    images_are: ImageGrouping | None
    estimate_flat_field: bool
    dark: FilePath | None
    error_rates: Mapping[str, ErrorRates]
    keep_flagged: bool
    settle_timeout: float
    missing_stack_timeout: float

    def process_directory(self, sample_directory: Path) -> ProcessedSample:
        """Write or update the sample's result, or raise `SampleNotReadyError`."""
        snapshot = DirectorySnapshot.from_directory(sample_directory)
        sheet = self._read_settled_sheet(snapshot)
        has_timed_out = snapshot.get_idle_seconds() >= self.missing_stack_timeout
        plan = plan_sample(self.seen_files, snapshot, sheet, has_timed_out=has_timed_out)
        if isinstance(plan, KeepParticles):
            return self._update_kept_result(snapshot, sheet, plan)
        fields = self._find_fields(snapshot, required_count=0 if has_timed_out else sheet.stacks or 0)
        return self._analyze_sample(snapshot, sheet, fields, plan)

    def _update_kept_result(
        self, snapshot: DirectorySnapshot, sheet: SampleSheet, plan: KeepParticles
    ) -> ProcessedSample:
        """Apply a corrected sample sheet, which needs no stacks and leaves the labels as they are."""
        seen_files = plan.seen_files
        result = None
        sheet_name = next(filter(is_sample_sheet, plan.modified_files), None)
        if sheet_name and plan.is_sheet_applicable:
            result = apply_corrected_sheet(plan.result_directory, sheet, self.analysis.air_per_mm2)
            if result:
                seen_files = seen_files | {sheet_name: snapshot.describe_file(sheet_name)}
        self.seen_files.save_record(snapshot, plan.result_directory.name, seen_files, has_skipped_stacks=False)

        outdated_reason = None
        if ignored_files := snapshot.list_modified_files(seen_files):
            self.seen_files.decline_changes(snapshot)
            outdated_reason = (
                f"{len(ignored_files)} file(s) changed, such as {min(ignored_files)}, but the result "
                f"{plan.result_directory.name} is not redone: {plan.reason}."
            )
        return ProcessedSample(
            result_name=plan.result_directory.name,
            sheet=sheet,
            run=result.run if result else None,
            outdated_reason=outdated_reason,
        )

    def _analyze_sample(
        self, snapshot: DirectorySnapshot, sheet: SampleSheet, fields: Sequence[Field], plan: AnalyzeSample
    ) -> ProcessedSample:
        sample_name = snapshot.directory.name
        sheet, placements = place_fields(snapshot.directory, sheet, fields)
        analysis = self._resolve_analysis(sheet, fields)
        checkpoints = self._open_checkpoints(sample_name, analysis)

        jobs = create_stack_jobs(fields, skippable_errors=(InputError,), materialize=True)
        keys = [_get_checkpoint_key(job, snapshot) for job in jobs]
        is_checkpointed = [key in checkpoints for key in keys]
        pending_jobs = [job for job, is_finished in zip(jobs, is_checkpointed, strict=True) if not is_finished]

        def iterate_outcomes() -> Generator[tuple[Field, StackOutcome]]:
            with closing(run_stack_jobs(self.executor, pending_jobs, analysis)) as new_outcomes:
                for field, key, is_finished in zip(fields, keys, is_checkpointed, strict=True):
                    outcome = checkpoints.load_result(key) if is_finished else next(new_outcomes)
                    if not is_finished and isinstance(outcome, StackResult):
                        checkpoints.save_result(key, outcome)
                        log.debug("%s: finished %s", sample_name, field.name)
                    yield field, outcome

        result_name = plan.result_directory.name
        with (
            write_directory_atomically(plan.result_directory, not plan.is_new, is_replaceable) as partial_directory,
            closing(iterate_outcomes()) as outcomes,
        ):
            result = process_sample(
                partial_directory,
                outcomes,
                analysis,
                title=result_name,
                sheet=sheet,
                placements=placements,
                notes=sheet.list_air_conflicts(self.analysis.air_per_mm2),
                error_rates=self.error_rates,
                keep_flagged=self.keep_flagged,
            )
            seen_files = snapshot.describe_files()
            if snapshot.is_outdated():
                raise SampleNotReadyError("a file changed while it was read", is_settling=True)
            if not plan.is_new and (
                is_directory_held(plan.result_directory) or not is_replaceable(plan.result_directory)
            ):
                raise SampleNotReadyError("its result was opened for labelling meanwhile", is_settling=True)
            has_skipped_stacks = bool(result.run["skipped"])
            # The record is saved before a first result appears, but only after an existing one is replaced. A kill
            # at any point then leaves neither a result without a record nor an old result with a new record.
            if plan.is_new:
                self.seen_files.discard_backup(plan.result_directory)
                self.seen_files.save_record(snapshot, result_name, seen_files, has_skipped_stacks=has_skipped_stacks)
        if not plan.is_new:
            self.seen_files.save_record(snapshot, result_name, seen_files, has_skipped_stacks=has_skipped_stacks)
        checkpoints.delete_all()
        return ProcessedSample(
            result_name=result_name, sheet=sheet, run=result.run, analyzed_stack_count=len(pending_jobs)
        )

    def _read_settled_sheet(self, snapshot: DirectorySnapshot) -> SampleSheet:
        if snapshot.has_open_writer():
            raise SampleNotReadyError("a file is open for writing", is_settling=False)
        if snapshot.get_idle_seconds() < self.settle_timeout:
            raise SampleNotReadyError("a file has just changed", is_settling=True)
        return read_sample_sheet(find_sample_sheet(snapshot.directory) or snapshot.directory / SAMPLE_SHEET_FILE_NAME)

    def _find_fields(self, snapshot: DirectorySnapshot, required_count: int) -> list[Field]:
        """Return the sample's stacks, or raise `SampleNotReadyError` if there are fewer than `required_count`."""
        if required_count and not any(map(is_stack_file, snapshot.files)):
            raise SampleNotReadyError(f"none of its {required_count} stacks has arrived", is_settling=False)
        fields = find_fields(snapshot.directory, self.reading, self.images_are)
        if len(fields) < required_count:
            raise SampleNotReadyError(f"{len(fields)} of its {required_count} stacks have arrived", is_settling=False)
        return fields

    def _resolve_analysis(self, sheet: SampleSheet, fields: Sequence[Field]) -> Analysis:
        """Add the settings that differ between samples."""
        analysis = replace(self.analysis, air_per_mm2=sheet.resolve_air_per_mm2(self.analysis.air_per_mm2))
        if self.estimate_flat_field:
            return replace(analysis, flat_field=resolve_flat_field(list(fields), ESTIMATE_FLAT_FIELD, self.dark))
        return analysis

    def _open_checkpoints(self, sample_name: str, analysis: Analysis) -> CheckpointStore:
        settings = (serialize_analysis(analysis), self.reading)
        return CheckpointStore(self.output_directory / CHECKPOINTS_DIRECTORY / sample_name, settings)


def _get_checkpoint_key(job: StackJob, snapshot: DirectorySnapshot) -> object:
    """Return all that the job's result depends on, apart from the settings."""
    return job.field.name, job.render_overview, [snapshot.get_signatures(path) for path in job.field.paths]
