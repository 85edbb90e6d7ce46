"""A detector that is learned from annotated fields: proposals, two rounds of refinement, and the final decision."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.classify.classifier import UNKNOWN, Prediction, compute_certainty
from gpuinvariants.defaults import BACKGROUND_LABEL, DEFAULT_MIN_SCORE
from gpuinvariants.detect.focus import find_sharpest_layer_indices
from gpuinvariants.detect.proposer import Proposer
from gpuinvariants.detect.pyramid import PATCH_RADIUS_PX, PATCH_SIZE, ContrastPyramid, PyramidSettings
from gpuinvariants.detect.refiner import Refiner
from gpuinvariants.particles import Particles
from gpuinvariants.sampling.patches import get_spacing_array
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.types import BoolArray, FloatArray, IntArray
from gpuinvariants.volume import Volume, make_float32_array

type RowSelector = Callable[[IntArray, IntArray], IntArray]
"""Takes a padded list of indices and its valid length, and returns the indices to continue with."""


class _Round(NamedTuple):
    min_logit: float
    """Of any class against the background."""
    min_distance: float
    """Between two centres, in units of the geometric mean of their radii."""


_FIRST_ROUND = _Round(min_logit=-3.9, min_distance=0.3)
_SECOND_ROUND = _Round(min_logit=-1.5, min_distance=0.9)


class Candidates(NamedTuple):
    """Circles that the descriptor has yet to confirm, and their (n, 1 + classes) logits with the background first."""

    circles: Particles
    logits: FloatArray


def select_valid_rows(indices: IntArray, valid_count: IntArray) -> IntArray:
    """A `RowSelector` that synchronizes a CUDA stream."""
    return indices[: int(valid_count)]


def compute_object_logits(logits: FloatArray) -> FloatArray:
    """Return the (n,) log odds of any class against the background."""
    xp = get_backend(logits).xp
    margins = logits[:, 1:] - logits[:, :1]
    max_margins = margins.max(axis=1)
    object_logits: FloatArray = max_margins + xp.log(xp.exp(margins - max_margins[:, None]).sum(axis=1))
    return object_logits


def _select_distinct_rows(circles: FloatArray, logits: FloatArray, limits: _Round, select: RowSelector) -> IntArray:
    """Select the likely objects that no likelier one overlaps in the xy projection, by descending likelihood."""
    backend = get_backend(circles)
    overlap = limits.min_distance / 2
    # With z = overlap × radius, the test against the sum of two radii becomes one against their geometric mean.
    centres = backend.xp.concatenate([overlap * circles[:, 3:], circles[:, 1:3]], axis=1)
    priority = compute_object_logits(logits) - np.float32(limits.min_logit)
    return select(*backend.ops.suppress_overlaps(centres, circles[:, 3], priority, overlap))


def convert_circles(volume: Volume, circles: FloatArray, layers: FloatArray) -> Particles:
    """Return a pyramid's circles as particles in the volume's `layers` (n,)."""
    spacing = get_spacing_array(volume)
    centres = [layers[:, None] * spacing[0], circles[:, 1:3] - spacing[1:] / 2]
    return Particles.from_circles(volume.backend.xp.concatenate(centres, axis=1), circles[:, 3])


def find_circle_layers(volume: Volume, circles: FloatArray) -> FloatArray:
    """Return the (n,) index of the volume's layer in which each circle is sharpest."""
    layers = volume.backend.xp.zeros(len(circles), np.float32)
    if volume.is_planar or not len(circles):
        return layers
    return find_sharpest_layer_indices(volume, convert_circles(volume, circles, layers)).astype(np.float32)


def refine_proposals(
    volume: Volume,
    pyramid: ContrastPyramid,
    proposals: FloatArray,
    refiner: Refiner,
    select: RowSelector = select_valid_rows,
) -> Candidates:
    """Refine the proposals twice, the second time in their sharpest layers, and suppress the duplicates."""
    xp = volume.backend.xp
    circles, logits = refiner.refine_circles(pyramid, proposals, with_mirror_image=False)
    circles = circles[_select_distinct_rows(circles, logits, _FIRST_ROUND, select)]
    layers = find_circle_layers(volume, circles)
    circles = xp.concatenate([pyramid.find_nearest_layers(layers)[:, None], circles[:, 1:]], axis=1)
    circles, logits = refiner.refine_circles(pyramid, circles, with_mirror_image=True)
    rows = _select_distinct_rows(circles, logits, _SECOND_ROUND, select)
    return Candidates(convert_circles(volume, circles[rows], layers[rows]), logits[rows])


def compute_box_circles(particles: Particles) -> tuple[FloatArray, FloatArray]:
    """Return the centres (n, 3) and radii (n,) that annotations of the outlines' bounding boxes would have."""
    xp = get_backend(particles.border).xp
    points = get_border_points(particles.border)
    lower = points.min(axis=2)
    upper = points.max(axis=2)
    centres = xp.concatenate([particles.centres[:, :1], particles.centres[:, 1:] + (lower + upper) / 2], axis=1)
    sides = upper - lower
    return centres, xp.sqrt(sides[:, 0] * sides[:, 1]) / 2


