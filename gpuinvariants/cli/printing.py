"""Output for a terminal. Tables and JSON go to stdout; progress and messages go to stderr."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import gpuinvariants as gi
from gpuinvariants.aerobiology.hirst import REQUIRED_EXAMINED_SHARE

log = logging.getLogger(__name__)

_MIN_UNROUNDED_MAGNITUDE = 1e4  # from here on, four significant digits would need an exponent
_COUNT_HEADINGS = {"taxon": "taxon", "count": "count", "percent": "%"}
_CONCENTRATION_HEADINGS = {"grains_per_m3": "per m3", "grains_per_m3_low": "from", "grains_per_m3_high": "to"}
_EVALUATION_FIELDS = ("count", "accuracy", "balanced_accuracy", "rejected")
_DETECTION_HEADINGS = {
    "annotated": "annotated",
    "counted": "counted",
    "missed": "missed",
    "misclassified": "misclassified",
    "false_finds": "false finds",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
    "count_error": "count error",
}
_RATE_HEADINGS = {
    ("without_rejection", "precision"): "precision",
    ("without_rejection", "recall"): "recall",
    ("with_rejection", "precision"): "precision (rejecting)",
    ("with_rejection", "recall"): "recall (rejecting)",
}


def escape_control_characters(text: str) -> str:
    """Escape what a terminal would interpret, since names come from users' files."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def _format_value(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < _MIN_UNROUNDED_MAGNITUDE else f"{value:.0f}"
    return escape_control_characters(str(value))


def print_table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Print the first column aligned left, and the others aligned right."""
    lines = [list(header), *(list(map(_format_value, row)) for row in rows)]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for first_cell, *other_cells in lines:
        print(first_cell.ljust(first_width), *map(str.rjust, other_cells, other_widths), sep="  ")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1))


def print_fields(fields: Mapping[str, object]) -> None:
    """Print one line "name: value" per field, with commas between the items of a list."""
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        text = ", ".join("unknown" if item is None else _format_value(item) for item in items)
        print(f"{name.replace('_', ' ')}: {text}")


def print_result(result: gi.Result) -> None:
    """Print a sample's counts, with concentrations if its air volume is known."""
    headings = _COUNT_HEADINGS | _CONCENTRATION_HEADINGS if result.run["air_m3"] else _COUNT_HEADINGS
    rows: Sequence[Mapping[str, object]] = result.concentrations
    print_table(list(headings.values()), ([row[name] for name in headings] for row in rows))
    if result.run["model"]:
        log.info("Rejected: %.1f %% of the possible pollen grains.", 100 * result.run["rejected_share"])
    if review := result.run["review"]:
        log.info("Reviewed: %.1f %% of the counted particles.", 100 * review["share"])
    log.info(
        "%d particles, %d stacks counted, on %s. Open %s",
        result.run["particles"],
        sum(stack["counted"] for stack in result.run["inputs"]),
        result.run["backend"],
        result.folder / "report.html",
    )
    if (examined_share := result.run.get("examined_share")) is not None:
        log.info(
            "%.3g %% of the deposit was examined; the standard asks for %g %%.",
            100 * examined_share,
            100 * REQUIRED_EXAMINED_SHARE,
        )
    if "hirst" in result.run["sample"] and "periods" not in result.run:
        log.info("For two-hourly values, set time_axis and start_position_mm under [hirst] in sample.toml.")


def _print_detection_rates(detection: Mapping[str, Any]) -> None:
    print_fields({"fields": len(detection["fields"]), "border margin, px": detection["margin_px"]})
    if detection["ignored_classes"]:
        print_fields({"ignored_classes": detection["ignored_classes"]})
    named_rates = [*detection["classes"].items(), ("all classes", detection)]
    rows = ([name, *(rates[key] for key in _DETECTION_HEADINGS)] for name, rates in named_rates)
    print_table(["class", *_DETECTION_HEADINGS.values()], rows)


def print_evaluation(summary: Mapping[str, Any], *, as_json: bool) -> None:
    log.info("Other files ignored: %d.", summary["passed_over"])
    if as_json:
        print_json(summary)
        return
    print_fields({"method": summary["method"]})
    if "detection" in summary:
        _print_detection_rates(summary["detection"])
    if "accuracy" in summary:
        _print_grain_rates(summary)


def _print_grain_rates(summary: Mapping[str, Any]) -> None:
    print_fields({name: summary[name] for name in _EVALUATION_FIELDS})
    rows = []
    for class_name, metrics in summary["classes"].items():
        rates = [metrics[rejection][rate] for rejection, rate in _RATE_HEADINGS]
        rows.append([class_name, metrics["count"], *rates])
    print_table(["class", "grains", *_RATE_HEADINGS.values()], rows)
