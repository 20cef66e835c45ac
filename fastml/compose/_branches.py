"""Running a `ColumnTransformer`'s branches on columns that are opened once.

scikit-learn's class checks the settings, chooses the columns, routes the metadata and names the
output. This extension takes over the branches that are chains of our transformers, and the joining
of their results.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.utils.validation import check_is_fitted

from fastml import _dask
from fastml._base.assembly import assemble, n_stored
from fastml._base.columns import Columns, read_columns
from fastml._base.dask_input import compute_together
from fastml._base.sharing import taking_turns
from fastml._base.tables import column_names
from fastml.compose._chains import (
    check_pipelines,
    gives_frames,
    is_identity,
    run_chain,
    steps_of,
    takes_sparse,
)


class Branch(NamedTuple):
    """A transformer that takes `Columns`, and where its columns are in X."""

    name: str
    transformer: Any
    steps: list[Any]
    positions: list[int]
    names: tuple[str, ...] | None


def _keys_of(X: Any) -> Sequence[Any] | None:
    """Return the names or numbers of the columns, if X is a frame or an array that we can read."""
    if type(X) is np.ndarray:
        return range(X.shape[1]) if X.ndim == 2 and len(X) and X.dtype.kind in "biufOU" else None
    names = column_names(X)
    return names if names and len(X) and len(set(names)) == len(names) else None


def _are_plain_numbers(X: Any, positions: Sequence[int]) -> bool:
    """Return whether these columns are what an array of them would hold: NumPy's own numbers."""
    if isinstance(X, np.ndarray):
        return X.dtype.kind in "iuf"
    if hasattr(X, "iloc"):
        arrays = map(X._get_column_array, positions)
        return all(isinstance(array, np.ndarray) and array.dtype.kind in "iuf" for array in arrays)
    dtypes = X.dtypes
    return all(dtypes[j].is_integer() or dtypes[j].is_float() for j in positions)


def _open(X: Any, branches: Sequence[Branch], n_jobs: int | None) -> Iterator[Columns]:
    """Yield each branch's columns. One that several branches take is read once."""
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        yield from (Columns.of(X.take(branch.positions, axis=1)) for branch in branches)
        return
    wanted = sorted({j for branch in branches for j in branch.positions})
    columns = dict(zip(wanted, read_columns(X, wanted, n_jobs), strict=True))
    for branch in branches:
        yield Columns([columns[j] for j in branch.positions], branch.names, len(X))


def _as_columns(output: Any, n_rows: int) -> Any:
    """Return any transformer's output as `Columns` if it is dense numbers, and else as it is."""
    if type(output) is np.ndarray or column_names(output) is not None:
        is_numeric = _are_plain_numbers(output, range(output.shape[1]))
        if is_numeric and len(output) == n_rows:
            return Columns.of(np.asarray(output))
    return output


