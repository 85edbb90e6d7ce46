"""The flags of a sample and of its stacks, and the decision which stacks are counted.

That decision must not depend on whether a stack holds pollen, or the concentration is biased. So a stack is excluded
only for a fault that an empty stack shows too, or together with the empty stacks around it. Any other fault flags
the sample.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuinvariants.pipeline.duplicates import find_originals
from gpuinvariants.pipeline.quality_metrics import MIN_GREY_LEVELS, QualityMetrics
from gpuinvariants.types import Mode

_FOCUS_FLAG = "grains outside the focus range"
_REFERENCE_BRIGHTNESS_QUANTILE = 0.75  # among the stacks of a sample
_MIN_BACKGROUND_LEVEL = 0.5  # of the maximum, in a stack whose background is lit
_MIN_BLANK_STEP = 0.02  # of the background's level

_MIN_DEFOCUSED_RUN_COUNT = 3
"""The defocused grains that show a run of stacks to be out of focus."""
_MAX_DEFOCUSED_SHARE = 1 / 3
"""Of the particles in the counted stacks. In a stack of few layers, some are always sharpest in an outer one."""
_MAX_OVERLOADED_SHARE = 0.1
"""Of the counted stacks, or of their particles."""
_MAX_DUPLICATE_SHARE = 0.5


class _Thresholds(NamedTuple):
    flag: float
    severe: float


_SATURATED_FRACTION = _Thresholds(flag=0.01, severe=0.5)
_COVERED_FRACTION = _Thresholds(flag=0.25, severe=0.4)
_RELATIVE_BRIGHTNESS = _Thresholds(flag=0.25, severe=0.1)


@dataclass(frozen=True)
class QualityVerdict:
    """A stack's quality flags, and whether it enters the counts and the air volume."""

    flags: tuple[str, ...] = ()
    counted: bool = True


class MeasuredStack(NamedTuple):
    name: str
    metrics: QualityMetrics


class SampleQuality(NamedTuple):
    verdicts: list[QualityVerdict]
    flags: list[str]
    """The faults that make the whole sample's concentrations doubtful."""


def _is_below_min_level(level: float, metrics: QualityMetrics) -> bool:
    """Signed and floating-point data have no scale, so only a stack of zeros is dark."""
    return level < MIN_GREY_LEVELS if metrics.is_unsigned else level == 0 and metrics.is_uniform


def _assess_brightness(stacks: Sequence[QualityMetrics], mode: Mode) -> list[bool | None]:
    """Return for each stack None, or else whether it is too dark to be counted.

    The background decides. Where that is dark by design, only particles are bright, so only the whole sample can fail.
    """
    if all(_is_below_min_level(stack.max_level, stack) for stack in stacks):
        return [True] * len(stacks)
    lit_levels = [
        stack.median_level
        for stack in stacks
        if stack.median_level > _MIN_BACKGROUND_LEVEL * stack.max_level > 0
        and not _is_below_min_level(stack.median_level, stack)
    ]
    if mode != "transmitted" or not lit_levels:
        return [None] * len(stacks)
    reference_level = float(np.quantile(lit_levels, _REFERENCE_BRIGHTNESS_QUANTILE))

    def assess_stack(stack: QualityMetrics) -> bool | None:
        brightness = stack.median_level / reference_level
        if brightness >= _RELATIVE_BRIGHTNESS.flag:
            return None
        return brightness < _RELATIVE_BRIGHTNESS.severe or _is_below_min_level(stack.median_level, stack)

    return [assess_stack(stack) for stack in stacks]


def _find_blank_stacks(stacks: Sequence[QualityMetrics]) -> list[bool]:
    """Return whether each stack has one value throughout, which differs from the background of the others."""
    background_levels = [stack.median_level for stack in stacks if not stack.is_uniform]
    if not background_levels:
        return [False] * len(stacks)
    level = float(np.median(background_levels))
    return [stack.is_uniform and abs(stack.median_level - level) > _MIN_BLANK_STEP * abs(level) for stack in stacks]


