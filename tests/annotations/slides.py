"""Fields of dark discs and rings, whose positions and classes are known."""

import json

import numpy as np
from PIL import Image

SIZE = 200
RADIUS = 11
POSITIONS = [(y, x) for y in (45, 100, 155) for x in (45, 100, 155)]


def draw_objects(objects, size=SIZE, seed=0):
    """`objects` are (class, y, x)."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((size, size))
    image = rng.normal(200, 2, y.shape)
    for label, row, column in objects:
        distance = np.hypot(y - row, x - column)
        radius = RADIUS + rng.uniform(-1, 1)
        image -= 130 * np.clip(radius + 0.5 - distance, 0, 1)
        if label == "ring":
            image += 110 * np.clip(0.6 * radius - distance, 0, 1)
    return Image.fromarray(image.astype(np.uint8))


def write_crops(directory, count=12):
    for label in ("disc", "ring"):
        (directory / label).mkdir(parents=True)
        for index in range(count):
            draw_objects([(label, 24, 24)], size=49, seed=index).save(directory / label / f"{index}.png")
    return directory


def write_fields(directory, drawn_objects, annotated_objects=None):
    """Write a COCO directory with a field for each list of objects."""
    (directory / "images").mkdir(parents=True)
    annotated_objects = drawn_objects if annotated_objects is None else annotated_objects
    for index, objects in enumerate(drawn_objects):
        draw_objects(objects, seed=index).save(directory / f"images/field{index}.png")
    classes = sorted({label for objects in annotated_objects for label, _, _ in objects})
    document = {
        "images": [{"id": index, "file_name": f"field{index}.png"} for index in range(len(drawn_objects))],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "annotations": [
            {
                "image_id": index,
                "category_id": classes.index(label),
                "bbox": [x + 0.5 - RADIUS, y + 0.5 - RADIUS, 2 * RADIUS, 2 * RADIUS],
            }
            for index, objects in enumerate(annotated_objects)
            for label, y, x in objects
        ],
    }
    (directory / "annotations.json").write_text(json.dumps(document))
    return directory
