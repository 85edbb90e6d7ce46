"""Both segmenters, beside scikit-image's snake."""

import numpy as np
import pytest
from scipy import ndimage

import gpuinvariants as gi
from tests.compare import match_particles

SEGMENTER_TITLES = {"snake": "Snakes, a stack's grains", "path": "Best paths, the same grains"}


@pytest.fixture(scope="module")
def segmentation_case(is_small_run):
    """A stack, the detections that match its grains, and the true radii of those grains."""
    settings = {"shape": (14, 300, 300), "dust_particles": 0} if is_small_run else {"grains": 10}
    volume, truth = gi.simulate_stack(2027, **settings)
    is_pollen = truth.taxa != "dust"
    detections = gi.detect_spheres(volume, (5, 25), "transmitted")
    indices, is_matched = match_particles(detections, truth.centres[is_pollen], truth.radii[is_pollen])
    return volume, detections[indices[is_matched]], truth.radii[is_pollen][is_matched]


@pytest.mark.parametrize("segmenter", SEGMENTER_TITLES)
def test_segmenter(segmenter, backend, time_workload, segmentation_case):
    volume, detections, true_radii = segmentation_case
    volume = volume.to(backend)
    detections = detections.map(backend.transfer_array)

    def measure_radii():
        return gi.to_host(gi.outline(volume, detections, segmenter).radius)[0]

    radius_error = float(abs(measure_radii() - true_radii).mean())
    time_workload(SEGMENTER_TITLES[segmenter], measure_radii, lambda _: radius_error < 0.7, error_um=radius_error)


@pytest.mark.parametrize("segmenter", SEGMENTER_TITLES)
def test_scikit_image_active_contour(segmenter, time_workload, segmentation_case):
    segmentation = pytest.importorskip("skimage.segmentation")
    volume, detections, true_radii = segmentation_case
    z_spacing, _, pixel_size = volume.spacing
    angles = np.arange(48) * np.pi / 24
    directions = np.column_stack([np.sin(angles), np.cos(angles)])

    def measure_radius(centre, border):
        crop_size = int(3 * border.max() / pixel_size)
        corner = np.maximum((centre[1:] - 1.5 * border.max()) / pixel_size, 0).astype(int)
        crop = volume.grey[round(centre[0] / z_spacing), *(slice(start, start + crop_size) for start in corner)]
        initial_contour = (centre[1:] + border[:, None] * directions) / pixel_size - corner
        image = ndimage.gaussian_filter(crop / 255, 1)
        y, x = segmentation.active_contour(image, initial_contour, alpha=0.001, beta=0.1, gamma=0.05).T
        area = abs(y @ np.roll(x, 1) - x @ np.roll(y, 1)) / 2
        return pixel_size * np.sqrt(area / np.pi)

    def measure_radii():
        return np.array([measure_radius(*grain) for grain in zip(detections.centres, detections.border, strict=True)])

    radius_error = float(abs(measure_radii() - true_radii).mean())
    time_workload(
        SEGMENTER_TITLES[segmenter],
        measure_radii,
        lambda _: radius_error < 2,
        peer="scikit-image `active_contour`",
        rounds=2,
        error_um=radius_error,
    )
