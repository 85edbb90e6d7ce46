"""The public functions of the stages, which validate their arguments and select an implementation by name and mode."""

import math

import numpy as np

from gpuinvariants.defaults import DEFAULT_MIN_SCORE
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.descriptors.registry import DEFAULT_KIND, create_descriptor
from gpuinvariants.detect.locate import locate_particles
from gpuinvariants.detect.registry import DEFAULT_DETECTOR, DETECTORS, TileContext
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.learned_analysis import Search, find_accepted_circles
from gpuinvariants.pipeline.timing import StageTimer
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER, SEGMENTERS
from gpuinvariants.segment.shape import measure_outlines, measure_surfaces
from gpuinvariants.types import MODES, FloatArray, Mode, RadiusRange
from gpuinvariants.volume import Volume

_MIN_RADIUS_PIXELS = 2
_MAX_RADIUS_RATIO = 50
_MIN_CONFOCAL_VOXELS = 3  # along each axis


def resolve_mode(volume: Volume, mode: Mode | None) -> Mode:
    """Return the mode of `volume`. A 3D volume has no default: the mode decides which rotations features ignore."""
    if mode is None:
        if volume.is_planar:
            return "transmitted"
        raise InputError(
            f"{volume.name} is 3D. Set mode to 'transmitted' (--mode transmitted) for a bright-field focus stack, "
            "or to 'confocal' (--mode confocal) for a true volume."
        )
    validate_choice(mode, MODES, "mode (--mode)")
    if mode == "confocal" and (volume.is_planar or min(volume.shape) < _MIN_CONFOCAL_VOXELS):
        raise InputError(
            f"{volume.name} has the shape {volume.shape}, and mode 'confocal' needs at least {_MIN_CONFOCAL_VOXELS} "
            "voxels along each axis. Set mode to 'transmitted' (--mode transmitted)."
        )
    return mode


def check_min_score(min_score: float) -> None:
    if not 0 < min_score <= 1:
        raise InputError(f"least_score (--least-score) must be above 0 and at most 1, not {min_score}.")


def parse_radius_range(radius: RadiusRange) -> RadiusRange:
    """Return `radius` as two floats, after the checks that need no volume."""
    message = (
        f"radius (--radius MIN,MAX) must be two lengths with 0 < MIN ≤ MAX ≤ {_MAX_RADIUS_RATIO} × MIN, not {radius!r}."
    )
    try:
        min_radius, max_radius = map(float, radius)
    except TypeError, ValueError:
        raise InputError(message) from None
    if not 0 < min_radius <= max_radius < math.inf or max_radius > _MAX_RADIUS_RATIO * min_radius:
        raise InputError(message)
    return min_radius, max_radius


def validate_radius_range(volume: Volume, radius: RadiusRange) -> RadiusRange:
    """Return `radius` as two floats, if particles of that size can be detected in `volume`."""
    min_radius, max_radius = parse_radius_range(radius)
    _, height, width = volume.shape
    _, dy, dx = volume.spacing
    subject = f"A radius of {min_radius:g} {'px' if volume.in_pixels else 'µm'}"
    remedy = "Check radius (--radius MIN,MAX) and voxel_size (--voxel-size Z,Y,X)."
    if min_radius < _MIN_RADIUS_PIXELS * max(dy, dx):
        raise InputError(f"{subject} is under {_MIN_RADIUS_PIXELS} pixels in {volume.name}. {remedy}")
    if min_radius > min(height * dy, width * dx):
        raise InputError(f"{subject} is larger than {volume.name}. {remedy}")
    return min_radius, max_radius


