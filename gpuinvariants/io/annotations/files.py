"""The files of an annotated directory, and the lookup of the image that an annotation names."""

import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from gpuinvariants.io.discovery import is_directory_image, is_hidden, is_result, list_directory
from gpuinvariants.io.formats.registry import IMAGE_SUFFIXES
from gpuinvariants.io.images import Reading, open_image

IMAGE_DIRECTORY_NAMES = frozenset({"images", "image", "img", "imgs", "jpegimages"})


@dataclass(frozen=True)
class ImageEntry:
    path: Path
    shape: tuple[int, int]
    """The height and width."""


def normalize_name(name: str) -> str:
    """Remove the differences in letter case and Unicode composition that copying between systems introduces."""
    return unicodedata.normalize("NFC", name).casefold()


def get_image_stem(name: str) -> str:
    """Return a normalized file name without its image suffix, if it has one."""
    path = PurePosixPath(normalize_name(name))
    return (path.stem if path.suffix in IMAGE_SUFFIXES or path.suffix == ".zarr" else path.name).removesuffix(".ome")


def _count_common_parts(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the common prefix of two paths' parts."""
    are_equal = (normalize_name(part) == normalize_name(other) for part, other in zip(first, second, strict=False))
    return sum(itertools.takewhile(bool, are_equal))


def _walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files and Zarr stores below `directory`, without hidden entries, results and cyclic links."""
    for path in list_directory(directory):
        if is_hidden(path):
            continue
        if not path.is_dir() or is_directory_image(path):
            yield path
        elif not is_result(path) and path.resolve() not in ancestors:
            yield from _walk_directory(path, (*ancestors, directory.resolve()))


def _list_sibling_labels(directory: Path) -> list[Path]:
    """Return the text files in labels/val for images/val, or in labels for images, as YOLO datasets have them."""
    directory = directory.absolute()
    for image_root in (directory, directory.parent):
        label_directory = image_root.parent / "labels" / directory.relative_to(image_root)
        if image_root.name.lower() == "images" and label_directory.is_dir():
            return [path for path in _walk_directory(label_directory) if path.suffix.lower() == ".txt"]
    return []


class FileIndex:
    """The files below a directory."""

    def __init__(self, directory: Path, reading: Reading) -> None:
        self.directory = directory
        self.paths = list(_walk_directory(directory))
        self.image_paths = [path for path in self.paths if path.suffix.lower() in IMAGE_SUFFIXES or path.is_dir()]
        self.paths += _list_sibling_labels(directory)
        self._reading = reading
        self._images_by_stem = defaultdict[str, list[Path]](list)
        for path in self.image_paths:
            self._images_by_stem[get_image_stem(path.name)].append(path)

    def has_image(self, name: str) -> bool:
        return get_image_stem(name) in self._images_by_stem

    def _rank_candidate(self, path: Path, reference: PurePosixPath, annotation_path: Path) -> tuple[int, ...]:
        """Return a key that is largest for the image that `reference` most likely means."""
        # instances_val.json and labels/val/a.txt both refer to images/val.
        annotation_name = normalize_name(os.path.relpath(annotation_path.with_suffix(""), self.directory))
        annotation_words = set(re.split(r"[\W_]+", annotation_name))
        directory_words = set(re.split(r"[\W_]+", normalize_name(os.path.relpath(path.parent, self.directory))))
        return (
            _count_common_parts(path.parts[::-1], reference.parts[::-1]),
            _count_common_parts(path.parent.parts, annotation_path.parent.parts),
            len(directory_words & annotation_words),
            -len(directory_words - annotation_words - IMAGE_DIRECTORY_NAMES),
            reference.name in (path.name, path.stem),
        )

    def _find_image_path(self, reference: PurePosixPath, annotation_path: Path) -> Path | None:
        candidates = self._images_by_stem.get(get_image_stem(reference.name), [])
        if not candidates:
            external_path = annotation_path.parent / reference
            return external_path if external_path.suffix.lower() in IMAGE_SUFFIXES and external_path.is_file() else None
        if len(candidates) == 1:
            return candidates[0]
        ranks = {path: self._rank_candidate(path, reference, annotation_path) for path in candidates}
        best_path, second_path = sorted(candidates, key=ranks.__getitem__, reverse=True)[:2]
        if ranks[best_path] == ranks[second_path]:
            raise ValueError(f"its image {str(reference)!r} could be {best_path} or {second_path}")
        return best_path

    def find_image(self, annotation_path: Path, *references: str) -> ImageEntry:
        """Return the image of the first of `references` that exists, and raise `ValueError` if none does.

        A reference may have the directories of another machine, another letter case, and another suffix or none.
        """
        for reference in filter(None, references):
            if path := self._find_image_path(PurePosixPath(reference.replace("\\", "/")), annotation_path):
                with open_image([path], self._reading) as image:
                    return ImageEntry(path, image.shape[1:])
        raise ValueError(f"its image {references[0]!r} is missing from {self.directory}")

    def find_files(self, suffix: str, is_recognized: Callable[[bytes], object]) -> list[Path]:
        """Return the files with `suffix` whose contents `is_recognized` accepts.

        It should look for markers and not parse, so that a damaged file is recognized, and reported by its reader.
        """
        paths = (path for path in self.paths if path.suffix.lower() == suffix and path.is_file())
        # Without null bytes, ASCII markers also match UTF-16.
        return [path for path in paths if is_recognized(path.read_bytes().replace(b"\0", b""))]
