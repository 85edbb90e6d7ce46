"""Ring invariants at every pixel, and the circles that a perceptron proposes from them."""

import math

import numpy as np

from gpuinvariants.types import FloatArray, IntArray

from .loader import WARP_SIZE, allocate, allocate_zeros, divide_rounding_up, launch_threads

_PLANE_COUNT = 8
_FILTER_SIZE = 9


def compute_fields(
    images: FloatArray, origin: tuple[float, float], step: tuple[float, float], shape: tuple[int, int]
) -> FloatArray:
    image_count, image_height, image_width, _ = images.shape
    height, width = shape
    fields = allocate((image_count, _PLANE_COUNT, height, width))
    launch_threads(
        "proposals.compute_fields",
        image_count * height * width,
        images=images,
        fields=fields,
        image_height=image_height,
        image_width=image_width,
        height=height,
        width=width,
        origin_y=origin[0],
        origin_x=origin[1],
        step_y=step[0],
        step_x=step[1],
    )
    return fields


def score_pixels(
    fields: FloatArray, filters: FloatArray, layout: IntArray, first: FloatArray, second: FloatArray, last: FloatArray
) -> FloatArray:
    image_count, _, height, width = fields.shape
    scores = allocate((image_count, height - _FILTER_SIZE + 1, width - _FILTER_SIZE + 1, 2))
    launch_threads(
        "proposals.score_pixels",
        scores.size // 2,
        fields=fields,
        filters=filters,
        layout=layout,
        first=first,
        second=second,
        last=last,
        scores=scores,
        field_count=len(layout),
        height=height,
        width=width,
    )
    return scores


def decode_circles(
    scores: FloatArray, min_logit: float, origin: tuple[float, float], step: float, radius: float
) -> tuple[FloatArray, IntArray]:
    depth, height, width, _ = scores.shape
    flags = allocate(depth * height * width, np.int32)
    circles = allocate((len(flags), 4))
    launch_threads(
        "proposals.decode_circles",
        len(flags),
        scores=scores,
        circles=circles,
        flags=flags,
        height=height,
        width=width,
        min_logit=min_logit,
        origin_y=origin[0],
        origin_x=origin[1],
        step=step,
        radius=radius,
    )
    return circles, flags


def compact_indices(flags: IntArray) -> tuple[IntArray, IntArray]:
    # A thread adds the counts of earlier chunks and the flags of its own, which this size balances.
    chunk_size = math.isqrt(len(flags)) + 1
    counts = allocate(divide_rounding_up(len(flags), chunk_size), np.int32)
    launch_threads(
        "proposals.count_flags",
        WARP_SIZE * len(counts),
        flags=flags,
        counts=counts,
        flag_count=len(flags),
        chunk_size=chunk_size,
    )
    indices = allocate_zeros(len(flags), np.int32)
    total_count = allocate_zeros(1, np.int32)
    launch_threads(
        "proposals.write_flagged_indices",
        len(flags),
        flags=flags,
        counts=counts,
        indices=indices,
        total_count=total_count,
        chunk_size=chunk_size,
    )
    return indices, total_count[0]
