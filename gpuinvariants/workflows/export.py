"""A result's outlines and classes, in the formats of annotation tools."""

import json
import logging
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuinvariants.classify.classifier import UNKNOWN
from gpuinvariants.defaults import BACKGROUND_LABEL
from gpuinvariants.docstrings import document_shared_parameters
from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.io.annotations.directories import DEFAULT_CLASS
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.annotations.registry import ANNOTATION_WRITERS
from gpuinvariants.io.atomic import write_directory_atomically
from gpuinvariants.io.discovery import is_hidden
from gpuinvariants.io.image_writer import write_ome_tiff
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.io.label_images import write_label_image
from gpuinvariants.io.tables import open_table_writer
from gpuinvariants.pipeline.result_fields import ResultField, iterate_result_fields
from gpuinvariants.pipeline.review import ReviewedResult, read_reviewed_result
from gpuinvariants.types import EXPORT_FORMATS, ExportFormat, FilePath

log = logging.getLogger(__name__)

_MANIFEST_NAME = "export.json"
_IMAGE_DIRECTORY_NAME = "images"
_CLASS_TABLE_NAME = "classes.csv"
_UNSAFE_CHARACTERS = re.compile(r'[\\/:*?"<>|\x00-\x1f]|^\.')
_MAX_STEM_LENGTH = 120


def _list_exported_files(directory: Path) -> list[str]:
    paths = (path for path in directory.rglob("*") if path.is_file() and not is_hidden(path))
    return sorted(path.relative_to(directory).as_posix() for path in paths if path != directory / _MANIFEST_NAME)


def _is_earlier_export(directory: Path) -> bool:
    try:
        return set(_list_exported_files(directory)) <= set(
            json.loads((directory / _MANIFEST_NAME).read_bytes())["files"]
        )
    except OSError, ValueError, KeyError, TypeError:
        return False


def _add_file_stems(result_fields: Iterable[ResultField]) -> Iterator[tuple[str, ResultField]]:
    """Yield each stack with a file stem that is valid, and unique in any letter case."""
    used_stems = set()
    for result_field in result_fields:
        stem = base_stem = _UNSAFE_CHARACTERS.sub("_", result_field.field.name[-_MAX_STEM_LENGTH:])
        copy_number = 1
        while stem.casefold() in used_stems:
            copy_number += 1
            stem = f"{base_stem}_{copy_number}"
        used_stems.add(stem.casefold())
        yield stem, result_field


def _get_suffix(path: Path) -> str:
    return f".ome{path.suffix}" if path.stem.lower().endswith(".ome") else path.suffix


def _copy_image(field: AnnotatedField, image_directory: Path, stem: str) -> Path:
    """Copy the field's file. A field that is several files, or a part of one, is written as an OME-TIFF."""
    source_path = field.paths[0]
    reading = field.get_reading(Reading())
    with open_image(field.paths, reading) as image:
        if image.shape[1:] != field.shape:
            raise InputError(
                f"{source_path} has {image.shape[1:]} pixels, but had {field.shape} when it was analysed. "
                "Analyse it again, or set images=False (--no-images)."
            )
        image_directory.mkdir(exist_ok=True)
        is_whole_file = (
            source_path.is_file() and not image.source.files and image.time_point_count == 1 and not reading.axes
        )
        if len(field.paths) == image.scene_count == 1 and is_whole_file:
            return shutil.copyfile(source_path, image_directory / f"{stem}{_get_suffix(source_path)}")
        target_path = image_directory / f"{stem}.ome.tif"
        write_ome_tiff(target_path, image.read())
        return target_path


def _write_images(stacks: Iterable[tuple[str, ResultField]], directory: Path, images: bool) -> list[AnnotatedField]:
    """Return the fields, each named by its file stem and with its image's path relative to `directory`."""
    fields = []
    missing_paths = []
    for stem, result_field in stacks:
        field = result_field.field
        image_name = f"{stem}{_get_suffix(field.paths[0])}"
        if images and all(path.exists() for path in field.paths):
            image_name = _copy_image(field, directory / _IMAGE_DIRECTORY_NAME, stem).name
        elif images:
            missing_paths.append(field.paths[0])
        fields.append(replace(field, name=stem, paths=(Path(_IMAGE_DIRECTORY_NAME, image_name),)))
    if missing_paths:
        log.warning(
            "%d image(s) no longer exist, such as %s, so only their annotations are exported.",
            len(missing_paths),
            missing_paths[0],
        )
    return fields


