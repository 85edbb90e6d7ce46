import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import draw, measure

import gpuinvariants as gi
from gpuinvariants.sampling.rays import get_border_points, recentre_outlines

ANGLES = np.arange(64) * 2 * np.pi / 64
RADIUS_FUNCTIONS = {
    "round": lambda angles: 30 + 0 * angles,
    "triangular": lambda angles: 30 * (1 + 0.18 * np.cos(3 * angles)),
    "elongated": lambda angles: 42 / np.hypot(np.cos(angles), 2 * np.sin(angles)),
}


def make_particle_at_origin(border):
    return gi.Particles(np.zeros((1, 3), np.float32), np.float32([border]), np.ones(1))


@pytest.mark.parametrize("wall_thickness", [2, 8])
@pytest.mark.parametrize("is_dark_field", [False, True])
@pytest.mark.parametrize("shape", RADIUS_FUNCTIONS)
def test_outline_lies_on_the_outer_wall(shape, is_dark_field, wall_thickness):
    compute_radius = RADIUS_FUNCTIONS[shape]
    rotation = 0.4
    y, x = np.indices((150, 170)) - np.reshape([70, 90], (2, 1, 1))
    depth = compute_radius(np.arctan2(y, x) - rotation) - np.hypot(y, x)
    contrast = 120 * np.clip(depth + 0.5, 0, 1) - 100 * np.clip(depth - wall_thickness + 0.5, 0, 1)
    noise = np.random.default_rng(0).normal(0, 2, y.shape)
    image = gi.Volume((contrast if is_dark_field else 200 - contrast) + noise, in_pixels=True)
    for particles in (gi.locate(image), gi.outline(image, gi.detect_spheres(image, (15, 50)))):
        assert len(particles) == 1
        np.testing.assert_allclose(particles.centres[0], [0, 70, 90], atol=0.7)
        assert abs(particles.border[0] - compute_radius(ANGLES - rotation)).mean() < 0.7


@given(centre_y=st.floats(-4, 4), centre_x=st.floats(-4, 4))
def test_recentring_recovers_an_offset_circle(centre_y, centre_x):
    radius = 10
    projection = centre_y * np.sin(ANGLES) + centre_x * np.cos(ANGLES)
    particle = make_particle_at_origin(projection + np.sqrt(radius**2 - centre_y**2 - centre_x**2 + projection**2))
    recentred = recentre_outlines(particle, particle.border, harmonic_count=6)
    np.testing.assert_allclose(recentred.centres[0], [0, centre_y, centre_x], atol=1e-3)
    np.testing.assert_allclose(recentred.border, radius, atol=1e-2)


@pytest.mark.parametrize("shape", RADIUS_FUNCTIONS)
def test_measures_match_scikit_image(shape):
    compute_radius = RADIUS_FUNCTIONS[shape]
    measures = gi.measure(make_particle_at_origin(10 * compute_radius(ANGLES)))
    names = ("area_{unit}2", "major_axis_{unit}", "minor_axis_{unit}", "perimeter_{unit}")
    actual = [measures[name][0] for name in names]

    (vertices,) = get_border_points(np.float32([10 * compute_radius(np.arange(720) * np.pi / 360)]))
    (region,) = measure.regionprops(draw.polygon2mask((900, 900), vertices.T + 450).astype(int))
    expected = [region.area, region.axis_major_length, region.axis_minor_length, region.perimeter_crofton]
    np.testing.assert_allclose(actual, expected, rtol=0.01)
