"""Crops in their stored form. The workers compress them, so that the writer only appends bytes."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import imagecodecs
import numpy as np

from gpuinvariants import szip
from gpuinvariants.io.crops import Crop
from gpuinvariants.particles import Particles
from gpuinvariants.types import Array, FloatArray, Mode
from gpuinvariants.volume import Volume


def compute_checksum(arrays: Iterable[Array]) -> int:
    """Return the CRC-32 of the arrays' shapes and bytes. zlib-ng is faster than the standard library."""
    checksum = 0
    for array in arrays:
        checksum = imagecodecs.zlibng_crc32(repr(array.shape).encode(), checksum)
        checksum = imagecodecs.zlibng_crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8), checksum)
    return checksum


class EncodedCrop(NamedTuple):
    """A `Crop` whose pixels are the bytes of one HDF5 chunk."""

    header: Volume
    """Has the calibration and the channels. Its pixels are not the crop's."""
    centre: FloatArray
    border: FloatArray
    mode: Mode
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk: bytes
    checksum: int

    @classmethod
    def from_stream(
        cls, header: Volume, centre: FloatArray, border: FloatArray, mode: Mode, pixels: Array, stream: memoryview
    ) -> Self:
        """`stream` is the SZIP code of `pixels`. If it is empty, they are stored as they are."""
        chunk = szip.build_chunk(stream, pixels.nbytes) if len(stream) else pixels.tobytes()
        return cls(header, centre, border, mode, pixels.shape, pixels.dtype, chunk, compute_checksum([pixels, border]))

    @property
    def is_compressed(self) -> bool:
        return len(self.chunk) < math.prod(self.shape) * self.dtype.itemsize

    @property
    def particle(self) -> Particles:
        return Particles(self.centre[None], self.border[None], np.ones(1, np.float32), self.mode)

    def decode_volume(self) -> Volume:
        if self.is_compressed:
            return replace(self.header, data=szip.decode_chunk(self.chunk, self.shape, self.dtype))
        return replace(self.header, data=np.frombuffer(self.chunk, self.dtype).reshape(self.shape))


def create_header(volume: Volume) -> Volume:
    """Return a host volume with the calibration and the channels of `volume`, and one voxel."""
    return replace(volume, data=np.zeros((len(volume.data), 1, 1, 1), np.uint8), shading=None)


def encode_crop(crop: Crop) -> EncodedCrop:
    particle = crop.particle
    pixels = np.ascontiguousarray(crop.volume.data)
    stream = memoryview(szip.encode_stream(pixels))
    header = create_header(crop.volume)
    return EncodedCrop.from_stream(header, particle.centres[0], particle.border[0], particle.mode, pixels, stream)
