"""The discovery of a sample's stacks and of their label images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from gpuinvariants.errors import InputError, UnreadableError, validate_choice
from gpuinvariants.io.discovery import InputPaths, find_image_files
from gpuinvariants.io.formats.registry import IMAGE_SUFFIXES
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.types import IMAGE_GROUPINGS, ImageGrouping

SKIP_BROKEN_HINT = "To count without it, set skip_broken (--skip-broken)."
_MASK_SUFFIX = re.compile(r"[-_. ](cp_)?(masks?|labels?|seg)$", re.IGNORECASE)
_SCENE_SUFFIX = re.compile(r"#\d+$")
_ARRAY_SUFFIX = ".npy"


@dataclass(frozen=True)
class Field:
    """One stack: a file, a scene of a file, or several files that are its planes. `masks` is its label image."""

    name: str
    paths: tuple[Path, ...]
    reading: Reading
    masks: Path | None = None

    def make_absolute(self) -> Self:
        """Return the field with paths that do not depend on the working directory."""
        paths = tuple(path.absolute() for path in self.paths)
        return replace(self, paths=paths, masks=self.masks.absolute() if self.masks else None)


def _get_stem(path: Path) -> str:
    named_path = path if path.name else path.resolve()  # "." has no name
    return named_path.stem.removesuffix(".ome")


def _group_planes_by_directory(files: list[Path], reading: Reading) -> list[Field]:
    planes_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for path in files:
        planes_by_directory[path.parent].append(path)
    fields = []
    for planes in planes_by_directory.values():
        name = planes[0].resolve().parent.name if len(planes) > 1 else _get_stem(planes[0])
        fields.append(Field(name, tuple(planes), reading))
    return fields


class _FileLayout(NamedTuple):
    """What discovery needs of a file's header."""

    is_single_plane: bool = False
    scene_count: int = 1
    dataset_names: tuple[str, ...] = ()
    """The files of its multi-file dataset, if it has one."""


_PLAIN_STACK = _FileLayout()


def _read_layouts(
    files: list[Path], reading: Reading, *, reject_unreadable: bool, open_all: bool
) -> Iterator[tuple[Path, _FileLayout]]:
    """Yield each file that is no member of an earlier file's dataset.

    Unless `open_all`, a file with the suffix and the exact size of a plain stack is taken for one, without opening it.
    """
    dataset_members: set[Path] = set()
    plain_stack_keys: set[tuple[str, int]] = set()
    for path in files:
        if path in dataset_members:
            continue
        layout = _PLAIN_STACK
        key = (path.suffix, path.stat().st_size) if path.is_file() else None
        try:
            if open_all or key not in plain_stack_keys:
                with open_image([path], reading) as image:
                    layout = _FileLayout(image.shape[0] == 1, image.scene_count, image.source.files)
                if key and layout == _PLAIN_STACK:
                    plain_stack_keys.add(key)
        except InputError as error:  # it recurs when the file is analysed, where it is reported or skipped
            if reject_unreadable and isinstance(error, UnreadableError):
                raise InputError(f"{error} {SKIP_BROKEN_HINT}") from error
        dataset_members.update(path.with_name(name) for name in layout.dataset_names)
        yield path, layout


def _list_file_fields(
    files: list[Path], reading: Reading, *, every_scene: bool, single_planes_are_fields: bool, reject_unreadable: bool
) -> list[Field]:
    """Return a field for each file or scene. A multi-file dataset is listed once, under its first file."""
    fields: list[Field] = []
    single_plane_count = 0
    for path, layout in _read_layouts(files, reading, reject_unreadable=reject_unreadable, open_all=every_scene):
        single_plane_count += layout.is_single_plane
        if every_scene and layout.scene_count > 1:
            fields.extend(
                Field(f"{_get_stem(path)}#{scene}", (path,), replace(reading, scene=scene))
                for scene in range(layout.scene_count)
            )
        else:
            fields.append(Field(_get_stem(path), (path,), reading))
    if single_plane_count > 1 and not single_planes_are_fields:
        raise InputError(
            f"{files[0].parent} has {single_plane_count} images of one plane each. Set images_are to 'planes' "
            "(--images-are planes) if they are one stack, or to 'fields' (--images-are fields) if they are separate."
        )
    return fields


