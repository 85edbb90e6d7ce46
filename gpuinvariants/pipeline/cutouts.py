"""The objects of a label image, each isolated on its background, in place of detection and segmentation."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gpuinvariants.backend import Backend, get_backend
from gpuinvariants.errors import InputError
from gpuinvariants.io.crop_codec import EncodedCrop, create_header
from gpuinvariants.io.crop_cutting import cut_encoded_crops
from gpuinvariants.io.images import Window
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.masks import LabelImage
from gpuinvariants.pipeline.region_statistics import RegionStatistics, measure_window, merge_windows
from gpuinvariants.segment.hull import fit_star_hull
from gpuinvariants.types import Array, BackendName, BoolArray, FloatArray, IntArray, Mode
from gpuinvariants.volume import ImageBatch, Volume

_BLOCK_VOXELS = 2**23  # read at a time
_MAX_BLOCK_DEPTH = 128
_HOST_BATCH_SIZE = 32
_MAX_DEVICE_BATCH_SIZE = 1024
_DEVICE_BYTES_PER_OBJECT = 2**23  # for all threads' batches together
_DEVICE_THREAD_COUNT = 2  # one launches while the other waits; more would only hold more memory
_VOXELS_PER_OBJECT: dict[BackendName, int] = {"cpu": 2**17, "cuda": 2**16}  # larger objects shorten a batch
_BACKGROUND_MARGIN_VOXELS = 3
_NO_MASK_LAYER = -1

# How far along z a descriptor reads from an object's centre.
_CONFOCAL_REACH_RADII = 1.8
_MIN_TRANSMITTED_REACH = 24.0  # in the volume's unit
_REACH_MARGIN_LAYERS = 2


@dataclass(frozen=True, eq=False)
class CutoutBatch:
    """Objects on the grey levels of their backgrounds, concatenated along z in one volume on the backend."""

    rows: IntArray
    """The objects' indices among the label image's regions."""
    regions: RegionStatistics
    """In the field's coordinates. In a focus stack, they describe each object's own layer."""
    volume: Volume
    particles: Particles
    first_layers: IntArray
    """(n,): where each cutout starts in `volume`."""
    shapes: IntArray
    """(n, 3): each cutout's size, without the padding that only separates it from the others."""
    centres: FloatArray
    """(n, 3): each centroid within its cutout, in the volume's unit."""

    def encode_crops(self, header: Volume, particles: Particles) -> list[EncodedCrop]:
        """Return the cutouts in their stored form. `particles` are on the host."""
        windows = np.column_stack([np.outer(self.first_layers, [1, 0, 0]), self.shapes]).astype(np.int32)
        crops = cut_encoded_crops(self.volume, particles, windows)
        header = create_header(header)
        # The centres within the batch have lost precision to their offsets.
        centres = self.centres.astype(np.float32)
        return [crop._replace(header=header, centre=centre) for crop, centre in zip(crops, centres, strict=True)]


type CutoutJob = Callable[[], CutoutBatch]


def _to_window(start: IntArray, stop: IntArray) -> Window:
    z, y, x = map(slice, start, stop)
    return z, y, x


def _find_object_layer(data: Array, mask: BoolArray) -> int:
    """Return the layer in which the object is largest, and among equals the one with the most contrast."""
    gradients = np.diff(data.sum(axis=0, dtype=np.float32), axis=2)
    contrast = ((gradients * mask[..., 1:]) ** 2).sum(axis=(1, 2))
    return int(np.lexsort((contrast, mask.sum(axis=(1, 2))))[-1])


def _count_padding_layers(
    centre_depths: FloatArray, depths: IntArray, max_radii: FloatArray, header: Volume, mode: Mode
) -> tuple[IntArray, IntArray]:
    """Return the layers to add before and after each cutout, so that no descriptor reads the next one of its batch."""
    if header.is_planar or len(depths) == 1:
        return np.zeros_like(depths), np.zeros_like(depths)
    reach = _CONFOCAL_REACH_RADII * max_radii if mode == "confocal" else np.maximum(max_radii, _MIN_TRANSMITTED_REACH)
    overhangs = np.array([reach - centre_depths, reach + centre_depths]) / header.spacing[0]
    overhangs[1] += 1 - depths
    before, after = np.ceil(overhangs + _REACH_MARGIN_LAYERS).clip(min=0).astype(np.int64)
    return before, after


