"""A detector's misses, false finds and confusions on the images that were held out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuinvariants.classify.classifier import Classifier, Prediction
from gpuinvariants.classify.validation import Validation, count_confusions
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.detect.learned import LearnedDetector, compute_object_logits
from gpuinvariants.learning.detector.candidates import ImageFeatures
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, FieldWindow
from gpuinvariants.learning.scoring import UNMATCHED
from gpuinvariants.types import FloatArray, IntArray


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutCandidates:
    """The candidates in the annotated interior of the held-out images."""

    features: FloatArray
    logits: FloatArray
    classes: IntArray
    object_counts: IntArray
    """The annotated objects of each class in that interior, whether or not they have a candidate."""
    area: float

    @classmethod
    def collect(cls, images: Sequence[tuple[FieldWindow, ImageFeatures]], class_count: int, margin: float) -> Self:
        features = []
        logits = []
        classes = []
        object_classes = []
        for image, described in images:
            is_object_scored = (image.classes > BACKGROUND_CLASS) & image.find_interior_circles(image.circles, margin)
            circles = described.candidate_circles
            is_scored = image.find_interior_circles(circles, margin) & image.find_annotated_circles(circles)
            is_matched = described.candidate_objects != UNMATCHED
            is_scored[is_matched] = is_object_scored[described.candidate_objects[is_matched]]
            rows = np.flatnonzero(is_scored)
            features.append(described.features[rows])
            logits.append(described.candidate_logits[rows])
            classes.append(described.classes[rows])
            object_classes.append(image.classes[is_object_scored])
        return cls(
            features=np.concatenate(features),
            logits=np.concatenate(logits),
            classes=np.concatenate(classes),
            object_counts=np.bincount(np.concatenate(object_classes), minlength=class_count + 1)[1:],
            area=sum(image.estimate_annotated_area(margin) for image, _ in images),
        )

    def predict(self, detector: LearnedDetector, classifier: Classifier) -> Prediction:
        uncertain_prediction = classifier.predict(self.features[detector.find_uncertain_candidates(self.logits)])
        return detector.decide_cascade(self.logits, uncertain_prediction, classifier.classes).prediction

    def find_balancing_logit(self, detector: LearnedDetector, classifier: Classifier) -> float:
        """Return the threshold at which the false finds equal the misses, or the detector's own if that does too."""
        logits = detector.combine_logits(self.logits, classifier.predict(self.features).decisions, classifier.classes)
        ranked_logits = np.concatenate([[np.inf], np.sort(compute_object_logits(logits))[::-1], [-np.inf] * 2])
        object_count = min(int(self.object_counts.sum()), len(logits) + 1)
        return float(np.clip(detector.min_logit, ranked_logits[object_count + 1], ranked_logits[object_count]))

    def count_errors(self, prediction: Prediction, class_names: Sequence[str], radius_ranges: FloatArray) -> Validation:
        is_found = prediction.label != BACKGROUND_LABEL
        is_object = is_found & (self.classes > BACKGROUND_CLASS)
        true_labels = np.array(class_names)[self.classes[is_object] - 1]
        confusion = count_confusions(class_names, true_labels, prediction.label[is_object])
        false_labels = prediction.label[is_found & ~is_object]
        return Validation(
            confusion=confusion,
            best_confusion=count_confusions(class_names, true_labels, prediction.best_label[is_object])[:, :-1],
            radius_ranges=radius_ranges,
            missed=self.object_counts - confusion.sum(axis=1),
            false_finds=count_confusions(class_names, np.full(len(false_labels), class_names[0]), false_labels)[0],
            field_area=self.area,
        )
