"""The size, position, second moments and intensities of each label, accumulated over windows of a label image.

A window is run-length encoded along x, so the geometry costs one comparison per voxel and the rest is per run.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuinvariants.backend import choose_backend
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.io.images import Window
from gpuinvariants.pipeline.masks import LabelImage
from gpuinvariants.types import Array, FloatArray, IntArray

_UPPER_TRIANGLE = np.triu_indices(3)


class Intensities(NamedTuple):
    """Statistics of each region's grey values, each of shape (n, channels)."""

    mean: FloatArray
    variance: FloatArray
    minimum: FloatArray
    maximum: FloatArray


@dataclass(frozen=True, eq=False)
class RegionStatistics:
    """One row for each label, in ascending order. Lengths are in voxels."""

    labels: IntArray
    voxel_counts: IntArray
    boxes: IntArray
    """(n, 2, 3): the start (z, y, x), then the stop."""
    centroids: FloatArray
    """(n, 3)."""
    covariances: FloatArray
    """(n, 6): the upper triangle of the covariance of the voxels' positions."""
    intensities: Intensities | None = None

    def select_geometry(self, rows: IntArray) -> RegionStatistics:
        """Return some rows, without intensities."""
        return RegionStatistics(
            labels=self.labels[rows],
            voxel_counts=self.voxel_counts[rows],
            boxes=self.boxes[rows],
            centroids=self.centroids[rows],
            covariances=self.covariances[rows],
        )

    def measure_shapes(self, spacing: Sequence[float], is_3d: bool) -> dict[str, FloatArray]:
        """Return the size, and the axes of the ellipse or ellipsoid of equal second moments, by column name."""
        dimension_count = 3 if is_3d else 2
        scales = np.array(spacing)
        covariances = np.zeros((len(self.labels), 3, 3))
        covariances[:, *_UPPER_TRIANGLE] = self.covariances
        covariances *= np.outer(scales, scales)
        variances = np.linalg.eigvalsh(covariances[:, -dimension_count:, -dimension_count:], UPLO="U")
        # The variance along a semi-axis a of a solid ellipsoid in d dimensions is a² / (d + 2).
        axes = 2 * np.sqrt((dimension_count + 2) * variances.clip(min=0))
        size = self.voxel_counts * scales[-dimension_count:].prod()
        if is_3d:
            return {
                "volume_{unit}3": size,
                "diameter_{unit}": np.cbrt(6 / np.pi * size),
                "major_axis_{unit}": axes[:, 2],
                "middle_axis_{unit}": axes[:, 1],
                "minor_axis_{unit}": axes[:, 0],
            }
        return {
            "area_{unit}2": size,
            "diameter_{unit}": np.sqrt(4 / np.pi * size),
            "major_axis_{unit}": axes[:, 1],
            "minor_axis_{unit}": axes[:, 0],
        }


def _find_group_starts(sorted_labels: IntArray) -> IntArray:
    is_start = np.ones(len(sorted_labels), bool)
    is_start[1:] = sorted_labels[1:] != sorted_labels[:-1]
    return np.flatnonzero(is_start)


def _merge_rows(parts: RegionStatistics) -> RegionStatistics:
    """Merge the rows of equal labels, which are consecutive. Second moments follow the parallel-axis theorem."""
    starts = _find_group_starts(parts.labels)
    part_counts = np.diff(starts, append=len(parts.labels))
    voxel_counts = np.add.reduceat(parts.voxel_counts, starts)

    def average(values: FloatArray) -> FloatArray:
        means: FloatArray = np.add.reduceat(values * parts.voxel_counts[:, None], starts) / voxel_counts[:, None]
        return means

    centroids = average(parts.centroids)
    offsets = parts.centroids - centroids.repeat(part_counts, axis=0)
    covariances = average(parts.covariances + offsets[:, _UPPER_TRIANGLE[0]] * offsets[:, _UPPER_TRIANGLE[1]])
    boxes = np.stack(
        [np.minimum.reduceat(parts.boxes[:, 0], starts), np.maximum.reduceat(parts.boxes[:, 1], starts)], axis=1
    )
    intensities = None
    if parts.intensities:
        mean = average(parts.intensities.mean)
        deviations = parts.intensities.mean - mean.repeat(part_counts, axis=0)
        intensities = Intensities(
            mean,
            average(parts.intensities.variance + deviations**2),
            np.minimum.reduceat(parts.intensities.minimum, starts),
            np.maximum.reduceat(parts.intensities.maximum, starts),
        )
    return RegionStatistics(parts.labels[starts], voxel_counts, boxes, centroids, covariances, intensities)


