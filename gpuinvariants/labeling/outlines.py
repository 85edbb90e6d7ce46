"""Outlines from a person's clicks and strokes."""

from dataclasses import replace

import cv2
import numpy as np

from gpuinvariants.detect.focus import find_sharpest_layers
from gpuinvariants.detect.rim import fit_rims, score_rims
from gpuinvariants.errors import InputError
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline import stages
from gpuinvariants.report.rendering import compute_section_borders
from gpuinvariants.sampling.rays import build_ray_directions, get_border_points
from gpuinvariants.segment.closed_path import OUTLINE_RAY_COUNT, move_to_outer_wall
from gpuinvariants.segment.graph_cut import SURFACE_RAY_COUNT
from gpuinvariants.types import FloatArray, Mode, RadiusRange
from gpuinvariants.volume import Volume

_RAY_COUNTS: dict[Mode, int] = {"transmitted": OUTLINE_RAY_COUNT, "confocal": SURFACE_RAY_COUNT}
_INITIAL_RADIUS_COUNT = 4
_INITIAL_OFFSETS = 0.35 * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])  # in radii
_MAX_INITIAL_LAYER_COUNT = 7
_RADIUS_TOLERANCE = 1.3  # a traced outline may lie this factor outside the radius range
_MIN_RAY_FRACTION = 0.1  # of the longest ray


def get_polygons(particles: Particles) -> FloatArray:
    """Return (n, vertices, 2): each outline, or each surface's section normal to z."""
    offsets = get_border_points(compute_section_borders(particles)[:, 0])
    polygons: FloatArray = offsets.transpose(0, 2, 1) + particles.centres[:, None, 1:]
    return polygons


def create_round_particle(centre: FloatArray, radius: float, mode: Mode) -> Particles:
    border = np.full((1, _RAY_COUNTS[mode]), radius, np.float32)
    return Particles(np.array([centre], np.float32), border, np.ones(1, np.float32), mode)


def _cross(first: FloatArray, second: FloatArray) -> FloatArray:
    product: FloatArray = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    return product


def convert_polygon(polygon: FloatArray, z: float, mode: Mode) -> Particles:
    """Return the star-shaped hull of (vertices, 2) about its centroid, or in "confocal" mode a sphere of its radius."""
    origin = polygon.mean(axis=0)
    moments = cv2.moments((polygon - origin).astype(np.float32))
    if not moments["m00"]:
        raise InputError("The outline encloses no area. Draw it around the object.")
    centroid = origin + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    particle = create_round_particle(np.r_[z, centroid], np.sqrt(moments["m00"] / np.pi), mode)
    if mode == "confocal":
        return particle

    starts = polygon - centroid
    edges = np.roll(polygon, -1, axis=0) - polygon
    directions = build_ray_directions(OUTLINE_RAY_COUNT).T[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):  # a ray can be parallel to an edge
        distances = _cross(starts, edges) / _cross(directions, edges)
        edge_positions = _cross(starts, directions) / _cross(directions, edges)
    border = np.where(np.abs(edge_positions - 0.5) <= 0.5 + 1e-6, distances, 0).max(axis=1)
    return replace(particle, border=np.maximum(border, _MIN_RAY_FRACTION * border.max())[None].astype(np.float32))


def split_polygon_along_line(polygon: FloatArray, line: FloatArray) -> list[FloatArray]:
    """Return the parts of `polygon` on either side of the straight line through two points, the larger part first."""
    sides = _cross(line[1] - line[0], polygon - line[0])
    if sides.min() >= 0 or sides.max() <= 0:
        raise InputError("The line misses the object. Drag across it, where it is to be split.")
    parts: dict[bool, list[FloatArray]] = {False: [], True: []}
    for vertex, next_vertex, side, next_side in zip(
        polygon, np.roll(polygon, -1, axis=0), sides.tolist(), np.roll(sides, -1).tolist(), strict=True
    ):
        parts[side > 0].append(vertex)
        if (side > 0) != (next_side > 0):
            crossing = vertex + (next_vertex - vertex) * side / (side - next_side)
            parts[False].append(crossing)
            parts[True].append(crossing)
    polygons = [np.array(part) for part in parts.values()]
    return sorted(polygons, key=lambda part: -cv2.contourArea((part - part[0]).astype(np.float32)))


