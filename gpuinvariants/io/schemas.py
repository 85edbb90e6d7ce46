"""Every stored format: its keys, their types and its version.

A `Struct` attribute has the name that the code uses. To rename one, keep its file key with `field(name="key")`.
run.json is a `TypedDict`, because users receive it as a plain dict with the file's keys.

To change a format, edit its schema, increase its `version`, add a function to its `migrations` that converts the
previous version's JSON, and add a fixture to tests/stored. io/records.py reads and writes these formats.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import numpy as np
from msgspec import Meta, Struct, field

from gpuinvariants.types import BackendName, Mode, RadiusRange, Unit, VoxelSize

type JsonObject = dict[str, Any]
type Migration = Callable[[JsonObject], JsonObject]
type Count = Annotated[int, Meta(ge=0)]

VERSION_KEY = "format"


@dataclass(frozen=True, kw_only=True)
class StoredFormat[Record]:
    """A kind of file and the schema of its current version."""

    schema: type[Record]
    version: int | None
    """None if the file has no `VERSION_KEY`."""
    remedy: str
    """The sentence that ends the error for a missing or damaged file."""
    migrations: tuple[Migration, ...] = ()
    """`migrations[0]` converts version 1 to 2, `migrations[1]` version 2 to 3, and so on."""
    indent: int | None = 1


# The model file is a NumPy archive. Its member `MODEL_SETTINGS_MEMBER` holds `ModelRecord` as JSON, without the
# arrays, which are members named by their path, such as "classifier.vectors". The keys with a default are new in
# format 2, and are omitted if None. A model without any of them is written as format 1, so its hash does not change.

MODEL_SETTINGS_MEMBER = "settings"

# The model hash covers the JSON text, so decoding must not turn 3 into 3.0, or 0 into False.
type Number = int | float
type Flag = bool | int


class OpenSetTestRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    projection: np.ndarray
    class_means: np.ndarray
    class_offsets: np.ndarray
    core_radius: float
    weights: np.ndarray
    limit: float


class ClassifierRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    classes: tuple[str, ...]
    method: str
    gamma: Number
    threshold: Number
    starts: tuple[int, ...]
    centre: np.ndarray
    scale: np.ndarray
    limit: np.ndarray
    vectors: np.ndarray
    coefficients: np.ndarray
    intercepts: np.ndarray
    reach: np.ndarray
    open_set_test: OpenSetTestRecord | None = None
    typical_scores: np.ndarray | None = None


class ValidationRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    confusion: np.ndarray
    best_confusion: np.ndarray
    radius_ranges: np.ndarray
    missed: np.ndarray | None = None
    false_finds: np.ndarray | None = None
    field_area: float | None = None


class PyramidSettingsRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    levels: tuple[float, ...]
    min_radius: float
    max_radius: float
    colour: bool
    contrast_floor: float
    full_scale: float


class ProposerRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    first_layer: np.ndarray
    second_layer: np.ndarray
    output_layer: np.ndarray


class RefinerRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    first_convolution: np.ndarray
    second_convolution: np.ndarray
    third_convolution: np.ndarray
    head_layer: np.ndarray
    output_layer: np.ndarray
    shift_weights: np.ndarray


class DetectorRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    settings: PyramidSettingsRecord
    proposer: ProposerRecord
    refiner: RefinerRecord
    is_for_stacks: bool
    decisive_margin: float
    classifier_weight: float
    min_logit: float
    min_certainty: float
    max_novelty: float


class BackboneRecord(Struct, array_like=True, forbid_unknown_fields=True):
    """Stored as a list, in this order."""

    name: str
    layers: tuple[str, ...]
    size: int
    sha256: str


class DescriptorIdentity(Struct, kw_only=True):
    """The keys that select a descriptor's class. They are stored beside the keys of its `DescriptorRecord`."""

    kind: str
    mode: Mode


class DescriptorRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    """The fields of a descriptor that has none, and the base of all others."""


class MispRecord(DescriptorRecord):
    colour: Flag
    layers: Flag


