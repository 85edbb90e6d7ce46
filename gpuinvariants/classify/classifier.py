"""A trained classifier: plain arrays, and the rule that labels or rejects a particle."""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, DeviceCacheMixin, get_backend, to_host
from gpuinvariants.classify.gram import EUCLIDEAN_METHODS, compute_distances, compute_kernel, compute_squared_norms
from gpuinvariants.classify.open_set import OpenSetTest
from gpuinvariants.classify.scaling import Scaling, scale_features
from gpuinvariants.classify.settings import Method
from gpuinvariants.errors import InputError
from gpuinvariants.types import FloatArray, IntArray, StringArray

UNKNOWN = "unknown"
"""The label of a rejected particle."""

_PREDICTION_BATCH_SIZE = 4096
_MIN_DISTANCE_SUM = np.float32(1e-30)
# A detection score below its class's typical one lengthens the distance to the class, and a higher one shortens it.
_MAX_TYPICAL_SCORE = 0.9  # a lone, clean training grain scores higher than one among neighbours
_SCORE_TOLERANCE = 0.06
_MIN_SCORE_DEFICIT = -0.1
_LOG_LENGTH_PER_SCORE_DEFICIT = 1.5


@dataclass(frozen=True, eq=False)
class Prediction:
    """The classification of n particles, as host arrays.

    Parameters
    ----------
    label : array of str, shape (n,)
        The class, or "unknown" for a rejected particle.
    best_label : array of str, shape (n,)
        The class with the largest decision value, whether or not the particle is rejected.
    decision : array of shape (n,)
        The decision value of `best_label`: 1 is a clear member, and 0 is the class boundary.
    certainty : array of shape (n,)
        Positive if exactly one class claims the particle. The magnitude is the distance from the nearest boundary.
    novelty : array of shape (n,)
        How unlike the training grains of `best_label` the particle is, where 1 is the largest that is accepted.
    decisions : array of shape (n, classes)
        The decision value of each class, in the order of the classifier's `classes`.

    Examples
    --------
    >>> from pathlib import Path
    >>> files = sorted(Path("demo/grains/Corylus").iterdir())[:2]
    >>> prediction, _, _ = gi.classify_files("demo/demo.model", files)
    >>> prediction.best_label.tolist()
    ['Corylus', 'Corylus']
    """

    label: StringArray
    best_label: StringArray
    decision: FloatArray
    certainty: FloatArray
    novelty: FloatArray
    decisions: FloatArray


def compute_certainty(decisions: FloatArray) -> FloatArray:
    """Return the minimum of the largest decision value and the negated second largest (thesis 10.4.3)."""
    ranked = np.sort(decisions, axis=1)
    certainty: FloatArray = np.minimum(ranked[:, -1], -ranked[:, -2])
    return certainty


def compute_neighbour_decisions(class_distances: FloatArray) -> FloatArray:
    """Return decision values for one nearest neighbour: positive for the nearest class only, and 1 at distance 0."""
    ranked = np.sort(class_distances, axis=1)
    nearest = ranked[:, :1]
    second_nearest = ranked[:, 1:2]
    other_class_distances = np.where(class_distances == nearest, second_nearest, nearest)
    distance_sums = other_class_distances + class_distances + _MIN_DISTANCE_SUM
    decisions: FloatArray = (other_class_distances - class_distances) / distance_sums
    return decisions


class _BackendArrays(NamedTuple):
    """A classifier's arrays on one backend."""

    scaling: Scaling
    vectors: FloatArray
    vector_norms: FloatArray
    starts: IntArray
    coefficients: FloatArray
    intercepts: FloatArray
    projection: FloatArray | None


