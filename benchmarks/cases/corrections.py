"""Corrections of a focus stack, and of a fluorescence volume."""

import cv2
import numpy as np
import pytest
from scipy import ndimage, signal

import gpuinvariants as gi
from benchmarks.cases.case import Arguments, Case, compare_with_peer, describe_size, is_near
from benchmarks.references import Baseline, Peer, make_copy_baseline, make_fill_baseline, make_scan_baseline
from tests.compare import compute_relative_error
from tests.correct import faults

BACKGROUND_BLOCK_SIZE = 32  # pixels; 11 blocks span about four times the radius of 25 µm


def make_focus_case(inputs):
    layers = inputs.stack.grey

    def pick_sharpest_layers():
        best_energy = np.zeros(layers.shape[1:], np.float32)
        image = layers[0].copy()
        for layer in layers:
            laplacian = cv2.Laplacian(cv2.GaussianBlur(layer.astype(np.float32), (0, 0), 1), cv2.CV_32F)
            energy = cv2.GaussianBlur(laplacian * laplacian, (0, 0), 2)
            cv2.copyTo(layer, cv2.compare(energy, best_energy, cv2.CMP_GT), image)
            cv2.max(energy, best_energy, best_energy)
        return image

    def measure_detail(image):
        return ndimage.gaussian_laplace(np.squeeze(image).astype(float), 1).std()

    min_detail = max(map(measure_detail, layers[::4]))
    peer = Peer("OpenCV, the layer of the largest Laplacian", pick_sharpest_layers)
    return Case(Arguments(inputs.stack), lambda image: measure_detail(image) > 0.9 * min_detail, peer)


def make_background_case(inputs):
    ramp = np.linspace(0.6, 1, inputs.stack.shape[2], dtype=np.float32)
    layers = (inputs.stack.grey * ramp).astype(np.uint8)

    def divide_by_median():
        corrected = np.empty(layers.shape, np.float32)
        scale = 1 / BACKGROUND_BLOCK_SIZE
        for layer, target in zip(layers, corrected, strict=True):
            blocks = cv2.medianBlur(cv2.resize(layer, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), 11)
            np.multiply(layer, cv2.resize(np.float32(blocks.mean()) / blocks, layer.shape[::-1]), out=target)
        return corrected

    def is_level(corrected):
        left, right = map(np.median, np.array_split(corrected[0], 2, axis=1))
        return abs(left / right - 1) < 0.05

    volume = gi.Volume(layers, inputs.stack.voxel_size)
    return Case(Arguments(volume, radius=25), is_level, Peer("OpenCV `medianBlur` on blocks", divide_by_median))


def make_response(inputs):
    """Return an uneven response (1, 1, y, x) whose median is 1."""
    return np.broadcast_to(np.linspace(0.8, 1.2, inputs.stack.shape[2]), (1, 1, *inputs.stack.shape[1:]))


def make_flat_field_application_case(inputs):
    response = make_response(inputs).astype(np.float32)
    dark = np.full_like(response, 6)
    return compare_with_peer(
        Arguments(gi.FlatField(response, dark), inputs.stack),
        "NumPy",
        lambda: (inputs.stack.grey - dark[0]) / response[0],
        size=describe_size(inputs.stack),
    )


def make_flat_field_case(inputs, make_arguments):
    """`make_arguments` receives six blanks, whose exposure times are 1 to 6."""
    response = make_response(inputs)
    blanks = [gi.Volume(np.rint(30 * time * response[0]).repeat(4, axis=0).astype(np.uint8)) for time in range(1, 7)]
    arguments = make_arguments(blanks)
    used_blanks = np.atleast_1d(arguments.positional[0])
    baseline = make_scan_baseline(*(blank.data for blank in used_blanks))
    return Case(arguments, is_near(response, 0.01), baseline, select=lambda flat_field: flat_field.response)


def make_camera_case(inputs):
    light = np.linspace(100, 5000, inputs.volume.grey.size).reshape(inputs.volume.shape)
    repeats = [gi.Volume((inputs.rng.poisson(light) / 2.5 + 100).astype(np.float32)) for _ in range(8)]
    baseline = make_scan_baseline(*(repeat.data for repeat in repeats))
    return Case(Arguments(repeats), lambda camera: abs(camera.gain - 2.5) < 0.2, baseline)


