"""Corrections from files to files."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.backend import Backend, choose_backend
from gpuinvariants.correct.background import remove_background
from gpuinvariants.correct.camera import Camera
from gpuinvariants.correct.deconvolution import deconvolve
from gpuinvariants.correct.exposures import merge_exposures
from gpuinvariants.correct.psf import measured_psf, model_psf
from gpuinvariants.correct.sectioning import optical_section, split_phases
from gpuinvariants.correct.shading import FlatField
from gpuinvariants.defaults import DEFAULT_BLEACHING, DEFAULT_DECONVOLUTION_ITERATIONS
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, UnreadableError, validate_choice
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.io import schemas
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.image_writer import write_ome_tiff
from gpuinvariants.io.images import Reading, open_image, read
from gpuinvariants.io.outputs import make_manifest_check
from gpuinvariants.io.records import write_record
from gpuinvariants.pipeline.fields import Field, find_fields
from gpuinvariants.types import (
    BLEACHING_MODELS,
    MODES,
    BackendChoice,
    Bleaching,
    FilePath,
    ImageGrouping,
    Mode,
    VoxelSize,
)
from gpuinvariants.volume import Volume

ESTIMATE_FLAT_FIELD = "estimate"
_MAX_ESTIMATION_STACKS = 24
_ESTIMATION_LAYERS_PER_STACK = 6


def _read_estimation_layers(fields: list[Field]) -> Iterator[Volume]:
    """Yield evenly spaced layers of evenly spaced stacks."""
    field_step = math.ceil(len(fields) / _MAX_ESTIMATION_STACKS)
    for field in fields[::field_step]:
        try:
            with open_image(field.paths, field.reading) as image:
                layer_step = max(image.shape[0] // _ESTIMATION_LAYERS_PER_STACK, 1)
                yield image.read((slice(None, None, layer_step), slice(None), slice(None)))
        except UnreadableError:
            continue  # the error is reported when this stack is processed


def _read_optional_image(path: FilePath | None) -> Volume | None:
    return None if path is None else read(path, backend="cpu")


def resolve_flat_field(
    fields: list[Field], flat_field: FlatField | FilePath | None, dark: FilePath | None
) -> FlatField | None:
    """Build the flat field from a blank's file, or from `fields` for "estimate", and from a dark recording's file."""
    if isinstance(flat_field, FlatField):
        if dark is not None:
            raise InputError(f"dark ({dark}) has no effect on a FlatField object. Pass it to FlatField.from_blank.")
        return flat_field
    if flat_field is None and dark is None:
        return None
    dark_volume = _read_optional_image(dark)
    if flat_field == ESTIMATE_FLAT_FIELD:
        return FlatField.estimated(_read_estimation_layers(fields), dark_volume)
    return FlatField.from_blank(_read_optional_image(flat_field), dark_volume)


@dataclass(frozen=True)
class Corrections:
    """The steps of `correct_files`.

    They apply in this order: exposures, flat field, camera, phases, background, deconvolution.

    Parameters
    ----------
    flat_field : str or path-like, optional
        A recording of a blank slide, or "estimate" to derive the shading from the input stacks.
    dark : str or path-like, optional
        A recording without light.
    exposures : int, optional
        Merge each run of this many files as exposures of one field.
    bleaching : {"uniform", "nonuniform"}, default "uniform"
        How the sample fades between `exposures`.
    camera_from : str or path-like, optional
        Repeated frames of a still scene, as one stack. Grey values are then converted to photons.
    phases : int, optional
        The number of structured-light planes per layer, from which optical sections are computed.
    background : float, optional
        The largest particle's radius in micrometres. Shadows that are larger are removed.
    mode : {"transmitted", "confocal"}, default "transmitted"
        The microscope, which `background` and `optics` depend on.
    psf : str or path-like, optional
        A recording of a bead, with which to deconvolve.
    optics : tuple of float, optional
        The numerical aperture, the wavelength in micrometres and the refractive index, to deconvolve with a model.
    iterations : int, default 20
        The number of Richardson-Lucy iterations for `psf` or `optics`.

    Examples
    --------
    >>> gi.Corrections(optics=(0.8, 0.52, 1.33), mode="confocal").iterations
    20
    """

    flat_field: FilePath | None = None
    dark: FilePath | None = None
    exposures: int | None = None
    bleaching: Bleaching = DEFAULT_BLEACHING
    camera_from: FilePath | None = None
    phases: int | None = None
    background: float | None = None
    mode: Mode = "transmitted"
    psf: FilePath | None = None
    optics: tuple[float, float, float] | None = None
    iterations: int = DEFAULT_DECONVOLUTION_ITERATIONS

    def __post_init__(self) -> None:
        validate_choice(self.mode, MODES, "mode (--mode)")
        validate_choice(self.bleaching, BLEACHING_MODELS, "bleaching (--bleaching)")
        for name in ("exposures", "phases", "background", "iterations"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} (--{name}) must be positive, not {value}.")
        if self.psf is not None and self.optics is not None:
            raise InputError("Set either psf (--psf) or optics (--optics), not both.")
        if self.exposures is None and self.bleaching != DEFAULT_BLEACHING:
            raise InputError(
                f"bleaching (--bleaching) {self.bleaching!r} has no effect without exposures (--exposures)."
            )
        if self.psf is None and self.optics is None and self.iterations != DEFAULT_DECONVOLUTION_ITERATIONS:
            raise InputError(
                f"iterations (--iterations) {self.iterations} has no effect without psf (--psf) or optics (--optics)."
            )


@dataclass(frozen=True)
class _Corrector:
    """The corrections with their calibration data."""

    steps: Corrections
    flat_field: FlatField | None
    camera: Camera | None
    measured_psf: Volume | None

    def correct_field(self, exposures: Sequence[Field], backend: Backend) -> Volume:
        steps = self.steps
        volume = self._read_exposures(exposures, backend)
        if self.flat_field is not None:
            volume = self.flat_field.apply(volume)
        if self.camera is not None:
            # Subtracting the dark recording has already removed the camera's offset.
            offset = self.camera.offset if steps.dark is None else 0.0
            volume = replace(self.camera, offset=offset).photons(volume)
        if steps.phases is not None:
            volume = optical_section(split_phases(volume, steps.phases))
        if steps.background is not None:
            volume = remove_background(volume, steps.background, steps.mode)
        psf = self.measured_psf
        if steps.optics is not None:
            psf = model_psf(volume, *steps.optics, confocal=steps.mode == "confocal")
        return volume if psf is None else deconvolve(volume, psf, steps.iterations)

    def _read_exposures(self, exposures: Sequence[Field], backend: Backend) -> Volume:
        """Merge the exposures before any other step, because saturation is visible only in raw values."""
        volumes = [_read_field(field).to(backend) for field in exposures]
        if self.steps.exposures is None:
            return volumes[0]
        dark = None if self.flat_field is None else self.flat_field.dark
        offset = 0.0 if dark is None else float(dark.mean())
        return merge_exposures(volumes, bleaching=self.steps.bleaching, offset=offset)


def _read_field(field: Field) -> Volume:
    with open_image(field.paths, field.reading) as image:
        image.warn_about_unselected_dimensions()
        return image.read()


def _calibrate_camera(frames_path: FilePath, dark_path: FilePath | None) -> Camera:
    stack = read(frames_path, backend="cpu")
    frames = [replace(stack, data=stack.data[:, [layer]]) for layer in range(stack.shape[0])]
    return Camera.calibrated(frames, _read_optional_image(dark_path))


def _group_exposures(fields: list[Field], exposure_count: int) -> dict[str, list[Field]]:
    """Return the recordings of each output file, by that file's name."""
    if len(fields) % exposure_count:
        raise InputError(
            f"There are {len(fields)} recordings, which is not a multiple of exposures (--exposures) {exposure_count}."
        )
    groups: dict[str, list[Field]] = {}
    for start in range(0, len(fields), exposure_count):
        file_name = fields[start].name.strip("/.").replace("/", "_") + ".tif"
        if file_name in groups:
            raise InputError(
                f"{groups[file_name][0].name} and {fields[start].name} would both be written to {file_name}. "
                "Rename one, or correct them separately."
            )
        groups[file_name] = fields[start : start + exposure_count]
    return groups


