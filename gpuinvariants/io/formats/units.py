"""Lengths in the units of OME-XML, OME-Zarr and ImageJ."""

import math
import unicodedata

# Each prefix's symbol, name and decimal exponent. Unicode normalization turns the micro sign into a Greek mu.
_SI_PREFIXES = (
    ("Y", "yotta", 24),
    ("Z", "zetta", 21),
    ("E", "exa", 18),
    ("P", "peta", 15),
    ("T", "tera", 12),
    ("G", "giga", 9),
    ("M", "mega", 6),
    ("k", "kilo", 3),
    ("h", "hecto", 2),
    ("da", "deca", 1),
    ("", "", 0),
    ("d", "deci", -1),
    ("c", "centi", -2),
    ("m", "milli", -3),
    ("μ", "micro", -6),
    ("n", "nano", -9),
    ("p", "pico", -12),
    ("f", "femto", -15),
    ("a", "atto", -18),
    ("z", "zepto", -21),
    ("y", "yocto", -24),
)
_INCH = 25400.0
_OTHER_UNITS = {
    1e-4: ("å", "angstrom", "ångström", "\\u00c5"),
    1.0: ("um", "micron", "\\u00b5m"),  # ImageJ escapes what is not ASCII
    _INCH / 1000: ("thou",),
    _INCH / 72: ("pt", "point"),
    _INCH / 12: ("li", "line"),
    _INCH: ("in", "inch", "inches"),
    _INCH * 12: ("ft", "foot", "feet"),
    _INCH * 36: ("yd", "yard"),
    _INCH * 63360: ("mi", "mile"),
    1.495978707e17: ("ua",),
    9.4607304725808e21: ("ly",),
    3.0856775814913673e22: ("pc", "parsec"),
}
_MICROMETRES_BY_UNIT = {name: factor for factor, names in _OTHER_UNITS.items() for name in names} | {
    name: 10.0 ** (exponent + 6)
    for symbol, prefix, exponent in _SI_PREFIXES
    for name in (f"{symbol}m", f"{prefix}meter", f"{prefix}metre")
}


def get_micrometres_per_unit(unit: str | None) -> float | None:
    """Return None if `unit` is not a unit of length. Letter case matters only where it tells "Mm" from "mm"."""
    name = unicodedata.normalize("NFKC", unit or "").strip()
    spellings = (name, name.lower(), name.lower().removesuffix("s") if len(name) > 3 else "")
    return next((_MICROMETRES_BY_UNIT[spelling] for spelling in spellings if spelling in _MICROMETRES_BY_UNIT), None)


def convert_coordinate(coordinate: float | str | None, unit: str | None) -> float | None:
    """Return the signed value in µm, or None if it is missing or if `unit` is not a unit of length."""
    factor = get_micrometres_per_unit(unit)
    if coordinate is None or factor is None:
        return None
    micrometres = float(coordinate) * factor
    # The format removes the conversion's rounding error.
    return float(f"{micrometres:.10g}") if math.isfinite(micrometres) else None


def convert_to_micrometres(length: float | str | None, unit: str | None) -> float | None:
    """Return the absolute length in µm, or None if it is missing or zero, or if `unit` is not a unit of length."""
    return abs(convert_coordinate(length, unit) or 0) or None


def convert_position(y: float | str | None, x: float | str | None, unit: str | None) -> tuple[float, float] | None:
    """Return (y, x) in µm, or None unless both are known."""
    y_micrometres = convert_coordinate(y, unit)
    x_micrometres = convert_coordinate(x, unit)
    return None if y_micrometres is None or x_micrometres is None else (y_micrometres, x_micrometres)
