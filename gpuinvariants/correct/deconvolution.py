"""Richardson-Lucy deconvolution (thesis 2.3.2)."""

from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.errors import InputError
from gpuinvariants.types import Array, FloatArray
from gpuinvariants.volume import Volume

_MAX_ITERATIONS = 10_000
_VOXEL_SIZE_TOLERANCE = 0.03
_MIN_BLURRED_FRACTION = np.float32(1e-6)  # of the maximum grey value; above the FFT's rounding error


def _prepare_kernel(psf: Volume, volume: Volume) -> FloatArray:
    """Validate `psf`, and return it as a host array with a sum of 1. A planar volume uses its central layer."""
    kernel = to_host(psf.grey)[0].astype(np.float32)
    if kernel.min() < 0 or not kernel.sum() > 0:
        raise InputError(f"{psf.name} is empty or negative. psf (--psf) must be a recording of one small bead.")
    for psf_size, volume_size, length in zip(psf.voxel_size, volume.voxel_size, kernel.shape, strict=True):
        if length > 1 and psf_size and volume_size and abs(psf_size / volume_size - 1) > _VOXEL_SIZE_TOLERANCE:
            raise InputError(
                f"{psf.name} has the voxel size {psf.voxel_size}, and {volume.name} has {volume.voxel_size}. "
                "Record both with the same voxel size."
            )
    if volume.is_planar:
        kernel = kernel[[(len(kernel) - 1) // 2]]
    normalized_kernel: FloatArray = kernel / kernel.sum()
    return normalized_kernel


def _wrap_kernel(kernel: FloatArray, fft_shape: Sequence[int]) -> FloatArray:
    """Pad the kernel to `fft_shape`, with its centre at index 0."""
    padded = np.pad(kernel, [(0, size - length) for size, length in zip(fft_shape, kernel.shape, strict=True)])
    return np.roll(padded, [-((length - 1) // 2) for length in kernel.shape], (0, 1, 2))


def _convolve(fft: ModuleType, image: FloatArray, transfer_function: Array) -> FloatArray:
    spectrum = fft.rfftn(image)
    spectrum *= transfer_function
    # Unlike `irfftn`, the two separate transforms can overwrite their input.
    spectrum = fft.ifftn(spectrum, axes=(0, 1), overwrite_x=True)
    convolved: FloatArray = fft.irfft(spectrum, image.shape[2], overwrite_x=True)
    return convolved


def _run_richardson_lucy(
    fft: ModuleType, observed: FloatArray, transfer_function: Array, iteration_count: int
) -> FloatArray:
    xp = get_backend(observed).xp
    adjoint = transfer_function.conj()
    min_blurred = observed.max() * _MIN_BLURRED_FRACTION + np.float32(1e-30)
    estimate = xp.maximum(_convolve(fft, observed, adjoint), 0)  # the first iteration from any uniform estimate
    for _ in range(iteration_count - 1):
        buffer = _convolve(fft, estimate, transfer_function)
        ratio = xp.divide(observed, xp.maximum(buffer, min_blurred, out=buffer), out=buffer)
        estimate *= xp.maximum(_convolve(fft, ratio, adjoint), 0, out=buffer)
    return estimate


def deconvolve(volume: Volume, psf: Volume, iterations: int = 20) -> Volume:
    """Deconvolve each channel by the Richardson-Lucy method.

    The volume is mirrored at its faces, which avoids a dark margin. Negative grey values count as 0.

    Parameters
    ----------
    volume : Volume
        The blurred recording, on either backend.
    psf : Volume
        The point-spread function, from `model_psf` or `measured_psf`. It has the voxel size of `volume`, and its
        centre at index (length − 1) // 2 of each axis.
    iterations : int, default 20
        The number of iterations, from 1 to 10,000.

    Returns
    -------
    Volume
        The restored grey values, as float32.

    Examples
    --------
    >>> blurred = np.zeros((15, 15))
    >>> blurred[6:9, 6:9] = 10
    >>> restored = gi.deconvolve(gi.Volume(blurred), psf=gi.Volume(np.ones((3, 3))), iterations=50)
    >>> round(float(restored.grey[0, 7, 7]))
    90
    """
    from gpuinvariants.haar.convolution import get_fast_fft_length  # imports SciPy, which `analyze` may not need

    if not 0 < iterations <= _MAX_ITERATIONS:
        raise InputError(f"iterations (--iterations) must be from 1 to {_MAX_ITERATIONS}, not {iterations}.")
    backend = volume.backend
    xp = backend.xp
    kernel = _prepare_kernel(psf, volume)
    fft_shape = []
    paddings = []
    interior = []
    for length, kernel_length in zip(volume.shape, kernel.shape, strict=True):
        fft_length = get_fast_fft_length(length + kernel_length - 1)
        start = (fft_length - length) // 2
        fft_shape.append(fft_length)
        paddings.append((start, fft_length - length - start))
        interior.append(slice(start, start + length))

    restored_channels = []
    with backend.use_fft() as fft:
        transfer_function = fft.rfftn(backend.transfer_array(_wrap_kernel(kernel, fft_shape)))
        for channel in volume.data:
            observed = xp.maximum(xp.pad(channel.astype(np.float32), paddings, "symmetric"), 0)
            estimate = _run_richardson_lucy(fft, observed, transfer_function, iterations)
            restored_channels.append(estimate[tuple(interior)])
    return replace(volume, data=xp.stack(restored_channels))
