"""The contents of run.json, built from a sample's stacks and its outcome."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple

from gpuinvariants.aerobiology.concentration import CountBounds, ErrorRates
from gpuinvariants.descriptors.registry import get_kind_name
from gpuinvariants.io.model_file import compute_model_hash
from gpuinvariants.io.sample_sheet import SampleSheet
from gpuinvariants.io.schemas import (
    RunCounts,
    RunErrorRates,
    RunInput,
    RunModel,
    RunPeriod,
    RunRecord,
    RunSample,
    RunSettings,
    RunSkippedInput,
    RunStackCounts,
)
from gpuinvariants.model import Model
from gpuinvariants.pipeline.aggregation import PeriodOutcome, SampleOutcome, StackSummary
from gpuinvariants.pipeline.count_bounds import summarize_validation
from gpuinvariants.pipeline.counting import TaxonCounts
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.plan import NO_RADIUS_RANGE
from gpuinvariants.pipeline.quality import QualityVerdict
from gpuinvariants.pipeline.results import SkippedStack, StackResult
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.pipeline.settings import Analysis


class AnalyzedStack(NamedTuple):
    field: Field
    result: StackResult
    """Without its tiles."""
    summary: StackSummary


def build_model_record(model: Model) -> RunModel:
    """Identify a model. Raises `InputError` if its descriptor is not registered."""
    record = RunModel(
        sha256=compute_model_hash(model),
        kind=get_kind_name(model.descriptor),
        classes=model.classes,
        non_pollen=model.non_pollen,
    )
    if model.validation is not None:
        record["rates"] = summarize_validation(model.classes, model.validation)
    return record


def serialize_analysis(analysis: Analysis) -> str:
    """Return a text that differs between any two analyses whose results can differ, for use as a cache key."""
    model_hash = compute_model_hash(analysis.model) if analysis.model else None
    flat_field_hash = analysis.flat_field.fingerprint if analysis.flat_field else None
    return json.dumps({**vars(analysis), "model": model_hash, "flat_field": flat_field_hash}, default=str)


def _build_settings_record(analysis: Analysis, stack: AnalyzedStack) -> RunSettings:
    reading = stack.field.reading
    return RunSettings(
        mode=analysis.resolved_mode,
        least_score=analysis.least_score,
        air_per_mm2=analysis.air_per_mm2,
        detector=analysis.detector,
        segmenter=analysis.segmenter,
        background=analysis.background,
        flat_field=analysis.flat_field.name if analysis.flat_field else None,
        radius=None if stack.result.radius == NO_RADIUS_RANGE else stack.result.radius,
        unit=stack.result.unit,
        voxel_size=reading.voxel_size,
        pixels=reading.pixels,
        channel=reading.channel,
        scene=reading.scene,
        time=reading.time,
        axes=reading.axes,
    )


def _list_files(field: Field) -> list[str]:
    return [str(path.absolute()) for path in field.paths]


def _build_input_record(stack: AnalyzedStack, verdict: QualityVerdict, sampled_area: SampledArea) -> RunInput:
    record = RunInput(
        stack=stack.field.name,
        files=_list_files(stack.field),
        shape=stack.result.shape,
        voxel_size_um=stack.result.voxel_size,
        area_mm2=stack.summary.area_mm2,
        particles=len(stack.summary.particles),
        flags=list(verdict.flags),
        counted=verdict.counted,
    )
    if len(sampled_area.unsampled):
        record["unsampled"] = sampled_area.unsampled.tolist()
    if stack.summary.placement:
        record["placement"] = stack.summary.placement.build_record()
    if stack.field.masks:
        record["masks"] = str(stack.field.masks.absolute())
    return record


def list_missing_stacks(arrived_count: int, expected_count: int | None) -> list[RunSkippedInput]:
    """Return one record for all stacks that never arrived, if there are any."""
    missing_count = (expected_count or 0) - arrived_count
    if missing_count <= 0:
        return []
    return [
        RunSkippedInput(stack=None, files=[], reason=f"{missing_count} of the {expected_count} stacks never arrived.")
    ]


def _build_skipped_records(
    inputs: Sequence[RunInput], skipped_stacks: Sequence[tuple[Field, SkippedStack]], expected_stack_count: int | None
) -> list[RunSkippedInput]:
    """List the stacks that are not counted: those that failed, never arrived, or were excluded by their flags."""
    records = [
        RunSkippedInput(stack=field.name, files=_list_files(field), reason=skipped.reason)
        for field, skipped in skipped_stacks
    ]
    records += list_missing_stacks(len(inputs) + len(skipped_stacks), expected_stack_count)
    for stack in inputs:
        if not stack["counted"]:
            reason = f"{stack['stack']}: {', '.join(stack['flags'])}."
            records.append(RunSkippedInput(stack=stack["stack"], files=stack["files"], reason=reason))
    return records


def build_error_rate_records(error_rates: Mapping[str, ErrorRates]) -> dict[str, RunErrorRates]:
    return {
        taxon: RunErrorRates(recall=rates.recall, false_per_m3=rates.false_per_m3)
        for taxon, rates in error_rates.items()
    }


def _build_period_record(period: PeriodOutcome, sample_taxa: TaxonCounts) -> RunPeriod:
    """Give the period all taxa of its sample, also a person's labels that occur only in other periods."""
    taxa = period.taxa
    absent_bounds = CountBounds(0, taxa.rejected_count, 1.0)
    all_bounds = {taxon: taxa.bounds.get(taxon, absent_bounds) for taxon in sample_taxa.bounds}
    return RunPeriod(
        start=period.start.isoformat(),
        end=period.end.isoformat(),
        area_mm2=period.area_mm2 or 0.0,
        air_m3=period.air_m3,
        counts={taxon: taxa.counts.get(taxon, 0) for taxon in sample_taxa.counts},
        count_bounds={taxon: (bounds.low, bounds.high, bounds.sensitivity) for taxon, bounds in all_bounds.items()},
        rejected=taxa.rejected_count,
        rejected_share=taxa.rejected_share,
    )


