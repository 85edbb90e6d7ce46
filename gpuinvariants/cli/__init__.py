"""The command line. No heavy library is imported until a command runs."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuinvariants.cli.commands import build_parser
from gpuinvariants.cli.logs import log_to_stderr
from gpuinvariants.cli.system_errors import describe_system_error
from gpuinvariants.errors import BackendError, InputError

_EXIT_FAILURE = 1
_EXIT_INTERRUPTED = 130
_EXIT_BROKEN_PIPE = 141  # what a shell reports for a process that SIGPIPE ended


def _raise_interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second signal must not interrupt the cleanup
    raise KeyboardInterrupt


@contextmanager
def _interrupt_on_sigterm() -> Iterator[None]:
    """Treat SIGTERM as Ctrl+C, so that partial results are removed."""
    previous_handler = signal.signal(signal.SIGTERM, _raise_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _discard_unwritable_output() -> None:
    """Keep the interpreter from failing again when it flushes stdout at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Loggers and signal handlers are restored afterwards."""
    if arguments is None:  # the process ends with this command
        atexit.register(gc.freeze)  # saves the 0.2 s of the interpreter's last garbage collections
    options = vars(build_parser().parse_args(arguments))
    run_command = options.pop("run_command")
    try:
        with log_to_stderr(), _interrupt_on_sigterm():
            exit_status: int = run_command(**options) or 0
        print(end="", flush=True)
        return exit_status
    except (InputError, BackendError) as error:
        message = str(error)
    except MemoryError:
        message = "Out of memory. Use fewer --threads, or a smaller --tile-voxels."
    except OSError as error:
        _discard_unwritable_output()
        if isinstance(error, BrokenPipeError):
            return _EXIT_BROKEN_PIPE  # the reader, such as `head`, has all that it needs
        message = describe_system_error(error)
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    print(f"gpuinvariants: {message}", file=sys.stderr)
    return _EXIT_FAILURE
