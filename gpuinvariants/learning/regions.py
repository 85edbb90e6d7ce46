"""A row of measurements and features for each label of a label image."""

import tempfile
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace

from gpuinvariants.backend import Backend, choose_backend
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.io.images import Reading
from gpuinvariants.learning.model_options import resolve_optional_model
from gpuinvariants.learning.region_features import FeatureFile, RegionDescriptor, describe_frames
from gpuinvariants.learning.region_table import RegionTable, build_region_columns
from gpuinvariants.model import Model, resolve_channel
from gpuinvariants.pipeline.masks import MaskSource
from gpuinvariants.pipeline.region_inputs import ImageInput, RegionInputs, open_region_inputs
from gpuinvariants.pipeline.region_statistics import measure_label_image
from gpuinvariants.types import Array, BackendChoice, FilePath, Mode, VoxelSize
from gpuinvariants.volume import Volume, validate_voxel_size

type Progress = bool | Callable[[int, int], object]


@dataclass(frozen=True)
class MeasuredRegions:
    columns: dict[str, Array]
    """All columns but the invariants."""
    features: FeatureFile
    descriptor: RegionDescriptor | None


@contextmanager
def _measure_inputs(
    inputs: RegionInputs, descriptor: RegionDescriptor | None, backend: Backend, threads: int | None, progress: Progress
) -> Iterator[MeasuredRegions]:
    windows = inputs.list_windows()
    frames = []
    for time_index in inputs.time_indices:
        with inputs.open_frame(time_index) as (label_image, image):
            read_pixels = image.read_pixels if inputs.with_intensities else None
            frames.append(measure_label_image(label_image, windows, read_pixels, threads))
    row_count = sum(len(regions.labels) for regions in frames)
    finished_count = 0

    def report_rows(batch_size: int) -> None:
        nonlocal finished_count
        finished_count += batch_size
        progress_bar.update(batch_size)
        if callable(progress):
            progress(finished_count, row_count)

    with tempfile.TemporaryFile(buffering=0) as file:
        features = FeatureFile(file, row_count, len(descriptor.names) if descriptor else 0)
        with create_progress_bar(row_count, "objects", "Describing", progress is True) as progress_bar:
            if descriptor:
                describe_frames(inputs, frames, descriptor, features, backend, threads, report_rows)
            else:
                report_rows(row_count)
        yield MeasuredRegions(build_region_columns(inputs, frames), features, descriptor)


