"""The rows of each fold of a cross-validation, and their scatter matrix, without a copy of X.

A fold's training rows are all the rows, under weights that are zero for the others. Use this
inside `single_threaded_blas`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from fastml_kernels.data.centring import CentredRows
from fastml_kernels.data.ordered_sums import add_results, ordered_total
from fastml_kernels.data.origin import ORIGIN_SAMPLE, sample_median
from fastml_kernels.data.rows import CACHED_VALUES, ArrayRows, Block, all_weights
from fastml_kernels.linalg.gram import GramTerms, gram_of, row_gram
from fastml_kernels.linalg.scatter import Scatter, scatter_of
from fastml_kernels.linear.working_sets import target_squares
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, shifted
from fastml_kernels.runtime.threads import check_interrupt, spans

# The sums of all the folds' test rows are kept if they have at most so many entries.
MAX_KEPT_ENTRIES = 2**25
# A fold's products are summed afresh if subtraction leaves less than this fraction of a square.
MIN_UNCANCELLED_FRACTION = 1e-3
# From so many features the Gram matrix has left the cache, and BLAS's deeper panels are quicker.
MIN_BLAS_FEATURES = 1024


class Fold(NamedTuple):
    """The indices of some training rows, which may repeat, and of some test rows."""

    train: Ints
    test: Ints


class _Sums(NamedTuple):
    """Weighted sums over some rows x and targets t, about the origin and mean of all the rows."""

    second: Floats  # Σ w·x·xᵀ
    cross: Floats  # Σ w·t·x
    first: Floats  # Σ w·x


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


def is_k_fold(folds: Sequence[Fold], n_samples: int) -> bool:
    """Return whether each row is a test row of one fold, and a training row of all the others."""
    tests = [fold.test for fold in folds]
    return _is_partition(tests, n_samples) and all(_is_partition(f, n_samples) for f in folds)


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
        self._test_sums: dict[int, _Sums] = {}
        self._total: _Sums | None = None
        if not forms_scatter:
            return
        n_samples, n_features = X.shape
        if 1 < len(folds) <= MAX_KEPT_ENTRIES / n_features**2 and is_k_fold(folds, n_samples):
            self._test_sums = {k: self._sums_of(fold.test) for k, fold in enumerate(folds)}
            self._total = ordered_total(self._test_sums.__getitem__, range(len(folds)), 1)
        else:
            self._total = self._sums_of(np.arange(n_samples))
        self._total_squares = target_squares(rows, 0)

    def _sums_by_blas(self, indices: Ints) -> _Sums:
        """Return the sums of a few dense rows."""
        rows, roots = self._rows, np.sqrt(self._weights[indices])
        A = shifted(self._X[indices], rows.origin)
        A *= roots[:, None]
        targets = roots * (rows.Y[indices, 0] - rows.y_mean[0])
        return _Sums(second=row_gram(A.T, rows.n_jobs), cross=targets @ A, first=roots @ A)

    def _sums_of(self, indices: Ints) -> _Sums:
        rows, n_features = self._rows, self._X.shape[1]
        if n_features >= MIN_BLAS_FEATURES and not rows.source.is_sparse:
            pieces = [indices[span] for span in spans(len(indices), n_features)]
            total = self._sums_by_blas(pieces[0])
            for piece in pieces[1:]:
                total = add_results(total, self._sums_by_blas(piece), in_place=True)
            return total
        weights = np.zeros(len(self._weights))
        weights[indices] = self._weights[indices]

        def terms_of(block: Block) -> GramTerms:
            return GramTerms(weights[block.span], targets=rows.Y[block.span])

        gram = gram_of(rows.source, np.append(rows.origin, rows.y_mean), terms_of)
        return _Sums(second=gram.symmetric(), cross=gram.cross[0], first=gram.sums)

    def _centred(self, sums: _Sums, rows: CentredRows) -> Scatter:
        """Return the scatter of some rows from their sums, whose matrix it takes over."""
        assert self._total is not None
        rows.set_offset(sums.first)
        second_moments = self._total.second.diagonal().copy()
        gram = blas.dger(-1.0, rows.offset, sums.first, a=sums.second.T, overwrite_a=True).T
        cross = sums.cross - sums.first * (rows.y_mean[0] - self._rows.y_mean[0])
        return Scatter(gram=gram, cross=cross[:, None], second_moments=second_moments)

    def whole(self) -> Scatter | None:
        """Return the scatter of all the rows, if it is formed."""
        if self._total is None:
            return None
        return self._centred(self._total._replace(second=self._total.second.copy()), self._rows)

    def _training_rows(self, fold: Fold, has_own_origin: bool) -> CentredRows:
        whole, weights = self._rows, training_weights(fold, self._weights)
        source = ArrayRows(self._X, weights, whole.n_jobs)
        rows = CentredRows(source, whole.Y, whole.with_mean, n_jobs=whole.n_jobs)
        if has_own_origin and whole.with_mean and not source.is_sparse:
            weighted = np.flatnonzero(weights)
            sample = source.take(weighted[:: -(-len(weighted) // ORIGIN_SAMPLE)])
            rows.origin = sample_median(sample).astype(np.float64)
        return rows

    def _by_subtraction(self, k: int, total: _Sums) -> tuple[CentredRows, Scatter] | None:
        """Return the problem of fold k, unless its test rows hold nearly all of some square."""
        fold = self._folds[k]
        test = self._test_sums.pop(k, None) or self._sums_of(fold.test)
        left = _Sums(
            second=np.subtract(total.second, test.second, out=test.second),
            cross=total.cross - test.cross,
            first=total.first - test.first,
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
