"""The images that train a detector: windows of annotated fields, and single grains. Pixels are read on demand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, override

import numpy as np

from gpuinvariants.defaults import DEFAULT_TILE_VOXELS
from gpuinvariants.detect.learned import compute_box_circles, convert_circles, find_circle_layers
from gpuinvariants.detect.pyramid import PATCH_RADIUS_PX, PATCH_SIZE, ContrastPyramid, PyramidSettings
from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.stages import locate
from gpuinvariants.pipeline.tiling import TileBounds, get_tile_window, split_into_tiles
from gpuinvariants.types import BoolArray, FloatArray, IntArray
from gpuinvariants.volume import Volume

BACKGROUND_CLASS = 0
"""The classes of objects count from 1."""
IGNORED_CLASS = -1

_MIN_BORDER_DISTANCE = 0.8  # in radii. Truncated objects are often unmarked, so they are never background.
_GRAIN_OCTAVE_COUNT = 2
_REGION_PROBE_COUNT = 16  # along each side of a window


class LoadedImage(NamedTuple):
    volume: Volume
    particles: Particles
    """The annotated circles in `volume`, each in its sharpest layer."""
    pyramid: ContrastPyramid
    circles: FloatArray
    """The same circles in `pyramid`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingImage:
    circles: FloatArray
    """(n, 4): the layer or NaN, y, x and the radius or NaN, as in `detect.pyramid`."""
    classes: IntArray
    group: str

    def read_volume(self) -> Volume:
        raise NotImplementedError

    def locate_objects(self, volume: Volume) -> Particles:
        """Return the annotated circles. One without a stated layer lies in its sharpest."""
        layers = np.minimum(self.circles[:, 0], volume.shape[0] - 1)
        has_no_layer = np.isnan(layers)
        layers[has_no_layer] = find_circle_layers(volume, self.circles[has_no_layer])
        return convert_circles(volume, self.circles, layers)

    def load(self, settings: PyramidSettings) -> LoadedImage:
        raise NotImplementedError

    def find_annotated_circles(self, circles: FloatArray) -> BoolArray:
        """Return which of the pyramid's `circles` lie where every object is marked."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldWindow(TrainingImage):
    """An annotated field, or one tile of a large one."""

    field: AnnotatedField
    reading: Reading
    bounds: TileBounds
    pixel_size: FloatArray
    """(y, x)."""

    @property
    def extent(self) -> FloatArray:
        return self.pixel_size * [len(bounds) for bounds in self.bounds]

    @override
    def read_volume(self) -> Volume:
        with open_image(self.field.paths, self.reading) as image:
            volume = image.read(get_tile_window(self.bounds))
        return replace(volume, data=np.ascontiguousarray(volume.data))

    @override
    def load(self, settings: PyramidSettings) -> LoadedImage:
        volume = self.read_volume()
        particles = self.locate_objects(volume)
        pyramid = settings.build_pyramid(volume)
        layers = pyramid.find_nearest_layers(particles.centres[:, 0] / volume.spacing[0])
        return LoadedImage(volume, particles, pyramid, np.column_stack([layers, self.circles[:, 1:]]))

    def find_interior_circles(self, circles: FloatArray, margins: FloatArray | float) -> BoolArray:
        centres = circles[:, 1:3]
        return np.asarray(np.minimum(centres, self.extent - centres).min(axis=1) > margins)

    @override
    def find_annotated_circles(self, circles: FloatArray) -> BoolArray:
        field_points = circles[:, 1:3] / self.pixel_size - 0.5 + [bounds.start for bounds in self.bounds]
        is_whole = self.find_interior_circles(circles, _MIN_BORDER_DISTANCE * circles[:, 3])
        return is_whole & ~self.field.find_unannotated_points(field_points)

    def estimate_annotated_area(self, margin: float) -> float:
        """Return the area beyond `margin` from the border in which every object is marked."""
        interior = np.maximum(self.extent - 2 * margin, 0)
        fractions = (np.indices((_REGION_PROBE_COUNT,) * 2).reshape(2, -1).T + 0.5) / _REGION_PROBE_COUNT
        probes = np.pad(margin + fractions * interior, ((0, 0), (1, 1)))
        return float(interior.prod() * self.find_annotated_circles(probes).mean())


@dataclass(frozen=True, eq=False, kw_only=True)
class GrainImage(TrainingImage):
    """A crop with one labelled particle. What surrounds that particle is not annotated."""

    dataset: ParticleDataset
    example: Example

    @override
    def read_volume(self) -> Volume:
        return self.dataset.load_example(self.example)[0]

    @override
    def load(self, settings: PyramidSettings) -> LoadedImage:
        volume = self.read_volume()
        particles = self.locate_objects(volume)
        patches = settings.cut_particle_patches(volume, particles.centres, particles.radius)
        radius = float(self.circles[0, 3])
        pyramid = ContrastPyramid.from_contrast(patches, radius / PATCH_RADIUS_PX, _GRAIN_OCTAVE_COUNT)
        centre = PATCH_SIZE / 2 * pyramid.pixel_size[0]
        return LoadedImage(volume, particles, pyramid, np.array([[0, centre, centre, radius]], np.float32))

    @override
    def find_annotated_circles(self, circles: FloatArray) -> BoolArray:
        return np.zeros(len(circles), bool)


def load_field_headers(fields: Sequence[AnnotatedField], reading: Reading) -> list[Volume]:
    headers = []
    for field in fields:
        with open_image(field.paths, field.get_reading(reading)) as image:
            image.warn_about_unselected_dimensions()
            headers.append(image.get_header())
    return headers


def unify_units(field_headers: Sequence[Volume], grains: ParticleDataset) -> list[Volume]:
    """Load the grains' headers, and return the fields'. The unit is pixels if no image has a voxel size."""
    fields_are_in_pixels = all(header.in_pixels or header.voxel_size[2] is None for header in field_headers)
    if grains.examples:
        grains.load_headers(allow_pixel_fallback=fields_are_in_pixels)
    if fields_are_in_pixels:
        field_headers = [replace(header, in_pixels=True) for header in field_headers]
    names_by_unit = {header.unit: header.name for header in (*field_headers, *grains.headers)}
    if len(names_by_unit) > 1:
        raise InputError(
            f"{names_by_unit['px']} is measured in pixels, and {names_by_unit['um']} in micrometres. Set voxel_size "
            "(--voxel-size Z,Y,X), or pixels=True (--pixels) if all images come from one microscope."
        )
    return list(field_headers)


def split_field(
    field: AnnotatedField, header: Volume, reading: Reading, class_indices: Mapping[str, int]
) -> list[FieldWindow]:
    """Return the windows of a field that have objects or annotated background."""
    pixel_size = np.array(header.spacing[1:])
    layers = np.array([math.nan if item.layer is None else item.layer for item in field.objects])
    classes = np.array([IGNORED_CLASS if item.is_ignored else class_indices[item.label] for item in field.objects], int)
    radii = field.radii * math.sqrt(pixel_size.prod())
    windows = []
    for bounds in split_into_tiles(header.shape, (1, 1), DEFAULT_TILE_VOXELS):
        centres = field.centres + 0.5 - [axis_bounds.start for axis_bounds in bounds]
        is_inside = ((centres >= 0) & (centres <= [len(axis_bounds) for axis_bounds in bounds])).all(axis=1)
        window = FieldWindow(
            circles=np.column_stack([layers, centres * pixel_size, radii])[is_inside].astype(np.float32),
            classes=classes[is_inside],
            group=field.group or field.name,
            field=field,
            reading=replace(field.get_reading(reading), pixels=header.in_pixels),
            bounds=bounds,
            pixel_size=pixel_size,
        )
        if is_inside.any() or window.estimate_annotated_area(margin=0):
            windows.append(window)
    return windows


def locate_grain(dataset: ParticleDataset, example: Example, class_index: int) -> GrainImage:
    volume, particle = dataset.load_example(example)
    if particle is not None and particle.mode != "transmitted":
        raise InputError(f"{example.path} is a confocal result, which cannot be mixed with annotated fields. Omit it.")
    centres, radii = compute_box_circles(locate(volume, "transmitted") if particle is None else particle)
    z, y, x = centres[0].tolist()
    dz, dy, dx = volume.spacing
    return GrainImage(
        circles=np.array([[round(z / dz), y + dy / 2, x + dx / 2, radii[0]]], np.float32),
        classes=np.array([class_index]),
        group=example.group,
        dataset=dataset,
        example=example,
    )
