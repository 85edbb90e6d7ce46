"""HDF5 as Fiji, ilastik and PlantSeg write it. Each numeric dataset of two to five dimensions is an image."""

import json
from contextlib import ExitStack
from pathlib import Path

import h5py

from gpuinvariants.io.formats.axes import has_short_last_dimension, resolve_named_axes
from gpuinvariants.io.formats.imaris import is_imaris, open_imaris
from gpuinvariants.io.formats.source import LABEL_IMAGE_NAME, ImageSource
from gpuinvariants.io.formats.units import convert_to_micrometres


def _list_axes(dataset: h5py.Dataset, element_size_count: int) -> list[str]:
    if "axistags" in dataset.attrs:
        names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
    else:
        names = [dimension.label for dimension in dataset.dims]
    has_three_spatial_axes = element_size_count == 3 and not has_short_last_dimension(dataset.shape)
    if has_three_spatial_axes and not any(names):
        return ["TCZYX"[-dataset.ndim :]]  # the convention of the programs that write `element_size_um`
    return resolve_named_axes(names, dataset.shape)


def _create_source(dataset: h5py.Dataset) -> ImageSource:
    element_sizes = [convert_to_micrometres(size, "um") for size in dataset.attrs.get("element_size_um", ())]
    z, y, x = [None, None, None, *element_sizes][-3:]
    axes, *alternative_axes = _list_axes(dataset, len(element_sizes))
    return ImageSource(
        axes=axes,
        shape=dataset.shape,
        dtype=dataset.dtype,
        voxel_size=(z, y, x),
        read_region=dataset.__getitem__,
        name=dataset.name.lstrip("/"),
        alternative_axes=tuple(alternative_axes),
    )


def open_hdf5(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    file = exit_stack.enter_context(h5py.File(path))
    if is_imaris(file):
        return [open_imaris(file)]
    sources = []

    def add_if_image(name: str, node: object) -> None:
        if isinstance(node, h5py.Dataset) and node.dtype.kind in "buif" and 2 <= node.ndim <= 5:
            sources.append(_create_source(node))

    file.visititems(add_if_image)
    # Label images come last: in the file's alphabetical order, "label" would precede "raw" and be the default scene.
    return sorted(sources, key=lambda source: bool(LABEL_IMAGE_NAME.search(source.name)))