def _make_names_unique(fields: list[Field]) -> list[Field]:
    """Add the directory and the suffix to names that occur twice, which would otherwise merge in the tables."""
    name_counts = Counter(field.name for field in fields)

    def qualify_name(field: Field) -> Field:
        path = field.paths[0]
        return replace(field, name=f"{path.parent / field.name}{path.suffix}")

    return [qualify_name(field) if name_counts[field.name] > 1 else field for field in fields]


def find_fields(
    inputs: InputPaths,
    reading: Reading,
    images_are: ImageGrouping | None = None,
    every_scene: bool = False,
    *,
    reject_unreadable: bool = False,
) -> list[Field]:
    """Return the stacks among files and directories. With `images_are` "planes", each directory of images is one.

    `reject_unreadable` reports an unreadable header at once, before any stack is analysed.
    """
    if images_are is not None:
        validate_choice(images_are, IMAGE_GROUPINGS, "images_are (--images-are)")
    if every_scene and (reading.scene is not None or images_are == "planes"):
        raise InputError(
            "every_scene (--every-scene) makes each scene of a file a stack. "
            "Omit scene (--scene) and images_are='planes' (--images-are planes)."
        )
    files = find_image_files(inputs, recursive=images_are == "planes").files
    if images_are == "planes":
        fields = _group_planes_by_directory(files, reading)
    else:
        fields = _list_file_fields(
            files,
            reading,
            every_scene=every_scene,
            single_planes_are_fields=images_are == "fields",
            reject_unreadable=reject_unreadable,
        )
    return _make_names_unique(fields)


def exclude_files(fields: list[Field], paths: Iterable[Path]) -> list[Field]:
    """Drop the fields that are one of `paths`, such as a blank among the stacks, unless no field would remain."""
    excluded_paths = {path.resolve() for path in paths}
    return [field for field in fields if field.paths[0].resolve() not in excluded_paths] or fields


def attach_masks(fields: list[Field], masks: Path) -> list[Field]:
    """Give each stack its label image: the file `masks`, or the file in that directory with the stack's name."""
    mask_files = find_image_files([masks], recursive=False, suffixes=IMAGE_SUFFIXES | {_ARRAY_SUFFIX}).files
    # Label images that share a directory with the stacks were discovered as stacks too.
    suffixed_files = [path for path in mask_files if _MASK_SUFFIX.search(_get_stem(path))]
    fields = [field for field in fields if not any(field.paths[0].samefile(path) for path in suffixed_files)]
    if len({field.paths for field in fields}) == len(mask_files) == 1:
        return [replace(field, masks=mask_files[0]) for field in fields]

    stack_paths = {field.paths[0].resolve() for field in fields}
    masks_by_stack: dict[str, list[Path]] = defaultdict(list)
    for path in mask_files:
        if path.resolve() not in stack_paths:
            masks_by_stack[_MASK_SUFFIX.sub("", _get_stem(path))].append(path)
    fields_with_masks = []
    for field in fields:
        # A label image may be for one scene, or for all scenes of its file.
        matches = masks_by_stack[field.name] or masks_by_stack[_SCENE_SUFFIX.sub("", field.name)]
        # Cellpose writes its pickle beside the label images that it exports.
        matches = [path for path in matches if path.suffix.lower() != _ARRAY_SUFFIX] or matches
        if len(matches) != 1:
            raise InputError(
                f"{masks} has {len(matches)} label images for {field.name}. Set masks (--masks) to a directory with "
                f"one for each stack, named like {field.name}.tif or {field.name}_masks.tif."
            )
        fields_with_masks.append(replace(field, masks=matches[0]))
    return fields_with_masks