def _write_label_images(stacks: Iterable[tuple[str, ResultField]], directory: Path, is_3d: bool) -> None:
    with open_table_writer(directory / _CLASS_TABLE_NAME, ["file", "value", "class", "stack", "id"]) as write_rows:
        for stem, result_field in stacks:
            field = result_field.field
            file_name = f"{stem}_masks.tif"
            write_label_image(directory / file_name, result_field.header, result_field.particles, is_3d)
            write_rows(
                (file_name, value, item.label, field.name, item.particle_id)
                for value, item in enumerate(field.objects, start=1)
            )


def _name_unlabelled_particles(result: ReviewedResult) -> ReviewedResult:
    """Without a model they are unknown, or all of one class if no particle has a label."""
    labels = result.particles.label
    default_label = UNKNOWN if set(labels.tolist()) - {"", BACKGROUND_LABEL} else DEFAULT_CLASS
    return replace(result, particles=replace(result.particles, label=np.where(labels == "", default_label, labels)))


def _list_classes(result: ReviewedResult) -> list[str]:
    """The model's classes come first, so that all of its exports share their class indices."""
    model_classes = result.run["model"]["classes"] if result.run["model"] else ()
    classes = dict.fromkeys([*model_classes, *sorted(set(result.particles.label.tolist()))])
    return [name for name in classes if name.casefold() != BACKGROUND_LABEL] or [DEFAULT_CLASS]


@document_shared_parameters
def export(
    result: FilePath, format: ExportFormat, out: FilePath | None = None, *, images: bool = True, overwrite: bool = False
) -> Path:
    """Write a result's outlines and classes for annotation tools.

    A person's labels, outlines, additions and deletions replace the model's. Every particle is written, including
    those that are not counted, except background. Rejected particles have the class "unknown".

    Parameters
    ----------
    result : path
        A directory that `analyze` wrote.
    format : {"coco", "yolo", "geojson", "labels"}
        COCO polygons, YOLO segments or QuPath's GeoJSON, which `train` and `evaluate` read back; or a label image
        for each stack, with the class of each value in classes.csv.
    out : path, optional
        The directory to write. By default NAME-FORMAT in the working directory, where NAME is the result's.
    images : bool, default True
        Copy the images into the directory. The format "labels" has no copies.
    %(overwrite)s

    Returns
    -------
    pathlib.Path
        The directory.

    Examples
    --------
    >>> result = gi.analyze("demo/sample/stack_000.tif", "counted", model="demo/demo.model")
    >>> directory = gi.export(result.folder, "coco")
    >>> directory.name, sorted(path.name for path in directory.iterdir())
    ('counted-coco', ['annotations.json', 'export.json', 'images'])
    """
    validate_choice(format, EXPORT_FORMATS, "format (--format)")
    result_directory = Path(result)
    reviewed_result = _name_unlabelled_particles(read_reviewed_result(result_directory))
    output_directory = Path(f"{result_directory.resolve().name}-{format}" if out is None else out)
    stacks = _add_file_stems(iterate_result_fields(result_directory, reviewed_result))
    inputs = [result_directory, *(stack["files"] for stack in reviewed_result.run["inputs"])]
    with write_directory_atomically(output_directory, overwrite, _is_earlier_export, inputs) as directory:
        if format == "labels":
            _write_label_images(stacks, directory, is_3d=reviewed_result.run["settings"]["mode"] == "confocal")
        else:
            fields = _write_images(stacks, directory, images)
            ANNOTATION_WRITERS[format](directory, fields, _list_classes(reviewed_result))
        manifest = {"result": str(result_directory.absolute()), "files": _list_exported_files(directory)}
        (directory / _MANIFEST_NAME).write_text(json.dumps(manifest, indent=1), "utf-8")
    return output_directory
