"""A comparison of the two backends on a user's files."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Literal, NamedTuple, TypedDict

import numpy as np

from gpuinvariants.backend import choose_backend, to_host
from gpuinvariants.defaults import DEFAULT_MIN_SCORE, DEFAULT_TILE_VOXELS
from gpuinvariants.detect.registry import DEFAULT_DETECTOR
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.io.discovery import InputPaths
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.model import Model, resolve_channel, resolve_image_grouping
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.pipeline.fields import find_fields
from gpuinvariants.pipeline.plan import plan_stack
from gpuinvariants.pipeline.settings import Analysis
from gpuinvariants.pipeline.stack import resolve_field_unit
from gpuinvariants.pipeline.tiling import get_tile_window
from gpuinvariants.pipeline.volume_analysis import analyze_volume
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER
from gpuinvariants.types import Array, FilePath, ImageGrouping, IntArray, Mode, RadiusRange, VoxelSize
from gpuinvariants.volume import Volume

MAX_RELATIVE_DIFFERENCE = 1e-3
"""Of a stage's entire output. Single kernels agree to 1e-4, but a stage also selects paths, where ties can differ."""
THRESHOLD_MARGIN = 0.02
"""A score, certainty or novelty within this distance of its threshold may be on either side of it."""
_MAX_MATCH_DISTANCE = 0.3  # between the centres of one particle on the two backends, in radii
_NOVELTY_THRESHOLD = 1

type StageName = Literal["detect", "outline", "describe", "classify"]
type StageFunction = Callable[..., Sequence[Array]]
"""Maps a volume and the previous stage's arrays to this stage's arrays."""


class StageComparison(TypedDict):
    """One stage on one stack. `difference` is relative to the CPU's output, over the `particles` that were compared."""

    stack: str
    stage: StageName
    particles: int
    difference: float
    cpu_seconds: float
    cuda_seconds: float
    speed_up: float


@dataclass
class Validation:
    """The outcome of `validate`, whose docstring describes the fields."""

    stages: list[StageComparison] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)
    borderline: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.disagreements and all(row["difference"] <= MAX_RELATIVE_DIFFERENCE for row in self.stages)


class _StageRun(NamedTuple):
    outputs: list[Array]
    """On the host."""
    seconds: float


def _run_stage(run: StageFunction, volume: Volume, inputs: Sequence[Array]) -> _StageRun:
    backend_inputs = [volume.backend.transfer_array(array) for array in inputs]
    to_host(*run(volume, *backend_inputs))  # compiles kernels and fills caches
    start_time = perf_counter()
    outputs = to_host(*run(volume, *backend_inputs))
    return _StageRun(outputs, perf_counter() - start_time)


def compute_relative_difference(actual: Array, reference: Array) -> float:
    """Return the norm of the difference over the reference's norm, or infinity if a NaN or a shape prevents that."""
    if actual.shape != reference.shape:
        return math.inf
    is_finite = np.isfinite(actual) & np.isfinite(reference)
    if not np.array_equal(actual[~is_finite], reference[~is_finite]):
        return math.inf
    finite_reference = reference[is_finite].astype(np.float64)
    return float(np.linalg.norm(actual[is_finite] - finite_reference) / (np.linalg.norm(finite_reference) or 1))


def match_particles(reference: Particles, actual: Particles) -> tuple[IntArray, IntArray]:
    """Return the indices in `reference` and `actual` of the same particles. Each particle has at most one match."""
    if not len(reference) or not len(actual):
        return np.zeros(0, np.intp), np.zeros(0, np.intp)
    distances = np.linalg.norm(reference.centres[:, None] - actual.centres, axis=2)
    nearest_indices = distances.argmin(axis=1)
    is_mutual = distances.argmin(axis=0)[nearest_indices] == np.arange(len(reference))
    is_close = distances.min(axis=1) < _MAX_MATCH_DISTANCE * reference.radius
    reference_indices = np.flatnonzero(is_mutual & is_close)
    return reference_indices, nearest_indices[reference_indices]


