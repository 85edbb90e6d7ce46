"""A stored result under another model, without its stacks."""

import shutil
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.backend import choose_backend
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.io import schemas
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.crop_store import CropStore
from gpuinvariants.io.error_rates import validate_error_rates
from gpuinvariants.io.images import Reading
from gpuinvariants.io.labels import read_review_hash, read_review_with_hash
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.io.particle_table import ParticleTable, create_table_error, is_number_column, read_particle_table
from gpuinvariants.io.records import write_record
from gpuinvariants.io.results import is_replaceable, read_run
from gpuinvariants.io.review_crops import copy_review_crops
from gpuinvariants.io.tables import Verbatim, write_table
from gpuinvariants.learning.dataset import open_result_particles
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.model import Model
from gpuinvariants.pipeline.results import ParticleColumns, get_prediction_columns
from gpuinvariants.pipeline.review import (
    ResultParticles,
    apply_review,
    confirm_complete_fields,
    convert_particle_table,
    get_stored_model_counts,
    replace_predictions,
    validate_model_counts,
)
from gpuinvariants.pipeline.searched_range import describe_unsearched_radii, is_unsearched_radii_flag
from gpuinvariants.types import Array, BackendChoice, FilePath, FloatArray
from gpuinvariants.workflows.recount import count_reviewed_result
from gpuinvariants.workflows.result_directory import Result, write_summary_files
from gpuinvariants.workflows.run_record import build_error_rate_records, build_model_record
from gpuinvariants.workflows.stored_report import collect_report_pictures

_RADIUS_TOLERANCE = 0.51
"""In the result's unit. A spreadsheet saves numbers as it shows them, which can be without decimals."""


def _validate_searched_range(
    model: Model, source_directory: Path, run: schemas.RunRecord, labelled_radii: FloatArray
) -> None:
    """Raise `InputError` if the result lacks grains that the model would count."""
    radius = run["settings"]["radius"]
    if radius is None or any("masks" in stack for stack in run["inputs"]):
        return
    # An outline can exceed the range of its search, and the model may have been trained on these very particles.
    searched_range = (float(labelled_radii.min(initial=radius[0])), float(labelled_radii.max(initial=radius[1])))
    if mismatch := describe_unsearched_radii(model, searched_range):
        raise InputError(
            f"{source_directory} lacks grains that this model would count: {mismatch}. "
            "Run analyze on its stacks with this model."
        )


def _read_column(table: ParticleTable, name: str, dtype: type) -> Array:
    return np.array([cell or "nan" for cell in table.get(name, [""] * len(table["id"]))], dtype)


def _read_prediction_columns(table: ParticleTable) -> ParticleColumns:
    dtypes = {"label": str, "best_label": str, "decision": float, "certainty": float, "novelty": float}
    return {name: _read_column(table, name, dtype) for name, dtype in dtypes.items()}


def _validate_particles(
    source_directory: Path, run: schemas.RunRecord, table: ParticleTable, detected: ResultParticles, crops: CropStore
) -> None:
    """Raise `InputError` unless particles.csv agrees with run.json and particles.h5."""
    counted_count = int(detected.counted.sum())
    expected_count = sum(get_stored_model_counts(run).values())
    if counted_count != expected_count:
        raise create_table_error(
            source_directory, f"it counts {counted_count} particles, and run.json {expected_count}"
        )
    # A learned detector's radius is its own, and then only the diameter is the outline's.
    diameters = _read_column(table, f"diameter_{run['settings']['unit']}", float)
    outline_radii = crops.read_radii()
    if not any(np.allclose(outline_radii, radii, atol=_RADIUS_TOLERANCE) for radii in (detected.radius, diameters / 2)):
        raise InputError(
            f"{source_directory / schemas.CROPS_FILE_NAME} and {schemas.PARTICLES_FILE_NAME} hold different particles. "
            "Restore them, or run analyze again."
        )


def _write_particle_table(directory: Path, table: ParticleTable, new_columns: ParticleColumns) -> None:
    def get_cell(particle_id: int, column: str) -> object:
        if column in new_columns:
            return new_columns[column][particle_id]
        text = table[column][particle_id]
        return Verbatim(text) if is_number_column(column) else text

    rows = ([get_cell(particle_id, column) for column in table] for particle_id in range(len(table["id"])))
    write_table(directory / schemas.PARTICLES_FILE_NAME, list(table), rows)