def _create_initial_circles(depths: FloatArray, point: FloatArray, radius_range: RadiusRange) -> Particles:
    rows = [
        (z, *(point + offset * radius), radius)
        for z in depths
        for radius in np.geomspace(*radius_range, _INITIAL_RADIUS_COUNT)
        for offset in _INITIAL_OFFSETS
    ]
    return Particles.from_circles(np.array(rows)[:, :3], np.array(rows)[:, 3])


def _rate_fit(particles: Particles, point: FloatArray, radius_range: RadiusRange) -> FloatArray:
    """Return 1 for a plausible particle centred on `point`, less if it is off-centre, and 0 if it is implausible."""
    radius = particles.radius
    relative_distances = np.linalg.norm(particles.centres[:, 1:] - point, axis=1) / radius
    has_plausible_size = (radius > radius_range[0] / _RADIUS_TOLERANCE) & (radius < radius_range[1] * _RADIUS_TOLERANCE)
    ratings: FloatArray = (has_plausible_size & (relative_distances < 1)) * np.exp(-(relative_distances**2))
    return ratings


def _trace_outline(volume: Volume, depths: FloatArray, point: FloatArray, radius_range: RadiusRange) -> Particles:
    circles = _create_initial_circles(depths, point, radius_range)
    rims, prominence = score_rims(volume, fit_rims(volume, circles))
    rim = rims[[int(np.argmax(prominence * _rate_fit(rims, point, radius_range)))]]
    if len(depths) > 1:
        rim = find_sharpest_layers(volume, rim)
    return stages.outline(volume, move_to_outer_wall(volume, rim))


def _trace_surface(volume: Volume, z: float, point: FloatArray, radius: float) -> Particles:
    sphere = Particles.from_circles(np.r_[z, point], np.array([radius]), "confocal")
    return stages.outline(volume, stages.outline(volume, sphere))


def find_object_depth(volume: Volume, point: FloatArray, radius: float, mode: Mode) -> float:
    """Return the z at which the object at `point` is brightest in "confocal" mode, and otherwise sharpest."""
    if mode != "confocal":
        circle = Particles.from_circles(np.r_[0, point], np.array([radius]))
        return float(find_sharpest_layers(volume, circle).centres[0, 0])
    rows, columns = (
        slice(max(int((position - radius / 2) / size), 0), max(int((position + radius / 2) / size), 0) + 1)
        for position, size in zip(point, volume.spacing[1:], strict=True)
    )
    profile = volume.grey[:, rows, columns].sum(axis=(1, 2), dtype=float)
    window = np.hanning(2 * round(radius / volume.spacing[0]) + 3)
    smoothed_profile = np.convolve(profile, window)[len(window) // 2 :][: len(profile)]
    return float(smoothed_profile.argmax() * volume.spacing[0])


def trace_object(
    volume: Volume, point: FloatArray, layer: int | None, radius_range: RadiusRange, mode: Mode
) -> Particles:
    """Outline the object at `point`. Where no plausible border is found, return a circle or sphere of medium size."""
    z_spacing = volume.spacing[0]
    radius = float(np.sqrt(np.prod(radius_range)))
    z = find_object_depth(volume, point, radius, mode) if layer is None else layer * z_spacing
    if mode == "confocal":
        particle = _trace_surface(volume, z, point, radius)
    elif layer is None:
        layers = np.unique(np.linspace(0, volume.shape[0] - 1, _MAX_INITIAL_LAYER_COUNT).round())
        particle = _trace_outline(volume, layers * z_spacing, point, radius_range)
    else:
        particle = _trace_outline(volume, np.array([z]), point, radius_range)
    is_plausible = _rate_fit(particle, point, radius_range)[0] > 0
    return particle if is_plausible else create_round_particle(np.r_[z, point], radius, mode)
