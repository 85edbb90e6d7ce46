"""Dirty slides with discs, rings and spindles, whose boxes are known."""

import json
from typing import NamedTuple

import cv2
import numpy as np

import gpuinvariants as gi
from gpuinvariants.io.image_writer import write_tiff
from gpuinvariants.learning.scoring import UNMATCHED, match_circles

CELL_SIZE = 56
SEMI_AXES = {"disc": (9, 9), "ring": (11, 11), "spindle": (17, 4.5)}
ABSORPTION = {"disc": (0.3, 0.6, 0.5), "ring": (0.5, 0.5, 0.5), "spindle": (0.5, 0.5, 0.5)}


class DrawnObject(NamedTuple):
    label: str
    y: float
    x: float
    half_height: float
    half_width: float
    layer: int


def draw_slide(seed, cells=(4, 4), labels=("disc", "spindle"), layer_count=1):
    """Return the (3, z, y, x) transmittance and the objects. A cell without an object has a fibre and a speck."""
    rng = np.random.default_rng(seed)
    shape = np.multiply(cells, CELL_SIZE)
    y, x = np.indices((CELL_SIZE, CELL_SIZE))
    image = np.ones((3, layer_count, *shape), np.float32)
    objects = []
    for top, left in np.indices(cells).reshape(2, -1).T * CELL_SIZE:
        label = rng.choice([*labels, "dirt"])
        centre_y, centre_x = CELL_SIZE / 2 + rng.uniform(-5, 5, 2)
        angle = rng.uniform(0, np.pi)
        along = (y - centre_y) * np.sin(angle) + (x - centre_x) * np.cos(angle)
        across = (y - centre_y) * np.cos(angle) - (x - centre_x) * np.sin(angle)
        focus = int(rng.integers(layer_count // 4, layer_count - layer_count // 4))
        if label == "dirt":
            mask = ((abs(across) < 1) & (abs(along) < 20)) | (np.hypot(along - 6, across - 8) < rng.uniform(2, 4))
        else:
            major, minor = np.multiply(SEMI_AXES[label], rng.uniform(0.92, 1.08))
            distance = np.hypot(along / major, across / minor)
            mask = (distance < 1) & (distance > (0.6 if label == "ring" else -1))
            half_height = np.hypot(major * np.sin(angle), minor * np.cos(angle))
            half_width = np.hypot(major * np.cos(angle), minor * np.sin(angle))
            objects.append(DrawnObject(str(label), top + centre_y, left + centre_x, half_height, half_width, focus))
        for layer in range(layer_count):
            opacity = cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 0.7 + 1.2 * abs(layer - focus))
            absorption = np.reshape(ABSORPTION.get(label, (0.5,) * 3), (3, 1, 1))
            image[:, layer, top : top + CELL_SIZE, left : left + CELL_SIZE] -= absorption * opacity
    return image + rng.normal(0, 0.01, image.shape).astype(np.float32), objects


def to_colour_volume(transmittance):
    return gi.Volume((200 * transmittance).astype(np.uint8), in_pixels=True, rgb=True)


def write_volume(path, volume):
    if path.suffix == ".png":
        cv2.imwrite(str(path), np.moveaxis(volume.data[::-1, 0], 0, -1))
    else:
        write_tiff(path, volume)


def write_fields(directory, to_volume=to_colour_volume, suffix=".png", count=10, as_points=False, **slide_options):
    """Write images with labelme annotations."""
    directory.mkdir(parents=True)
    for index in range(count):
        transmittance, objects = draw_slide(index, **slide_options)
        write_volume(directory / f"field{index}{suffix}", to_volume(transmittance))
        shapes = []
        for item in objects:
            centre = np.array([item.x, item.y]) + 0.5
            half_sides = (item.half_width, item.half_height)
            points = np.array([centre] if as_points else [centre - half_sides, centre + half_sides])
            shape_type = "point" if as_points else "rectangle"
            shapes.append({"label": item.label, "points": points.tolist(), "shape_type": shape_type})
        document = {"imagePath": f"field{index}{suffix}", "shapes": shapes}
        (directory / f"field{index}.json").write_text(json.dumps(document))
    return directory


def match_objects(particles, objects, pixel_size=1.0):
    """Return each particle's object, or None."""
    centres = np.array([(item.y, item.x) for item in objects])
    radii = np.array([(item.half_height * item.half_width) ** 0.5 for item in objects])
    indices = match_circles(particles.centres[:, 1:] / pixel_size, particles.radius / pixel_size, centres, radii)
    return [None if index == UNMATCHED else objects[index] for index in indices]
