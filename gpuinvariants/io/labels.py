"""labels.json: a person's review of a result. It is bound to the result that it was made on."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from gpuinvariants.errors import InputError
from gpuinvariants.io.records import create_damage_error, create_read_error, decode_record, write_record
from gpuinvariants.io.results import read_run, read_run_summary
from gpuinvariants.io.schemas import LABELS_FILE_NAME, LABELS_FORMAT, ReviewRecord, RunRecord


def _read_file(result_directory: Path) -> bytes | None:
    path = result_directory / LABELS_FILE_NAME
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise create_read_error(LABELS_FORMAT, path, error) from error


def _compute_hash(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


def read_review_hash(result_directory: Path) -> str | None:
    """Return the SHA-256 of labels.json, or None without that file."""
    return _compute_hash(_read_file(result_directory))


def _validate_references(review: ReviewRecord, run: RunRecord, path: Path) -> None:
    """Raise `InputError` if `review` was made on another result, or names a particle or stack that `run` lacks."""
    if review.result_id not in (None, run["result_id"]):
        raise InputError(
            f"{path} was made on another analysis, whose particles have other ids. "
            "Move it back to its own result, or delete it."
        )
    detected_ids = range(run["particles"])
    if reused_ids := [particle_id for particle_id in review.added if particle_id < len(detected_ids)]:
        raise create_damage_error(LABELS_FORMAT, path, f"the added id {reused_ids[0]} is below {len(detected_ids)}")
    for particle_id in (*review.labels, *review.deleted, *review.outlines):
        if particle_id not in detected_ids and particle_id not in review.added:
            raise create_damage_error(LABELS_FORMAT, path, f"it names particles that its result lacks ({particle_id})")
    stack_names = {stack["stack"] for stack in run["inputs"]}
    area_stacks = (area.stack for area in review.unsampled)
    object_stacks = (added_object.stack for added_object in review.added.values())
    for stack_name in (*review.complete, *area_stacks, *object_stacks):
        if stack_name not in stack_names:
            raise create_damage_error(LABELS_FORMAT, path, f"its result has no stack {stack_name!r}")


def read_review_with_hash(result_directory: Path, run: RunRecord) -> tuple[ReviewRecord, str | None]:
    """Return the review of the result whose run.json is `run`, and the hash of the bytes that were read."""
    path = result_directory / LABELS_FILE_NAME
    content = _read_file(result_directory)
    review = ReviewRecord(labels={}) if content is None else decode_record(LABELS_FORMAT, content, path)
    labels = {particle_id: label.strip() for particle_id, label in review.labels.items() if label.strip()}
    review = replace(review, labels=labels)
    _validate_references(review, run, path)
    return replace(review, result_id=run["result_id"]), _compute_hash(content)


def read_review(result_directory: Path) -> ReviewRecord:
    """Return the review, which is empty without labels.json. Its `result_id` is always set."""
    review, _ = read_review_with_hash(result_directory, read_run(result_directory))
    return review


def write_review(result_directory: Path, review: ReviewRecord) -> None:
    """Save an edited `read_review` atomically. Raise `InputError` if the result was replaced since it was read."""
    if review.result_id != read_run_summary(result_directory)["result_id"]:
        raise InputError(
            f"{result_directory} was analysed again, and its particles have other ids. The edit was not saved. "
            "Restart `gpuinvariants label`."
        )
    sorted_review = replace(review, labels=dict(sorted(review.labels.items())))
    write_record(LABELS_FORMAT, result_directory / LABELS_FILE_NAME, sorted_review)


def read_labels(result_directory: Path) -> dict[int, str]:
    """Return a person's class names by id, for the particles of particles.h5 that were not deleted or redrawn."""
    review = read_review(result_directory)
    changed_ids = {*review.deleted, *review.added, *review.outlines}
    return {particle_id: label for particle_id, label in review.labels.items() if particle_id not in changed_ids}


def write_labels(result_directory: Path, labels: Mapping[int, str]) -> None:
    """Replace the labels of the review, and keep its other parts."""
    write_review(result_directory, replace(read_review(result_directory), labels=dict(labels)))
