"""From the summaries of a sample's stacks to its quality flags, area, air volume and concentrations.

This is the only implementation of counting, and it does no I/O. `analyze`, `monitor`, `reclassify` and the recount
after a review all call it.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np

from gpuinvariants.aerobiology.concentration import (
    ConcentrationRow,
    CorrectedCount,
    ErrorRates,
    compute_concentrations,
    correct_count,
)
from gpuinvariants.aerobiology.hirst import split_into_periods
from gpuinvariants.io.schemas import RunModel, RunSample
from gpuinvariants.pipeline.counting import ParticleSummary, TaxonCounts, count_taxa, is_background
from gpuinvariants.pipeline.quality import MeasuredStack, QualityVerdict, SampleQuality, assess_quality
from gpuinvariants.pipeline.quality_metrics import QualityMetrics
from gpuinvariants.pipeline.sampled_area import SampledArea
from gpuinvariants.pipeline.slide import (
    Deposit,
    PlacedField,
    Placement,
    compute_intersection_mask,
    exclude_overlaps,
    restrict_to_region,
)
from gpuinvariants.types import BoolArray, FloatArray, Mode

_MIN_EXAMINED_PERIOD_SHARE = 0.75  # below this, a slide's value does not stand for its whole time
_MAX_EXAMINED_SHARE = 1.1  # the outermost fields can reach a little past the deposit


@dataclass(frozen=True, eq=False, kw_only=True)
class StackSummary:
    """All that aggregation needs of an analysed stack. It holds no pixels."""

    name: str
    particles: ParticleSummary
    """Including the particles outside the counting frame."""
    area_mm2: float | None
    """Of the whole counting frame."""
    sampled_area: SampledArea
    quality: QualityMetrics | QualityVerdict
    """The metrics to assess, or a fixed verdict: for a label image, or for a stack of a stored result."""
    is_complete: bool = False
    """Whether a reviewer has checked the whole field, so that no particle is missing."""
    placement: Placement | None = None
    """Where the field lies on a Hirst slide."""

    def find_countable_particles(self) -> BoolArray:
        """Return whether each particle counts, provided that the stack does."""
        particles = self.particles
        return particles.in_frame & ~self.sampled_area.is_unsampled(particles.centres) & ~is_background(particles.label)

    def compute_sampled_area_mm2(self) -> float | None:
        return None if self.area_mm2 is None else self.area_mm2 * self.sampled_area.compute_sampled_fraction()


@dataclass(frozen=True, kw_only=True)
class CountingSettings:
    model: RunModel | None
    mode: Mode
    air_per_mm2: float | None
    error_rates: Mapping[str, ErrorRates]
    keep_flagged: bool = False
    non_pollen: tuple[str, ...] = ()
    """The classes that a review excludes from pollen."""
    sample: RunSample | None = None
    """The times and the trap's settings, which divide a Hirst slide into periods."""


class _Totals(NamedTuple):
    area_mm2: float | None
    air_m3: float | None
    taxa: TaxonCounts


class PeriodOutcome(NamedTuple):
    start: datetime
    end: datetime
    area_mm2: float | None
    air_m3: float | None
    taxa: TaxonCounts


@dataclass(frozen=True, kw_only=True)
class SampleOutcome:
    verdicts: list[QualityVerdict]
    """One for each stack, in order."""
    sampled_areas: list[SampledArea]
    """For each stack, without what overlaps an earlier one or lies beside a Hirst slide's deposit."""
    counted_masks: list[BoolArray]
    """For each stack, whether each of its particles is counted."""
    flags: list[str]
    """The faults of the sample as a whole, which make its concentrations doubtful."""
    area_mm2: float | None
    """The sampled area of the counted stacks. None if one of them has no pixel size."""
    air_m3: float | None
    taxa: TaxonCounts
    concentrations: list[ConcentrationRow]
    corrected_counts: Mapping[str, CorrectedCount]
    error_rates: Mapping[str, ErrorRates]
    """The rates behind the corrected concentrations."""
    examined_share: float | None
    """`area_mm2` as a fraction of a Hirst slide's deposit."""
    periods: list[PeriodOutcome]


def _assess_stacks(stacks: Sequence[StackSummary], settings: CountingSettings) -> SampleQuality:
    measured_stacks = [
        MeasuredStack(stack.name, stack.quality) for stack in stacks if isinstance(stack.quality, QualityMetrics)
    ]
    quality = assess_quality(
        measured_stacks,
        settings.mode,
        has_air_volume=settings.air_per_mm2 is not None,
        keep_flagged=settings.keep_flagged,
    )
    new_verdicts = iter(quality.verdicts)
    verdicts = [stack.quality if isinstance(stack.quality, QualityVerdict) else next(new_verdicts) for stack in stacks]
    return SampleQuality(verdicts, quality.flags)


def _sum_areas(stacks: Sequence[StackSummary]) -> float | None:
    areas = [area for stack in stacks if (area := stack.compute_sampled_area_mm2()) is not None]
    return sum(areas) if len(areas) == len(stacks) else None


def _correct_counts(
    taxa: TaxonCounts, air_m3: float | None, error_rates: Mapping[str, ErrorRates]
) -> dict[str, CorrectedCount]:
    unreviewed_air_m3 = (air_m3 or 0) * taxa.unreviewed_share
    return {
        taxon: correct_count(
            taxa.counts[taxon], taxa.reviewed_counts[taxon], rates, unreviewed_air_m3=unreviewed_air_m3
        )
        for taxon, rates in error_rates.items()
        if taxon in taxa.bounds
    }


