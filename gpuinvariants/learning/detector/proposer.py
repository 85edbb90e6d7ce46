"""Training the first stage on pixels of its levels' grids, with one round of hard negatives."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from gpuinvariants.backend import choose_backend
from gpuinvariants.cpu_fallback.proposals import FILTER_SIZE, apply_layer, compute_invariants
from gpuinvariants.detect.proposer import (
    FILTER_RADIUS,
    LEVEL_RADIUS_PX,
    LevelFields,
    Proposer,
    build_field_layout,
    build_ring_filters,
    compute_level_fields,
)
from gpuinvariants.detect.pyramid import PyramidSettings
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, TrainingImage
from gpuinvariants.learning.detector.optimizer import Optimizer, compute_layer_gradient, create_layer
from gpuinvariants.types import BoolArray, FloatArray, IntArray

_HIDDEN_WIDTH = 32
_BATCH_SIZE = 512
_STEP_COUNTS = (400, 1200)  # before and after mining
_LEARNING_RATE = 0.03
_WEIGHT_DECAY = 0.03
_RADIUS_LOSS_WEIGHT = 4

# Distances from an object's centre in its radii, and differences between its radius and the level in octaves.
_POSITIVE_DISTANCE = 0.3
_AMBIGUOUS_DISTANCE = 0.6
_NEAR_DISTANCE = 1.5
_MIN_POSITIVE_DISTANCE_PX = 0.75
_POSITIVE_OCTAVES = 0.7
_AMBIGUOUS_OCTAVES = 1.1

# For each level of an image: positives, and negatives near objects, on edges and anywhere.
_SAMPLE_COUNTS = (300, 150, 100, 50)
_HARD_NEGATIVE_COUNT = 400
_HARD_NEGATIVE_LOGIT = -2
_MAX_MINING_PIXELS = 2e6
_MAGNITUDE_PLANE = 3
# Standard deviations of the logarithms of the contrast, the saturation and the sharpness.
_CONTRAST_JITTER = 0.3
_SATURATION_JITTER = 0.3
_SHARPNESS_JITTER = 0.1


class _LabelledGrid(NamedTuple):
    """One level of an image. The masks are (layers, y, x), and a pixel in neither is not trained on."""

    fields: LevelFields
    is_positive: BoolArray
    is_negative: BoolArray
    log_radius_factors: FloatArray


class LevelSamples(NamedTuple):
    grid: _LabelledGrid
    rows: FloatArray
    """The perceptron's inputs, followed by its two targets."""


def _label_grid(image: TrainingImage, circles: FloatArray, fields: LevelFields) -> tuple[_LabelledGrid, BoolArray]:
    """Also return which pixels are near an object. In a stack, an object's distant layers are ambiguous."""
    depth = len(fields.planes)
    height, width = (size - 2 * FILTER_RADIUS for size in fields.planes.shape[2:])
    pixel_circles = np.full((height * width, 4), fields.level)
    pixel_circles[:, 1:3] = np.indices((height, width)).reshape(2, -1).T * fields.step + fields.origin
    is_negative = np.tile(image.find_annotated_circles(pixel_circles).reshape(height, width), (depth, 1, 1))
    is_positive = np.zeros_like(is_negative)
    is_near = np.zeros_like(is_negative)
    log_radius_factors = np.zeros(is_negative.shape, np.float32)

    centres = (circles[:, 1:3] - fields.origin) / fields.step
    objects = zip(circles[:, 0].astype(int), centres, circles[:, 3] / fields.step, image.classes, strict=True)
    for layer, (y, x), radius, class_index in objects:
        rows, columns = (
            np.arange(
                max(int(centre - _NEAR_DISTANCE * radius), 0), min(int(centre + _NEAR_DISTANCE * radius) + 2, size)
            )
            for centre, size in ((y, height), (x, width))
        )
        window = (rows[:, None], columns)
        distances = np.hypot(rows[:, None] - y, columns - x)
        is_near[:, *window] = True
        octaves = abs(math.log2(radius / LEVEL_RADIUS_PX))
        if octaves < _AMBIGUOUS_OCTAVES:
            is_negative[:, *window] &= distances >= max(_AMBIGUOUS_DISTANCE * radius, _MIN_POSITIVE_DISTANCE_PX)
        if octaves < _POSITIVE_OCTAVES and class_index > BACKGROUND_CLASS:
            row_offsets, column_offsets = np.nonzero(
                distances < max(_POSITIVE_DISTANCE * radius, _MIN_POSITIVE_DISTANCE_PX)
            )
            pixels = (slice(max(layer - 1, 0), layer + 2), rows[row_offsets], columns[column_offsets])
            is_positive[pixels] = True
            log_radius_factors[pixels] = math.log(radius / LEVEL_RADIUS_PX)
    return _LabelledGrid(fields, is_positive, is_negative, log_radius_factors), is_near


def _draw_indices(mask: BoolArray, max_count: int, rng: np.random.Generator) -> IntArray:
    indices = np.flatnonzero(mask)
    return rng.choice(indices, min(max_count, len(indices)), replace=False)


