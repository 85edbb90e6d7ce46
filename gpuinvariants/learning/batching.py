"""Grouping single grains into batches, each of which is one volume on the backend."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuinvariants.backend import Backend
from gpuinvariants.descriptors.base import Descriptor
from gpuinvariants.descriptors.misp import Misp
from gpuinvariants.descriptors.misp_thesis import ThesisMisp
from gpuinvariants.graph_cache import capture_graph
from gpuinvariants.io.crops import Crop, batch_crops
from gpuinvariants.learning.dataset import LoadedExample, ParticleDataset
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.stages import locate
from gpuinvariants.types import Mode
from gpuinvariants.volume import ImageBatch, Volume

_BASE_BATCH_SIZE = 32
_MAX_DEVICE_BATCH_SIZE = 512
_DEVICE_BYTES_PER_EXAMPLE = 2**25  # for all threads' batches together
_VOXELS_PER_EXAMPLE = 2**18
_MAX_BATCH_VOXELS = 2**25
# These reach other layers only through `offset_centres_in_z`, which stays within a particle's own focus stack.
_STACK_BATCH_DESCRIPTORS = (Misp, ThesisMisp)


class _BatchKey(NamedTuple):
    """Examples with equal keys can share a batch."""

    image_depth: int | None
    """None for a stored particle, whose depth may differ from the others'."""
    is_planar: bool
    channel_count: int
    rgb: bool
    channel: int
    spacing: tuple[float, float, float]


def _get_batch_key(header: Volume, is_stored_particle: bool) -> _BatchKey:
    return _BatchKey(
        image_depth=None if is_stored_particle else header.shape[0],
        is_planar=header.is_planar,
        channel_count=len(header.data),
        rgb=header.rgb,
        channel=header.channel or 0,
        spacing=header.spacing,
    )


def choose_batch_size(descriptor: Descriptor, backend: Backend) -> int:
    """Return a size that stays in a CPU's cache, or that spreads a GPU's launches over many crops.

    Cubes and networks need much memory for each particle, so their batches stay small.
    """
    if backend.name == "cpu" or descriptor.mode == "confocal" or not descriptor.supports_graph_capture:
        return _BASE_BATCH_SIZE
    return min(max(backend.total_memory // _DEVICE_BYTES_PER_EXAMPLE, _BASE_BATCH_SIZE), _MAX_DEVICE_BATCH_SIZE)


def plan_batches(dataset: ParticleDataset, descriptor: Descriptor, backend: Backend) -> Iterator[list[int]]:
    """Yield the rows of each batch. Sorting by size limits the padding."""
    batch_size = choose_batch_size(descriptor, backend)
    max_voxel_count = min(batch_size * _VOXELS_PER_EXAMPLE, _MAX_BATCH_VOXELS)
    rows_by_header = defaultdict(list)
    for row, header in enumerate(dataset.headers):
        rows_by_header[header].append(row)
    headers_by_key = defaultdict(list)
    for header, rows in rows_by_header.items():
        headers_by_key[_get_batch_key(header, dataset.examples[rows[0]].is_stored_particle)].append(header)

    for key, headers in headers_by_key.items():
        can_share = key.image_depth in (None, 1) or type(descriptor) in _STACK_BATCH_DESCRIPTORS
        batch: list[int] = []
        for header in sorted(headers, key=lambda header: max(header.shape)):
            padded_voxel_count = header.shape[0] * max(header.shape) ** 2
            capacity = min(max_voxel_count // padded_voxel_count, batch_size) if can_share else 1
            for row in rows_by_header[header]:
                if batch and len(batch) >= capacity:
                    yield batch
                    batch = []
                batch.append(row)
        yield batch


@capture_graph
def _locate_as_graph(images: Volume, mode: Mode) -> Particles:
    return locate(images, mode)


def outline_images(images: Volume, mode: Mode, backend: Backend) -> tuple[Volume, Particles]:
    """Return an `ImageBatch` or one 3D image on `backend`, and the particle of each image."""
    volume = images.to(backend)
    return volume, _locate_as_graph(volume, mode) if mode == "transmitted" else locate(volume, mode)


def outline_batch(examples: Sequence[LoadedExample], mode: Mode, backend: Backend) -> tuple[Volume, Particles]:
    """Return one batch as a volume on `backend`, with a particle for each example. Stored outlines are reused."""
    crops = [Crop(image, particle) for image, particle in examples if particle is not None]
    if crops:
        volume, particles = batch_crops(crops)
        return volume.to(backend), particles.map(backend.transfer_array)
    images = [image for image, _ in examples]
    is_single_volume = len(images) == 1 and not images[0].is_planar
    return outline_images(images[0] if is_single_volume else ImageBatch.from_images(images), mode, backend)
