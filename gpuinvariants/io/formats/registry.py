"""The image formats. To add one, write a module with a `Reader` and add a line to `IMAGE_FORMATS`.

Importing this module imports no reader and no NumPy.
"""

import functools
import importlib.util
import pkgutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuinvariants.io.formats.source import ImageSource

type Reader = Callable[[Path, ExitStack], list[ImageSource]]
"""Returns the images in a file. What it opens stays open until the `ExitStack` closes."""


@dataclass(frozen=True)
class ImageFormat:
    name: str
    reader: str
    """The `Reader`, as "module:function" within this package."""
    suffixes: tuple[str, ...] = ()
    """In lower case. They only select the files in a directory; a file's contents decide its format."""
    signatures: tuple[bytes, ...] = ()
    """A file of this format starts with one of these."""
    marker_files: tuple[str, ...] = ()
    """For a format that is a directory: it contains one of these files."""
    has_user_block: bool = False
    """Whether the signature may also be at 512 bytes times a power of two."""

    def load_reader(self) -> Reader:
        reader: Reader = _resolve_name(f"{__package__}.{self.reader}")
        return reader


_resolve_name = functools.cache(pkgutil.resolve_name)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF, in both byte orders
_TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".svs", ".ndpi", ".qptiff")
_MIN_USER_BLOCK_BYTES = 512

IMAGE_FORMATS = (
    ImageFormat("TIFF", "tiff:open_tiff", _TIFF_SUFFIXES, _TIFF_SIGNATURES),
    ImageFormat("PNG", "png:open_png", (".png",), (b"\x89PNG",)),
    ImageFormat("JPEG", "jpeg:open_jpeg", (".jpg", ".jpeg"), (b"\xff\xd8\xff",)),
    ImageFormat("BMP", "bitmap:open_bmp", (".bmp",), (b"BM",)),
    ImageFormat("CZI", "czi:open_czi", (".czi",), (b"ZISRAWFILE",)),
    ImageFormat("ND2", "nikon:open_nd2", (".nd2",), (b"\xda\xce\xbe\x0a", b"\0\0\0\x0cjP")),
    ImageFormat("LIF", "leica:open_lif", (".lif",), (b"\x70\0\0\0",)),
    ImageFormat("HDF5", "hdf5:open_hdf5", (".h5", ".hdf5", ".hdf", ".ims"), (b"\x89HDF",), has_user_block=True),
    # It has no suffix here, because the arrays beside a sample's images are rarely images.
    ImageFormat("NumPy", "npy:open_npy", signatures=(b"\x93NUMPY",)),
    ImageFormat("OME-Zarr", "ome_zarr:open_ome_zarr", marker_files=("zarr.json", ".zgroup", ".zarray")),
)
_BIOIO_FORMAT = ImageFormat("bioio", "bioio_plugins:open_with_bioio")

IMAGE_FORMAT_NAMES = tuple(image_format.name for image_format in IMAGE_FORMATS)
IMAGE_SUFFIXES = frozenset(suffix for image_format in IMAGE_FORMATS for suffix in image_format.suffixes)
_MAX_SIGNATURE_LENGTH = max(len(signature) for image_format in IMAGE_FORMATS for signature in image_format.signatures)


def find_directory_format(path: Path) -> ImageFormat | None:
    """Return the format of a directory that is itself an image, such as a Zarr store, and None for any other path."""
    if path.is_dir():
        for image_format in IMAGE_FORMATS:
            if any((path / name).exists() for name in image_format.marker_files):
                return image_format
    return None


def detect_format(path: Path) -> ImageFormat | None:
    """Return the format of `path`, from its contents. Any other file is left to bioio, if that is installed."""
    if directory_format := find_directory_format(path):
        return directory_format
    with path.open("rb") as file:
        first_bytes = file.read(_MAX_SIGNATURE_LENGTH)
        for image_format in IMAGE_FORMATS:
            if first_bytes.startswith(image_format.signatures):
                return image_format
        offset = _MIN_USER_BLOCK_BYTES
        while file.seek(offset) and (later_bytes := file.read(_MAX_SIGNATURE_LENGTH)):
            for image_format in IMAGE_FORMATS:
                if image_format.has_user_block and later_bytes.startswith(image_format.signatures):
                    return image_format
            offset *= 2
    is_other_format = first_bytes and path.suffix.lower() not in IMAGE_SUFFIXES
    return _BIOIO_FORMAT if is_other_format and importlib.util.find_spec("bioio") else None
