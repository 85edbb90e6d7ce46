"""Point-spread functions and deconvolution."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage, signal, special

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error


@pytest.mark.parametrize("psf_shape", [(5, 7, 5), (1, 5, 3)], ids=str)
def test_richardson_lucy_matches_scikit_image(psf_shape, backend):
    restoration = pytest.importorskip("skimage.restoration")
    rng = np.random.default_rng(0)
    is_planar = psf_shape[0] == 1
    squared_distances = ((np.indices(psf_shape).T - np.array(psf_shape) // 2) ** 2).sum(axis=3).T
    psf = rng.random(psf_shape) * np.exp(-squared_distances / 2)
    image = rng.random((1 if is_planar else 40, 50, 47)) + 0.1

    expected = restoration.richardson_lucy(image, psf / psf.sum(), 8, clip=False)
    actual = gi.deconvolve(gi.Volume(image).to(backend), gi.Volume(psf), iterations=8).grey
    # scikit-image pads with zeros where we mirror, so only the interiors agree.
    interior = (slice(None) if is_planar else slice(12, -12), slice(14, -14), slice(14, -14))
    assert compute_relative_error(actual[interior], expected[interior]) < 1e-4


def test_modelled_psf_is_the_airy_pattern_at_low_aperture():
    pixel_size = 0.1
    aperture = 0.2
    wavelength = 0.5
    image = gi.Volume(np.zeros((1, 99, 99)), (1, pixel_size, pixel_size))
    psf = gi.model_psf(image, aperture, wavelength, index=1.0).grey[0]
    distances = np.maximum(np.hypot(*(np.indices(psf.shape) - len(psf) // 2)), 1e-9) * pixel_size
    optical_radii = distances * 2 * np.pi * aperture / wavelength
    airy = (special.j1(optical_radii) / optical_radii) ** 2
    assert compute_relative_error(psf, airy / airy.sum()) < 0.01


@pytest.mark.parametrize("is_measured", [False, True])
def test_deconvolution_inverts_a_blur(is_measured, tmp_path, run_cli):
    truth = ndimage.gaussian_filter(gi.simulate_confocal_grain("Ambrosia", 0).grey.astype(np.float32), 1.2)
    volume = gi.Volume(truth, (0.4, 0.2, 0.2))
    psf = gi.model_psf(volume, aperture=1.2, wavelength=0.52, index=1.33).grey
    paddings = [(length // 2, length // 2) for length in psf.shape]
    blurred = signal.fftconvolve(np.pad(truth, paddings, "symmetric"), psf, "valid")
    off_centre_bead = np.pad(psf * 1e5, ((0, 3), (5, 0), (0, 0))) + 100
    write_tiff(tmp_path / "a.tif", replace(volume, data=blurred))
    write_tiff(tmp_path / "bead.tif", replace(volume, data=off_centre_bead))

    options = ("--psf", tmp_path / "bead.tif") if is_measured else ("--optics", "1.2,0.52,1.33")
    run_cli("correct", tmp_path / "a.tif", *options, "--out", tmp_path / "out")
    assert compute_relative_error(gi.read(tmp_path / "out/a.tif").grey, truth) < 0.12
    assert compute_relative_error(blurred, truth) > 0.25
