"""The pictures for the report of a stored result, without its source images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.defaults import DEFAULT_TILE_VOXELS
from gpuinvariants.io.crop_store import CropStore
from gpuinvariants.io.crops import Crop
from gpuinvariants.io.review_crops import ReviewedCrops
from gpuinvariants.io.schemas import REPORT_FILE_NAME, RunInput
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.review import ReviewedResult, convert_outline
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.pipeline.tiling import split_into_tiles
from gpuinvariants.report.field_overview import FieldOverview
from gpuinvariants.report.sample import SampleReport
from gpuinvariants.report.stored_overviews import read_overviews
from gpuinvariants.types import IntArray, Unit


def _locate_format_1_overview(overview: FieldOverview, stack: RunInput, unit: Unit) -> FieldOverview:
    """Add the position that format 1 did not store. It stays unknown for the picture of one tile."""
    if len(split_into_tiles(stack["shape"], (1, 1), DEFAULT_TILE_VOXELS)) > 1:
        return overview
    top, left, _, right = SampledArea.from_stack(stack["shape"], stack["voxel_size_um"], unit, margin=0).frame.tolist()
    return replace(overview, corner=(top, left), pixel_size=(right - left) / overview.width)


def _load_outlines(result: ReviewedResult, rows: IntArray, crops: CropStore) -> tuple[IntArray, list[Particles]]:
    """Return `rows` with the drawn outlines last, and their particles in the field's coordinates."""
    particles = result.particles
    mode = result.run["settings"]["mode"]
    outlines = [result.get_drawn_outline(particle_id) for particle_id in particles.ids[rows].tolist()]
    is_drawn = np.array([outline is not None for outline in outlines], bool)
    particle_sets = [convert_outline(outline, mode) for outline in outlines if outline is not None]
    detected_rows = rows[~is_drawn]
    if len(detected_rows):
        borders = crops.read_borders(particles.ids[detected_rows])
        scores = np.ones(len(borders), np.float32)
        particle_sets.insert(0, Particles(particles.centres[detected_rows], borders, scores, mode))
    return np.concatenate([detected_rows, rows[is_drawn]]), particle_sets


def _add_overviews(report: SampleReport, result: ReviewedResult, crops: CropStore, old_report_path: Path) -> None:
    particles = result.particles
    overviews = read_overviews(old_report_path)
    for stack_index, stack in enumerate(result.run["inputs"]):
        overview = overviews.get(stack["stack"])
        if overview is None:
            continue
        if not overview.pixel_size:
            overview = _locate_format_1_overview(overview, stack, result.run["settings"]["unit"])
        rows: IntArray = np.flatnonzero((particles.stack_indices == stack_index) & overview.contains(particles.centres))
        rows, particle_sets = _load_outlines(result, rows, crops)
        overview = overview.draw_outlines(particle_sets)
        report.add_overview(stack["stack"], overview, particles.ids[rows].tolist(), particles.label[rows].tolist())


def _add_thumbnail(report: SampleReport, stack: str, particle_id: int, label: str, crop: Crop) -> None:
    report.add_thumbnail(stack, particle_id, label, lambda: crop.volume, crop.particle)


def _add_thumbnails(report: SampleReport, result: ReviewedResult, crops: ReviewedCrops) -> None:
    particles = result.particles
    rows = zip(particles.ids.tolist(), particles.stack_indices.tolist(), particles.label.tolist(), strict=True)
    for particle_id, stack_index, label in rows:
        if report.needs_thumbnail(label) and crops.has_crop(particle_id):
            _add_thumbnail(report, result.stacks[stack_index].name, particle_id, label, crops[particle_id])


def collect_report_pictures(
    title: str, result_directory: Path, result: ReviewedResult, crops: CropStore
) -> SampleReport:
    """Take the field pictures from the report in `result_directory`, and the galleries from its `crops`."""
    report = SampleReport(title)
    report.set_counted_ids(result.particles.ids[result.particles.counted].tolist())
    _add_overviews(report, result, crops, result_directory / REPORT_FILE_NAME)
    _add_thumbnails(report, result, ReviewedCrops(result_directory, crops, result.review))
    return report
