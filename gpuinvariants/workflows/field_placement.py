"""Place the fields of a Hirst slide before they are analysed, so that a wrong sample sheet fails at once."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.aerobiology.hirst import PERIOD_DURATION, compute_tape_length_mm
from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import find_file_in_any_case
from gpuinvariants.io.images import open_image
from gpuinvariants.io.position_table import POSITION_TABLE_FILE_NAME, PositionIndex, read_position_table
from gpuinvariants.io.sample_sheet import SAMPLE_SHEET_FILE_NAME, SampleSheet
from gpuinvariants.io.schemas import PositionSource, RunHirst
from gpuinvariants.pipeline.fields import Field
from gpuinvariants.pipeline.slide import Deposit, Placement, find_intersecting_rectangles
from gpuinvariants.types import FloatArray

_MM_PER_UM = 1e-3
_MAX_SPAN_RATIO = 1.1  # the outermost fields of a band reach a little past the deposit
_MIN_SHARE_ON_DEPOSIT = 0.5


@dataclass(frozen=True, eq=False)
class _FieldExtent:
    field: Field
    pixel_size_mm: FloatArray
    size_mm: FloatArray
    mm_per_unit: float
    """Of the particles' coordinates."""
    stage_position_mm: FloatArray | None

    def place_at(self, centre_mm: FloatArray) -> Placement:
        first_pixel_centre = centre_mm - (self.size_mm - self.pixel_size_mm) / 2
        return Placement(first_pixel_centre, np.full(2, self.mm_per_unit))


def _read_extent(field: Field) -> _FieldExtent | None:
    """Return None for a stack that is unreadable or has no pixel size, which its analysis reports."""
    with suppress(InputError), open_image(field.paths, field.reading) as image:
        _, dy, dx = image.voxel_size
        if dy is not None and dx is not None:
            pixel_size_mm = np.array([dy, dx]) * _MM_PER_UM
            position = image.stage_position
            return _FieldExtent(
                field=field,
                pixel_size_mm=pixel_size_mm,
                size_mm=pixel_size_mm * image.shape[1:],
                mm_per_unit=(dx if image.get_header().in_pixels else 1) * _MM_PER_UM,
                stage_position_mm=None if position is None else np.array(position) * _MM_PER_UM,
            )
    return None


def _look_up_centres(table_path: Path, extents: Sequence[_FieldExtent]) -> FloatArray:
    index = PositionIndex(read_position_table(table_path))
    centres = []
    for extent in extents:
        field = extent.field
        is_one_of_several_scenes = field.name.endswith(f"#{field.reading.scene}")
        centre = index.find_position([field.name] if is_one_of_several_scenes else [field.paths[0].name, field.name])
        if centre is None:
            raise InputError(f"{table_path} has no position for {field.name}. Add a row for each image.")
        centres.append(centre)
    return np.array(centres)


def _get_stage_centres(extents: Sequence[_FieldExtent]) -> FloatArray | None:
    """Return None if a file has no position, or if all have the same, as software writes that controls no stage."""
    centres = np.array([extent.stage_position_mm for extent in extents if extent.stage_position_mm is not None])
    if len(centres) < len(extents) or (len(centres) > 1 and not np.ptp(centres, axis=0).any()):
        return None
    return centres


def _find_centres(
    directory: Path, hirst: RunHirst, extents: Sequence[_FieldExtent]
) -> tuple[PositionSource, FloatArray] | None:
    """Return where the positions come from, and the fields' centres in mm. None if they are not known."""
    source = hirst["positions"]
    table_path = find_file_in_any_case(directory, POSITION_TABLE_FILE_NAME)
    if source in ("table", None) and table_path:
        return "table", _look_up_centres(table_path, extents)
    if source in ("stage", None) and (centres := _get_stage_centres(extents)) is not None:
        return "stage", centres
    if source == "scan" or (source is None and len(extents) == 1):
        return "scan", np.array([extent.size_mm / 2 for extent in extents])
    if source or hirst["time_axis"]:
        raise ValueError(
            f"the fields' positions are not known. Put a {POSITION_TABLE_FILE_NAME} with the columns file, x_mm and "
            'y_mm beside the images (positions = "table"), use files that each hold their stage position ("stage"), '
            'or set positions = "scan" if each image is a whole band'
        )
    return None


