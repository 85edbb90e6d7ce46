"""A change to a review, and its inverse."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpuinvariants.io.schemas import AddedObjectRecord, OutlineRecord, ReviewRecord, UnsampledAreaRecord


@dataclass(kw_only=True)
class ReviewPatch:
    """New values for parts of a `ReviewRecord`. In a mapping, None removes the key. A list of None stays as it is."""

    labels: dict[int, str | None] = field(default_factory=dict)
    added: dict[int, AddedObjectRecord | None] = field(default_factory=dict)
    outlines: dict[int, OutlineRecord | None] = field(default_factory=dict)
    is_deleted: dict[int, bool] = field(default_factory=dict)
    unsampled: list[UnsampledAreaRecord] | None = None
    complete: list[str] | None = None
    non_pollen: list[str] | None = None

    @property
    def particle_ids(self) -> set[int]:
        return {*self.labels, *self.added, *self.outlines, *self.is_deleted}

    @property
    def changes_geometry(self) -> bool:
        return bool(self.added or self.outlines) or self.unsampled is not None


def _merge[Value](values: dict[int, Value], changes: Mapping[int, Value | None]) -> dict[int, Value]:
    merged = dict(values)
    for key, value in changes.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def apply_patch(review: ReviewRecord, patch: ReviewPatch) -> ReviewRecord:
    restored_ids = {particle_id for particle_id, is_deleted in patch.is_deleted.items() if not is_deleted}
    return replace(
        review,
        labels=_merge(review.labels, patch.labels),
        added=_merge(review.added, patch.added),
        outlines=_merge(review.outlines, patch.outlines),
        deleted=sorted({*review.deleted, *patch.is_deleted} - restored_ids),
        unsampled=review.unsampled if patch.unsampled is None else patch.unsampled,
        complete=review.complete if patch.complete is None else patch.complete,
        non_pollen=review.non_pollen if patch.non_pollen is None else patch.non_pollen,
    )


def invert_patch(review: ReviewRecord, patch: ReviewPatch) -> ReviewPatch:
    """Return the patch that turns `apply_patch(review, patch)` back into `review`."""
    deleted_ids = set(review.deleted)
    return ReviewPatch(
        labels={particle_id: review.labels.get(particle_id) for particle_id in patch.labels},
        added={particle_id: review.added.get(particle_id) for particle_id in patch.added},
        outlines={particle_id: review.outlines.get(particle_id) for particle_id in patch.outlines},
        is_deleted={particle_id: particle_id in deleted_ids for particle_id in patch.is_deleted},
        unsampled=None if patch.unsampled is None else review.unsampled,
        complete=None if patch.complete is None else review.complete,
        non_pollen=None if patch.non_pollen is None else review.non_pollen,
    )