def _find_runs(labels: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the label, flat start index and length of each foreground run along x, sorted by label."""
    flat_labels = labels.ravel()
    is_start = np.empty(labels.size, bool)
    np.not_equal(flat_labels[1:], flat_labels[:-1], out=is_start[1:])
    is_start[:: labels.shape[2]] = True
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=labels.size)
    run_labels = flat_labels[starts]
    foreground = np.flatnonzero(run_labels != 0)
    order = foreground[np.argsort(run_labels[foreground], stable=True)]
    return run_labels[order].astype(np.uint64), starts[order], lengths[order]


def _measure_intensities(pixels: Array, voxel_indices: IntArray, voxel_counts: IntArray, depth: int) -> Intensities:
    """`voxel_indices` are grouped by region. Labels of `depth` 1 apply to every layer of `pixels`."""
    starts = np.cumsum(voxel_counts) - voxel_counts
    statistics = []
    for channel in pixels:
        values = channel.reshape(len(channel) // depth, -1).take(voxel_indices, axis=1)
        minimum = np.minimum.reduceat(values, starts, axis=1).min(axis=0)
        maximum = np.maximum.reduceat(values, starts, axis=1).max(axis=0)
        values = values.astype(np.float64, copy=False)
        mean = np.add.reduceat(values, starts, axis=1).mean(axis=0) / voxel_counts
        values -= mean.repeat(voxel_counts)
        variance = np.add.reduceat(np.square(values, out=values), starts, axis=1).mean(axis=0) / voxel_counts
        statistics.append((mean, variance, minimum, maximum))
    return Intensities(*np.array(statistics, np.float64).transpose(1, 2, 0))


def _measure_runs(labels: IntArray, first_voxels: Sequence[IntArray], lengths: IntArray) -> RegionStatistics:
    """Sum runs that are sorted by label. Each coordinate is an array of its own, which NumPy reduces fastest."""
    starts = _find_group_starts(labels)
    run_counts = np.diff(starts, append=len(labels))
    voxel_counts = np.add.reduceat(lengths, starts)
    z, y, x = first_voxels
    box_starts = [np.minimum.reduceat(indices, starts) for indices in (z, y, x)]
    box_stops = [np.maximum.reduceat(indices, starts) for indices in (z + 1, y + 1, x + lengths)]

    weights = lengths.astype(np.float64)
    run_centres = (z, y, x + (weights - 1) / 2)
    centroids = [np.add.reduceat(centres * weights, starts) / voxel_counts for centres in run_centres]
    offsets = [centres - centroid.repeat(run_counts) for centres, centroid in zip(run_centres, centroids, strict=True)]
    products = [offsets[row] * offsets[column] for row, column in zip(*_UPPER_TRIANGLE, strict=True)]
    products[-1] += (weights**2 - 1) / 12  # the variance within a run
    covariances = [np.add.reduceat(product * weights, starts) / voxel_counts for product in products]
    boxes = np.array([box_starts, box_stops]).transpose(2, 0, 1)
    return RegionStatistics(labels[starts], voxel_counts, boxes, np.transpose(centroids), np.transpose(covariances))


def measure_window(
    labels: IntArray, origin: Sequence[int] = (0, 0, 0), pixels: Array | None = None
) -> RegionStatistics:
    """Measure `labels` (z, y, x) that start at the voxel `origin`, and `pixels` (channel, z, y, x) within them."""
    run_labels, starts, lengths = _find_runs(labels)
    _, height, width = labels.shape
    rows = starts // width
    layers = rows // height
    first_voxels = (layers + origin[0], rows - layers * height + origin[1], starts - rows * width + origin[2])
    regions = _measure_runs(run_labels, first_voxels, lengths)
    if pixels is None:
        return regions
    voxel_indices = (starts - np.cumsum(lengths) + lengths).repeat(lengths)
    voxel_indices += np.arange(len(voxel_indices))
    with np.errstate(invalid="ignore"):  # an infinite grey value makes its region's variance NaN
        intensities = _measure_intensities(pixels, voxel_indices, regions.voxel_counts, len(labels))
    return replace(regions, intensities=intensities)


def merge_windows(windows: Sequence[RegionStatistics]) -> RegionStatistics:
    """Combine the windows of one image. The labels become int64, unless one is 2^63 or more."""
    order = np.argsort(np.concatenate([window.labels for window in windows]), stable=True)

    def concatenate(*arrays: Array) -> Array:
        values: Array = np.concatenate(arrays)[order]
        return values

    geometry = [(part.labels, part.voxel_counts, part.boxes, part.centroids, part.covariances) for part in windows]
    labels, voxel_counts, boxes, centroids, covariances = map(concatenate, *geometry)
    intensity_parts = [window.intensities for window in windows if window.intensities]
    intensities = Intensities(*map(concatenate, *intensity_parts)) if intensity_parts else None
    if labels.max(initial=0) <= np.iinfo(np.int64).max:
        labels = labels.astype(np.int64)
    with np.errstate(invalid="ignore"):
        return _merge_rows(RegionStatistics(labels, voxel_counts, boxes, centroids, covariances, intensities))


def measure_label_image(
    label_image: LabelImage,
    windows: Sequence[Window] | None = None,
    read_pixels: Callable[[Window], Array] | None = None,
    threads: int | None = None,
) -> RegionStatistics:
    """Measure every label. `windows` partition the image, by default into slabs. Only the caller's thread reads."""
    windows = windows or label_image.list_slabs()

    def generate_jobs() -> Iterator[Callable[[], RegionStatistics]]:
        for index, window in enumerate(windows):
            labels = label_image.read_labels(window)
            # The first window is measured even if it is empty, because it supplies the number of channels.
            if index == 0 or labels.any():
                origin = [axis.start or 0 for axis in window]
                yield functools.partial(measure_window, labels, origin, read_pixels(window) if read_pixels else None)

    if len(windows) == 1:
        return merge_windows([job() for job in generate_jobs()])
    return merge_windows(list(map_in_threads(operator.call, generate_jobs(), choose_backend("cpu"), threads)))
