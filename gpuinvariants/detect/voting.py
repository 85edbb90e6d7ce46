"""The "votes" detector: circles in transmitted light, and spheres in a confocal volume."""

from gpuinvariants.detect import circle_votes, sphere_votes
from gpuinvariants.detect.circles import detect_circles
from gpuinvariants.detect.registry import TileContext
from gpuinvariants.detect.spheres import detect_bright_spheres
from gpuinvariants.particles import Particles
from gpuinvariants.types import IntArray, Mode, RadiusRange
from gpuinvariants.volume import Volume


def detect_by_voting(
    volume: Volume, mode: Mode, radius: RadiusRange, min_score: float, tile: TileContext | None
) -> Particles:
    """Detect round particles from the votes of their edges."""
    detect = detect_bright_spheres if mode == "confocal" else detect_circles
    return detect(volume, radius, min_score, tile)


def get_bin_factors(volume: Volume, min_radius: float, mode: Mode) -> tuple[int, int]:
    """Return the (y, x) factors by which the volume is binned for voting. Tiles must start at multiples of them."""
    if mode == "confocal":
        return sphere_votes.get_bin_factors(volume, min_radius)[1:]
    return circle_votes.get_bin_factors(volume, min_radius)


def compute_gradient_histogram(volume: Volume, min_radius: float, mode: Mode) -> IntArray:
    """Return a tile's contribution to its field's `TileContext.histogram`."""
    if mode == "confocal":
        _, histogram = sphere_votes.compute_binned_gradients(sphere_votes.bin_volume(volume, min_radius))
    else:
        _, histogram = circle_votes.compute_binned_gradients(volume, min_radius)
    return histogram
