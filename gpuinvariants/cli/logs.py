"""Log messages on stderr for the duration of one command."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_PACKAGE_LOGGER_NAME = "gpuinvariants"
_HANDLER_NAME = "gpuinvariants.stderr"
_LOGGER_LEVELS = {
    _PACKAGE_LOGGER_NAME: logging.INFO,
    "tifffile": logging.CRITICAL,  # the TIFF reader reports damage itself
}


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Send the package's messages to stderr, and restore the loggers' levels and handlers on exit."""
    with ExitStack() as cleanup:
        for name, level in _LOGGER_LEVELS.items():
            logger = logging.getLogger(name)
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(level)

        handler = logging.StreamHandler()
        handler.set_name(_HANDLER_NAME)
        cleanup.callback(handler.close)
        package_logger = logging.getLogger(_PACKAGE_LOGGER_NAME)
        package_logger.addHandler(handler)
        cleanup.callback(package_logger.removeHandler, handler)
        yield


def use_service_log_format(*, verbose: bool) -> None:
    """Prefix each message with its time and level, until the enclosing `log_to_stderr` exits."""
    if verbose:
        logging.getLogger(_PACKAGE_LOGGER_NAME).setLevel(logging.DEBUG)
    timestamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "  # systemd's journal adds timestamps
    if handler := logging.getHandlerByName(_HANDLER_NAME):
        handler.setFormatter(logging.Formatter(timestamp + "%(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