def _find_defocused_runs(stacks: Sequence[QualityMetrics]) -> list[bool]:
    """Return whether each stack lies in a run of stacks whose grains are out of focus.

    An empty stack shows no focus. It follows the nearest stack that does, so both parts keep their share of them.
    """
    indices = [index for index, stack in enumerate(stacks) if stack.focused_count or stack.defocused_count]
    if not indices:
        return [False] * len(stacks)
    is_defocused: list[bool] = []
    for is_mostly_defocused, group in itertools.groupby(
        (stacks[index] for index in indices), lambda stack: stack.defocused_count > stack.focused_count
    ):
        counts = [stack.defocused_count for stack in group]
        is_defocused += [is_mostly_defocused and sum(counts) >= _MIN_DEFOCUSED_RUN_COUNT] * len(counts)
    midpoints = np.add(indices[:-1], indices[1:]) / 2
    return [is_defocused[nearest] for nearest in np.searchsorted(midpoints, np.arange(len(stacks)))]


def _find_faults(metrics: QualityMetrics, is_too_dark: bool | None, is_in_defocused_run: bool) -> dict[str, bool]:
    """Return a stack's flags, each with whether it excludes the stack."""
    faults = {}
    if metrics.saturated_fraction > _SATURATED_FRACTION.flag:
        faults["saturated"] = metrics.is_full_scale and metrics.saturated_fraction > _SATURATED_FRACTION.severe
    if is_too_dark is not None:
        faults["too dark"] = is_too_dark
    if metrics.defocused_count or is_in_defocused_run:
        faults[_FOCUS_FLAG] = is_in_defocused_run
    if metrics.covered_fraction > _COVERED_FRACTION.flag:
        faults["overloaded"] = False
    if len(metrics.unsampled):
        faults["partly not sampled"] = False
    return faults


def _find_sample_faults(counted_stacks: Sequence[QualityMetrics], duplicate_count: int, stack_count: int) -> list[str]:
    faults = []
    defocused_count = sum(stack.defocused_count for stack in counted_stacks)
    focused_count = sum(stack.focused_count for stack in counted_stacks)
    particle_count = defocused_count + focused_count
    if defocused_count > focused_count or defocused_count > max(_MAX_DEFOCUSED_SHARE * particle_count, 1):
        faults.append(f"{defocused_count} of {particle_count} particles lie outside the focus range")

    overloaded = [stack for stack in counted_stacks if stack.covered_fraction > _COVERED_FRACTION.severe]
    has_many_stacks = len(overloaded) > _MAX_OVERLOADED_SHARE * len(counted_stacks)
    if has_many_stacks or sum(stack.focused_count for stack in overloaded) > _MAX_OVERLOADED_SHARE * focused_count:
        faults.append(f"{len(overloaded)} of {len(counted_stacks)} stacks are overloaded, so grains are missed")

    if duplicate_count >= _MAX_DUPLICATE_SHARE * stack_count:
        faults.append(f"{duplicate_count} of {stack_count} stacks repeat another, so the stage may be stuck")
    return faults


def assess_quality(
    stacks: Sequence[MeasuredStack], mode: Mode, *, has_air_volume: bool, keep_flagged: bool
) -> SampleQuality:
    """Flag a sample and its stacks, which are in recording order, and decide which are counted.

    Without an air volume there is no concentration to falsify, so only duplicates are excluded.
    """
    if not stacks:
        return SampleQuality([], [])
    metrics = [stack.metrics for stack in stacks]
    originals = find_originals(metrics)
    is_too_dark = _assess_brightness(metrics, mode)
    is_blank = _find_blank_stacks(metrics)
    is_in_defocused_run = _find_defocused_runs(metrics)
    verdicts = []
    for index, original in enumerate(originals):
        faults = _find_faults(metrics[index], is_too_dark[index], is_in_defocused_run[index])
        if is_blank[index]:
            faults["blank"] = True
        flags = list(faults)
        is_excluded = has_air_volume and any(faults.values())
        if original is not None:
            flags.append(f"duplicate of {stacks[original].name}")
            is_excluded = True
        verdicts.append(QualityVerdict(tuple(flags), counted=keep_flagged or not is_excluded))
    counted_stacks = [stack for stack, verdict in zip(metrics, verdicts, strict=True) if verdict.counted]
    duplicate_count = sum(original is not None for original in originals)
    return SampleQuality(verdicts, _find_sample_faults(counted_stacks, duplicate_count, len(stacks)))
