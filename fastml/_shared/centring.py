"""The centred rows that least squares and the projections work on."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastml_kernels.data.rows import rows_of
from fastml_kernels.linear.centred import Centred
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress


@contextmanager
def centred(
    owner: Any,
    X: Matrix,
    Y: Floats | None = None,
    weights: Floats | None = None,
    has_mean: bool = True,
) -> Iterator[Centred]:
    """Yield the owner's training rows, under a progress bar. The first pass also checks them."""
    n_left = [X.shape[0]]

    check = functools.partial(owner._checked, X)
    with (
        single_threaded_blas,
        progress(type(owner).__name__, X.shape[0], owner.verbose, "row") as bar,
    ):

        def advance(n_rows: int) -> None:
            bar(n_rows)
            n_left.append(-n_rows)

        yield Centred(rows_of(X, weights, owner.n_jobs), Y, has_mean, check, advance, owner.n_jobs)
        bar(sum(n_left))
