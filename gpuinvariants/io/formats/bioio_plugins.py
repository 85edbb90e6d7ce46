"""Any other format for which a bioio plugin is installed."""

import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from bioio import BioImage
from bioio_base.exceptions import UnsupportedFileFormatError

from gpuinvariants.io.formats.source import ArrayIndex, ImageSource
from gpuinvariants.io.formats.units import convert_to_micrometres
from gpuinvariants.types import Array


def _create_source(image: BioImage, scene_index: int, lock: threading.Lock) -> ImageSource:
    def read_region(index: ArrayIndex) -> Array:
        with lock:  # the current scene is state of `image`
            image.set_scene(scene_index)
            return np.asarray(image.dask_data[index])

    image.set_scene(scene_index)
    z, y, x = (convert_to_micrometres(size, "um") for size in image.physical_pixel_sizes)
    return ImageSource(
        axes=image.dims.order,
        shape=image.shape,
        dtype=np.dtype(image.dtype),
        voxel_size=(z, y, x),
        read_region=read_region,
        name=image.current_scene,
    )


def open_with_bioio(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    try:
        image = BioImage(path)
    except UnsupportedFileFormatError:
        return []
    lock = threading.Lock()
    return [_create_source(image, scene_index, lock) for scene_index in range(len(image.scenes))]
