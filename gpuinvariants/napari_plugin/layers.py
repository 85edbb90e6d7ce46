"""Snapshots of napari's layers: their axes, calibration and pixels, as a worker thread may read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from napari.layers import Image, Labels

from gpuinvariants.errors import InputError
from gpuinvariants.io.formats.axes import get_axis_letter
from gpuinvariants.io.formats.source import ArrayIndex, ImageSource, stack_sources
from gpuinvariants.io.images import ImageFile, Reading
from gpuinvariants.io.label_images import ParticleRaster
from gpuinvariants.types import Array, VoxelSize

RASTERS_KEY = "gpuinvariants_outlines"
"""In a Labels layer's metadata: the `ParticleRaster` of each position, from which the layer was drawn."""


class LayerData(NamedTuple):
    """The arguments of `Layer.create`."""

    data: Any
    attributes: dict[str, Any]
    layer_type: str


def _assign_axes(layer: Image | Labels) -> str:
    """Return a letter for each dimension, as in `ImageSource.axes`. Unlabelled ones are x, y and z, from the last."""
    letters = [
        "T" if (1 * unit).check("[time]") else get_axis_letter(label)
        for label, unit in zip(layer.axis_labels, layer.units, strict=True)
    ]
    for letter in "XYZ":
        unlabelled = [index for index, axis in enumerate(letters) if axis == "Q"]
        if letter not in letters and unlabelled:
            letters[unlabelled[-1]] = letter
    if letters.count("Y") != 1 or letters.count("X") != 1 or letters.count("Z") > 1:
        raise InputError(
            f"{layer.name} has the axis labels {layer.axis_labels}. Set them so that y and x occur once, "
            "and z at most once."
        )
    return "".join(letters).replace("S", "C")


def _get_voxel_size(layer: Image | Labels, axes: str) -> tuple[VoxelSize, VoxelSize]:
    """Return the voxel size in µm, with None where the unit is no length, and in the layer's own units."""
    if np.any(layer.shear):
        raise InputError(f"{layer.name} is sheared, so its voxels are not rectangular. Resample it first.")
    lengths = np.abs(layer.scale) * np.linalg.norm(layer.affine.linear_matrix, axis=0)
    quantities = {axis: length * unit for axis, length, unit in zip(axes, lengths.tolist(), layer.units, strict=True)}
    micrometres = {axis: value.m_as("um") for axis, value in quantities.items() if value.check("[length]")}
    magnitudes = {axis: value.magnitude for axis, value in quantities.items()}
    return (
        (micrometres.get("Z"), micrometres.get("Y"), micrometres.get("X")),
        (magnitudes.get("Z"), magnitudes["Y"], magnitudes["X"]),
    )


