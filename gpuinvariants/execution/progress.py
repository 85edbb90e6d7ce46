"""Progress bars."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class ProgressBar(Protocol):
    def update(self, increment: int = 1, /) -> object: ...


class _HiddenBar:
    def update(self, increment: int = 1, /) -> None:
        pass


@contextmanager
def create_progress_bar(total: int, unit: str, description: str, enabled: bool) -> Iterator[ProgressBar]:
    """Show a bar on stderr inside the block, if `enabled` and stderr is a terminal."""
    if not (enabled and sys.stderr and sys.stderr.isatty()):
        yield _HiddenBar()  # even a disabled tqdm starts a process, which tracks its lock
        return
    from tqdm import tqdm

    with tqdm(total=total, unit=f" {unit}", desc=description, leave=False) as bar:
        yield bar
