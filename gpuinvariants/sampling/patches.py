"""Square patches around particles, resampled so that every particle has the same size."""

from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import ImageBatch, Volume, make_float32_array


def get_spacing_array(volume: Volume) -> FloatArray:
    """Return `volume.spacing` as a float32 array on the volume's backend."""
    return volume.backend.get_constant(make_float32_array, *volume.spacing)


def get_channel_stack(volume: Volume, channel: int | None) -> Array:
    """Return a channel as a contiguous (z, y, x) array, or `volume.grey` for None."""
    return volume.grey if channel is None else volume.backend.xp.ascontiguousarray(volume.data[channel])


def cut_patches(
    volume: Volume, centres: FloatArray, pixel_sizes: FloatArray, size: int, channel: int | None = None
) -> FloatArray:
    """Return (n, size, size) patches with square pixels of `pixel_sizes` (n,), from the layer nearest each centre."""
    stack = get_channel_stack(volume, channel)
    flat_field = volume.shading.get_table(channel) if volume.shading else None
    return volume.backend.ops.cut_patches(stack, volume.spacing, centres, pixel_sizes, size, flat_field)


def get_image_depth(volume: Volume) -> int:
    """Return the number of layers that belong to one image."""
    return volume.depth if isinstance(volume, ImageBatch) else volume.shape[0]


def offset_centres_in_z(volume: Volume, centres: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return (n × k, 3): each centre at k `offsets` (n or 1, k) from its layer. A planar volume ignores the offsets."""
    xp = volume.backend.xp
    z_spacing = volume.spacing[0]
    layers = xp.rint(centres[:, :1] / z_spacing)
    z = layers * z_spacing + (0 * offsets if volume.is_planar else offsets)
    if isinstance(volume, ImageBatch) and not volume.is_planar:  # the adjacent layers belong to other images
        first_layers = layers - layers % volume.depth
        z = xp.minimum(xp.maximum(z, first_layers * z_spacing), (first_layers + volume.depth - 1) * z_spacing)
    return xp.concatenate([z.reshape(-1, 1), xp.repeat(centres[:, 1:], offsets.shape[1], axis=0)], axis=1)
