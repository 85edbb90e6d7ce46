"""The stacks of a stored result as annotated fields, with a person's edits applied."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.io.annotations.field import AnnotatedField, AnnotatedObject
from gpuinvariants.io.annotations.source import get_box_corners
from gpuinvariants.io.crop_store import CropStore, open_crop_store
from gpuinvariants.io.images import Reading
from gpuinvariants.io.schemas import RunInput, RunSettings
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.review import ReviewedResult, convert_outline
from gpuinvariants.report.rendering import compute_section_borders
from gpuinvariants.sampling.rays import get_border_points
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import Volume

_SCENE_SUFFIX = re.compile(r"#(\d+)(\.\w+)?$")  # `every_scene` appends it to a stack's name


@dataclass(frozen=True)
class ResultField:
    """One stack. Its objects have the particles' labels, which are empty for unlabelled particles without a model."""

    field: AnnotatedField
    header: Volume
    """The stack's shape and calibration, without its pixels."""
    particles: list[Particles]
    """The outline or surface of each object, in the result's unit."""


def get_stack_reading(stack: RunInput, settings: RunSettings) -> Reading:
    scene = settings["scene"]
    if scene is not None and (match := _SCENE_SUFFIX.search(stack["stack"])):
        scene = int(match[1])
    return Reading(
        voxel_size=settings["voxel_size"],
        pixels=settings["unit"] == "px",
        channel=settings["channel"],
        scene=scene,
        time=settings["time"],
        axes=settings.get("axes"),
    )


def _load_particle(result: ReviewedResult, store: CropStore, row: int) -> Particles:
    particle_id = int(result.particles.ids[row])
    if outline := result.get_drawn_outline(particle_id):
        return convert_outline(outline, result.run["settings"]["mode"])
    return replace(store[particle_id].particle, centres=result.particles.centres[[row]])


def _create_object(particle: Particles, label: str, particle_id: int, header: Volume) -> AnnotatedObject:
    """The polygon of a surface is its section normal to z. It is clipped to the image."""
    centre = particle.centres[0]
    (offsets,) = get_border_points(compute_section_borders(particle)[:, 0])
    polygon = np.clip((offsets.T + centre[1:]) / header.spacing[1:], -0.5, np.array(header.shape[1:]) - 0.5)
    layer = min(max(round(centre[0] / header.spacing[0]), 0), header.shape[0] - 1)
    return replace(AnnotatedObject.from_polygon(label, polygon), layer=layer, particle_id=particle_id)


def _list_unsampled_polygons(result: ReviewedResult, stack: RunInput) -> list[FloatArray]:
    drawn_polygons = [np.array(area.polygon) for area in result.review.unsampled if area.stack == stack["stack"]]
    return [*map(get_box_corners, stack.get("unsampled", [])), *drawn_polygons]


def iterate_result_fields(
    result_directory: Path, result: ReviewedResult, stack_names: Container[str] | None = None
) -> Iterator[ResultField]:
    """Yield each stack, or those of `stack_names`, with all particles that are not background, counted or not."""
    settings = result.run["settings"]
    particles = result.particles
    is_object = np.array([label.casefold() != BACKGROUND_LABEL for label in particles.label.tolist()], bool)
    with open_crop_store(result_directory) as store:
        for stack_index, stack in enumerate(result.run["inputs"]):
            if stack_names is not None and stack["stack"] not in stack_names:
                continue
            header = Volume(
                np.broadcast_to(np.uint8(0), (1, *stack["shape"])),
                voxel_size=stack["voxel_size_um"],
                in_pixels=settings["unit"] == "px",
            )
            outlines = []
            objects = []
            for row in np.flatnonzero((particles.stack_indices == stack_index) & is_object).tolist():
                particle = _load_particle(result, store, row)
                item = _create_object(particle, str(particles.label[row]), int(particles.ids[row]), header)
                if not np.isnan(item.radius):  # an outline beside the image has been clipped to a line
                    outlines.append(particle)
                    objects.append(item)
            polygons = _list_unsampled_polygons(result, stack)
            field = AnnotatedField(
                paths=tuple(map(Path, stack["files"])),
                name=stack["stack"],
                shape=header.shape[1:],
                objects=tuple(objects),
                ignored_regions=tuple(polygon / header.spacing[1:] for polygon in polygons),
                reading=get_stack_reading(stack, settings),
            )
            yield ResultField(field, header, outlines)
