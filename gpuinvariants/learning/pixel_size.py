"""Converting a model that was trained in pixels to micrometres."""

import logging
import math
from dataclasses import replace
from numbers import Real

import numpy as np

from gpuinvariants.classify.validation import Validation
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.errors import InputError
from gpuinvariants.io.model_file import resolve_model
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.types import FilePath, FloatArray
from gpuinvariants.volume import Volume

log = logging.getLogger(__name__)

_PROBE_PIXEL_SIZE = 0.25  # a power of two, so that both units sample the same positions
_PROBE_SIDE_PX = 40
_PROBE_TOLERANCE = 0.02


def _describe_probe(descriptor: Descriptor, pixel_size: float | None) -> FloatArray:
    """Return the features of a fixed random particle, measured in pixels if `pixel_size` is None."""
    channel_count = max(3, getattr(descriptor, "channels", 1))
    grey = np.random.default_rng(0).integers(50, 200, (channel_count, *[_PROBE_SIDE_PX] * 3), np.uint8)
    is_rgb = channel_count == 3
    volume = Volume(grey, (pixel_size,) * 3, in_pixels=pixel_size is None, rgb=is_rgb, channel=None if is_rgb else 0)
    side = _PROBE_SIDE_PX * (pixel_size or 1)
    particle = Particles.from_circles(np.full((1, 3), side / 2), np.array([side / 4]), descriptor.mode)
    features: FloatArray = descriptor.describe(volume, particle)[0]
    return features


def _find_length_exponents(descriptor: Descriptor) -> FloatArray:
    """Return (features,): k for a feature that is the logarithm of a length to the k, and 0 for one without a unit."""
    in_pixels = _describe_probe(descriptor, None)
    in_micrometres = _describe_probe(descriptor.convert_to_micrometres(_PROBE_PIXEL_SIZE), _PROBE_PIXEL_SIZE)
    exponents = (in_micrometres - in_pixels) / math.log(_PROBE_PIXEL_SIZE)
    whole_exponents: FloatArray = np.rint(exponents)
    if not np.allclose(exponents, whole_exponents, rtol=0, atol=_PROBE_TOLERANCE):
        raise InputError(
            f"The features of {type(descriptor).__name__} depend on the unit of length in a way that cannot be "
            "converted. Train again with voxel_size (--voxel-size)."
        )
    return whole_exponents


def _convert_layer(layer: FloatArray, pixel_size: float) -> FloatArray:
    """Convert a perceptron's layer whose last two rows are the weights of a log radius, and the bias."""
    return np.vstack([layer[:-1], layer[-1] - np.float32(math.log(pixel_size)) * layer[-2]])


def _convert_detector(detector: LearnedDetector, pixel_size: float) -> LearnedDetector:
    settings = detector.settings
    return replace(
        detector,
        settings=replace(
            settings,
            levels=tuple(level * pixel_size for level in settings.levels),
            min_radius=settings.min_radius * pixel_size,
            max_radius=settings.max_radius * pixel_size,
        ),
        proposer=replace(detector.proposer, first_layer=_convert_layer(detector.proposer.first_layer, pixel_size)),
        refiner=replace(detector.refiner, head_layer=_convert_layer(detector.refiner.head_layer, pixel_size)),
    )


def _convert_validation(validation: Validation, pixel_size: float) -> Validation:
    field_area = None if validation.field_area is None else validation.field_area * pixel_size**2
    return replace(validation, radius_ranges=validation.radius_ranges * np.float32(pixel_size), field_area=field_area)


def calibrate_model(model: Model | FilePath, pixel_size: float) -> Model:
    """Give a model that was trained in pixels the pixel size of its training images.

    The result measures in micrometres. It yields concentrations, and applies to images of any known pixel size.

    Parameters
    ----------
    model : Model or path
        A model whose `in_pixels` is True.
    pixel_size : float
        The width of a pixel of the training images, in micrometres.

    Returns
    -------
    Model
        A copy in micrometres, which gives the training images the same labels.

    Examples
    --------
    >>> from shutil import copytree, ignore_patterns
    >>> for taxon in ("Ambrosia", "Corylus"):  # four grains of each
    ...     _ = copytree(f"demo/grains/{taxon}", f"grains/{taxon}", ignore=ignore_patterns("*_01?.*", "*[4-9].*"))
    >>> model = gi.train("grains", mode="transmitted", pixels=True)
    >>> gi.calibrate_model(model, pixel_size=0.3225).in_pixels
    False
    """
    if not (isinstance(pixel_size, Real) and 0 < pixel_size < math.inf):
        raise InputError(f"pixel_size (--pixel-size) must be one positive length in micrometres, not {pixel_size!r}.")
    pixel_size = float(pixel_size)
    model = resolve_model(model)
    if not model.in_pixels:
        raise InputError("The model is in micrometres already, so it needs no pixel_size (--pixel-size).")
    descriptor = model.descriptor
    planar_inputs = InputProperties(layers=False, colour=True)
    uses_layers = descriptor.restrict_to_inputs(planar_inputs) != descriptor.restrict_to_inputs(
        replace(planar_inputs, layers=True)
    )
    if uses_layers or model.mode == "confocal":
        log.warning(
            "The model was trained on stacks. If they had no voxel size, their layers were taken to be a pixel apart. "
            "Unless that is true, train again with voxel_size (--voxel-size Z,Y,X)."
        )
    centre = model.classifier.centre + np.float32(math.log(pixel_size)) * _find_length_exponents(descriptor)
    min_radius, max_radius = model.radius
    return replace(
        model,
        descriptor=descriptor.convert_to_micrometres(pixel_size),
        classifier=replace(model.classifier, centre=centre),
        radius=(min_radius * pixel_size, max_radius * pixel_size),
        in_pixels=False,
        validation=_convert_validation(model.validation, pixel_size) if model.validation else None,
        detector=_convert_detector(model.detector, pixel_size) if model.detector else None,
    )