def _format_path(path: FilePath | None) -> str | None:
    return None if path is None else str(path)


def _build_record(corrector: _Corrector, groups: dict[str, list[Field]]) -> schemas.CorrectionsRecord:
    steps = corrector.steps
    camera = corrector.camera
    return schemas.CorrectionsRecord(
        files={
            file_name: [str(path.absolute()) for field in exposures for path in field.paths]
            for file_name, exposures in groups.items()
        },
        corrections=schemas.CorrectionStepsRecord(
            flat_field=_format_path(steps.flat_field),
            dark=_format_path(steps.dark),
            exposures=steps.exposures,
            bleaching=steps.bleaching,
            camera_from=_format_path(steps.camera_from),
            phases=steps.phases,
            background=steps.background,
            mode=steps.mode,
            psf=_format_path(steps.psf),
            optics=steps.optics,
            iterations=steps.iterations,
        ),
        camera=None if camera is None else schemas.CameraRecord(gain=float(camera.gain), offset=float(camera.offset)),
    )


@document_shared_parameters
def correct_files(
    inputs: InputPaths,
    out: FilePath,
    *,
    images_are: ImageGrouping | None = None,
    overwrite: bool = False,
    backend: BackendChoice = "auto",
    progress: bool = False,
    flat_field: FilePath | None = None,
    dark: FilePath | None = None,
    exposures: int | None = None,
    bleaching: Bleaching = DEFAULT_BLEACHING,
    camera_from: FilePath | None = None,
    phases: int | None = None,
    background: float | None = None,
    mode: Mode = "transmitted",
    psf: FilePath | None = None,
    optics: tuple[float, float, float] | None = None,
    iterations: int = DEFAULT_DECONVOLUTION_ITERATIONS,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> list[Path]:
    """Write corrected copies of recordings as float32 OME-TIFF files, with their provenance in corrections.json.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, or directories of them.
    out : str or path-like
        The output directory. It must not contain an input.
    %(images_are)s
    %(overwrite)s
    %(backend)s
    %(progress)s
    flat_field, dark, exposures, bleaching, camera_from, phases, background, mode, psf, optics, iterations : optional
        The steps, as in `Corrections`. At least one is required.
    %(reading)s

    Returns
    -------
    list of pathlib.Path
        The corrected files, in the order of the inputs.

    Examples
    --------
    >>> (path,) = gi.correct_files("demo/grains/Betula/grain_000.tif", "corrected", background=15)
    >>> path.as_posix()
    'corrected/grain_000.tif'
    """
    steps = Corrections(
        flat_field=flat_field,
        dark=dark,
        exposures=exposures,
        bleaching=bleaching,
        camera_from=camera_from,
        phases=phases,
        background=background,
        mode=mode,
        psf=psf,
        optics=optics,
        iterations=iterations,
    )
    if steps == Corrections(mode=mode):
        raise InputError(
            "Specify a correction, such as flat_field (--flat-field FILE). `gpuinvariants correct --help` lists all."
        )
    selected_backend = choose_backend(backend)
    output_directory = Path(out)
    if exposures is not None and images_are is None:
        images_are = "fields"
    fields = find_fields(inputs, Reading(voxel_size, pixels, channel, scene, time, axes), images_are)
    groups = _group_exposures(fields, exposures or 1)
    corrector = _Corrector(
        steps,
        flat_field=resolve_flat_field(fields, flat_field, dark),
        camera=None if camera_from is None else _calibrate_camera(camera_from, dark),
        measured_psf=None if psf is None else measured_psf(read(psf, backend="cpu")),
    )

    is_replaceable = make_manifest_check(schemas.CORRECTIONS_FILE_NAME)
    input_paths = [*(field.paths for field in fields), flat_field, dark, camera_from, psf]
    with (
        write_directory_atomically(output_directory, overwrite, is_replaceable, input_paths) as directory,
        create_progress_bar(len(groups), "stacks", "Correcting", progress) as progress_bar,
    ):
        for file_name, group in groups.items():
            volume = corrector.correct_field(group, selected_backend).to("cpu")
            write_ome_tiff(directory / file_name, replace(volume, data=volume.data.astype(np.float32, copy=False)))
            progress_bar.update()
        record = _build_record(corrector, groups)
        write_record(schemas.CORRECTIONS_FORMAT, directory / schemas.CORRECTIONS_FILE_NAME, record)
    return [output_directory / file_name for file_name in groups]
