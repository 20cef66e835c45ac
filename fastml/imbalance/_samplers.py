"""Samplers, with the `fit_resample` that imbalanced-learn's pipelines call."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import _safe_indexing

from fastml._base import params
from fastml._base.categories import items_of
from fastml._base.classes import encode_labels, require_two
from fastml._base.dask_input import in_memory
from fastml._base.docstrings import documented
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import unconverted
from fastml._base.state import Array, Value
from fastml.imbalance._strategy import STRATEGY_DOC, STRATEGY_RULE, target_counts, undersample
from fastml_kernels.imbalance import smote
from fastml_kernels.runtime.arrays import Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream


def _take_labels(y: Any, rows: Ints) -> Any:
    return _safe_indexing(y if hasattr(y, "shape") else np.asarray(y), rows)


def _reset_index(table: Any) -> Any:
    return table.reset_index(drop=True) if hasattr(table, "reset_index") else table


def _in_container_of(X: Any, rows: Matrix) -> Any:
    if sparse.issparse(X):
        return type(X)(rows)
    if not nw.dependencies.is_into_dataframe(X):
        return rows
    frame = nw.from_native(X, eager_only=True)
    columns = dict(zip(frame.columns, rows.T, strict=True))
    return nw.from_dict(columns, backend=frame.implementation).to_native()


class _Sampler(OneToOneFeatureMixin, Estimator):
    _rules: ClassVar = {"sampling_strategy": STRATEGY_RULE, "random_state": params.RANDOM_STATE}
    _state: ClassVar[dict[str, Any]] = {"_strategy": Value(list)}
    _derived = ("sampling_strategy_",)
    sampling_strategy: Any
    random_state: Any
    fit_resample: Callable[[Any, Any], tuple[Any, Any]]
    _strategy: list[Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _derive(self) -> None:
        self.sampling_strategy_ = dict(self._strategy)

    def _plan(self, y: Any, n_samples: int, *, oversample: bool) -> tuple[Ints, dict[int, int]]:
        """Return the encoded labels, and how many rows of each class to add or else to keep."""
        classes, labels = encode_labels(y, n_samples, type(self).__name__)
        require_two(classes)
        counts = target_counts(self.sampling_strategy, classes, labels, oversample=oversample)
        if oversample:
            class_count = np.bincount(labels)
            counts = {c: n - class_count[c] for c, n in counts.items()}
        counts = {c: int(n) for c, n in counts.items()}
        names = items_of(classes)
        self._strategy = [[names[c], n] for c, n in counts.items()]
        return labels, counts

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Resample, and keep only the fitted attributes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples: finite numbers for `SMOTE`, and any values for `RandomUnderSampler`.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        self.fit_resample(X, y)
        return self


@documented(strategy=STRATEGY_DOC)
class RandomUnderSampler(_Sampler):
    """Random under-sampling: keeps a random subset of the larger classes. X may hold anything.

    Parameters
    ----------
    {strategy}
    random_state : int or RandomState, default=None
        The seed of the draws.
    replacement : bool, default=False
        Whether a row may be drawn more than once.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of rows kept of each class that is resampled.
    sample_indices_ : ndarray of shape (n_kept,)
        The indices of the rows that were kept.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.imbalance import RandomUnderSampler
    >>> RandomUnderSampler().fit_resample([[1], [2], [3], [4]], list("aaab"))[1].tolist()
    ['a', 'b']
    """

    _rules: ClassVar = {**_Sampler._rules, "replacement": params.BOOLEAN}
    _state: ClassVar = {**_Sampler._state, "sample_indices_": Array("i", ("kept",))}
    replacement: bool

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
        replacement: bool = False,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    @fits
    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        """Return the kept rows and their labels, class by class.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples. They may hold text and missing values.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        X_resampled : array, frame or sparse matrix of shape (n_kept, n_features)
            The kept rows, in X's container.
        y_resampled : array or series of shape (n_kept,)
            Their labels, in y's container.
        """
        rows, schema = unconverted(in_memory(X))
        y = in_memory(y)
        self._adopt(schema)
        rng = stream(params.draw_seed(self.random_state))
        labels, targets = self._plan(y, rows.shape[0], oversample=False)
        self.sample_indices_ = kept = undersample(labels, targets, self.replacement, rng)
        return _safe_indexing(rows, kept), _take_labels(y, kept)


@documented(strategy=STRATEGY_DOC)
class SMOTE(_Sampler):
    """The synthetic minority over-sampling technique.

    It adds rows to the smaller classes, each between a row and one of its neighbours in the class.

    Parameters
    ----------
    {strategy}
    random_state : int or RandomState, default=None
        The seed of the draws.
    k_neighbors : int, default=5
        The number of nearest neighbours among which a row's partner is drawn. A class that gets new
        rows must have more samples than this.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    sampling_strategy_ : dict
        The number of rows added to each class.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.imbalance import SMOTE
    >>> X, y = SMOTE(k_neighbors=1).fit_resample([[1], [2], [3], [8], [9]], list("aaabb"))
    >>> y.tolist(), bool(8 <= X[5, 0] <= 9)
    (['a', 'a', 'a', 'b', 'b', 'b'], True)
    """

    _rules: ClassVar = {
        **_Sampler._rules,
        "k_neighbors": params.integer(1),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    k_neighbors: int
    verbose: int

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
        k_neighbors: int = 5,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit_resample(self, X: Any, y: ArrayLike) -> tuple[Any, Any]:
        """Return X followed by the synthetic rows, and their labels.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples, which must be finite numbers.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        X_resampled : array, frame or sparse matrix of shape (n_resampled, n_features)
            The old rows and then the new ones, as floats in X's container.
        y_resampled : array or series of shape (n_resampled,)
            Their labels, in y's container.
        """
        X = in_memory(X)
        y = in_memory(y)
        k = int(self.k_neighbors)
        rows = self._learn_columns(X, "from_dtype")
        if self._schema.categories:
            column = self._schema.column(min(self._schema.categories))
            raise ValueError(
                f"In X, {column} holds text or categories, which SMOTE cannot interpolate."
            )
        self._checked(rows)
        labels, n_added = self._plan(y, rows.shape[0], oversample=True)
        requests = []
        for (c, n_new), (name, _) in zip(n_added.items(), self._strategy, strict=True):
            if n_new == 0:
                continue
            class_rows = np.flatnonzero(labels == c)
            if len(class_rows) <= k:
                raise ValueError(
                    f"Class {name!r} has {len(class_rows)} sample(s), but k_neighbors={k} needs "
                    f"{k + 1}."
                )
            requests.append((class_rows, n_new))
        rng = stream(params.draw_seed(self.random_state))
        with progress("SMOTE", len(requests), self.verbose, "class") as advance:
            resampled, source_rows = smote.oversample(rows, requests, k, rng, self.n_jobs, advance)
        return _in_container_of(X, resampled), _reset_index(_take_labels(y, source_rows))
