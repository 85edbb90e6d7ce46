"""A corrected sample.toml, applied to a stored result without its stacks."""

from dataclasses import replace
from pathlib import Path

from gpuinvariants.io.sample_sheet import SampleSheet
from gpuinvariants.io.schemas import RunRecord, RunSample
from gpuinvariants.pipeline.review import read_reviewed_result
from gpuinvariants.pipeline.slide import Deposit
from gpuinvariants.workflows.recount import write_recounted_result
from gpuinvariants.workflows.result_directory import Result
from gpuinvariants.workflows.run_record import list_missing_stacks


def _get_deposit_geometry(sample: RunSample) -> object:
    """Return the settings that decide which parts of the fields count."""
    if "hirst" not in sample:
        return None
    deposit = Deposit.from_sample(sample)
    return {**sample["hirst"], "flow_l_per_min": None}, deposit and deposit.length_mm


def apply_corrected_sheet(
    result_directory: Path, sheet: SampleSheet, default_air_per_mm2: float | None
) -> Result | None:
    """Count a result again with the sheet's times and air. Its particles and labels stay as they are.

    Return None, and change nothing, if the sheet moves a Hirst slide's deposit: that needs the images.
    """
    result = read_reviewed_result(result_directory)
    run = result.run
    if sheet.hirst and sheet.hirst["positions"] is None and "hirst" in run["sample"]:
        sheet = replace(sheet, hirst=sheet.hirst | {"positions": run["sample"]["hirst"]["positions"]})
    sample = sheet.build_record()
    if _get_deposit_geometry(sample) != _get_deposit_geometry(run["sample"]):
        return None

    arrived_records = [record for record in run["skipped"] if record["stack"] is not None]
    corrected_run: RunRecord = {
        **run,
        "sample": sample,
        "settings": run["settings"] | {"air_per_mm2": sheet.resolve_air_per_mm2(default_air_per_mm2)},
        "stack_counts": run["stack_counts"] | {"promised": sheet.stacks},
        "notes": sheet.list_air_conflicts(default_air_per_mm2),
        "skipped": arrived_records + list_missing_stacks(run["stack_counts"]["arrived"], sheet.stacks),
    }
    return write_recounted_result(result_directory, replace(result, run=corrected_run))