def make_exposure_case(inputs):
    photons = inputs.volume.grey
    exposures = [gi.Volume(np.minimum(photons * factor, photons.max() / 2)) for factor in (1, 1 / 3)]
    baseline = make_copy_baseline(*(exposure.data for exposure in exposures))
    return Case(Arguments(exposures), is_near(photons, 0.01), baseline)


def make_section_case(inputs):
    focused = inputs.volume.grey
    recording = faults.simulate_structured_illumination(focused, haze=300, phase_count=3, flicker=0)
    phases = [gi.Volume(phase.grey.astype(np.float32)) for phase in gi.split_phases(recording, 3)]
    return Case(Arguments(phases), is_near(focused, 0.05), make_copy_baseline(*(phase.data for phase in phases)))


def make_phase_case(inputs):
    layers = inputs.stack.grey[: len(inputs.stack.grey) // 3 * 3]
    return Case(
        Arguments(gi.Volume(layers), 3),
        lambda phases: np.array_equal(phases[1].grey, layers[1::3]),
        Baseline("NumPy's slicing", lambda: [layers[phase::3] for phase in range(3)]),
    )


def make_deconvolution_case(inputs):
    restoration = pytest.importorskip("skimage.restoration")
    truth = ndimage.gaussian_filter(inputs.rng.random(inputs.choose((40, 48, 48), (64, 256, 256)), "f4"), 1.5) - 0.4
    psf = np.exp(-((np.indices((15, 15, 15)) - 7.0) ** 2).sum(axis=0) / 6).astype(np.float32)
    psf /= psf.sum()
    blurred = signal.fftconvolve(np.pad(truth, 7, "symmetric"), psf, "valid").clip(0)
    interior = (slice(12, -12),) * 3
    max_error = 0.8 * compute_relative_error(blurred, truth)
    return Case(
        Arguments(gi.Volume(blurred), gi.Volume(psf), iterations=10),
        lambda restored: compute_relative_error(restored[interior], truth[interior]) < max_error,
        Peer("scikit-image `richardson_lucy`", lambda: restoration.richardson_lucy(blurred, psf, 10, clip=False)),
    )


def is_centred(psf):
    return np.unravel_index(psf.argmax(), psf.shape) == tuple(length // 2 for length in psf.shape)


def make_model_psf_case(inputs):
    volume = gi.Volume(inputs.volume.grey, inputs.choose((0.4, 0.2, 0.2), (0.1, 0.05, 0.05)))
    shape = gi.model_psf(volume, 1.3, 0.52, 1.518).shape
    return Case(Arguments(volume, 1.3, 0.52, 1.518), is_centred, make_fill_baseline(shape), describe_size(shape))


def make_measured_psf_case(inputs):
    bead = 100 + 900 * np.exp(-((np.indices(inputs.volume.shape) - 5.0) ** 2).sum(axis=0) / 6)
    return Case(Arguments(gi.Volume(bead)), is_centred, make_copy_baseline(bead))


CASES = {
    "all_in_focus": make_focus_case,
    "remove_background": make_background_case,
    "FlatField.apply": make_flat_field_application_case,
    "FlatField.from_blank": lambda inputs: make_flat_field_case(inputs, lambda blanks: Arguments(blanks[-1])),
    "FlatField.from_exposures": lambda inputs: make_flat_field_case(
        inputs, lambda blanks: Arguments(blanks, range(1, 7))
    ),
    "FlatField.estimated": lambda inputs: make_flat_field_case(inputs, Arguments),
    "Camera.calibrated": make_camera_case,
    "Camera.photons": lambda inputs: compare_with_peer(
        Arguments(gi.Camera(2.5, 100), inputs.volume),
        "NumPy",
        lambda: (inputs.volume.grey - 100) * 2.5,
        size=describe_size(inputs.volume),
    ),
    "merge_exposures": make_exposure_case,
    "optical_section": make_section_case,
    "split_phases": make_phase_case,
    "deconvolve": make_deconvolution_case,
    "model_psf": make_model_psf_case,
    "measured_psf": make_measured_psf_case,
}
