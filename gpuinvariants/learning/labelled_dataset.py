"""Labelled grains: the images in class directories, and the labelled particles of results."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.discovery import (
    InputPaths,
    find_image_files,
    is_directory_image,
    is_hidden,
    is_result,
    list_directory,
    to_path_list,
)
from gpuinvariants.io.formats.registry import IMAGE_SUFFIXES
from gpuinvariants.io.images import Reading
from gpuinvariants.io.labels import read_review_hash
from gpuinvariants.io.review_crops import open_reviewed_crops
from gpuinvariants.learning.dataset import Example, ParticleDataset
from gpuinvariants.learning.reviewed_fields import UNNAMED_LABELS, read_complete_fields
from gpuinvariants.pipeline.review import ReviewedResult, read_reviewed_result
from gpuinvariants.types import IntArray, StringArray

_TIMESTAMP_PATTERN = r"^\d{12,}"  # file names that start with the same timestamp come from one field


def _compile_group_pattern(group_by: str | None) -> re.Pattern[str]:
    try:
        return re.compile(group_by or _TIMESTAMP_PATTERN)
    except re.error as error:
        raise InputError(f"group_by (--group-by) {group_by!r} is not a regular expression: {error}.") from None


def _get_file_group(path: Path, class_directory: Path, group_pattern: re.Pattern[str]) -> str:
    """Return the pattern's match in the file name, or else the file's subdirectory in its class, or else its path."""
    if match := group_pattern.search(path.name):
        return match[1] if group_pattern.groups else match[0]
    subdirectory = path.parent.relative_to(class_directory)
    return str(subdirectory if subdirectory.name else path)


def _add_class_directory(dataset: ParticleDataset, class_directory: Path, group_pattern: re.Pattern[str]) -> None:
    listing = find_image_files([class_directory], recursive=True)
    dataset.ignored_paths += listing.ignored_paths
    for path in listing.files:
        group = _get_file_group(path, class_directory, group_pattern)
        dataset.examples.append(Example(path, label=class_directory.name, group=group))


def _find_named_rows(result: ReviewedResult) -> IntArray:
    """Return the particles that a person labelled, or whose label they confirmed by completing the field."""
    particles = result.particles
    is_confirmed = particles.is_labelled | (particles.is_reviewed & particles.counted)
    return np.flatnonzero(is_confirmed & ~np.isin(particles.label, UNNAMED_LABELS))


def _add_labelled_results(dataset: ParticleDataset, result_directories: Sequence[Path], exit_stack: ExitStack) -> None:
    """A particle's group is its sample, or its stack if only one sample has labels. Letter case makes no class."""
    results = {
        directory: result
        for directory in result_directories
        if read_review_hash(directory) and len(_find_named_rows(result := read_reviewed_result(directory)))
    }
    spellings: dict[str, str] = {}
    for directory, result in results.items():
        crops = exit_stack.enter_context(open_reviewed_crops(directory, result.review))
        dataset.stores[directory] = crops
        sample_group = str(directory) if len(results) > 1 else None
        fields = read_complete_fields(directory, result)
        dataset.complete_fields += [replace(field, group=sample_group or field.name) for field in fields]
        field_names = {field.name for field in fields}

        particles = result.particles.select_rows(_find_named_rows(result))
        rows = zip(particles.ids.tolist(), particles.label.tolist(), particles.stack_indices.tolist(), strict=True)
        for particle_id, resolved_label, stack_index in rows:
            if crops.has_crop(particle_id):
                label = result.review.labels.get(particle_id, resolved_label)
                stack_name = result.run["inputs"][stack_index]["stack"]
                example = Example(
                    directory,
                    particle_id,
                    label=spellings.setdefault(label.casefold(), label),
                    group=sample_group or stack_name,
                    is_in_field=stack_name in field_names,
                )
                dataset.examples.append(example)


def _list_entries(input_directory: Path) -> Sequence[Path]:
    if not input_directory.is_dir():
        raise InputError(
            f"{input_directory} is not a directory. Give one with a subdirectory for each class, or a labelled result."
        )
    return [input_directory] if is_result(input_directory) else list_directory(input_directory)


@contextmanager
def open_labelled_dataset(
    inputs: InputPaths, reading: Reading, group_by: str | None = None
) -> Iterator[ParticleDataset]:
    """Yield the grains in the class subdirectories of `inputs`, followed by the labelled particles of results."""
    group_pattern = _compile_group_pattern(group_by)
    input_directories = list(dict.fromkeys(to_path_list(inputs)))
    dataset = ParticleDataset([], reading)
    result_directories = []
    for input_directory in input_directories:
        for path in _list_entries(input_directory):
            if is_result(path):
                result_directories.append(path)
            elif is_hidden(path):
                dataset.ignored_paths.append(path)
            elif path.is_dir() and not is_directory_image(path):
                _add_class_directory(dataset, path, group_pattern)
            elif path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
                raise InputError(f"{path} is in no class. Move it into a subdirectory that is named after its class.")
            else:
                dataset.ignored_paths.append(path)

    with ExitStack() as exit_stack:
        _add_labelled_results(dataset, result_directories, exit_stack)
        if not dataset.examples:
            raise InputError(
                f"{', '.join(map(str, input_directories))} has no labelled grains. Put the images of each class in a "
                "subdirectory, or label a result with `gpuinvariants label`."
            )
        if group_by and not any(example.is_file for example in dataset.examples):
            raise InputError(
                f"group_by (--group-by) {group_by!r} applies to the file names in class directories, and inputs has "
                "only results, whose particles are grouped by sample or stack. Omit it."
            )
        yield dataset


def get_labels_and_groups(dataset: ParticleDataset) -> tuple[StringArray, StringArray]:
    labels = np.array([example.label for example in dataset.examples])
    groups = np.array([example.group for example in dataset.examples])
    return labels, groups