# The methods that it inherits wrap their results for `set_output`, so its own must not do so again.
class BaseColumnTransformer(ColumnTransformer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """The methods in which our `ColumnTransformer` differs."""

    sparse_output_: bool

    def __sklearn_tags__(self) -> Any:
        """Skip most tags of inner pipelines. An outer one asks for these in each prediction."""
        tags = super(ColumnTransformer, self).__sklearn_tags__()
        with suppress(AttributeError, TypeError, ValueError):  # `fit` reports a malformed list
            tags.input_tags.sparse = all(takes_sparse(own) for _, own, _ in self.transformers)
        return tags

    def _positions_in(self, X: Any) -> Sequence[int | None] | None:
        """Return where each training column is in X, or None if X is no table of the same kind."""
        if (given := _keys_of(X)) is None:
            return None
        if "feature_names_in_" in vars(self):
            positions = {name: j for j, name in enumerate(given)}
            return list(map(positions.get, self.feature_names_in_.tolist()))
        is_named = any(isinstance(name, str) for name in given)
        return None if is_named or X.shape[1] != self.n_features_in_ else range(X.shape[1])

    def _active(self, is_fit: bool) -> list[Any]:
        """Return the (name, transformer, columns, weight) of each branch that has an output."""
        options = {"column_as_labels": False, "skip_drop": True, "skip_empty_columns": True}
        return list(self._iter(fitted=not is_fit, **options))

    def _own_branches(self, X: Any, active: Sequence[Any], is_fit: bool) -> list[Branch]:
        """Return those of the active branches that can run on opened columns."""
        places = None if is_fit and self.verbose else self._positions_in(X)
        if places is None:
            return []
        all_names = vars(self).get("feature_names_in_")
        branches = []
        for name, transformer, columns, weight in active:
            indices = self._transformer_to_input_indices[name]
            positions: list[Any] = [places[j] for j in indices]
            is_matrix = not np.isscalar(columns) and 0 < len(set(positions)) == len(positions)
            if weight is not None or not is_matrix or None in positions:
                continue
            if is_fit and steps_of(transformer):
                check_pipelines(transformer := clone(transformer))
            steps = steps_of(transformer)
            if not is_fit and is_identity(transformer) and _are_plain_numbers(X, positions):
                steps = []
            if steps is not None:
                names = None if all_names is None else tuple(all_names[indices].tolist())
                branches.append(Branch(name, transformer, steps, positions, names))
        return branches

    def _run(self, X: Any, y: Any, branches: Sequence[Branch], is_fit: bool) -> list[Any]:
        if not branches:
            return []
        pairs = zip(branches, _open(X, branches, self.n_jobs), strict=True)
        return [run_chain(branch.steps, columns, X, y, is_fit) for branch, columns in pairs]

    def _call_func_on_transformers(
        self, X: Any, y: Any, func: Any, column_as_labels: bool, routed_params: Any
    ) -> list[Any]:
        """Return each active branch's output, and in a fit, beside it the fitted transformer."""
        is_fit = func.__name__.startswith("_fit")
        active = self._active(is_fit)
        without_metadata = [own for own in active if not any(routed_params[own[0]].values())]
        branches = self._own_branches(X, without_metadata, is_fit)
        results = {
            branch.name: (output, branch.transformer) if is_fit else output
            for branch, output in zip(branches, self._run(X, y, branches, is_fit), strict=True)
        }
        if others := [name for name, *_ in active if name not in results]:
            rest = copy.copy(self)
            rest._iter = lambda **how: (own for own in self._iter(**how) if own[0] in others)
            with taking_turns():
                outputs = ColumnTransformer._call_func_on_transformers(
                    rest, X, y, func, column_as_labels, routed_params
                )
            results.update(zip(others, outputs, strict=True))
        return [results[name] for name, *_ in active]

    def _record_output_indices(self, Xs: Sequence[Any]) -> None:
        """End a fit. scikit-learn has taken all `Columns` for dense, so find the density again."""
        super()._record_output_indices(Xs)
        if any(isinstance(X, Columns) and X.is_sparse for X in Xs):
            sizes = [X.shape[0] * X.shape[1] for X in Xs]
            stored = [
                n_stored(X) if isinstance(X, Columns) else X.nnz if sparse.issparse(X) else size
                for X, size in zip(Xs, sizes, strict=True)
            ]
            self.sparse_output_ = sum(stored) / max(1, sum(sizes)) < self.sparse_threshold

    def _hstack(self, Xs: Sequence[Any], *, n_samples: int) -> Any:
        """Return the branches' outputs side by side."""
        if any(isinstance(X, Columns) for X in Xs):
            parts = [X if isinstance(X, Columns) else _as_columns(X, n_samples) for X in Xs]
            if all(isinstance(part, Columns) for part in parts):
                return assemble(parts, self.sparse_output_, self.n_jobs)
            Xs = [
                assemble([X], self.sparse_output_, self.n_jobs) if isinstance(X, Columns) else X
                for X in Xs
            ]
        return super()._hstack(Xs, n_samples=n_samples)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each transformer on its columns.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The table. Only a frame's columns can be chosen by name.
        y : array-like of shape (n_samples,), default=None
            The targets, for transformers that need them.
        **params : dict
            Metadata for the transformers. It needs scikit-learn's metadata routing.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        super().fit(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit each transformer on its columns, and return their outputs side by side.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The table. Only a frame's columns can be chosen by name.
        y : array-like of shape (n_samples,), default=None
            The targets, for transformers that need them.
        **params : dict
            Metadata for the transformers. It needs scikit-learn's metadata routing.

        Returns
        -------
        ndarray, sparse matrix or data frame of shape (n_samples, n_features_out)
            The outputs, in the order of the transformers.
        """
        X, y, *values = compute_together(X=X, y=y, **params)
        shape = (0,) if isinstance(X, list | tuple) and not X else getattr(X, "shape", None)
        if shape is not None and len(shape) < 2:
            raise ValueError(f"X must be a table of rows and columns, but its shape is {shape}.")
        return super().fit_transform(X, y, **dict(zip(params, values, strict=True)))

    def transform(self, X: Any, **params: Any) -> Any:
        """Return the transformers' outputs side by side.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
            The table. A frame's columns may be in another order than in training.
        **params : dict
            Metadata for the transformers. It needs scikit-learn's metadata routing.

        Returns
        -------
        ndarray, sparse matrix or data frame of shape (n_samples, n_features_out)
            The outputs, in the order of the transformers.
        """
        if _dask.is_dask(X):
            check_is_fitted(self)
            if not params:
                return _dask.lazy_result(copy.deepcopy(self), "transform", X, (), {}, {})
            X, *values = compute_together(X=X, **params)
            params = dict(zip(params, values, strict=True))
        # For a served row, scikit-learn's checks would take longer than all the work.
        if "output_indices_" in vars(self) and not params and not gives_frames(self):
            active = self._active(is_fit=False)
            branches = self._own_branches(X, active, is_fit=False)
            if branches and len(branches) == len(active):
                return self._hstack(self._run(X, None, branches, is_fit=False), n_samples=len(X))
        return super().transform(X, **params)
