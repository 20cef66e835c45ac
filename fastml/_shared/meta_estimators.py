"""Helpers and base classes for meta-estimators, which fit copies of other estimators."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.utils import _safe_indexing, get_tags

from fastml._base import params
from fastml._base.checks import check_finite
from fastml._base.classes import CLASSES, encode_labels, require_two
from fastml._base.dask_input import in_memory
from fastml._base.estimator import Estimator
from fastml._base.schema import unconverted
from fastml._base.scoring import ScoredByAccuracy
from fastml._base.state import Child, Each, Value
from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import parallel_map, thread_count

BASE_ESTIMATOR = params.NONE | params.Rule(
    "an object implementing 'fit' and 'predict'",
    lambda value: hasattr(value, "fit") and hasattr(value, "predict"),
)
MAX_SEED = np.iinfo(np.int32).max
MEMBER_BYTES = 500  # no estimator takes less


def require_memory_for_members(n_members: int) -> None:
    """Refuse more members than memory can hold."""
    require_memory(MEMBER_BYTES * int(n_members), f"An ensemble of {n_members:,} members")


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy in which every `random_state` follows from the seed."""
    member = clone(estimator)
    names = sorted(name for name in member.get_params() if name.split("__")[-1] == "random_state")
    seeds = {name: (seed + 7919 * index) % MAX_SEED for index, name in enumerate(names)}
    return member.set_params(**seeds) if seeds else member


def take_columns(X: Any, columns: Ints) -> Any:
    """Return these columns of an array, a sparse matrix or a frame."""
    if np.array_equal(columns, np.arange(X.shape[1])):
        return X
    if hasattr(X, "columns") and len(set(columns)) < len(columns):
        X = np.asarray(X)  # a frame can't hold one name twice
    return _safe_indexing(X, columns, axis=1)


def threads_for(estimator: Any, n_jobs: int | None) -> int:
    """Return the threads for copies of an estimator.

    Other libraries' estimators may not be thread-safe, so they get one unless `n_jobs` is given.
    """
    is_ours = type(estimator).__module__.startswith("fastml.")
    return thread_count(n_jobs) if is_ours or n_jobs else 1


def fit_each(
    label: str, fit: Callable[[Any], Any], items: Sequence[Any], n_threads: int, verbose: int
) -> list[Any]:
    """Return `fit` of each item, under a progress bar."""
    with progress(label, len(items), verbose, "fit") as advance:

        def fit_and_advance(item: Any) -> Any:
            fitted = fit(item)
            advance(1)
            return fitted

        return parallel_map(fit_and_advance, items, n_threads)


def member_proba(
    member: Any, X: Any, n_classes: int, is_soft: bool = True, **predict_params: Any
) -> Floats:
    """Return the probabilities, or else the votes, of a member fitted on class indices."""
    require_memory(8 * X.shape[0] * int(n_classes), "A probability for each row and class")
    proba = np.zeros((X.shape[0], n_classes))
    if is_soft and hasattr(member, "predict_proba"):
        proba[:, np.asarray(member.classes_, int)] = member.predict_proba(X, **predict_params)
    else:
        proba[np.arange(len(proba)), np.asarray(member.predict(X, **predict_params), int)] = 1
    return proba


def mean_of(answer: Callable[[int], Floats], n_members: int, n_threads: int) -> Floats:
    """Return the mean of each member's answer, added in order."""
    return ordered_total(answer, range(n_members), n_threads) / n_members


class Wrapper(ScoredByAccuracy, MetaEstimatorMixin, Estimator):
    """A classifier made of copies of `estimator`, which get X as it was given."""

    _rules: ClassVar = {
        "estimator": BASE_ESTIMATOR,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {"classes_": CLASSES, "n_features_in_": Value(int, "columns")}
    _default: ClassVar[Callable[[], Any]]
    estimator: Any
    verbose: int
    classes_: np.ndarray

    def _template(self) -> Any:
        return type(self)._default() if self.estimator is None else self.estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        member_tags = get_tags(self._template()).input_tags
        tags.input_tags.sparse = member_tags.sparse
        tags.input_tags.allow_nan = member_tags.allow_nan
        return tags

    def _begin(self, X: Any, y: Any) -> tuple[Any, Ints]:
        """Learn the columns and the classes. Return the rows and the encoded labels."""
        rows, schema = unconverted(in_memory(X))
        self._adopt(schema)
        template = self._template()
        is_numeric = getattr(rows, "dtype", np.dtype(object)).kind == "f"
        if is_numeric and isinstance(template, Estimator):  # a member's sample may miss a fault
            whole = rows if isinstance(rows, np.ndarray) else rows.tocsr()
            check_finite(whole, schema, self.n_jobs, get_tags(template).input_tags.allow_nan)
        self.classes_, codes = encode_labels(y, rows.shape[0], type(self).__name__)
        require_two(self.classes_)
        return rows, codes

    def _rows(self, X: Any) -> Any:
        self._check_names(X := in_memory(X))
        return unconverted(X, self._schema, type(self).__name__)[0]

    def _fit_each(self, fit: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        n_threads = threads_for(self._template(), self.n_jobs)
        return fit_each(type(self).__name__, fit, items, n_threads, self.verbose)


class Averaging(Wrapper):
    """The mean of members that were fitted on class indices."""

    _rules: ClassVar = {
        **Wrapper._rules,
        "n_estimators": params.integer(1),
        "random_state": params.RANDOM_STATE,
    }
    _state: ClassVar = {**Wrapper._state, "estimators_": Each("members", Child())}
    n_estimators: int
    random_state: Any
    estimators_: list[Any]

    def _verify(self) -> None:
        self._require(self.estimators_, "estimators_")
        codes = (np.max(getattr(member, "classes_", 0)) for member in self.estimators_)
        self._require(max(codes) < len(self.classes_), "classes_")

    def _begin(self, X: Any, y: Any) -> tuple[Any, Ints]:
        require_memory_for_members(self.n_estimators)
        return super()._begin(X, y)

    def predict_proba(self, X: Any) -> Floats:
        """Return the members' mean probability of each class, as (n_samples, n_classes).

        A member that has no probabilities gives 1 to the class that it predicts.
        """
        rows = self._rows(X)
        n_members = len(self.estimators_)
        all_features = [np.arange(rows.shape[1])] * n_members
        features = getattr(self, "estimators_features_", all_features)

        def proba_of(index: int) -> Floats:
            member_rows = take_columns(rows, features[index])
            return member_proba(self.estimators_[index], member_rows, len(self.classes_))

        return mean_of(proba_of, n_members, threads_for(self.estimators_[0], self.n_jobs))

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's most probable class. Ties go to the first class."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]