@document_shared_parameters
def detect_spheres(
    volume: Volume,
    radius: RadiusRange | None = None,
    mode: Mode | None = None,
    *,
    model: Model | None = None,
    least_score: float = DEFAULT_MIN_SCORE,
    detector: str = DEFAULT_DETECTOR,
    tile: TileContext | None = None,
) -> Particles:
    """Detect the round particles of a volume, or the objects that a model has learned to find.

    Parameters
    ----------
    volume : Volume
        The image, on either backend.
    radius : tuple of float, optional
        The minimum and maximum radius, in the volume's unit. Required without `model`.
    %(mode)s
    model : Model, optional
        Supplies the defaults of `radius` and `mode`. If it was trained on annotated fields, its own detector replaces
        "votes", and the result is the circles of the objects that it accepts.
    least_score : float, default 0.55
        The minimum score of a detection, above 0 and at most 1.
    detector : {"votes", "threshold"}, default "votes"
        Gradient voting, or a grey-level threshold, which only "transmitted" mode has.
    tile : TileContext, optional
        Set by `analyze` if the volume is one tile of a larger field.

    Returns
    -------
    Particles
        By descending score, on the volume's backend. Each has an approximate outline in its sharpest layer in
        "transmitted" mode, or an approximate surface in "confocal" mode.

    Examples
    --------
    >>> stack, truth = gi.simulate_stack(seed=3, grains=3, dust_particles=0, shape=(16, 300, 300))
    >>> gi.detect_spheres(stack, radius=(5, 25), mode="transmitted").centres.shape
    (3, 3)
    """
    check_min_score(least_score)
    if model:
        model.check_mode(mode)
        model.check_volume(volume)
        mode = model.mode
        radius = model.radius if radius is None else radius
    if radius is None:
        raise InputError("The particles' size is unknown. Set radius (--radius MIN,MAX) or model (--model).")
    mode = resolve_mode(volume, mode)
    detect = DETECTORS.load(detector, mode)
    radius = validate_radius_range(volume, radius)
    if model and model.detector and detector == DEFAULT_DETECTOR:
        search = Search(model, model.detector, radius, least_score, tile.origin if tile else (0, 0))
        return find_accepted_circles(volume, search, StageTimer()).circles.map(volume.backend.transfer_array)
    return detect(volume, mode, radius, least_score, tile)


def outline(volume: Volume, particles: Particles, segmenter: str = DEFAULT_SEGMENTER) -> Particles:
    """Move each particle's border onto its outer wall, and its centre to the centroid.

    Parameters
    ----------
    volume : Volume
        The image, on either backend.
    particles : Particles
        Approximate borders on the same backend, from `detect_spheres` or `Particles.from_circles`.
    segmenter : {"path", "snake"}, default "path"
        The globally optimal closed border, or the thesis's snakes, which only "transmitted" mode has.

    Returns
    -------
    Particles
        The same particles, in the same order.

    Examples
    --------
    >>> stack, truth = gi.simulate_stack(seed=3, grains=3, dust_particles=0, shape=(16, 300, 300))
    >>> detections = gi.detect_spheres(stack, radius=(5, 25), mode="transmitted")
    >>> len(gi.outline(stack, detections)) == len(detections)
    True
    """
    segment = SEGMENTERS.load(segmenter, particles.mode)
    return segment(volume, particles) if len(particles) else particles


@document_shared_parameters
def locate(volume: Volume, mode: Mode | None = None) -> Particles:
    """Find and outline the single particle of a crop, without a radius range.

    Parameters
    ----------
    volume : Volume
        An image of one particle, on either backend.
    %(mode)s

    Returns
    -------
    Particles
        One outlined particle.

    Examples
    --------
    >>> len(gi.locate(gi.simulate_grain("Betula", 0), mode="transmitted"))
    1
    """
    return outline(volume, locate_particles(volume, resolve_mode(volume, mode)))


def measure(particles: Particles) -> dict[str, FloatArray]:
    """Measure the size and shape of particles.

    Parameters
    ----------
    particles : Particles
        Outlined particles.

    Returns
    -------
    dict of str to array of shape (n,)
        Columns by name. `{unit}` in a name stands for the unit of length, "um" or "px".

    Examples
    --------
    >>> particles = gi.Particles.from_circles(np.zeros((1, 3)), np.array([10]))
    >>> round(float(gi.measure(particles)["area_{unit}2"][0]))
    314
    """
    return measure_surfaces(particles) if particles.mode == "confocal" else measure_outlines(particles)


def describe(volume: Volume, particles: Particles, kind: str | Descriptor = DEFAULT_KIND) -> FloatArray:
    """Compute the rotation-invariant features of particles.

    Parameters
    ----------
    volume : Volume
        The image, on either backend.
    particles : Particles
        Outlined particles, on the same backend.
    kind : str or Descriptor, default "misp"
        The name of a registered descriptor, or a descriptor with custom settings.

    Returns
    -------
    array of shape (n, features)
        In float32, on the volume's backend.

    Examples
    --------
    >>> grain = gi.simulate_grain("Betula", 0)
    >>> features = gi.describe(grain, gi.locate(grain, mode="transmitted"))
    >>> len(features), features.dtype
    (1, dtype('float32'))
    """
    descriptor = create_descriptor(kind, particles.mode).restrict_to_inputs(InputProperties.from_volume(volume))
    return descriptor.describe(volume, particles)


def count_features(descriptor: Descriptor) -> int:
    """Return the length of a feature vector, by describing no particles in a volume that suits every descriptor."""
    no_particles = Particles.from_circles(np.empty((0, 3)), np.empty(0), descriptor.mode)
    volume = Volume(np.zeros((3, 3, 3, 3)), in_pixels=True, rgb=True)
    return int(descriptor.describe(volume, no_particles).shape[1])
