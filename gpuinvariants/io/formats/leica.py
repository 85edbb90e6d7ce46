"""Leica LIF. Each series, and each tile of a mosaic, is an image."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import liffile
import numpy as np

from gpuinvariants.io.formats.source import ImageSource, StagePosition, check_size
from gpuinvariants.io.formats.units import convert_position, convert_to_micrometres
from gpuinvariants.types import Array

_SPECTRAL_AXES_TO_CHANNELS = str.maketrans("λΛ", "CC")  # emission and excitation wavelength
_BLUE_CHANNEL_TAG = "3"
_DESCRIPTION = "./Data/Image/ImageDescription"


def _get_spacing(image: Any, axis: str) -> float | None:
    positions = image.coords.get(axis, ())  # in metres; decreasing if the stack was recorded downwards
    return convert_to_micrometres(positions[1] - positions[0], "m") if len(positions) > 1 else None


def _map_pixels(image: Any) -> Array:
    """Return a view of the memory-mapped file. `image.asarray` would copy a whole BGR image to reorder its colours."""
    first_channel = image.xml_element.find(f"{_DESCRIPTION}/Channels/ChannelDescription")
    if image.dims[-3:] != ("Y", "X", "S") or first_channel.get("ChannelTag") != _BLUE_CHANNEL_TAG:
        return np.asarray(image.asarray(out="memmap"))
    x_stride, y_stride = (
        int(image.xml_element.find(f"{_DESCRIPTION}/Dimensions/*[@DimID='{number}']").get("BytesInc"))
        for number in (1, 2)
    )
    padded_shape = (*image.shape[:-2], y_stride // x_stride, image.shape[-1])
    pixels = np.asarray(image.memory_block.read_array(padded_shape, image.dtype, out="memmap"))
    return pixels[..., : image.sizes["X"], ::-1]


def _create_source(image: Any) -> ImageSource:
    def read_stage_position(scene_index: int) -> StagePosition | None:
        tiles = image.xml_element.findall("./Data/Image/Attachment[@Name='TileScanInfo']/Tile")
        if scene_index < len(tiles):
            return convert_position(tiles[scene_index].get("PosY"), tiles[scene_index].get("PosX"), "m")
        settings = image.xml_element.find("./Data/Image/Attachment//*[@StagePosX]")
        if settings is None or "M" in image.dims:
            return None
        return convert_position(settings.get("StagePosY"), settings.get("StagePosX"), "m")

    axes = "".join(axis[0] for axis in image.dims).translate(_SPECTRAL_AXES_TO_CHANNELS)
    check_size(axes, image.shape)  # `coords` allocates each axis
    z, y, x = (_get_spacing(image, axis) for axis in "ZYX")
    return ImageSource(
        axes=axes,
        shape=image.shape,
        dtype=image.dtype,
        voxel_size=(z, y, x),
        read_region=lambda index: np.array(_map_pixels(image)[index], order="C"),
        name=image.name,
        read_stage_position=read_stage_position,
    )


def open_lif(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    file = exit_stack.enter_context(liffile.LifFile(path))
    return [_create_source(image) for image in file.images if {"Y", "X"} <= set(image.dims)]
