"""A table of interchangeable implementations by name, each imported on first use."""

import pkgutil
from collections.abc import Mapping
from typing import cast

from gpuinvariants.errors import InputError, validate_choice
from gpuinvariants.types import Mode


class Registry[Implementation]:
    """Implementations by name. Listing the names imports nothing, so the command line can offer them as choices.

    An entry is the implementation itself or its import path, "package.module:attribute". `parameter` names the
    parameter that selects an entry in error messages, such as "detector (--detector)".
    """

    def __init__(self, parameter: str, entries: Mapping[str, Implementation | str]) -> None:
        self._parameter = parameter
        self._entries = dict(entries)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._entries)

    def register(self, name: str, entry: Implementation | str) -> None:
        """Add an entry. A name is never reassigned, because stored files refer to it."""
        if self._entries.setdefault(name, entry) != entry:
            raise InputError(f"{self._parameter} {name!r} is already registered. Choose another name.")

    def load(self, name: str) -> Implementation:
        """Return the implementation called `name`, importing it if necessary."""
        entry = self._entries[validate_choice(name, self._entries, self._parameter)]
        return cast(Implementation, pkgutil.resolve_name(entry)) if isinstance(entry, str) else entry


class StageRegistry[Implementation]:
    """The implementations of a stage by name, each as (import path, the modes that it supports)."""

    def __init__(self, parameter: str, entries: Mapping[str, tuple[str, tuple[Mode, ...]]]) -> None:
        self._parameter = parameter
        self._modes = {name: modes for name, (_, modes) in entries.items()}
        self._registry = Registry[Implementation](parameter, {name: path for name, (path, _) in entries.items()})

    @property
    def names(self) -> tuple[str, ...]:
        return self._registry.names

    def validate_name(self, name: str, mode: Mode | None = None) -> None:
        """Raise `InputError` unless `name` is registered and supports `mode`. This imports nothing."""
        validate_choice(name, self.names, self._parameter)
        if mode is not None:
            supporting_names = [other for other, modes in self._modes.items() if mode in modes]
            validate_choice(name, supporting_names, f"In {mode} mode, {self._parameter}")

    def load(self, name: str, mode: Mode) -> Implementation:
        """Return the implementation called `name`, which must support `mode`."""
        self.validate_name(name, mode)
        return self._registry.load(name)
