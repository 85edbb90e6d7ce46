"""The "path" segmenter: the globally optimal closed border, as an outline or as a surface."""

from gpuinvariants.particles import Particles
from gpuinvariants.segment.closed_path import segment_by_closed_path
from gpuinvariants.segment.graph_cut import segment_by_graph_cut
from gpuinvariants.volume import Volume


def segment_by_optimal_border(volume: Volume, particles: Particles) -> Particles:
    """Segment surfaces by a minimum cut, and outlines by dynamic programming."""
    segment = segment_by_graph_cut if particles.mode == "confocal" else segment_by_closed_path
    return segment(volume, particles)
