"""The objects of a label image, each on the grey level of its background."""

from gpuinvariants.types import Array, FloatArray, IntArray

from .loader import allocate, launch_blocks, launch_threads


def _get_layout(pixels: Array, labels: IntArray) -> dict[str, int]:
    channel_count, depth, height, width = pixels.shape
    label_stride = height * width if len(labels) > 1 else 0
    return {
        "channel_count": channel_count,
        "depth": depth,
        "height": height,
        "width": width,
        "label_stride": label_stride,
    }


def measure_cutouts(
    pixels: Array, labels: IntArray, objects: IntArray, centres: FloatArray, spacing: tuple[float, float, float]
) -> tuple[Array, FloatArray]:
    backgrounds = allocate((len(objects), len(pixels)), pixels.dtype)
    max_radii = allocate(len(objects))
    launch_blocks(
        "cutouts.measure_cutouts",
        len(objects),
        block_size=128,
        pixel_dtype=pixels.dtype,
        pixels=pixels,
        labels=labels,
        objects=objects,
        centres=centres,
        backgrounds=backgrounds,
        max_radii=max_radii,
        spacing_z=spacing[0],
        spacing_y=spacing[1],
        spacing_x=spacing[2],
        **_get_layout(pixels, labels),
    )
    return backgrounds, max_radii


def isolate_cutouts(
    pixels: Array, labels: IntArray, objects: IntArray, backgrounds: Array, layers: IntArray, shape: tuple[int, int]
) -> tuple[Array, Array]:
    isolated = allocate((len(pixels), len(layers), *shape), pixels.dtype)
    masks = allocate((len(layers), *shape), "uint8")
    launch_threads(
        "cutouts.isolate_cutouts",
        masks.size,
        pixel_dtype=pixels.dtype,
        pixels=pixels,
        labels=labels,
        objects=objects,
        backgrounds=backgrounds,
        layers=layers,
        isolated=isolated,
        masks=masks,
        output_height=shape[0],
        output_width=shape[1],
        **_get_layout(pixels, labels),
    )
    return isolated, masks
