"""The stages in sequence on one volume: detect, outline, describe and classify."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuinvariants.backend import to_host
from gpuinvariants.classify.classifier import Prediction
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.io.crop_cutting import cut_encoded_crops
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.fused_learned_stages import can_fuse_learned_stages, run_fused_learned_stages
from gpuinvariants.pipeline.fused_stages import can_fuse_stages, list_capacity_factors, run_fused_stages
from gpuinvariants.pipeline.learned_analysis import Search, run_learned_stages
from gpuinvariants.pipeline.results import VolumeResult
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.types import Array, RadiusRange
from gpuinvariants.volume import Volume


class ClassifiedParticles(NamedTuple):
    """On the host. `prediction` is None without a model or without particles."""

    particles: Particles
    prediction: Prediction | None


def analyze_volume(
    volume: Volume,
    analysis: Analysis,
    radius: RadiusRange,
    timer: StageTimer | None = None,
    tile: TileContext | None = None,
    *,
    host_volume: Volume | None = None,
    with_crops: bool = False,
) -> VolumeResult:
    """Run all stages on the volume's backend. From `host_volume`, its host copy, a GPU learns how crowded it is."""
    timer = timer or StageTimer()
    search = None
    if analysis.model and (detector := analysis.learned_detector):
        search = Search(analysis.model, detector, radius, analysis.least_score, tile.origin if tile else (0, 0))
    result = None
    if search and can_fuse_learned_stages(volume, search, analysis.segmenter):
        with timer.time_stage("detect to classify"):
            result = run_fused_learned_stages(volume, search, with_crops=with_crops)
    elif can_fuse_stages(volume, analysis, radius):
        with timer.time_stage("detect to classify"):
            for factor in list_capacity_factors(host_volume, radius):
                if result := run_fused_stages(volume, analysis, radius, tile, factor, with_crops=with_crops):
                    break
    if result is None:
        particles, prediction = _run_separate_stages(volume, analysis, radius, timer, tile, search)
        with timer.time_stage("measure"):
            result = VolumeResult(particles, prediction, stages.measure(particles))
    if with_crops and result.crops is None:
        with timer.time_stage("measure"):
            return result._replace(crops=cut_encoded_crops(volume, result.particles))
    return result


def _run_separate_stages(
    volume: Volume,
    analysis: Analysis,
    radius: RadiusRange,
    timer: StageTimer,
    tile: TileContext | None,
    search: Search | None,
) -> ClassifiedParticles:
    if search:
        objects, prediction = run_learned_stages(volume, search, analysis.segmenter, timer)
        return ClassifiedParticles(objects, prediction if len(objects) else None)
    with timer.time_stage("detect"):
        particles = stages.detect_spheres(
            volume, radius, analysis.mode, least_score=analysis.least_score, detector=analysis.detector, tile=tile
        )
    with timer.time_stage("outline"):
        particles = stages.outline(volume, particles, analysis.segmenter)
    return classify_particles(volume, particles, analysis.model, timer)


def classify_particles(
    volume: Volume, particles: Particles, model: Model | None, timer: StageTimer
) -> ClassifiedParticles:
    """Describe and classify outlined particles, and download the result."""
    scores: Sequence[Array] = ()
    if model and len(particles):
        with timer.time_stage("describe"):
            features = model.describe(volume, particles)
        with timer.time_stage("classify"):
            scores = model.compute_scores(features)
    centres, border, detection_scores, *host_scores = to_host(*particles.arrays, *scores)
    prediction = model.decide(host_scores, detection_scores) if model and scores else None
    return ClassifiedParticles(Particles(centres, border, detection_scores, particles.mode), prediction)
