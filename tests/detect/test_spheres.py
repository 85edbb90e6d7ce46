"""The voting detector in confocal volumes."""

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import gpuinvariants as gi
from tests.compare import compute_relative_error, count_hits, load_embryo_nuclei
from tests.embryo_simulator import VOXEL_SIZE, simulate_embryo


def simulate_ball(centre, radius, shape=(24, 50, 56), voxel_size=(2.0, 1.0, 1.0)):
    distances = np.linalg.norm(np.moveaxis(np.indices(shape), 0, 3) * voxel_size - centre, axis=3)
    return gi.Volume(ndimage.gaussian_filter(np.clip(radius - distances + 0.5, 0, 1), 0.5), voxel_size)


@pytest.mark.parametrize("radius", [(8, 12), (6, 14), (5, 16)], ids=str)
def test_all_nuclei_of_a_real_embryo_are_detected(radius, data_directory):
    raw = tifffile.imread(data_directory / "volumes/embryo/raw.tif")
    for grey in (raw, raw / 4096, np.random.default_rng(0).poisson((raw - 90) / 60)):
        nuclei = gi.detect_spheres(gi.Volume(grey, VOXEL_SIZE), radius, "confocal")
        assert count_hits(nuclei.centres, *load_embryo_nuclei(data_directory)) == 8
        assert len(nuclei) <= 9


@pytest.mark.parametrize("seed", [10, 11])
def test_crowded_nuclei_are_detected_and_measured(seed):
    volume, centres, radii = simulate_embryo(seed, 50)
    nuclei = gi.outline(volume, gi.detect_spheres(volume, (6, 11), "confocal"))
    assert count_hits(nuclei.centres, centres, radii) >= 48
    assert len(nuclei) <= 51
    nearest_indices = np.linalg.norm(centres[:, None] - nuclei.centres, axis=2).argmin(axis=1)
    assert np.median(abs(nuclei.radius[nearest_indices] / radii - 1)) < 0.1


@pytest.mark.parametrize("noise", ["none", "normal", "poisson"])
def test_blank_and_noisy_volumes_have_no_detections(noise):
    rng = np.random.default_rng(0)
    shape = (40, 90, 90)
    grey = {"none": np.zeros(shape), "normal": rng.normal(size=shape), "poisson": rng.poisson(0.3, shape)}[noise]
    assert not len(gi.detect_spheres(gi.Volume(grey, VOXEL_SIZE), (5, 12), "confocal"))


def test_votes_peak_at_the_centre_only_for_the_matching_radius():
    centre = (22, 26, 30)
    volume = simulate_ball(centre, radius=10)
    matching_votes = gi.sphere_votes(volume, radius=10)
    peak = np.unravel_index(matching_votes.grey.argmax(), matching_votes.shape)
    np.testing.assert_allclose((np.array(peak) + 0.5) * 4 - (1, 0.5, 0.5), centre, atol=2)
    assert 0.7 < matching_votes.grey.max() < 1.3
    assert gi.sphere_votes(volume, radius=20).grey.max() < 0.2 * matching_votes.grey.max()


@pytest.mark.parametrize("radius", [0, -3, np.inf, np.nan])
def test_sphere_votes_rejects_an_invalid_radius(radius):
    with pytest.raises(gi.InputError, match="radius must be a positive length"):
        gi.sphere_votes(simulate_ball((22, 26, 30), radius=10), radius)


@pytest.mark.parametrize(
    ("centre", "centre_tolerance", "diameter_tolerance"),
    [((22, 26, 30), 0.3, 0.03), ((5, 26, 30), 3, 0.15), ((22, 44, 4), 3, 0.15)],
    ids=["interior", "face", "edge"],
)
def test_a_ball_is_measured_inside_and_on_the_boundary(centre, centre_tolerance, diameter_tolerance, backend):
    volume = simulate_ball(centre, radius=10).to(backend)
    balls = gi.outline(volume, gi.detect_spheres(volume, (7, 14), "confocal"))
    assert len(balls) == 1
    assert np.linalg.norm(gi.to_host(balls.centres)[0] - centre) < centre_tolerance
    assert compute_relative_error(gi.measure(balls)["diameter_{unit}"], np.array([20.0])) < diameter_tolerance