def _tabulate_taxa(
    taxa: TaxonCounts, air_m3: float | None, corrected_counts: Mapping[str, CorrectedCount] | None
) -> list[ConcentrationRow]:
    other_groups = {"non-pollen": taxa.non_pollen, "unknown": (taxa.unnamed_row,)}
    rows = compute_concentrations(taxa.counts, air_m3, other_groups, taxa.bounds, corrected_counts)
    return [row | {"rejected_share": taxa.rejected_share} for row in rows]


def _count_stacks(stacks: Sequence[StackSummary], settings: CountingSettings, no_particles: ParticleSummary) -> _Totals:
    """Sum the sampled area of `stacks` and the particles in it. `no_particles` is an empty summary."""
    area_mm2 = _sum_areas(stacks)
    particles = [stack.particles.select_rows(stack.find_countable_particles()) for stack in stacks]
    taxa = count_taxa(
        ParticleSummary.concatenate([no_particles, *particles]),
        settings.model,
        settings.non_pollen,
        area=sum(stack.sampled_area.compute_area() for stack in stacks),
        complete_area=sum(stack.sampled_area.compute_area() for stack in stacks if stack.is_complete),
    )
    return _Totals(area_mm2, area_mm2 * settings.air_per_mm2 if area_mm2 and settings.air_per_mm2 else None, taxa)


def _restrict_stack(stack: StackSummary, region: FloatArray) -> StackSummary:
    if stack.placement is None:
        return stack
    return replace(stack, sampled_area=restrict_to_region(stack.sampled_area, stack.placement, region))


def _restrict_to_slide(
    stacks: Sequence[StackSummary], verdicts: Sequence[QualityVerdict], sample: RunSample | None
) -> list[StackSummary]:
    """Exclude the area that an earlier counted field holds too, and the area beside a Hirst slide's deposit."""
    stacks = list(stacks)
    if sample is None or "hirst" not in sample:
        return stacks
    if sample["hirst"]["positions"] != "scan":  # each scan has coordinates of its own
        fields = {
            index: PlacedField(stack.placement, stack.sampled_area, stack.particles.centres)
            for index, stack in enumerate(stacks)
            if stack.placement and verdicts[index].counted
        }
        for index, sampled_area in zip(fields, exclude_overlaps(list(fields.values())), strict=True):
            stacks[index] = replace(stacks[index], sampled_area=sampled_area)
    if deposit := Deposit.from_sample(sample):
        region = deposit.compute_region(deposit.start, deposit.end)
        stacks = [_restrict_stack(stack, region) for stack in stacks]
    return stacks


def _count_periods(
    stacks: Sequence[StackSummary], settings: CountingSettings, deposit: Deposit, no_particles: ParticleSummary
) -> Iterator[PeriodOutcome]:
    """Count each two hours of the deposit like a sample of its own."""
    frames = np.reshape(
        [stack.placement.map_rectangle_to_slide(stack.sampled_area.frame) for stack in stacks if stack.placement],
        (-1, 4),
    )
    placed_stacks = [stack for stack in stacks if stack.placement]
    for start, end in split_into_periods(deposit.start, deposit.end):
        region = deposit.compute_region(start, end)
        intersecting_stacks = itertools.compress(placed_stacks, compute_intersection_mask(frames, region))
        period_stacks = [_restrict_stack(stack, region) for stack in intersecting_stacks]
        yield PeriodOutcome(start, end, *_count_stacks(period_stacks, settings, no_particles))


def _assess_slide(periods: Sequence[PeriodOutcome], examined_share: float | None) -> list[str]:
    flags = []
    examined_count = sum(period.air_m3 is not None for period in periods)
    if examined_count < _MIN_EXAMINED_PERIOD_SHARE * len(periods):
        flags.append(f"the fields lie in only {examined_count} of the {len(periods)} two-hour periods")
    if examined_share is not None and examined_share > _MAX_EXAMINED_SHARE:
        flags.append(f"the fields' area is {examined_share:.3g} times that of the whole deposit")
    return flags


def aggregate_sample(stacks: Sequence[StackSummary], settings: CountingSettings) -> SampleOutcome:
    """Decide which of at least one stack are counted, and sum their particles and their sampled area."""
    verdicts, flags = _assess_stacks(stacks, settings)
    stacks = _restrict_to_slide(stacks, verdicts, settings.sample)
    counted_stacks = [stack for stack, verdict in zip(stacks, verdicts, strict=True) if verdict.counted]
    no_particles = stacks[0].particles.select_rows(np.empty(0, int))
    area_mm2, air_m3, taxa = _count_stacks(counted_stacks, settings, no_particles)

    periods = []
    examined_share = None
    if deposit := settings.sample and Deposit.from_sample(settings.sample):
        examined_share = None if area_mm2 is None else area_mm2 / deposit.area_mm2
        if deposit.time_axis_index is not None:
            periods = list(_count_periods(counted_stacks, settings, deposit, no_particles))

    corrected_counts = _correct_counts(taxa, air_m3, settings.error_rates)
    return SampleOutcome(
        verdicts=verdicts,
        sampled_areas=[stack.sampled_area for stack in stacks],
        counted_masks=[
            stack.find_countable_particles() & verdict.counted for stack, verdict in zip(stacks, verdicts, strict=True)
        ],
        flags=flags + _assess_slide(periods, examined_share),
        area_mm2=area_mm2,
        air_m3=air_m3,
        taxa=taxa,
        concentrations=_tabulate_taxa(taxa, air_m3, corrected_counts if settings.error_rates else None),
        corrected_counts=corrected_counts,
        error_rates=settings.error_rates,
        examined_share=examined_share,
        periods=periods,
    )