class Decision(NamedTuple):
    prediction: Prediction
    score: FloatArray
    """(n,) from 0 to 1. The detector's threshold maps to `DEFAULT_MIN_SCORE`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LearnedDetector:
    """Finds the objects of a model's classes, and tells them from the background together with its classifier."""

    settings: PyramidSettings
    proposer: Proposer
    refiner: Refiner
    is_for_stacks: bool
    """Whether any annotated field had several layers."""
    decisive_margin: float
    """The lead of one logit over all others from which a candidate is not described, which saves most of the time."""
    classifier_weight: float
    """The factor with which the classifier's decision values are added to the refiner's logits."""
    min_logit: float
    """The combined log odds against the background from which a candidate is an object."""
    min_certainty: float
    max_novelty: float
    """An object beyond either of these two limits is labelled unknown."""

    def find_candidates(
        self, volume: Volume, tile_origin: tuple[float, float] = (0, 0), select: RowSelector = select_valid_rows
    ) -> Candidates:
        """Search a whole volume. With a `select` that does not synchronize, this can be part of a CUDA graph."""
        pyramid = self.settings.build_pyramid(volume)
        circles, indices, count = self.proposer.propose_circles(pyramid, self.settings.levels, tile_origin)
        return refine_proposals(volume, pyramid, circles[select(indices, count)], self.refiner, select)

    def refine_particles(self, volume: Volume, particles: Particles) -> Candidates:
        """Return a candidate for each of at least one particle. The volume may be a batch of crops."""
        backend = volume.backend
        xp = backend.xp
        centres, radii = compute_box_circles(particles)
        pyramid = ContrastPyramid.from_contrast(self.settings.cut_particle_patches(volume, centres, radii), 1.0)
        patch_circle = backend.get_constant(make_float32_array, PATCH_SIZE / 2, PATCH_SIZE / 2, PATCH_RADIUS_PX)
        layers = xp.arange(len(particles), dtype=np.float32)[:, None]
        circles = xp.concatenate([layers, xp.broadcast_to(patch_circle, (len(particles), 3))], axis=1)
        pixel_sizes = radii / np.float32(PATCH_RADIUS_PX)
        for with_mirror_image in (False, True):
            circles, logits = self.refiner.refine_circles(
                pyramid, circles, with_mirror_image=with_mirror_image, unit_lengths=pixel_sizes
            )
        shifts = (circles[:, 1:3] - patch_circle[:2]) * pixel_sizes[:, None]
        centres = xp.concatenate([centres[:, :1], centres[:, 1:] + shifts], axis=1)
        return Candidates(Particles.from_circles(centres, circles[:, 3] * pixel_sizes), logits)

    def _compute_margins(self, logits: FloatArray) -> FloatArray:
        """Return each logit minus its row's largest, with the background's raised by the threshold."""
        shifted_logits = np.column_stack([logits[:, 0] + np.float32(self.min_logit), logits[:, 1:]])
        margins: FloatArray = shifted_logits - shifted_logits.max(axis=1, keepdims=True)
        return margins

    def find_uncertain_candidates(self, logits: FloatArray) -> BoolArray:
        """Return which of the host `logits` need the classifier. The refiner alone decides the others."""
        return np.asarray((self._compute_margins(logits) > -self.decisive_margin).sum(axis=1) > 1)

    def combine_logits(self, logits: FloatArray, decisions: FloatArray, classes: tuple[str, ...]) -> FloatArray:
        """Add the classifier's `decisions` for its `classes`. For a certain candidate it is taken to agree."""
        columns = np.argsort(np.array(classes) != BACKGROUND_LABEL, kind="stable")
        agreeing_decisions = np.where(self._compute_margins(logits) == 0, np.float32(1), np.float32(-1))
        is_uncertain = self.find_uncertain_candidates(logits)[:, None]
        return logits + np.float32(self.classifier_weight) * np.where(
            is_uncertain, decisions[:, columns], agreeing_decisions
        )

    def decide(
        self,
        logits: FloatArray,
        decisions: FloatArray,
        novelty: FloatArray,
        classes: tuple[str, ...],
        min_score: float = DEFAULT_MIN_SCORE,
    ) -> Decision:
        """Label candidates on the host. In the result, the decision value of a probability p is 2p - 1."""
        logits = self.combine_logits(logits, decisions, classes)
        probabilities = np.exp(logits - logits.max(axis=1, keepdims=True))
        decisions = 2 * probabilities / probabilities.sum(axis=1, keepdims=True) - 1
        score_offset = math.log(DEFAULT_MIN_SCORE / (1 - DEFAULT_MIN_SCORE)) - self.min_logit
        score = (1 + np.tanh((compute_object_logits(logits) + np.float32(score_offset)) / 2)) / 2

        best_label = np.array([name for name in classes if name != BACKGROUND_LABEL])[logits[:, 1:].argmax(axis=1)]
        certainty = compute_certainty(decisions)
        is_named = (certainty > self.min_certainty) & (novelty <= self.max_novelty)
        prediction = Prediction(
            label=np.where(score >= min_score, np.where(is_named, best_label, UNKNOWN), BACKGROUND_LABEL),
            best_label=best_label,
            decision=decisions[:, 1:].max(axis=1),
            certainty=certainty,
            novelty=novelty,
            decisions=decisions[:, 1:],
        )
        return Decision(prediction, score)

    def decide_cascade(
        self,
        logits: FloatArray,
        uncertain_prediction: Prediction,
        classes: tuple[str, ...],
        min_score: float = DEFAULT_MIN_SCORE,
    ) -> Decision:
        """As `decide`, with the classifier's answer for the uncertain candidates only. The others have novelty 0."""
        is_uncertain = self.find_uncertain_candidates(logits)
        decisions = np.zeros_like(logits)
        decisions[is_uncertain] = uncertain_prediction.decisions
        novelty = np.zeros(len(logits), np.float32)
        novelty[is_uncertain] = uncertain_prediction.novelty
        return self.decide(logits, decisions, novelty, classes, min_score)
