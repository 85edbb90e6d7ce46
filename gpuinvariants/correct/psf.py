"""Point-spread functions, modelled from the optics or measured from a bead (thesis 2.3.2)."""

import math
from dataclasses import replace

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_MAX_HALF_WIDTH = 64  # in voxels
_OVERSAMPLING = 3  # samples across a pixel, which integrates the light over its area
_RADIAL_SAMPLE_COUNT = 2048
_ANGULAR_SAMPLE_COUNT = 256
_PEAK_SMOOTHING_SIGMA = 0.7


def _choose_half_widths(volume: Volume, aperture: float, wavelength: float, index: float, confocal: bool) -> list[int]:
    """Return the (z, y, x) numbers of voxels from the centre of the point-spread function to its edge."""
    axial_resolution = 2 * wavelength * index / aperture**2
    airy_radius = 0.61 * wavelength / aperture
    axial_extent = 2 * axial_resolution
    defocus_radius = 0 if confocal or volume.is_planar else axial_extent * aperture / index
    lateral_extent = 3 * airy_radius + defocus_radius
    axes = zip((axial_extent, lateral_extent, lateral_extent), volume.spacing, volume.shape, strict=True)
    return [min(math.ceil(extent / size), length - 1, _MAX_HALF_WIDTH) for extent, size, length in axes]


def _list_subpixel_positions(half_width: int, pixel_size: float) -> FloatArray:
    indices = np.arange((2 * half_width + 1) * _OVERSAMPLING)
    return (indices - half_width * _OVERSAMPLING - _OVERSAMPLING // 2) * pixel_size / _OVERSAMPLING


def model_psf(volume: Volume, aperture: float, wavelength: float, index: float, confocal: bool = False) -> Volume:
    """Model the point-spread function of an ideal objective by scalar diffraction.

    Parameters
    ----------
    volume : Volume
        The recording to deconvolve. It must have a voxel size, on which the function is sampled.
    aperture : float
        The objective's numerical aperture.
    wavelength : float
        The wavelength in micrometres.
    index : float
        The refractive index of the immersion medium.
    confocal : bool, default False
        Model a closed pinhole, which squares the function.

    Returns
    -------
    Volume
        The point-spread function on the host, with odd lengths and a sum of 1.

    Examples
    --------
    >>> volume = gi.Volume(np.zeros((20, 64, 64)), voxel_size=(0.4, 0.2, 0.2))
    >>> gi.model_psf(volume, aperture=1.3, wavelength=0.52, index=1.518, confocal=True).shape
    (11, 9, 9)
    """
    from scipy import special

    if not (0 < aperture < index < 3 and 0.1 < wavelength < 3):
        raise InputError(
            "aperture, wavelength and index (--optics NA,WAVELENGTH,INDEX) must have the aperture below the index and "
            f"the wavelength in micrometres, such as 1.3,0.52,1.518, not {aperture},{wavelength},{index}."
        )
    if volume.in_pixels:
        raise InputError(
            f"{volume.name} is measured in pixels, and a modelled point-spread function (--optics) needs a voxel size. "
            "Set voxel_size (--voxel-size Z,Y,X) in micrometres."
        )
    z_spacing, y_spacing, x_spacing = volume.spacing
    z_half_width, y_half_width, x_half_width = _choose_half_widths(volume, aperture, wavelength, index, confocal)
    z = np.arange(-z_half_width, z_half_width + 1) * z_spacing
    y = _list_subpixel_positions(y_half_width, y_spacing)
    x = _list_subpixel_positions(x_half_width, x_spacing)
    distances = np.hypot(y[:, None], x)

    # The Debye integral over the aperture angle gives a radial profile in each layer.
    wavenumber = 2 * np.pi * index / wavelength
    radii = np.linspace(0, distances.max(), _RADIAL_SAMPLE_COUNT)
    angles = (np.arange(_ANGULAR_SAMPLE_COUNT) + 0.5) / _ANGULAR_SAMPLE_COUNT * math.asin(aperture / index)
    pupil = np.sqrt(np.cos(angles)) * np.sin(angles) * np.exp(1j * wavenumber * np.outer(z, np.cos(angles)))
    amplitudes = np.abs(pupil @ special.j0(wavenumber * np.outer(np.sin(angles), radii)))
    intensities = amplitudes ** (4 if confocal else 2)

    oversampled = np.array([np.interp(distances, radii, profile) for profile in intensities])
    psf = oversampled.reshape(len(z), -1, _OVERSAMPLING, len(x) // _OVERSAMPLING, _OVERSAMPLING).sum(axis=(2, 4))
    return Volume(psf / psf.sum(), volume.voxel_size, name="The modelled point-spread function")


def measured_psf(bead: Volume) -> Volume:
    """Make a point-spread function from a recording of one small bead.

    Parameters
    ----------
    bead : Volume
        The recording. The median of its layers' corners is taken as the background.

    Returns
    -------
    Volume
        The bead on the host, without its background, and padded so that its brightest voxel is central.

    Examples
    --------
    >>> grey = np.full((5, 9, 9), 100)
    >>> grey[2, 3, 4] = 900
    >>> psf = gi.measured_psf(gi.Volume(grey))
    >>> psf.shape, float(psf.grey[2, 5, 4])
    ((5, 11, 9), 800.0)
    """
    from scipy import ndimage

    grey = to_host(bead.grey)[0].astype(np.float32)
    corners = grey[:, [0, -1]][:, :, [0, -1]]
    grey = np.maximum(grey - np.median(corners), 0)
    smoothed = ndimage.gaussian_filter(grey, _PEAK_SMOOTHING_SIGMA, mode="constant")
    peak = np.unravel_index(smoothed.argmax(), grey.shape)
    # How many more voxels follow the peak than precede it, along each axis.
    imbalances = [length - 1 - 2 * int(position) for position, length in zip(peak, grey.shape, strict=True)]
    paddings = [(max(imbalance, 0), max(-imbalance, 0)) for imbalance in imbalances]
    return replace(bead, data=np.pad(grey, paddings), rgb=False, channel=None)