@dataclass(frozen=True)
class _StackValidator:
    """Compares the backends on one stack, and adds the outcome to `validation`."""

    stack_name: str
    cpu_volume: Volume
    cuda_volume: Volume
    analysis: Analysis
    radius: RadiusRange
    validation: Validation

    def compare_stages(self) -> None:
        """Run each stage on both backends, with the CPU's output of the previous stage as the input."""
        detections = self._compare_detection()
        if not len(detections):
            self.validation.skipped.append(
                f"{self.stack_name}: the CPU detects no particle, so the stages after detect were not compared"
            )
            return
        outlines = self._compare_stage("outline", self._outline_particles, detections.arrays)
        features = self._compare_stage("describe", self._describe_particles, outlines)
        if model := self.analysis.model:
            self._compare_stage("classify", lambda _, rows: model.compute_scores(rows), features)

    def compare_end_to_end(self) -> None:
        """Run all stages as `analyze` does, where each backend continues from its own output."""
        analyze = functools.partial(analyze_volume, analysis=self.analysis, radius=self.radius)
        cpu_particles, cpu_prediction, *_ = analyze(self.cpu_volume)
        analyze(self.cuda_volume)  # only a repeated call runs as a CUDA graph, like most stacks of a sample
        cuda_particles, cuda_prediction, *_ = analyze(self.cuda_volume)
        cpu_indices, cuda_indices = self._match_and_report(cpu_particles, cuda_particles, "end to end")

        model = self.analysis.model
        if model is None or cpu_prediction is None or cuda_prediction is None:
            return
        for cpu_index, cuda_index in zip(cpu_indices.tolist(), cuda_indices.tolist(), strict=True):
            cpu_label = cpu_prediction.label[cpu_index]
            cuda_label = cuda_prediction.label[cuda_index]
            if cpu_label != cuda_label:
                certainty_margin = abs(cpu_prediction.certainty[cpu_index] - model.classifier.threshold)
                max_novelty = model.detector.max_novelty if model.detector else _NOVELTY_THRESHOLD
                novelty_margin = abs(cpu_prediction.novelty[cpu_index] - max_novelty)
                self._report_particle(
                    cpu_particles.centres[cpu_index],
                    f"{cpu_label} on cpu, {cuda_label} on cuda",
                    is_borderline=min(certainty_margin, novelty_margin) < THRESHOLD_MARGIN,
                )

    def _build_particles(self, arrays: Sequence[Array]) -> Particles:
        centres, border, score = arrays
        return Particles(centres, border, score, self.analysis.resolved_mode)

    def _detect_particles(self, volume: Volume) -> Sequence[Array]:
        analysis = self.analysis
        return stages.detect_spheres(
            volume,
            self.radius,
            analysis.mode,
            model=analysis.model,
            least_score=analysis.least_score,
            detector=analysis.detector,
        ).arrays

    def _outline_particles(self, volume: Volume, *detections: Array) -> Sequence[Array]:
        return stages.outline(volume, self._build_particles(detections), self.analysis.segmenter).arrays

    def _describe_particles(self, volume: Volume, *outlines: Array) -> Sequence[Array]:
        particles = self._build_particles(outlines)
        model = self.analysis.model
        return [model.describe(volume, particles) if model else stages.describe(volume, particles)]

    def _compare_detection(self) -> Particles:
        """Return the CPU's detections. The backends may order theirs differently, so rows are matched by position."""
        cpu_run = _run_stage(self._detect_particles, self.cpu_volume, ())
        cuda_run = _run_stage(self._detect_particles, self.cuda_volume, ())
        cpu_particles = self._build_particles(cpu_run.outputs)
        cuda_particles = self._build_particles(cuda_run.outputs)
        cpu_indices, cuda_indices = self._match_and_report(cpu_particles, cuda_particles, "detect")
        self._report_stage(
            "detect",
            cpu_run._replace(outputs=[array[cpu_indices] for array in cpu_run.outputs]),
            cuda_run._replace(outputs=[array[cuda_indices] for array in cuda_run.outputs]),
        )
        return cpu_particles

    def _compare_stage(self, stage: StageName, run: StageFunction, inputs: Sequence[Array]) -> list[Array]:
        """Return the CPU's outputs."""
        cpu_run = _run_stage(run, self.cpu_volume, inputs)
        self._report_stage(stage, cpu_run, _run_stage(run, self.cuda_volume, inputs))
        return cpu_run.outputs

    def _match_and_report(
        self, cpu_particles: Particles, cuda_particles: Particles, context: str
    ) -> tuple[IntArray, IntArray]:
        """Return the indices of the matching particles, and report those that only one backend has."""
        cpu_indices, cuda_indices = match_particles(cpu_particles, cuda_particles)
        sides = (("cpu", cpu_particles, cpu_indices), ("cuda", cuda_particles, cuda_indices))
        for backend_name, particles, matched_indices in sides:
            for index in np.setdiff1d(np.arange(len(particles)), matched_indices).tolist():
                self._report_particle(
                    particles.centres[index],
                    f"found on {backend_name} only ({context})",
                    is_borderline=particles.score[index] < self.analysis.least_score + THRESHOLD_MARGIN,
                )
        return cpu_indices, cuda_indices

    def _report_stage(self, stage: StageName, cpu_run: _StageRun, cuda_run: _StageRun) -> None:
        self.validation.stages.append(
            StageComparison(
                stack=self.stack_name,
                stage=stage,
                particles=len(cpu_run.outputs[0]),
                difference=max(map(compute_relative_difference, cuda_run.outputs, cpu_run.outputs)),
                cpu_seconds=cpu_run.seconds,
                cuda_seconds=cuda_run.seconds,
                speed_up=cpu_run.seconds / cuda_run.seconds,
            )
        )

    def _report_particle(self, centre: Array, description: str, *, is_borderline: bool) -> None:
        _, y, x = centre
        messages = self.validation.borderline if is_borderline else self.validation.disagreements
        messages.append(f"{self.stack_name} at y {y:.1f}, x {x:.1f}: {description}")


