"""PNG. For the usual 8-bit files it bypasses Pillow, whose chunk parser takes longer than decoding a crop."""

import io
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL.PngImagePlugin import PngImageFile

from gpuinvariants.io.formats.bitmap import check_bitmap_size, create_8_bit_source, open_bitmap
from gpuinvariants.io.formats.source import ImageSource
from gpuinvariants.types import Array

# After the signature and the length and type of IHDR: the width, height, bit depth and colour type.
_FILE_HEADER = struct.Struct(">16xIIBB7x")
_CHUNK_HEADER = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4
_GREY_TYPE = 0
_RGB_TYPES = (2, 6)  # without and with alpha


def _read_exif_data(file: BinaryIO) -> bytes | None:
    """Search the chunks from the file's position up to the pixels."""
    while True:
        length, chunk_type = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
        if chunk_type == b"eXIf":
            return file.read(length)
        if chunk_type == b"IDAT" or not chunk_type.isalpha():
            return None
        file.seek(length + _CHECKSUM_BYTES, io.SEEK_CUR)


def open_png(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    with path.open("rb") as file:
        width, height, bit_depth, colour_type = _FILE_HEADER.unpack(file.read(_FILE_HEADER.size))
        exif_data = _read_exif_data(file)
    is_grey = colour_type == _GREY_TYPE
    if bit_depth != 8 or not (is_grey or colour_type in _RGB_TYPES):
        return [open_bitmap(path, PngImageFile)]
    check_bitmap_size(path, height, width)

    def decode_pixels() -> Array:
        pixels = np.atleast_3d(imagecodecs.spng_decode(path.read_bytes()))  # a transparent colour adds alpha
        return pixels[..., 0] if is_grey else pixels[..., :3]

    return [create_8_bit_source(decode_pixels, height, width, is_grey=is_grey, exif_data=exif_data)]
