"""Spatially aware coding of exemplar patches (Kong et al. 2016). docs/saco.md explains it."""

from gpuinvariants.saco.alignment import align, grain_views, k_medoids, turn_distances
from gpuinvariants.saco.backbones import Backbone
from gpuinvariants.saco.coding import Coder, pooled
from gpuinvariants.saco.pictures import grain_pictures
from gpuinvariants.saco.selection import Objective, select_exemplars
from gpuinvariants.saco.similarity import SimilarityGraph, similarity_graph

__all__ = [
    "Backbone",
    "Coder",
    "Objective",
    "SimilarityGraph",
    "align",
    "grain_pictures",
    "grain_views",
    "k_medoids",
    "pooled",
    "select_exemplars",
    "similarity_graph",
    "turn_distances",
]
