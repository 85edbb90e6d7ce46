"""The objects of a Labels layer, as particles."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.defaults import DEFAULT_TILE_VOXELS
from gpuinvariants.io.formats.source import ImageSource
from gpuinvariants.io.images import FULL_WINDOW, ImageFile, Reading
from gpuinvariants.io.label_images import ParticleRaster
from gpuinvariants.napari_plugin.layers import LayerSnapshot
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.cutouts import plan_cutouts
from gpuinvariants.pipeline.masks import LabelImage, are_binary, split_components
from gpuinvariants.pipeline.region_statistics import RegionStatistics
from gpuinvariants.pipeline.tile_analysis import find_rows_in_tile
from gpuinvariants.pipeline.tiling import get_tile_window, split_into_tiles
from gpuinvariants.types import FloatArray, Mode
from gpuinvariants.volume import Volume

_HALO_RADII = 4  # no segmenter, descriptor or learned detector reads further from a centre


class ParticleBatch(NamedTuple):
    """Particles and the volume that holds them, on the backend."""

    values: list[int]
    volume: Volume
    particles: Particles
    offsets: FloatArray
    """What moves the particles' centres into the image's coordinates."""

    def convert_to_image_coordinates(self, particles: Particles) -> list[Particles]:
        """Return the rows of `particles`, which correspond to the batch's, on the host."""
        centres, border, score = to_host(*particles.arrays)
        particles = Particles(centres + self.offsets, border, score, particles.mode)
        return [particles[[row]] for row in range(len(particles))]


def get_label_reader(layer: LayerSnapshot) -> LabelImage:
    labels = layer.open_image(Reading())
    return LabelImage(layer.name, labels.shape, lambda window: labels.read_pixels(window)[0])


def split_binary_layer(layer: LayerSnapshot) -> LayerSnapshot:
    """Return `layer` itself, unless it is a binary mask of several objects, which then get a value each."""
    labels = get_label_reader(layer)
    if layer.raster or not are_binary([labels], labels.list_slabs()):
        return layer
    with ExitStack() as exit_stack:
        components = split_components(labels, exit_stack)
        if components is labels:
            return layer
        values = np.array(components.read_labels(FULL_WINDOW))
    source = ImageSource("ZYX", values.shape, values.dtype, layer.source.voxel_size, values.__getitem__)
    return replace(layer, source=source, features=None)


def iterate_mask_batches(
    image: ImageFile, labels: LabelImage, regions: RegionStatistics, mode: Mode, backend: Backend
) -> Iterator[ParticleBatch]:
    """Yield the objects of `regions`, each isolated on its background as with `analyze --masks`."""
    header = image.get_header()
    for cut_objects in plan_cutouts(image.read, header, labels, regions, mode, backend):
        batch = cut_objects()
        offsets = batch.regions.centroids * header.spacing - to_host(batch.particles.centres)[0]
        yield ParticleBatch(batch.regions.labels.tolist(), batch.volume, batch.particles, offsets)


def iterate_tile_batches(
    image: ImageFile, particles_by_value: Mapping[int, Particles], backend: Backend
) -> Iterator[ParticleBatch]:
    """Yield particles of the image in their surroundings, tile by tile."""
    if not particles_by_value:
        return
    header = image.get_header()
    values = np.array(list(particles_by_value))
    particles = list(particles_by_value.values())
    centres = np.concatenate([particle.centres for particle in particles])
    ray_counts = np.array([particle.border.shape[1] for particle in particles])  # a reviewer's outline can differ
    max_radius = max(float(particle.border.max()) for particle in particles)
    halo_y, halo_x = (math.ceil(_HALO_RADII * max_radius / size) for size in header.spacing[1:])
    for tile in split_into_tiles(header.shape, (1, 1), DEFAULT_TILE_VOXELS):
        rows = find_rows_in_tile(centres, tile, header)
        if not len(rows):
            continue
        window = get_tile_window(tile, (halo_y, halo_x), (halo_y, halo_x))
        volume = image.read(window).to(backend)
        origin = np.array([0, window[1].start, window[2].start]) * header.spacing
        for ray_count in np.unique(ray_counts[rows]):
            batch_rows = rows[ray_counts[rows] == ray_count]
            batch = Particles.concatenate([particles[row] for row in batch_rows])
            batch = replace(batch, centres=(batch.centres - origin).astype(np.float32))
            yield ParticleBatch(values[batch_rows].tolist(), volume, batch.map(backend.transfer_array), origin)


def find_unedited_particles(
    raster: ParticleRaster, labels: LabelImage, regions: RegionStatistics
) -> dict[int, Particles]:
    """Return the outlines of the objects whose voxels are still as they were drawn."""
    indices_by_value = {value: index for index, value in enumerate(raster.values)}
    particles = {}
    for value, box in zip(regions.labels.tolist(), regions.boxes, strict=True):
        if (index := indices_by_value.get(value)) is not None:
            drawn_box = raster.boxes[index]
            z, y, x = map(slice, np.minimum(box[0], drawn_box[0]), np.maximum(box[1], drawn_box[1]))
            if np.array_equal(labels.read_labels((z, y, x)) == value, raster.draw((z, y, x)) == value):
                particles[value] = raster.particles[index]
    return particles