@document_shared_parameters
def reclassify(
    model: Model | FilePath,
    result: FilePath,
    out: FilePath,
    *,
    error_rates: Mapping[str, ErrorRates] | None = None,
    overwrite: bool = False,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
) -> Result:
    """Classify the stored particles of a result again, and write a new result.

    The particles, the quality flags and the air volume are unchanged, and a person's review still takes precedence.

    Parameters
    ----------
    model : Model or path
        A model for the result's mode, whose grains lie within the radius range that was searched.
    result : path
        A result directory. Its stacks are not needed.
    out : path
        The new result directory.
    error_rates : mapping of str to ErrorRates, optional
        The model's error rates by taxon, for corrected concentrations.
    %(overwrite)s
    %(backend)s
    %(threads)s
    %(progress)s

    Returns
    -------
    Result
        The new directory, its concentrations and its run.json.

    Examples
    --------
    >>> unclassified = gi.analyze("demo/sample/stack_000.tif", "unclassified", mode="transmitted", radius=(5, 25))
    >>> classified = gi.reclassify("demo/demo.model", unclassified.folder, "classified")
    >>> classified.run["particles"] == unclassified.run["particles"]
    True
    """
    loaded_model = resolve_model(model)
    model_record = build_model_record(loaded_model)
    validate_error_rates(error_rates or {}, model_record)
    source_directory = Path(result)
    output_directory = Path(out)
    source_run = read_run(source_directory)
    table = read_particle_table(source_directory, source_run)
    detected = convert_particle_table(table, source_run)
    review, review_hash = read_review_with_hash(source_directory, source_run)
    runner = BatchRunner(choose_backend(backend), threads, progress)
    loaded_model.check_mode(source_run["settings"]["mode"])
    if loaded_model.in_pixels == (source_run["settings"]["unit"] == "px"):  # another unit has its own error
        labelled_radii = detected.radius[np.isin(detected.ids, list(review.labels))]
        _validate_searched_range(loaded_model, source_directory, source_run, labelled_radii)
    uncounted_run: schemas.RunRecord = {
        **source_run,
        "backend": runner.backend.name,
        "model": model_record,
        "flags": [flag for flag in source_run["flags"] if not is_unsearched_radii_flag(flag)],
        "version": version("gpuinvariants"),
        "error_rates": build_error_rate_records(error_rates or {}),
        "reclassified_from": str(source_directory.absolute()),
    }

    with (
        write_directory_atomically(output_directory, overwrite, is_replaceable, [source_directory]) as directory,
        open_result_particles([source_directory], Reading(channel=loaded_model.channel)) as dataset,
    ):
        crops = dataset.stores[source_directory]
        assert isinstance(crops, CropStore)
        _validate_particles(source_directory, source_run, table, detected, crops)
        if loaded_model.detector and source_run["model"] and source_run["model"]["sha256"] == model_record["sha256"]:
            # A learned detector saw more around each particle than is stored, so its own answers are kept.
            validate_model_counts(source_directory, source_run, detected)
            columns = _read_prediction_columns(table)
        else:
            prediction = runner.predict(dataset, loaded_model) if len(detected) else None
            columns = get_prediction_columns(prediction, len(detected))
        if review.complete:
            validate_model_counts(source_directory, source_run, detected)
            review = confirm_complete_fields(source_run, detected, review)
        if review_hash:
            write_record(schemas.LABELS_FORMAT, directory / schemas.LABELS_FILE_NAME, review)
        detected = replace_predictions(source_run, detected, columns)
        reviewed_result = apply_review(uncounted_run, detected, review, read_review_hash(directory))
        run, concentrations = count_reviewed_result(reviewed_result)

        _write_particle_table(directory, table, columns | {"counted": detected.counted})
        shutil.copyfile(source_directory / schemas.CROPS_FILE_NAME, directory / schemas.CROPS_FILE_NAME)
        copy_review_crops(source_directory, directory)
        title = output_directory.resolve().name
        report = collect_report_pictures(title, source_directory, reviewed_result, crops)
        write_summary_files(directory, run, concentrations, report)
    return Result(output_directory, concentrations, run)
