"""The crops of the objects that a person added or redrew, so that a reviewed result needs no source images either.

Each is a NumPy archive, named by its id and a hash of its outline. It is written before the labels.json that refers
to it, and never changes, so an interrupted or undone edit leaves at most an unused file.
"""

import hashlib
import math
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gpuinvariants.io.atomic import write_file_atomically
from gpuinvariants.io.crop_store import CropStore, open_crop_store
from gpuinvariants.io.crops import Crop
from gpuinvariants.io.records import create_damage_error, validate_version
from gpuinvariants.io.schemas import (
    REVIEW_CROP_FORMAT,
    REVIEW_CROPS_DIRECTORY_NAME,
    VERSION_KEY,
    OutlineRecord,
    ReviewCropRecord,
    ReviewRecord,
)
from gpuinvariants.particles import Particles
from gpuinvariants.volume import Volume

_HASH_LENGTH = 12
_NO_CHANNEL = -1


def _get_crop_path(result_directory: Path, particle_id: int, outline: OutlineRecord) -> Path:
    outline_hash = hashlib.sha256(np.array([*outline.centre, *outline.border], "<f8").tobytes()).hexdigest()
    return result_directory / REVIEW_CROPS_DIRECTORY_NAME / f"{particle_id}-{outline_hash[:_HASH_LENGTH]}.npz"


def write_review_crop(result_directory: Path, particle_id: int, outline: OutlineRecord, crop: Crop) -> None:
    volume = crop.volume
    record = ReviewCropRecord(
        pixels=volume.data,
        centre=crop.particle.centres[0],
        border=crop.particle.border[0],
        mode=np.array(crop.particle.mode),
        voxel_size_um=np.array(volume.voxel_size, float),
        in_pixels=np.array(volume.in_pixels),
        rgb=np.array(volume.rgb),
        channel=np.array(_NO_CHANNEL if volume.channel is None else volume.channel),
    )
    with write_file_atomically(_get_crop_path(result_directory, particle_id, outline)) as partial_path:
        np.savez(partial_path, allow_pickle=False, **{VERSION_KEY: np.array(REVIEW_CROP_FORMAT.version)}, **record)


def _read_review_crop(path: Path, name: str) -> Crop:
    try:
        with np.load(path) as archive:
            validate_version(REVIEW_CROP_FORMAT, archive[VERSION_KEY].item(), path)
            arrays = {key: archive[key] for key in ReviewCropRecord.__required_keys__}
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise create_damage_error(REVIEW_CROP_FORMAT, path, error) from error
    z, y, x = (None if math.isnan(size) else size for size in arrays["voxel_size_um"].tolist())
    volume = Volume(
        arrays["pixels"],
        voxel_size=(z, y, x),
        in_pixels=arrays["in_pixels"].item(),
        rgb=arrays["rgb"].item(),
        channel=None if arrays["channel"] == _NO_CHANNEL else arrays["channel"].item(),
        name=name,
    )
    score = np.ones(1, np.float32)
    return Crop(volume, Particles(arrays["centre"][None], arrays["border"][None], score, arrays["mode"].item()))


@dataclass(frozen=True)
class ReviewedCrops:
    """A result's crops by particle id, in which a person's outlines take precedence."""

    result_directory: Path
    detected: CropStore
    review: ReviewRecord

    def _get_drawn_path(self, particle_id: int) -> Path | None:
        outline = self.review.outlines.get(particle_id) or self.review.added.get(particle_id)
        return None if outline is None else _get_crop_path(self.result_directory, particle_id, outline)

    def has_crop(self, particle_id: int) -> bool:
        """False for an outline that was written into labels.json by another program than the review page."""
        path = self._get_drawn_path(particle_id)
        return path is None or path.exists()

    def __getitem__(self, particle_id: int) -> Crop:
        path = self._get_drawn_path(particle_id)
        if path is None:
            return self.detected[particle_id]
        return _read_review_crop(path, name=f"Particle {particle_id} of {self.result_directory}")

    def get_header(self, particle_id: int) -> Volume:
        """Return a volume with the crop's shape, channels and calibration, whose pixels occupy no memory."""
        if self._get_drawn_path(particle_id) is None:
            return self.detected.get_header(particle_id)
        volume = self[particle_id].volume
        return replace(volume, data=np.broadcast_to(np.uint8(0), volume.data.shape))


@contextmanager
def open_reviewed_crops(result_directory: Path, review: ReviewRecord) -> Iterator[ReviewedCrops]:
    with open_crop_store(result_directory) as store:
        yield ReviewedCrops(result_directory, store, review)


def copy_review_crops(source_directory: Path, result_directory: Path) -> None:
    if (source_directory / REVIEW_CROPS_DIRECTORY_NAME).is_dir():
        shutil.copytree(source_directory / REVIEW_CROPS_DIRECTORY_NAME, result_directory / REVIEW_CROPS_DIRECTORY_NAME)
