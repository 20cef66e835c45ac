"""One line that tells a waiting user that kernels are compiling."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE_SECONDS = 2.0
# A call compiles several kernels in turn. One that follows within this time is the same wait.
MAX_PAUSE_SECONDS = 1.0
MESSAGE = "fastml: compiling kernels for their first use. They are then cached on disk."


class CompileNotice:
    """Prints `MESSAGE` once for each long wait, on a terminal or in a notebook."""

    def __init__(self) -> None:
        self.is_silenced = False
        self._waited = 0.0
        self._last_seen = -math.inf

    def update(self) -> None:
        """Note that the compiler is at work."""
        now = time.monotonic()
        before, self._waited = self._waited, self._waited + now - self._last_seen
        self._last_seen = now
        if before < PATIENCE_SECONDS <= self._waited and not self.is_silenced:
            _print_if_watched()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Count the time in this block as waiting."""
        now = time.monotonic()
        if now - self._last_seen > MAX_PAUSE_SECONDS:
            self._waited = 0.0
        self._last_seen = now
        yield
        self.update()

    @contextmanager
    def silenced(self) -> Iterator[None]:
        """Print nothing in this block, where the user has asked for compiling."""
        was_silenced, self.is_silenced = self.is_silenced, True
        try:
            yield
        finally:
            self.is_silenced = was_silenced


def _print_if_watched() -> None:
    # Standard error may be None, closed, or a logger with no `isatty`. That must not end a fit.
    with suppress(AttributeError, OSError, ValueError):
        if "ipykernel" in sys.modules or sys.stderr.isatty():
            print(MESSAGE, file=sys.stderr, flush=True)


notice = CompileNotice()
