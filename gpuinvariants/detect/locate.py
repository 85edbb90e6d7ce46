"""Locating the single particle of a crop, without a radius range."""

from gpuinvariants.detect.locate_2d import locate_outlines
from gpuinvariants.detect.locate_3d import locate_surface
from gpuinvariants.particles import Particles
from gpuinvariants.types import Mode
from gpuinvariants.volume import Volume


def locate_particles(volume: Volume, mode: Mode) -> Particles:
    """Return the approximate border of a crop's particle, or of each image's particle in an `ImageBatch`."""
    return locate_surface(volume) if mode == "confocal" else locate_outlines(volume)
