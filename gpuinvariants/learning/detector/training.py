"""The passes over the training images: one for each stage. Budgets bound their time and memory."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import to_host
from gpuinvariants.classify.classifier import Classifier
from gpuinvariants.classify.fitting import fit_with_hyperparameters
from gpuinvariants.classify.rejection import fit_precision_threshold
from gpuinvariants.classify.search import Hyperparameters
from gpuinvariants.classify.settings import Training
from gpuinvariants.classify.training import MIN_CLASS_SIZE, prepare_training_set
from gpuinvariants.classify.validation import Validation, compute_radius_ranges
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.descriptors.base import BatchFunction, Descriptor, TrainingData
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.detect.proposer import LEVEL_RADIUS_PX, Proposer
from gpuinvariants.detect.pyramid import PyramidSettings
from gpuinvariants.errors import InputError
from gpuinvariants.execution.library_threads import limit_library_threads
from gpuinvariants.execution.progress import create_progress_bar
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.learning.detector.candidates import ImageFeatures, ImagePatches, collect_patches, describe_candidates
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, FieldWindow, GrainImage, TrainingImage
from gpuinvariants.learning.detector.patches import Patches
from gpuinvariants.learning.detector.proposer import fit_proposer, sample_image
from gpuinvariants.learning.detector.refiner import ROUND_COUNT, FittedRefiners, fit_refiner
from gpuinvariants.learning.detector.sampling import choose_held_out_images, count_class_objects, sample_image_indices
from gpuinvariants.learning.detector.settings import collect_object_radii
from gpuinvariants.learning.detector.validation import HeldOutCandidates
from gpuinvariants.learning.extraction import BatchRunner
from gpuinvariants.types import Array, BoolArray, FloatArray, IntArray, StringArray

_SEED = 0

_MAX_PROPOSER_FIELDS = 48
_MAX_PROPOSER_GRAINS = 400
_MAX_OBJECT_PATCHES = 7000  # shared equally among the classes
_MAX_PROPOSAL_PATCHES = 7000
_MAX_PROPOSAL_PIXELS = 6e6  # of the levels' grids
_MAX_CLASSIFIER_FIELDS = 80
_MAX_CLASSIFIER_ROWS = 2000
_CLASSIFIER_ROWS_PER_CLASS = (60, 400)
_MIN_BACKGROUND_ROWS = 24
_MAX_COPIES_PER_OBJECT = 4
_BACKGROUND_SHARE_FACTOR = 3  # false candidates are concentrated in a few images

_DEFAULT_KERNEL_WIDTH = 0.3
_DEFAULT_COST = 3.0
_CLASSIFIER_WEIGHT = 2.0
_MIN_LOGIT = 2.2  # a probability of 0.9
_BALANCING_LOGIT_RANGE = (0.0, 3.0)
_DECISIVE_MARGIN = 3.0
_MAX_NOVELTY = 1.0
_NO_LIMIT = 1e30


class FittedDetector(NamedTuple):
    detector: LearnedDetector
    descriptor: Descriptor
    classifier: Classifier
    validation: Validation | None
    """None if no image could be held out."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DetectorTrainer:
    """Every class has an object in `fields` or `grains`. Random numbers do not depend on the thread count."""

    fields: Sequence[FieldWindow]
    grains: Sequence[GrainImage]
    class_names: Sequence[str]
    settings: PyramidSettings
    has_stacks: bool
    runner: BatchRunner

    @functools.cached_property
    def _images(self) -> list[TrainingImage]:
        return [*self.fields, *self.grains]

    @functools.cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(_SEED)

    @functools.cached_property
    def _is_held_out(self) -> BoolArray:
        return np.pad(choose_held_out_images(self.fields, len(self.class_names), self._rng), (0, len(self.grains)))

    @property
    def _min_background_count(self) -> int:
        """The examples of background that each field must supply."""
        return math.ceil(_MIN_BACKGROUND_ROWS / len(self.fields))

    def list_objects(self) -> tuple[FloatArray, StringArray]:
        """Return the radii and the labels of the training objects."""
        radii, classes = collect_object_radii(self._images)
        return radii, np.array(self.class_names)[classes - 1]

    def _count_objects(self, indices: Iterable[int]) -> IntArray:
        counts: IntArray = count_class_objects([self._images[index] for index in indices], len(self.class_names)).sum(0)
        return counts

    def _sample_training_indices(self, max_field_count: int, max_grain_count: int) -> list[int]:
        """Draw images that are not held out."""
        indices = []
        field_indices, grain_indices = np.split(np.arange(len(self._images)), [len(self.fields)])
        for pool, max_count in ((field_indices, max_field_count), (grain_indices, max_grain_count)):
            available = pool[~self._is_held_out[pool]]
            images = [self._images[index] for index in available]
            indices += available[sample_image_indices(images, len(self.class_names), max_count, self._rng)].tolist()
        return indices

    def _map_images[Result](
        self, task: Callable[[int, np.random.Generator], Result], indices: Sequence[int], description: str
    ) -> Iterator[Result]:
        runner = self.runner
        jobs = zip(indices, self._rng.spawn(len(indices)), strict=True)
        with (
            create_progress_bar(len(indices), "images", description, runner.progress) as progress_bar,
            closing(map_in_threads(lambda job: task(*job), jobs, runner.backend, runner.threads)) as results,
        ):
            for result in results:
                progress_bar.update()
                yield result

    def _fit_proposer(self) -> Proposer:
        image_samples = self._map_images(
            lambda index, rng: sample_image(self._images[index], self.settings, rng),
            self._sample_training_indices(_MAX_PROPOSER_FIELDS, _MAX_PROPOSER_GRAINS),
            "Learning proposals",
        )
        return fit_proposer((samples for levels in image_samples for samples in levels), self._rng)

    def _choose_proposal_images(self) -> BoolArray:
        """Return the images that the proposer searches: the held-out ones, and others up to the budget."""
        pixels_per_area = sum((LEVEL_RADIUS_PX / level) ** 2 for level in self.settings.levels)
        pixel_counts = np.array([field.extent.prod() * pixels_per_area for field in self.fields])
        order = np.argsort(~self._is_held_out[: len(self.fields)], kind="stable")
        is_searched = self._is_held_out.copy()
        is_searched[order[np.cumsum(pixel_counts[order]) < _MAX_PROPOSAL_PIXELS]] = True
        is_searched[order[: 2 * self._is_held_out.sum() + 1]] = True
        return is_searched

    def _fit_refiners(self, proposer: Proposer) -> tuple[FittedRefiners, list[FloatArray]]:
        """Also return each image's proposals."""
        indices = range(len(self._images))
        class_sizes = self._count_objects(indices)
        object_rates = np.minimum(_MAX_OBJECT_PATCHES / len(self.class_names) / np.maximum(class_sizes, 1), 1)
        is_searched = self._choose_proposal_images()

        def collect_image(index: int, rng: np.random.Generator) -> ImagePatches:
            return collect_patches(
                self._images[index],
                settings=self.settings,
                proposer=proposer if is_searched[index] else None,
                object_rates=object_rates,
                max_proposal_count=_MAX_PROPOSAL_PATCHES // int(is_searched.sum()),
                random_count=2 * self._min_background_count,
                rng=rng,
            )

        image_patches, proposals = zip(*self._map_images(collect_image, indices, "Collecting examples"), strict=True)
        is_held_out = np.repeat(self._is_held_out, [len(patches or ()) for patches in image_patches])
        patches = Patches.concatenate([patches for patches in image_patches if patches])
        del image_patches
        with create_progress_bar(ROUND_COUNT, "rounds", "Learning objects", self.runner.progress) as progress_bar:
            return fit_refiner(patches, is_held_out, class_sizes[1:], self._rng, progress_bar), list(proposals)

    def _fit_descriptor(self, descriptor: Descriptor) -> Descriptor:
        """Let the descriptor learn from the annotated circles, which are read only if it asks for them."""
        classes = np.concatenate([image.classes for image in self._images])
        counts = [len(image.classes) for image in self._images]
        image_indices = np.repeat(np.arange(len(counts)), counts)
        object_rows = np.concatenate([np.arange(count) for count in counts])
        objects = np.flatnonzero((classes > BACKGROUND_CLASS) & ~self._is_held_out[image_indices])
        backend = self.runner.backend

        def map_rows(rows: IntArray, function: BatchFunction) -> list[Array]:
            row_images = image_indices[objects[rows]]

            def process_image(index: int, _: np.random.Generator) -> list[Array]:
                volume = self._images[index].read_volume()
                particles = self._images[index].locate_objects(volume)[object_rows[objects[rows[row_images == index]]]]
                return to_host(*function(volume.to(backend), particles.map(backend.transfer_array)))

            outputs = zip(*self._map_images(process_image, np.unique(row_images).tolist(), "Learning"), strict=True)
            positions = np.argsort(np.argsort(row_images, kind="stable"))
            return [np.concatenate(arrays)[positions] for arrays in outputs]

        return descriptor.fit(TrainingData(classes[objects] - 1, map_rows, backend))[0]

    def _describe_images(
        self, descriptor: Descriptor, refiners: FittedRefiners, proposals: Sequence[FloatArray]
    ) -> dict[int, ImageFeatures]:
        held_out_indices = np.flatnonzero(self._is_held_out).tolist()
        indices = held_out_indices + self._sample_training_indices(_MAX_CLASSIFIER_FIELDS, _MAX_CLASSIFIER_ROWS)
        min_row_count, max_row_count = _CLASSIFIER_ROWS_PER_CLASS
        row_count = np.clip(_MAX_CLASSIFIER_ROWS / (len(self.class_names) + 1), min_row_count, max_row_count)
        class_sizes = np.maximum(self._count_objects(indices), 1)
        object_rates = np.minimum(class_sizes.clip(min_row_count, row_count) / class_sizes, _MAX_COPIES_PER_OBJECT)
        field_count = sum(index < len(self.fields) for index in indices)

        def describe_image(index: int, rng: np.random.Generator) -> ImageFeatures:
            return describe_candidates(
                self._images[index],
                proposals[index],
                settings=self.settings,
                refiner=refiners.intermediate if self._is_held_out[index] else refiners.final,
                descriptor=descriptor,
                backend=self.runner.backend,
                object_rates=object_rates,
                min_background_count=self._min_background_count,
                max_background_count=math.ceil(_BACKGROUND_SHARE_FACTOR * row_count / field_count),
                is_held_out=bool(self._is_held_out[index]),
                rng=rng,
            )

        return dict(zip(indices, self._map_images(describe_image, indices, "Describing"), strict=True))

    def _fit_classifier(
        self, images: Sequence[ImageFeatures], descriptor: Descriptor, training: Training
    ) -> Classifier | None:
        """Return None if the background or a class has too few rows."""
        features: FloatArray = np.concatenate([image.features[image.is_training_row] for image in images])
        classes = np.concatenate([image.classes[image.is_training_row] for image in images])
        if np.bincount(classes, minlength=len(self.class_names) + 1).min() < MIN_CLASS_SIZE:
            return None
        hyperparameters = Hyperparameters(training.width or _DEFAULT_KERNEL_WIDTH, training.cost or _DEFAULT_COST)
        labels = np.array([BACKGROUND_LABEL, *self.class_names])[classes]
        training_set = prepare_training_set(features, labels, None, descriptor.blocks(features.shape[1]))
        backend = self.runner.backend
        return fit_with_hyperparameters(training_set, training.method, hyperparameters, backend, open_set=False)

    def _validate_detector(
        self, fitted: FittedDetector, described: dict[int, ImageFeatures], training: Training
    ) -> FittedDetector:
        """Measure the errors on the held-out images, which also set the thresholds."""
        held_out_images = [(self.fields[index], item) for index, item in described.items() if self._is_held_out[index]]
        other_images = [item for index, item in described.items() if not self._is_held_out[index]]
        classifier = self._fit_classifier(other_images, fitted.descriptor, training) if held_out_images else None
        if classifier is None:
            if training.prefer == "precision":
                raise InputError("prefer (--prefer) 'precision' needs fields to hold out. Annotate more, or omit it.")
            return fitted
        candidates = HeldOutCandidates.collect(held_out_images, len(self.class_names), self.settings.max_radius)
        # The held-out images are few, so the threshold moves only half the way towards an unbiased count on them.
        balancing_logit = np.clip(candidates.find_balancing_logit(fitted.detector, classifier), *_BALANCING_LOGIT_RANGE)
        detector = replace(fitted.detector, min_logit=(_MIN_LOGIT + float(balancing_logit)) / 2)
        if training.prefer == "precision":
            prediction = candidates.predict(detector, classifier)
            is_found = prediction.label != BACKGROUND_LABEL
            is_correct = prediction.decisions.argmax(axis=1) + 1 == candidates.classes  # class 0 is the background
            min_certainty = fit_precision_threshold(
                prediction.certainty[is_found], is_correct[is_found], training.precision
            )
            detector = replace(detector, min_certainty=min_certainty)
        radii, labels = self.list_objects()
        radius_ranges = compute_radius_ranges(self.class_names, labels, radii)
        validation = candidates.count_errors(candidates.predict(detector, classifier), self.class_names, radius_ranges)
        return fitted._replace(detector=detector, validation=validation)

    def fit(self, descriptor: Descriptor, training: Training) -> FittedDetector:
        descriptor = self._fit_descriptor(descriptor)
        with limit_library_threads():
            proposer = self._fit_proposer()
            refiners, proposals = self._fit_refiners(proposer)
        described = self._describe_images(descriptor, refiners, proposals)
        classifier = self._fit_classifier(list(described.values()), descriptor, training)
        if classifier is None:
            raise InputError(
                "The annotated fields show too little background to learn from. "
                "Annotate fields that are several objects wide."
            )
        detector = LearnedDetector(
            settings=self.settings,
            proposer=proposer,
            refiner=refiners.final,
            is_for_stacks=self.has_stacks,
            decisive_margin=_DECISIVE_MARGIN,
            classifier_weight=_CLASSIFIER_WEIGHT,
            min_logit=_MIN_LOGIT,
            min_certainty=-_NO_LIMIT,
            max_novelty=_NO_LIMIT if training.prefer == "recall" else _MAX_NOVELTY,
        )
        return self._validate_detector(FittedDetector(detector, descriptor, classifier, None), described, training)
