"""Nikon ND2. Each stage position is an image."""

from contextlib import ExitStack
from pathlib import Path

import nd2
import numpy as np

from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ArrayIndex, ImageSource, StagePosition, check_size
from gpuinvariants.io.formats.units import convert_position, convert_to_micrometres
from gpuinvariants.types import Array, VoxelSize

_BGR_TO_RGB = slice(2, None, -1)


def _read_voxel_size(file: nd2.ND2File) -> VoxelSize:
    """Read the calibration itself, because `file.voxel_size()` returns 1 for an uncalibrated axis."""
    if file.is_legacy or not file.metadata.channels:
        return UNKNOWN_VOXEL_SIZE
    volume = file.metadata.channels[0].volume
    x, y, z = (
        convert_to_micrometres(size, "um") if is_calibrated else None
        for size, is_calibrated in zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
    )
    return z, y, x


def open_nd2(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    file = exit_stack.enter_context(nd2.ND2File(path))
    axes = "".join(file.sizes).replace("U", "Q")
    check_size(axes, file.shape)
    # The leading axes are acquisition loops. Each combination of their indices is one frame.
    loop_count = sum(axis not in "CYXS" for axis in axes)
    loop_shape = file.shape[:loop_count]
    frame_shape = file.shape[loop_count:]
    frame_numbers = np.arange(np.prod(loop_shape, dtype=int)).reshape(loop_shape)

    def read_region(index: ArrayIndex) -> Array:
        if "S" in axes:
            index = (*index[:-1], _BGR_TO_RGB)
        selected_numbers = np.asarray(frame_numbers[index[:loop_count]])
        frames = (file.read_frame(int(number)).reshape(frame_shape) for number in selected_numbers.flat)
        # A frame is a view of the memory-mapped file and must not outlive it; `np.stack` copies.
        pixels = np.stack([frame[index[loop_count:]] for frame in frames])
        return pixels.reshape(*selected_numbers.shape, *pixels.shape[1:])

    def read_stage_position(scene_index: int) -> StagePosition | None:
        first_frame = frame_numbers[tuple(scene_index if axis == "P" else 0 for axis in axes[:loop_count])]
        metadata = file.frame_metadata(int(first_frame))
        if isinstance(metadata, dict) or not metadata.channels:  # a legacy file
            return None
        position = metadata.channels[0].position.stagePositionUm
        return convert_position(position.y, position.x, "um")

    source = ImageSource(
        axes=axes,
        shape=file.shape,
        dtype=file.dtype,
        voxel_size=_read_voxel_size(file),
        read_region=read_region,
        read_stage_position=read_stage_position,
    )
    return [source]
