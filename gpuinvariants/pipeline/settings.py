"""The settings of an analysis."""

import math
from dataclasses import dataclass

from gpuinvariants.correct.shading import FlatField
from gpuinvariants.defaults import DEFAULT_MIN_SCORE, DEFAULT_TILE_VOXELS
from gpuinvariants.detect.learned import LearnedDetector
from gpuinvariants.detect.registry import DEFAULT_DETECTOR, DETECTORS
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.model import Model
from gpuinvariants.pipeline.stages import check_min_score, parse_radius_range
from gpuinvariants.segment.registry import DEFAULT_SEGMENTER, SEGMENTERS
from gpuinvariants.types import MODES, Mode, RadiusRange


@document_shared_parameters
@dataclass(frozen=True)
class Analysis:
    """What to detect in a stack, and how. The settings are validated on construction.

    Parameters
    ----------
    model : Model, optional
        Classifies the particles, and supplies the defaults of `mode` and `radius`. One that was trained on annotated
        fields also finds them, in place of the detector "votes".
    %(mode)s
    radius : tuple of float, optional
        The minimum and maximum particle radius, in the stack's unit.
    least_score : float, default 0.55
        The minimum score of a detection, above 0 and at most 1.
    air_per_mm2 : float, optional
        The air volume in m³ behind each mm² of the sample's surface.
    tile_voxels : int, default 2**27
        A larger field is processed in overlapping tiles of about this many voxels.
    detector : {"votes", "threshold"}, default "votes"
        As in `detect_spheres`.
    segmenter : {"path", "snake"}, default "path"
        As in `outline`.
    flat_field : FlatField, optional
        Corrects the illumination first.
    background : bool, default False
        Remove the shadows of out-of-focus dust before detection.

    Examples
    --------
    >>> gi.Analysis(gi.load_model("demo/demo.model"), air_per_mm2=0.0764).mode
    'transmitted'
    """

    model: Model | None = None
    mode: Mode | None = None
    radius: RadiusRange | None = None
    least_score: float = DEFAULT_MIN_SCORE
    air_per_mm2: float | None = None
    tile_voxels: int = DEFAULT_TILE_VOXELS
    detector: str = DEFAULT_DETECTOR
    segmenter: str = DEFAULT_SEGMENTER
    flat_field: FlatField | None = None
    background: bool = False

    def __post_init__(self) -> None:
        if self.mode is not None:
            validate_choice(self.mode, MODES, "mode (--mode)")
        if self.model:
            self.model.check_mode(self.mode)
            object.__setattr__(self, "mode", self.model.mode)
        if self.radius is not None:
            object.__setattr__(self, "radius", parse_radius_range(self.radius))
        check_min_score(self.least_score)
        if self.air_per_mm2 is not None and not 0 < self.air_per_mm2 < math.inf:
            raise InputError(f"air_per_mm2 (--air-per-mm2) must be a positive volume in m³, not {self.air_per_mm2}.")
        if not self.tile_voxels >= 1:
            raise InputError(f"tile_voxels (--tile-voxels) must be at least 1, not {self.tile_voxels}.")
        DETECTORS.validate_name(self.detector, self.resolved_mode)
        SEGMENTERS.validate_name(self.segmenter, self.resolved_mode)

    @property
    def resolved_mode(self) -> Mode:
        """`mode`, or "transmitted" for single images, which need not state one."""
        return self.mode or "transmitted"

    @property
    def learned_detector(self) -> LearnedDetector | None:
        """The model's own detector, if it has one and `detector` is the default."""
        return self.model.detector if self.model and self.detector == DEFAULT_DETECTOR else None

    @property
    def resolved_radius(self) -> RadiusRange | None:
        """`radius`, or the model's range."""
        return self.radius or (self.model.radius if self.model else None)
