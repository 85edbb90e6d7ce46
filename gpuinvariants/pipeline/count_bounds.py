"""How far a taxon's true count can lie from the model's, from the errors that the model's training measured.

The bounds are linear in the counts wherever possible, so that a season can sum them over samples.
"""

import functools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuinvariants.aerobiology.concentration import CountBounds
from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.classify.validation import Validation
from gpuinvariants.io.schemas import RunClassRates
from gpuinvariants.types import BoolArray, FloatArray, StringArray

_RATE_CONFIDENCE = 0.9
"""One-sided. Every rate takes its worst value at once, and the Poisson error is added to that."""
_RADIUS_TOLERANCE = 1.3
"""The factor by which a grain's radius can lie outside its class's range in training."""
_DOUBT_EXPONENT = 2
"""Of the share of unexplained rejections. A few of them are dirt, which says little about the accepted labels."""
_MIN_RECALL = 0.05
"""Keeps the interval finite for a class that was never recognized in training."""


@dataclass(frozen=True, eq=False, kw_only=True)
class UnreviewedParticles:
    """The counted particles whose labels nobody checked, and the area that nobody searched."""

    accepted_labels: StringArray
    accepted_radii: FloatArray
    rejected_radii: FloatArray
    rejected_best_labels: StringArray
    particle_share: float
    """As a fraction of the counted particles."""
    area: float
    """In the square of the particles' unit."""
    area_share: float
    """As a fraction of the counted area."""

    @functools.cached_property
    def accepted_counts(self) -> Counter[str]:
        return Counter(self.accepted_labels.tolist())


def summarize_validation(classes: Sequence[str], validation: Validation) -> dict[str, RunClassRates]:
    """Return what the bounds need of a model. run.json stores it, so that a recount needs no model."""
    from scipy.special import gammaincinv

    class_rates = {}
    for index, name in enumerate(classes):
        label_counts = zip((*classes, UNKNOWN), validation.confusion[index].tolist(), strict=True)
        min_radius, max_radius = validation.radius_ranges[index].tolist()
        rates = RunClassRates(
            radius=(min_radius, max_radius),
            labels={label: count for label, count in label_counts if count},
            best_correct=int(validation.best_confusion[index, index]),
        )
        if validation.missed is not None:
            rates["missed"] = int(validation.missed[index])
        if validation.false_finds is not None and validation.field_area:
            max_false_finds = gammaincinv(validation.false_finds[index] + 0.5, _RATE_CONFIDENCE)
            rates["false_finds_per_area"] = float(max_false_finds / validation.field_area)
        class_rates[name] = rates
    return class_rates


@functools.lru_cache(maxsize=4096)
def _compute_upper_rate(event_count: int, trial_count: int) -> float:
    """Return the upper limit of the Jeffreys interval for a probability."""
    from scipy.special import betaincinv

    return float(betaincinv(event_count + 0.5, trial_count - event_count + 0.5, _RATE_CONFIDENCE))


def _count_trials(rates: RunClassRates) -> int:
    return sum(rates["labels"].values())


def _has_plausible_size(radii: FloatArray, rates: RunClassRates) -> BoolArray:
    min_radius, max_radius = rates["radius"]
    return (radii >= min_radius / _RADIUS_TOLERANCE) & (radii <= max_radius * _RADIUS_TOLERANCE)


def _count_rejections(particles: UnreviewedParticles, class_rates: Mapping[str, RunClassRates]) -> tuple[int, float]:
    """Count the rejections of any class's size, and those that training does not explain, as from camera noise."""
    has_plausible_size = [_has_plausible_size(particles.rejected_radii, rates) for rates in class_rates.values()]
    rejected_count = int(np.count_nonzero(np.any(has_plausible_size, axis=0)))
    explained_count = 0.0
    for name, rates in class_rates.items():
        rejection_rate = _compute_upper_rate(rates["labels"].get(UNKNOWN, 0), _count_trials(rates))
        explained_count += particles.accepted_counts[name] * rejection_rate / max(1 - rejection_rate, _MIN_RECALL)
    return rejected_count, max(rejected_count - explained_count, 0.0)


