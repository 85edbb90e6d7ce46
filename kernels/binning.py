"""Binning of a stack's layers."""

from gpuinvariants.types import Array, FloatArray

from .loader import allocate, launch_threads


def bin_layers(stack: Array, first: int, stride: int, factors: tuple[int, int]) -> FloatArray:
    depth, height, width = stack.shape
    bin_height, bin_width = factors
    binned = allocate((len(range(first, depth, stride)), height // bin_height, width // bin_width))
    launch_threads(
        "binning.bin_layers",
        binned.size,
        pixel_dtype=stack.dtype,
        stack=stack,
        binned=binned,
        first_layer=first,
        layer_stride=stride,
        height=height,
        width=width,
        bin_height=bin_height,
        bin_width=bin_width,
    )
    return binned
