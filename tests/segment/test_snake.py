import numpy as np

import gpuinvariants as gi
from tests.compare import compute_relative_error


def compute_wall_radius(angles):
    return 35 * (1 + 0.1 * np.cos(3 * angles))


def test_snake_converges_to_the_wall_despite_adjacent_dust():
    y, x = np.indices((160, 180)) - 80.0
    wall = np.exp(-(((np.hypot(y, x) - compute_wall_radius(np.arctan2(y, x)) + 2) / 2) ** 2))
    dust = np.hypot(y, x - 54) < 14
    image = gi.Volume(200 - 110 * wall - 170 * dust, in_pixels=True)
    initial_circle = gi.Particles.from_circles(np.array([0, 82, 79]), np.array([35]))
    snake = gi.outline(image, initial_circle, "snake")
    assert compute_relative_error(snake.border[0], compute_wall_radius(np.arange(64) * np.pi / 32)) < 0.03
