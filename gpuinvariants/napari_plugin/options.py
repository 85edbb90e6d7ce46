"""The widget's options, and the image that they select."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpuinvariants.defaults import DEFAULT_MIN_SCORE
from gpuinvariants.errors import InputError
from gpuinvariants.io.images import ImageFile, Reading
from gpuinvariants.io.model_file import load_model
from gpuinvariants.model import Model, resolve_channel
from gpuinvariants.napari_plugin.layers import LayerSnapshot
from gpuinvariants.types import BackendChoice, Mode, RadiusRange, VoxelSize


def _parse_numbers(text: str, parameter: str, patterns: tuple[str, ...]) -> list[float]:
    try:
        numbers = [float(item) for item in text.split(",")]
    except ValueError:
        numbers = []
    if len(numbers) not in [len(pattern.split(",")) for pattern in patterns]:
        raise InputError(
            f"{parameter} must be {' or '.join(patterns)}, not {text!r}. Use commas between numbers, and a decimal "
            "point."
        )
    return numbers


def parse_radius(text: str) -> RadiusRange | None:
    if not text.strip():
        return None
    min_radius, max_radius = _parse_numbers(text, "radius", ("MIN,MAX",))
    return min_radius, max_radius


def parse_voxel_size(text: str) -> VoxelSize | None:
    if not text.strip():
        return None
    *z, y, x = _parse_numbers(text, "voxel_size", ("Z,Y,X", "Y,X"))
    return (z[0] if z else None), y, x


def parse_channel(text: str) -> int | None:
    if not text.strip():
        return None
    if not text.strip().isdecimal():
        raise InputError(f"channel must be an integer of 0 or more, not {text!r}.")
    return int(text)


@dataclass(frozen=True, kw_only=True)
class Options:
    """As the parameters of `analyze` and `measure_regions`. `voxel_size` overrides the layer's."""

    model_path: Path | None = None
    mode: Mode | None = None
    radius: RadiusRange | None = None
    least_score: float = DEFAULT_MIN_SCORE
    voxel_size: VoxelSize | None = None
    pixels: bool = False
    channel: int | None = None
    invariants: bool = True
    backend: BackendChoice = "auto"

    @cached_property
    def model(self) -> Model | None:
        return load_model(self.model_path) if self.model_path else None

    def open_image(self, layer: LayerSnapshot, *, requires_unit: bool = True) -> ImageFile:
        """Return the layer's image. One without a pixel size is in pixels, unless a length in µm depends on it."""
        voxel_size = self.voxel_size or layer.source.voxel_size
        pixels = self.pixels
        if voxel_size[2] is None:
            if requires_unit and not pixels and not (self.model and self.model.in_pixels):
                raise InputError(
                    f"{layer.name} has no voxel size, since its units are not lengths. Set voxel_size in micrometres, "
                    "or the layer's scale and units; or select pixels."
                )
            voxel_size = layer.proportions  # in pixels, only their ratios are used
            pixels = True
        image = layer.open_image(Reading(voxel_size=voxel_size, pixels=pixels))
        if image.channel_count == 1:
            return image
        return replace(image, reading=replace(image.reading, channel=resolve_channel(self.model, self.channel)))
