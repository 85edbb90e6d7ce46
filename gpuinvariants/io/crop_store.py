"""particles.h5: each particle's crop and border, which suffice to label, retrain and reclassify without the stacks."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from gpuinvariants.errors import InputError
from gpuinvariants.io.crop_codec import EncodedCrop, compute_checksum
from gpuinvariants.io.crops import Crop
from gpuinvariants.io.records import create_damage_error, create_read_error, validate_version
from gpuinvariants.io.results import read_run
from gpuinvariants.io.schemas import CROPS_FILE_NAME, CROPS_FORMAT, VERSION_KEY, CropsKey
from gpuinvariants.io.space_reservation import SpaceReservation, create_hdf5_file
from gpuinvariants.particles import Particles
from gpuinvariants.szip import get_block_length
from gpuinvariants.types import MODES, Array
from gpuinvariants.volume import Volume

_BUFFERED_ROW_COUNT = 1024
_ROWS_PER_CHUNK = 64
_NO_CHANNEL = -1
_BYTES_PER_OBJECT = 1024  # an upper estimate for a dataset's header, or for a stack's name
_VOLUME_COLUMNS = (CropsKey.VOXEL_SIZE, CropsKey.IN_PIXELS, CropsKey.RGB, CropsKey.CHANNEL)

_get_hdf5_type = functools.cache(h5py.h5t.py_create)


def _read_cached_columns(file: h5py.File) -> dict[CropsKey, Array]:
    """Read the small columns. A result without particles has none."""
    return {key: file[key][:] for key in (CropsKey.CENTRE, *_VOLUME_COLUMNS)} if CropsKey.STACK in file else {}


class CropWriter:
    """Appends crops, whose ids count from 0.

    It uses h5py's low-level API, because `create_dataset` for a stack's crops takes longer than its analysis on a GPU.
    """

    def __init__(self, file: h5py.File, reservation: SpaceReservation) -> None:
        self._file = file
        self._reservation = reservation
        self._group_id = file.create_group(CropsKey.CROPS_GROUP).id
        self._buffered_rows: list[dict[CropsKey, object]] = []
        self._properties_by_block_length: dict[int | None, h5py.h5p.PropDCID] = {}
        self.count = 0
        file.attrs[VERSION_KEY] = CROPS_FORMAT.version

    def add(self, stack_name: str, crops: Sequence[EncodedCrop]) -> None:
        self._reservation.reserve_bytes(sum(len(crop.chunk) + _BYTES_PER_OBJECT for crop in crops))
        encoded_name = stack_name.encode(errors="backslashreplace")
        for crop in crops:
            if self.count == 0:
                self._file.attrs[CropsKey.MODE_ATTRIBUTE] = crop.mode
            self._write_pixels(self.count, crop)
            header = crop.header
            self._buffered_rows.append(
                {
                    CropsKey.STACK: encoded_name,
                    CropsKey.CENTRE: crop.centre,
                    CropsKey.BORDER: crop.border.copy(),  # a view would keep its base array alive
                    CropsKey.VOXEL_SIZE: np.array(header.voxel_size, float),
                    CropsKey.IN_PIXELS: header.in_pixels,
                    CropsKey.CHECKSUM: np.uint32(crop.checksum),
                    CropsKey.RGB: header.rgb,
                    CropsKey.CHANNEL: _NO_CHANNEL if header.channel is None else header.channel,
                }
            )
            self.count += 1
        if len(self._buffered_rows) >= _BUFFERED_ROW_COUNT:
            self.flush_rows()

    def _get_dataset_properties(self, block_length: int | None) -> h5py.h5p.PropDCID:
        """`block_length` is that of SZIP, or None for an uncompressed dataset."""
        if block_length not in self._properties_by_block_length:
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_obj_track_times(False)
            if block_length:
                properties.set_szip(h5py.h5z.SZIP_NN_OPTION_MASK, block_length)
            self._properties_by_block_length[block_length] = properties
        return self._properties_by_block_length[block_length]

    def _write_pixels(self, particle_id: int, crop: EncodedCrop) -> None:
        hdf5_type = _get_hdf5_type(crop.dtype)
        arguments = (self._group_id, b"%d" % particle_id, hdf5_type, h5py.h5s.create_simple(crop.shape))
        if crop.is_compressed:
            properties = self._get_dataset_properties(get_block_length(crop.shape[3]))
            properties.set_chunk(crop.shape)
            h5py.h5d.create(*arguments, dcpl=properties).write_direct_chunk((0,) * len(crop.shape), crop.chunk)
        else:
            dataset = h5py.h5d.create(*arguments, dcpl=self._get_dataset_properties(None))
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, np.frombuffer(crop.chunk, crop.dtype), hdf5_type)

    def set_result_id(self, result_id: str) -> None:
        self._file.attrs[CropsKey.RESULT_ID_ATTRIBUTE] = np.bytes_(result_id)

    def flush_rows(self) -> None:
        rows = self._buffered_rows
        if not rows:
            return
        self._buffered_rows = []
        for key in rows[0]:
            values = np.array([row[key] for row in rows], h5py.string_dtype() if key is CropsKey.STACK else None)
            row_byte_count = _BYTES_PER_OBJECT if key is CropsKey.STACK else values[0].nbytes
            self._reservation.reserve_bytes((len(rows) + _ROWS_PER_CHUNK) * row_byte_count)
            if key not in self._file:
                row_shape = values.shape[1:]
                self._file.create_dataset(
                    key,
                    shape=(0, *row_shape),
                    dtype=values.dtype,
                    maxshape=(None, *row_shape),
                    chunks=(_ROWS_PER_CHUNK, *row_shape),
                )
            column = self._file[key]
            column.resize(self.count, axis=0)
            column[-len(rows) :] = values


@contextmanager
def open_crop_writer(path: Path) -> Iterator[CropWriter]:
    with create_hdf5_file(path) as (file, reservation):
        writer = CropWriter(file, reservation)
        yield writer
        writer.flush_rows()
        file.attrs[CropsKey.COLUMNS_CHECKSUM_ATTRIBUTE] = compute_checksum(_read_cached_columns(file).values())


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Turn h5py's errors for a missing or unreadable dataset into an `InputError`."""
    try:
        yield
    except FileNotFoundError as error:
        raise create_read_error(CROPS_FORMAT, path, error) from error
    except (OSError, KeyError, IndexError, RuntimeError, TypeError, UnicodeError) as error:
        raise create_damage_error(CROPS_FORMAT, path, str(error).partition("\n")[0]) from error


