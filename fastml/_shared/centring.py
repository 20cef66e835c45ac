"""The centred rows that least squares and the projections work on."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.rows import rows_of
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress


@contextmanager
def centred(
    estimator: Any,
    X: Matrix,
    Y: Floats | None = None,
    sample_weight: Floats | None = None,
    with_mean: bool = True,
) -> Iterator[CentredRows]:
    """Yield an estimator's training rows, under a progress bar. The first pass also checks them."""
    n_samples = X.shape[0]
    rows_read: list[int] = []  # threads may append at once
    with (
        single_threaded_blas,
        progress(type(estimator).__name__, n_samples, estimator.verbose, "row") as advance_bar,
    ):

        def advance(n_rows: int) -> None:
            advance_bar(n_rows)
            rows_read.append(n_rows)

        yield CentredRows(
            rows_of(X, sample_weight, estimator.n_jobs),
            Y,
            with_mean=with_mean,
            check_finite=functools.partial(estimator._checked, X),
            advance=advance,
            n_jobs=estimator.n_jobs,
        )
        advance_bar(n_samples - sum(rows_read))
