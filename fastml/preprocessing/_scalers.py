"""Scaling columns by their mean and standard deviation, or by their range."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.callback import CallbackSupportMixin, with_callbacks

from fastml._base import params
from fastml._base.checks import TINY
from fastml._base.estimator import fits, keep_params, updates
from fastml._base.quantities import TIME_STATE
from fastml._base.state import Array, OrNone, Value
from fastml.preprocessing._scaler import Scaler, divisors
from fastml_kernels.preprocessing.rescaling import Rescaling
from fastml_kernels.preprocessing.summary import ColumnSummary
from fastml_kernels.runtime.arrays import Floats, Matrix

PER_COLUMN = Array("f", ("columns",))


def _pooled(weight: Floats, mean: Floats, variance: Floats, new: ColumnSummary) -> ColumnSummary:
    """Return the statistics of the earlier rows and the new ones together, by Chan's formula."""
    total = weight + new.weight
    with np.errstate(invalid="ignore", over="ignore"):
        old_fraction, new_fraction = weight / total, new.weight / total
        step = new.mean - mean
        means = [mean, new.mean, mean + new_fraction * step]
        within = old_fraction * variance + new_fraction * new.variance
        variances = [variance, new.variance, within + old_fraction * new_fraction * step**2]
    source = np.where(weight == 0, 1, np.where(new.weight == 0, 0, 2))
    return new._replace(weight=total, mean=source.choose(means), variance=source.choose(variances))