class CropStore:
    """The crops of a result directory, indexed by particle id."""

    def __init__(self, file: h5py.File, result_directory: Path) -> None:
        self._file = file
        self._result_directory = result_directory
        self._path = result_directory / CROPS_FILE_NAME
        version = validate_version(CROPS_FORMAT, np.asarray(file.attrs.get(VERSION_KEY)).tolist(), self._path)
        self._columns = _read_cached_columns(file)
        self._checksums = file[CropsKey.CHECKSUM][:] if version > 1 and self._columns else None
        if version > 1 and file.attrs[CropsKey.COLUMNS_CHECKSUM_ATTRIBUTE] != compute_checksum(self._columns.values()):
            raise create_damage_error(CROPS_FORMAT, self._path, "its columns do not match their checksum")

        run = read_run(result_directory)
        particle_counts = [stack["particles"] for stack in run["inputs"]]
        self.stack_names: Array = np.repeat(
            np.array([stack["stack"] for stack in run["inputs"]], object), particle_counts
        )
        """The name of each particle's stack."""
        has_other_id = version > 1 and file.attrs[CropsKey.RESULT_ID_ATTRIBUTE] != run["result_id"].encode()
        if has_other_id or len(self._columns.get(CropsKey.CENTRE, ())) != len(self):
            raise InputError(
                f"{self._path} belongs to another result than its run.json. Restore it, or run analyze again."
            )

    def __len__(self) -> int:
        return len(self.stack_names)

    def _get_pixel_dataset(self, particle_id: int) -> h5py.Dataset:
        return self._file[f"{CropsKey.CROPS_GROUP}/{particle_id}"]

    def _create_volume(self, particle_id: int, pixels: Array) -> Volume:
        row = {key: self._columns[key][particle_id].tolist() for key in _VOLUME_COLUMNS}
        z, y, x = (None if math.isnan(size) else size for size in row[CropsKey.VOXEL_SIZE])
        return Volume(
            pixels,
            voxel_size=(z, y, x),
            in_pixels=row[CropsKey.IN_PIXELS],
            rgb=row[CropsKey.RGB],
            channel=None if row[CropsKey.CHANNEL] == _NO_CHANNEL else row[CropsKey.CHANNEL],
            name=f"Particle {particle_id} of {self._result_directory}",
        )

    def get_header(self, particle_id: int) -> Volume:
        """Return a volume with the crop's shape, channels and calibration, without reading its pixels."""
        with _translate_errors(self._path):
            shape = self._get_pixel_dataset(particle_id).shape
        return self._create_volume(particle_id, np.broadcast_to(np.uint8(0), shape))

    def get_particle(self, particle_id: int) -> Particles:
        """Return the outline within the crop, without reading its pixels."""
        centres = self._columns[CropsKey.CENTRE][[particle_id]]  # raises IndexError past the last id
        with _translate_errors(self._path):
            border = self._file[CropsKey.BORDER][particle_id][None]
            mode = self._file.attrs[CropsKey.MODE_ATTRIBUTE]
        if mode not in MODES:
            raise create_damage_error(CROPS_FORMAT, self._path, f"its mode is {mode!r}")
        return Particles(centres=centres, border=border, score=np.ones(1, np.float32), mode=mode)

    def read_borders(self, particle_ids: Array) -> Array:
        """Return the borders of at least one ascending id, in one read."""
        first_id = int(particle_ids[0])
        with _translate_errors(self._path):
            borders: Array = self._file[CropsKey.BORDER][first_id : int(particle_ids[-1]) + 1]
        selected_borders: Array = borders[particle_ids - first_id]
        return selected_borders

    def read_radii(self) -> Array:
        """Return the radius of every particle."""
        if not len(self):
            return np.empty(0)
        with _translate_errors(self._path):
            borders = self._file[CropsKey.BORDER][:]
        return replace(self.get_particle(0), border=borders).radius

    def __getitem__(self, particle_id: int) -> Crop:
        particle = self.get_particle(particle_id)
        with _translate_errors(self._path):
            pixels = self._get_pixel_dataset(particle_id)[:]
        checksums = self._checksums
        if checksums is not None and checksums[particle_id] != compute_checksum([pixels, particle.border[0]]):
            raise create_damage_error(CROPS_FORMAT, self._path, f"particle {particle_id} does not match its checksum")
        return Crop(self._create_volume(particle_id, pixels), particle)


@contextmanager
def open_crop_store(result_directory: Path) -> Iterator[CropStore]:
    path = result_directory / CROPS_FILE_NAME
    with _translate_errors(path):
        file = h5py.File(path, locking=False)
    with file:
        with _translate_errors(path):
            store = CropStore(file, result_directory)
        yield store
