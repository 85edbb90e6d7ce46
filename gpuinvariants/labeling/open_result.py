"""One result under review: its particles, its labels.json, and the pixels around its objects."""

import math
import zlib
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np

from gpuinvariants.correct.background import remove_background
from gpuinvariants.defaults import NON_POLLEN_SPELLINGS
from gpuinvariants.io.crop_store import CropStore
from gpuinvariants.io.crops import Crop
from gpuinvariants.io.labels import read_review_with_hash, write_review
from gpuinvariants.io.review_crops import ReviewedCrops
from gpuinvariants.io.schemas import LABELS_FILE_NAME, OutlineRecord, ReviewRecord, RunInput
from gpuinvariants.labeling.field_images import FieldImage, FieldImageCache
from gpuinvariants.labeling.messages import FieldInfo, ParticleRow, ResultInfo, ReviewInfo
from gpuinvariants.particles import Particles
from gpuinvariants.pipeline.review import apply_review, convert_outline, read_reviewed_result
from gpuinvariants.types import FloatArray, Mode, RadiusRange
from gpuinvariants.volume import Volume

_DECIMAL_COUNT = 3
_WINDOW_RADII = 3  # the half width of the window that is read around an object
_WINDOW_PADDING = 8  # pixels
_FALLBACK_RADIUS_PIXELS = (5, 50)


@dataclass(frozen=True)
class Proposal:
    """The retrained model's answer for a particle."""

    label: str
    certainty: float


@dataclass(frozen=True)
class Candidate(Proposal):
    """An object that the retrained model finds, and the result lacks."""

    field_index: int
    outline: OutlineRecord


def create_outline_record(particle: Particles) -> OutlineRecord:
    z, y, x = particle.centres[0].astype(float).round(_DECIMAL_COUNT).tolist()
    return OutlineRecord(centre=(z, y, x), border=particle.border[0].astype(float).round(_DECIMAL_COUNT).tolist())


def _get_outline_version(outline: OutlineRecord | None) -> int:
    return 0 if outline is None else zlib.crc32(msgspec.json.encode([outline.centre, outline.border])) or 1


