"""Training that Ctrl-C may cut short."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fastml._base.sharing import is_searching
from fastml._warnings import warn
from fastml_kernels.runtime.progress import Advance, progress


@contextmanager
def keep_model_on_interrupt(has_model: Callable[[], Any]) -> Iterator[None]:
    """Turn Ctrl-C into a warning, as scikit-learn's MLP does, if an epoch has finished.

    In a search it stays Ctrl-C, since the search would go on, and score the unfinished model.
    """
    try:
        yield
    except KeyboardInterrupt:
        if is_searching() or not has_model():
            raise
        message = "Training interrupted by user. The last finished epoch is kept."
        warn(message)


@dataclass
class EpochCounter:
    """A progress callback that counts the finished epochs."""

    bar: Advance
    n_finished: int = 0

    def __call__(self, steps: int) -> None:
        self.n_finished += steps
        self.bar(steps)


@contextmanager
def count_epochs(owner: Any, total: int, unit: str = "epoch") -> Iterator[EpochCounter]:
    """Yield the counter of a fit's epochs. After the first, Ctrl-C only ends the block."""
    with progress(type(owner).__name__, total, owner.verbose, unit) as bar:
        epochs = EpochCounter(bar)
        with keep_model_on_interrupt(lambda: epochs.n_finished):
            yield epochs
