"""The plane, channel, time point and position that a file of an exported series has by its name."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuinvariants.errors import InputError

# As in Leica's s_t0_z00_ch01, Zeiss's s_s1z01c2, ImageJ's C1-s0001 and Micro-Manager's img_channel000_time000_z000.
_PREFIXES_BY_AXIS = {
    "P": "position|pos|xy|tile|series",
    "T": "time|tp|t",
    "C": "channel|chan|ch|c|w",
    "Z": "slice|plane|z",
}
_SHORT_POSITION_PREFIXES = "s|m|p"  # without a z in the names, these may number the slices or planes
_TIMESTAMP = re.compile(r"\d{4}-?\d\d-?\d\dT\d\d")


class PlaneGrid(NamedTuple):
    axes: str
    shape: tuple[int, ...]
    paths: list[Path]
    """In row-major order."""


def _parse_numbers(names: Sequence[str], prefixes: str) -> list[int] | None:
    """Return each name's last number after one of `prefixes`, if all have one and these differ."""
    pattern = re.compile(rf"(?<![a-z])(?:{prefixes})[-_= ]?(\d+)", re.IGNORECASE)
    matches = [pattern.findall(name) for name in names]
    numbers = [int(match[-1]) for match in matches if match]
    return numbers if len(numbers) == len(names) and len(set(numbers)) > 1 else None


def arrange_planes(paths: Sequence[Path]) -> PlaneGrid:
    """Arrange files that are in natural order. They are the planes of one stack unless their names say otherwise."""
    names = [_TIMESTAMP.sub("", path.stem) for path in paths]
    parsed_numbers = {axis: _parse_numbers(names, prefixes) for axis, prefixes in _PREFIXES_BY_AXIS.items()}
    if parsed_numbers["Z"] and not parsed_numbers["P"]:
        parsed_numbers["P"] = _parse_numbers(names, _SHORT_POSITION_PREFIXES)
    numbers_by_axis = {axis: numbers for axis, numbers in parsed_numbers.items() if numbers}
    keys = list(zip(*numbers_by_axis.values(), strict=True))
    axes = "".join(numbers_by_axis)
    has_running_number = any(len(set(numbers)) == len(paths) for numbers in numbers_by_axis.values())
    if not axes or (has_running_number and axes != "C"):
        return PlaneGrid("Z", (len(paths),), list(paths))

    paths_by_key: dict[tuple[int, ...], Path] = {}
    ranks_needed = "Z" not in axes
    key_counts: Counter[tuple[int, ...]] = Counter()
    for key, path in zip(keys, paths, strict=True):
        if key_counts[key] and not ranks_needed:
            raise InputError(
                f"{paths_by_key[key]} and {path.name} are the same plane by their names. Give each stack its own "
                "directory, and number channels in the names, such as z03_ch1."
            )
        paths_by_key[(*key, key_counts[key]) if ranks_needed else key] = path
        key_counts[key] += 1
    axes += "Z" if ranks_needed else ""
    coordinates = [sorted(set(numbers)) for numbers in zip(*paths_by_key, strict=True)]
    for key in itertools.product(*coordinates):
        if key not in paths_by_key:
            description = " ".join(f"{axis.lower()}={number}" for axis, number in zip(axes, key, strict=True))
            raise InputError(f"{paths[0].parent} has no file for {description}. Copy or export the series again.")
    return PlaneGrid(axes, tuple(map(len, coordinates)), [paths_by_key[key] for key in sorted(paths_by_key)])
