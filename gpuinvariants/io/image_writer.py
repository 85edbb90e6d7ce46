"""Write a `Volume` as a TIFF file."""

from pathlib import Path

import numpy as np
import tifffile

from gpuinvariants.volume import Volume


def write_tiff(path: Path, volume: Volume) -> None:
    """Write a host volume as an ImageJ hyperstack. ImageJ stores a z spacing only beside a known pixel size."""
    z, y, x = volume.voxel_size
    metadata: dict[str, str | float] = {"axes": "ZCYX"}
    resolution = None
    if x and y:
        resolution = (1 / x, 1 / y)
        metadata["unit"] = "um"
        if z:
            metadata["spacing"] = z
    tifffile.imwrite(path, volume.data.swapaxes(0, 1), imagej=True, resolution=resolution, metadata=metadata)


def write_ome_tiff(path: Path, volume: Volume) -> None:
    """Write a host volume as an OME-TIFF, which also preserves RGB and a partly known voxel size."""
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", volume.voxel_size, strict=True) if size}
    if volume.rgb:
        samples_last = np.moveaxis(volume.data, 0, 3)
        tifffile.imwrite(path, samples_last, ome=True, photometric="rgb", metadata={"axes": "ZYXS", **sizes})
    else:
        tifffile.imwrite(path, volume.data, ome=True, photometric="minisblack", metadata={"axes": "CZYX", **sizes})
