"""Sets of single grains: image files, images in memory, and the stored particles of results."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuinvariants.descriptors.base import InputProperties
from gpuinvariants.errors import InputError
from gpuinvariants.io.annotations.field import AnnotatedField
from gpuinvariants.io.crop_store import CropStore, open_crop_store
from gpuinvariants.io.discovery import InputPaths, find_image_files
from gpuinvariants.io.images import Reading, open_image
from gpuinvariants.io.review_crops import ReviewedCrops
from gpuinvariants.learning.parallel_reading import Layout, read_layouts, should_read_in_processes
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.volume import Volume

type LoadedExample = tuple[Volume, Particles | None]
"""A grain's host volume, and its outline if that was stored."""


@dataclass(frozen=True)
class Example:
    """One grain: an image file, or particle `index` of the result at `path`. A `group` stays in one fold."""

    path: Path
    index: int | None = None
    label: str = ""
    group: str = ""
    image: Volume | None = None
    """An image in memory, which replaces the file."""
    is_in_field: bool = False
    """Whether it is also an object of one of its dataset's `complete_fields`."""

    @property
    def name(self) -> str:
        return str(self.path) if self.index is None else f"{self.path}#{self.index}"

    @property
    def is_stored_particle(self) -> bool:
        return self.index is not None

    @property
    def is_file(self) -> bool:
        return self.index is None and self.image is None