def _compute_label_doubts(
    particles: UnreviewedParticles, class_rates: Mapping[str, RunClassRates], unexplained_count: float
) -> FloatArray:
    """Return, for each accepted particle, the probability that its label is wrong for a reason unknown to training.

    Whatever causes unexplained rejections also causes wrong labels, and a size that the class never had shows one.
    """
    accepted_count = len(particles.accepted_labels)
    doubts = np.full(
        accepted_count, (unexplained_count / max(unexplained_count + accepted_count, 1)) ** _DOUBT_EXPONENT
    )
    for name in particles.accepted_counts.keys() & class_rates.keys():
        is_implausible = ~_has_plausible_size(particles.accepted_radii, class_rates[name])
        doubts[is_implausible & (particles.accepted_labels == name)] = 1
    return doubts


def _count_rejected_candidates(
    taxon: str, rates: RunClassRates, particles: UnreviewedParticles, unexplained_share: float
) -> float:
    """Return how many rejected particles can be `taxon`. `best_label` means nothing for an unexplained rejection."""
    best_labels = particles.rejected_best_labels[_has_plausible_size(particles.rejected_radii, rates)]
    matching_count = int(np.count_nonzero(best_labels == taxon))
    return matching_count + unexplained_share * (len(best_labels) - matching_count)


def _have_common_sizes(first: RunClassRates, second: RunClassRates) -> bool:
    return first["radius"][0] <= second["radius"][1] and second["radius"][0] <= first["radius"][1]


def _count_false_positives(
    taxon: str, class_rates: Mapping[str, RunClassRates], particles: UnreviewedParticles
) -> float:
    """Return an upper limit on the other particles that the model labels as `taxon`."""
    expected_count = 0.0
    for name, rates in class_rates.items():
        if name == taxon or not particles.accepted_counts[name]:
            continue
        trial_count = _count_trials(rates)
        confusion_count = rates["labels"].get(taxon, 0)
        confusion_rate = _compute_upper_rate(confusion_count, trial_count)
        # An error that validation did not see can fall wholly on a class of similar size, and else on any class.
        if confusion_count == 0 and not _have_common_sizes(rates, class_rates[taxon]):
            confusion_rate /= len(class_rates) - 1
        recall = max(rates["labels"].get(name, 0) / max(trial_count, 1), _MIN_RECALL)
        expected_count += particles.accepted_counts[name] / recall * confusion_rate
    expected_count += class_rates[taxon].get("false_finds_per_area", 0.0) * particles.area
    return expected_count + math.sqrt(expected_count)


def _compute_sensitivity(rates: RunClassRates, label_share: float, area_share: float) -> float:
    """Return the fraction of a taxon's grains that are found, and whose `best_label` is right or was reviewed."""
    found_count = _count_trials(rates)
    recall = max(1 - _compute_upper_rate(found_count - rates["best_correct"], found_count), _MIN_RECALL)
    detection_rate = 1.0
    if "missed" in rates:
        detection_rate = max(1 - _compute_upper_rate(rates["missed"], rates["missed"] + found_count), _MIN_RECALL)
    return 1 / (1 + label_share * (1 / recall - 1)) / (1 + area_share * (1 / detection_rate - 1))


def compute_count_bounds(
    counts: Mapping[str, int], particles: UnreviewedParticles, class_rates: Mapping[str, RunClassRates]
) -> dict[str, CountBounds]:
    """Return the bounds of each of `counts`, which include the reviewed particles.

    A taxon without rates can be any rejected particle.
    """
    rejected_count, unexplained_count = _count_rejections(particles, class_rates)
    unexplained_share = unexplained_count / max(rejected_count, 1)
    doubts = _compute_label_doubts(particles, class_rates, unexplained_count)
    bounds = {}
    for taxon, count in counts.items():
        rates = class_rates.get(taxon)
        if rates is None:
            bounds[taxon] = CountBounds(count, count + len(particles.rejected_radii), 1.0)
            continue
        high = count + _count_rejected_candidates(taxon, rates, particles, unexplained_share)
        is_taxon = particles.accepted_labels == taxon
        high += float(doubts[~is_taxon & _has_plausible_size(particles.accepted_radii, rates)].sum())
        reviewed_count = count - particles.accepted_counts[taxon]
        label_share = max(particles.particle_share, 1 - reviewed_count / high if high else 0)
        low = count - float(doubts[is_taxon].sum()) - _count_false_positives(taxon, class_rates, particles)
        bounds[taxon] = CountBounds(
            low=max(low, reviewed_count) if reviewed_count else low,
            high=high,
            sensitivity=_compute_sensitivity(rates, label_share, particles.area_share),
        )
    return bounds