class ThesisMispRecord(DescriptorRecord):
    layers: int
    height: Number
    shells: int
    depth: Number
    directions: int
    terms: int
    deformation: Number
    shape_terms: int
    shape_weight: Number


class ThesisMisp3DRecord(DescriptorRecord):
    shells: int
    outside: Number
    depth: Number
    directions: int
    bands: int
    deformation: Number


class HaarIntegralRecord(DescriptorRecord):
    channels: int


class ThesisTwoPointRecord(DescriptorRecord):
    voxel: Number


class SacoRecord(DescriptorRecord):
    backbone: BackboneRecord
    exemplars: int
    views: int
    variant: int
    sparsity: Number
    locality: Number
    spatial: Flag
    selected: Flag
    colour: Flag
    side: int
    canonical: np.ndarray | None
    centre: np.ndarray | None
    atoms: np.ndarray | None
    positions: np.ndarray | None
    classes: np.ndarray | None
    tiles: np.ndarray | None


class HybridRecord(DescriptorRecord):
    backbone: BackboneRecord
    turns: int
    colour: Flag
    layers: Flag


DESCRIPTOR_RECORDS: Mapping[tuple[str, Mode], type[DescriptorRecord]] = {
    ("misp", "transmitted"): MispRecord,
    ("misp-thesis", "transmitted"): ThesisMispRecord,
    ("two-point", "transmitted"): HaarIntegralRecord,
    ("three-point", "transmitted"): HaarIntegralRecord,
    ("co-occurrence", "transmitted"): HaarIntegralRecord,
    ("saco", "transmitted"): SacoRecord,
    ("hybrid", "transmitted"): HybridRecord,
    ("misp", "confocal"): DescriptorRecord,
    ("misp-thesis", "confocal"): ThesisMisp3DRecord,
    ("two-point", "confocal"): HaarIntegralRecord,
    ("two-point-thesis", "confocal"): ThesisTwoPointRecord,
    ("three-point", "confocal"): HaarIntegralRecord,
    ("co-occurrence", "confocal"): HaarIntegralRecord,
}
"""By (kind, mode). Any other registered descriptor stores its dataclass fields under their names."""


class ModelRecord(Struct, kw_only=True, forbid_unknown_fields=True):
    descriptor: JsonObject
    """The keys of `DescriptorIdentity`, and those of the `DescriptorRecord` that it selects."""
    classifier: ClassifierRecord
    mode: Mode
    radius: tuple[Number, Number]
    in_pixels: Flag
    non_pollen: tuple[str, ...]
    channel: Count | None
    validation: ValidationRecord | None = None
    detector: DetectorRecord | None = None
    ignored_classes: tuple[str, ...] = ()


MODEL_FORMAT = StoredFormat(schema=ModelRecord, version=2, remedy="Use a file that `gpuinvariants train` wrote.")


# A result directory.

RUN_FILE_NAME = "run.json"
LABELS_FILE_NAME = "labels.json"
CROPS_FILE_NAME = "particles.h5"
PARTICLES_FILE_NAME = "particles.csv"
CONCENTRATIONS_FILE_NAME = "concentrations.csv"
REPORT_FILE_NAME = "report.html"
REVIEW_CROPS_DIRECTORY_NAME = "review-crops"
PERIODS_FILE_NAME = "two_hourly.csv"

_RESULT_REMEDY = "Use a directory that `gpuinvariants analyze` wrote."


class RunClassRates(TypedDict):
    """How the model fared on the held-out objects of one class."""

    radius: tuple[float, float]
    """The range of the training objects."""
    labels: dict[str, Count]
    """The objects that were found, by `label`."""
    best_correct: Count
    """Those whose `best_label` was right."""
    missed: NotRequired[Count]
    false_finds_per_area: NotRequired[Annotated[float, Meta(ge=0)]]
    """An upper limit on the finds with this label where nothing was annotated, per square unit."""


class RunModel(TypedDict):
    sha256: str
    kind: NotRequired[str]
    classes: tuple[str, ...]
    non_pollen: tuple[str, ...]
    rates: NotRequired[dict[str, RunClassRates]]
    """By class. A model of format 1 has none."""


