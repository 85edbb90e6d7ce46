"""The learned detector's input: an image's contrast against its local background, at halved resolutions.

A circle is a row (layer of the pyramid, y, x, radius) in the volume's unit, measured from the image's corner.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.sampling.flat_field import bin_layers
from gpuinvariants.sampling.patches import cut_patches, get_spacing_array
from gpuinvariants.types import Array, FloatArray, IntArray
from gpuinvariants.volume import Volume, make_float32_array

MAX_RADIUS_PX = 15
"""A circle is sampled in the finest octave in which its radius is less than this many pixels."""
PATCH_SIZE = 72
PATCH_RADIUS_PX = 11
"""A particle's radius in the patch that `cut_particle_patches` returns."""

_MIN_CELL_PX = 4  # in the coarsest octave
_BACKGROUND_RADIUS = 5  # cells
_HALO_RADII = 4  # the rings of a candidate, and of another that can suppress it
_LAYER_DISTANCE = 0.5  # of the smallest level's radius
_MIN_LAYER_COUNT = 8  # if the stack has them, because a z spacing in pixels is arbitrary
_BACKGROUND_ANNULUS = (1.4, 2.2)  # in radii
_MAX_NORMALIZED_VALUE = 2  # a float image below it is scaled from 0 to 1


def get_full_scale(dtype: np.dtype[np.generic]) -> float:
    """Return the largest value of an integer dtype, and 1 for a float."""
    return float(256**dtype.itemsize - 1) if dtype.kind == "u" else 1.0


@dataclass(frozen=True, eq=False)
class ContrastPyramid:
    """Octave k is (layers, y, x, 3 opponent colours), with pixels of `pixel_size` × 2^k."""

    octaves: tuple[FloatArray, ...]
    pixel_size: tuple[float, float]
    extent: tuple[float, float]
    """The image's height and width."""
    first_layer: int = 0
    layer_stride: int = 1
    """Layer i of the pyramid is layer `first_layer` + i × `layer_stride` of the volume."""

    @classmethod
    def from_contrast(cls, contrast: FloatArray, pixel_size: float, octave_count: int = 1) -> Self:
        _, height, width, _ = contrast.shape
        extent = (height * pixel_size, width * pixel_size)
        return cls(_build_octaves(contrast, octave_count), (pixel_size, pixel_size), extent)

    @property
    def layer_count(self) -> int:
        return len(self.octaves[0])

    @property
    def max_base_radius(self) -> float:
        """Octave k samples the radii below 2^k times this."""
        return MAX_RADIUS_PX * max(self.pixel_size)

    def find_nearest_layers(self, volume_layers: Array) -> FloatArray:
        xp = get_backend(volume_layers).xp
        layers = (volume_layers.astype(np.float32) - self.first_layer) / self.layer_stride
        return xp.clip(xp.rint(layers), 0, self.layer_count - 1)


def _build_octaves(contrast: FloatArray, octave_count: int) -> tuple[FloatArray, ...]:
    octaves = [contrast]
    while len(octaves) < octave_count and min(octaves[-1].shape[1:3]) > 1:
        octaves.append(get_backend(contrast).ops.halve_images(octaves[-1]))
    return tuple(octaves)


class _Geometry(NamedTuple):
    bin_factors: tuple[int, int]
    pixel_size: tuple[float, float]
    octave_count: int
    cell_size: int
    """The side of a background cell, in binned pixels."""


def _build_annulus_indices() -> IntArray:
    distances = np.hypot(*(np.indices((PATCH_SIZE, PATCH_SIZE)) - (PATCH_SIZE - 1) / 2)) / PATCH_RADIUS_PX
    return np.flatnonzero((distances > _BACKGROUND_ANNULUS[0]) & (distances < _BACKGROUND_ANNULUS[1]))[::3]


def _build_patch_offsets() -> FloatArray:
    return np.arange(PATCH_SIZE, dtype=np.float32) - np.float32((PATCH_SIZE - 1) / 2)