def _sample_rows(grid: _LabelledGrid, indices: IntArray, rng: np.random.Generator) -> FloatArray:
    """Return the rows of the flat pixel `indices`, each with a random contrast, saturation and sharpness."""
    pixels = np.unravel_index(indices, grid.is_positive.shape)
    layers, rows, columns = pixels
    windows = sliding_window_view(grid.fields.planes, (FILTER_SIZE, FILTER_SIZE), (2, 3))[layers, :, rows, columns]
    windows = np.ascontiguousarray(np.moveaxis(windows, 0, -1))
    contrast, *saturations, sharpness = rng.standard_normal((4, len(indices)), np.float32)
    windows[:_MAGNITUDE_PLANE] *= np.exp(_CONTRAST_JITTER * contrast)
    windows[1:_MAGNITUDE_PLANE] *= np.exp(_SATURATION_JITTER * np.array(saturations))[:, None, None]
    windows[_MAGNITUDE_PLANE:] *= np.exp(_CONTRAST_JITTER / 2 * contrast + _SHARPNESS_JITTER * sharpness)

    host = choose_backend("cpu")
    invariants = compute_invariants(
        windows, host.get_constant(build_ring_filters), host.get_constant(build_field_layout)
    )
    log_levels = np.full(len(indices), math.log(grid.fields.level))
    targets = (grid.is_positive[pixels], grid.log_radius_factors[pixels])
    return np.vstack([invariants, log_levels, *targets], dtype=np.float32).T


def sample_image(image: TrainingImage, settings: PyramidSettings, rng: np.random.Generator) -> list[LevelSamples]:
    """Draw the initial samples of each level."""
    _, _, pyramid, circles = image.load(settings)
    samples = []
    for level in settings.levels:
        fields = compute_level_fields(pyramid, level)
        grid, is_near = _label_grid(image, circles, fields)
        edges = fields.planes[:, _MAGNITUDE_PLANE, FILTER_RADIUS:-FILTER_RADIUS, FILTER_RADIUS:-FILTER_RADIUS]
        is_edge = edges > edges.mean() + edges.std()
        masks = (grid.is_positive, grid.is_negative & is_near, grid.is_negative & is_edge, grid.is_negative)
        indices = np.concatenate([_draw_indices(*pair, rng) for pair in zip(masks, _SAMPLE_COUNTS, strict=True)])
        if len(indices):
            samples.append(LevelSamples(grid, _sample_rows(grid, indices, rng)))
    return samples


def _fit_perceptron(row_blocks: Sequence[FloatArray], step_count: int, rng: np.random.Generator) -> Proposer:
    """Fit on standardized inputs, and fold the standardization into the first layer."""
    inputs, targets = np.hsplit(np.concatenate(row_blocks), [-2])
    mean = inputs.mean(axis=0, dtype=float).astype(np.float32)
    deviation = inputs.std(axis=0, dtype=float).astype(np.float32)
    scale = (deviation > 1e-5) / (deviation + np.float32(1e-4))  # a constant input gets no weight
    inputs = (inputs - mean) * scale
    first = create_layer(rng, inputs.shape[1], _HIDDEN_WIDTH)
    second = create_layer(rng, _HIDDEN_WIDTH, _HIDDEN_WIDTH)
    last = create_layer(rng, _HIDDEN_WIDTH, 2, gain=0.1)
    optimizer = Optimizer(
        (first, second, last),
        hidden_count=2,
        step_count=step_count,
        learning_rate=_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY,
    )
    for _ in range(step_count):
        batch = rng.integers(len(inputs), size=_BATCH_SIZE)
        batch_inputs = inputs[batch]
        labels, log_radius_factors = targets[batch].T
        first_outputs = apply_layer(batch_inputs, first, rectify=True)
        second_outputs = apply_layer(first_outputs, second, rectify=True)
        logits, predicted_factors = apply_layer(second_outputs, last, rectify=False).T

        radius_errors = _RADIUS_LOSS_WEIGHT * labels * (predicted_factors - log_radius_factors)
        last_errors = np.column_stack([expit(logits) - labels, radius_errors]) / _BATCH_SIZE
        second_errors = last_errors @ last[:-1].T * (second_outputs > 0)
        first_errors = second_errors @ second[:-1].T * (first_outputs > 0)
        pairs = ((batch_inputs, first_errors), (first_outputs, second_errors), (second_outputs, last_errors))
        optimizer.apply_gradients([compute_layer_gradient(*pair) for pair in pairs])
    first[:-1] *= scale[:, None]
    first[-1] -= mean @ first[:-1]
    return Proposer(first, second, last)


def fit_proposer(samples: Iterable[LevelSamples], rng: np.random.Generator) -> Proposer:
    """Fit on `samples`, and again with the false positives in as many of their grids as fit a memory budget."""
    row_blocks = []
    mining_grids = []
    mining_pixel_count = 0
    for grid, rows in samples:
        row_blocks.append(rows)
        if mining_pixel_count < _MAX_MINING_PIXELS and grid.is_negative.any():
            mining_grids.append(grid)
            mining_pixel_count += grid.is_negative.size
    proposer = _fit_perceptron(row_blocks, _STEP_COUNTS[0], rng)
    for grid in mining_grids:
        is_false_positive = (proposer.score_fields(grid.fields)[..., 0] > _HARD_NEGATIVE_LOGIT) & grid.is_negative
        if is_false_positive.any():
            row_blocks.append(_sample_rows(grid, _draw_indices(is_false_positive, _HARD_NEGATIVE_COUNT, rng), rng))
    return _fit_perceptron(row_blocks, _STEP_COUNTS[1], rng)
