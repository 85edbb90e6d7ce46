"""The colour spaces of TIFF 6.0, converted to grey or RGB."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import PHOTOMETRIC, PLANARCONFIG, TIFF

from gpuinvariants.io.formats.source import ArrayIndex, ImageSource, UnsupportedImageError
from gpuinvariants.types import Array

_DEFAULT_LUMA_COEFFICIENTS = (0.299, 0.587, 0.114)
_UNSUPPORTED_PHOTOMETRICS = (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB)


def _read_rationals(page: Any, tag_name: str, default: tuple[float, ...]) -> Array:
    if tag_name not in page.tags:
        return np.array(default, np.float32)
    values = np.array(page.tags[tag_name].value, np.float32)
    return values if len(values) == len(default) else values[::2] / values[1::2]


def _convert_ycbcr(samples: Array, page: Any, maximum: int) -> Array:
    """Apply section 21 of the specification."""
    middle = (maximum + 1) // 2
    luma_red, luma_green, luma_blue = _read_rationals(page, "YCbCrCoefficients", _DEFAULT_LUMA_COEFFICIENTS)
    references = _read_rationals(page, "ReferenceBlackWhite", (0, maximum, middle, maximum, middle, maximum))
    black, white = references.reshape(3, 2).T
    coding_range = np.array([maximum, middle - 1, middle - 1], np.float32)
    luma, blue_chroma, red_chroma = np.moveaxis((samples[..., :3] - black) * coding_range / (white - black), -1, 0)
    red = luma + red_chroma * (2 - 2 * luma_red)
    blue = luma + blue_chroma * (2 - 2 * luma_blue)
    green = (luma - luma_red * red - luma_blue * blue) / luma_green
    return np.stack([red, green, blue], axis=-1)


def _convert_cmyk(samples: Array, maximum: int) -> Array:
    transmitted = maximum - samples.astype(np.float32)
    return transmitted[..., :3] * transmitted[..., 3:4] / maximum


def _convert_to_rgb(source: ImageSource, convert: Callable[[Array], Array], maximum: int) -> ImageSource:
    """`convert` takes and returns samples in the last dimension."""
    dimension = source.axes.index("S")

    def read_region(index: ArrayIndex) -> Array:
        region = source.read_region((*index[:dimension], slice(None), *index[dimension + 1 :]))
        region_dimension = sum(isinstance(item, slice) for item in index[:dimension])
        rgb = convert(np.moveaxis(region, region_dimension, -1))
        if source.dtype.kind != "f":
            rgb = np.clip(np.rint(rgb), 0, maximum)
        rgb = np.moveaxis(rgb.astype(source.dtype), -1, region_dimension)
        return rgb[(*[slice(None)] * region_dimension, index[dimension])]

    shape = (*source.shape[:dimension], 3, *source.shape[dimension + 1 :])
    return replace(source, shape=shape, read_region=read_region)


def _apply_palette(source: ImageSource, palette: Array) -> ImageSource:
    """`palette` is (3, entry), in 16 bits."""

    def read_indices(index: ArrayIndex) -> Array:
        return source.read_region(index).astype(np.uint16, copy=False)  # one-bit indices are boolean

    if (palette == palette[0]).all():
        levels = palette[0]
        is_scaled_8_bit = not (levels % 256).any() or not (levels % 257).any()
        if is_scaled_8_bit:
            levels = (levels >> 8).astype(np.uint8)
        return replace(
            source, dtype=levels.dtype, read_region=lambda index: levels[read_indices(index)], label_source=source
        )
    return replace(
        source,
        axes=source.axes + "S",
        shape=(*source.shape, 3),
        dtype=palette.dtype,
        read_region=lambda index: palette.T[read_indices(index[:-1])][..., index[-1]],
        alternative_axes=tuple(axes + "S" for axes in source.alternative_axes),
        label_source=source,
    )


def _invert(source: ImageSource, maximum: int) -> ImageSource:
    white = np.array(maximum).astype(source.dtype)
    return replace(source, read_region=lambda index: source.read_region(index) ^ white, label_source=source)


def convert_colours(source: ImageSource, series: Any) -> ImageSource:
    """Return the stored values of `series` as grey in which 0 is black, or as RGB."""
    page = series.keyframe
    photometric = page.photometric
    if photometric in _UNSUPPORTED_PHOTOMETRICS:
        raise UnsupportedImageError(f"has {photometric.name} colours, which are not supported. Export it as RGB.")
    maximum = 1 if source.dtype.kind == "f" else 2 ** int(np.max(page.bitspersample)) - 1
    # In ImageJ and OME files, a palette or an inverted lookup table is only a display setting.
    has_display_table = series.kind in ("imagej", "ome")
    if photometric == PHOTOMETRIC.PALETTE and not has_display_table and page.colormap is not None:
        return _apply_palette(source, page.colormap)
    # tifffile marks every boolean array as white-is-zero.
    is_boolean_array = series.kind == "shaped" and source.dtype.kind == "b"
    if photometric == PHOTOMETRIC.MINISWHITE and source.dtype.kind in "bu":
        return source if has_display_table or is_boolean_array else _invert(source, maximum)
    if photometric == PHOTOMETRIC.SEPARATED and source.get_size("S") >= 4:
        return _convert_to_rgb(source, lambda samples: _convert_cmyk(samples, maximum), maximum)
    is_decoded_as_rgb = page.compression in TIFF.IMAGE_COMPRESSIONS and page.planarconfig == PLANARCONFIG.CONTIG
    if photometric == PHOTOMETRIC.YCBCR and source.get_size("S") >= 3 and not is_decoded_as_rgb:
        return _convert_to_rgb(source, lambda samples: _convert_ycbcr(samples, page, maximum), maximum)
    return source
