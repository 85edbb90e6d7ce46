"""What the server responds to. No part of a request is ever used as a path."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from gpuinvariants.io.schemas import CONCENTRATIONS_FILE_NAME, REPORT_FILE_NAME
from gpuinvariants.labeling import messages, particle_images
from gpuinvariants.labeling.open_result import OpenResult
from gpuinvariants.labeling.outlines import get_polygons
from gpuinvariants.labeling.session import ReviewSession
from gpuinvariants.report.rendering import encode_jpeg
from gpuinvariants.types import Array

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".csv": "text/csv"}
_STATIC_FILES = {
    path.relative_to(_STATIC_DIRECTORY).as_posix(): path
    for path in _STATIC_DIRECTORY.rglob("*")
    if path.suffix in _CONTENT_TYPES
}
_RESULT_FILE_NAMES = {name: name for name in (REPORT_FILE_NAME, CONCENTRATIONS_FILE_NAME)}
_MAX_TILE_LEVEL = 20
_OUTLINE_DECIMAL_COUNT = 2


class Response(NamedTuple):
    body: bytes
    content_type: str
    is_immutable: bool = False
    """Whether its URL always gives the same body."""


def _send_json(value: object) -> Response:
    return Response(msgspec.json.encode(value), "application/json")


def _send_image(image: Array) -> Response:
    return Response(encode_jpeg(image), "image/jpeg", is_immutable=True)


def _send_file(path: Path) -> Response:
    content_type = _CONTENT_TYPES.get(path.suffix)
    return Response(path.read_bytes(), f"{content_type}; charset=utf-8" if content_type else "application/octet-stream")


def _parse_index(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not an index.")
    return int(text)


def _get_outline(result: OpenResult, particle_id: int) -> list[list[float]] | None:
    """Return None for an object that another tab has removed."""
    if not result.has_particle(particle_id) and particle_id not in result.candidates:
        return None
    polygon = get_polygons(result.get_particle(particle_id))[0]
    return list(polygon.astype(float).round(_OUTLINE_DECIMAL_COUNT).tolist())


def _get_field_resource(result: OpenResult, field_index: int, route: list[str]) -> Response:
    with result.open_field(field_index) as image:
        match route:
            case []:
                return _send_json(True)
            case [layer, level, row, column] if _parse_index(level) <= _MAX_TILE_LEVEL:
                layer_index = None if layer == "all" else _parse_index(layer)
                return _send_image(
                    image.get_tile(layer_index, 2 ** int(level), _parse_index(row), _parse_index(column))
                )
    raise LookupError(route)


def _get_particle_resource(result: OpenResult, particle_id: int, route: list[str]) -> Response:
    match route:
        case ["thumbnail", radius]:
            crop = result.load_crop(particle_id)
            return _send_image(particle_images.render_thumbnail(crop, None if radius == "fit" else abs(float(radius))))
        case ["focus"]:
            return _send_json(particle_images.describe_focus_series(result, particle_id))
        case ["source", layer]:
            return _send_image(particle_images.render_source_layer(result, particle_id, _parse_index(layer)))
        case ["stored", layer]:
            return _send_image(particle_images.render_stored_layer(result, particle_id, _parse_index(layer)))
    raise LookupError(route)


def _get_result_resource(result: OpenResult, route: list[str]) -> Response:
    match route:
        case ["fields", field_index, *field_route]:
            return _get_field_resource(result, _parse_index(field_index), field_route)
        case ["particles", particle_id, _, *particle_route]:  # the outline's version only makes the URL unique
            return _get_particle_resource(result, int(particle_id), particle_route)
        case [file_name]:
            return _send_file(result.directory / _RESULT_FILE_NAMES[file_name])
    raise LookupError(route)


def build_response(session: ReviewSession, method: str, route: str, read_body: Callable[[], bytes]) -> Response:
    """Raise `LookupError` for an unknown route, and `ValueError` for a malformed request."""
    match method, route.split("/"):
        case "GET", ["updates", revision]:
            return _send_json(session.get_update(_parse_index(revision)))
        case "GET", ["results", result_index, *result_route]:
            return _get_result_resource(session.results[_parse_index(result_index)], result_route)
        case "GET", ["model"] if session.model_path:
            return _send_file(session.model_path)
        case "GET", _:
            return _send_file(_STATIC_FILES[route or "index.html"])
        case "POST", ["edits", revision]:
            edit = msgspec.json.decode(read_body(), type=messages.AnyEdit)
            return _send_json(session.apply_edit(edit, _parse_index(revision)))
        case "POST", ["outlines"]:
            keys = msgspec.json.decode(read_body(), type=list[messages.ParticleKey])
            return _send_json([_get_outline(session.results[index], particle_id) for index, particle_id in keys])
        case "POST", ["tasks", name]:
            session.tasks[name].start()
            return _send_json(True)
    raise LookupError(route)
