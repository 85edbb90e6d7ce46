"""Render the HTML templates. Every value that a template receives is escaped."""

import functools
from pathlib import Path

import jinja2

_MISSING_VALUE_TEXT = "–"


def _format_number(value: float | None, decimal_count: int = 1) -> str:
    return _MISSING_VALUE_TEXT if value is None else f"{value:,.{decimal_count}f}"


def _format_percent(fraction: float | None) -> str:
    return _format_number(None if fraction is None else 100 * fraction)


@functools.cache
def _get_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": _format_number, "percent": _format_percent}
    return environment


def render_template(template_name: str, **variables: object) -> bytes:
    """Return the page as UTF-8. The undecodable bytes of a file name appear as escape sequences."""
    return _get_environment().get_template(template_name).render(variables).encode(errors="backslashreplace")
