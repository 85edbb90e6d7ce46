"""`gpuinvariants label`"""

import logging
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from gpuinvariants.cli import options as shared
from gpuinvariants.cli.argument_types import parse_port
from gpuinvariants.errors import InputError

log = logging.getLogger(__name__)

SUMMARY = "review results in a browser: label, add and delete objects, and retrain"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULT")
    parser.add_argument("--port", type=parse_port, metavar="N", help="on 127.0.0.1; by default any free port")
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    parser.add_argument("--go-to", type=int, metavar="ID", help="open the page at this particle of the first result")
    shared.add_backend(parser)
    shared.add_threads(parser)
    shared.add_weights(parser)


def run_command(port: int = 0, no_browser: bool = False, go_to: int | None = None, **options: Any) -> None:
    import webbrowser

    from gpuinvariants.labeling.server import ReviewServer
    from gpuinvariants.labeling.session import open_review_session

    with open_review_session(**options) as session, ReviewServer(session, port) as server:
        first_result = session.results[0]
        if go_to is not None and not first_result.has_particle(go_to):
            raise InputError(
                f"{first_result.directory} has no particle {go_to}. Set --go-to to an id of its particles."
            )
        url = server.url if go_to is None else f"{server.url}#{go_to}"
        try:
            print(url, flush=True)
            log.info("Open that address. Each edit is saved immediately. Ctrl+C stops the server.")
            if not no_browser:
                webbrowser.open(url)
            server.serve_forever()
        except KeyboardInterrupt:
            log.info("%d particles have labels.", sum(len(result.review.labels) for result in session.results))
