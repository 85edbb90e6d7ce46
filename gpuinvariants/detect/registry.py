"""The detector interface and the built-in detectors by name. The command line reads it, so it does not import NumPy."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from gpuinvariants.registry import StageRegistry
from gpuinvariants.types import MODES, IntArray, Mode, RadiusRange

if TYPE_CHECKING:
    from gpuinvariants.particles import Particles
    from gpuinvariants.volume import Volume


@dataclass(frozen=True)
class TileContext:
    """What a tile needs of its field, so that tiling does not change the detections."""

    origin: tuple[float, float]
    """The (y, x) of the tile's corner in the field, in the volume's unit."""
    histogram: IntArray
    """The histogram of the entire field's squared gradients, from which voting computes its edge threshold."""


class Detector(Protocol):
    """Finds the particles of a volume. A detector with learned parameters is an object with this `__call__`."""

    def __call__(
        self, volume: Volume, mode: Mode, radius: RadiusRange, min_score: float, tile: TileContext | None
    ) -> Particles:
        """Return approximate borders on the volume's backend, by descending score. The arguments are already valid."""


DEFAULT_DETECTOR = "votes"
DETECTORS = StageRegistry[Detector](
    "detector (--detector)",
    {
        "votes": ("gpuinvariants.detect.voting:detect_by_voting", MODES),
        "threshold": ("gpuinvariants.detect.blobs:detect_blobs", ("transmitted",)),
    },
)
