"""Filling each column's missing values with one value."""

from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from fastml._base import params
from fastml._base.assembly import assemble, float_dtype, is_writable_as
from fastml._base.categories import is_nan, is_pandas_na
from fastml._base.checks import check_finite, check_not_infinite
from fastml._base.columns import Coded, Columns, ColumnWise, open_columns
from fastml._base.estimator import fits, keep_params
from fastml._base.quantities import TIME_STATE
from fastml._base.state import Array, Maybe, Value
from fastml._base.tables import FEW_ROWS
from fastml._warnings import warn
from fastml.impute import _numbers, _objects
from fastml.impute._input import Rows, is_object_matrix, read_numbers, read_values
from fastml_kernels.data.distributed import by_part
from fastml_kernels.data.rows import rows_of
from fastml_kernels.preprocessing.imputation import column_statistics, fill_missing
from fastml_kernels.preprocessing.summary import summarise_columns
from fastml_kernels.runtime.arrays import Ints, Matrix, dense
from fastml_kernels.runtime.progress import Advance, progress

MARKER = params.Rule(
    "a number, a str, None or pandas' NA",
    lambda value: isinstance(value, Real | str | None) or is_pandas_na(value),
)


class SimpleImputer(TransformerMixin, ColumnWise):
    """Replace each column's missing values by its mean, its median, its mode or a constant.

    Parameters
    ----------
    missing_values : number, str, None or pandas.NA, default=np.nan
        What marks a missing value. NaN and pandas.NA match NaN, None and every library's null.
        Among text, None matches None alone.
    strategy : {"mean", "median", "most_frequent", "constant"} or callable, default="mean"
        "most_frequent" and "constant" also take text, and keep integers. Of equally frequent
        values the least is taken. A callable gets a column's other values, and returns a number.
    fill_value : object, default=None
        The constant. None is 0 for numbers, and "missing_value" for text.
    copy : bool, default=True
        If False, overwrite an array or a CSC matrix that has the result's dtype.
    add_indicator : bool, default=False
        For each column that had missing values in training, append one that marks them.
    keep_empty_features : bool, default=False
        Keep a column that had no value in training, and fill it with 0, or with the constant.
        If False, `transform` drops it with a warning.
    n_jobs : int, default=None
        The number of threads. None takes all the cores that the process may use.
    verbose : int, default=0
        Show a progress bar while fitting.

    Attributes
    ----------
    statistics_ : ndarray of shape (n_features,)
        What each column is filled with, or NaN if it is dropped.
    indicator_ : sklearn.impute.MissingIndicator or None
        With `add_indicator`, its `features_` are the columns whose missing values are marked.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.impute import SimpleImputer
    >>> SimpleImputer(strategy="median").fit_transform([[1], [float("nan")], [2], [9]]).ravel()
    array([1., 2., 2., 9.])
    >>> imputer = SimpleImputer(missing_values="?", strategy="most_frequent")
    >>> imputer.fit_transform([["red"], ["?"], ["red"], ["blue"]]).ravel().tolist()
    ['red', 'red', 'red', 'blue']
    """

    _rules: ClassVar = {
        "missing_values": MARKER,
        "strategy": params.one_of("mean", "median", "most_frequent", "constant") | params.CALLABLE,
        **dict.fromkeys(("copy", "add_indicator", "keep_empty_features"), params.BOOLEAN),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "statistics_": Array("biufO", ("columns",)),
        "_dtype_name": Value(str),  # of the training rows, as they were read
        "_indicated": Maybe(Array("i", ("indicators",), into="columns")),
        # scikit-learn's marker NaN leaves None among objects as it is.
        "_keeps_none": Maybe(Value(bool)),  # it was converted from there
        "_had_none": Maybe(Value(bool)),  # in the training rows
        **TIME_STATE,
    }
    _derived: ClassVar = ("_fill_dtype",)
    _fits_on_dask = True
    missing_values: Any
    strategy: Any
    fill_value: Any
    copy: bool
    add_indicator: bool
    keep_empty_features: bool
    verbose: int
    statistics_: np.ndarray
    _dtype_name: str
    _indicated: Ints

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        strategy: Any = "mean",
        fill_value: Any = None,
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = is_nan(self.missing_values)
        return tags

    def _verify(self) -> None:
        codes = np.typecodes["AllInteger"] + "fdO"
        self._require(self._dtype_name in {np.dtype(code).name for code in codes}, "dtype")

    def _derive(self) -> None:
        self._fill_dtype = np.dtype(self._dtype_name)

    @property
    def indicator_(self) -> Any:
        """scikit-learn's description of the indicator columns. `transform` does not use it."""
        from sklearn.impute import MissingIndicator  # its package takes long to import

        self._require_fitted()
        if "_indicated" not in vars(self):
            return None
        row = np.zeros((1, self.n_features_in_))
        row[0, self._indicated] = np.nan
        indicator = MissingIndicator(error_on_new=False).fit(row)
        return indicator.set_params(missing_values=self.missing_values)

    @property
    def _keeps_values(self) -> bool:
        """Whether the strategy does no arithmetic, so that text and integers stay what they are."""
        return self.strategy in ("most_frequent", "constant")

    def _dtype_for(self, matrix: Matrix) -> np.dtype[Any]:
        keeps_integers = self._keeps_values and matrix.dtype.kind in "iu"
        return np.dtype(matrix.dtype.name) if keeps_integers else float_dtype(matrix)

    def _constants(self, dtype: np.dtype[Any]) -> np.ndarray:
        fill = self.fill_value
        if fill is None:
            fill = "missing_value" if dtype.kind == "O" else 0
        elif not np.can_cast(type(fill), dtype, "same_kind"):
            raise ValueError(
                f"fill_value={fill!r} (of type {type(fill)!r}) cannot be cast to the input data "
                f"that is {dtype!r}. Convert X, or give a NumPy scalar of its type."
            )
        return np.fromiter([fill] * self.n_features_in_, object)

    def _fit_objects(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each column's statistic, and how many values it has."""
        marker = self.missing_values
        count = _objects.count_present if self.strategy == "constant" else _objects.count_values

        def summarise(part: Any) -> tuple[Any, bool]:
            columns = _objects.as_objects(open_columns(part))
            return count(columns, marker), _objects.has_none(columns)

        parts, have_none = zip(*by_part(summarise, X), strict=True)
        if any(have_none):
            self._had_none = True
        if self.strategy == "constant":
            return self._constants(np.dtype(object)), np.sum(parts, axis=0)
        counts = [sum(own[1:], own[0]) for own in zip(*parts, strict=True)]
        n_present = np.array([own.total() for own in counts])
        return np.fromiter(map(_objects.most_frequent, counts), object), n_present

    def _fit_numbers(self, X: Matrix, advance: Advance) -> tuple[np.ndarray, np.ndarray]:
        """Return the same for a matrix of numbers."""
        marker = _numbers.numeric_marker(self.missing_values, X, self._schema, self.n_jobs)
        summary = summarise_columns(rows_of(X, None, self.n_jobs, float_dtype(X)), marker, advance)
        if summary.low.min() == -np.inf or summary.high.max() == np.inf:
            check_finite(X, self._schema, self.n_jobs, allow_nan=True)
        n_present, dtype = summary.weight, self._dtype_for(X)
        if self.strategy == "mean":
            if (overflows := (n_present > 0) & ~np.isfinite(summary.mean)).any():
                column = self._schema.column(overflows.argmax())
                raise ValueError(f"The values of X in {column} are too large to add. Rescale them.")
            return summary.mean, n_present
        if self.strategy == "constant":
            constants = self._constants(dtype)
            return constants.astype(np.float64) if sparse.issparse(X) else constants, n_present
        if not callable(self.strategy):
            found = _numbers.order_statistics(X, self.strategy, marker, n_present, self.n_jobs)
            return found, n_present
        given = column_statistics(
            X, np.arange(X.shape[1]), lambda values: self.strategy(values.astype(dtype)), marker, 1
        )
        return np.array(given, np.float64).reshape(X.shape[1]), n_present

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find what each column is filled with.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers or, with "most_frequent" and "constant", text and other objects too.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rows = self._read(X)
        self._adopt(rows.schema)
        if rows.time_unit is not None:
            self._time_unit = rows.time_unit
        with progress(type(self).__name__, rows.X.shape[0], self.verbose, "row") as advance:
            if rows.are_objects:
                statistics, n_present = self._fit_objects(rows.X)
            else:
                statistics, n_present = self._fit_numbers(rows.X, advance)
        if not callable(self.strategy):
            if not self.keep_empty_features:
                statistics[n_present == 0] = np.nan
            elif self.strategy != "constant":
                statistics[n_present == 0] = 0
        self.statistics_ = statistics
        self._dtype_name = "object" if rows.are_objects else self._dtype_for(rows.X).name
        if self.add_indicator:
            self._indicated = np.flatnonzero(n_present < rows.X.shape[0])
        return self

    def _read(self, X: Any, as_objects: bool = False) -> Rows:
        if self._keeps_values:
            return read_values(X, as_objects, self.n_jobs)
        return read_numbers(X, self.strategy, vars(self).get("_time_unit"), self.n_jobs)

    def _kept(self) -> Ints:
        """Return the columns that are not dropped."""
        statistics = self.statistics_
        if self.keep_empty_features:
            return np.arange(len(statistics))
        if statistics.dtype == object:
            return np.flatnonzero([not is_nan(value) for value in statistics.tolist()])
        return (statistics == statistics).nonzero()[0]

    def _kept_with_warning(self) -> Ints:
        if len(kept := self._kept()) < self.n_features_in_:
            keys = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))
            warn(
                f"Skipping features without any observed values: {np.delete(keys, kept)}. "
                "Set keep_empty_features=True to keep them."
            )
        return kept

    def _indicated_columns(self) -> Ints:
        if self.add_indicator and "_indicated" not in vars(self):
            raise ValueError("SimpleImputer was fitted without add_indicator. Fit it again.")
        return self._indicated if self.add_indicator else np.empty(0, int)

    def _fill_objects(self, X: Columns) -> Columns:
        marked = _objects.marked_objects(X, self.missing_values, "_keeps_none" in vars(self))
        fills = self.statistics_.tolist()
        if self._fill_dtype.kind in "iu":
            fills = [int(fill) if fill == fill else fill for fill in fills]
        kept: list[int] = self._kept_with_warning().tolist()
        columns = [_objects.filled(*marked[j], fills[j]) for j in kept]
        for j in self._indicated_columns():
            column, marks = marked[j]
            columns.append(Coded(np.asarray(marks).astype(object), column.codes))
        return Columns(columns, None, X.n_rows)

    def _fills(self, kept: Ints, dtype: np.dtype[Any]) -> np.ndarray:
        """Return each column's fill value, in a dtype that holds those and the rows of `dtype`."""
        fills = np.zeros(self.n_features_in_, self._fill_dtype)
        fills[kept] = self.statistics_[kept]
        if dtype.kind in "iu":
            with np.errstate(invalid="ignore"):
                dtype = dtype if (fills.astype(dtype) == fills).all() else np.dtype(np.float64)
        return fills.astype(dtype, copy=False)

    def _fill_numbers(self, matrix: Matrix, X: Any = None) -> Matrix:
        """Return the filled matrix. X is its container, if the user gave one."""
        marker = _numbers.numeric_marker(self.missing_values, matrix, self._schema, self.n_jobs)
        check_not_infinite(matrix, self._schema, self.n_jobs)
        kept, indicated = self._kept_with_warning(), self._indicated_columns()
        fills = self._fills(kept, self._dtype_for(matrix))
        may_overwrite = not self.copy and len(kept) == len(fills)
        if sparse.issparse(matrix):
            is_own = sparse.issparse(X) and X.format == "csc" and X.has_canonical_format
            if may_overwrite and is_own and is_writable_as(X.data, fills.dtype):
                out = X
            else:
                kind = sparse.csc_array if isinstance(X, sparse.sparray) else sparse.csc_matrix
                out = kind(matrix, dtype=fills.dtype)
            marks = _numbers.indicators(out, marker, indicated)
            _numbers.fill_sparse(out, marker, fills)
        else:
            marks = _numbers.indicators(matrix, marker, indicated)
            if may_overwrite and is_writable_as(X, fills.dtype):
                out = matrix = X
            else:
                out = np.empty(matrix.shape, fills.dtype)
            fill_missing(matrix, marker, fills, out, self.n_jobs)
        if len(kept) < len(fills):
            out = out[:, kept]
        if marks is None:
            return out
        if sparse.issparse(out):
            return sparse.hstack([out, marks], "csc")
        return np.hstack([out, marks])

    def _changes_nothing(self, matrix: np.ndarray) -> bool:
        """Return whether the matrix is its own result as float64, as most served rows are."""
        if self.add_indicator or len(matrix) > FEW_ROWS or self._dtype_for(matrix) != np.float64:
            return False
        is_complete = is_nan(self.missing_values) and np.isfinite(matrix).all()
        return bool(is_complete) and len(self._kept()) == matrix.shape[1]

    def _fill_rows(self, rows: Rows) -> Columns:
        if rows.are_objects:
            return self._fill_objects(rows.X)
        if self._changes_nothing(rows.X):
            return Columns.of(rows.X.astype(np.float64, copy=False))
        return Columns.of(self._fill_numbers(rows.X))

    def _transform_columns(self, X: Columns) -> Columns:
        return self._fill_rows(self._read(X, self._fill_dtype.kind == "O"))

    def _fit_transform_columns(self, X: Columns, y: Any) -> Columns:
        rows = self._read(X)
        are_numbers = not rows.are_objects and rows.time_unit is None
        opened: Any = X._replace(columns=rows.X.T) if are_numbers else X
        self.fit(opened)
        return self._fill_rows(rows)

    def _filled_objects(self, columns: Columns, X: Any) -> np.ndarray:
        """Return the result for columns of objects. A matrix X is quicker to fill row by row."""
        seeks_nan = self._fill_dtype.kind == "O" and isinstance(self.missing_values, float)
        keeps_shape = not self.add_indicator and len(self._kept()) == self.n_features_in_
        if is_object_matrix(X) and seeks_nan and is_nan(self.missing_values) and keeps_shape:
            with suppress(TypeError):  # pandas' NA has no truth value
                out = np.empty(X.shape, object)
                fill_missing(X, np.nan, self.statistics_, out, n_jobs=1)
                if "_keeps_none" not in vars(self):
                    np.copyto(out, self.statistics_, where=np.equal(out, np.array(None)))
                return out
        return assemble([self._fill_objects(columns)])

    def transform(self, X: ArrayLike) -> Matrix:
        """Return X with its missing values filled in, and then any indicator columns."""
        self._check_names(X)
        rows = self._read(X, self._fill_dtype.kind == "O")
        self._check_width(rows.schema.n_features)
        if not rows.are_objects:
            return self._fill_numbers(rows.X, X)
        out = self._filled_objects(rows.X, X)
        if not self.copy and is_writable_as(X, out.dtype) and np.shape(X) == out.shape:
            np.copyto(np.asarray(X), out)
            return X
        return out

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the rows with `missing_values` back where the indicator columns mark one."""
        self._require_fitted()
        if not self.add_indicator:
            raise ValueError(
                "inverse_transform reads the indicator columns, so it needs add_indicator=True. "
                f"Got 'add_indicator={self.add_indicator}' instead."
            )
        kept, indicated = self._kept(), self._indicated_columns()
        given = dense(X) if sparse.issparse(X) else np.asarray(X)
        if given.shape[1:] != (len(kept) + len(indicated),):
            raise ValueError(
                f"X has the shape {given.shape}, but SimpleImputer gives "
                f"{len(kept) + len(indicated)} columns."
            )
        marker = self.missing_values
        is_numeric = given.dtype.kind in "biuf" and isinstance(marker, Real)
        out = np.full((len(given), self.n_features_in_), marker, float if is_numeric else object)
        out[:, kept] = given[:, : len(kept)]
        rows, places = given[:, len(kept) :].astype(bool).nonzero()
        out[rows, indicated[places]] = marker
        return out

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the columns that are kept, and then those of the indicators.

        Parameters
        ----------
        input_features : array-like of str of shape (n_features,), default=None
            The names of the input columns. None is `feature_names_in_`, or else "x0", "x1" and so
            on.
        """
        self._require_fitted()
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        indicators = [f"missingindicator_{name}" for name in names[self._indicated_columns()]]
        return np.array([*names[self._kept()], *indicators], object)
