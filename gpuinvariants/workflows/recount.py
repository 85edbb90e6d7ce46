"""A stored result, counted again under its review."""

from collections.abc import Mapping
from pathlib import Path

from gpuinvariants.aerobiology.concentration import ConcentrationRow, ErrorRates
from gpuinvariants.io.crop_store import open_crop_store
from gpuinvariants.io.schemas import RunRecord, RunReview
from gpuinvariants.pipeline.aggregation import CountingSettings, SampleOutcome, aggregate_sample
from gpuinvariants.pipeline.review import ReviewedResult, read_reviewed_result
from gpuinvariants.workflows.result_directory import Result, write_summary_files
from gpuinvariants.workflows.run_record import build_count_record
from gpuinvariants.workflows.stored_report import collect_report_pictures


def _build_review_record(result: ReviewedResult, outcome: SampleOutcome) -> RunReview | None:
    if result.review_hash is None:
        return None
    counted_stacks = [stack for stack, verdict in zip(result.stacks, outcome.verdicts, strict=True) if verdict.counted]
    return RunReview(
        sha256=result.review_hash,
        reviewed=outcome.taxa.reviewed_counts.total(),
        share=1 - outcome.taxa.unreviewed_share,
        complete_stacks=sum(stack.is_complete for stack in counted_stacks),
        added=len(result.review.added.keys() - set(result.review.deleted)),
        deleted=len(set(result.review.deleted) - result.review.added.keys()),
        model_counts=result.detected.count_model_labels(),
    )


def _add_review_columns(row: ConcentrationRow, review: RunReview, has_model: bool) -> ConcentrationRow:
    model_count = review["model_counts"].get(row["taxon"], 0) if has_model else None
    return row | {"model_count": model_count, "reviewed_share": review["share"]}


def count_reviewed_result(result: ReviewedResult) -> tuple[RunRecord, list[ConcentrationRow]]:
    """Return the contents of run.json and concentrations.csv, without I/O."""
    run = result.run
    error_rates: Mapping[str, ErrorRates] = {
        taxon: ErrorRates(rates["recall"], rates["false_per_m3"]) for taxon, rates in run["error_rates"].items()
    }
    settings = CountingSettings(
        model=run["model"],
        mode=run["settings"]["mode"],
        air_per_mm2=run["settings"]["air_per_mm2"],
        error_rates=error_rates,
        non_pollen=tuple(result.review.non_pollen),
        sample=run["sample"],
    )
    outcome = aggregate_sample(result.stacks, settings)
    review = _build_review_record(result, outcome)
    concentrations = outcome.concentrations
    if review:
        concentrations = [_add_review_columns(row, review, run["model"] is not None) for row in concentrations]
    return {**run, **build_count_record(outcome, run["sample"]), "review": review}, concentrations


def write_recounted_result(result_directory: Path, result: ReviewedResult) -> Result:
    """Count `result`, and replace the tables of counts, report.html and run.json.

    Each file is replaced atomically, and run.json last, so `read_reviewed_summary` notices an interrupted call.
    """
    run, concentrations = count_reviewed_result(result)
    with open_crop_store(result_directory) as crops:
        report = collect_report_pictures(result_directory.resolve().name, result_directory, result, crops)
    write_summary_files(result_directory, run, concentrations, report, atomically=True)
    return Result(result_directory, concentrations, run)


def recount_result(result_directory: Path) -> Result:
    """Bring a result's counts up to date with its labels.json."""
    return write_recounted_result(result_directory, read_reviewed_result(result_directory))
