"""The annotation formats. To add one, write a module that satisfies `AnnotationReader` and add a line below."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from gpuinvariants.io.annotations import coco, geojson, labelme, voc, yolo
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import ImageAnnotations


class AnnotationReader(Protocol):
    def find_annotation_files(self, index: FileIndex) -> list[Path]:
        """Return the files of this format. Other files, such as notes beside crops, must not raise an error."""

    def read_annotations(self, paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
        """Yield the annotations of each image in the files `paths`."""


ANNOTATION_READERS: dict[str, AnnotationReader] = {
    "COCO": coco,
    "labelme": labelme,
    "QuPath GeoJSON": geojson,
    "Pascal VOC": voc,
    "YOLO": yolo,
}

type AnnotationWriter = Callable[[Path, Sequence[AnnotatedField], Sequence[str]], None]
"""Writes fields into a directory, given all class names. A field's name is a file stem, and its path is relative."""

ANNOTATION_WRITERS: dict[str, AnnotationWriter] = {
    "coco": coco.write_annotations,
    "yolo": yolo.write_annotations,
    "geojson": geojson.write_annotations,
}