@dataclass(frozen=True, eq=False)
class LayerSnapshot:
    """The part of a layer that a step works on: its finest level, at the sliders of all axes but z, y, x and c."""

    name: str
    source: ImageSource
    proportions: VoxelSize
    """The layer's scale (z, y, x), whatever its unit."""
    layer_axes: str
    layer_shape: tuple[int, ...]
    slider_indices: dict[int, int]
    """The index in each of the layer's dimensions that `source` lacks."""
    transform: dict[str, Any]
    """The layer's attributes that have an entry for each dimension."""
    features: pd.DataFrame | None = None
    raster: ParticleRaster | None = None
    """The outlines from which a Labels layer was drawn. The user may have painted on it since."""

    @classmethod
    def from_layer(cls, layer: Image | Labels, world_point: Sequence[float] | None = None) -> Self:
        """`world_point` is the position of the viewer's sliders. No pixel is read."""
        data = layer.data[0] if layer.multiscale else layer.data
        shape = tuple(data.shape[: layer.ndim])
        axes = _assign_axes(layer)
        voxel_size, proportions = _get_voxel_size(layer, axes)
        point = np.zeros(layer.ndim) if world_point is None else layer.world_to_data(world_point)
        indices = np.clip(np.rint(point), 0, np.array(shape) - 1).astype(int).tolist()

        is_labels = isinstance(layer, Labels)
        rasters = layer.metadata.get(RASTERS_KEY, ())
        raster = rasters[indices[0] if len(rasters) > 1 else 0] if rasters else None
        # A result's outlines are repeated in each layer of its focus stack, for display.
        repeats_outlines = raster is not None and not raster.is_3d
        kept_axes = "YX" if repeats_outlines else "ZYX" if is_labels else "CZYX"
        slider_indices = {dimension: indices[dimension] for dimension, axis in enumerate(axes) if axis not in kept_axes}

        def read_region(index: ArrayIndex) -> Array:
            layer_index = list(index)
            for dimension, slider_index in slider_indices.items():
                layer_index.insert(dimension, slider_index)
            return np.asarray(data[tuple(layer_index)])

        source = ImageSource(
            axes="".join(axis for axis in axes if axis in kept_axes) + "S" * (len(data.shape) - layer.ndim),
            shape=tuple(size for dimension, size in enumerate(data.shape) if dimension not in slider_indices),
            dtype=np.dtype(layer.dtype),
            voxel_size=voxel_size,
            read_region=read_region,
        )
        transform = {
            name: np.array(getattr(layer, name), object if name in ("units", "axis_labels") else float)
            for name in ("scale", "translate", "rotate", "units", "axis_labels")
        }
        transform["affine"] = layer.affine.affine_matrix
        features = layer.features if is_labels else None
        return cls(layer.name, source, proportions, axes, shape, slider_indices, transform, features, raster)

    @property
    def is_partial(self) -> bool:
        """Whether the layer has further time points, positions or planes."""
        return any(self.layer_shape[dimension] > 1 for dimension in self.slider_indices)

    def add_channels(self, others: Sequence[LayerSnapshot]) -> Self:
        """Return a snapshot whose channels are this layer and `others`."""
        for other in others:
            if (other.source.axes, other.source.shape) != (self.source.axes, self.source.shape):
                raise InputError(
                    f"{other.name} has the shape {other.source.shape}, and {self.name} has {self.source.shape}. "
                    "Select only layers of one image as its further channels."
                )
        if not others:
            return self
        sources = [self.source, *(other.source for other in others)]
        dtype = np.result_type(*(source.dtype for source in sources))
        return replace(self, source=replace(stack_sources(sources, "C", (len(sources),)), dtype=dtype))

    def open_image(self, reading: Reading) -> ImageFile:
        return ImageFile(Path(self.name), self.source, reading, scene_count=1, position_index=0)

    def create_labels_layer(self, levels: Sequence[Any], suffix: str, **attributes: Any) -> LayerData:
        """Return a Labels layer that lies on this one. `levels` is a pyramid of (z, y, x) arrays."""
        label_axes = "ZYX" if levels[0].shape[0] > 1 else "YX"
        # napari aligns layers by their last dimensions, so those in between are repeated.
        start = min(map(self.layer_axes.index, label_axes))
        axes = self.layer_axes[start:]

        def arrange_axes(level: Any) -> Any:
            array = level if "Z" in label_axes else level[0]
            array = array.transpose([label_axes.index(axis) for axis in axes if axis in label_axes])
            if len(axes) == len(label_axes):
                return array
            array = array[tuple(slice(None) if axis in label_axes else None for axis in axes)]
            sizes = zip(axes, array.shape, self.layer_shape[start:], strict=True)
            return np.broadcast_to(array, [size if axis in label_axes else full for axis, size, full in sizes])

        for name, values in self.transform.items():
            attributes[name] = values[start:, start:] if values.ndim == 2 else tuple(values[start:])
        indices = [index for dimension, index in self.slider_indices.items() if self.layer_axes[dimension] != "Z"]
        attributes["name"] = f"{self.name}{indices or ''} {suffix}"
        arrays = [arrange_axes(level) for level in levels]
        attributes["multiscale"] = len(arrays) > 1
        return LayerData(arrays if len(arrays) > 1 else arrays[0], attributes, "labels")
