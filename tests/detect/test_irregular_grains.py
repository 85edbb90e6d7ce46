"""The voting detector on grains without one smooth rim, and on rims that are no grain's wall."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import gpuinvariants as gi
from gpuinvariants.backend import to_host
from tests.compare import match_particles
from tests.pasted_grains import count_grains_found_once

Y, X = np.indices((260, 260)) - 130.0
DISTANCE = np.hypot(Y, X)


def detect_and_outline(image, radius, backend):
    noisy_image = image + np.random.default_rng(0).normal(0, 1.5, image.shape)
    volume = gi.Volume(noisy_image, in_pixels=True).to(backend)
    return gi.outline(volume, gi.detect_spheres(volume, radius, "transmitted")).map(lambda values: to_host(values)[0])


def draw_disc(y, x, radius):
    return np.hypot(Y - y, X - x) < radius


def draw_stained_discs(*discs):
    """Each disc lies behind the earlier ones, and has a dark wall."""
    image = np.full(Y.shape, 220.0)
    for y, x, radius in reversed(discs):
        image[draw_disc(y, x, radius)] = 95
        image[draw_disc(y, x, radius - 2)] = 130
    return gaussian_filter(image, 1)


def test_touching_grains_of_different_sizes_stay_apart(backend):
    circles = np.array([(0, -25, 44), (0, 40, 21)])
    grains = detect_and_outline(draw_stained_discs(*circles), (15, 70), backend)
    _, is_matched = match_particles(grains, circles[:, :2] + 130, circles[:, 2])
    assert len(grains) == 2
    assert is_matched.all()


@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("max_radius", [38, 70])
def test_outline_lies_on_the_wall_inside_diffraction_rings(polarity, max_radius, backend):
    wall_radius = 30
    rings = np.cos(2 * np.pi * (DISTANCE - wall_radius) / 14) * np.exp(-abs(DISTANCE - wall_radius) / 24)
    image = 128 - polarity * 90 * np.where(wall_radius - 7 < DISTANCE, rings, -0.75)
    grains = detect_and_outline(image, (10, max_radius), backend)
    assert grains.radius.tolist() == pytest.approx([wall_radius], abs=4.5)  # the wall is 7 pixels thick


def test_pine_grains_are_found_once_with_their_air_sacs(data_directory):
    for path in sorted((data_directory / "fields/pinus").glob("*.jpg")):
        volume = gi.read(path, pixels=True, backend="cpu")
        grains = gi.outline(volume, gi.detect_spheres(volume, (35, 220), "transmitted"))
        assert len(grains) == 1, path.name
        green = volume.data[1, 0]
        offsets = np.argwhere(green < np.median(green) - 40) - grains.centres[0, 1:]
        rays = np.rint(np.arctan2(*offsets.T) / (2 * np.pi) * grains.border.shape[1]).astype(int)
        assert np.mean(np.hypot(*offsets.T) < grains.border[0, rays] + 3) > 0.92, path.name  # dirt is red too


def test_spiny_grains_are_found_once(data_directory):
    paths = [
        path for taxon in ("tridax", "chromolaena") for path in (data_directory / "crops/polen23e").glob(f"{taxon}*/*")
    ]
    assert count_grains_found_once(paths) >= len(paths) - 1 > 50


def test_dark_objects_in_a_bright_volume_equal_their_negative(backend):
    z, y, x = np.indices((24, 50, 70)) * np.reshape([1, 0.5, 0.5], (3, 1, 1, 1))
    is_inside = (np.hypot(z - 11, np.hypot(y - 12, x - 9)) < 6) | (np.hypot(z - 12, np.hypot(y - 13, x - 25)) < 4.5)
    grey = gaussian_filter(20 + 150.0 * is_inside, 0.7) + np.random.default_rng(0).normal(0, 3, z.shape)
    radii = []
    for values in (grey, 255 - grey):
        volume = gi.Volume(values.astype(np.uint8), (1, 0.5, 0.5)).to(backend)
        radii.append(
            np.sort(
                gi.outline(volume, gi.detect_spheres(volume, (3, 9), "confocal"))
                .map(lambda values: to_host(values)[0])
                .radius
            )
        )
    np.testing.assert_allclose(radii, [[4.5, 6]] * 2, atol=0.3)
