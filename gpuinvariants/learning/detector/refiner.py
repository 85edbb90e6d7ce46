"""Training the second stage by backpropagation, with mining of hard proposals."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gpuinvariants.cpu_fallback.polar import (
    CONVOLUTIONS,
    HARMONICS,
    HEAD_WIDTH,
    SAMPLE_WIDTH,
    Activations,
    Convolution,
    run_forward_pass,
)
from gpuinvariants.detect.refiner import GEOMETRY_OUTPUT_COUNT, RING_RADII, Refiner
from gpuinvariants.execution.progress import ProgressBar
from gpuinvariants.learning.detector.augmentation import Batch, InputScaling, draw_batch
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS
from gpuinvariants.learning.detector.optimizer import Optimizer, compute_layer_gradient, create_layer
from gpuinvariants.learning.detector.patches import Patches
from gpuinvariants.types import BoolArray, FloatArray, IntArray

ROUND_COUNT = 200
"""The batches of one round are drawn together, while the previous round trains."""

_STEPS_PER_ROUND = 10
_HOLD_OUT_FRACTION = 0.6  # of the rounds
_AVERAGED_ROUND_COUNT = 12
_ANNOTATIONS_PER_BATCH = 52
_PROPOSALS_PER_BATCH = 44
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 0.15
_CLASS_BALANCE_EXPONENT = 0.5
_PRIOR_EXPONENT = 1.0  # undoes that balancing, and the classifier's too
_MIN_MINING_PRIORITY = 0.05
_HUBER_SLOPE = 8
_SCALING_SAMPLE_SIZE = 256


class FittedRefiners(NamedTuple):
    final: Refiner
    intermediate: Refiner
    """From before the held-out examples joined the training."""


def _fold_angles(window_gradients: FloatArray, count: int, convolution: Convolution) -> FloatArray:
    """Return the (n, angles, width) gradient of a convolution's input, from that of its circular windows."""
    window, stride, _ = convolution
    gradients = window_gradients.reshape(count, -1, window, window_gradients.shape[1] // window)
    angle_count = gradients.shape[1] * stride
    padded = np.zeros((count, angle_count + window, gradients.shape[3]), np.float32)
    for offset in range(window):
        padded[:, offset : offset + angle_count : stride] += gradients[:, :, offset]
    padded[:, :window] += padded[:, angle_count:]
    return padded[:, :angle_count]


def run_backward_pass(
    parameters: Sequence[FloatArray], output_gradients: FloatArray, activations: Activations
) -> list[FloatArray]:
    """Return the gradients of `parameters`, which are a `Refiner`'s arrays in order."""
    *convolution_layers, head_layer, output_layer, shift_weights = parameters
    layer_inputs, layer_outputs, integrals = activations
    last_errors, shift_errors = np.hsplit(output_gradients, [-2])
    head_errors = last_errors @ output_layer[:-1].T * (layer_outputs[-1] > 0)
    gradients = [
        compute_layer_gradient(layer_inputs[-1], head_errors),
        compute_layer_gradient(layer_outputs[-1], last_errors),
        np.einsum("nk,nkc->c", shift_errors, integrals[:, 1:]),
    ]
    mean_errors = head_errors @ head_layer[:-2].T
    errors = HARMONICS.T @ np.concatenate([mean_errors[:, None], shift_errors[:, :, None] * shift_weights], axis=1)
    for index in reversed(range(len(CONVOLUTIONS))):
        is_active = layer_outputs[index] > 0
        errors = (errors * is_active.reshape(errors.shape)).reshape(is_active.shape)
        gradients.insert(0, compute_layer_gradient(layer_inputs[index], errors))
        if index:
            errors = _fold_angles(errors @ convolution_layers[index][:-1].T, len(integrals), CONVOLUTIONS[index])
    return gradients


def create_parameters(class_count: int, rng: np.random.Generator) -> list[FloatArray]:
    parameters = []
    input_width = SAMPLE_WIDTH
    for window, _, width in CONVOLUTIONS:
        parameters.append(create_layer(rng, window * input_width, width))
        input_width = width
    head_layer = create_layer(rng, input_width + 1, HEAD_WIDTH)
    output_layer = create_layer(rng, HEAD_WIDTH, class_count + 2, gain=0.1)
    return [*parameters, head_layer, output_layer, np.zeros(input_width, np.float32)]


def _fit_input_scaling(patches: Patches, rng: np.random.Generator) -> InputScaling:
    """Grey gets unit power on objects, and each colour difference at most half of that amplitude."""
    rows = rng.choice(np.flatnonzero(patches.classes > BACKGROUND_CLASS), _SCALING_SAMPLE_SIZE)
    contrast = patches.sample_contrast(rows, np.eye(2, 3, dtype=np.float32), np.eye(3, dtype=np.float32))
    amplitudes = np.sqrt(np.square(contrast).mean(axis=(0, 1), dtype=float))
    amplitudes[1:] = np.maximum(2 * amplitudes[1:], amplitudes[0] / 2)
    return InputScaling((1 / (amplitudes + 1e-6)).astype(np.float32), float(np.log(patches.radii[rows]).mean()))


def _export_refiner(parameters: Sequence[FloatArray], scaling: InputScaling, class_sizes: IntArray) -> Refiner:
    """Fold the input scaling into the weights, and undo the oversampling of rare classes."""
    first, second, third, head_layer, output_layer, shift_weights = (array.copy() for array in parameters)
    first[:-1] *= np.tile(scaling.colour_factors, CONVOLUTIONS[0].window * len(RING_RADII))[:, None]
    head_layer[-2] *= scaling.log_radius_factor
    head_layer[-1] -= scaling.mean_log_radius * head_layer[-2]
    log_priors = _PRIOR_EXPONENT * np.log(class_sizes)
    output_layer[-1, 1:-1] += log_priors - np.average(log_priors, weights=class_sizes)
    return Refiner(first, second, third, head_layer, output_layer, shift_weights)


def _train_on_batch(parameters: Sequence[FloatArray], optimizer: Optimizer, batch: Batch) -> FloatArray:
    """Take one step, and return each example's probability of a wrong class."""
    outputs, activations = run_forward_pass(batch.samples, batch.log_radii, parameters[:-1], parameters[-1])
    logits, geometry = np.hsplit(outputs, [-GEOMETRY_OUTPUT_COUNT])
    targets = (np.arange(len(outputs)), batch.classes)
    logit_errors = softmax(logits, axis=1)
    logit_errors[targets] -= 1
    logit_errors *= batch.has_class[:, None]
    geometry_errors = (_HUBER_SLOPE * (geometry - batch.geometry)).clip(-1, 1) * batch.has_geometry[:, None]
    output_gradients = np.hstack([logit_errors, geometry_errors]) / len(outputs)
    optimizer.apply_gradients(run_backward_pass(parameters, output_gradients, activations))
    error_probabilities: FloatArray = -logit_errors[targets]
    return error_probabilities


def fit_refiner(
    patches: Patches,
    is_held_out: BoolArray,
    class_sizes: IntArray,
    rng: np.random.Generator,
    progress_bar: ProgressBar,
) -> FittedRefiners:
    """Train without the held-out `patches` first, and then on all. `class_sizes` counts each class's annotations."""
    parameters = create_parameters(len(class_sizes), rng)
    scaling = _fit_input_scaling(patches, rng)
    optimizer = Optimizer(
        parameters,
        hidden_count=len(CONVOLUTIONS) + 1,
        step_count=ROUND_COUNT * _STEPS_PER_ROUND,
        learning_rate=_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY,
    )
    is_object = patches.classes > BACKGROUND_CLASS
    class_priorities = np.append(0, class_sizes ** (1 - _CLASS_BALANCE_EXPONENT))
    object_priorities = class_priorities[patches.classes] / np.bincount(patches.classes)[patches.classes]
    mean_errors = np.full(len(patches), 0.5)
    hold_out_round_count = round(_HOLD_OUT_FRACTION * ROUND_COUNT)

    def draw_rows(priorities: FloatArray, count: int) -> IntArray:
        return rng.choice(len(patches), (_STEPS_PER_ROUND, count), p=priorities / priorities.sum())

    def draw_round(round_index: int, errors: FloatArray) -> list[Batch]:
        is_available = ~is_held_out | (round_index >= hold_out_round_count)
        # Without any proposal, the negatives come from the jitter of annotations.
        proposal_priorities = np.where(is_object, 1e-9, _MIN_MINING_PRIORITY + errors)
        object_rows = draw_rows(object_priorities * is_available, _ANNOTATIONS_PER_BATCH)
        proposal_rows = draw_rows(proposal_priorities * is_available, _PROPOSALS_PER_BATCH)
        return [draw_batch(patches, rows, scaling, rng) for rows in np.hstack([object_rows, proposal_rows])]

    # The mean of the last rounds' weights stands in for the decay of the learning rate, which is still to come.
    mean_parameters = [np.zeros_like(array) for array in parameters]
    averaged_rounds = range(hold_out_round_count)[-_AVERAGED_ROUND_COUNT:]
    with ThreadPoolExecutor(1) as pool:
        next_batches = pool.submit(draw_round, 0, mean_errors.copy())
        for round_index in range(ROUND_COUNT):
            batches = next_batches.result()
            next_batches = pool.submit(draw_round, round_index + 1, mean_errors.copy())
            for batch in batches:
                errors = _train_on_batch(parameters, optimizer, batch)
                mean_errors[batch.rows] = (mean_errors[batch.rows] + errors) / 2
            if round_index in averaged_rounds:
                for mean, array in zip(mean_parameters, parameters, strict=True):
                    mean += array / len(averaged_rounds)
            progress_bar.update()
    return FittedRefiners(*(_export_refiner(arrays, scaling, class_sizes) for arrays in (parameters, mean_parameters)))
