"""Find the image files and result directories among the user's input paths."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from natsort import natsorted, ns

from gpuinvariants.errors import InputError
from gpuinvariants.io.formats.registry import IMAGE_SUFFIXES, find_directory_format
from gpuinvariants.io.schemas import PARTICLES_FILE_NAME, RUN_FILE_NAME
from gpuinvariants.types import FilePath

type InputPaths = FilePath | Iterable[FilePath]

_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")  # the last two come from macOS archives and Synology servers


def to_path_list(paths: InputPaths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def is_directory_image(path: Path) -> bool:
    """Return whether `path` is a directory that is itself one image file, such as a Zarr store."""
    return find_directory_format(path) is not None


def is_result(path: Path) -> bool:
    return (path / RUN_FILE_NAME).is_file() and (path / PARTICLES_FILE_NAME).is_file()


def is_hidden(path: Path) -> bool:
    return path.name.startswith(_HIDDEN_PREFIXES)


def list_directory(directory: Path) -> list[Path]:
    """Return a directory's entries in natural order: plane_2 before plane_10."""
    return natsorted(directory.iterdir(), key=lambda path: (path.stem, path.name), alg=ns.IGNORECASE)


def find_file_in_any_case(directory: Path, file_name: str) -> Path | None:
    """Return the entry of `directory` that has the lower-case `file_name` in any letter case."""
    if (directory / file_name).exists():
        return directory / file_name
    return next((path for path in directory.iterdir() if path.name.casefold() == file_name), None)


@dataclass
class ImageListing:
    files: list[Path] = field(default_factory=list)
    ignored_paths: list[Path] = field(default_factory=list)
    """Directory entries that are hidden or have no image suffix."""
    suffixes: frozenset[str] = IMAGE_SUFFIXES

    def add_directory(self, directory: Path, *, recursive: bool, ancestors: tuple[Path, ...] = ()) -> None:
        """Add the images in `directory`. Recursion skips results, and links to the resolved `ancestors`."""
        for path in list_directory(directory):
            if is_hidden(path):
                self.ignored_paths.append(path)
            elif not path.is_dir():
                if path.suffix.lower() in self.suffixes:
                    self.files.append(path)
                else:
                    self.ignored_paths.append(path)
            elif is_directory_image(path):
                self.files.append(path)
            elif recursive and not is_result(path) and path.resolve() not in ancestors:
                self.add_directory(path, recursive=True, ancestors=(*ancestors, directory.resolve()))


def find_image_files(inputs: InputPaths, *, recursive: bool, suffixes: frozenset[str] = IMAGE_SUFFIXES) -> ImageListing:
    """List each input file and the images in each input directory, in natural order and without duplicates."""
    listing = ImageListing(suffixes=suffixes)
    for path in to_path_list(inputs):
        is_file = path.is_file()  # the only system call for each of many files
        if not is_file and not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        previous_file_count = len(listing.files)
        if not is_file and path.is_dir() and not is_directory_image(path):
            listing.add_directory(path, recursive=recursive)
        else:
            listing.files.append(path)
        if len(listing.files) == previous_file_count:
            raise InputError(f"{path} holds no images. Pass image files, or the directory that holds them.")
    if not listing.files:
        raise InputError("No input was given. Pass image files, or the directory that holds them.")
    listing.files = list({path.absolute(): path for path in listing.files}.values())
    return listing


def find_result_directories(inputs: InputPaths) -> list[Path]:
    """List each input that is a result and the results directly inside each other input, without duplicates."""
    result_directories = []
    for path in to_path_list(inputs):
        if is_result(path):
            result_directories.append(path)
            continue
        children = sorted(path.iterdir()) if path.is_dir() else []
        child_results = [child for child in children if not is_hidden(child) and is_result(child)]
        if not child_results:
            raise InputError(
                f"{path} is no result, and holds none. Use a directory that `gpuinvariants analyze` wrote."
            )
        result_directories += child_results
    return list({directory.resolve(): directory for directory in result_directories}.values())