def build_count_record(outcome: SampleOutcome, sample: RunSample) -> RunCounts:
    taxa = outcome.taxa
    record = RunCounts(
        area_mm2=outcome.area_mm2,
        air_m3=outcome.air_m3,
        counts={row["taxon"]: row["count"] for row in outcome.concentrations},
        pollen_taxa=taxa.pollen_taxa,
        count_bounds={taxon: (bounds.low, bounds.high, bounds.sensitivity) for taxon, bounds in taxa.bounds.items()},
        rejected=taxa.rejected_count,
        rejected_share=taxa.rejected_share,
        error_rates=build_error_rate_records(outcome.error_rates),
        corrected_counts={taxon: corrected.value for taxon, corrected in outcome.corrected_counts.items()},
    )
    if "hirst" in sample:
        record["examined_share"] = outcome.examined_share
    if outcome.periods:
        record["periods"] = [_build_period_record(period, taxa) for period in outcome.periods]
    return record


def build_run_record(
    stacks: Sequence[AnalyzedStack],
    skipped_stacks: Sequence[tuple[Field, SkippedStack]],
    outcome: SampleOutcome,
    *,
    result_id: str,
    analysis: Analysis,
    model: RunModel | None,
    sheet: SampleSheet,
    seconds: dict[str, float],
) -> RunRecord:
    """Describe a new result. The backend and the reading settings are those of its last stack."""
    inputs = list(map(_build_input_record, stacks, outcome.verdicts, outcome.sampled_areas))
    stack_counts = RunStackCounts(
        promised=sheet.stacks,
        arrived=len(stacks) + len(skipped_stacks),
        counted=sum(verdict.counted for verdict in outcome.verdicts),
    )
    return {
        "result_id": result_id,
        "backend": stacks[-1].result.backend,
        "model": model,
        "settings": _build_settings_record(analysis, stacks[-1]),
        "sample": sheet.build_record(),
        "stack_counts": stack_counts,
        "flags": outcome.flags,
        "particles": sum(stack["particles"] for stack in inputs),
        "seconds": seconds,
        "version": version("gpuinvariants"),
        # mypy takes the optional keys that `RunCounts` lacks for missing ones.
        **build_count_record(outcome, sheet.build_record()),  # type: ignore[typeddict-item]
        "review": None,
        "inputs": inputs,
        "skipped": _build_skipped_records(inputs, skipped_stacks, sheet.stacks),
    }
