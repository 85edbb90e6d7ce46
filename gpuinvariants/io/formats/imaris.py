"""Imaris 5.5 and later: HDF5 with a padded dataset for each resolution level, time point and channel."""

from dataclasses import replace

import h5py
import numpy as np

from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ArrayIndex, ImageSource
from gpuinvariants.io.formats.units import convert_position, convert_to_micrometres
from gpuinvariants.types import Array

_FIRST_CHANNEL = "TimePoint 0/Channel 0"


def is_imaris(file: h5py.File) -> bool:
    return f"DataSet/ResolutionLevel 0/{_FIRST_CHANNEL}/Data" in file


def _read_text_attributes(group: h5py.Group) -> dict[str, str]:
    """Imaris stores each value as an array of single characters."""
    attributes = {}
    for name, value in group.attrs.items():
        is_bytes = np.asarray(value).dtype.kind == "S"
        text = np.asarray(value).tobytes().decode("latin-1") if is_bytes else "".join(map(str, np.ravel(value)))
        attributes[name] = text.strip("\0 ")
    return attributes


def _count_children(group: h5py.Group, prefix: str) -> int:
    return sum(name.startswith(prefix) for name in group)


def _create_level_source(level: h5py.Group) -> ImageSource:
    attributes = _read_text_attributes(level[_FIRST_CHANNEL])
    shape = (
        _count_children(level, "TimePoint "),
        _count_children(level["TimePoint 0"], "Channel "),
        *(int(attributes[f"ImageSize{axis}"]) for axis in "ZYX"),
    )

    def read_region(index: ArrayIndex) -> Array:
        spans = [range(size)[item] for size, item in zip(shape, index, strict=True)]
        window = tuple(slice(span.start, span.stop) if isinstance(span, range) else span for span in spans[2:])
        blocks = [
            level[f"TimePoint {time_index}/Channel {channel}/Data"][window]
            for time_index in np.ravel(spans[0])
            for channel in np.ravel(spans[1])
        ]
        return np.stack(blocks).reshape([len(span) for span in spans if isinstance(span, range)])

    dtype = level[_FIRST_CHANNEL]["Data"].dtype
    return ImageSource(axes="TCZYX", shape=shape, dtype=dtype, voxel_size=UNKNOWN_VOXEL_SIZE, read_region=read_region)


def open_imaris(file: h5py.File) -> ImageSource:
    levels = file["DataSet"]
    source = replace(
        _create_level_source(levels["ResolutionLevel 0"]),
        open_levels=lambda: [
            _create_level_source(levels[f"ResolutionLevel {number}"])
            for number in range(1, _count_children(levels, "ResolutionLevel "))
        ],
    )
    attributes = _read_text_attributes(file["DataSetInfo/Image"]) if "DataSetInfo/Image" in file else {}
    if "ExtMax0" not in attributes:
        return source
    # The extents are the outer faces of the outer voxels, numbered from x.
    minima, maxima = (np.array([float(attributes[f"Ext{end}{axis}"]) for axis in "210"]) for end in ("Min", "Max"))
    unit = attributes.get("Unit") or "um"
    z, y, x = (convert_to_micrometres(size, unit) for size in (maxima - minima) / source.shape[2:])
    _, centre_y, centre_x = (minima + maxima) / 2
    position = convert_position(centre_y, centre_x, unit) if minima[1:].any() else None
    return replace(source, voxel_size=(z, y, x), read_stage_position=lambda scene_index: position)
