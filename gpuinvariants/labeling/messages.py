"""The JSON that the page and the server exchange. Lengths are in the result's unit, and points are (y, x)."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpuinvariants.io.schemas import Coordinate

type Index = Annotated[int, Meta(ge=0)]
type ParticleKey = tuple[Index, int]
"""The index of a result, and a particle's id in it. An object that only the retrained model found has a negative id."""
type Point = tuple[Coordinate, Coordinate]
type Polygon = Annotated[list[Point], Meta(min_length=3)]


class Message(Struct, kw_only=True, rename="camel"):
    """Its keys are spelled as in JavaScript."""


class Edit(Message, tag=True, forbid_unknown_fields=True):
    """Its key "type" is the name of its class."""


class FieldEdit(Edit):
    result: Index
    field: Index


class LabelChange(Struct, array_like=True):
    key: ParticleKey
    previous_label: str
    """As the page shows it. If the stored label differs, another tab has changed it, and the edit is refused."""
    label: str
    """Empty to remove the label."""


class SetLabels(Edit):
    changes: list[LabelChange]


class SetDeleted(Edit):
    keys: list[ParticleKey]
    is_deleted: bool


class AddObject(FieldEdit):
    """Add the object at `point`, or the one within `polygon`."""

    point: Point
    polygon: Polygon | None = None
    layer: Index | None = None
    label: str = ""


class RedrawObject(Edit):
    key: ParticleKey
    polygon: Polygon


class TransformObject(Edit):
    key: ParticleKey
    centre: Point
    scale: Annotated[float, Meta(gt=0, le=100)]


class SplitObject(Edit):
    key: ParticleKey
    line: tuple[Point, Point]


class AddUnsampledArea(FieldEdit):
    polygon: Polygon


class RemoveUnsampledArea(FieldEdit):
    polygon: Polygon


class SetComplete(FieldEdit):
    is_complete: bool


class EditClass(Edit):
    """Rename a class, which merges it if `new_name` exists, and set its properties."""

    name: str
    new_name: str
    shortcut: Annotated[str, Meta(pattern=r"^\d?$")] = ""
    is_non_pollen: bool = False
    includes_model_labels: bool = False


class Undo(Edit):
    pass


class Redo(Edit):
    pass


type ObjectEdit = AddObject | RedrawObject | TransformObject | SplitObject
type AreaEdit = AddUnsampledArea | RemoveUnsampledArea | SetComplete
type AnyEdit = SetLabels | SetDeleted | ObjectEdit | AreaEdit | EditClass | Undo | Redo


class ParticleRow(Struct, array_like=True, gc=False):
    """Sent as a list, in this order."""

    result: int
    id: int
    field: int
    layer: int
    y: float
    x: float
    radius: float
    label: str
    """A person's."""
    model_label: str
    certainty: float | None
    is_sampled: bool
    """Whether it counts, unless it is deleted or background."""
    is_deleted: bool
    outline_version: int
    """Changes with the outline, and is 0 for a detected one."""
    proposed_label: str
    """The retrained model's."""
    proposed_certainty: float | None
    cluster: int | None


class FieldInfo(Message):
    name: str
    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    micrometres_per_pixel: float | None
    is_counted: bool
    gaps: list[tuple[float, float, float, float]]


class ResultInfo(Message):
    name: str
    path: str
    unit: str
    mode: str
    margin: float
    """Of the counting frame."""
    model_classes: tuple[str, ...]
    fields: list[FieldInfo]


class ReviewInfo(Message):
    """What a review says about fields, by field index."""

    complete: list[int]
    unsampled: list[tuple[int, list[Point]]]


class TaskStatus(Message):
    state: Literal["idle", "running", "finished", "failed"] = "idle"
    message: str = ""


class Update(Message):
    """The session's state. It has `results` and every particle, or else only the particles that have changed."""

    revision: int
    results: list[ResultInfo] | None
    particles: list[ParticleRow]
    removed: list[ParticleKey]
    reviews: dict[int, ReviewInfo]
    shortcuts: dict[str, str]
    non_pollen: list[str]
    fixed_non_pollen: list[str]
    """The classes that a model or their name excludes from pollen."""
    undo: str | None
    redo: str | None
    tasks: dict[str, TaskStatus]
    model_path: str | None
    message: str = ""
    """What the edit did."""
    selection: list[ParticleKey] = []
    """The objects that the edit created."""


class FocusSeries(Message):
    first_layer: int
    last_layer: int
    has_source: bool
    extent: float
    """The side of the square images."""