@dataclass(frozen=True, eq=False)
class _Block:
    """A region of the field that is in memory, starting at the voxel `origin`."""

    header: Volume
    mode: Mode
    origin: IntArray
    host_pixels: Array
    host_labels: IntArray
    pixels: Array
    """On the backend, as is `labels`."""
    labels: IntArray

    def _measure_object_layers(self, labels: IntArray, boxes: IntArray) -> RegionStatistics:
        """Measure each object of a focus stack in its own layer. `labels` ascend."""
        layer_regions = []
        for label, box in zip(labels.tolist(), boxes, strict=True):
            window = _to_window(*(box - self.origin))
            mask = np.broadcast_to(self.host_labels, self.host_pixels.shape[1:])[window] == label
            layer = _find_object_layer(self.host_pixels[:, *window], mask)
            layer_regions.append(measure_window(mask[layer][None] * label, (layer, *box[0, 1:])))
        return merge_windows(layer_regions)

    def cut_objects(self, rows: IntArray, regions: RegionStatistics, labels: IntArray, boxes: IntArray) -> CutoutBatch:
        """Isolate `regions`, which have `labels` in this block, within their `boxes`, and fit their borders."""
        header = self.header
        backend = get_backend(self.pixels)
        spacing = np.array(header.spacing)
        is_confocal = self.mode == "confocal"
        if not is_confocal and not header.is_planar:
            regions = replace(self._measure_object_layers(labels, boxes), labels=regions.labels)
        mask_layers = np.full(len(rows), _NO_MASK_LAYER) if is_confocal else regions.boxes[:, 0, 0]
        objects = np.column_stack([labels, (boxes - self.origin).reshape(-1, 6), mask_layers])

        # The exact radii stay on the backend, so the layout uses the distance to the bounding box's farthest corner.
        voxel_length = float(spacing.max() if is_confocal else spacing[1:].max())
        corner_offsets = np.maximum(
            regions.centroids - regions.boxes[:, 0], regions.boxes[:, 1] - 1 - regions.centroids
        )
        radius_bounds = np.linalg.norm(corner_offsets * spacing, axis=1) + voxel_length
        padding = np.array([is_confocal, 1, 1])
        shapes = boxes[:, 1] - boxes[:, 0] + 2 * padding
        box_centres = (regions.centroids - boxes[:, 0]) * spacing
        centres = box_centres + padding * spacing
        before, after = _count_padding_layers(centres[:, 0], shapes[:, 0], radius_bounds, header, self.mode)
        layer_counts = before + shapes[:, 0] + after
        first_layers = np.cumsum(layer_counts) - layer_counts + before
        object_indices = np.arange(len(rows)).repeat(layer_counts)
        source_layers = np.arange(len(object_indices)) + (objects[:, 1] - padding[0] - first_layers)[object_indices]
        if not is_confocal:
            source_layers = source_layers.clip(0, header.shape[0] - 1)

        device_objects = backend.transfer_array(objects.astype(np.int32))
        backgrounds, max_radii = backend.ops.measure_cutouts(
            self.pixels,
            self.labels,
            device_objects,
            backend.transfer_array(box_centres.astype(np.float32)),
            header.spacing,
        )
        layers = backend.transfer_array(np.column_stack([object_indices, source_layers]).astype(np.int32))
        _, height, width = shapes.max(axis=0).tolist()
        data, masks = backend.ops.isolate_cutouts(
            self.pixels, self.labels, device_objects, backgrounds, layers, (height, width)
        )

        volume_type = ImageBatch if header.is_planar else Volume
        volume = volume_type(data, header.voxel_size, header.in_pixels, header.rgb, header.channel, header.name)
        batch_centres = centres + np.outer(first_layers, [spacing[0], 0, 0])
        particles = fit_star_hull(
            volume_type(masks, header.voxel_size, header.in_pixels),
            backend.transfer_array(batch_centres.astype(np.float32)),
            max_radii + np.float32(voxel_length),
            self.mode,
        )
        return CutoutBatch(rows, regions, volume, particles, first_layers, shapes, centres)


def _fit_labels_to_int32(block_labels: IntArray, all_labels: IntArray) -> tuple[IntArray, IntArray]:
    """Return both for the kernels. Labels beyond int32 are replaced by their rank among the ascending `all_labels`."""
    if all_labels[-1] <= np.iinfo(np.int32).max:
        return block_labels.astype(block_labels.dtype.newbyteorder("="), copy=False), all_labels
    ranks = np.searchsorted(all_labels, block_labels.astype(all_labels.dtype, copy=False), side="right")
    return ranks.astype(np.int32), np.arange(1, len(all_labels) + 1)


