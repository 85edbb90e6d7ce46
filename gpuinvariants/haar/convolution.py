"""FFT convolution within one tile of a volume (thesis 7.3)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.haar.sensors import Sensor
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

APERTURE = 0.7
"""The minimum sigma of a kernel point's Gaussian, in voxels. A narrower one aliases, which breaks the invariance."""
GAUSSIAN_CUTOFF = 4.5
"""The distance at which Gaussians are truncated, in sigmas."""
_MAX_SQUARED_DISTANCE = 60  # in sigmas²; the limit avoids slow denormal numbers in float32

type Box = tuple[range, ...]
"""The voxel indices along z, y and x. They may lie outside the volume."""


def evaluate_gaussian(distance_in_sigmas: FloatArray) -> FloatArray:
    """Return exp(-d² / 2) on the host, without normalisation."""
    values: FloatArray = np.exp(-0.5 * np.minimum(distance_in_sigmas**2, _MAX_SQUARED_DISTANCE))
    return values


def compute_point_sigmas(volume: Volume, sigma: float, *, planar: bool) -> tuple[float, float, float]:
    """Return a kernel point's sigma along (z, y, x). Under planar rotations, z has the minimum for its spacing."""
    return (APERTURE * volume.spacing[0] if planar else sigma), sigma, sigma


def compute_voxel_volume(volume: Volume) -> float:
    """Return a voxel's volume, or a pixel's area for a single image."""
    return math.prod(volume.spacing[1:] if volume.is_planar else volume.spacing)


def compute_spectrum(values: Array, size: Sequence[int]) -> Array:
    """Return the real FFT over the last three axes, zero-padded to `size`.

    Transforming one axis at a time skips the rows that hold only padding.
    """
    with get_backend(values).use_fft() as fft:
        spectrum: Array = fft.rfft(values, size[2])
        for axis in (-2, -3):
            spectrum = fft.fft(spectrum, size[axis], axis=axis, overwrite_x=True)
    return spectrum


def get_fast_fft_length(length: int) -> int:
    from scipy.fft import next_fast_len

    return int(next_fast_len(length, real=True))


def compute_max_span(first: range, second: range) -> int:
    """Return the largest distance between an index in `first` and an index in `second`, plus 1."""
    return max(second.stop - first.start, first.stop - second.start)


@dataclass(eq=False)
class Tile:
    """A box of kernel positions, and the part of the volume that a kernel covers from them."""

    volume: Volume
    """The voxels at `input_box`, on the backend that computes."""
    output_box: Box
    """The kernel positions."""
    input_box: Box
    kernel_radii: tuple[int, ...]
    """In voxels, along (z, y, x)."""
    _spectra: dict[Sensor, Array] = field(default_factory=dict)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(len(indices) for indices in self.output_box)

    @property
    def _fft_shape(self) -> tuple[int, ...]:
        """A shape at which the circular convolution does not wrap around into `output_box`."""
        return tuple(
            get_fast_fft_length(radius + max(compute_max_span(outputs, inputs), radius + 1))
            for outputs, inputs, radius in zip(self.output_box, self.input_box, self.kernel_radii, strict=True)
        )

    def compute_kernel_offsets(self) -> list[FloatArray]:
        """Return open grids (z, y, x) of the offset from a position to each voxel under the kernel, as lengths.

        They descend, because convolution mirrors the kernel.
        """
        axis_offsets = [
            np.arange(radius, -radius - 1, -1) * spacing
            for radius, spacing in zip(self.kernel_radii, self.volume.spacing, strict=True)
        ]
        return list(np.meshgrid(*axis_offsets, indexing="ij", sparse=True))

    def convolve(self, sensor: Sensor, kernel: FloatArray) -> FloatArray:
        """Return the sensor's values summed with the host weights `kernel`, which lie on `compute_kernel_offsets`.

        The result has `output_shape`.
        """
        backend = self.volume.backend
        fft_shape = self._fft_shape
        if sensor not in self._spectra:
            self._spectra[sensor] = compute_spectrum(sensor.read(self.volume), fft_shape)
        values = compute_spectrum(backend.transfer_array(kernel.astype(np.float32)), fft_shape)
        values *= self._spectra[sensor]
        with backend.use_fft() as fft:
            # Cropping after each axis leaves fewer rows to transform along the next.
            for axis, inverse_transform in enumerate((fft.ifft, fft.ifft, fft.irfft)):
                values = inverse_transform(values, fft_shape[axis], axis, overwrite_x=True)
                outputs = self.output_box[axis]
                shift = self.kernel_radii[axis] - self.input_box[axis].start
                output_indices = (np.arange(outputs.start, outputs.stop) + shift) % fft_shape[axis]
                values = values.take(backend.transfer_array(output_indices), axis=axis)
        return values
