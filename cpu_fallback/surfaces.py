"""The closed surface of highest gain around each particle, as a minimum cut."""

import numpy as np

from gpuinvariants.types import IntArray

_INFINITE_CAPACITY = 2**24


def find_optimal_surfaces(gains: IntArray, neighbours: IntArray, stiffness: int) -> IntArray:
    """(n, rays): how many samples of each ray are inside the smallest surface that encloses the largest sum of `gains`.

    `gains` is (n, samples, rays) in int32. `neighbours` (slots, rays) lists each ray's adjacent rays, followed by -1,
    and is symmetric. Each sample by which two adjacent rays differ costs `stiffness`.
    """
    from scipy import sparse
    from scipy.sparse import csgraph

    particle_count, sample_count, ray_count = gains.shape
    nodes = np.arange(sample_count * ray_count).reshape(sample_count, ray_count)
    source = nodes.size
    sink = source + 1
    slots, rays = np.nonzero(neighbours >= 0)

    # Each group of edges is (tails, heads, capacities). If a sample is inside, so is every sample nearer the centre.
    radial_edges = (nodes[1:], nodes[:-1], np.full(nodes[1:].size, _INFINITE_CAPACITY))
    lateral_edges = (nodes[:, rays], nodes[:, neighbours[slots, rays]], np.full(sample_count * len(rays), stiffness))
    inside_counts = np.empty((particle_count, ray_count), np.int32)
    for row, node_gains in enumerate(gains):
        is_positive = node_gains > 0
        terminal_edges = (np.where(is_positive, source, nodes), np.where(is_positive, nodes, sink), np.abs(node_gains))
        tails, heads, capacities = (
            np.concatenate(groups, axis=None)
            for groups in zip(terminal_edges, radial_edges, lateral_edges, strict=True)
        )
        graph = sparse.csr_array((capacities.astype(np.int32), (tails, heads)), (sink + 1, sink + 1))
        residual_graph = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
        inside_nodes = csgraph.breadth_first_order(residual_graph, source, return_predecessors=False)[1:]
        inside_counts[row] = np.bincount(inside_nodes % ray_count, minlength=ray_count)
    return inside_counts
