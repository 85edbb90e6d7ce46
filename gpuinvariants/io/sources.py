"""Open the images in one file or in several, and settle their axes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gpuinvariants.errors import InputError, UnreadableError
from gpuinvariants.io.formats.axes import SINGLETON_AXIS, apply_axes, assign_unlabelled_axes
from gpuinvariants.io.formats.registry import IMAGE_FORMAT_NAMES, detect_format
from gpuinvariants.io.formats.source import ImageSource, UnsupportedImageError, check_size, stack_sources
from gpuinvariants.io.plane_names import arrange_planes

_MAX_SUGGESTED_AXES = 4
_NAMES_BY_AXIS = {"Z": "planes", "C": "channels", "S": "RGB colours", "T": "time points", "P": "positions"}


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Turn any exception of a format's library into an `InputError` that names the file."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except UnsupportedImageError as error:
        raise UnreadableError(f"{path} {error}") from None
    except NotImplementedError as error:
        raise UnreadableError(f"{path} uses an unsupported feature ({error}). Export it as OME-TIFF.") from error
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} needs the {error.name} package. Install gpuinvariants with its [formats] extra."
        ) from None
    except ImportError as error:
        raise InputError(f"{path} needs a reader that fails to import ({error}). Reinstall that package.") from error
    except FileNotFoundError:
        raise UnreadableError(f"{path} does not exist. Check the path.") from None
    except PermissionError:
        raise UnreadableError(f"{path} may not be read. Check its permissions.") from None
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise UnreadableError(f"{path} is damaged or incomplete ({cause}). Copy or export it again.") from error


def _open_file(path: Path, exit_stack: ExitStack, axes: str | None, as_labels: bool) -> list[ImageSource]:
    with translate_errors(path):
        image_format = detect_format(path)
        if image_format is None and path.stat().st_size == 0:
            raise UnreadableError(f"{path} is empty. Copy or export it again.")
        stored_sources = image_format.load_reader()(path, exit_stack) if image_format else []
    if not stored_sources:
        raise UnreadableError(
            f"{path} is not an image. Use one of the formats {', '.join(IMAGE_FORMAT_NAMES)}, or install bioio and "
            "its plugin for this format."
        )
    sources = []
    for stored_source in stored_sources:
        source = assign_unlabelled_axes((stored_source.label_source if as_labels else None) or stored_source)
        source = replace(source, read_region=translate_errors(path)(source.read_region))
        sources.append((apply_axes(source, axes) if axes else None) or source)
    return sources


def _describe_axes(axes: str, shape: tuple[int, ...]) -> str:
    sizes = dict(zip(axes, shape, strict=True))
    counts = [f"{size} {_NAMES_BY_AXIS[axis]}" for axis, size in sizes.items() if axis in _NAMES_BY_AXIS and size > 1]
    letters = "".join(axis for axis in axes if sizes[axis] > 1 or SINGLETON_AXIS not in axes)
    return f"{letters} for {' and '.join(counts) or 'a plane'} of {sizes['Y']} x {sizes['X']} pixels"


def check_source(path: Path, source: ImageSource, axes: str | None) -> None:
    """Raise an `InputError` if `source` is beyond the size limits, if `axes` do not fit it, or if it needs them."""
    with translate_errors(path):
        check_size(source.axes, source.shape)
    shape_text = " x ".join(map(str, source.shape))
    if axes and apply_axes(source, axes) is None:
        raise InputError(
            f"axes (--axes) is {axes!r}, but {path} holds an array of {shape_text}. Give a letter for each of these "
            "dimensions; S has at most 4 samples."
        )
    if source.alternative_axes:
        candidates = list(dict.fromkeys((source.axes, *source.alternative_axes)))[:_MAX_SUGGESTED_AXES]
        suggestions = "; ".join(_describe_axes(candidate, source.shape) for candidate in candidates)
        raise InputError(
            f"{path} holds an array of {shape_text} whose axes are ambiguous. Set axes (--axes), such as {suggestions}."
        )


def _stack_plane_files(planes_by_path: dict[Path, ImageSource]) -> ImageSource:
    grid = arrange_planes(list(planes_by_path))
    planes: list[ImageSource] = []
    for path in grid.paths:
        plane = planes_by_path[path]
        # Files that are stacks may still be the channels or time points of one image.
        is_stack_allowed = "Z" not in grid.axes or grid.shape[grid.axes.index("Z")] == 1
        if (plane.get_size("Z") > 1 and not is_stack_allowed) or ("T" in grid.axes and plane.get_size("T") > 1):
            raise InputError(f'{path} is a stack, not one plane. Set images_are="fields" (--images-are fields).')
        if planes and (plane.shape, plane.dtype) != (planes[0].shape, planes[0].dtype):
            raise InputError(
                f"{path} is {plane.shape} {plane.dtype}, but {grid.paths[0].name} is {planes[0].shape} "
                f"{planes[0].dtype}. The planes of a stack must agree: remove that file, or set "
                'images_are="fields" (--images-are fields).'
            )
        planes.append(plane)
    stack = stack_sources(planes, grid.axes, grid.shape)
    # The names and the files may both have a Z or a T, of which one has length 1.
    letters = (
        SINGLETON_AXIS if size == 1 and axis in "ZT" else axis
        for axis, size in zip(stack.axes, stack.shape, strict=True)
    )
    return replace(stack, axes="".join(letters))


def open_sources(
    paths: Sequence[Path], exit_stack: ExitStack, axes: str | None = None, *, as_labels: bool = False
) -> list[ImageSource]:
    """Open one file, the files of a dataset, or the planes of a stack. `axes` applies to each file that it fits.

    `as_labels` returns stored values, such as a palette's indices, in place of the colours that they stand for.
    """
    sources = _open_file(paths[0], exit_stack, axes, as_labels)
    if len(paths) == 1:
        return sources
    if sources[0].files:
        opened_names = {name for source in sources for name in source.files}
        for path in paths[1:]:
            if path.name not in opened_names:
                new_sources = _open_file(path, exit_stack, axes, as_labels)
                opened_names.update(name for source in new_sources for name in source.files)
                sources += new_sources
        return sources
    planes_by_path = {paths[0]: sources[0]}
    planes_by_path |= {path: _open_file(path, exit_stack, axes, as_labels)[0] for path in paths[1:]}
    for path, plane in planes_by_path.items():
        check_source(path, plane, axes)
    return [_stack_plane_files(planes_by_path)]