class StandardScaler(CallbackSupportMixin, Scaler):
    """Standardise each column: subtract its mean, and divide by its standard deviation.

    The statistics take one pass, and keep their digits on time stamps and on float32 far from zero.
    NaN is a missing value, which the fit leaves out and `transform` keeps.

    Parameters
    ----------
    copy : bool, default=True
        If False, overwrite an array or a CSR matrix of float32 or float64.
    with_mean : bool, default=True
        Subtract the mean. Sparse rows need False.
    with_std : bool, default=True
        Divide by the standard deviation.
    n_jobs : int, default=None
        The number of threads. None takes all the cores that the process may use.
    verbose : int, default=0
        Show a progress bar while fitting.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,) or None
        The means. None if neither `with_mean` nor `with_std`.
    var_ : ndarray of shape (n_features,) or None
        The variances, with no correction for the estimated mean. None unless `with_std`.
    scale_ : ndarray of shape (n_features,) or None
        The standard deviations, but 1 for a constant column. None unless `with_std`.
    n_samples_seen_ : int, float or ndarray of shape (n_features,)
        The number of values of each column, or their weight. It is one number if all are equal.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.preprocessing import StandardScaler
    >>> StandardScaler().fit_transform([[1.7e9, 5], [1.7e9 + 2, 5]]).tolist()
    [[-1.0, 0.0], [1.0, 0.0]]
    """

    _rules: ClassVar = {
        **dict.fromkeys(("copy", "with_mean", "with_std"), params.BOOLEAN),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        **dict.fromkeys(("mean_", "var_", "scale_"), OrNone(PER_COLUMN)),
        "n_samples_seen_": Value(Real | np.ndarray),
        **TIME_STATE,
    }
    with_mean: bool
    with_std: bool
    mean_: Any
    var_: Any
    scale_: Any
    n_samples_seen_: Any

    def __init__(
        self,
        *,
        copy: bool = True,
        with_mean: bool = True,
        with_std: bool = True,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags

    def _verify(self) -> None:
        seen = np.asarray(self.n_samples_seen_)
        is_in_shape = seen.shape in ((), (self.n_features_in_,))
        self._require(is_in_shape and seen.dtype.kind in "iuf", "n_samples_seen_")

    def _check_sparse(self) -> None:
        if self.with_mean:
            raise ValueError(
                "Cannot center sparse matrices, which would make them dense. Pass with_mean=False."
            )

    def _learned(self, name: str) -> Floats:
        if (value := getattr(self, name)) is None:
            raise ValueError(f"StandardScaler was fitted with settings that leave out {name}.")
        return np.asarray(value, np.float64)

    def _forward(self) -> Rescaling:
        return Rescaling(
            origin=self._learned("mean_") if self.with_mean else 0.0,
            divisor=self._learned("scale_") if self.with_std else 1.0,
        )

    def _backward(self) -> Rescaling:
        forward = self._forward()
        return Rescaling(factor=forward.divisor, offset=forward.origin)

    def _add_rows(self, X: Any, sample_weight: Any) -> None:
        is_first = "n_samples_seen_" not in vars(self)
        needs_mean = self.with_mean or self.with_std
        found = self._summarise(X, sample_weight)[0]
        is_counted = sample_weight is None
        if not is_first:
            is_counted &= np.asarray(self.n_samples_seen_).dtype.kind in "iu"
            mean = self._learned("mean_") if needs_mean else found.mean
            variance = self._learned("var_") if self.with_std else found.variance
            found = _pooled(self.n_samples_seen_, mean, variance, found)
        if needs_mean:
            needed = found.variance if self.with_std else found.mean
            self._refuse_columns((found.weight > 0) & ~np.isfinite(needed), "too large")
        seen = found.weight.astype(np.int64) if is_counted else found.weight
        self.n_samples_seen_ = seen[0].item() if (seen == seen[0]).all() else seen
        self.mean_ = found.mean if needs_mean else None
        self.var_ = self.scale_ = None
        if self.with_std:
            has_spread = found.low < found.high
            is_tiny = has_spread & (np.maximum(-found.low, found.high) < TINY)
            self._refuse_columns(is_tiny & (found.variance < TINY**2), "too small to square")
            self.var_ = found.variance
            self.scale_ = divisors(np.sqrt(found.variance), np.abs(found.mean))

    @with_callbacks
    def _update(self, X: Any, y: Any, sample_weight: Any) -> Self:
        if not hasattr(self, "_skl_callbacks"):
            self._add_rows(X, sample_weight)
            return self
        task = self._init_callback_context()
        given = {"estimator": self, "X": X, "y": y, "metadata": {"sample_weight": sample_weight}}
        task.call_on_fit_task_begin(**given)
        self._add_rows(X, sample_weight)
        task.call_on_fit_task_end(**given, reconstruction_attributes={})
        return self

    @fits
    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the mean and the standard deviation of each column.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers, in which NaN is a missing value. Sparse rows need ``with_mean=False``.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A sample of weight w counts as w samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._update(X, y, sample_weight)

    @updates
    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add these rows to those that the statistics describe.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers, in which NaN is a missing value. Sparse rows need ``with_mean=False``.
        y : None, default=None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A sample of weight w counts as w samples.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._update(X, y, sample_weight)

    def transform(self, X: ArrayLike, copy: bool | None = None) -> Matrix:
        """Return ``(X - mean_) / scale_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Numbers, in which NaN is a missing value. Sparse rows need ``with_mean=False``.
        copy : bool, default=None
            If False, overwrite X where that is possible. None is the scaler's own `copy`.
        """
        return self._apply(X, copy)

    def inverse_transform(self, X: ArrayLike, copy: bool | None = None) -> Matrix:
        """Return ``X * scale_ + mean_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Scaled rows.
        copy : bool, default=None
            If False, overwrite X where that is possible. None is the scaler's own `copy`.
        """
        return self._apply(X, copy, is_inverse=True)


class MinMaxScaler(Scaler):
    """Map each column's range to a given one.

    The least value is subtracted first, so time stamps and float32 far from zero keep their digits.
    NaN is a missing value, which the fit leaves out and `transform` keeps.

    Parameters
    ----------
    feature_range : tuple of two floats, default=(0, 1)
        What the least and the greatest training value become. A constant column takes the first.
    copy : bool, default=True
        If False, overwrite an array of float32 or float64.
    clip : bool, default=False
        Keep the results for new rows within `feature_range`.
    n_jobs : int, default=None
        The number of threads. None takes all the cores that the process may use.
    verbose : int, default=0
        Show a progress bar while fitting.

    Attributes
    ----------
    scale_ : ndarray of shape (n_features,)
        The factors of the map ``X * scale_ + min_``.
    min_ : ndarray of shape (n_features,)
        The offsets of that map.
    data_min_, data_max_ : ndarray of shape (n_features,)
        Each column's least and greatest value.
    data_range_ : ndarray of shape (n_features,)
        The difference of those two.
    n_samples_seen_ : int
        The number of rows.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.preprocessing import MinMaxScaler
    >>> MinMaxScaler().fit_transform([[1.7e9], [1.7e9 + 1], [1.7e9 + 4]]).tolist()
    [[0.0], [0.25], [1.0]]
    """

    _rules: ClassVar = {
        "feature_range": params.Rule(
            "a tuple of two numbers",
            lambda v: isinstance(v, tuple) and np.shape(v) == (2,) and not isinstance(v[0], str),
        ),
        "copy": params.BOOLEAN,
        "clip": params.BOOLEAN,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        **dict.fromkeys(("scale_", "min_", "data_min_", "data_max_", "data_range_"), PER_COLUMN),
        "n_samples_seen_": Value(int),
        **TIME_STATE,
    }
    feature_range: tuple[float, float]
    clip: bool
    data_min_: Floats
    data_max_: Floats
    n_samples_seen_: int

    def __init__(
        self,
        feature_range: tuple[float, float] = (0, 1),
        *,
        copy: bool = True,
        clip: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _check_sparse(self) -> None:
        raise TypeError("MinMaxScaler takes no sparse data. Use MaxAbsScaler, or a dense array.")

    def _forward(self) -> Rescaling:
        """Return X · scale_ + min_, measured from `data_min_` where those two stem from it."""
        low, high = map(float, self.feature_range)
        scale, offset = np.asarray(self.scale_, np.float64), np.asarray(self.min_, np.float64)
        origin: Any = vars(self).get("data_min_", 0.0)
        if np.shape(origin) == scale.shape == offset.shape:
            is_fitted = offset == low - origin * scale
            origin, offset = np.where(is_fitted, origin, 0.0), np.where(is_fitted, low, offset)
        else:
            origin = 0.0
        rescaling = Rescaling(origin=origin, factor=scale, offset=offset)
        return rescaling._replace(low=low, high=high) if self.clip else rescaling

    def _backward(self) -> Rescaling:
        forward = self._forward()
        return Rescaling(origin=forward.offset, divisor=forward.factor, offset=forward.origin)

    def _add_rows(self, X: Any) -> Self:
        low, high = map(float, self.feature_range)
        if not low < high:
            raise ValueError(
                f"feature_range must go from a smaller number to a larger, not {low} to {high}."
            )
        is_first = "n_samples_seen_" not in vars(self)
        found, n_samples = self._summarise(X)
        least, greatest = np.where(found.weight > 0, (found.low, found.high), np.nan)
        if not is_first:
            least, greatest = np.fmin(least, self.data_min_), np.fmax(greatest, self.data_max_)
            n_samples += self.n_samples_seen_
        self.data_min_, self.data_max_, self.n_samples_seen_ = least, greatest, n_samples
        with np.errstate(over="ignore"):
            self.data_range_ = greatest - least
            self.scale_ = (high - low) / divisors(self.data_range_, np.maximum(-least, greatest))
        self._refuse_columns(np.isinf(self.data_range_), "too large")
        self._refuse_columns(np.isinf(self.scale_), "too small")
        self.min_ = low - least * self.scale_
        return self

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Find the least and the greatest value of each column.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense numbers, in which NaN is a missing value.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._add_rows(X)

    @updates
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Widen the columns' ranges to hold these rows too.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense numbers, in which NaN is a missing value.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return self._add_rows(X)