class OpenResult:
    """Its attributes are replaced, never mutated in place, so that other threads can read them without a lock."""

    def __init__(self, index: int, directory: Path, store: CropStore, images: FieldImageCache) -> None:
        self.index = index
        self.directory = directory
        self._store = store
        self._images = images
        self._file_signature = self._read_file_signature()
        stored_result = read_reviewed_result(directory)
        self.run = stored_result.run
        self.review = stored_result.review
        self.mode: Mode = self.run["settings"]["mode"]
        self.model_classes = self.run["model"]["classes"] if self.run["model"] else ()
        self._detected = stored_result.detected
        self._field_indices = {stack["stack"]: index for index, stack in enumerate(self.run["inputs"])}
        self._spacings = [self._get_spacing(stack) for stack in self.run["inputs"]]
        self._next_id = self.run["particles"]
        self.proposals: dict[int, Proposal] = {}
        self.candidates: dict[int, Candidate] = {}
        """By negative id."""
        self.clusters: dict[int, int] = {}
        self.update_geometry()

    def _get_spacing(self, stack: RunInput) -> tuple[float, float, float]:
        pixels = np.broadcast_to(np.uint8(0), stack["shape"])
        return Volume(pixels, stack["voxel_size_um"], in_pixels=self.run["settings"]["unit"] == "px").spacing

    def _read_file_signature(self) -> tuple[int, ...]:
        try:
            status = (self.directory / LABELS_FILE_NAME).stat()
        except FileNotFoundError:
            return ()
        return status.st_mtime_ns, status.st_ino, status.st_size

    @property
    def modification_time(self) -> int:
        """Of labels.json, in nanoseconds, or 0 without that file."""
        return self._file_signature[0] if self._file_signature else 0

    def update_geometry(self) -> None:
        """Apply the review's outlines and areas. `particles` includes the deleted ones, and has no person's labels."""
        geometry = msgspec.structs.replace(self.review, labels={}, deleted=[])
        # Without labels, `counted` depends on the position alone.
        detected = replace(self._detected, model_label=np.full(len(self._detected), ""))
        particles = apply_review(self.run, detected, geometry).particles
        model_labels = np.concatenate([self._detected.model_label, np.full(len(particles) - len(detected), "")])
        self.particles = replace(particles, model_label=model_labels)
        self._next_id = max([self._next_id, *(particle_id + 1 for particle_id in self.review.added)])

    def reload_if_changed(self) -> bool:
        """Read labels.json again if another program has written it, and return whether it had."""
        signature = self._read_file_signature()
        if signature == self._file_signature:
            return False
        self.review, _ = read_review_with_hash(self.directory, self.run)
        self._file_signature = signature
        self.update_geometry()
        return True

    def save_review(self, review: ReviewRecord) -> None:
        write_review(self.directory, review)
        self.review = review
        self._file_signature = self._read_file_signature()

    def list_fixed_non_pollen(self) -> list[str]:
        """Return the classes that their name or the model excludes from pollen."""
        return [*NON_POLLEN_SPELLINGS, *(self.run["model"]["non_pollen"] if self.run["model"] else ())]

    def list_non_pollen(self) -> list[str]:
        return [*self.list_fixed_non_pollen(), *self.review.non_pollen]

    def allocate_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def has_particle(self, particle_id: int) -> bool:
        return 0 <= particle_id < len(self._detected) or particle_id in self.review.added

    @property
    def crops(self) -> ReviewedCrops:
        return ReviewedCrops(self.directory, self._store, self.review)

    def get_field_index(self, particle_id: int) -> int:
        if particle_id < 0:
            return self.candidates[particle_id].field_index
        if added_object := self.review.added.get(particle_id):
            return self._field_indices[added_object.stack]
        return int(self._detected.stack_indices[particle_id])

    def get_spacing(self, field_index: int) -> tuple[float, float, float]:
        return self._spacings[field_index]

    def get_particle(self, particle_id: int) -> Particles:
        """Return a particle or a candidate in its field's coordinates."""
        if particle_id < 0:
            return convert_outline(self.candidates[particle_id].outline, self.mode)
        if outline := self.review.outlines.get(particle_id) or self.review.added.get(particle_id):
            return convert_outline(outline, self.mode)
        return replace(self._store.get_particle(particle_id), centres=self._detected.centres[[particle_id]])

    def get_radius_range(self) -> RadiusRange:
        """Return the analysis's range, or for the objects of a label image the range of their radii."""
        if radius_range := self.run["settings"]["radius"]:
            return radius_range
        radii = (
            self._detected.radius if len(self._detected) else np.multiply(_FALLBACK_RADIUS_PIXELS, self._spacings[0][2])
        )
        return float(radii.min()), float(radii.max())

    def open_field(self, field_index: int) -> AbstractContextManager[FieldImage]:
        return self._images.open_field(self.directory, self.run, field_index)

    def read_surroundings(self, field_index: int, point: FloatArray, radius: float) -> tuple[Volume, FloatArray]:
        """Return all layers around an object, and the position (z, y, x) of their first voxel in the field."""
        spacing = np.array(self._spacings[field_index])
        shape = np.array(self.run["inputs"][field_index]["shape"][1:])
        centre = np.clip(point / spacing[1:], 0, shape - 1)
        half_size = _WINDOW_RADII * radius / spacing[1:] + _WINDOW_PADDING
        top, left = np.maximum(centre - half_size, 0).astype(int).tolist()
        bottom, right = np.ceil(centre + half_size).astype(int).tolist()
        with self.open_field(field_index) as image:
            volume = image.read_window((slice(None), slice(top, bottom), slice(left, right)))
        if self.run["settings"]["background"]:
            volume = remove_background(volume, self.get_radius_range()[1], self.mode)
        return volume, spacing * (0, top, left)

    def cut_crop(self, field_index: int, particle: Particles) -> Crop:
        volume, origin = self.read_surroundings(field_index, particle.centres[0, 1:], float(particle.border.max()))
        return Crop.from_volume(volume, replace(particle, centres=particle.centres - origin))

    def load_crop(self, particle_id: int) -> Crop:
        if particle_id >= 0 and self.crops.has_crop(particle_id):
            return self.crops[particle_id]
        return self.cut_crop(self.get_field_index(particle_id), self.get_particle(particle_id))

    def _build_candidate_row(self, candidate_id: int) -> ParticleRow:
        candidate = self.candidates[candidate_id]
        z, y, x = candidate.outline.centre
        return ParticleRow(
            result=self.index,
            id=candidate_id,
            field=candidate.field_index,
            layer=round(z / self._spacings[candidate.field_index][0]),
            y=y,
            x=x,
            radius=float(self.get_particle(candidate_id).radius[0]),
            label="",
            model_label="",
            certainty=None,
            is_sampled=False,
            is_deleted=False,
            outline_version=_get_outline_version(candidate.outline),
            proposed_label=candidate.label,
            proposed_certainty=candidate.certainty,
            cluster=None,
        )

    def build_rows(self, ids: Iterable[int] | None = None) -> list[ParticleRow]:
        """Describe the particles and candidates among `ids`, or all of them."""
        selected_ids = None if ids is None else list(ids)
        particles = self.particles
        if selected_ids is not None:
            particles = particles.select_rows(np.isin(particles.ids, selected_ids))
        review = self.review
        deleted_ids = set(review.deleted)
        versions = {key: _get_outline_version(outline) for key, outline in (review.added | review.outlines).items()}
        z_spacings = np.array(self._spacings)[particles.stack_indices, 0]
        columns = (
            particles.ids,
            particles.stack_indices,
            np.rint(particles.centres[:, 0] / z_spacings).astype(int),
            particles.centres[:, 1].round(_DECIMAL_COUNT),
            particles.centres[:, 2].round(_DECIMAL_COUNT),
            particles.radius.round(_DECIMAL_COUNT),
            particles.model_label,
            particles.certainty.round(_DECIMAL_COUNT),
            particles.counted,
        )
        rows = []
        for particle_id, field_index, layer, y, x, radius, model_label, certainty, is_sampled in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            proposal = self.proposals.get(particle_id)
            rows.append(
                ParticleRow(
                    result=self.index,
                    id=particle_id,
                    field=field_index,
                    layer=layer,
                    y=y,
                    x=x,
                    radius=radius,
                    label=review.labels.get(particle_id, ""),
                    model_label=model_label,
                    certainty=None if math.isnan(certainty) or not model_label else certainty,
                    is_sampled=is_sampled,
                    is_deleted=particle_id in deleted_ids,
                    outline_version=versions.get(particle_id, 0),
                    proposed_label=proposal.label if proposal else "",
                    proposed_certainty=proposal.certainty if proposal else None,
                    cluster=self.clusters.get(particle_id),
                )
            )
        candidate_ids = self.candidates.keys() if selected_ids is None else self.candidates.keys() & selected_ids
        return rows + [self._build_candidate_row(candidate_id) for candidate_id in candidate_ids]

    def build_info(self, name: str) -> ResultInfo:
        settings = self.run["settings"]
        fields = [
            FieldInfo(
                name=escape_file_name(stack["stack"]),
                shape=stack["shape"],
                spacing=spacing,
                micrometres_per_pixel=stack["voxel_size_um"][2],
                is_counted=stack["counted"],
                gaps=stack.get("unsampled", []),
            )
            for stack, spacing in zip(self.run["inputs"], self._spacings, strict=True)
        ]
        return ResultInfo(
            name=escape_file_name(name),
            path=escape_file_name(str(self.directory.resolve())),
            unit="px" if settings["unit"] == "px" else "µm",
            mode=self.mode,
            margin=settings["radius"][1] if settings["radius"] else 0,
            model_classes=self.model_classes,
            fields=fields,
        )

    def build_review_info(self) -> ReviewInfo:
        return ReviewInfo(
            complete=[self._field_indices[name] for name in self.review.complete],
            unsampled=[(self._field_indices[area.stack], area.polygon) for area in self.review.unsampled],
        )


def escape_file_name(name: str) -> str:
    """Replace the undecodable bytes of a file name with escape sequences."""
    return name.encode(errors="backslashreplace").decode()
