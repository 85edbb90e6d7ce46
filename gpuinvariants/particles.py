"""The particles of one volume, as arrays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpuinvariants.backend import get_backend
from gpuinvariants.errors import validate_choice
from gpuinvariants.sphere import Sphere
from gpuinvariants.types import MODES, Array, FloatArray, Mode

_INITIAL_RAY_COUNTS: dict[Mode, int] = {"transmitted": 48, "confocal": 86}


@dataclass(frozen=True, eq=False)
class Particles:
    """Star-shaped particles, on either backend.

    Lengths are in the volume's unit, and voxel centres lie at whole multiples of the voxel size. Indexing selects
    particles as it selects the rows of an array.

    Parameters
    ----------
    centres : array of shape (n, 3)
        Each particle's (z, y, x).
    border : array of shape (n, rays)
        The distance from each centre to the particle's edge. In "transmitted" mode it is an outline within a layer,
        and ray k points along (y, x) = (sin a, cos a) with a = 2πk / rays. In "confocal" mode it is a surface, on
        the rays of `sphere`.
    score : array of shape (n,)
        The confidence of each detection, from 0 to 1.
    mode : {"transmitted", "confocal"}, default "transmitted"
        Whether `border` is an outline or a surface.

    Examples
    --------
    >>> particles = gi.Particles.from_circles(np.array([[0, 40, 50], [0, 90, 20]]), np.array([12, 8]))
    >>> particles[particles.radius > 10].centres
    array([[ 0., 40., 50.]], dtype=float32)
    """

    centres: FloatArray
    border: FloatArray
    score: FloatArray
    mode: Mode = "transmitted"

    def __post_init__(self) -> None:
        validate_choice(self.mode, MODES, "mode")

    @classmethod
    def from_circles(cls, centres: Array, radii: Array, mode: Mode = "transmitted") -> Self:
        """Make particles from another detector's circles or spheres, as the input of `outline`.

        Parameters
        ----------
        centres : array of shape (n, 3)
            Each particle's (z, y, x), in the volume's unit.
        radii : array of shape (n,)
            Each particle's radius, in the same unit.
        mode : {"transmitted", "confocal"}, default "transmitted"
            Whether they are circles or spheres.

        Returns
        -------
        Particles
            With a score of 1.
        """
        xp = get_backend(centres).xp
        ray_count = _INITIAL_RAY_COUNTS[validate_choice(mode, MODES, "mode")]
        radii = xp.asarray(radii, np.float32).reshape(-1, 1)
        centres = xp.asarray(centres, np.float32).reshape(-1, 3)
        return cls(centres, xp.repeat(radii, ray_count, axis=1), xp.ones(len(radii), np.float32), mode)

    @classmethod
    def from_arrays(cls, arrays: Sequence[FloatArray], mode: Mode = "transmitted") -> Self:
        """Rebuild particles from their `arrays`, for example after `to_host`.

        Parameters
        ----------
        arrays : sequence of arrays
            `centres`, `border` and `score`.
        mode : {"transmitted", "confocal"}, default "transmitted"
            Whether `border` is an outline or a surface.

        Returns
        -------
        Particles
            On the backend of the arrays.
        """
        centres, border, score = arrays
        return cls(centres, border, score, mode)

    @classmethod
    def concatenate(cls, parts: Sequence[Particles]) -> Self:
        """Join sets of particles that have the same mode, ray count and backend.

        Parameters
        ----------
        parts : sequence of Particles
            At least one set.

        Returns
        -------
        Particles
            The rows of all the sets, in order.
        """
        xp = get_backend(parts[0].score).xp
        centres, border, score = map(xp.concatenate, zip(*(part.arrays for part in parts), strict=True))
        return cls(centres, border, score, parts[0].mode)

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, rows: Array | list[int] | slice) -> Self:
        return self.map(lambda array: array[rows])

    @property
    def arrays(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """`centres`, `border` and `score`."""
        return self.centres, self.border, self.score

    def map(self, transform: Callable[[Array], Array]) -> Self:
        """Apply a function to each of the three arrays.

        Parameters
        ----------
        transform : callable
            Takes an array with a row for each particle and returns its replacement.

        Returns
        -------
        Particles
            With the transformed arrays.
        """
        return replace(
            self, centres=transform(self.centres), border=transform(self.border), score=transform(self.score)
        )

    @property
    def sphere(self) -> Sphere:
        """The rays of `border` in "confocal" mode."""
        return Sphere.lebedev(self.border.shape[1])

    @cached_property
    def radius(self) -> FloatArray:
        """The radius (n,) of the circle of equal area, or of the sphere of equal volume."""
        if self.mode == "confocal":
            mean_cube: FloatArray = (self.border**3 * self.sphere.get_weights(self.border)).sum(axis=1)
            return mean_cube ** (1 / 3)
        mean_square: FloatArray = (self.border**2).mean(axis=1)
        return mean_square**0.5