class RunSettings(TypedDict):
    mode: Mode
    least_score: float
    air_per_mm2: float | None
    detector: str
    segmenter: str
    background: bool | float
    flat_field: str | None
    radius: RadiusRange | None
    unit: Unit
    voxel_size: VoxelSize | None
    pixels: Flag
    channel: int | None
    scene: int | None
    time: int | None
    axes: NotRequired[str | None]


type TimeAxis = Literal["+x", "-x", "+y", "-y"]
type PositionSource = Literal["table", "stage", "scan"]
type Positive = Annotated[float, Meta(gt=0)]


class RunHirst(TypedDict):
    """The table [hirst] of the sample sheet."""

    flow_l_per_min: Positive
    drum_mm_per_hour: Positive
    deposit_width_mm: Positive
    time_axis: TimeAxis | None
    """The direction in which time runs, in the coordinates of the fields' positions."""
    start_position_mm: float | None
    """The coordinate along `time_axis` of what was deposited at the sample's start."""
    centre_position_mm: float | None
    """The coordinate across `time_axis` of the deposit's centre line."""
    positions: PositionSource | None


class RunSample(TypedDict):
    """`start` and `end` are ISO 8601 in UTC; `utc_offset`, such as "+02:00", is what the sample sheet used."""

    start: str | None
    end: str | None
    utc_offset: str | None
    timezone: str | None
    stacks: int | None
    hirst: NotRequired[RunHirst]


class RunErrorRates(TypedDict):
    recall: Annotated[float, Meta(gt=0, le=1)]
    false_per_m3: Annotated[float, Meta(ge=0)]


class RunPlacement(TypedDict):
    """A point (y, x) of a field lies at `offset_mm + scale * (y, x)` on the slide. A mirrored axis has a scale < 0."""

    offset_mm: tuple[float, float]
    scale: tuple[float, float]


class RunInput(TypedDict):
    """One analysed stack. Paths are absolute."""

    stack: str
    files: list[str]
    masks: NotRequired[str]
    shape: tuple[int, int, int]
    voxel_size_um: VoxelSize
    area_mm2: float | None
    """Of the whole counting frame."""
    unsampled: NotRequired[list[tuple[float, float, float, float]]]
    """Rectangles (top, left, bottom, right) in the particles' coordinates, which count neither area nor particles."""
    placement: NotRequired[RunPlacement]
    particles: Count
    flags: list[str]
    counted: bool


class RunSkippedInput(TypedDict):
    """A stack that does not count. `stack` is None for stacks that never arrived."""

    stack: str | None
    files: list[str]
    reason: str


class RunStackCounts(TypedDict):
    promised: Count | None
    """By the sample sheet."""
    arrived: Count
    """Including the unreadable ones."""
    counted: Count


class RunReview(TypedDict):
    """The review that the counts include."""

    sha256: str
    """Of labels.json. If that file differs, the counts are out of date."""
    reviewed: Count
    """The counted particles that a person labelled, or that lie in a complete field."""
    share: float
    """`reviewed` as a fraction of the counted particles."""
    complete_stacks: Count
    added: Count
    deleted: Count
    model_counts: dict[str, Count]
    """The counts without the review."""


class RunPeriod(TypedDict):
    """Two hours of a Hirst slide. The keys mean the same as in `RunSample` and `RunCounts`."""

    start: str
    end: str
    area_mm2: float
    air_m3: float | None
    """None if no area of the period was examined."""
    counts: dict[str, Count]
    count_bounds: dict[str, tuple[float, float, float]]
    rejected: Count
    rejected_share: float


