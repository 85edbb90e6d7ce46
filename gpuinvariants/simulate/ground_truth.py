"""What the bright-field and confocal simulators share: a scene's description, and its random choices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.simulate.taxa import DUST, TAXA
from gpuinvariants.types import FloatArray, StringArray

type Seed = int | Sequence[int]

MAX_PLACEMENT_ATTEMPTS = 50
TOUCHING_PROBABILITY = 0.25
"""The probability that a placement attempt puts a particle in contact with an earlier one."""


@dataclass(frozen=True)
class GroundTruth:
    """The particles of a simulated stack or volume, including dust. Lengths are in micrometres."""

    centres: FloatArray
    """(n, 3), as (z, y, x)."""
    radii: FloatArray
    taxa: StringArray


def draw_class_names(grain_count: int, dust_count: int, rng: np.random.Generator) -> list[str]:
    """Return a random taxon for each grain, followed by `DUST` for each dust particle."""
    for parameter, count in (("grains", grain_count), ("dust_particles", dust_count)):
        if count < 0:
            raise InputError(f"{parameter} must be 0 or more, not {count}.")
    return [*map(str, rng.choice(list(TAXA), grain_count)), *[DUST] * dust_count]
