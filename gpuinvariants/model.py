"""A model: a descriptor, the classifier trained on its features, and the images that it applies to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.classify.classifier import Classifier, Prediction
from gpuinvariants.classify.validation import Validation
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.particles import Particles
from gpuinvariants.types import MODES, FloatArray, ImageGrouping, Mode, RadiusRange
from gpuinvariants.volume import Volume


def check_volume_matches_training(volume: Volume, descriptor: Descriptor, in_pixels: bool) -> None:
    """Raise `InputError` unless `volume` has the unit, channels and layers that `descriptor` was fitted to."""
    if in_pixels and not volume.in_pixels:
        raise InputError(
            f"The model was trained in pixels, and {volume.name} is measured in micrometres. Give the model the pixel "
            "size of its training images with `gpuinvariants calibrate MODEL --pixel-size UM --out NEW` "
            "(calibrate_model). If both come from one microscope, adding pixels=True (--pixels) works too."
        )
    if not in_pixels and (volume.in_pixels or not volume.calibrated):
        raise InputError(
            f"The model was trained in micrometres, and {volume.name} has no voxel size or is read in pixels. "
            "Set voxel_size (--voxel-size Z,Y,X), and omit pixels (--pixels)."
        )
    properties = InputProperties.from_volume(volume)
    if descriptor.restrict_to_inputs(properties) != descriptor:
        colour = "colour" if volume.is_colour else "no colour"
        channel_count = len(volume.data) if volume.channel is None else 1
        raise InputError(
            f"{volume.name} lacks something that the model's training images had: it has {channel_count} channel(s), "
            f"{colour}, {volume.shape[0]} layer(s). Train a model on images like it."
        )


@dataclass(frozen=True, eq=False)
class Model:
    """A descriptor and the classifier trained on its features, as `train` and `load_model` return them.

    Parameters
    ----------
    descriptor : Descriptor
        The settings of the features.
    classifier : Classifier
        The classifier of those features.
    mode : {"transmitted", "confocal"}
        The mode of the training images.
    radius : tuple of float
        The minimum and maximum radius to detect, which cover the training grains.
    in_pixels : bool
        Whether lengths, including `radius`, are in pixels instead of micrometres.
    non_pollen : tuple of str, optional
        The classes that are counted separately from pollen.
    channel : int, optional
        The channel that was selected in training. It is the default wherever the model reads files.
    validation : Validation, optional
        How training's held-out objects were labelled, as counts. A model of format 1 has none.
    detector : LearnedDetector, optional
        Learned from annotated fields. It finds the objects, and labels them together with `classifier`, which then
        has the further class "background".
    ignored_classes : tuple of str, optional
        The classes that training treated as neither objects nor background.

    Examples
    --------
    >>> model = gi.load_model("demo/demo.model")
    >>> stack = gi.read("demo/grains/Corylus/grain_000.tif")
    >>> grains = gi.locate(stack, model.mode)
    >>> model.predict(model.describe(stack, grains)).best_label.tolist()
    ['Corylus']
    """

    descriptor: Descriptor
    classifier: Classifier
    mode: Mode
    radius: RadiusRange
    in_pixels: bool
    non_pollen: tuple[str, ...] = ()
    channel: int | None = None
    validation: Validation | None = None
    detector: LearnedDetector | None = None
    ignored_classes: tuple[str, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, sorted. A learned detector's background is not among them."""
        return tuple(name for name in self.classifier.classes if not self.detector or name != BACKGROUND_LABEL)

    def check_mode(self, mode: Mode | None) -> None:
        """Raise `InputError` if a mode contradicts the model's.

        Parameters
        ----------
        mode : {"transmitted", "confocal"} or None
            The requested mode. None is always accepted.
        """
        if mode is not None and validate_choice(mode, MODES, "mode (--mode)") != self.mode:
            raise InputError(
                f"The model is for --mode {self.mode}, not {mode}. Omit mode (--mode), or use a model that was "
                "trained for it."
            )

    def check_volume(self, volume: Volume) -> None:
        """Raise `InputError` if a volume lacks the unit, channels or layers of the training images.

        Parameters
        ----------
        volume : Volume
            Only its shape and calibration are read.
        """
        check_volume_matches_training(volume, self.descriptor, self.in_pixels)

    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        """Compute the features that `predict` takes.

        Parameters
        ----------
        volume : Volume
            The image, in the model's unit.
        particles : Particles
            Its n outlined particles, on the same backend.

        Returns
        -------
        array of shape (n, features)
            In float32, on the volume's backend. With a `detector`, the last columns are its logits.
        """
        self.check_volume(volume)
        if self.detector is None:
            return self.descriptor.describe(volume, particles)
        xp = volume.backend.xp
        logits = xp.zeros((0, len(self.classifier.classes)), np.float32)
        if len(particles):
            particles, logits = self.detector.refine_particles(volume, particles)
        return xp.concatenate([self.descriptor.describe(volume, particles), logits], axis=1)

    def compute_scores(self, features: FloatArray) -> tuple[FloatArray, ...]:
        """Run the part of `predict` that stays on the backend of `features`.

        Parameters
        ----------
        features : array of shape (n, features)
            The result of `describe`, on either backend.

        Returns
        -------
        tuple of arrays
            Each with a row for each particle.
        """
        if self.detector is None:
            return self.classifier.compute_scores(features)
        logit_count = len(self.classifier.classes)
        return *self.classifier.compute_scores(features[..., :-logit_count]), features[..., -logit_count:]

    def decide(self, scores: Sequence[FloatArray], detection_scores: FloatArray | None = None) -> Prediction:
        """Run the part of `predict` that follows on the host.

        Parameters
        ----------
        scores : sequence of numpy.ndarray
            The result of `compute_scores`.
        detection_scores : numpy.ndarray of shape (n,), optional
            As in `predict`.

        Returns
        -------
        Prediction
            With a `detector`, the label of what is no object is "background".
        """
        decisions, distances, *logits = scores
        prediction = self.classifier.decide(decisions, distances, detection_scores)
        if self.detector is None:
            return prediction
        return self.detector.decide(
            logits[0], prediction.decisions, prediction.novelty, self.classifier.classes
        ).prediction

    def predict(self, features: FloatArray, detection_scores: FloatArray | None = None) -> Prediction:
        """Classify particles by their features.

        Parameters
        ----------
        features : array of shape (n, features)
            The result of `describe`, on either backend.
        detection_scores : array of shape (n,), optional
            The `score` of detected particles. With it, less dirt is accepted, and the labels are those of `analyze`.

        Returns
        -------
        Prediction
            Host arrays with a row for each particle.
        """
        if self.detector is None:
            return self.classifier.predict(features, detection_scores)
        return self.decide(to_host(*self.compute_scores(features)))


def resolve_channel(model: Model | None, channel: int | None) -> int | None:
    """Return `channel`, or by default the channel that `model` was trained on."""
    return model.channel if model is not None and channel is None else channel


def resolve_image_grouping(model: Model | None, images_are: ImageGrouping | None) -> ImageGrouping | None:
    """Return `images_are`. For a model trained on annotated single images, each image is a field by default."""
    if images_are is None and model and model.detector and not model.detector.is_for_stacks:
        return "fields"
    return images_are
