"""True volumes: Haar integrals, harmonics, detection and features."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import ndimage, signal

import gpuinvariants as gi
from benchmarks.references import make_read_baseline, make_scan_baseline
from gpuinvariants.io.image_writer import write_tiff
from tests.compare import compute_relative_error, count_hits
from tests.embryo_simulator import VOXEL_SIZE, simulate_embryo

TWO_POINT_TITLE = "The 14 two-point invariants, 128³"
DETECTION_TITLE = "3D detection, an embryo of 50 nuclei"

THESIS_CUBE_SIZE = 128
THESIS_SCALE_COUNT = 7
LATITUDE_COUNT = 64
LONGITUDE_COUNT = 128
NUCLEUS_RADIUS_RANGE = (6, 11)


@pytest.fixture(scope="module")
def grain(is_small_run):
    """A simulated grain in the thesis's cube, without its background."""
    grey = gi.simulate_confocal_grain("Poaceae", 2027).grey.astype(np.float32)
    size = 24 if is_small_run else THESIS_CUBE_SIZE
    return np.maximum(ndimage.zoom(grey, size / np.array(grey.shape), order=1) - 12, 0)


def build_sphere_kernel(level, max_half_width):
    """Return the blurred sphere of the scale 2**level, whose radius is twice that scale."""
    scale = 2**level
    radius = 2 * scale
    sigma = 0.7 * np.sqrt(2 * sum(4**finer_level for finer_level in range(level + 1)))
    half_width = min(int(radius + 4 * sigma), max_half_width)
    squares = np.arange(-half_width, half_width + 1, dtype=np.float32) ** 2
    distances = np.sqrt(squares[:, None, None] + squares[:, None] + squares) + np.float32(1e-3)
    shell = sum(sign * np.exp(-0.5 * np.minimum(((distances - sign * radius) / sigma) ** 2, 60)) for sign in (1, -1))
    return (shell / (distances * radius * sigma * 2 * (2 * np.pi) ** 1.5 * scale**3)).astype(np.float32)


@pytest.mark.parametrize("use_smallest_kernel", [False, True], ids=["true kernels", "smallest kernel"])
def test_fftconvolve(use_smallest_kernel, time_workload, grain):
    """The smallest kernel gives a lower bound for the cost of 14 convolutions."""
    levels = [0] * THESIS_SCALE_COUNT if use_smallest_kernel else range(THESIS_SCALE_COUNT)
    kernels = [build_sphere_kernel(level, max_half_width=len(grain) - 1) for level in levels]
    voxel_count = THESIS_CUBE_SIZE**3
    deviation = np.sqrt(np.sum(grain**2) / voxel_count - (np.sum(grain) / voxel_count) ** 2)

    def compute_invariants():
        images = (grain / deviation, np.sqrt(grain / deviation))
        return np.array(
            [np.vdot(signal.fftconvolve(image, kernel, "same"), image) for kernel in kernels for image in images]
        )

    expected = gi.haar.thesis_invariants(gi.Volume(grain, (1, 1, 1)))
    time_workload(
        TWO_POINT_TITLE,
        compute_invariants,
        lambda actual: np.allclose(actual[:2], expected[:2], rtol=0.01),
        peer="`fftconvolve`, smallest kernel" if use_smallest_kernel else "`fftconvolve`",
        rounds=2,
    )


def test_two_point(backend, time_workload, grain):
    host_volume = gi.Volume(grain, (1, 1, 1))
    variance = np.pad(grain, (0, THESIS_CUBE_SIZE - len(grain))).var()
    expected = gi.haar.two_point(host_volume, 2, method="convolution")[0] / variance
    volume = host_volume.to(backend)
    time_workload(
        TWO_POINT_TITLE,
        lambda: gi.haar.thesis_invariants(volume),
        lambda actual: abs(float(actual[0]) / expected - 1) < 2e-3,
    )


class Shells(NamedTuple):
    """Functions on a Gauss-Legendre grid, with known band powers."""

    values: np.ndarray
    band_count: int
    expected_powers: np.ndarray

    @property
    def title(self):
        return f"Band products, 448 shells, {self.band_count} bands"

    def matches_powers(self, actual):
        return compute_relative_error(actual, self.expected_powers) < 1e-4


@pytest.fixture(scope="module", params=[2, 16], ids=lambda band_count: f"{band_count} bands")
def shells(request, is_small_run):
    band_count = request.param
    coefficients = np.random.default_rng(0).normal(size=(4 if is_small_run else 448, band_count**2))
    values = coefficients @ gi.real_harmonics(gi.Sphere.gauss(LATITUDE_COUNT).directions, band_count)
    return Shells(values, band_count, np.add.reduceat(coefficients**2, np.arange(band_count) ** 2, axis=1))


def test_band_products(backend, time_workload, shells):
    values = backend.transfer_array(shells.values.astype(np.float32))

    def compute_powers():
        return gi.Sphere.gauss(LATITUDE_COUNT).band_products(values, shells.band_count)

    time_workload(shells.title, compute_powers, shells.matches_powers, rounds=30)


