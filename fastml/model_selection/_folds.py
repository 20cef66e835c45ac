"""A fold's tables, on their way through a pipeline's first steps."""

import copy
import time
from collections.abc import Mapping
from contextlib import suppress
from traceback import format_exc
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import _check_method_params

from fastml_kernels.runtime.arrays import Ints


class Fold(NamedTuple):
    """One split of all the rows."""

    number: int
    X: Any
    y: Any
    train: Ints
    test: Ints
    is_pairwise: bool

    def table(self, rows: Ints) -> Any:
        """Return a copy of these rows. A precomputed kernel keeps the training rows' columns."""
        if not self.is_pairwise:
            return _safe_indexing(self.X, rows)
        if not hasattr(self.X, "shape"):
            raise ValueError(
                "Precomputed kernels or affinity matrices have to be passed as arrays or sparse "
                "matrices."
            )
        if self.X.shape[0] != self.X.shape[1]:
            raise ValueError(
                f"X should be a square kernel matrix, but its shape is {self.X.shape}."
            )
        return _safe_indexing(_safe_indexing(self.X, rows), self.train, axis=1)

    def targets(self, rows: Ints) -> Any:
        """Return a copy of these rows' targets, if there are any."""
        return None if self.y is None else _safe_indexing(self.y, rows)

    def metadata(self, params: Mapping[str, Any], rows: Ints) -> dict[str, Any]:
        """Return the arguments, of which those with a value for each row are cut to these."""
        return _check_method_params(self.X, params, rows)


class Tables(NamedTuple):
    """What the next step of a pipeline takes.

    The training rows are there twice, as `fit_transform` and as `transform` give them: a target
    encoder's differ. The latter are None unless they are scored. A table that a step could not
    transform is None too.
    """

    fit: Any
    test: Any
    train: Any

    def copied(self) -> "Tables":
        """Return tables that may be written to."""
        return Tables(*map(copy_of, self))


def copy_of(table: Any) -> Any:
    """Return rows or targets that may be written to."""
    if isinstance(table, np.ndarray):
        return table.copy(order="K")
    return table.copy() if hasattr(table, "copy") else copy.copy(table)


def n_bytes(table: Any) -> int:
    """Return about the memory that a copy of the table takes."""
    if isinstance(table, np.ndarray):
        return table.nbytes
    if sparse.issparse(table):
        return int(12 * table.nnz)
    return 8 * int(np.prod(table.shape)) if hasattr(table, "shape") else 0


class Transformed(NamedTuple):
    """A fitted step and its output, or the traceback of its failure."""

    transformer: Any
    tables: Tables
    fit_time: float
    score_time: float
    fit_error: str | None = None


def _transform(transformer: Any, table: Any) -> Any:
    """Return None after an error, which is the scorer's to meet and report."""
    if table is not None:
        with suppress(Exception):
            return transformer.transform(table)
    return None


def fit_transformer(
    transformer: Any,
    tables: Tables,
    y: Any,
    params: Mapping[str, Mapping[str, Any]],
    needs_copy: bool,
    raises: bool,
) -> Transformed:
    """Fit a step on the training rows, and pass all the tables through it."""
    if transformer is None or isinstance(transformer, str):  # "passthrough"
        return Transformed(transformer, tables, 0.0, 0.0)
    start = time.perf_counter()
    if needs_copy:
        tables = tables.copied()
    try:
        if hasattr(transformer, "fit_transform"):
            output = transformer.fit_transform(tables.fit, y, **params["fit_transform"])
        else:
            fitted = transformer.fit(tables.fit, y, **params["fit"])
            output = fitted.transform(tables.fit, **params["transform"])
    except Exception:
        if raises:
            raise
        nothing = Tables(None, None, None)
        return Transformed(None, nothing, time.perf_counter() - start, 0.0, format_exc())
    fit_time = time.perf_counter() - start
    test = _transform(transformer, tables.test)
    score_time = time.perf_counter() - start - fit_time
    outputs = Tables(output, test, _transform(transformer, tables.train))
    return Transformed(transformer, outputs, fit_time, score_time)
