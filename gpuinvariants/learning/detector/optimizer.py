"""Gradient descent with orthogonalized updates for hidden weight matrices (Muon), and Adam for other parameters."""

from collections.abc import Sequence

import numpy as np

from gpuinvariants.types import FloatArray

_MOMENTUM = 0.9
_VARIANCE_DECAY = 0.99
_ADAM_RATE_FACTOR = 0.2
_WARM_UP_STEPS = 20
_DECAY_FRACTION = 0.7  # of the steps, over which the rate falls linearly
_MIN_RATE_FACTOR = 0.01
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 4


def create_layer(rng: np.random.Generator, input_count: int, output_count: int, gain: float = 1.4) -> FloatArray:
    """Return random weights, followed by a row of zeros for the bias."""
    layer = np.zeros((input_count + 1, output_count), np.float32)
    layer[:-1] = rng.standard_normal((input_count, output_count)) * gain / input_count**0.5
    return layer


def compute_layer_gradient(inputs: FloatArray, output_gradients: FloatArray) -> FloatArray:
    bias_gradient = np.ones(len(inputs), np.float32) @ output_gradients
    return np.vstack([inputs.T @ output_gradients, bias_gradient])


def orthogonalize_matrix(matrix: FloatArray) -> FloatArray:
    """Move all singular values towards 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    is_wide = matrix.shape[0] < matrix.shape[1]
    wide: FloatArray = (matrix if is_wide else matrix.T) / (np.linalg.norm(matrix) + np.float32(1e-12))
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = wide @ wide.T
        wide = linear * wide + (quintic * gram @ gram + cubic * gram) @ wide
    return wide if is_wide else wide.T


class Optimizer:
    """Updates `parameters` in place. The first `hidden_count` are hidden layers, whose last row is the bias."""

    def __init__(
        self,
        parameters: Sequence[FloatArray],
        *,
        hidden_count: int,
        step_count: int,
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        self._parameters = parameters
        self._hidden_count = hidden_count
        self._step_count = step_count
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._step = 0
        self._momenta = [np.zeros_like(parameter) for parameter in parameters]
        self._variances = [np.zeros_like(parameter) for parameter in parameters]

    def apply_gradients(self, gradients: Sequence[FloatArray]) -> None:
        self._step += 1
        decay = (1 - self._step / self._step_count) / _DECAY_FRACTION + _MIN_RATE_FACTOR
        rate = self._learning_rate * min(self._step / _WARM_UP_STEPS, 1.0, decay)
        states = zip(self._parameters, gradients, self._momenta, self._variances, strict=True)
        for index, (parameter, gradient, momentum, variance) in enumerate(states):
            momentum += (1 - _MOMENTUM) * (gradient - momentum)
            adam_rows = slice(None)
            if index < self._hidden_count:
                lookahead = _MOMENTUM * momentum[:-1] + (1 - _MOMENTUM) * gradient[:-1]
                parameter[:-1] *= 1 - rate * self._weight_decay
                parameter[:-1] -= rate * orthogonalize_matrix(lookahead)
                adam_rows = slice(-1, None)
            variance[adam_rows] += (1 - _VARIANCE_DECAY) * (np.square(gradient[adam_rows]) - variance[adam_rows])
            deviation = np.sqrt(variance[adam_rows] / (1 - _VARIANCE_DECAY**self._step)) + 1e-8
            parameter[adam_rows] -= _ADAM_RATE_FACTOR * rate * momentum[adam_rows] / deviation
