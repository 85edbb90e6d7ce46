"""PNG and BMP through Pillow. Their resolution fields describe a screen or a printer, and are not used."""

import functools
import struct
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.BmpImagePlugin import BmpImageFile
from PIL.PngImagePlugin import PngImageFile

from gpuinvariants.io.formats.orientation import ORIENTATION_TAG, apply_orientation
from gpuinvariants.io.formats.source import UNKNOWN_VOXEL_SIZE, ImageSource, check_size
from gpuinvariants.types import Array

_GREY_MODES = ("1", "L", "LA", "I;16")
_SCALES_BY_RAW_MODE = {"L;2": 85, "L;4": 17}  # Pillow stretches grey of 2 or 4 bits to 8
_MAX_PIXELS_PER_BYTE = 10**4  # Deflate reaches 1032 bytes per byte, which is 8256 one-bit pixels


def check_bitmap_size(path: Path, height: int, width: int) -> None:
    """Refuse a header that claims more pixels than the file can hold, before they are allocated."""
    check_size("YX", (height, width))
    if height * width > _MAX_PIXELS_PER_BYTE * path.stat().st_size:
        raise EOFError(f"it is too short for {height} x {width} pixels")


def parse_exif_orientation(exif_data: bytes | None) -> int | None:
    """Return None for missing or damaged EXIF data, which viewers ignore too."""
    if not exif_data:
        return None
    exif = Image.Exif()
    try:
        exif.load(exif_data)
        return exif.get(ORIENTATION_TAG)
    except SyntaxError, ValueError, struct.error:
        return None


def create_8_bit_source(
    decode_pixels: Callable[[], Array], height: int, width: int, *, is_grey: bool, exif_data: bytes | None
) -> ImageSource:
    """Return an upright grey or RGB image, which `decode_pixels` decodes whole at its first use."""
    get_pixels = functools.cache(decode_pixels)
    source = ImageSource(
        axes="YX" if is_grey else "YXS",
        shape=(height, width) if is_grey else (height, width, 3),
        dtype=np.dtype(np.uint8),
        voxel_size=UNKNOWN_VOXEL_SIZE,
        read_region=lambda index: get_pixels()[index],
    )
    return apply_orientation(source, parse_exif_orientation(exif_data))


def _has_grey_palette(image: Image.Image) -> bool:
    if image.mode != "P" or image.palette is None:
        return False
    raw_mode, data = image.palette.getdata()
    colours = np.frombuffer(bytes(data), np.uint8).reshape(-1, len(raw_mode))[:, :3]
    return bool((colours == colours[:, :1]).all())


def _decode_16_bit_png(path: Path, is_grey: bool) -> Array:
    """Decode with imagecodecs, because Pillow reduces 16-bit colour to 8 bits."""
    import imagecodecs

    pixels = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    if is_grey:
        return pixels[..., 0]
    has_colours = pixels.shape[2] > 2  # Pillow reports 16-bit grey with alpha as RGBA
    return pixels[..., [0, 1, 2] if has_colours else [0, 0, 0]]


def open_bitmap(path: Path, plugin: type[PngImageFile | BmpImageFile]) -> ImageSource:
    """Open with `plugin` directly: `Image.open` applies Pillow's process-wide size limit, and slide scans exceed it.

    `ImageFile` enforces this package's own limit.
    """
    with plugin(path) as header:
        width, height = header.size
        is_grey = header.mode in _GREY_MODES or _has_grey_palette(header)
        scale = _SCALES_BY_RAW_MODE.get(str(header.tile[0].args), 1)
        has_palette = header.mode == "P"
        orientation = parse_exif_orientation(header.info.get("exif"))
        is_16_bit = header.format == "PNG" and "16" in str(header.tile[0].args)
    check_bitmap_size(path, height, width)

    @functools.cache
    def decode_stored_values() -> Array:
        with plugin(path) as image:
            return np.asarray(np.asarray(image) // scale)

    @functools.cache
    def decode_pixels() -> Array:
        if is_16_bit:
            return _decode_16_bit_png(path, is_grey)
        with plugin(path) as image:
            return np.asarray(image.convert("L" if is_grey else "RGB"))

    source = ImageSource(
        axes="YX" if is_grey else "YXS",
        shape=(height, width) if is_grey else (height, width, 3),
        dtype=np.dtype(np.uint16 if is_16_bit else np.uint8),
        voxel_size=UNKNOWN_VOXEL_SIZE,
        read_region=lambda index: decode_pixels()[index],
    )
    if has_palette or scale > 1:
        stored_source = replace(
            source, axes="YX", shape=(height, width), read_region=lambda index: decode_stored_values()[index]
        )
        source = replace(source, label_source=stored_source)
    return apply_orientation(source, orientation)


def open_bmp(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    return [open_bitmap(path, BmpImageFile)]
