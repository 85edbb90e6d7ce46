"""Polar samples around circles, and a learned kernel's Haar integral over their rotations."""

import math
from collections.abc import Sequence

from gpuinvariants.types import FloatArray

from .loader import allocate, launch_blocks, launch_threads


def sample_rings(
    octaves: Sequence[FloatArray],
    pixel_size: tuple[float, float],
    max_radius: float,
    circles: FloatArray,
    offsets: FloatArray,
) -> FloatArray:
    point_count = offsets.shape[1]
    samples = allocate((len(circles), point_count, 3))
    for index, octave in enumerate(octaves):
        launch_threads(
            "polar.sample_rings",
            len(circles) * point_count,
            octave=octave,
            circles=circles,
            offsets=offsets,
            samples=samples,
            point_count=point_count,
            height=octave.shape[1],
            width=octave.shape[2],
            pixel_height=pixel_size[0] * 2**index,
            pixel_width=pixel_size[1] * 2**index,
            min_radius=max_radius * 2 ** (index - 1) if index else -math.inf,
            max_radius=max_radius * 2**index if index + 1 < len(octaves) else math.inf,
        )
    return samples


def integrate_polar_kernel(
    samples: FloatArray, log_radii: FloatArray, layers: Sequence[FloatArray], shift_weights: FloatArray
) -> FloatArray:
    first, second, third, head, last = layers
    output_count = last.shape[1]
    outputs = allocate((len(samples), output_count + 2))
    launch_blocks(
        "polar.integrate_polar_kernel",
        len(samples),
        samples=samples,
        log_radii=log_radii,
        first=first,
        second=second,
        third=third,
        head=head,
        last=last,
        shift_weights=shift_weights,
        outputs=outputs,
        output_count=output_count,
    )
    return outputs
