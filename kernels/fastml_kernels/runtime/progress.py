"""Progress bars, shown when `verbose` is set."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

Advance: TypeAlias = Callable[[int], object]


def silent(steps: int) -> None:
    """Advance no bar."""


class _Bar:
    """Sent to another process, it is silent."""

    def __init__(self, bar: Any) -> None:
        self._bar, self._lock = bar, threading.Lock()

    def __call__(self, steps: int) -> None:
        with self._lock:
            self._bar.update(steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (silent,)


@contextmanager
def progress(label: str, total: int, verbose: int, unit: str = "it") -> Iterator[Advance]:
    """Yield a function that moves a bar on standard error by some steps, from any thread."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    with tqdm(desc=label, total=total, unit=unit) as bar:
        yield _Bar(bar)
        bar.n = bar.n or total  # the steps may have been taken elsewhere
        bar.total = bar.n  # converging before the last step still completes the work
