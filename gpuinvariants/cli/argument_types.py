"""Parsers of option values, for argparse's `type`."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Literal

_MAX_PORT = 65535


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not an integer of 1 or more")
    return int(text)


def parse_port(text: str) -> int:
    port = parse_positive_integer(text)
    if port > _MAX_PORT:
        raise ArgumentTypeError(f"a port is at most {_MAX_PORT}, not {port}")
    return port


def parse_scene_selection(text: str) -> int | Literal["all"]:
    if text == "all":
        return "all"
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is neither 'all' nor an integer of 0 or more")
    return int(text)


def parse_name_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parse_voxel_size(text: str) -> tuple[float, ...]:
    """Parse "Z,Y,X", "Y,X" or one number. `validate_voxel_size` completes the shorter forms."""
    comma_count = text.count(",")
    sizes = make_tuple_parser(("SIZE", "Y,X", "Z,Y,X")[min(comma_count, 2)])(text)
    if comma_count == 1 and "." not in text and sizes[0] != sizes[1]:
        raise ArgumentTypeError(f"{text!r} may have a decimal comma: write a decimal point, as in 1.5 or 1.0,2.0")
    return sizes


def make_tuple_parser(metavar: str, number_type: Callable[[str], float] = float) -> Callable[[str], tuple[float, ...]]:
    """Return a parser of as many comma-separated numbers as `metavar` has, such as three for "Z,Y,X"."""

    def parse_tuple(text: str) -> tuple[float, ...]:
        try:
            values = tuple(map(number_type, text.split(",")))
        except ValueError:
            values = ()
        if len(values) != len(metavar.split(",")):
            raise ArgumentTypeError(f"{text!r} is not {metavar}: use commas between numbers, and a decimal point")
        return values

    return parse_tuple
