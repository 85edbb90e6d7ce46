"""The stages on one volume for a model with a learned detector, which classifies circles before it outlines them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, override

import numpy as np

from gpuinvariants.backend import get_backend, to_host
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.segment.ellipses import fit_ellipses
from gpuinvariants.segment.registry import SEGMENTERS
from gpuinvariants.types import Array, FloatArray, IntArray, RadiusRange
from gpuinvariants.volume import Volume

_MAX_CENTROID_SHIFT = 0.35  # in radii

# The accepted radii, as factors of the limits of a range that overrides the model's.
_MIN_RADIUS_FACTOR = 0.9
_MAX_RADIUS_FACTOR = 1.2


@dataclass(frozen=True, eq=False)
class LearnedParticles(Particles):
    """Outlined particles whose `radius` is the detector's, which follows the annotations: half a box's mean side."""

    detected_radius: FloatArray = field(kw_only=True)

    @property
    @override
    def radius(self) -> FloatArray:
        return self.detected_radius

    @override
    def map(self, transform: Callable[[Array], Array]) -> Self:
        return replace(super().map(transform), detected_radius=transform(self.detected_radius))


class Search(NamedTuple):
    """What is looked for in a volume, whose corner lies at `tile_origin` (y, x) in its field."""

    model: Model
    detector: LearnedDetector
    radius: RadiusRange
    min_score: float
    tile_origin: tuple[float, float] = (0, 0)


class AcceptedCircles(NamedTuple):
    """On the host, by descending score."""

    circles: Particles
    prediction: Prediction
    candidate_rows: IntArray


def accept_candidates(
    search: Search, circles: Particles, logits: FloatArray, uncertain_scores: Sequence[FloatArray]
) -> AcceptedCircles:
    """Decide on the host. `uncertain_scores` are the classifier's, for the uncertain candidates."""
    classifier = search.model.classifier
    prediction, score = search.detector.decide_cascade(
        logits, classifier.decide(*uncertain_scores), classifier.classes, search.min_score
    )
    circles = replace(circles, score=score)
    is_accepted = score >= search.min_score
    if search.radius != search.model.radius:
        is_accepted &= circles.radius > _MIN_RADIUS_FACTOR * search.radius[0]
        is_accepted &= circles.radius < _MAX_RADIUS_FACTOR * search.radius[1]
    rows = np.argsort(-score, kind="stable")
    rows = rows[is_accepted[rows]]
    return AcceptedCircles(
        circles[rows], Prediction(**{name: array[rows] for name, array in vars(prediction).items()}), rows
    )


def find_accepted_circles(volume: Volume, search: Search, timer: StageTimer) -> AcceptedCircles:
    search.model.check_volume(volume)
    with timer.time_stage("detect"):
        circles, logits = search.detector.find_candidates(volume, search.tile_origin)
        logits, *circle_arrays = to_host(logits, *circles.arrays)
    with timer.time_stage("describe"):
        uncertain_rows = np.flatnonzero(search.detector.find_uncertain_candidates(logits))
        features = search.model.descriptor.describe(volume, circles[volume.backend.transfer_array(uncertain_rows)])
    with timer.time_stage("classify"):
        scores = search.model.classifier.compute_scores(features)
        return accept_candidates(search, Particles.from_arrays(circle_arrays), logits, to_host(*scores))


def outline_circles(volume: Volume, circles: Particles, segmenter: str) -> Particles:
    return SEGMENTERS.load(segmenter, "transmitted")(volume, fit_ellipses(volume, circles)) if len(circles) else circles


def combine_outlines(circles: Particles, outlines: Particles) -> LearnedParticles:
    """An outline that has left its circle has followed a neighbour's wall, so the circle replaces it."""
    xp = get_backend(circles.centres).xp
    shifts = xp.sqrt(((outlines.centres - circles.centres) ** 2).sum(axis=1))
    is_traced = (shifts < _MAX_CENTROID_SHIFT * circles.radius)[:, None]
    return LearnedParticles(
        xp.where(is_traced, outlines.centres, circles.centres),
        xp.where(is_traced, outlines.border, circles.radius[:, None]),
        circles.score,
        detected_radius=circles.radius,
    )


def run_learned_stages(
    volume: Volume, search: Search, segmenter: str, timer: StageTimer
) -> tuple[LearnedParticles, Prediction]:
    """Return the objects of a volume, on the host. Candidates that are background are left out."""
    volume = replace(volume, data=volume.backend.xp.ascontiguousarray(volume.data))  # each stage reads whole channels
    circles, prediction, _ = find_accepted_circles(volume, search, timer)
    with timer.time_stage("outline"):
        outlines = outline_circles(volume, circles.map(volume.backend.transfer_array), segmenter)
        return combine_outlines(circles, Particles.from_arrays(to_host(*outlines.arrays))), prediction
