"""Progress bars, shown when `verbose` is set."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], object]


def silent(steps: int) -> None:
    """Advance no bar."""


@contextmanager
def progress(label: str, total: int, verbose: int, unit: str = "it") -> Iterator[Advance]:
    """Yield a function that moves a bar on standard error by some steps, from any thread."""
    if not verbose:
        yield silent
        return
    from tqdm.auto import tqdm

    lock = threading.Lock()
    with tqdm(desc=label, total=total, unit=unit) as bar:

        def advance(steps: int) -> None:
            with lock:
                bar.update(steps)

        yield advance
        bar.total = bar.n  # converging before the last step still completes the work
