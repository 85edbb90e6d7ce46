"""Generates the index in docs/api.md from the docstrings of the public names: `python -m docs.api_index`."""

import inspect
import re
from pathlib import Path

import gpuinvariants as gi

PAGE = Path(__file__).with_name("api.md")
INDEX_PATTERN = re.compile(r"(?<=<!-- index -->\n).*(?=<!-- /index -->)", re.DOTALL)
PACKAGES_BY_HEADING = {
    "Images and particles": ("volume", "particles", "io", "backend", "errors"),
    "Stages": ("pipeline", "detect", "descriptors"),
    "Models and learning": ("model", "classify", "learning"),
    "Workflows": ("workflows", "monitoring", "aerobiology", "diagnostics"),
    "[Corrections](corrections.md)": ("correct",),
    "[Haar integrals](invariants.md#the-haar-library)": ("haar", "sphere"),
    "[SACO](saco.md)": ("saco",),
    "Simulation": ("simulate",),
}


def list_public_objects(namespace=gi, prefix=""):
    """Return every public function and class by its name below `gi`."""
    objects = {}
    for name in namespace.__all__:
        value = getattr(namespace, name)
        objects |= list_public_objects(value, f"{name}.") if inspect.ismodule(value) else {prefix + name: value}
    return objects


def render_index():
    headings = {package: heading for heading, packages in PACKAGES_BY_HEADING.items() for package in packages}
    tables = {
        heading: ["", f"### {heading}", "", "| `gi.` | Summary |", "|---|---|"] for heading in PACKAGES_BY_HEADING
    }
    for name, value in sorted(list_public_objects().items(), key=lambda item: item[0].casefold()):
        summary = inspect.getdoc(value).partition("\n")[0].replace("|", r"\|")
        package = value.__module__.split(".")[1]
        tables[headings[package]].append(f"| `{name}` | {summary} |")
    return "\n".join(line for table in tables.values() for line in table) + "\n\n"


if __name__ == "__main__":
    PAGE.write_text(INDEX_PATTERN.sub(lambda _: render_index(), PAGE.read_text("utf-8")), "utf-8")
