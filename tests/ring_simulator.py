"""A second simulator, with no code or optics of the product's: drawn walls, and rings that grow with defocus."""

import numpy as np
from scipy import ndimage

VOXEL_SIZE = (1.5, 0.3225, 0.3225)
# radius, wall, lobes, lobe depth, spots on the wall, texture
KINDS = {
    "small": (7.5, 0.9, 0, 0.0, 0, 0.03),
    "three-spot": (11.0, 1.2, 0, 0.0, 3, 0.03),
    "five-spot": (11.0, 1.2, 0, 0.0, 5, 0.03),
    "triangle": (13.0, 1.4, 3, 0.15, 0, 0.06),
    "oval": (12.0, 1.2, 2, 0.3, 0, 0.06),
    "thick": (19.0, 3.5, 0, 0.0, 1, 0.12),
}


def _draw_particle(stack, rng, kind, centre):
    dz, pixel_size, _ = VOXEL_SIZE
    radius, wall, lobes, lobe_depth, spots, texture = KINDS.get(kind, (rng.uniform(3, 9), 0, 0, 0, 0, 0.2))
    radius *= rng.uniform(0.92, 1.08)
    half_size = int((1.3 * radius + 14) / pixel_size)
    window = tuple(
        slice(max(round(position / pixel_size) - half_size, 0), min(round(position / pixel_size) + half_size, size))
        for position, size in zip(centre[1:], stack.shape[1:], strict=True)
    )
    y, x = np.mgrid[window] * pixel_size - np.array(centre[1:])[:, None, None]
    angle = np.arctan2(y, x) + rng.uniform(0, 7)
    edge = 1 + lobe_depth * np.cos(lobes * angle)
    if kind == "dust":
        edge += sum(rng.normal(0, 0.1) * np.cos(k * angle + rng.uniform(0, 7)) for k in range(2, 8))
    signed_distance = np.hypot(y, x) - radius * edge / np.sqrt(1 + lobe_depth**2 / 2)
    texture_noise = ndimage.gaussian_filter(rng.standard_normal(y.shape), 2)
    absorption = (signed_distance < 0) * (
        0.15 + texture * texture_noise / texture_noise.std() + 0.35 * (signed_distance > -wall) + 0.5 * (kind == "dust")
    )
    if spots:
        absorption += (
            0.25
            * (np.cos(spots * angle) > np.cos(spots * 0.15))
            * (signed_distance < -wall)
            * (signed_distance > -wall - 2.5)
        )
    for layer, image in enumerate(stack):
        defocus = abs(layer * dz - centre[0])
        fringe = signed_distance / (0.6 + 0.1 * defocus)
        rings = (
            0.15
            * defocus
            / (defocus + 3)
            * np.exp(-defocus / 25)
            * np.sin(fringe * 2)
            * np.exp(-((fringe - 2) ** 2) / 8)
        )
        image[window] *= np.clip(
            1 - ndimage.gaussian_filter(absorption, 0.7 + 0.5 * defocus) + rings * (fringe > 0), 0.02, 2
        )
    return radius


def _digitize(stack, rng):
    return np.clip(stack * 150 + 4 * rng.standard_normal(stack.shape, np.float32), 0, 255).astype(np.uint8)


def simulate_ring_stack(seed, shape=(40, 640, 800)):
    """A uint8 stack with grains and dust on a jittered grid, and their centres, radii and kinds."""
    rng = np.random.default_rng(seed)
    stack = np.ones(shape, np.float32) * np.linspace(0.8, 1.1, shape[2], dtype=np.float32)
    grid_positions = [(y, x) for y in range(80, shape[1] - 79, 160) for x in range(80, shape[2] - 79, 160)]
    kinds = rng.choice([*KINDS, "dust", "dust"], len(grid_positions))
    centres = [
        (rng.uniform(0.2, 0.8) * shape[0] * VOXEL_SIZE[0], *(position + rng.uniform(-12, 12, 2)) * VOXEL_SIZE[1])
        for position in grid_positions
    ]
    radii = [_draw_particle(stack, rng, kind, centre) for kind, centre in zip(kinds, centres, strict=True)]
    return _digitize(stack, rng), np.array(centres), np.array(radii), kinds


def simulate_ring_grain(kind, seed):
    rng = np.random.default_rng(seed)
    stack = np.ones((15, 160, 160), np.float32)
    _draw_particle(stack, rng, kind, (10.5 + rng.uniform(-1, 1), *(80 * VOXEL_SIZE[1] + rng.uniform(-1, 1, 2))))
    return _digitize(stack, rng)
