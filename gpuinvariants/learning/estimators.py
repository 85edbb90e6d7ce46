"""The descriptors and the classifier as a scikit-learn transformer and estimator."""

import warnings
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gpuinvariants.backend import choose_backend
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.classify.scaling import fit_scaling, scale_features
from gpuinvariants.classify.settings import Method, Preference, Training
from gpuinvariants.classify.training import fit_classifier
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.registry import DEFAULT_KIND
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.io.images import Reading
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.learning.extraction import BatchRunner, extract_features, fit_descriptor, resolve_descriptor
from gpuinvariants.model import check_volume_matches_training
from gpuinvariants.types import Array, BackendChoice, BoolArray, FilePath, FloatArray, Mode, VoxelSize
from gpuinvariants.volume import Volume

type Image = Volume | Array | FilePath

_CLASS_NAME_DIGITS = 9


@document_shared_parameters
class Invariants(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer from images of one particle each to rows of features.

    An image is a path, a `Volume` or an array. An array is (y, x) or (z, y, x), or (y, x, RGB) unless `mode` is
    "confocal".

    Parameters
    ----------
    kind : str or Descriptor, default "misp"
        The name of a descriptor, or its settings.
    %(mode)s
    voxel_size : tuple of float, optional
        (z, y, x) in micrometres, in place of the images' own. If none has one, lengths are in pixels.
    channel : int, optional
        The channel in which particles are found, from 0.
    weighted : bool, default True
        Standardize and weight the features as `train` does, which suits any method that uses distances.
    %(backend)s

    Examples
    --------
    >>> y, x = np.mgrid[-24:24, -24:24]
    >>> discs = [200.0 - 100 * (np.hypot(y, x) < radius) for radius in (12, 14, 16)]
    >>> len(gi.Invariants().fit_transform(discs))
    3
    """

    def __init__(
        self,
        kind: str | Descriptor = DEFAULT_KIND,
        mode: Mode | None = None,
        voxel_size: VoxelSize | None = None,
        channel: int | None = None,
        weighted: bool = True,
        backend: BackendChoice = "auto",
    ) -> None:
        self.kind = kind
        self.mode = mode
        self.voxel_size = voxel_size
        self.channel = channel
        self.weighted = weighted
        self.backend = backend

    def _create_example(self, image: Image, index: int) -> Example:
        if isinstance(image, str | PathLike):
            return Example(Path(image))
        if not isinstance(image, Volume):
            is_rgb = self.mode != "confocal" and image.ndim == 3 and image.shape[2] == 3
            data = image.transpose(2, 0, 1)[:, None] if is_rgb else image
            image = Volume(data, rgb=is_rgb, name=f"Image {index}")
        return Example(Path(image.name), image=image.to("cpu"))

    def _create_dataset(self, images: Iterable[Image]) -> ParticleDataset:
        examples = [self._create_example(image, index) for index, image in enumerate(images)]
        return ParticleDataset(examples, Reading(self.voxel_size, channel=self.channel))

    def get_feature_names_out(self, input_features: None = None) -> Array:
        """Return the name of each feature, such as "spots_scale1_shell2_shape4".

        Parameters
        ----------
        input_features : None
            Exists for scikit-learn's interface. Images have no input features.

        Returns
        -------
        array of shape (features,)
            Strings, with dtype object.
        """
        check_is_fitted(self)
        return np.array(self.descriptor_.get_feature_names(self._feature_count), dtype=object)

    def _apply_scaling(self, features: FloatArray) -> FloatArray:
        return scale_features(features, *self.scaling_) if self.weighted else features

    def fit_transform(self, X: Iterable[Image], y: Array | None = None) -> FloatArray:
        """Run `fit` and `transform`, computing each image's features once.

        Parameters
        ----------
        X : iterable of path, Volume or array
            The n images.
        y : array of shape (n,), optional
            Their classes. The weights then favour the features that separate them.

        Returns
        -------
        numpy.ndarray of shape (n, features)
            In float32.
        """
        dataset = self._create_dataset(X)
        descriptor = resolve_descriptor(dataset, self.kind, self.mode, threads=None)
        class_indices = np.zeros(len(dataset.examples), int) if y is None else np.unique(y, return_inverse=True)[1]
        runner = BatchRunner(choose_backend(self.backend))
        self.descriptor_, features, _ = fit_descriptor(dataset, descriptor, class_indices, runner)
        self.in_pixels_ = dataset.headers[0].in_pixels
        self._feature_count = features.shape[1]
        self.scaling_ = fit_scaling(features, class_indices, self.descriptor_.blocks(features.shape[1]))
        return self._apply_scaling(features)

    def fit(self, X: Iterable[Image], y: Array | None = None) -> Self:
        """Fit the descriptor and the scaling.

        Parameters
        ----------
        X : iterable of path, Volume or array
            The n images.
        y : array of shape (n,), optional
            Their classes. The weights then favour the features that separate them.

        Returns
        -------
        Invariants
            This transformer.
        """
        self.fit_transform(X, y)
        return self

    def transform(self, X: Iterable[Image]) -> FloatArray:
        """Compute the features of images.

        Parameters
        ----------
        X : iterable of path, Volume or array
            The n images, with the unit, channels and layers of those given to `fit`.

        Returns
        -------
        numpy.ndarray of shape (n, features)
            In float32.
        """
        check_is_fitted(self)
        dataset = self._create_dataset(X)
        dataset.load_headers(allow_pixel_fallback=self.in_pixels_, threads=None)
        for header in dataset.distinct_headers:
            check_volume_matches_training(header, self.descriptor_, self.in_pixels_)
        features, _ = extract_features(dataset, self.descriptor_, BatchRunner(choose_backend(self.backend)))
        return self._apply_scaling(features)


@document_shared_parameters
class GrainClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """The classifier as a scikit-learn estimator. It does not standardize its features.

    `predict` always returns a class, as scikit-learn's scores require, and `accepts` reports rejection.

    Parameters
    ----------
    method : {"rbf", "linear", "intersection", "nearest"}, default "rbf"
        The SVM's kernel, or one nearest neighbour.
    width : float, optional
        The kernel's γ times the mean distance, as in `Training`.
    cost : float, optional
        The SVM's C. By default, cross-validation selects it.
    prefer : {"balanced", "precision", "recall"}, optional
        The rejection rule, as in `Training`.
    precision : float, optional
        The target of `prefer="precision"`, as in `Training`.
    %(backend)s

    Examples
    --------
    >>> classifier = gi.GrainClassifier().fit([[0, 0], [0, 1], [1, 0], [8, 8], [8, 9], [9, 8]], [0, 0, 0, 1, 1, 1])
    >>> classifier.predict([[0.5, 0.5], [8.5, 8.5]]).tolist()
    [0, 1]
    >>> classifier.accepts([[0.5, 0.5], [40, -40]]).tolist()
    [True, False]
    """

    def __init__(
        self,
        method: Method = "rbf",
        width: float | None = None,
        cost: float | None = None,
        prefer: Preference | None = None,
        precision: float | None = None,
        backend: BackendChoice = "auto",
    ) -> None:
        self.method = method
        self.width = width
        self.cost = cost
        self.prefer = prefer
        self.precision = precision
        self.backend = backend

    def fit(self, X: Array, y: Array, groups: Array | None = None) -> Self:
        """Train the classifier.

        Parameters
        ----------
        X : array of shape (n, features)
            Standardized features.
        y : array of shape (n,)
            The classes.
        groups : array of shape (n,), optional
            Each grain's slide or sample. The hyperparameter search keeps a group in one fold.

        Returns
        -------
        GrainClassifier
            This estimator.
        """
        X, y = validate_data(self, X, y, dtype=np.float32, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_: Array
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        width = self.width
        cost = self.cost
        if self.method == "nearest" and (width, cost) != (None, None):  # a grid search passes them to every method
            warnings.warn(f"width ({width}) and cost ({cost}) have no effect with method 'nearest'.", stacklevel=2)
            width = cost = None
        settings = Training(self.method, width, cost, self.prefer, self.precision)
        # Zero-padded indices sort in the order of `classes_`, whatever the type of `y` is.
        labels = np.strings.zfill(class_indices.astype(str), _CLASS_NAME_DIGITS)
        self.classifier_ = fit_classifier(X, labels, groups, settings=settings, backend=self.backend)
        return self

    def _compute_prediction(self, X: Array) -> Prediction:
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float32, reset=False)
        return self.classifier_.predict(choose_backend(self.backend).transfer_array(features))

    def decision_function(self, X: Array) -> FloatArray:
        """Compute the decision values.

        Parameters
        ----------
        X : array of shape (n, features)
            Standardized features.

        Returns
        -------
        numpy.ndarray of shape (n, classes)
            In the order of `classes_`. With two classes it has the shape (n,), and is positive for the second.
        """
        decisions = self._compute_prediction(X).decisions.astype(float)
        return decisions[:, 1] if len(self.classes_) == 2 else decisions

    def predict(self, X: Array) -> Array:
        """Classify without rejection.

        Parameters
        ----------
        X : array of shape (n, features)
            Standardized features.

        Returns
        -------
        numpy.ndarray of shape (n,)
            The class with the largest decision value.
        """
        best_class = self._compute_prediction(X).decisions.argmax(axis=1)
        predicted_classes: Array = self.classes_[best_class]
        return predicted_classes

    def accepts(self, X: Array) -> BoolArray:
        """Report which predictions pass the rejection rule.

        Parameters
        ----------
        X : array of shape (n, features)
            Standardized features.

        Returns
        -------
        numpy.ndarray of bool, shape (n,)
            False for a particle that a model would label "unknown".
        """
        prediction = self._compute_prediction(X)
        is_accepted: BoolArray = prediction.label == prediction.best_label
        return is_accepted
