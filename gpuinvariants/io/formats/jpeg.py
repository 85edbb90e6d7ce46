"""JPEG. Its resolution fields describe a screen or a printer, and are not used.

Pillow's JPEG plugin refuses images over a process-wide size limit, which slide scans exceed. This module therefore
reads the frame header itself and calls the decoders directly. `ImageFile` enforces this package's own limit.
"""

import struct
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image

from gpuinvariants.io.formats.bitmap import check_bitmap_size, create_8_bit_source
from gpuinvariants.io.formats.source import ImageSource
from gpuinvariants.types import Array

# Marker codes, from ITU-T T.81 table B.1. In a file, each follows at least one byte 0xFF.
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_CODES_WITHOUT_SEGMENT = {0x00, 0x01, *range(0xD0, 0xDA), 0xFF}
_APP1_MARKER = 0xE1
_END_OF_IMAGE = b"\xff\xd9"
_EXIF_PREFIX = b"Exif\0\0"

# Pillow's image mode and raw mode. Adobe's software stores CMYK inverted.
_MODES_BY_COMPONENT_COUNT = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}


def _read_header(file: BinaryIO) -> tuple[int, int, int, bytes | None]:
    """Return the height, the width, the number of components and the EXIF data."""
    exif_data = None
    previous_byte = b""
    while current_byte := file.read(1):
        if previous_byte == b"\xff" and current_byte[0] not in _CODES_WITHOUT_SEGMENT:
            (segment_length,) = struct.unpack(">H", file.read(2))
            if current_byte[0] in _FRAME_MARKERS:
                _precision, height, width, component_count = struct.unpack(">BHHB", file.read(6))
                return height, width, component_count, exif_data
            segment = file.read(max(segment_length - 2, 0))
            if current_byte[0] == _APP1_MARKER and segment.startswith(_EXIF_PREFIX):
                exif_data = exif_data or segment
        previous_byte = current_byte
    raise EOFError("it has no frame header")


def open_jpeg(path: Path, exit_stack: ExitStack) -> list[ImageSource]:
    with path.open("rb") as file:
        height, width, component_count, exif_data = _read_header(file)
    check_bitmap_size(path, height, width)
    mode, raw_mode = _MODES_BY_COMPONENT_COUNT[component_count]

    def decode_pixels() -> Array:
        contents = path.read_bytes()
        # imagecodecs decodes without the GIL, but does not report a truncated file as Pillow does.
        if mode != "CMYK" and contents.endswith(_END_OF_IMAGE):
            pixels: Array = imagecodecs.jpeg8_decode(contents)
            if pixels.dtype == np.uint8:
                return pixels
        image = Image.frombytes(mode, (width, height), contents, "jpeg", raw_mode, "")
        return np.asarray(image.convert("RGB") if mode == "CMYK" else image)

    return [create_8_bit_source(decode_pixels, height, width, is_grey=mode == "L", exif_data=exif_data)]
