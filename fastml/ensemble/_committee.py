"""The base of forests and bagging: members are fitted to random samples, and then averaged."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastml import metrics
from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml._base.checks import check_sample_weight
from fastml._base.sharing import kept_on_path
from fastml._base.state import Array, Maybe, Value
from fastml._shared.meta_estimators import fit_each, threads_for
from fastml._shared.tree_capacity import check_classes_fit
from fastml._shared.tree_outputs import OutputsMixin
from fastml._warnings import warn
from fastml.ensemble._ensemble import Ensemble
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.sampling import draw_counts

VOTING = params.one_of("soft", "hard")
# The values of X that are copied at once for out-of-bag predictions.
OUT_OF_BAG_BLOCK_VALUES = 2**22
OUT_OF_BAG_ATTRIBUTES = ("oob_score_", "oob_prediction_", "oob_decision_function_")
UNKNOWN_SAMPLES = "The members came from scikit-learn, so the rows that they drew are unknown."


@dataclass
class _RunningSums:
    """A table's sums over the first trees of a search's path."""

    n_trees: int = 0
    sums: Floats | None = None


class Committee(OutputsMixin, Ensemble):
    """Independent members. Their samples are not stored: each is drawn again from its seed."""

    _rules: ClassVar = {
        **Ensemble._rules,
        "bootstrap": params.BOOLEAN,
        "warm_start": params.BOOLEAN,
    }
    _state: ClassVar = {
        **Ensemble._state,
        "_member_seeds": Value(list),
        "_n_rows": Value(int, "rows"),
        "_n_draws": Value(int),  # for each member
        "_with_replacement": Value(bool),
        "_sampling_probabilities": Maybe(Array("f", ("rows",))),  # only if they differ
        "oob_score_": Maybe(Value(float)),
        "oob_prediction_": Maybe(Value(np.ndarray)),
        "oob_decision_function_": Maybe(Value(np.ndarray)),
    }
    _derived: ClassVar = (*Ensemble._derived, "_path")
    _path: object = None  # in a search, what the models have in common whose members start alike

    bootstrap: bool
    warm_start: bool
    oob_score: bool | Callable[[Any, Any], float]
    max_samples: float | None
    _member_seeds: list[Any]  # None for a member of scikit-learn, which draws in another way

    def _n_reused_members(self) -> int:
        """Return the number of fitted members that a fit keeps."""
        return len(self.estimators_) if self.warm_start and self.__sklearn_is_fitted__() else 0

    def _check_targets(self, y: Any, n_samples: int) -> Targets:
        if self._is_fused:
            criterion = self.estimator_.criterion
        else:
            criterion = "gini" if is_classifier(self) else "squared_error"
        return self._learn_targets(y, n_samples, criterion)

    def _begin_fit(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Targets, Floats | None]:
        """Return the checked data, and drop the fitted members unless this is a warm start."""
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True")
        earlier_outputs = None
        if self.warm_start and self.__sklearn_is_fitted__():
            if self.oob_score and None in self._member_seeds:
                raise ValueError(f"{UNKNOWN_SAMPLES} A warm start needs oob_score=False.")
            earlier_outputs = self._comparable_outputs()
            X = self._learn_more_rows(X)
            self.estimator_ = self._template()
            for name in (*OUT_OF_BAG_ATTRIBUTES, "_sampling_probabilities"):
                self.__dict__.pop(name, None)
        else:
            self._forget()
            X = self._learn_rows(X)
            self.estimators_ = []
            self._member_seeds = []
        targets = self._check_targets(y, X.shape[0])
        if earlier_outputs is not None and earlier_outputs != self._comparable_outputs():
            raise ValueError("A warm start needs the same classes and outputs in y as before.")
        if self.oob_score:
            n_bytes = 24 * X.shape[0] * targets.n_values
            require_memory(n_bytes, "An out-of-bag probability for each row and class")
        return X, targets, check_sample_weight(sample_weight, X.shape[0])

    def _comparable_outputs(self) -> tuple[int, list[list[Any]]]:
        """Return the number of outputs and their classes, in a form that `==` compares."""
        keys = [[key_of(label) for label in items_of(classes)] for classes in self._class_lists]
        return self.n_outputs_, keys

    def _plan_sampling(self, n_samples: int, sample_weight: Floats | None) -> None:
        """Set how members draw their rows, which is in proportion to the weights.

        A fractional `max_samples` is a fraction of the total weight.
        """
        if self.max_samples is None:
            n_draws = n_samples
        elif isinstance(self.max_samples, Integral):
            n_draws = int(self.max_samples)
        else:
            total_weight = n_samples if sample_weight is None else sample_weight.sum()
            n_draws = max(1, int(self.max_samples * total_weight))
            if n_draws < max(10, n_samples ** (1 / 3)):
                warn(
                    f"Using the fractional value max_samples={self.max_samples} results in a low "
                    f"number ({n_draws}) of bootstrap samples. Pass a whole number instead."
                )
        n_available = n_samples if sample_weight is None else int(np.count_nonzero(sample_weight))
        if not self.bootstrap and n_draws > n_available and self.max_samples is not None:
            raise ValueError(
                f"Effective max_samples={n_draws} must be <= n_samples={n_available} to be able to "
                "sample without replacement."
            )
        require_memory(16 * float(n_draws), f"Drawing max_samples={n_draws:,} rows")
        self._n_rows = n_samples
        self._with_replacement = bool(self.bootstrap)
        self._n_draws = n_draws if self.bootstrap else min(n_draws, n_available)
        if sample_weight is not None and np.ptp(sample_weight):
            self._sampling_probabilities = sample_weight / sample_weight.sum()

    def _check_classes_fit(self, grower: Grower) -> None:
        n_distinct = self._n_draws
        if self._with_replacement:  # the expected number of distinct rows in a bootstrap sample
            n_distinct = int(-self._n_rows * math.expm1(-self._n_draws / self._n_rows))
        check_classes_fit(
            grower.encoded, grower.targets, grower.limits, n_distinct, int(self.n_estimators)
        )

    def _draw_rows(self, rng: np.random.Generator) -> Ints:
        """Return the indices of the rows that a member draws from the new `stream` of its seed."""
        n_samples = self._n_rows
        if not self._with_replacement and self._n_draws == n_samples:
            return np.arange(n_samples, dtype=np.int32)
        probabilities = getattr(self, "_sampling_probabilities", None)
        if not self._with_replacement:
            rows = rng.choice(n_samples, self._n_draws, replace=False, p=probabilities)
            return rows.astype(np.int32)
        if probabilities is None:
            return rng.integers(n_samples, size=self._n_draws, dtype=np.int32)
        cumulative = probabilities.cumsum()
        # In order, they are found several times faster.
        uniforms = np.sort(rng.random(self._n_draws))
        return (cumulative / cumulative[-1]).searchsorted(uniforms, "right").astype(np.int32)

    def _draw_counts(self, rng: np.random.Generator) -> Floats:
        """Return how many times each row is among those of `_draw_rows`."""
        return draw_counts(self._draw_rows(rng), self._n_rows)

    @property
    def estimators_samples_(self) -> list[Ints]:
        """The indices of the rows that each member drew."""
        check_is_fitted(self)
        if None in self._member_seeds:
            raise AttributeError(f"{UNKNOWN_SAMPLES} The original model has estimators_samples_.")
        return [self._draw_rows(stream(seed)) for seed in self._member_seeds]

    def _n_threads(self) -> int:
        return threads_for(self.estimator_, self.n_jobs)

    def _new_seeds(self) -> list[int]:
        """Return the seeds of the members that a fit adds."""
        n_reused = self._n_reused_members()
        if self.n_estimators < n_reused:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={n_reused} when warm_start==True"
            )
        return self._seeds()[n_reused:]

    def _fit_each(self, fit: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return `fit` of each item, computed on the threads."""
        return fit_each(type(self).__name__, fit, items, self._n_threads(), self.verbose)

    def _add_members(self, members: list[Any], seeds: list[int]) -> None:
        """Append the members that were fitted from these seeds."""
        if not seeds:
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
        self._member_seeds = self._member_seeds[: len(self.estimators_)] + seeds
        self.estimators_ = self.estimators_ + members

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        super()._keep_first(size, X, y)
        self._member_seeds = self._member_seeds[:size]
        if self.oob_score:
            self._score_out_of_bag(self._rows(X), self._check_targets(y, self._n_rows))

    @classmethod
    def _parts_of_last(cls, candidates: Sequence[Self], X: Any, y: Any) -> Iterator[Self]:
        path = object()
        for model in super()._parts_of_last(candidates, X, y):
            model._path = path
            yield model

    def _leaf_values(self) -> Floats | None:
        """Return the votes of the leaves under hard voting. None stands for their own values."""
        return self._votes() if getattr(self, "voting", None) == "hard" else None

    def _member_values(self, t: int, X: Any, rows: Ints) -> Floats:
        """Return member t's values for some rows of X."""
        return self._predictor().sums(X[rows], self._leaf_values(), slice(t, t + 1), self.n_jobs)

    def _sums_on_path(self, X_given: Any, X: Any) -> Floats:
        """Return the sums of the trees' values, walking only those that a smaller model lacked."""
        settings = self._path, getattr(self, "voting", None)
        running = kept_on_path(X_given, "sums", settings, _RunningSums)
        if running.n_trees > len(self):
            running = _RunningSums()
        if running.sums is None or running.n_trees < len(self):
            trees = slice(running.n_trees, len(self))
            running.sums = self._predictor().sums(
                X, self._leaf_values(), trees, self.n_jobs, self.verbose, start=running.sums
            )
            running.n_trees = len(self)
        return running.sums

    def _values(self, X: Any) -> Floats:
        X_given, X = X, self._rows(X)
        predictor = self._predictor()
        n_bytes = 8 * X.shape[0] * predictor.values.shape[1]
        require_memory(n_bytes, "A probability for each row and class")
        if self._path is not None:
            return self._sums_on_path(X_given, X) / len(self)
        sums = predictor.sums(X, self._leaf_values(), n_jobs=self.n_jobs, verbose=self.verbose)
        sums /= len(self.estimators_)
        return sums

    def _out_of_bag_values(self, X: Any, n_values: int) -> tuple[Floats, Ints]:
        """Return each row's mean values by the members that did not draw it, and if there are any.

        The values of a row that every member drew are NaN.
        """
        self._derive()
        sums = np.zeros((self._n_rows, n_values))
        n_members = np.zeros(self._n_rows)
        for t, seed in enumerate(self._member_seeds):
            rows = np.flatnonzero(self._draw_counts(stream(seed)) == 0)
            n_members[rows] += 1
            for block in spans(len(rows), OUT_OF_BAG_BLOCK_VALUES / self.n_features_in_):
                sums[rows[block]] += self._member_values(t, X, rows[block])
        is_scored = n_members > 0
        return sums / np.where(is_scored, n_members, np.nan)[:, None], is_scored

    def _score_out_of_bag(self, X: Any, targets: Targets) -> None:
        """Set `oob_score_`, and the out-of-bag predictions or probabilities."""
        values, is_scored = self._out_of_bag_values(X, targets.n_values)
        if not is_scored.all():
            warn("Some inputs do not have OOB scores, and are left out. Use more estimators.")
        scorer: Callable[[Any, Any], Any]
        if len(targets.class_ends):
            self.oob_decision_function_ = _stacked_by_output(values, targets.class_ends)
            y_true = self._labels(_one_hot(targets.y[is_scored], targets.n_values))
            scorer = _subset_accuracy
        else:
            self.oob_prediction_ = self._labels(values)
            y_true = self._labels(targets.y[is_scored])
            scorer = metrics.r2_score
        if callable(self.oob_score):
            scorer = self.oob_score
        self.oob_score_ = np.nan
        if is_scored.any():
            self.oob_score_ = float(scorer(y_true, self._labels(values[is_scored])))


def _stacked_by_output(probabilities: Floats, class_ends: Ints) -> Floats:
    """Return several outputs' probabilities as (n_samples, max n_classes, n_outputs)."""
    outputs = np.split(probabilities, class_ends[:-1], axis=1)
    if len(outputs) == 1:
        return probabilities
    stacked = np.zeros((len(probabilities), max(p.shape[1] for p in outputs), len(outputs)))
    for k, output in enumerate(outputs):
        stacked[:, : output.shape[1], k] = output
    return stacked


def _one_hot(class_numbers: Floats, n_classes: int) -> Ints:
    indicators = np.zeros((len(class_numbers), n_classes), bool)
    np.put_along_axis(indicators, class_numbers.astype(int), True, axis=1)
    return indicators


def _subset_accuracy(y_true: np.ndarray, y_pred: np.ndarray) -> Any:
    """Return the fraction of the samples whose outputs are all right."""
    return (y_true == y_pred).reshape(len(y_true), -1).all(axis=1).mean()