@dataclass(frozen=True, eq=False)
class Classifier(DeviceCacheMixin):
    """A trained classifier, as `fit_classifier` returns it. Prediction needs neither cuML nor scikit-learn.

    Parameters
    ----------
    classes : tuple of str
        The class names, sorted.
    method : {"rbf", "linear", "intersection", "nearest"}
        The SVM's kernel, or one nearest neighbour.
    gamma : float
        The factor of the distance in the kernel.
    threshold : float
        A particle is accepted only if its certainty is larger.
    starts : tuple of int
        Class k has the rows `vectors[starts[k] : starts[k + 1]]`.
    centre : array of shape (features,)
        Subtracted from the features.
    scale : array of shape (features,)
        The factors of the centred features.
    limit : array of shape (features,)
        The magnitude to which the scaled features are clipped.
    vectors : array of shape (vectors, features)
        The scaled support vectors and a sample of the other training grains, sorted by class.
    coefficients : array of shape (vectors, classes)
        The dual coefficients of each one-vs-rest SVM.
    intercepts : array of shape (classes,)
        The intercept of each SVM.
    reach : array of shape (classes,)
        The distance from a class's nearest vector beyond which a particle is rejected as novel.
    open_set_test : OpenSetTest, optional
        Rejects grains of classes that were not in the training set. It needs three classes to be calibrated.
    typical_scores : array of shape (classes,), optional
        The median detection score of each class's training grains. A particle that scores lower gets less reach.

    Examples
    --------
    >>> features = np.array([[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]], np.float32)
    >>> classifier = gi.fit_classifier(features, ["a", "a", "a", "b", "b", "b"])
    >>> classifier.predict(np.array([[0.5, 0.5], [40, -40]])).label.tolist()
    ['a', 'unknown']
    """

    classes: tuple[str, ...]
    method: Method
    gamma: float
    threshold: float
    starts: tuple[int, ...]
    centre: FloatArray
    scale: FloatArray
    limit: FloatArray
    vectors: FloatArray
    coefficients: FloatArray
    intercepts: FloatArray
    reach: FloatArray
    open_set_test: OpenSetTest | None = None
    typical_scores: FloatArray | None = None

    def __post_init__(self) -> None:
        starts = self.starts  # a kernel indexes with them
        is_ascending = all(start < stop for start, stop in itertools.pairwise(starts))
        if (
            len(starts) != len(self.classes) + 1
            or not is_ascending
            or (starts[0], starts[-1]) != (0, len(self.vectors))
        ):
            raise InputError(
                f"starts must ascend from 0 to {len(self.vectors)}, with one step for each class: {starts}."
            )

    def _transfer_arrays(self, backend: Backend) -> _BackendArrays:
        transfer = backend.transfer_array_blocking
        return _BackendArrays(
            scaling=Scaling(transfer(self.centre), transfer(self.scale), transfer(self.limit)),
            vectors=transfer(self.vectors),
            vector_norms=transfer(compute_squared_norms(self.vectors)),
            starts=transfer(np.array(self.starts, np.int32)),
            coefficients=transfer(self.coefficients),
            intercepts=transfer(self.intercepts),
            projection=transfer(self.open_set_test.projection) if self.open_set_test else None,
        )

    def compute_scores(self, features: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Run the part of `predict` that stays on the backend of `features`.

        Parameters
        ----------
        features : array of shape (n, features)
            On either backend.

        Returns
        -------
        decisions : array of shape (n, classes)
            The SVMs' decision values.
        distances : array of shape (n, classes + dimensions)
            The distance to each class's nearest vector, followed by the coordinates of any `open_set_test`.
        """
        if features.ndim != 2 or features.shape[1] != len(self.centre):
            raise InputError(
                f"features must have the shape (n, {len(self.centre)}), not {features.shape}. "
                "Compute them with the descriptor that the classifier was trained on."
            )
        backend = get_backend(features)
        arrays = self.get_cached(backend, lambda: self._transfer_arrays(backend))
        scaled = scale_features(features.astype(np.float32, copy=False), *arrays.scaling)
        distances = compute_distances(scaled, arrays.vectors, self.method, arrays.vector_norms)
        decisions = compute_kernel(distances, self.method, self.gamma) @ arrays.coefficients + arrays.intercepts
        class_distances = backend.ops.find_segment_minima(distances, arrays.starts)
        if arrays.projection is None:
            return decisions, class_distances
        return decisions, backend.xp.concatenate([class_distances, scaled @ arrays.projection], axis=1)

    def _compute_score_factors(self, detection_scores: FloatArray | None, best_class: IntArray) -> FloatArray | float:
        if detection_scores is None or self.typical_scores is None:
            return 1.0
        typical_scores = np.minimum(self.typical_scores[best_class], _MAX_TYPICAL_SCORE)
        deficits = np.nan_to_num(typical_scores - _SCORE_TOLERANCE - detection_scores)
        exponent = _LOG_LENGTH_PER_SCORE_DEFICIT * (2 if self.method in EUCLIDEAN_METHODS else 1)
        factors: FloatArray = np.exp(exponent * np.maximum(deficits, _MIN_SCORE_DEFICIT), dtype=np.float32)
        return factors

    def decide(
        self, decisions: FloatArray, distances: FloatArray, detection_scores: FloatArray | None = None
    ) -> Prediction:
        """Run the part of `predict` that follows on the host.

        Parameters
        ----------
        decisions : numpy.ndarray of shape (n, classes)
            The SVMs' decision values.
        distances : numpy.ndarray of shape (n, classes + dimensions)
            The second result of `compute_scores`.
        detection_scores : numpy.ndarray of shape (n,), optional
            The particles' scores, with NaN for one that no detector found.

        Returns
        -------
        Prediction
            A particle is rejected unless its certainty exceeds `threshold` and its novelty is at most 1.
        """
        class_distances, coordinates = np.hsplit(distances, [len(self.classes)])
        if self.method == "nearest":
            decisions = compute_neighbour_decisions(class_distances)
        rows = np.arange(len(decisions))
        best_class = decisions.argmax(axis=1)
        best_label = np.array(self.classes)[best_class]
        certainty = compute_certainty(decisions)
        neighbour_distances = class_distances[rows, best_class]
        novelty = neighbour_distances / self.reach[best_class]
        novelty *= self._compute_score_factors(detection_scores, best_class)
        if test := self.open_set_test:
            statistics = test.compute_statistics(coordinates, neighbour_distances, best_class)
            novelty = np.maximum(novelty, test.compute_novelty(statistics))
        is_accepted = (certainty > self.threshold) & (novelty <= 1)
        return Prediction(
            label=np.where(is_accepted, best_label, UNKNOWN),
            best_label=best_label,
            decision=decisions[rows, best_class],
            certainty=certainty,
            novelty=novelty,
            decisions=decisions,
        )

    def predict(self, features: FloatArray, detection_scores: FloatArray | None = None) -> Prediction:
        """Classify particles by their features.

        Parameters
        ----------
        features : array of shape (n, features)
            On either backend, which is then used for the computation.
        detection_scores : array of shape (n,), optional
            The `score` of detected particles, on either backend. With it, less dirt is accepted.

        Returns
        -------
        Prediction
            Host arrays with a row for each particle.
        """
        # Empty input also gives one batch, so that the results have their shapes.
        batch_starts = range(0, max(len(features), 1), _PREDICTION_BATCH_SIZE)
        batches = (features[start : start + _PREDICTION_BATCH_SIZE] for start in batch_starts)
        batch_scores = [to_host(*self.compute_scores(batch)) for batch in batches]
        decisions, distances = map(np.concatenate, zip(*batch_scores, strict=True))
        if detection_scores is not None:
            (detection_scores,) = to_host(detection_scores)
            if detection_scores.shape != (len(features),):
                raise InputError(
                    f"detection_scores must have the shape ({len(features)},), not {detection_scores.shape}."
                )
        return self.decide(decisions, distances, detection_scores)
