"""The second stage's training examples: small copies of the pyramid, from which each step draws new polar samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy.spatial import KDTree

from gpuinvariants.detect.pyramid import PATCH_SIZE, ContrastPyramid
from gpuinvariants.detect.refiner import build_polar_offsets
from gpuinvariants.learning.detector.images import BACKGROUND_CLASS, IGNORED_CLASS, LoadedImage
from gpuinvariants.types import Array, FloatArray, IntArray

POLAR_GRID = np.pad(build_polar_offsets(), ((0, 1), (0, 0)), constant_values=1)
"""(3, points) homogeneous coordinates."""

_NEIGHBOUR_COUNT = 4
_ABSENT_NEIGHBOUR = (0, -1e9, -1e9, 1)
_ZERO_CODE = 128  # the stored value of a contrast of 0
_MAX_LAYER_DISTANCE = 1  # an object is an example of its class only near its sharpest layer


@dataclass(frozen=True, eq=False, kw_only=True)
class Patches:
    """Each array has a row for each example."""

    pixels: Array
    """(n, size, size, 3) uint8: a crop of the octave that inference samples, without interpolation."""
    gains: FloatArray
    """(n, 3): the contrast of one step in `pixels`."""
    centres_px: FloatArray
    """(n, 2)."""
    radii_px: FloatArray
    """(n, 2): the radius in the patch's rows and columns."""
    radii: FloatArray
    classes: IntArray
    """The class of an annotation, and the background's for a proposal."""
    neighbour_circles: FloatArray
    """(n, neighbours, 3): the y, x and radius of the nearest annotations, relative to the example and in its radii."""
    neighbour_classes: IntArray

    def __len__(self) -> int:
        return len(self.radii)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def sample_contrast(self, rows: IntArray, transforms: FloatArray, colour_maps: FloatArray) -> FloatArray:
        """Return the (n, points, 3) contrast of `rows` on the polar grid, times (n, 3, 3) `colour_maps`.

        `transforms` (n, 2, 3) are affine maps from `POLAR_GRID` to offsets (y, x) in radii.
        """
        pixel_maps = transforms * self.radii_px[rows, :, None]
        pixel_maps[:, :, 2] += self.centres_px[rows]
        y, x = (np.clip(pixel_maps[:, axis] @ POLAR_GRID, 0, PATCH_SIZE - 1) for axis in range(2))
        y += PATCH_SIZE * np.arange(len(rows), dtype=np.float32)[:, None]
        codes = cv2.remap(self.pixels[rows].reshape(-1, PATCH_SIZE, 3), x, y, cv2.INTER_LINEAR)
        steps = (codes ^ np.uint8(_ZERO_CODE)).view(np.int8).astype(np.float32)  # flipping the top bit subtracts 128
        contrast: FloatArray = steps @ (self.gains[rows, :, None] * colour_maps)
        return contrast


def _cut_patch(pyramid: ContrastPyramid, circle: FloatArray) -> tuple[Array, FloatArray, FloatArray, FloatArray]:
    """Return a circle's row of the first four arrays of `Patches`."""
    layer, y, x, radius = circle.tolist()
    octave = sum(radius >= pyramid.max_base_radius * 2**index for index in range(len(pyramid.octaves) - 1))
    image = pyramid.octaves[octave][int(layer)]
    pixel_size = np.array(pyramid.pixel_size) * 2**octave
    centre = (y, x) / pixel_size - 0.5
    corner = np.ceil(centre).astype(int) - PATCH_SIZE // 2
    top, left = corner.tolist()
    if min(top, left) >= 0 and (corner + PATCH_SIZE <= image.shape[:2]).all():
        contrast = image[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
    else:
        rows, columns = corner[:, None] + np.arange(PATCH_SIZE)
        contrast = image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    contrast = contrast.reshape(PATCH_SIZE, -1)
    gains = np.abs(contrast).max(axis=0).reshape(-1, 3).max(axis=0) / (_ZERO_CODE - 1) + np.float32(1e-12)
    codes = contrast / np.tile(gains, PATCH_SIZE) + np.float32(_ZERO_CODE + 0.5)
    return codes.astype(np.uint8).reshape(PATCH_SIZE, PATCH_SIZE, 3), gains, centre - corner, radius / pixel_size


def find_nearest_objects(circles: FloatArray, objects: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return each circle's (n, neighbours) nearest rows of `objects`, and the distances in those objects' radii.

    The index len(objects) stands for an absent neighbour.
    """
    distances, indices = KDTree(objects[:, 1:3]).query(circles[:, 1:3], _NEIGHBOUR_COUNT)
    return indices, distances / np.pad(objects[:, 3], (0, 1), constant_values=1)[indices]


def cut_training_patches(
    image: LoadedImage, object_classes: IntArray, circles: FloatArray, circle_classes: IntArray
) -> Patches:
    """Cut a patch for each of at least one circle. `object_classes` are those of the image's annotations."""
    indices, _ = find_nearest_objects(circles, image.circles)
    neighbours = np.vstack([image.circles, _ABSENT_NEIGHBOUR])[indices]
    neighbours[..., :3] -= circles[:, None, :3]
    is_in_focus = np.abs(neighbours[..., 0]) <= _MAX_LAYER_DISTANCE
    pixels, gains, centres_px, radii_px = zip(*(_cut_patch(image.pyramid, circle) for circle in circles), strict=True)
    return Patches(
        pixels=np.array(pixels),
        gains=np.array(gains, np.float32),
        centres_px=np.array(centres_px, np.float32),
        radii_px=np.array(radii_px, np.float32),
        radii=circles[:, 3],
        classes=circle_classes,
        neighbour_circles=(neighbours[..., 1:] / circles[:, None, 3:]).astype(np.float32),
        neighbour_classes=np.where(is_in_focus, np.append(object_classes, BACKGROUND_CLASS)[indices], IGNORED_CLASS),
    )