class RunCounts(TypedDict):
    """The keys of run.json that a review or another model changes."""

    area_mm2: float | None
    air_m3: float | None
    counts: dict[str, Count]
    pollen_taxa: list[str]
    """The keys of `counts` that are pollen: a model's classes and a person's labels."""
    count_bounds: dict[str, tuple[float, float, float]]
    """The fields of `CountBounds` by taxon."""
    rejected: Count
    """The counted particles that neither a model named nor a person reviewed."""
    rejected_share: float
    """`rejected` as a fraction of these and the pollen grains."""
    error_rates: dict[str, RunErrorRates]
    corrected_counts: NotRequired[dict[str, float]]
    """`counts` with `error_rates` applied to the unreviewed particles. They can be negative, and can be summed."""
    examined_share: NotRequired[float | None]
    """Of a Hirst slide: `area_mm2` as a fraction of the deposit. None without the sample's times."""
    periods: NotRequired[list[RunPeriod]]
    """Of a Hirst slide whose `time_axis` is known."""


class RunSummary(RunCounts):
    """The keys of run.json that a season needs."""

    format: NotRequired[int]
    result_id: str
    """Identifies the particles and their ids. `reclassify` keeps it."""
    model: RunModel | None
    sample: RunSample
    stack_counts: RunStackCounts
    flags: list[str]
    """The faults of the sample as a whole, which make its concentrations doubtful."""
    review: RunReview | None


class RunRecord(RunSummary):
    version: str
    backend: BackendName
    settings: RunSettings
    particles: Count
    seconds: dict[str, float]
    reclassified_from: NotRequired[str]
    notes: NotRequired[list[str]]
    """Remarks on the settings, such as an option that the sample sheet overrides."""
    inputs: list[RunInput]
    skipped: list[RunSkippedInput]


def _migrate_run_from_1(run: JsonObject) -> JsonObject:
    """Derive the keys that format 2 added. Format 1 stores no rates, so a rejected particle can be of any taxon."""
    model = run["model"]
    classes = model["classes"] if model else []
    counts = {taxon: int(count) for taxon, count in run["counts"].items()}
    pollen_taxa = [taxon for taxon in classes if taxon not in model["non_pollen"]]
    rejected_count = counts.get("unknown" if model else "particles", 0)
    stacks = run["inputs"]
    arrived_names = {stack["stack"] for stack in (*stacks, *run["skipped"])} - {None}
    # The timings tell two analyses of one sample apart, and `reclassify` has always kept them.
    identity = json.dumps([run["seconds"], run["particles"]], sort_keys=True)
    return run | {
        "result_id": hashlib.sha256(identity.encode()).hexdigest(),
        "pollen_taxa": pollen_taxa,
        "count_bounds": {taxon: (counts[taxon], counts[taxon] + rejected_count, 1.0) for taxon in classes},
        "corrected_counts": {
            taxon: (counts[taxon] - float(rates["false_per_m3"]) * float(run["air_m3"] or 0)) / float(rates["recall"])
            for taxon, rates in run["error_rates"].items()
            if taxon in classes
        },
        "rejected": rejected_count,
        "rejected_share": rejected_count / max(rejected_count + sum(counts[taxon] for taxon in pollen_taxa), 1),
        "stack_counts": {
            "promised": run["sample"]["stacks"],
            "arrived": len(arrived_names),
            "counted": sum(bool(stack["counted"]) for stack in stacks),
        },
        "flags": [],
        "review": None,
    }


RUN_FORMAT = StoredFormat(schema=RunRecord, version=2, remedy=_RESULT_REMEDY, migrations=(_migrate_run_from_1,))
RUN_SUMMARY_FORMAT = StoredFormat(
    schema=RunSummary, version=RUN_FORMAT.version, remedy=_RESULT_REMEDY, migrations=RUN_FORMAT.migrations
)

# A bound excludes NaN as well as infinity.
type Coordinate = Annotated[float, Meta(ge=-1e12, le=1e12)]
type Distance = Annotated[float, Meta(ge=0, le=1e12)]


class OutlineRecord(Struct, kw_only=True):
    """One particle of `Particles`, in the field's coordinates and the result's unit."""

    centre: tuple[Coordinate, Coordinate, Coordinate]
    """(z, y, x)."""
    border: Annotated[list[Distance], Meta(min_length=3)]


