"""Descriptor classes by kind and mode. The command line lists the kinds, so this module does not import NumPy."""

import dataclasses
import functools
from typing import TYPE_CHECKING

from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.registry import Registry
from gpuinvariants.types import MODES, Mode

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

    from gpuinvariants.descriptors.base import Descriptor

ENTRY_POINT_GROUP = "gpuinvariants.descriptors"
DEFAULT_KIND = "misp"

# Model files store these names, so they never change.
_REGISTRIES: dict[Mode, Registry[type[Descriptor]]] = {
    "transmitted": Registry(
        "kind (--kind)",
        {
            "misp": "gpuinvariants.descriptors.misp:Misp",
            "misp-thesis": "gpuinvariants.descriptors.misp_thesis:ThesisMisp",
            "two-point": "gpuinvariants.descriptors.haar_integrals:PlanarTwoPoint",
            "three-point": "gpuinvariants.descriptors.haar_integrals:PlanarThreePoint",
            "co-occurrence": "gpuinvariants.descriptors.haar_integrals:PlanarCoOccurrence",
            "saco": "gpuinvariants.saco.descriptor:Saco",
            "hybrid": "gpuinvariants.saco.hybrid:Hybrid",
        },
    ),
    "confocal": Registry(
        "kind (--kind)",
        {
            "misp": "gpuinvariants.descriptors.misp_3d:Misp3D",
            "misp-thesis": "gpuinvariants.descriptors.misp_thesis_3d:ThesisMisp3D",
            "two-point": "gpuinvariants.descriptors.haar_integrals:TwoPoint",
            "two-point-thesis": "gpuinvariants.descriptors.haar_integrals:ThesisTwoPoint",
            "three-point": "gpuinvariants.descriptors.haar_integrals:ThreePoint",
            "co-occurrence": "gpuinvariants.descriptors.haar_integrals:CoOccurrence",
        },
    ),
}

_RESERVED_FIELD_NAMES = ("kind", "mode")
"""A model file stores these keys beside a descriptor's fields."""

_REGISTRATION_REMEDY = (
    "Call gpuinvariants.register_descriptor(name, cls) first, or install a package that lists the class in the "
    f"entry-point group {ENTRY_POINT_GROUP!r}."
)


def register_descriptor(name: str, cls: "type[Descriptor]") -> None:  # noqa: UP037 (for inspect.signature)
    """Make a descriptor class available as a `kind`, so that its models can be saved, loaded and used by `analyze`.

    A registration lasts for the process, and worker processes need none. For the command line, list the class in
    your package's entry-point group "gpuinvariants.descriptors" instead, as ``name = "module:Class"``.

    Parameters
    ----------
    name : str
        The kind. Model files store it. One name can have a class for each mode.
    cls : type
        A subclass of `Descriptor` that is a frozen dataclass with a default for every field.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class RadiusRange(gi.Descriptor):
    ...     def describe(self, volume, particles):
    ...         extremes = [particles.border.min(axis=1), particles.border.max(axis=1)]
    ...         return volume.backend.xp.stack(extremes, axis=1)
    >>> gi.register_descriptor("radius-range", RadiusRange)
    >>> grain = gi.simulate_grain("Betula", seed=0)
    >>> gi.describe(grain, gi.locate(grain, "transmitted"), kind="radius-range").shape
    (1, 2)
    """
    if not isinstance(name, str) or not name:
        raise InputError(f"name must be a non-empty string, not {name!r}.")
    _validate_descriptor_class(cls)
    _REGISTRIES[cls.mode].register(name, cls)


def _validate_descriptor_class(cls: type[Descriptor]) -> None:
    from gpuinvariants.descriptors.base import Descriptor

    if not isinstance(cls, type) or not issubclass(cls, Descriptor):
        raise InputError(f"cls must be a subclass of gpuinvariants.Descriptor, not {cls!r}.")
    if "__dataclass_fields__" not in vars(cls):
        raise InputError(f"Decorate {cls.__name__} with @dataclass(frozen=True): a model stores only its fields.")
    validate_choice(cls.mode, MODES, f"{cls.__name__}.mode")
    for field in dataclasses.fields(cls):
        if field.name in _RESERVED_FIELD_NAMES:
            raise InputError(f"{cls.__name__} cannot have a field {field.name!r}. Rename it, or make it a ClassVar.")
        if field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise InputError(f"{cls.__name__}.{field.name} needs a default, because a kind is created by name alone.")


@functools.cache
def _get_entry_points() -> EntryPoints:
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _register_entry_points(kind: str) -> None:
    """Import and register the classes that installed packages offer as `kind`."""
    for entry_point in _get_entry_points().select(name=kind):
        try:
            cls = entry_point.load()
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"kind (--kind) {kind!r} is the entry point {entry_point.value}, which cannot be imported ({error}). "
                "Reinstall its package."
            ) from error
        register_descriptor(kind, cls)


def list_kinds() -> tuple[str, ...]:
    """Return the kinds of both modes and of installed packages, without importing any of them."""
    registered_kinds = [kind for registry in _REGISTRIES.values() for kind in registry.names]
    return tuple(dict.fromkeys([*registered_kinds, *sorted(_get_entry_points().names)]))


def get_descriptor_type(kind: str, mode: Mode) -> type[Descriptor]:
    """Return the class that is registered as `kind` for `mode`, importing it if necessary."""
    registry = _REGISTRIES[validate_choice(mode, MODES, "mode (--mode)")]
    if kind not in registry.names:
        _register_entry_points(kind)
    if kind in registry.names:
        return registry.load(kind)

    choices = f"Choose from {', '.join(registry.names)}."
    if kind in list_kinds():
        raise InputError(f"kind (--kind) {kind!r} does not apply to mode (--mode) {mode!r}. {choices}")
    raise InputError(f"kind (--kind) {kind!r} is not registered. {choices} For a custom kind: {_REGISTRATION_REMEDY}")


def create_descriptor(kind: str | Descriptor, mode: Mode) -> Descriptor:
    """Return the default descriptor of a kind, or `kind` itself if it is a descriptor for `mode`."""
    from gpuinvariants.descriptors.base import Descriptor

    if isinstance(kind, str):
        return get_descriptor_type(kind, mode)()
    if not isinstance(kind, Descriptor):
        raise InputError(f"kind must be a name or an instance of gpuinvariants.Descriptor, not {kind!r}.")
    if kind.mode != mode:
        raise InputError(f"{type(kind).__name__} needs mode (--mode) {kind.mode!r}, not {mode!r}.")
    return kind


def _find_kind_name(cls: type[Descriptor]) -> str | None:
    registry = _REGISTRIES[cls.mode]
    for kind in registry.names:
        if registry.load(kind) is cls:
            return kind
    for kind in sorted(_get_entry_points().names):
        _register_entry_points(kind)
        if kind in registry.names and registry.load(kind) is cls:
            return kind
    return None


def is_registered(descriptor: Descriptor) -> bool:
    return _find_kind_name(type(descriptor)) is not None


def get_kind_name(descriptor: Descriptor) -> str:
    """Return the name under which the descriptor's exact class is registered."""
    cls = type(descriptor)
    kind = _find_kind_name(cls)
    if kind is None:
        raise InputError(f"The descriptor {cls.__qualname__} is not registered. {_REGISTRATION_REMEDY}")
    return kind
