"""The invariants of each label and channel, stored in a temporary file so that memory does not grow with them."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import IO, Self

import numpy as np

from gpuinvariants.backend import Backend, to_host
from gpuinvariants.descriptors.base import Descriptor, InputProperties
from gpuinvariants.descriptors.registry import DEFAULT_KIND, create_descriptor, get_kind_name, is_registered
from gpuinvariants.execution.workers import map_in_threads
from gpuinvariants.model import Model
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.cutouts import CutoutJob, choose_thread_count, plan_cutouts
from gpuinvariants.pipeline.region_inputs import RegionInputs
from gpuinvariants.pipeline.region_statistics import RegionStatistics
from gpuinvariants.pipeline.stages import count_features, resolve_mode
from gpuinvariants.types import FloatArray, IntArray, Mode
from gpuinvariants.volume import Volume

_CHUNK_ROW_COUNT = 512


@dataclass(frozen=True)
class RegionDescriptor:
    """A descriptor, and the channels to which it is applied in turn."""

    descriptor: Descriptor
    model: Model | None
    channels_by_prefix: dict[str, int | None]
    """By the prefix of their columns. None stands for all channels together."""

    @classmethod
    def create(
        cls,
        header: Volume,
        kind: str | Descriptor | None,
        mode: Mode | None,
        model: Model | None,
        default_mode: Mode | None,
    ) -> Self:
        if model is not None:
            model.check_volume(header)
            kind = model.descriptor
        elif kind is None:
            kind = DEFAULT_KIND
        if mode is None and not isinstance(kind, str):
            mode = kind.mode
        mode = default_mode if mode is None and default_mode else resolve_mode(header, mode)
        descriptor = create_descriptor(kind, mode).restrict_to_inputs(InputProperties.from_volume(header))
        if header.is_colour:
            return cls(descriptor, model, {"rgb": None})
        if header.channel is not None or len(header.data) == 1:
            return cls(descriptor, model, {f"ch{header.channel or 0}": header.channel})
        if model is not None or descriptor != descriptor.restrict_to_inputs(
            replace(InputProperties.from_volume(header), channels=1)
        ):
            return cls(descriptor, model, {"joint": None})
        return cls(descriptor, model, {f"ch{channel}": channel for channel in range(len(header.data))})

    def _list_logit_classes(self) -> tuple[str, ...]:
        return self.model.classifier.classes if self.model and self.model.detector else ()

    @functools.cached_property
    def _feature_count(self) -> int:
        return count_features(self.descriptor)

    @functools.cached_property
    def names(self) -> list[str]:
        names = self.descriptor.get_feature_names(self._feature_count)
        names += [f"logit_{name}" for name in self._list_logit_classes()]
        return [f"{prefix}_{name}" for prefix in self.channels_by_prefix for name in names]

    def list_numbered_names(self) -> list[str]:
        """Return the names "misp-0", "misp-1" and so on."""
        descriptor = self.descriptor
        prefix = get_kind_name(descriptor) if is_registered(descriptor) else type(descriptor).__name__
        return [f"{prefix}-{index}" for index in range(len(self.names))]

    def get_weights(self) -> FloatArray:
        weights = self.descriptor.get_feature_weights(self._feature_count)
        return np.tile(np.pad(weights, (0, len(self._list_logit_classes()))), len(self.channels_by_prefix))

    @property
    def is_standardized(self) -> bool:
        """Whether the weights apply to standardized features."""
        return self.descriptor.blocks(self._feature_count) is not None

    def describe(self, volume: Volume, particles: Particles) -> FloatArray:
        """Return host features."""
        describe = (self.model or self.descriptor).describe
        volumes = [replace(volume, channel=channel) for channel in self.channels_by_prefix.values()]
        return np.hstack(to_host(*(describe(item, particles) for item in volumes)), dtype=np.float32)


@dataclass(frozen=True)
class FeatureFile:
    """A float32 matrix in a temporary file."""

    file: IO[bytes]
    row_count: int
    column_count: int

    def write_rows(self, row_indices: IntArray, features: FloatArray) -> None:
        """Write each run of consecutive rows in one call."""
        run_starts = np.flatnonzero(np.diff(row_indices) != 1) + 1
        for first_row, rows in zip(row_indices[[0, *run_starts]].tolist(), np.split(features, run_starts), strict=True):
            self.file.seek(first_row * features[0].nbytes)
            self.file.write(rows.tobytes())

    def _read_rows(self, start: int, stop: int) -> FloatArray:
        self.file.seek(start * self.column_count * np.float32().itemsize)
        values = np.fromfile(self.file, np.float32, count=(stop - start) * self.column_count)
        return values.reshape(stop - start, self.column_count)

    def read_all_rows(self) -> FloatArray:
        return self._read_rows(0, self.row_count)

    def iterate_chunks(self) -> Iterator[FloatArray]:
        for start in range(0, self.row_count, _CHUNK_ROW_COUNT):
            yield self._read_rows(start, min(start + _CHUNK_ROW_COUNT, self.row_count))


def describe_frames(
    inputs: RegionInputs,
    frames: list[RegionStatistics],
    descriptor: RegionDescriptor,
    output: FeatureFile,
    backend: Backend,
    threads: int | None,
    report_rows: Callable[[int], object],
) -> None:
    """Write the features of all frames' regions. `report_rows` receives the size of each finished batch."""
    mode = descriptor.descriptor.mode

    def generate_jobs() -> Iterator[tuple[int, CutoutJob]]:
        first_row = 0
        for time_index, regions in zip(inputs.time_indices, frames, strict=True):
            with inputs.open_frame(time_index) as (label_image, image):
                jobs = plan_cutouts(image.read, inputs.header, label_image, regions, mode, backend, inputs.chunk_shape)
                for job in jobs:
                    yield first_row, job
            first_row += len(regions.labels)

    def describe_batch(job: tuple[int, CutoutJob]) -> tuple[IntArray, FloatArray]:
        first_row, cut_objects = job
        batch = cut_objects()
        return first_row + batch.rows, descriptor.describe(batch.volume, batch.particles)

    thread_count = choose_thread_count(backend, threads)
    for row_indices, features in map_in_threads(describe_batch, generate_jobs(), backend, thread_count):
        output.write_rows(row_indices, features)
        report_rows(len(row_indices))
