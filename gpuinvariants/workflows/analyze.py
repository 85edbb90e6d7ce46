"""One air sample, from its stacks to a result directory."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path

from gpuinvariants.aerobiology.concentration import ErrorRates
from gpuinvariants.correct.shading import FlatField
from gpuinvariants.defaults import DEFAULT_MIN_SCORE, DEFAULT_TILE_VOXELS
from gpuinvariants.descriptors.registry import get_kind_name
from gpuinvariants.detect.registry import DEFAULT_DETECTOR
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, UnreadableError
from gpuinvariants.execution.executor import Executor, create_executor, validate_executor_options
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.discovery import InputPaths, to_path_list
from gpuinvariants.io.images import Reading
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.io.results import is_replaceable
from gpuinvariants.io.sample_sheet import SampleSheet, find_sample_sheet, read_sample_sheet
from gpuinvariants.model import Model, resolve_channel, resolve_image_grouping
from gpuinvariants.pipeline.fields import Field, attach_masks, exclude_files, find_fields
from gpuinvariants.pipeline.jobs import StackJob, create_stack_jobs, run_stack_jobs
from gpuinvariants.pipeline.results import StackOutcome
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER
from gpuinvariants.types import BackendChoice, FilePath, ImageGrouping, Mode, RadiusRange, VoxelSize
from gpuinvariants.workflows.correct import resolve_flat_field
from gpuinvariants.workflows.field_placement import place_fields
from gpuinvariants.workflows.result_directory import Result
from gpuinvariants.workflows.sample import process_sample


def _reject_detection_settings(analysis: Analysis) -> None:
    """Raise `InputError` for a setting that has no effect on the objects of a label image."""
    settings = (
        ("least_score (--least-score)", analysis.least_score, DEFAULT_MIN_SCORE),
        ("detector (--detector)", analysis.detector, DEFAULT_DETECTOR),
        ("segmenter (--segmenter)", analysis.segmenter, DEFAULT_SEGMENTER),
    )
    for parameter, value, default in settings:
        if value != default:
            raise InputError(
                f"{parameter} is {value!r}, but masks (--masks) replaces detection and outlining. Omit one of them."
            )


def _load_sample_sheet(paths: Sequence[Path]) -> SampleSheet:
    """Return the sample.toml of a sample that is one directory, and otherwise an empty sheet."""
    sheet_path = find_sample_sheet(paths[0]) if len(paths) == 1 and paths[0].is_dir() else None
    return read_sample_sheet(sheet_path) if sheet_path else SampleSheet()


def _iterate_outcomes(
    executor: Executor, jobs: Sequence[StackJob], analysis: Analysis, progress: bool
) -> Generator[tuple[Field, StackOutcome]]:
    with (
        create_progress_bar(len(jobs), "stacks", "Analysing", progress) as progress_bar,
        closing(run_stack_jobs(executor, jobs, analysis)) as outcomes,
    ):
        for job, outcome in zip(jobs, outcomes, strict=True):
            yield job.field, outcome
            progress_bar.update()


@document_shared_parameters
def analyze(
    inputs: InputPaths,
    out: FilePath,
    *,
    model: Model | FilePath | None = None,
    images_are: ImageGrouping | None = None,
    every_scene: bool = False,
    masks: FilePath | None = None,
    flat_field: FlatField | FilePath | None = None,
    dark: FilePath | None = None,
    skip_broken: bool = False,
    keep_flagged: bool = False,
    error_rates: Mapping[str, ErrorRates] | None = None,
    overwrite: bool = False,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    scheduler: str | None = None,
    gpus: str | None = None,
    progress: bool = False,
    mode: Mode | None = None,
    radius: RadiusRange | None = None,
    least_score: float = DEFAULT_MIN_SCORE,
    air_per_mm2: float | None = None,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
    detector: str = DEFAULT_DETECTOR,
    segmenter: str = DEFAULT_SEGMENTER,
    background: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Result:
    """Detect, outline, classify and count the particles of one sample, and write a result directory.

    Parameters
    ----------
    inputs : path or sequence of paths
        The sample's image files, or directories of them. The sample.toml of a single directory supplies the
        sample's times, its air, and the geometry of a Hirst slide.
    out : path
        The result directory. It appears only when it is complete.
    model : Model or path, optional
        Classifies the particles, and supplies the defaults of `mode`, `radius` and `channel`.
    %(images_are)s
    every_scene : bool, default False
        Treat each scene of a file as a stack.
    masks : path, optional
        A label image, or a directory with one for each stack. Its objects replace detection and outlining.
    flat_field : FlatField, path or "estimate", optional
        The illumination: a correction, the file of a blank, or an estimate from the sample's stacks.
    dark : path, optional
        A recording without light.
    skip_broken : bool, default False
        Exclude an unreadable stack from the counts and the air volume, and list it in the result, instead of failing.
    keep_flagged : bool, default False
        Count the stacks that their quality flags would exclude.
    error_rates : mapping of str to ErrorRates, optional
        The model's error rates by taxon, for corrected concentrations.
    %(overwrite)s
    %(backend)s
    %(threads)s
    scheduler : str, optional
        The address of a Dask scheduler, whose workers read the stacks under the same absolute paths.
    gpus : str, optional
        "all", or indices such as "0,2": start a local worker for each of these GPUs.
    %(progress)s
    %(mode)s
    radius : tuple of float, optional
        The minimum and maximum particle radius, in micrometres, or in pixels with `pixels`.
    least_score : float, default 0.55
        The minimum score of a detection, above 0 and at most 1.
    air_per_mm2 : float, optional
        The air volume in m³ behind each mm² of the sample's surface, unless sample.toml states it. Without
        either there are no concentrations.
    tile_voxels : int, default 2**27
        A larger field is processed in overlapping tiles of about this many voxels.
    detector : {"votes", "threshold"}, default "votes"
        As in `detect_spheres`.
    segmenter : {"path", "snake"}, default "path"
        As in `outline`.
    background : bool, default False
        Remove the shadows of out-of-focus dust before detection.
    %(reading)s

    Returns
    -------
    Result
        The directory, its concentrations and its run.json.

    Examples
    --------
    >>> result = gi.analyze("demo/sample/stack_000.tif", "result", model="demo/demo.model", air_per_mm2=0.0764)
    >>> sorted(path.name for path in result.folder.iterdir())
    ['concentrations.csv', 'particles.csv', 'particles.h5', 'report.html', 'run.json']
    """
    input_paths = to_path_list(inputs)
    output_directory = Path(out)
    loaded_model = None if model is None else resolve_model(model)
    if loaded_model:
        get_kind_name(loaded_model.descriptor)  # an unregistered descriptor fails before any input is opened
    sheet = _load_sample_sheet(input_paths)
    analysis = Analysis(
        model=loaded_model,
        mode=mode,
        radius=radius,
        least_score=least_score,
        air_per_mm2=air_per_mm2,
        tile_voxels=tile_voxels,
        detector=detector,
        segmenter=segmenter,
        background=background,
    )
    reading = Reading(
        voxel_size=voxel_size,
        pixels=pixels,
        channel=resolve_channel(loaded_model, channel),
        scene=scene,
        time=time,
        axes=axes,
    )
    validate_executor_options(backend, threads, scheduler, gpus)
    if masks is not None:
        _reject_detection_settings(analysis)

    calibration_paths = [Path(source) for source in (flat_field, dark) if isinstance(source, str | PathLike)]
    images_are = resolve_image_grouping(loaded_model, images_are)
    fields = find_fields(input_paths, reading, images_are, every_scene, reject_unreadable=not skip_broken)
    fields = exclude_files(fields, calibration_paths)
    if masks is not None:
        fields = attach_masks(fields, Path(masks))
    sheet, placements = place_fields(input_paths[0], sheet, fields)
    analysis = replace(
        analysis,
        air_per_mm2=sheet.resolve_air_per_mm2(air_per_mm2),
        flat_field=resolve_flat_field(fields, flat_field, dark),
    )
    jobs = create_stack_jobs(fields, skippable_errors=(UnreadableError,) if skip_broken else ())

    with (
        create_executor(backend, threads, scheduler, gpus) as executor,
        write_directory_atomically(output_directory, overwrite, is_replaceable, input_paths) as partial_directory,
        closing(_iterate_outcomes(executor, jobs, analysis, progress)) as outcomes,
    ):
        result = process_sample(
            partial_directory,
            outcomes,
            analysis,
            title=output_directory.resolve().name,
            sheet=sheet,
            placements=placements,
            notes=sheet.list_air_conflicts(air_per_mm2),
            error_rates=error_rates or {},
            keep_flagged=keep_flagged,
        )
    return replace(result, folder=output_directory)
