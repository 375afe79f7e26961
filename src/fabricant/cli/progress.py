"""Progress on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fabricant.base.progress import Progress

_QUIET_FOR_S = 2.0
_TERMINAL_EVERY_S, _LOG_EVERY_S = 0.2, 5.0


@contextmanager
def shown_progress() -> Iterator[Progress]:
    """Short work says nothing. A terminal gets one line, rewritten and then wiped, and a log gets a few."""
    terminal, due = sys.stderr.isatty(), time.monotonic() + _QUIET_FOR_S

    def show(stage: str, share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + (_TERMINAL_EVERY_S if terminal else _LOG_EVERY_S)
            print(f"{stage}: {share:.0%}", end="\x1b[K\r" if terminal else "\n", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
