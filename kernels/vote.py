"""Sphere voting within layers."""

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .loader import WARP_SIZE, allocate, allocate_zeros, launch_threads

_HISTOGRAM_COPIES = 16
_HISTOGRAM_BINS = 4096


def compute_layer_gradients(layers: FloatArray, spacing: tuple[float, float]) -> tuple[FloatArray, IntArray]:
    _, height, width = layers.shape
    dy, dx = spacing
    gradients = allocate((3, *layers.shape))
    histograms = allocate_zeros((_HISTOGRAM_COPIES, _HISTOGRAM_BINS), np.int32)
    launch_threads(
        "vote.compute_layer_gradients",
        layers.size,
        layers=layers,
        gradients=gradients,
        histograms=histograms,
        height=height,
        width=width,
        y_scale=dx / dy,
    )
    return gradients, histograms.sum(axis=0, dtype=np.int32)


def vote_circles(
    gradients: FloatArray,
    threshold: FloatArray,
    spacing: tuple[float, float],
    grids: IntArray,
    scales: FloatArray,
    cell_count: int,
) -> IntArray:
    _, depth, height, width = gradients.shape
    dy, dx = spacing
    votes = allocate_zeros((depth, cell_count), np.int32)
    launch_threads(
        "vote.cast_votes",
        depth * height * width,
        gradients=gradients,
        threshold=threshold,
        grids=grids,
        scales=scales,
        votes=votes,
        radius_count=len(grids),
        cell_count=cell_count,
        height=height,
        width=width,
        dy=dy,
        dx=dx,
    )

    maxima = allocate((2, cell_count), np.int32)
    launch_threads(
        "vote.reduce_layers", cell_count, votes=votes, grids=grids, maxima=maxima, radius_count=len(grids), depth=depth
    )
    return maxima


def find_peaks(
    votes: IntArray, grids: IntArray, scales: FloatArray, min_support: float, capacity: int
) -> tuple[FloatArray, IntArray]:
    cell_count = votes.shape[1]
    max_peak_count = cell_count // 4 + 1  # no two peaks of a grid are neighbours
    peak_count = allocate_zeros(1, np.int32)
    peak_cells = allocate(max_peak_count, np.int32)
    supports = allocate(max_peak_count)
    launch_threads(
        "vote.list_peaks",
        cell_count,
        votes=votes,
        grids=grids,
        scales=scales,
        peak_count=peak_count,
        peak_cells=peak_cells,
        supports=supports,
        radius_count=len(grids),
        min_support=min_support,
    )

    peaks = allocate_zeros((capacity, 5))
    launch_threads(
        "vote.rank_peaks",
        max_peak_count,
        peak_count=peak_count,
        peak_cells=peak_cells,
        supports=supports,
        layers=votes[1],
        grids=grids,
        scales=scales,
        peaks=peaks,
        radius_count=len(grids),
        capacity=capacity,
    )
    return peaks, peak_count[0]


def discard_enclosed_peaks(peaks: FloatArray, max_support_fraction: float, max_radius_fraction: float) -> FloatArray:
    supports = allocate(len(peaks))
    launch_threads(
        "vote.discard_enclosed_peaks",
        WARP_SIZE * len(peaks),
        peaks=peaks,
        supports=supports,
        max_support_fraction=max_support_fraction,
        max_radius_fraction=max_radius_fraction,
    )
    return supports
