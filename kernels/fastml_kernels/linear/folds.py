"""The rows of each fold of a cross-validation, and their scatter matrix, without a copy of X.

A fold's training rows are all the rows, under weights that are zero for the others. Use this
inside `single_threaded_blas`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.origin import ORIGIN_SAMPLE, sample_median
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, Block, add_results, all_weights
from fastml_kernels.linalg.gram import Gram, GramTerms, gram_of
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.linear.working_sets import target_squares
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, shifted
from fastml_kernels.runtime.threads import check_interrupt, spans

# The sums of all the folds' test rows are kept if they have at most so many entries.
MAX_KEPT_ENTRIES = 2**25
# A fold's products are summed afresh if subtraction leaves less than this fraction of a square.
MIN_UNCANCELLED_FRACTION = 1e-3


class Fold(NamedTuple):
    """The indices of some training rows, which may repeat, and of some test rows."""

    train: Ints
    test: Ints


def training_weights(fold: Fold, sample_weight: Floats) -> Floats:
    """Return every row's weight in the fold's fit."""
    return sample_weight * np.bincount(fold.train, minlength=len(sample_weight))


def outputs_of_rows(
    X: Matrix, rows: Ints, coef: Floats, origin: Floats | None = None
) -> Iterator[tuple[Ints, Floats]]:
    """Yield a few of these rows at a time, and their (x − origin)·coef, (n_rows, n_models)."""
    for span in spans(len(rows), CACHED_VALUES / (X.size / X.shape[0] + coef.shape[1])):
        check_interrupt()
        part = X[rows[span]]
        yield rows[span], (part if origin is None else shifted(part, origin)) @ coef


def _is_partition(parts: Sequence[Ints], n_samples: int) -> bool:
    if sum(map(len, parts)) != n_samples:
        return False
    return bool(np.bincount(np.concatenate(parts), minlength=n_samples).all())


class FoldedRows:
    """The least-squares problem of each fold, for finite rows of one target.

    With `forms_scatter`, a fold's products are those of all the rows less those of its test rows.
    If the folds' test rows are a partition, all of that reads each row once.
    """

    def __init__(
        self, X: Matrix, rows: CentredRows, folds: Sequence[Fold], forms_scatter: bool
    ) -> None:
        self._X, self._rows, self._folds = X, rows, folds
        self._weights = all_weights(rows.source)
        self._test_sums: dict[int, Gram] = {}
        self._total: Gram | None = None
        if not forms_scatter:
            return
        n_samples, n_features = X.shape
        tests = [fold.test for fold in folds]
        if 1 < len(folds) <= MAX_KEPT_ENTRIES / n_features**2 and _is_partition(tests, n_samples):
            self._test_sums = {k: self._sums_of(test) for k, test in enumerate(tests)}
            self._total = self._test_sums[0]
            for k in range(1, len(folds)):
                self._total = add_results(self._total, self._test_sums[k], in_place=k > 1)
        else:
            self._total = self._sums_of(np.arange(n_samples))
        self._total_squares = target_squares(rows, 0)

    def _sums_of(self, indices: Ints) -> Gram:
        rows, weights = self._rows, np.zeros(len(self._weights))
        weights[indices] = self._weights[indices]

        def terms_of(block: Block) -> GramTerms:
            return GramTerms(weights[block.span], targets=rows.Y[block.span])

        return gram_of(rows.source, np.append(rows.origin, rows.y_mean), terms_of)

    def _centred(self, sums: Gram, rows: CentredRows) -> Scatter:
        """Return the scatter of some rows, from their sums about the origin of all."""
        assert self._total is not None
        rows.set_offset(sums.sums)
        return Scatter(
            gram=sums.symmetric(rows.offset),
            cross=sums.cross.T - np.outer(sums.sums, rows.y_mean - self._rows.y_mean),
            second_moments=self._total.lower.diagonal().copy(),
        )

    def whole(self) -> Scatter | None:
        """Return the scatter of all the rows, if it is formed."""
        return None if self._total is None else self._centred(self._total, self._rows)

    def _training_rows(self, fold: Fold, has_own_origin: bool) -> CentredRows:
        whole, weights = self._rows, training_weights(fold, self._weights)
        source = ArrayRows(self._X, weights, whole.n_jobs)
        rows = CentredRows(source, whole.Y, whole.with_mean, n_jobs=whole.n_jobs)
        if has_own_origin and whole.with_mean and not source.is_sparse:
            weighted = np.flatnonzero(weights)
            sample = source.take(weighted[:: -(-len(weighted) // ORIGIN_SAMPLE)])
            rows.origin = sample_median(sample).astype(np.float64)
        return rows

    def _by_subtraction(self, k: int, total: Gram) -> tuple[CentredRows, Scatter] | None:
        """Return the problem of fold k, unless its test rows hold nearly all of some square."""
        fold = self._folds[k]
        test = self._test_sums.pop(k, None) or self._sums_of(fold.test)
        left = Gram(
            lower=np.subtract(total.lower, test.lower, out=test.lower),
            cross=total.cross - test.cross,
            sums=total.sums - test.sums,
            total_weight=total.total_weight - test.total_weight,
            n_rows=total.n_rows - test.n_rows,
        )
        rows = self._training_rows(fold, has_own_origin=False)
        scatter = self._centred(left, rows)
        squares = np.append(scatter.gram.diagonal(), target_squares(rows, 0))
        totals = np.append(scatter.second_moments, self._total_squares)
        return (rows, scatter) if (squares >= MIN_UNCANCELLED_FRACTION * totals).all() else None

    def problem(self, k: int) -> tuple[CentredRows, Scatter | None]:
        """Return the training rows of fold k, and their scatter if it is formed."""
        fold = self._folds[k]
        may_subtract = len(fold.test) <= len(fold.train) and _is_partition(fold, len(self._weights))
        if self._total and may_subtract and (found := self._by_subtraction(k, self._total)):
            return found
        rows = self._training_rows(fold, has_own_origin=True)
        return rows, scatter_of(rows) if self._total else None

    def test_errors(self, k: int, training: CentredRows, coef: Floats) -> Floats:
        """Return the mean squared error on fold k's test rows of each column of `coef`."""
        test, y = self._folds[k].test, training.Y[:, 0] - training.y_mean[0]
        mean_outputs, totals = training.offset @ coef, np.zeros(coef.shape[1])
        for rows, errors in outputs_of_rows(self._X, test, coef, training.origin):
            errors -= mean_outputs
            errors -= y[rows, None]
            totals += self._weights[rows] @ np.square(errors, out=errors)
        return totals / self._weights[test].sum()
