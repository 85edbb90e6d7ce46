"""The examples that each training image yields for the second stage and for the classifier."""

from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.detect.learned import convert_circles, refine_proposals
from gpuinvariants.detect.proposer import Proposer
from gpuinvariants.detect.pyramid import PyramidSettings
from gpuinvariants.detect.refiner import Refiner
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, FieldWindow, LoadedImage, TrainingImage
from gpuinvariants.learning.detector.patches import Patches, cut_training_patches, find_nearest_objects
from gpuinvariants.learning.scoring import UNMATCHED, match_circles
from gpuinvariants.particles import Particles
from gpuinvariants.types import BoolArray, FloatArray, IntArray

_MIN_PROPOSAL_DISTANCE = 0.3  # in an object's radii; the jitter of its annotation covers what is closer
_MIN_RANDOM_CIRCLE_DISTANCE = 1.0
_RANDOM_CIRCLE_COUNT = 32
_COPY_SHIFT_JITTER = 0.05  # in radii
_COPY_SCALE_JITTER = 0.04


def _draw_background_circles(
    image: TrainingImage, loaded: LoadedImage, settings: PyramidSettings, rng: np.random.Generator
) -> FloatArray:
    """Return random circles off the objects, so that a clean slide has examples of its background too."""
    layers = rng.integers(loaded.pyramid.layer_count, size=_RANDOM_CIRCLE_COUNT)
    centres = rng.random((_RANDOM_CIRCLE_COUNT, 2)) * loaded.pyramid.extent
    circles = np.column_stack([layers, centres, rng.choice(settings.levels, _RANDOM_CIRCLE_COUNT)]).astype(np.float32)
    _, distances = find_nearest_objects(circles, loaded.circles)
    return circles[image.find_annotated_circles(circles) & (distances.min(axis=1) > _MIN_RANDOM_CIRCLE_DISTANCE)]


def _draw_object_rows(classes: IntArray, rates: FloatArray, rng: np.random.Generator) -> IntArray:
    """Repeat each object's row `rates[class]` times on average. Ignored objects are dropped."""
    object_rates = np.where(classes >= BACKGROUND_CLASS, rates[classes], 0)
    return np.repeat(np.arange(len(classes)), (object_rates + rng.random(len(classes))).astype(int))


class ImagePatches(NamedTuple):
    patches: Patches | None
    proposals: FloatArray


def collect_patches(
    image: TrainingImage,
    *,
    settings: PyramidSettings,
    proposer: Proposer | None,
    object_rates: FloatArray,
    max_proposal_count: int,
    random_count: int,
    rng: np.random.Generator,
) -> ImagePatches:
    """Cut patches on annotations and on proposals. Without a `proposer`, the annotations stand in for the proposals."""
    loaded = image.load(settings)
    proposals = loaded.circles
    if proposer:
        circles, indices, count = proposer.propose_circles(loaded.pyramid, settings.levels)
        proposals = circles[indices[:count]]
    _, distances = find_nearest_objects(proposals, loaded.circles)
    is_eligible = image.find_annotated_circles(proposals) & (distances.min(axis=1) > _MIN_PROPOSAL_DISTANCE)
    object_rows = _draw_object_rows(image.classes, object_rates, rng)
    circles = np.vstack(
        [
            loaded.circles[object_rows],
            rng.permutation(proposals[is_eligible])[:max_proposal_count],
            _draw_background_circles(image, loaded, settings, rng)[:random_count],
        ]
    )
    classes = np.pad(image.classes[object_rows], (0, len(circles) - len(object_rows)))
    return ImagePatches(
        cut_training_patches(loaded, image.classes, circles, classes) if len(circles) else None, proposals
    )


class ImageFeatures(NamedTuple):
    """The described circles of an image. The candidates come first."""

    features: FloatArray
    classes: IntArray
    is_training_row: BoolArray
    candidate_circles: FloatArray
    candidate_logits: FloatArray
    candidate_objects: IntArray
    """The index of each candidate's annotation, or `UNMATCHED`."""


def _jitter_particles(particles: Particles, rng: np.random.Generator) -> Particles:
    shifts = _COPY_SHIFT_JITTER * rng.standard_normal(particles.centres.shape) * particles.radius[:, None] * [0, 1, 1]
    factors = np.exp(_COPY_SCALE_JITTER * rng.standard_normal(len(particles)))
    return Particles.from_circles(particles.centres + shifts, particles.radius * factors)


def describe_candidates(
    image: TrainingImage,
    proposals: FloatArray,
    *,
    settings: PyramidSettings,
    refiner: Refiner,
    descriptor: Descriptor,
    backend: Backend,
    object_rates: FloatArray,
    min_background_count: int,
    max_background_count: int,
    is_held_out: bool,
    rng: np.random.Generator,
) -> ImageFeatures:
    """Describe a sample of the objects and of the false candidates, and in a held-out image every candidate.

    An object is described by its candidate, as in inference. Jittered annotations supply any further copies.
    """
    loaded = image.load(settings)
    volume = loaded.volume
    proposals = proposals if isinstance(image, FieldWindow) else proposals[:0]
    candidates, logits = refine_proposals(volume, loaded.pyramid, proposals, refiner)
    circles = np.column_stack([candidates.centres + np.array(volume.spacing) / 2, candidates.radius])
    objects = match_circles(circles[:, 1:3], circles[:, 3], image.circles[:, 1:3], image.circles[:, 3])

    object_rows = _draw_object_rows(image.classes, object_rates, rng)
    is_false = (objects == UNMATCHED) & image.find_annotated_circles(circles)
    is_training = np.isin(objects, object_rows) | (is_false & (np.cumsum(is_false) <= max_background_count))
    is_first_copy = np.diff(object_rows, prepend=-1) > 0
    copy_rows = object_rows[~(is_first_copy & np.isin(object_rows, objects))]
    random_count = max(min_background_count - int(is_false.sum()), 0)
    random_circles = _draw_background_circles(image, loaded, settings, rng)[:random_count]
    random_layers = loaded.pyramid.first_layer + loaded.pyramid.layer_stride * random_circles[:, 0]

    rows = np.flatnonzero(is_training | is_held_out)
    copies = _jitter_particles(loaded.particles[copy_rows], rng)
    particles = Particles.concatenate(
        [candidates[rows], copies, convert_circles(volume, random_circles, random_layers)]
    )
    (features,) = to_host(descriptor.describe(volume.to(backend), particles.map(backend.transfer_array)))
    object_indices = np.concatenate([objects[rows], copy_rows, np.full(len(random_circles), UNMATCHED)])
    return ImageFeatures(
        features=features,
        classes=np.append(image.classes, BACKGROUND_CLASS)[object_indices],
        is_training_row=np.pad(is_training[rows], (0, len(particles) - len(rows)), constant_values=True),
        candidate_circles=circles[rows],
        candidate_logits=logits[rows],
        candidate_objects=objects[rows],
    )
