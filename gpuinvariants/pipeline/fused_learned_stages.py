"""A learned detector's stages as one CUDA graph. It processes every candidate, and the host selects among them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.detect.overlap import pad_indices
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.pipeline.fused_stages import PaddedResult, choose_crop_capacity, download_results, enqueue_results
from gpuinvariants.pipeline.learned_analysis import (
    LearnedParticles,
    Search,
    accept_candidates,
    combine_outlines,
    outline_circles,
)
from gpuinvariants.pipeline.results import VolumeResult, select_rows
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER
from gpuinvariants.types import FloatArray, IntArray
from gpuinvariants.volume import Volume

_CAPACITY_FACTORS = (1, 4)
_MIN_PROPOSAL_CAPACITY = 256
_CANDIDATE_CAPACITIES = (32, 96)
_MAX_FUSED_AREA = 100_000  # in squares of the smallest level's radius


@dataclass
class _PaddedRowSelector:
    """A `RowSelector` that does not synchronize. The caller must check `counts` against `capacities` afterwards."""

    capacity_factor: int
    counts: list[IntArray] = field(default_factory=list)
    capacities: list[int] = field(default_factory=list)

    def __call__(self, indices: IntArray, valid_count: IntArray) -> IntArray:
        if not self.counts:  # among the pixels of all levels
            capacity = max(len(indices) // 64, _MIN_PROPOSAL_CAPACITY) * self.capacity_factor
        elif len(self.counts) == 1:
            capacity = len(indices) // 2
        else:
            min_capacity, max_capacity = (limit * self.capacity_factor for limit in _CANDIDATE_CAPACITIES)
            capacity = min(max(len(indices) // 8, min_capacity), max_capacity)
        capacity = min(max(capacity, 1), len(indices))
        self.counts.append(valid_count)
        self.capacities.append(capacity)
        return pad_indices(indices, valid_count, capacity)


def can_fuse_learned_stages(volume: Volume, search: Search, segmenter: str) -> bool:
    _, height, width = volume.shape
    _, dy, dx = volume.spacing
    return (
        volume.backend.name == "cuda"
        and segmenter == DEFAULT_SEGMENTER
        and search.model.descriptor.supports_graph_capture
        and height * dy * width * dx < _MAX_FUSED_AREA * search.detector.settings.levels[0] ** 2
    )


@capture_graph
def _enqueue_stages(
    volume: Volume,
    detector: LearnedDetector,
    descriptor: Descriptor,
    tile_origin: tuple[float, float],
    capacity_factor: int,
) -> tuple[PaddedResult, FloatArray]:
    """Return the outlined candidates with their circles' features, and each circle's radius followed by its logits."""
    backend = volume.backend
    selector = _PaddedRowSelector(capacity_factor)
    circles, logits = detector.find_candidates(volume, tile_origin, selector)
    # Both branches read these cached properties, so neither may be the one that computes them.
    radii, _ = circles.radius, volume.grey

    def describe_circles() -> Iterator[Any]:
        yield descriptor.describe(volume, circles)

    def outline_objects() -> Iterator[Any]:
        objects = combine_outlines(circles, outline_circles(volume, circles, DEFAULT_SEGMENTER))
        yield enqueue_results(volume, objects, None, selector.counts, selector.capacities)

    features, padded = backend.run_parallel_branches(describe_circles(), outline_objects())
    return replace(padded, features=features), backend.xp.concatenate([radii[:, None], logits], axis=1)


def _select_objects(
    search: Search, candidates: VolumeResult, radii_and_logits: FloatArray, *scores: FloatArray
) -> VolumeResult:
    outlines = candidates.particles
    radii, logits = radii_and_logits[:, 0], radii_and_logits[:, 1:]
    is_uncertain = search.detector.find_uncertain_candidates(logits)
    objects, prediction, rows = accept_candidates(
        search,
        LearnedParticles(*outlines.arrays, detected_radius=radii),
        logits,
        [array[is_uncertain] for array in scores],
    )
    crops = None if candidates.crops is None else [candidates.crops[row] for row in rows]
    return VolumeResult(objects, prediction if len(rows) else None, select_rows(candidates.measurements, rows), crops)


def run_fused_learned_stages(volume: Volume, search: Search, *, with_crops: bool) -> VolumeResult | None:
    """Enqueue all stages behind the upload, and synchronize once. Return None if the candidates are too many."""
    model = search.model
    model.check_volume(volume)
    for capacity_factor in _CAPACITY_FACTORS:
        padded, radii_and_logits = _enqueue_stages(
            volume, search.detector, model.descriptor, search.tile_origin, capacity_factor
        )
        assert padded.features is not None
        scores = (radii_and_logits, *model.classifier.compute_scores(padded.features))
        crop_capacity = choose_crop_capacity(volume, search.radius, capacity_factor) if with_crops else None
        if download := download_results(volume, padded, scores, crop_capacity):
            candidates, host_scores = download
            return _select_objects(search, candidates, *host_scores)
    return None