@document_shared_parameters
def validate(
    inputs: InputPaths,
    *,
    model: Model | FilePath | None = None,
    images_are: ImageGrouping | None = None,
    mode: Mode | None = None,
    radius: RadiusRange | None = None,
    least_score: float = DEFAULT_MIN_SCORE,
    tile_voxels: int = DEFAULT_TILE_VOXELS,
    detector: str = DEFAULT_DETECTOR,
    segmenter: str = DEFAULT_SEGMENTER,
    voxel_size: VoxelSize | None = None,
    pixels: bool = False,
    channel: int | None = None,
    scene: int | None = None,
    time: int | None = None,
    axes: str | None = None,
) -> Validation:
    """Run stacks on both backends: each stage on identical input, and then end to end.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, or directories of them.
    model : Model or path-like, optional
        Supplies the mode, the radius range and the descriptor. Without it, classification is not compared.
    %(images_are)s
    %(mode)s
    radius : tuple of float, optional
        The minimum and maximum particle radius in micrometres. By default the model's.
    least_score : float, default 0.55
        The minimum score of a detection, up to 1.
    tile_voxels : int, default 2**27
        A larger field is split into tiles, of which one is compared.
    detector : str, default "votes"
        The name of the detector.
    segmenter : str, default "path"
        The name of the segmenter.
    %(reading)s

    Returns
    -------
    Validation
        `stages` has a dict for each stack and stage, with the number of compared particles, their relative difference
        and each backend's seconds. `disagreements` describes each particle or label that differs, and `borderline`
        those within 0.02 of a threshold, which are tolerated. `skipped` describes the comparisons that were
        impossible. `passed` is true if there is no disagreement and no difference exceeds 0.001.

    Raises
    ------
    BackendError
        If the CUDA backend cannot run.

    Examples
    --------
    >>> if gi.machine_info()["backend"] == "cuda":
    ...     validation = gi.validate("demo/sample/stack_000.tif", model="demo/demo.model")
    ...     assert validation.passed, validation.disagreements
    """
    loaded_model = None if model is None else resolve_model(model)
    reading = Reading(voxel_size, pixels, resolve_channel(loaded_model, channel), scene, time, axes)
    analysis = Analysis(
        model=loaded_model,
        mode=mode,
        radius=radius,
        least_score=least_score,
        tile_voxels=tile_voxels,
        detector=detector,
        segmenter=segmenter,
    )
    cuda = choose_backend("cuda")
    validation = Validation()
    for input_field in find_fields(inputs, reading, resolve_image_grouping(loaded_model, images_are)):
        with open_image(input_field.paths, input_field.reading) as opened_image:
            stack, image = resolve_field_unit(input_field, opened_image, loaded_model)
            plan = plan_stack(image, stack, analysis)
            volume = image.read(get_tile_window(plan.tiles[len(plan.tiles) // 2]))
        if len(plan.tiles) > 1:
            validation.skipped.append(f"{stack.name}: only 1 of its {len(plan.tiles)} tiles was compared")
        validator = _StackValidator(stack.name, volume, volume.to(cuda), analysis, plan.radius, validation)
        validator.compare_stages()
        validator.compare_end_to_end()
    return validation
