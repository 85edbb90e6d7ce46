"""The learned detector's second stage: each circle's class, centre and radius from polar samples around it."""

from dataclasses import dataclass

import numpy as np

from gpuinvariants.backend import DeviceCacheMixin, get_backend
from gpuinvariants.detect.pyramid import ContrastPyramid
from gpuinvariants.sampling.rays import build_ray_directions
from gpuinvariants.types import FloatArray
from gpuinvariants.volume import make_float32_array

ANGLE_COUNT = 48
RING_RADII = (0.1, 0.25, 0.4, 0.52, 0.63, 0.73, 0.82, 0.9, 0.98, 1.06, 1.15, 1.27, 1.42, 1.6, 1.8, 2.05)
"""In radii. The outer rings show what surrounds an object."""
GEOMETRY_OUTPUT_COUNT = 3
"""The outputs after the logits: the log of the radius's factor, and the centre's shift (y, x) in radii."""

_MAX_LOG_RADIUS_FACTOR = 0.7


def build_polar_offsets(with_mirror_image: bool = False) -> FloatArray:
    """Return the (2, views × angles × rings) offsets (y, x) in radii. The mirror image has y negated."""
    offsets = (build_ray_directions(ANGLE_COUNT)[:, :, None] * np.array(RING_RADII, np.float32)).reshape(2, -1)
    return np.hstack([offsets, offsets * np.array([[-1], [1]], np.float32)]) if with_mirror_image else offsets


@dataclass(frozen=True, eq=False)
class Refiner(DeviceCacheMixin):
    """The weights of `integrate_polar_kernel`. Its first outputs are the logits of the background and each class."""

    first_convolution: FloatArray
    second_convolution: FloatArray
    third_convolution: FloatArray
    head_layer: FloatArray
    output_layer: FloatArray
    shift_weights: FloatArray

    @property
    def layers(self) -> tuple[FloatArray, ...]:
        convolutions = (self.first_convolution, self.second_convolution, self.third_convolution)
        return (*convolutions, self.head_layer, self.output_layer)

    def refine_circles(
        self,
        pyramid: ContrastPyramid,
        circles: FloatArray,
        *,
        with_mirror_image: bool,
        unit_lengths: FloatArray | None = None,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the circles moved and resized, and the (n, 1 + classes) logits from before the move.

        `unit_lengths` (n,) converts each circle to the model's unit, if the pyramid has another.
        """
        backend = get_backend(circles)
        xp = backend.xp
        *layers, shift_weights = self.get_cached(
            backend, lambda: [backend.transfer_array_blocking(array) for array in (*self.layers, self.shift_weights)]
        )
        offsets = backend.get_constant(build_polar_offsets, with_mirror_image)
        samples = backend.ops.sample_rings(
            pyramid.octaves, pyramid.pixel_size, pyramid.max_base_radius, circles, offsets
        )
        radii = circles[:, 3]
        log_radii = xp.log(radii if unit_lengths is None else radii * unit_lengths)
        outputs = backend.ops.integrate_polar_kernel(
            samples.reshape(-1, ANGLE_COUNT, 3 * len(RING_RADII)),
            xp.repeat(log_radii, 2) if with_mirror_image else log_radii,
            layers,
            shift_weights,
        )
        if with_mirror_image:
            signs = backend.get_constant(make_float32_array, *(1,) * (outputs.shape[1] - 2), -1, 1)
            outputs = (outputs[::2] + outputs[1::2] * signs) / 2

        centres = circles[:, 1:3] + radii[:, None] * outputs[:, -2:]
        radii = radii * xp.exp(xp.clip(outputs[:, -3], -_MAX_LOG_RADIUS_FACTOR, _MAX_LOG_RADIUS_FACTOR))
        return xp.concatenate([circles[:, :1], centres, radii[:, None]], axis=1), outputs[:, :-GEOMETRY_OUTPUT_COUNT]