@dataclass
class ParticleDataset:
    """Examples, and the settings and open crop stores with which they are read."""

    examples: list[Example]
    reading: Reading
    ignored_paths: list[Path] = field(default_factory=list)
    """The files among the inputs that are not images."""
    stores: dict[Path, CropStore | ReviewedCrops] = field(default_factory=dict)
    """By result directory."""
    headers: list[Volume] = field(default_factory=list)
    """Each example's shape and calibration, after `load_headers`. Equal ones are shared, and name the first."""
    complete_fields: list[AnnotatedField] = field(default_factory=list)
    """The fields of the results that a person marked as complete."""

    @property
    def distinct_headers(self) -> list[Volume]:
        return list(dict.fromkeys(self.headers))

    @property
    def has_only_files(self) -> bool:
        return all(example.is_file for example in self.examples)

    def _select_channel(self, volume: Volume) -> Volume:
        """Apply only the channel of `reading`: a stored particle keeps the unit that its border was measured in."""
        return volume if self.reading.channel is None else replace(volume, channel=self.reading.channel)

    def _apply_reading(self, image: Volume) -> Volume:
        voxel_size = self.reading.voxel_size or image.voxel_size
        return replace(self._select_channel(image), voxel_size=voxel_size, in_pixels=self.reading.pixels)

    def _load_header(self, example: Example) -> Volume:
        if example.index is not None:
            return self._select_channel(self.stores[example.path].get_header(example.index))
        if example.image is not None:
            return self._apply_reading(example.image)
        with open_image([example.path], self.reading) as image:
            image.warn_about_unselected_dimensions()
            return image.get_header()

    def _load_shared_headers(self, threads: int | None) -> list[Volume]:
        known_layouts: Sequence[Layout | None] = [None] * len(self.examples)
        if should_read_in_processes(len(self.examples), threads) and self.has_only_files:
            known_layouts = read_layouts([example.path for example in self.examples], self.reading, threads)
        headers_by_layout: dict[tuple[Layout | None, bool], Volume] = {}
        headers = []
        for example, layout in zip(self.examples, known_layouts, strict=True):
            header = headers_by_layout.get((layout, example.is_stored_particle))
            if header is None:
                header = self._load_header(example)
                header = headers_by_layout.setdefault((Layout.from_volume(header), example.is_stored_particle), header)
            headers.append(header)
        return headers

    def load_example(self, example: Example) -> LoadedExample:
        if example.index is not None:
            crop = self.stores[example.path][example.index]
            return self._select_channel(crop.volume), crop.particle
        if example.image is not None:
            return self._apply_reading(example.image), None
        with open_image([example.path], self.reading) as image:
            return image.read(), None

    def _check_reading_applies(self) -> None:
        """Reject the options of `reading` that would have no effect, because all examples are stored particles."""
        if not all(example.is_stored_particle for example in self.examples):
            return
        reading = self.reading
        voxel_sizes = {header.voxel_size for header in self.headers}
        is_ineffective = {
            "voxel_size (--voxel-size)": reading.voxel_size is not None and voxel_sizes != {tuple(reading.voxel_size)},
            "pixels (--pixels)": reading.pixels and not self.headers[0].in_pixels,
            "scene (--scene)": reading.scene is not None,
            "time (--time)": reading.time is not None,
            "axes (--axes)": reading.axes is not None,
        }
        for parameter, has_no_effect in is_ineffective.items():
            if has_no_effect:
                raise InputError(
                    f"{parameter} cannot change the stored particles of {self.examples[0].path}. "
                    "Omit it, or analyze the stacks again with it."
                )

    def load_headers(self, allow_pixel_fallback: bool = True, threads: int | None = 1) -> None:
        """Read the headers and fix the unit. With `allow_pixel_fallback` it is pixels if no image has a voxel size."""
        if not self.examples:
            raise InputError("inputs has no images. Give image files, or directories that hold some.")
        self.headers = self._load_shared_headers(threads)
        self._check_reading_applies()
        is_uncalibrated = all(header.in_pixels or header.voxel_size[2] is None for header in self.distinct_headers)
        if allow_pixel_fallback and is_uncalibrated:
            self.reading = replace(self.reading, pixels=True)
        final_headers = {
            header: header if example.is_stored_particle else replace(header, in_pixels=self.reading.pixels)
            for header, example in dict(zip(self.headers, self.examples, strict=True)).items()
        }
        self.headers = [final_headers[header] for header in self.headers]
        names_by_unit = {header.unit: header.name for header in self.distinct_headers}
        if len(names_by_unit) > 1:
            raise InputError(
                f"{names_by_unit['px']} is measured in pixels, and {names_by_unit['um']} in micrometres. "
                "Use grains of one unit, or analyze the stacks again with the other unit."
            )

    def load_headers_for_model(self, model: Model, threads: int | None = 1) -> None:
        """As `load_headers`, and check that `model` applies to every example."""
        self.load_headers(allow_pixel_fallback=model.in_pixels, threads=threads)
        for header in self.distinct_headers:
            model.check_volume(header)

    def get_common_properties(self) -> InputProperties:
        """Return the layers, colour and channels that all examples have."""
        distinct_properties = {InputProperties.from_volume(header) for header in self.distinct_headers}
        return InputProperties(
            all(properties.layers for properties in distinct_properties),
            all(properties.colour for properties in distinct_properties),
            min(properties.channels for properties in distinct_properties),
        )

    def select_rows(self, rows: Iterable[int]) -> ParticleDataset:
        """Return a subset, which shares the crop stores. The headers must be loaded."""
        rows = list(rows)
        return replace(self, examples=[self.examples[row] for row in rows], headers=[self.headers[row] for row in rows])


def find_unlabelled_dataset(inputs: InputPaths, reading: Reading) -> ParticleDataset:
    """Return every image among files and directories, which are searched recursively."""
    listing = find_image_files(inputs, recursive=True)
    return ParticleDataset([Example(path) for path in listing.files], reading, listing.ignored_paths)


@contextmanager
def open_result_particles(result_directories: Sequence[Path], reading: Reading) -> Iterator[ParticleDataset]:
    """Yield every stored particle of the results."""
    with ExitStack() as exit_stack:
        stores = {directory: exit_stack.enter_context(open_crop_store(directory)) for directory in result_directories}
        examples = [Example(directory, index) for directory, store in stores.items() for index in range(len(store))]
        yield ParticleDataset(examples, reading, stores={**stores})
