"""The peak memory of `measure_regions` on lazy time-lapses of 10 and 100 frames.

python -m benchmarks.time_lapse_memory [--small]
"""

import multiprocessing
import resource
import sys
import time

import dask.array as da
import numpy as np
from scipy import ndimage

import gpuinvariants as gi

VOXEL_SIZE = (1.0, 0.5, 0.5)


def measure_time_lapse(frame_count, small):
    """Frames of 40 x 512 x 512 voxels with 16 nuclei. Dask allocates each frame when it is loaded."""
    cell_shape = (20, 32, 32) if small else (40, 128, 128)
    positions = (np.indices(cell_shape).T - np.divide(cell_shape, 2)) * VOXEL_SIZE
    mask = np.tile(np.linalg.norm(positions, axis=3).T < 7, (1, 1, 2) if small else (1, 4, 4))
    frame_labels = ndimage.label(mask, output=np.uint16)[0]
    frame_image = np.random.default_rng(0).integers(20, 60, mask.shape, np.uint16) + np.uint16(200) * mask

    def repeat_lazily(frame):
        chunks = ((1,) * frame_count, *((size,) for size in frame.shape))
        return da.map_blocks(lambda: frame[None].copy(), chunks=chunks, meta=frame[None, :0])

    start = time.process_time()
    table = gi.measure_regions(repeat_lazily(frame_labels), repeat_lazily(frame_image), VOXEL_SIZE, backend="cpu")
    assert len(table["label"]) == frame_count * frame_labels.max()
    print(
        f"{frame_count} frames, {frame_count * 2 * frame_image.nbytes / 1e9:.1f} GB, {len(table['label'])} rows: "
        f"{time.process_time() - start:.1f} s of CPU time, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB at the peak"
    )


if __name__ == "__main__":
    for frame_count in (10, 100):
        process = multiprocessing.Process(target=measure_time_lapse, args=(frame_count, "--small" in sys.argv))
        process.start()
        process.join()
