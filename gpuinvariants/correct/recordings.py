"""Validation of several recordings of one field."""

from collections.abc import Sequence

from gpuinvariants.errors import InputError
from gpuinvariants.volume import Volume


def validate_recordings(recordings: Sequence[Volume], parameter: str, *, min_count: int) -> None:
    """Raise `InputError` unless there are at least `min_count` recordings, all of one shape."""
    if len(recordings) < min_count:
        raise InputError(f"{parameter} must be at least {min_count} recordings of one field, not {len(recordings)}.")
    first = recordings[0]
    for recording in recordings:
        if recording.data.shape != first.data.shape:
            raise InputError(
                f"{recording.name} has the shape {recording.data.shape}, and {first.name} has {first.data.shape}. "
                f"{parameter} must be recordings of one field."
            )
