"""Draw particles as a label image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tifffile

from gpuinvariants.io.images import FULL_WINDOW, Window
from gpuinvariants.particles import Particles
from gpuinvariants.sphere import real_harmonics
from gpuinvariants.types import BoolArray, FloatArray, IntArray
from gpuinvariants.volume import Volume

_MAX_SURFACE_BANDS = 9
_SURFACE_OVERSHOOT = 1.1  # an interpolated surface can extend beyond its longest ray
_MIN_LENGTH = 1e-6


def _interpolate_border(particle: Particles, offsets: FloatArray) -> FloatArray:
    """Return the distance from the centre to the edge in the directions of `offsets` (n, 3)."""
    if particle.mode == "confocal":
        band_count = min(particle.sphere.bands, _MAX_SURFACE_BANDS)
        coefficients = particle.sphere.coefficients(np.log(np.maximum(particle.border, _MIN_LENGTH)), band_count)
        shifted_offsets = offsets + _MIN_LENGTH  # the centre itself has no direction
        directions = shifted_offsets / np.linalg.norm(shifted_offsets, axis=1, keepdims=True)
        distances: FloatArray = np.exp(coefficients.T @ real_harmonics(directions, band_count))[0]
        return distances
    (border,) = particle.border
    ray_angles = np.linspace(0, 2 * np.pi, len(border), endpoint=False)
    radii: FloatArray = np.interp(np.arctan2(offsets[:, 1], offsets[:, 2]), ray_angles, border, period=2 * np.pi)
    return radii


@dataclass(frozen=True, eq=False)
class ParticleRaster:
    """A label image that is drawn on demand. Where particles overlap, the smaller one is on top."""

    header: Volume
    particles: Sequence[Particles]
    """One particle each, on the host."""
    values: Sequence[int]
    """The label value of each particle."""
    is_3d: bool
    """False for outlines, which are drawn into one layer."""

    @property
    def shape(self) -> tuple[int, int, int]:
        depth, height, width = self.header.shape
        return depth if self.is_3d else 1, height, width

    @cached_property
    def dtype(self) -> type[np.uint16 | np.uint32]:
        return np.uint16 if max(self.values, default=0) <= np.iinfo(np.uint16).max else np.uint32

    @cached_property
    def _centres(self) -> FloatArray:
        centres = np.reshape([particle.centres[0] for particle in self.particles], (-1, 3))
        return centres * np.array([self.is_3d, 1.0, 1.0])

    @cached_property
    def _drawing_order(self) -> IntArray:
        return np.argsort([-particle.radius[0] for particle in self.particles], kind="stable")

    @cached_property
    def boxes(self) -> IntArray:
        """(n, 2, 3): the start and the stop of a box of voxels that contains each particle."""
        extents = _SURFACE_OVERSHOOT * np.reshape([particle.border.max() for particle in self.particles], (-1, 1))
        starts = np.clip(np.ceil((self._centres - extents) / self.header.spacing), 0, self.shape)
        stops = np.clip(np.floor((self._centres + extents) / self.header.spacing) + 1, starts, self.shape)
        return np.stack([starts, stops], axis=1).astype(np.int64)

    def _find_interior(self, index: int, z: int, rows: range, columns: range) -> BoolArray:
        """Return which voxel centres of a rectangle in layer `z` lie in the particle `index`."""
        positions = np.stack(np.meshgrid([z], rows, columns, indexing="ij"), axis=-1).reshape(-1, 3)
        offsets = positions * self.header.spacing - self._centres[index]
        is_inside: BoolArray = np.linalg.norm(offsets, axis=1) <= _interpolate_border(self.particles[index], offsets)
        return is_inside.reshape(len(rows), len(columns))

    def draw(self, window: Window = FULL_WINDOW) -> IntArray:
        """Return the labels (z, y, x) of a window, which may have positive steps."""
        planes, rows, columns = spans = [range(size)[item] for size, item in zip(self.shape, window, strict=True)]
        labels = np.zeros([len(span) for span in spans], self.dtype)
        box_offsets = self.boxes - [span.start for span in spans]
        local_boxes = np.clip(-(-box_offsets // [span.step for span in spans]), 0, labels.shape)
        is_visible = (local_boxes[:, 0] < local_boxes[:, 1]).all(axis=1)
        for index in self._drawing_order[is_visible[self._drawing_order]].tolist():
            z, y, x = map(slice, *local_boxes[index].tolist())
            # Layer by layer, which bounds the memory of the harmonics.
            for plane, layer in zip(planes[z], labels[z, y, x], strict=True):
                layer[self._find_interior(index, plane, rows[y], columns[x])] = self.values[index]
        return labels


def write_label_image(path: Path, header: Volume, particles: Sequence[Particles], is_3d: bool) -> None:
    """Write a TIFF in which `particles[i]` has the value i + 1."""
    labels = ParticleRaster(header, particles, range(1, len(particles) + 1), is_3d).draw()
    pixels, axes = (labels, "ZYX") if is_3d else (labels[0], "YX")
    tifffile.imwrite(path, pixels, photometric="minisblack", compression="zlib", metadata={"axes": axes})
