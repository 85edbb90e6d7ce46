"""Haar integrals over entire volumes (thesis chapters 4 to 7). docs/invariants.md defines them."""

from gpuinvariants.haar.co_occurrence import SelectedKernels, co_occurrence, select_kernels
from gpuinvariants.haar.direct import all_rotations, direct, planar_rotations
from gpuinvariants.haar.planar import n_point
from gpuinvariants.haar.scales import rescaled
from gpuinvariants.haar.sensors import Sensor, level, power
from gpuinvariants.haar.three_point import three_point
from gpuinvariants.haar.two_point import thesis_invariants, two_point
from gpuinvariants.haar.voxels import VoxelModel, train_voxels, voxel_features

__all__ = [
    "SelectedKernels",
    "Sensor",
    "VoxelModel",
    "all_rotations",
    "co_occurrence",
    "direct",
    "level",
    "n_point",
    "planar_rotations",
    "power",
    "rescaled",
    "select_kernels",
    "thesis_invariants",
    "three_point",
    "train_voxels",
    "two_point",
    "voxel_features",
]