@dataclass(frozen=True, kw_only=True)
class PyramidSettings:
    """What a detector's training fixed about its input. Lengths are in the model's unit."""

    levels: tuple[float, ...]
    """The radii at which objects are proposed, ascending and at most an octave apart."""
    min_radius: float
    max_radius: float
    """With `min_radius`, the range of nearly all training objects."""
    colour: bool
    contrast_floor: float
    """A grey value that is added to the contrast's denominator, so that noise on a black background stays small."""
    full_scale: float
    """`get_full_scale` of the training images, to which `contrast_floor` refers."""

    def _get_geometry(self, header: Volume) -> _Geometry:
        _, height, width = header.shape
        _, dy, dx = header.spacing
        base_pixel_size = self.min_radius / (MAX_RADIUS_PX / 2)
        bin_y = min(max(int(base_pixel_size / dy), 1), height)
        bin_x = min(max(int(base_pixel_size / dx), 1), width)
        max_level_px = self.levels[-1] / max(bin_y * dy, bin_x * dx)
        last_octave = max(int(math.log2(max_level_px / _MIN_CELL_PX)), 0)
        # A cell is about one radius wide, and a whole number of pixels in every octave.
        cell_size = max(round(max_level_px / 2**last_octave), 1) * 2**last_octave
        return _Geometry((bin_y, bin_x), (bin_y * dy, bin_x * dx), last_octave + 1, cell_size)

    def get_tile_alignment(self, header: Volume) -> tuple[int, int]:
        """Return the pixels (y, x) at whose multiples a tile has the cells and octaves of the untiled field."""
        (bin_y, bin_x), _, _, cell_size = self._get_geometry(header)
        return bin_y * cell_size, bin_x * cell_size

    def get_tile_halo(self, header: Volume) -> tuple[int, int]:
        """Return the pixels (y, x) around a tile that affect its objects, as multiples of the alignment."""
        halo_y, halo_x = (
            (_BACKGROUND_RADIUS + 1 + math.ceil(_HALO_RADII * self.max_radius / (cell_size * pixel_size))) * cell_size
            for cell_size, pixel_size in zip(self.get_tile_alignment(header), header.spacing[1:], strict=True)
        )
        return halo_y, halo_x

    def _list_channels(self, volume: Volume) -> list[int | None]:
        return [0, 1, 2] if self.colour and volume.is_colour else [None]

    def _get_floor(self, volume: Volume, channels: FloatArray, bin_area: int = 1) -> FloatArray:
        """Return the (1,) floor for `channels`. It shrinks for an image with a smaller range than the training's."""
        backend = volume.backend
        summand_count = bin_area * (3 if volume.is_colour and len(channels) == 1 else 1)
        floor = self.contrast_floor * summand_count
        scaled_floor = floor * min(get_full_scale(volume.data.dtype) / self.full_scale, 1)
        floors = backend.get_constant(make_float32_array, floor, scaled_floor)
        if volume.data.dtype.kind == "u" or floor == scaled_floor:
            return floors[1:]
        return backend.xp.where(channels.max() < _MAX_NORMALIZED_VALUE * summand_count, floors[1:], floors[:1])

    def build_pyramid(self, volume: Volume) -> ContrastPyramid:
        """Return the contrast of a single image, or of a focus stack's layers about half a radius apart."""
        backend = volume.backend
        depth, height, width = volume.shape
        dz, dy, dx = volume.spacing
        bin_factors, pixel_size, octave_count, cell_size = self._get_geometry(volume)
        layer_stride = max(min(round(_LAYER_DISTANCE * self.levels[0] / dz), depth // _MIN_LAYER_COUNT), 1)
        first_layer = (depth - 1) % layer_stride // 2
        channel_indices = self._list_channels(volume)
        planes = backend.xp.concatenate(
            [bin_layers(volume, first_layer, layer_stride, bin_factors, channel) for channel in channel_indices]
        )
        cell_shape = (min(cell_size, planes.shape[1]), min(cell_size, planes.shape[2]))
        cell_sums = backend.ops.bin_layers(planes, 0, 1, cell_shape)
        background = backend.ops.filter_medians(cell_sums, _BACKGROUND_RADIUS) / np.float32(math.prod(cell_shape))

        channels = planes.reshape(len(channel_indices), -1, *planes.shape[1:])
        background = background.reshape(len(channel_indices), -1, *background.shape[1:])
        floor = self._get_floor(volume, channels, math.prod(bin_factors))
        octaves = _build_octaves(backend.ops.compute_contrast(channels, background, cell_shape, floor), octave_count)
        return ContrastPyramid(octaves, pixel_size, (height * dy, width * dx), first_layer, layer_stride)

    def cut_particle_patches(self, volume: Volume, centres: FloatArray, radii: FloatArray) -> FloatArray:
        """Return (n, size, size, 3) contrast patches that need no field: the background is the median around each.

        The contrast is 0 outside the image, so that a tight crop looks like a particle on a clean slide.
        """
        backend = volume.backend
        xp = backend.xp
        pixel_sizes = radii / np.float32(PATCH_RADIUS_PX)
        channels = xp.stack(
            [cut_patches(volume, centres, pixel_sizes, PATCH_SIZE, channel) for channel in self._list_channels(volume)]
        )
        annulus = channels.reshape(*channels.shape[:2], -1).take(backend.get_constant(_build_annulus_indices), axis=2)
        background = xp.sort(annulus, axis=2)[:, :, annulus.shape[2] // 2, None, None]
        floor = self._get_floor(volume, channels)
        contrast = backend.ops.compute_contrast(channels, background, (PATCH_SIZE, PATCH_SIZE), floor)

        positions = centres[:, 1:, None] + pixel_sizes[:, None, None] * backend.get_constant(_build_patch_offsets)
        positions = positions / get_spacing_array(volume)[1:, None] + np.float32(0.5)
        is_inside = (positions >= 0) & (positions <= volume.get_extents(centres[:, 0])[:, :, None])
        patches: FloatArray = contrast * (is_inside[:, 0, :, None, None] & is_inside[:, 1, None, :, None])
        return patches