@contextmanager
def open_measured_regions(
    labels: MaskSource,
    image: ImageInput | None,
    voxel_size: float | Sequence[float | None] | None = None,
    *,
    invariants: bool = True,
    kind: str | Descriptor | None = None,
    mode: Mode | None = None,
    model: Model | FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: Progress = False,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Iterator[MeasuredRegions]:
    """As `measure_regions`, with the invariants in a temporary file."""
    model = resolve_optional_model(model, kind, mode)
    expanded_voxel_size = None if voxel_size is None else validate_voxel_size(voxel_size)
    reading = Reading(expanded_voxel_size, pixels, channel, scene, time, axes)
    resolved_backend = choose_backend(backend if invariants else "cpu")
    is_planar = isinstance(voxel_size, Sized) and len(voxel_size) == 2
    with open_region_inputs(
        labels, image, reading, default_channel=resolve_channel(model, None), is_planar=is_planar
    ) as inputs:
        _ = inputs.header.spacing  # raises for an incomplete voxel size, before anything is read
        descriptor = None
        if invariants and image is not None:
            default_mode: Mode = "confocal" if inputs.is_3d else "transmitted"
            descriptor = RegionDescriptor.create(inputs.header, kind, mode, model, default_mode)
        with _measure_inputs(inputs, descriptor, resolved_backend, threads, progress) as regions:
            yield regions


@document_shared_parameters
def measure_regions(
    labels: MaskSource,
    image: ImageInput | None = None,
    voxel_size: float | Sequence[float | None] | None = None,
    *,
    axes: str | None = None,
    invariants: bool = True,
    kind: str | Descriptor | None = None,
    mode: Mode | None = None,
    model: Model | FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: Progress = False,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
) -> RegionTable:
    """Measure the position, shape, intensities and invariants of each label, as `regionprops_table` does.

    The arrays may be NumPy's, CuPy's, Dask's, Zarr's or xarray's. Lazy arrays and files are loaded in windows.

    Parameters
    ----------
    labels : array or path
        Integers, with 0 for the background. Unnamed dimensions are (y, x), (z, y, x) or (t, z, y, x); if `voxel_size`
        has two lengths, three are (t, y, x). A binary mask is labelled by its connected components.
    image : array, Volume or path, optional
        The grey values, in the shape of `labels`. One further dimension, at any position, is the channels.
    voxel_size : float or tuple of float, optional
        (z, y, x) or (y, x) in micrometres, in place of the image's own. Without either, lengths are in pixels.
    axes : str, optional
        A letter for each dimension of `image`, such as "TCZYX": Z, Y, X, C (channel), S (RGB samples), T (time) or P
        (position). By default, dimension names apply. `labels` has the same order without C and S. It may also lack
        T, and for a focus stack Z.
    invariants : bool, default True
        Compute the invariants, which take most of the time.
    kind : str or Descriptor, optional
        The name of a descriptor, or its settings. By default that of `model`, or else "misp".
    mode : {"transmitted", "confocal"}, optional
        Whether the invariants ignore rotations about z or all rotations. By default "confocal" for 3D labels.
    model : Model or path, optional
        Compute the invariants that this model classifies, so that ``model.predict(table.features)`` names each row.
    %(backend)s
    %(threads)s
    progress : bool or callable, default False
        Show a progress bar if stderr is a terminal, or call ``progress(finished_count, object_count)``.
    pixels : bool, default False
        Measure all lengths in pixels instead of micrometres.
    channel : int, optional
        The only channel whose invariants are computed, from 0. By default each, or that of `model`.
    scene : int, optional
        The image or stage position, from 0. By default the first.
    time : int, optional
        The only time point to measure, from 0. By default each.

    Returns
    -------
    RegionTable
        A dictionary of columns, with a row for each frame and label in ascending order. docs/regions.md lists them.

    Examples
    --------
    >>> labels = np.zeros((40, 80), np.uint8)
    >>> labels[10:30, 10:30] = 4
    >>> labels[10:30, 45:70] = 9
    >>> table = gi.measure_regions(labels, 10.0 * labels, voxel_size=(0.5, 0.5))
    >>> table["label"].tolist(), table["area_um2"].tolist(), table["ch0_intensity_mean"].tolist()
    ([4, 9], [100.0, 125.0], [40.0, 90.0])
    """
    with open_measured_regions(
        labels,
        image,
        voxel_size,
        invariants=invariants,
        kind=kind,
        mode=mode,
        model=model,
        backend=backend,
        threads=threads,
        progress=progress,
        pixels=pixels,
        channel=channel,
        scene=scene,
        time=time,
        axes=axes,
    ) as regions:
        return RegionTable(regions.columns, regions.features.read_all_rows(), regions.descriptor)


@document_shared_parameters
def describe_labels(
    image: Volume | FilePath,
    masks: MaskSource,
    *,
    kind: str | Descriptor | None = None,
    mode: Mode | None = None,
    model: Model | FilePath | None = None,
    backend: BackendChoice = "auto",
    threads: int | None = None,
    progress: bool = False,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> dict[str, Array]:
    """Compute a row of features for each label of a label image.

    Only an object's voxels and the grey level of its background enter its features. Lengths are in pixels if the
    image has no voxel size.

    Parameters
    ----------
    image : Volume or path
        The grey values. `voxel_size`, `pixels` and `channel` override a `Volume`'s values; `scene` and `time` apply
        only to a file.
    masks : array or path
        Integers of the image's shape (z, y, x), with 0 for the background. For a focus stack, (y, x) also works.
    kind : str or Descriptor, optional
        The name of a descriptor, or its settings. By default that of `model`, or else "misp".
    %(mode)s
    model : Model or path, optional
        Compute the features that this model classifies. A `kind` or `mode` that contradicts it is an error.
    %(backend)s
    %(threads)s
    %(progress)s
    %(reading)s

    Returns
    -------
    dict of numpy.ndarray
        Columns of shape (n,), as scikit-image's `regionprops_table` returns them: "label" in ascending order, then
        the features as "misp-0", "misp-1" and so on. An unregistered descriptor's prefix is its class name.

    Examples
    --------
    >>> labels = np.zeros((40, 80), np.uint8)
    >>> labels[10:30, 10:30] = 4
    >>> labels[10:30, 45:70] = 9
    >>> table = gi.describe_labels(gi.Volume(100.0 * (labels > 0)), labels, voxel_size=(1, 0.5, 0.5))
    >>> table["label"].tolist(), table["misp-0"].shape
    ([4, 9], (2,))
    """
    model = resolve_optional_model(model, kind, mode)
    reading = Reading(voxel_size, pixels, channel, scene, time, axes)
    with open_region_inputs(
        masks, image, reading, default_channel=resolve_channel(model, None), all_frames=False
    ) as inputs:
        descriptor = RegionDescriptor.create(inputs.header, kind, mode, model, default_mode=None)
        if len(descriptor.channels_by_prefix) > 1:
            raise InputError(
                f"{inputs.header.name} has {len(inputs.header.data)} channels. Set channel, counting from 0, or call "
                "measure_regions, which describes each."
            )
        inputs = replace(inputs, with_intensities=False)
        with _measure_inputs(inputs, descriptor, choose_backend(backend), threads, progress) as regions:
            features = regions.features.read_all_rows()
    return {"label": regions.columns["label"], **dict(zip(descriptor.list_numbered_names(), features.T, strict=True))}
