"""HDF5's SZIP filter: Rice codes of the differences along x (CCSDS 121.0), which h5py reads without a plugin."""

import math
from collections.abc import Buffer
from typing import Any

import imagecodecs
import numpy as np

from gpuinvariants.types import Array

# kernels/szip.cu has the same limits.
_MAX_BLOCK_LENGTH = 32
_MAX_BLOCKS_PER_SCANLINE = 128
_MIN_WIDTH = 8
_MIN_BYTE_COUNT = 1024
_MAX_BYTE_COUNT = 2**30  # the codec's limit is 2 GB, with its padding
_OPTIONS = 169
"""What HDF5 sets for little-endian data with nearest-neighbour prediction."""
_HEADER_BYTE_COUNT = 4


def get_block_length(width: int) -> int:
    """Return the even block length for rows of `width` pixels. Each row is padded to whole blocks."""
    block_count = math.ceil(width / _MAX_BLOCK_LENGTH)
    return 2 * math.ceil(width / block_count / 2) if block_count > 1 else width - width % 2


def _get_parameters(width: int, dtype: np.dtype[Any]) -> tuple[int, int, int, int]:
    """Return the parameters that HDF5 derives for a chunk with rows of `width` pixels."""
    block_length = get_block_length(width)
    return _OPTIONS, block_length, 8 * dtype.itemsize, min(width, _MAX_BLOCKS_PER_SCANLINE * block_length)


def encode_stream(pixels: Array) -> bytes:
    """Return the code of contiguous `pixels`, or no bytes if they are too few or the code would be no shorter."""
    width = pixels.shape[-1]
    if width < _MIN_WIDTH or not _MIN_BYTE_COUNT <= pixels.nbytes <= _MAX_BYTE_COUNT:
        return b""
    max_size = 3 * pixels.nbytes  # noise grows, and padding can double a row
    stream = imagecodecs.szip_encode(pixels, *_get_parameters(width, pixels.dtype), header=False, out=max_size)
    return bytes(stream) if _HEADER_BYTE_COUNT + len(stream) < pixels.nbytes else b""


def build_chunk(stream: Buffer, decoded_byte_count: int) -> bytes:
    """Return the bytes that HDF5 stores for `stream`."""
    return b"".join((decoded_byte_count.to_bytes(_HEADER_BYTE_COUNT, "little"), stream))


def decode_chunk(chunk: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    decoded = imagecodecs.szip_decode(chunk, *_get_parameters(shape[-1], dtype), header=True)
    return np.frombuffer(decoded, dtype).reshape(shape)
