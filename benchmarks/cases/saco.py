"""SACO's steps. benchmarks/test_grains.py times the selection and the coding beside their peers."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from benchmarks.cases.case import Arguments, Case, compare_with_peer, is_finite_of_length
from benchmarks.cases.stages import make_particle_case
from benchmarks.references import make_scan_baseline

VIEW_SHAPE = (16, 120)  # rings, rays
CLUSTER_COUNT = 4


def make_turn_case(inputs, canonical_count):
    """Compare views with their nearest canonical ones, of which they are exact rotations."""
    canonical = inputs.rng.normal(size=(canonical_count, *VIEW_SHAPE)).astype(np.float32)
    indices = np.arange(inputs.choose(20, 1000)) % canonical_count
    views = np.roll(canonical[indices], 30, axis=2)
    return Arguments(views, canonical), indices, make_scan_baseline(views, canonical)


def make_alignment_case(inputs):
    arguments, indices, baseline = make_turn_case(inputs, canonical_count=2)
    return Case(arguments, lambda result: np.array_equal(result[0], indices), baseline)


def make_distance_case(inputs):
    arguments, indices, baseline = make_turn_case(inputs, canonical_count=inputs.choose(20, 200))
    return Case(arguments, lambda result: np.array_equal(result[0].argmin(axis=1), indices), baseline)


def make_representative_case(inputs, convert_distances):
    """Choose one row from each of several distant clusters."""
    clusters = np.arange(inputs.choose(40, 2000)) % CLUSTER_COUNT
    points = 20 * np.eye(CLUSTER_COUNT)[clusters] + inputs.rng.normal(size=(len(clusters), CLUSTER_COUNT))
    matrix = convert_distances(cdist(points, points).astype(np.float32))
    return Case(
        Arguments(matrix, CLUSTER_COUNT),
        lambda rows: len(set(clusters[rows])) == CLUSTER_COUNT,
        make_scan_baseline(matrix),
    )


def make_graph_case(inputs):
    features = inputs.rng.normal(size=(inputs.choose(200, 10_000), 128)).astype(np.float32)

    def find_neighbours():
        distances, _ = NearestNeighbors(n_neighbors=64).fit(features).kneighbors(features)
        return np.exp(-(distances**2) / np.mean(distances**2)).sum(axis=1)

    return compare_with_peer(
        Arguments(features),
        "scikit-learn `NearestNeighbors`",
        find_neighbours,
        select=lambda graph: graph.similarity.sum(axis=1),
    )


def make_pooling_case(inputs):
    codes = inputs.rng.normal(size=(inputs.choose(4, 256), 64, 600)).astype(np.float32)
    return Case(Arguments(codes), is_finite_of_length(len(codes)), make_scan_baseline(codes))


CASES = {
    "saco.grain_pictures": lambda inputs: make_particle_case(inputs, size=224, colour=False),
    "saco.grain_views": make_particle_case,
    "saco.align": make_alignment_case,
    "saco.turn_distances": make_distance_case,
    "saco.k_medoids": lambda inputs: make_representative_case(inputs, lambda distances: distances),
    "saco.select_exemplars": lambda inputs: make_representative_case(inputs, lambda distances: np.exp(-distances / 5)),
    "saco.similarity_graph": make_graph_case,
    "saco.pooled": make_pooling_case,
}
