"""One sample's path from the outcomes of its stacks to a result directory: spool, aggregate, then write."""

import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.errors import UnreadableError
from gpuinvariants.io.error_rates import validate_error_rates
from gpuinvariants.io.sample_sheet import SampleSheet
from gpuinvariants.io.schemas import RunSkippedInput
from gpuinvariants.pipeline.aggregation import CountingSettings, StackSummary, aggregate_sample
from gpuinvariants.pipeline.counting import ParticleSummary
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.quality import QualityVerdict
from gpuinvariants.pipeline.quality_metrics import merge_quality_metrics
from gpuinvariants.pipeline.results import SkippedStack, StackOutcome, StackResult, TileResult
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.pipeline.searched_range import describe_unsearched_radii
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.slide import PlacedField, Placement, orient_fields
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.report.sample import SampleReport
from gpuinvariants.workflows.result_directory import ParticleSpool, Result, write_summary_files
from gpuinvariants.workflows.run_record import AnalyzedStack, build_model_record, build_run_record

logger = logging.getLogger(__name__)

_MAX_LOGGED_STACKS = 10


def _add_to_report(report: SampleReport, stack_name: str, first_id: int, tile: TileResult) -> None:
    labels = tile.columns["label"].tolist()
    if tile.overview:
        report.add_overview(stack_name, tile.overview, range(first_id, first_id + len(labels)), labels)
    for row, crop in enumerate(tile.crops):
        if report.needs_thumbnail(labels[row]):
            report.add_thumbnail(stack_name, first_id + row, labels[row], crop.decode_volume, crop.particle)


def _consume_stack(
    field: Field, result: StackResult, spool: ParticleSpool, report: SampleReport, timer: StageTimer, keep_flagged: bool
) -> AnalyzedStack:
    """Pass each tile to the spool and the report, and retain only the stack's summary."""
    tile_particles = []
    tile_metrics = []
    for tile in result.tiles:
        with timer.time_stage("write"):
            _add_to_report(report, field.name, spool.particle_count, tile)
            spool.add_tile(field.name, result.unit, tile)
        timer.add_seconds(tile.seconds)
        tile_particles.append(ParticleSummary.from_columns(tile.columns))
        if tile.quality:
            tile_metrics.append(tile.quality)
    metrics = merge_quality_metrics(tile_metrics) if tile_metrics else None
    sampled_area = SampledArea.from_stack(result.shape, result.voxel_size, result.unit, margin=result.radius[1])
    sampled_area = sampled_area.exclude_rectangles(result.gaps)
    if metrics and not keep_flagged:
        sampled_area = sampled_area.exclude_rectangles(metrics.unsampled)
    summary = StackSummary(
        name=field.name,
        particles=ParticleSummary.concatenate(tile_particles),
        area_mm2=result.area_mm2,
        sampled_area=sampled_area,
        quality=metrics or QualityVerdict(),
    )
    return AnalyzedStack(field, replace(result, tiles=()), summary)


def _place_stacks(
    stacks: Sequence[AnalyzedStack], placements: Mapping[str, Placement], sheet: SampleSheet
) -> list[AnalyzedStack]:
    """Add each field's place on a Hirst slide, oriented by the particles that overlapping fields share."""
    fields = {
        stack.field.name: PlacedField(placement, stack.summary.sampled_area, stack.summary.particles.centres)
        for stack in stacks
        if (placement := placements.get(stack.field.name))
    }
    if fields and sheet.hirst and sheet.hirst["positions"] != "scan":
        placements = dict(zip(fields, orient_fields(list(fields.values())), strict=True))
    return [
        stack._replace(summary=replace(stack.summary, placement=placements.get(stack.field.name))) for stack in stacks
    ]


def _log_skipped_stacks(title: str, skipped_stacks: Sequence[RunSkippedInput]) -> None:
    for stack in skipped_stacks[:_MAX_LOGGED_STACKS]:
        logger.warning("Left out of %s and its air: %s", title, stack["reason"])
    if len(skipped_stacks) > _MAX_LOGGED_STACKS:
        logger.warning("%d more stacks are left out. The report lists them.", len(skipped_stacks) - _MAX_LOGGED_STACKS)


def process_sample(
    directory: Path,
    outcomes: Iterable[tuple[Field, StackOutcome]],
    analysis: Analysis,
    *,
    title: str,
    sheet: SampleSheet,
    placements: Mapping[str, Placement],
    notes: Sequence[str],
    error_rates: Mapping[str, ErrorRates],
    keep_flagged: bool,
) -> Result:
    """Fill the empty `directory`. Only the stacks' summaries and the report's pictures stay in memory."""
    start_time = time.perf_counter()
    # Built before `outcomes` is read, so that a model that cannot be recorded fails before the first stack.
    model_record = build_model_record(analysis.model) if analysis.model else None
    validate_error_rates(error_rates, model_record)
    for note in notes:
        logger.warning("%s: %s", title, note)
    timer = StageTimer()
    report = SampleReport(title)
    stacks: list[AnalyzedStack] = []
    skipped_stacks: list[tuple[Field, SkippedStack]] = []
    with ParticleSpool(directory) as spool:
        for field, stack_outcome in outcomes:
            if isinstance(stack_outcome, SkippedStack):
                skipped_stacks.append((field, stack_outcome))
            else:
                stacks.append(_consume_stack(field, stack_outcome, spool, report, timer, keep_flagged))
    if not stacks:
        _, first_skipped = skipped_stacks[0]
        raise UnreadableError(f"No stack could be analysed. {first_skipped.reason}")

    stacks = _place_stacks(stacks, placements, sheet)
    settings = CountingSettings(
        model=model_record,
        mode=analysis.resolved_mode,
        air_per_mm2=analysis.air_per_mm2,
        error_rates=error_rates,
        keep_flagged=keep_flagged,
        sample=sheet.build_record(),
    )
    outcome = aggregate_sample([stack.summary for stack in stacks], settings)

    seconds = {**timer.seconds, "elapsed": time.perf_counter() - start_time}
    run = build_run_record(
        stacks,
        skipped_stacks,
        outcome,
        result_id=spool.result_id,
        analysis=analysis,
        model=model_record,
        sheet=sheet,
        seconds=seconds,
    )
    if notes:
        run["notes"] = list(notes)
    if analysis.model and analysis.radius and not stacks[0].field.masks:
        run["flags"] += filter(None, [describe_unsearched_radii(analysis.model, analysis.radius)])
    for flag in run["flags"]:
        logger.warning("The counts of %s are doubtful: %s.", title, flag)
    _log_skipped_stacks(title, run["skipped"])
    counted = np.concatenate(outcome.counted_masks)
    spool.write_particle_table(counted)
    report.set_counted_ids(np.flatnonzero(counted).tolist())
    write_summary_files(directory, run, outcome.concentrations, report)
    return Result(directory, outcome.concentrations, run)