def _group_by_block(
    boxes: IntArray, side_lengths: IntArray, field_depth: int, chunk_shape: Sequence[int]
) -> list[IntArray]:
    """Return the indices of the boxes that start in each block of a grid, by ascending side length."""
    if not len(boxes):
        return []
    block_depth = min(field_depth, _MAX_BLOCK_DEPTH)
    block_side = math.isqrt(_BLOCK_VOXELS // block_depth)
    blocks = boxes[:, 0] // np.maximum((block_depth, block_side, block_side), chunk_shape)
    order = np.lexsort((side_lengths, *blocks.T[::-1]))
    block_starts = np.flatnonzero(np.diff(blocks[order], axis=0).any(axis=1)) + 1
    return np.split(order, block_starts)


def _choose_batch_size(backend: Backend) -> int:
    """Return a size that stays in a CPU's cache, or that spreads a GPU's launches over many objects."""
    if backend.name == "cpu":
        return _HOST_BATCH_SIZE
    return min(max(backend.total_memory // _DEVICE_BYTES_PER_OBJECT, _HOST_BATCH_SIZE), _MAX_DEVICE_BATCH_SIZE)


def choose_thread_count(backend: Backend, threads: int | None = None) -> int | None:
    """Return the number of threads that run the jobs of `plan_cutouts`, or None for the usual default."""
    return _DEVICE_THREAD_COUNT if threads is None and backend.name == "cuda" else threads


def _split_into_batches(voxel_counts: IntArray, backend: Backend) -> Iterator[slice]:
    """Split ascending `voxel_counts` into batches, in which every object is padded to the size of the last."""
    max_batch_size = _choose_batch_size(backend)
    max_batch_voxels = max_batch_size * _VOXELS_PER_OBJECT[backend.name]
    start = 0
    while start < len(voxel_counts):
        candidates = voxel_counts[start : start + max_batch_size]
        batch_voxels = np.arange(1, len(candidates) + 1) * candidates
        batch_size = max(int(np.count_nonzero(batch_voxels <= max_batch_voxels)), 1)
        yield slice(start, start + batch_size)
        start += batch_size


def plan_cutouts(
    read_window: Callable[[Window], Volume],
    header: Volume,
    masks: LabelImage,
    regions: RegionStatistics,
    mode: Mode,
    backend: Backend,
    chunk_shape: Sequence[int] = (1, 1, 1),
) -> Iterator[CutoutJob]:
    """Yield jobs that each cut out a batch of neighbouring objects of similar size among the `regions` of `masks`.

    The iterator reads the files and uploads the pixels, so the jobs can run in any thread. It reads blocks of at least
    `chunk_shape`, the unit in which a lazy array is loaded.
    """
    if mode == "confocal" and masks.shape != header.shape:
        raise InputError(
            f"{masks.name} has one layer, and {header.name} has {header.shape[0]}. "
            'With mode "confocal", masks (--masks) must be 3D masks.'
        )
    margins = np.array([[-_BACKGROUND_MARGIN_VOXELS], [_BACKGROUND_MARGIN_VOXELS]])
    boxes = np.clip(regions.boxes + margins, 0, header.shape)
    if mode == "transmitted":
        boxes[:, :, 0] = 0, header.shape[0]
    side_lengths = (boxes[:, 1] - boxes[:, 0]).max(axis=1)
    voxel_counts = side_lengths ** (2 if header.is_planar else 3)

    for group in _group_by_block(boxes, side_lengths, header.shape[0], chunk_shape):
        origin = boxes[group, 0].min(axis=0)
        window = _to_window(origin, boxes[group, 1].max(axis=0))
        pixels = read_window(window).data
        block_labels, labels = _fit_labels_to_int32(masks.read_labels(window), regions.labels)
        backend_labels = backend.transfer_array(block_labels).astype(np.int32, copy=False)
        backend_pixels = backend.transfer_array_blocking(pixels)  # waits for the labels too
        block = _Block(header, mode, origin, pixels, block_labels, backend_pixels, backend_labels)
        for batch in _split_into_batches(voxel_counts[group], backend):
            rows = np.sort(group[batch])
            yield functools.partial(block.cut_objects, rows, regions.select_geometry(rows), labels[rows], boxes[rows])
