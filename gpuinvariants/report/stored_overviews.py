"""The field pictures of an existing report, which are their only copy once the source images are gone."""

from html.parser import HTMLParser
from pathlib import Path
from typing import override

from gpuinvariants.report.field_overview import FieldOverview

_DATA_URL_PREFIX = "data:image/jpeg;base64,"


class _OverviewParser(HTMLParser):
    """Collects the figures of the div of class "fields". A figure's caption starts with its stack's name."""

    def __init__(self) -> None:
        super().__init__()
        self.overviews: dict[str, FieldOverview] = {}
        self._is_in_fields = False
        self._is_in_caption = False
        self._overview: FieldOverview | None = None

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = {name: value or "" for name, value in attrs}
        self._is_in_caption = tag == "figcaption"
        if tag in ("div", "h2"):
            self._is_in_fields = attributes.get("class") == "fields" or (self._is_in_fields and tag == "div")
        elif tag == "image" and self._is_in_fields and attributes.get("href", "").startswith(_DATA_URL_PREFIX):
            self._overview = FieldOverview(
                url=attributes["href"],
                width=int(attributes["width"]),
                height=int(attributes["height"]),
                corner=(float(attributes.get("data-top", 0)), float(attributes.get("data-left", 0))),
                pixel_size=float(attributes.get("data-pixel-size", 0)),
            )

    @override
    def handle_data(self, data: str) -> None:
        if self._is_in_caption and self._overview:
            self.overviews[data] = self._overview
            self._overview = None


def read_overviews(report_path: Path) -> dict[str, FieldOverview]:
    """Return the pictures by stack name, without outlines. `pixel_size` is 0 in a report of format 1.

    A missing or damaged report has none, because it is about to be written anew.
    """
    parser = _OverviewParser()
    try:
        parser.feed(report_path.read_text("utf-8", errors="replace"))
    except FileNotFoundError, KeyError, ValueError:
        return {}
    return parser.overviews
