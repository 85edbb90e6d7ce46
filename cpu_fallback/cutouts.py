"""The objects of a label image, each on the grey level of its background.

`pixels` is (channels, z, y, x). `labels` is int32 (z, y, x), or (1, y, x) for all layers. `objects` is int32 (n, 8):
the label, the start (z, y, x) and stop of a box around the object, and the one layer that defines its mask, or -1.
"""

import numpy as np

from gpuinvariants.types import Array, FloatArray, IntArray

_BACKGROUND_SAMPLING_STRIDE = 3


def _get_box(row: list[int]) -> tuple[slice, ...]:
    return tuple(map(slice, row[1:4], row[4:7]))


def measure_cutouts(
    pixels: Array, labels: IntArray, objects: IntArray, centres: FloatArray, spacing: tuple[float, float, float]
) -> tuple[Array, FloatArray]:
    """Each object's background level (n, channels) in the dtype of `pixels`, and its maximum radius (n,).

    The level is the median of every third voxel of label 0 in the box, or without any, the object's minimum. The
    radius is the distance from `centres` (n, 3), relative to the box's start, to the farthest voxel of the mask.
    """
    labels = np.broadcast_to(labels, pixels.shape[1:])
    backgrounds = np.empty((len(objects), len(pixels)), pixels.dtype)
    max_radii = np.empty(len(objects), np.float32)
    for index, row in enumerate(objects.tolist()):
        box = _get_box(row)
        mask = labels[box] == row[0]
        is_background = labels[box] == 0
        for channel, values in enumerate(pixels[:, *box]):
            samples = values[is_background][::_BACKGROUND_SAMPLING_STRIDE]
            backgrounds[index, channel] = np.median(samples) if len(samples) else values[mask].min()
        z, y, x = (
            np.square(np.arange(size, dtype=np.float32) * np.float32(step) - centre)
            for size, step, centre in zip(mask.shape, spacing, centres[index], strict=True)
        )
        layers = slice(None) if row[7] < 0 else slice(row[7] - row[1], row[7] - row[1] + 1)
        max_radii[index] = np.sqrt((z[layers, None, None] + y[:, None] + x)[mask[layers]].max())
    return backgrounds, max_radii


def isolate_cutouts(
    pixels: Array, labels: IntArray, objects: IntArray, backgrounds: Array, layers: IntArray, shape: tuple[int, int]
) -> tuple[Array, Array]:
    """The objects on their `backgrounds` as (channels, layers, *shape), and their uint8 masks (layers, *shape).

    `layers` is int32 (layers, 2): the ascending index of an object, and the layer of `pixels` to copy. A layer outside
    the object's box is background. A box starts at (y, x) = (1, 1).
    """
    labels = np.broadcast_to(labels, pixels.shape[1:])
    isolated = np.empty((len(pixels), len(layers), *shape), pixels.dtype)
    isolated[:] = backgrounds[layers[:, 0]].T[:, :, None, None]
    masks = np.zeros(isolated.shape[1:], np.uint8)
    bounds = np.searchsorted(layers[:, 0], np.arange(len(objects) + 1)).tolist()
    for row, start, stop in zip(objects.tolist(), bounds, bounds[1:], strict=False):
        planes, rows, columns = _get_box(row)
        sources = layers[start:stop, 1]
        inside = np.flatnonzero((planes.start <= sources) & (sources < planes.stop))
        sources = sources[inside]
        mask = labels[sources if row[7] < 0 else row[7], rows, columns] == row[0]
        target = (start + inside, slice(1, 1 + mask.shape[-2]), slice(1, 1 + mask.shape[-1]))
        masks[target] = mask
        isolated[:, *target] = np.where(mask, pixels[:, sources, rows, columns], isolated[:, *target])
    return isolated, masks
