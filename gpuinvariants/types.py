"""Type aliases and closed sets of values. The command line reads them, so this module does not import NumPy."""

from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# CuPy mirrors NumPy's interface but has no type information, so these aliases describe the arrays of both libraries.
type Array = NDArray[Any]
"""An array of any dtype, such as raw pixels."""
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type StringArray = NDArray[np.str_]

type FilePath = str | PathLike[str]

type Mode = Literal["transmitted", "confocal"]
"""A bright-field focus stack, whose features ignore rotations about z, or a true volume, where they ignore all."""
type Unit = Literal["um", "px"]
"""The unit of all lengths: micrometres or pixels."""
type BackendName = Literal["cuda", "cpu"]
type BackendChoice = Literal["auto", "cuda", "cpu"]
type ImageGrouping = Literal["planes", "fields"]
"""Whether several single-plane images are one focus stack or separate fields."""
type Bleaching = Literal["uniform", "nonuniform"]
"""Whether a sample fades by one factor between exposures, or by a factor that varies across the field."""

type ExportFormat = Literal["coco", "yolo", "geojson", "labels"]

type VoxelSize = tuple[float | None, float | None, float | None]
"""(z, y, x) in micrometres, with None for an unknown length."""
type RadiusRange = tuple[float, float]
"""The minimum and maximum particle radius, in the volume's unit."""

MODES: tuple[Mode, ...] = get_args(Mode.__value__)
BACKEND_CHOICES: tuple[BackendChoice, ...] = get_args(BackendChoice.__value__)
IMAGE_GROUPINGS: tuple[ImageGrouping, ...] = get_args(ImageGrouping.__value__)
EXPORT_FORMATS: tuple[ExportFormat, ...] = get_args(ExportFormat.__value__)
BLEACHING_MODELS: tuple[Bleaching, ...] = get_args(Bleaching.__value__)