class AddedObjectRecord(OutlineRecord, kw_only=True):
    stack: str


class UnsampledAreaRecord(Struct, kw_only=True):
    stack: str
    polygon: Annotated[list[tuple[Coordinate, Coordinate]], Meta(min_length=3)]
    """The vertices (y, x), in the particles' coordinates."""


class ReviewRecord(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """labels.json. To split an object, replace its outline and add another object."""

    result_id: str | None = None
    """That of run.json. A file without it is taken to belong to its directory."""
    labels: dict[int, str]
    """Class names by id, for detected and added objects."""
    added: dict[int, AddedObjectRecord] = field(default_factory=dict)
    """By id, which is at least `particles` of run.json."""
    deleted: list[int] = field(default_factory=list)
    outlines: dict[int, OutlineRecord] = field(default_factory=dict)
    """The replaced outlines by id."""
    unsampled: list[UnsampledAreaRecord] = field(default_factory=list)
    complete: list[str] = field(default_factory=list)
    """The stacks in which a person has checked every object, and added the missed ones."""
    non_pollen: list[str] = field(default_factory=list)
    """The classes that are not pollen, besides the model's and the default ones."""
    shortcuts: dict[str, str] = field(default_factory=dict)
    """The class that each digit key of the review page gives."""


def _migrate_labels_from_1(review: JsonObject) -> JsonObject:
    """Format 2 adds optional keys. Format 1 ignored unknown ones, which could now hide a mistyped edit."""
    return {key: value for key, value in review.items() if key in ReviewRecord.__struct_fields__}


LABELS_FORMAT = StoredFormat(
    schema=ReviewRecord,
    version=2,
    remedy="Correct it in a text editor, or restore it from a backup.",
    migrations=(_migrate_labels_from_1,),
    indent=0,
)


class CropsKey(StrEnum):
    """The names in particles.h5, apart from its attribute `VERSION_KEY`. Each column has one row per particle."""

    MODE_ATTRIBUTE = "mode"
    RESULT_ID_ATTRIBUTE = "result_id"
    """That of run.json. Format 1 lacks it, and both checksums."""
    COLUMNS_CHECKSUM_ATTRIBUTE = "columns_crc32"
    """Of the columns apart from `STACK`, `BORDER` and `CHECKSUM`."""
    CHECKSUM = "crc32"
    """Of the crop and its border."""
    CROPS_GROUP = "crops"
    """Holds one (channel, z, y, x) dataset per particle, named by its id."""
    STACK = "stack"
    CENTRE = "centre"
    """(z, y, x) within the crop."""
    BORDER = "border"
    VOXEL_SIZE = "voxel_size_um"
    """(z, y, x), with NaN for an unknown length."""
    IN_PIXELS = "in_pixels"
    RGB = "rgb"
    CHANNEL = "channel"
    """-1 if no channel was selected."""


CROPS_FORMAT = StoredFormat(schema=CropsKey, version=2, remedy=_RESULT_REMEDY)


class ReviewCropRecord(TypedDict):
    """The members of an archive in review-crops, apart from `VERSION_KEY`. They mean the same as in particles.h5."""

    pixels: np.ndarray
    centre: np.ndarray
    border: np.ndarray
    mode: np.ndarray
    voxel_size_um: np.ndarray
    in_pixels: np.ndarray
    rgb: np.ndarray
    channel: np.ndarray


REVIEW_CROP_FORMAT = StoredFormat(
    schema=ReviewCropRecord, version=1, remedy="Restore it, or redraw the object with `gpuinvariants label`."
)


# The monitor's state directory.


class MonitorStateRecord(Struct, kw_only=True):
    """state.json. `last_sample_time` is a Unix time; `failing` holds an error message by sample name."""

    backlog_samples: Count = 0
    working_on: str | None = None
    seconds_a_stack: float | None = None
    budget_seconds_a_stack: float | None = None
    last_sample: str | None = None
    last_sample_time: float | None = None
    samples: Count = 0
    stacks: Count = 0
    stacks_left_out: Count = 0
    failures: Count = 0
    failing: dict[str, str] = field(default_factory=dict)
    last_sample_rejected_share: float | None = None
    last_sample_flags: list[str] = field(default_factory=list)
    reused_names: dict[str, str] = field(default_factory=dict)
    """The newest result's name, for each inbox name that several samples have had."""
    outdated: dict[str, str] = field(default_factory=dict)
    """By result name, why the result was not redone although its sample changed."""


MONITOR_STATE_FORMAT = StoredFormat(
    schema=MonitorStateRecord,
    version=2,
    remedy="Delete it to reset the monitor's counters.",
    migrations=(dict,),  # format 2 only adds optional keys
    indent=None,
)


class SeenFile(Struct, frozen=True, array_like=True):
    """Stored as a list, in this order. Format 1 has only the first two."""

    size: int
    mtime_ns: int
    ctime_ns: int | None = None
    fingerprint: str | None = None
    """A hash of a part of the contents."""


class SeenFilesRecord(Struct, kw_only=True):
    """seen/SAMPLE: the input of the newest result that was made from an inbox directory."""

    result_name: str | None = None
    """None if it is the name of the inbox directory."""
    files: dict[str, SeenFile]
    """By path within the inbox directory."""


def _migrate_seen_files_from_1(files: JsonObject) -> JsonObject:
    return {"files": files}


SEEN_FILES_FORMAT = StoredFormat(
    schema=SeenFilesRecord,
    version=2,
    remedy="Delete it; the sample's result is not affected.",
    migrations=(_migrate_seen_files_from_1,),
    indent=None,
)


# The outputs of `season` and `correct`.

SEASON_FILE_NAME = "season.json"
CORRECTIONS_FILE_NAME = "corrections.json"


class ManifestRecord(Struct, kw_only=True):
    """The key of season.json and corrections.json that names the other files in the directory."""

    files: list[str] | dict[str, list[str]]


MANIFEST_FORMAT = StoredFormat(schema=ManifestRecord, version=None, remedy="Choose a new output directory.")


class SeasonRecord(Struct, kw_only=True):
    timezone: str
    sample_count: Count = field(name="samples")
    sample_count_by_model: dict[str, Count] = field(name="models")
    """By model hash."""
    excluded_results: dict[str, str] = field(name="left_out")
    """The reason by result directory."""
    files: list[str] = field(default_factory=list)


SEASON_FORMAT = StoredFormat(schema=SeasonRecord, version=1, remedy="Run `gpuinvariants season` again.")


class CorrectionStepsRecord(Struct, kw_only=True):
    """The parameters of `correct_files`, with paths as text."""

    flat_field: str | None
    dark: str | None
    exposures: int | None
    bleaching: str
    camera_from: str | None
    phases: int | None
    background: float | None
    mode: str
    psf: str | None
    optics: tuple[float, float, float] | None
    iterations: int


class CameraRecord(Struct, kw_only=True):
    gain: float
    offset: float


class CorrectionsRecord(Struct, kw_only=True):
    files: dict[str, list[str]]
    """The absolute input paths by output file name."""
    corrections: CorrectionStepsRecord
    camera: CameraRecord | None


CORRECTIONS_FORMAT = StoredFormat(schema=CorrectionsRecord, version=1, remedy="Run `gpuinvariants correct` again.")


# The keys of `evaluate --json` that `read_error_rates` reads.


class EvaluationRatesRecord(Struct, kw_only=True):
    recall: Annotated[float, Meta(ge=0, le=1)] | None
    false_positives_per_m3: Annotated[float, Meta(ge=0)] | None


class EvaluationClassRecord(Struct, kw_only=True):
    with_rejection: EvaluationRatesRecord


class EvaluationRecord(Struct, kw_only=True):
    model: str | None = None
    """The model's hash."""
    classes: dict[str, EvaluationClassRecord]
    air_m3: float | None


EVALUATION_FORMAT = StoredFormat(
    schema=EvaluationRecord, version=None, remedy="Save the output of `gpuinvariants evaluate --json`."
)