def _validate_span(deposit: Deposit, boxes: FloatArray) -> None:
    """Area beside the deposit would count as air, so the sheet must locate a deposit that the images exceed."""
    hirst = deposit.hirst
    span = boxes[:, 2:].max(axis=0) - boxes[:, :2].min(axis=0)
    axis = deposit.time_axis_index
    if axis is None:
        deposit_size = sorted([deposit.length_mm, hirst["deposit_width_mm"]])
        if (np.sort(span) > _MAX_SPAN_RATIO * np.array(deposit_size)).any():
            raise ValueError(
                f"the images span {span[1]:.4g} by {span[0]:.4g} mm, but the deposit only {deposit.length_mm:.4g} by "
                f"{hirst['deposit_width_mm']:g} mm. Check start and end, or locate the deposit with time_axis, "
                "start_position_mm and centre_position_mm"
            )
    elif hirst["centre_position_mm"] is None and span[1 - axis] > _MAX_SPAN_RATIO * hirst["deposit_width_mm"]:
        raise ValueError(
            f"the images span {span[1 - axis]:.4g} mm across the tape, but the deposit only "
            f"{hirst['deposit_width_mm']:g} mm. Check time_axis, or set centre_position_mm to the deposit's centre line"
        )


def _validate_origin(deposit: Deposit, boxes: FloatArray, axis: int) -> None:
    """Require that most of the images' range along the tape is on the deposit, or most of the deposit in it."""
    region = deposit.compute_region(deposit.start, deposit.end)
    low = float(boxes[:, axis].min())
    high = float(boxes[:, axis + 2].max())
    shared_length = min(high, region[axis + 2]) - max(low, region[axis])
    is_on_deposit = shared_length >= _MIN_SHARE_ON_DEPOSIT * min(high - low, deposit.length_mm)
    if not is_on_deposit or not len(find_intersecting_rectangles(boxes, region)):
        raise ValueError(
            f"the images lie at {'yx'[axis]} = {low:.4g} to {high:.4g} mm, and mostly miss the deposit at "
            f"{region[axis]:.4g} to {region[axis + 2]:.4g} mm. "
            "Check time_axis, start_position_mm and centre_position_mm"
        )


def _validate_layout(deposit: Deposit, source: PositionSource, boxes: FloatArray) -> None:
    _validate_span(deposit, boxes)
    axis = deposit.time_axis_index
    if axis is None:
        return
    field_length = (boxes[:, axis + 2] - boxes[:, axis]).max()
    if source == "stage" and field_length > compute_tape_length_mm(PERIOD_DURATION, deposit.hirst["drum_mm_per_hour"]):
        raise ValueError(
            f"an image is {field_length:.4g} mm long, and its stage position does not tell in which direction it "
            'runs. Set positions = "scan", and give time_axis and start_position_mm in the image\'s own coordinates'
        )
    _validate_origin(deposit, boxes, axis)


def place_fields(
    directory: Path, sheet: SampleSheet, fields: Sequence[Field]
) -> tuple[SampleSheet, Mapping[str, Placement]]:
    """Return the sheet with its `positions` resolved, and the placement of each readable field by its name.

    There are no placements unless the sample in `directory` is a Hirst slide with known positions.
    """
    if sheet.hirst is None:
        return sheet, {}
    extents = [extent for field in fields if (extent := _read_extent(field))]
    try:
        positions = _find_centres(directory, sheet.hirst, extents) if extents else None
        if positions is None:
            return sheet, {}
        source, centres = positions
        if deposit := Deposit.from_sample(sheet.build_record()):
            half_sizes = np.array([extent.size_mm for extent in extents]) / 2
            _validate_layout(deposit, source, np.hstack([centres - half_sizes, centres + half_sizes]))
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{directory / SAMPLE_SHEET_FILE_NAME}, [hirst]: {error}.") from None
    placements = {extent.field.name: extent.place_at(centre) for extent, centre in zip(extents, centres, strict=True)}
    return replace(sheet, hirst=sheet.hirst | {"positions": source}), placements
