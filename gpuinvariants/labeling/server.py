"""The review page's server. It responds only to its own page, on the loopback address."""

import logging
import re
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import override

import msgspec

from gpuinvariants.errors import InputError
from gpuinvariants.labeling.routes import Response, build_response
from gpuinvariants.labeling.session import ReviewSession

log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 2**26
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingHTTPServer):
    """Its URL contains a secret token, because other users of the machine can also reach the loopback address."""

    request_queue_size = 128

    def __init__(self, session: ReviewSession, port: int) -> None:
        super().__init__(("127.0.0.1", port), _RequestHandler)
        self.session = session
        self.token = secrets.token_urlsafe(16)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_port}/{self.token}/"


class _RequestHandler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def _send(self, response: Response, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        headers = _SECURITY_HEADERS | {
            "Content-Type": response.content_type,
            "Content-Length": str(len(response.body)),
            "Cache-Control": "private, max-age=86400" if response.is_immutable else "no-store",
        }
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)

    def _send_error(self, status: HTTPStatus, message: str) -> None:
        self._send(Response(message.encode(errors="backslashreplace"), "text/plain; charset=utf-8"), status)

    def _is_authorized(self, token: str) -> bool:
        """Reject a wrong token, a cross-origin request, and a foreign host name that resolves to this machine."""
        host = self.headers.get("Host", "")
        return (
            _LOOPBACK_HOST.fullmatch(host) is not None
            and self.headers.get("Origin") in (None, f"http://{host}")
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        )

    def _read_body(self) -> bytes:
        content_length = int(self.headers.get("Content-Length", 0))
        if not 0 <= content_length <= _MAX_REQUEST_BYTES:
            raise ValueError(f"Content-Length is {content_length}.")
        return self.rfile.read(content_length)

    def do_GET(self) -> None:
        token, _, route = self.path.removeprefix("/").partition("/")
        if not self._is_authorized(token):
            self._send_error(HTTPStatus.FORBIDDEN, "Open the address that `gpuinvariants label` printed.")
            return
        try:
            response = build_response(self.server.session, self.command, route, self._read_body)
        except (InputError, OSError) as error:
            self._send_error(HTTPStatus.CONFLICT, str(error))
        except LookupError:
            self._send_error(HTTPStatus.NOT_FOUND, "The request names something that does not exist.")
        except (ValueError, msgspec.MsgspecError) as error:
            self._send_error(HTTPStatus.BAD_REQUEST, f"The request is malformed: {error}")
        else:
            self._send(response)

    do_POST = do_GET

    @override
    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            log.debug("The browser closed the connection before the response.")

    @override
    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
