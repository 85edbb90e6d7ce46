"""Pascal VOC: an XML file for each image.

The parser loads no external entities, and Expat limits the expansion of internal ones.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from gpuinvariants.io.annotations.field import AnnotatedObject
from gpuinvariants.io.annotations.files import FileIndex
from gpuinvariants.io.annotations.source import ImageAnnotations, create_box, translate_errors

_ROOT_TAG = "annotation"
_MARKERS = re.compile(rb"<annotation[\s>].*?<(?:filename|size|bndbox)>", re.DOTALL)
_CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")


def find_annotation_files(index: FileIndex) -> list[Path]:
    return index.find_files(".xml", _MARKERS.search)


def _get_text(element: ElementTree.Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _read_object(element: ElementTree.Element) -> AnnotatedObject:
    for tag in ("name", *(f"bndbox/{corner}" for corner in _CORNER_TAGS)):
        if not _get_text(element, tag):
            raise KeyError(tag)
    texts = [_get_text(element, f"bndbox/{corner}") for corner in _CORNER_TAGS]
    min_x, min_y, max_x, max_y = map(float, texts)
    if max_x < min_x or max_y < min_y:
        raise ValueError(f"its box {', '.join(texts)} has a maximum below its minimum")
    # Integers are the first and last pixel of the box, counted from 1. Tools that write decimals mean its edges.
    if all(text.lstrip("-").isdecimal() for text in texts):
        min_x -= 1
        min_y -= 1
    item = create_box(_get_text(element, "name"), [min_x, min_y, max_x, max_y])
    return replace(item, is_ignored=_get_text(element, "difficult").lower() in ("1", "true"))


def read_annotations(paths: Sequence[Path], index: FileIndex) -> Iterator[ImageAnnotations]:
    for path in paths:
        with translate_errors(path):
            root = ElementTree.parse(path).getroot()
            if root.tag != _ROOT_TAG:
                raise ValueError(f"its root element is <{root.tag}>, and that of Pascal VOC is <{_ROOT_TAG}>")
            # The file's own name comes first, because renaming the files leaves <filename> out of date.
            stated_name = _get_text(root, "filename")
            is_current = Path(stated_name).stem == path.stem
            image = index.find_image(path, stated_name if is_current else path.stem, stated_name)
            annotations = ImageAnnotations(path, image)
            annotations.check_stated_size(_get_text(root, "size/width"), _get_text(root, "size/height"))
        for number, element in enumerate(root.findall("object"), start=1):
            with translate_errors(path, f"object {number}"):
                annotations.add_object(_read_object(element))
        yield annotations