def test_ducc0(time_workload, shells):
    sht = pytest.importorskip("ducc0").sht
    maps = shells.values.astype(np.float32)[:, None]
    grid = {
        "nphi": np.full(LATITUDE_COUNT, LONGITUDE_COUNT, np.uint64),
        "phi0": np.zeros(LATITUDE_COUNT),
        "ringstart": np.arange(LATITUDE_COUNT, dtype=np.uint64) * LONGITUDE_COUNT,
        "theta": np.arccos(gi.Sphere.gauss(LATITUDE_COUNT).directions[::LONGITUDE_COUNT, 0]),
        "ringfactor": sht.get_gridweights("GL", LATITUDE_COUNT) / LONGITUDE_COUNT,
    }
    # ducc0 stores only the orders m ≥ 0, so those above 0 count twice.
    orders, degrees = np.triu_indices(shells.band_count)
    band_weights = (degrees[:, None] == np.arange(shells.band_count)) * np.where(orders, 2, 1)[:, None] / (4 * np.pi)

    def compute_powers():
        coefficients = sht.adjoint_synthesis(map=maps, lmax=shells.band_count - 1, spin=0, nthreads=0, **grid)
        return abs(coefficients[:, 0]) ** 2 @ band_weights

    time_workload(shells.title, compute_powers, shells.matches_powers, peer="ducc0", rounds=30)


def test_pyshtools(time_workload, shells):
    expand = pytest.importorskip("pyshtools").expand
    nodes, weights = expand.SHGLQ(LATITUDE_COUNT - 1)
    # pyshtools' grid has one longitude fewer, so the shells are resampled.
    longitude_count = LONGITUDE_COUNT - 1
    spectra = np.fft.rfft(shells.values.reshape(-1, LATITUDE_COUNT, LONGITUDE_COUNT))[..., :LATITUDE_COUNT]
    grids = np.fft.irfft(spectra, longitude_count) * (longitude_count / LONGITUDE_COUNT)

    def compute_powers():
        expansions = (expand.SHExpandGLQ(grid, weights, nodes, lmax_calc=shells.band_count - 1) for grid in grids)
        return np.array([(coefficients**2).sum(axis=(0, 2)) for coefficients in expansions])

    time_workload(shells.title, compute_powers, shells.matches_powers, peer="pyshtools")


@pytest.fixture(scope="module")
def embryo(is_small_run):
    return simulate_embryo(2027, 5 if is_small_run else 50)


def test_detection(backend, time_workload, embryo):
    volume, centres, radii = embryo

    def detect_centres():
        return gi.to_host(gi.detect_spheres(volume.to(backend), NUCLEUS_RADIUS_RANGE, "confocal").centres)[0]

    recall = count_hits(detect_centres(), centres, radii) / len(radii)
    time_workload(DETECTION_TITLE, detect_centres, lambda _: recall >= 0.96, found=recall)


def test_blob_log(time_workload, embryo):
    blob_log = pytest.importorskip("skimage.feature").blob_log
    volume, centres, radii = embryo
    min_sigma, max_sigma = (radius / np.sqrt(3) / np.array(VOXEL_SIZE) for radius in NUCLEUS_RADIUS_RANGE)

    def detect_centres():
        blobs = blob_log(
            volume.grey.astype("f4"), min_sigma, max_sigma, num_sigma=5, threshold=None, threshold_rel=0.15
        )
        return blobs[:, :3] * VOXEL_SIZE

    recall = count_hits(detect_centres(), centres, radii) / len(radii)
    time_workload(DETECTION_TITLE, detect_centres, lambda _: recall > 0.5, peer="scikit-image `blob_log`", found=recall)


@pytest.mark.parametrize("kind", ["misp", "misp-thesis"])
def test_large_grain(kind, backend, time_workload, is_small_run, tmp_path):
    grey = gi.simulate_confocal_grain("Corylus", 2027).grey
    shape = (20, 40, 40) if is_small_run else (100, 256, 256)
    voxel_size = np.array(grey.shape) * (0.8, 0.4, 0.4) / shape
    path = tmp_path / "grain.tif"
    write_tiff(path, gi.Volume(ndimage.zoom(grey, np.divide(shape, grey.shape), order=1), tuple(voxel_size)))

    def describe_file():
        return gi.describe_files(path, kind=kind, mode="confocal", backend=backend.name)[0]

    title = f"A 6.5-megavoxel grain, file to `{kind}` features"
    time_workload(
        title, describe_file, lambda features: 0 < features.std() < np.inf, reference=make_read_baseline(path)
    )


def test_masked_nuclei(backend, time_workload, is_small_run):
    radius = 8.5
    voxel_positions = np.moveaxis(np.indices((10, 22, 22)), 0, 3) * VOXEL_SIZE
    nucleus_mask = np.linalg.norm(voxel_positions - 10, axis=3) < radius
    labels, nucleus_count = ndimage.label(np.tile(nucleus_mask, (1, 1, 2) if is_small_run else (5, 20, 20)))
    volume = gi.Volume(np.random.default_rng(0).poisson(20 + 200 * (labels > 0)).astype(np.uint16), VOXEL_SIZE)

    def describe_nuclei():
        return gi.describe_labels(volume, labels, mode="confocal", backend=backend.name)

    def has_expected_radii(table):
        return np.allclose(np.exp(table["misp-0"]), radius, 0.05) and len(table["label"]) == nucleus_count

    time_workload(
        "`--masks`, a nucleus",
        describe_nuclei,
        has_expected_radii,
        reference=make_scan_baseline(labels, volume.data),
        each=nucleus_count,
        rounds=1,
    )
