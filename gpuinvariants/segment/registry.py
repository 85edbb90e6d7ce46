"""The segmenter interface and the segmenters by name. The command line reads it, so it does not import NumPy."""

from typing import TYPE_CHECKING, Protocol

from gpuinvariants.registry import StageRegistry
from gpuinvariants.types import MODES

if TYPE_CHECKING:
    from gpuinvariants.particles import Particles
    from gpuinvariants.volume import Volume


class Segmenter(Protocol):
    """Refines the approximate borders of one or more particles."""

    def __call__(self, volume: Volume, particles: Particles, /) -> Particles:
        """Return the same particles, each with its border on its outer wall and its centre at the centroid."""


DEFAULT_SEGMENTER = "path"
SEGMENTERS = StageRegistry[Segmenter](
    "segmenter (--segmenter)",
    {
        "path": ("gpuinvariants.segment.optimal_border:segment_by_optimal_border", MODES),
        "snake": ("gpuinvariants.segment.snake:segment_by_snakes", ("transmitted",)),
    },
)
