"""Training that Ctrl-C may cut short."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fastml_kernels.runtime.progress import Advance, progress


@contextmanager
def kept_on_ctrl_c(has_model: Callable[[], Any]) -> Iterator[None]:
    """Turn Ctrl-C into a warning, as scikit-learn's MLP does, if an epoch has finished."""
    try:
        yield
    except KeyboardInterrupt:
        if not has_model():
            raise
        message = "Training interrupted by user. The last finished epoch is kept."
        warnings.warn(message, stacklevel=6)


@dataclass
class Epochs:
    """Moves a progress bar, and counts its steps."""

    bar: Advance
    n_finished: int = 0

    def __call__(self, steps: int) -> None:
        self.n_finished += steps
        self.bar(steps)


@contextmanager
def epochs_of(owner: Any, total: int, unit: str = "epoch") -> Iterator[Epochs]:
    """Yield the counter of a fit's epochs. After the first, Ctrl-C only ends the block."""
    with progress(type(owner).__name__, total, owner.verbose, unit) as bar:
        epochs = Epochs(bar)
        with kept_on_ctrl_c(lambda: epochs.n_finished):
            yield epochs
