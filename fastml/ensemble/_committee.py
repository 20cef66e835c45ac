"""Ensembles whose members learn from random samples, apart, and are then averaged."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml import metrics
from fastml._base import params
from fastml._base.categories import items_of, key_of
from fastml._base.checks import check_sample_weight
from fastml._base.state import Array, Maybe, Value
from fastml._shared.meta_estimators import fit_each, threads_for
from fastml._shared.tree_capacity import check_classes_fit
from fastml.ensemble._ensemble import Ensemble
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import spans
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower

VOTING = params.one_of("soft", "hard")
# Out-of-bag values that are gathered at once.
VALUES_AT_ONCE = 2**22


class Committee(Ensemble):
    """Samples are not kept: each is drawn again from its member's seed."""

    _rules: ClassVar = {
        **Ensemble._rules,
        "bootstrap": params.BOOLEAN,
        "warm_start": params.BOOLEAN,
    }
    _state: ClassVar = {
        **Ensemble._state,
        "_member_seeds": Value(list),
        "_n_rows": Value(int, "rows"),
        "_n_draws": Value(int),
        "_replaces": Value(bool),
        "_chances": Maybe(Array("f", ("rows",))),
        "oob_score_": Maybe(Value(float)),
        "oob_prediction_": Maybe(Value(np.ndarray)),
        "oob_decision_function_": Maybe(Value(np.ndarray)),
    }

    bootstrap: bool
    warm_start: bool
    oob_score: Any
    max_samples: Any
    _member_seeds: list[int]
    _labels: Any

    def _begin(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Targets, Floats | None]:
        """Return the checked data. Only a warm start keeps the members."""
        if self.oob_score and not self.bootstrap:
            raise ValueError("Out of bag estimation only available if bootstrap=True")
        before = self._outputs() if self.warm_start and self.__sklearn_is_fitted__() else None
        if before:
            X, self.estimator_ = self._learn_more_rows(X), self._template()
            for name in ("oob_score_", "oob_prediction_", "oob_decision_function_", "_chances"):
                self.__dict__.pop(name, None)
        else:
            self._forget()
            X, self.estimators_, self._member_seeds = self._learn_rows(X), [], []
        default = "gini" if hasattr(self, "predict_proba") else "squared_error"
        targets = self._learn_targets(
            y, X.shape[0], self.estimator_.criterion if self._is_fused else default
        )
        if before and _listed(before) != _listed(self._outputs()):
            raise ValueError("A warm start needs the same classes and outputs in y as before.")
        if self.oob_score:
            n_bytes = 24 * X.shape[0] * targets.n_values
            require_memory(n_bytes, "An out-of-bag probability for each row and class")
        return X, targets, check_sample_weight(sample_weight, X.shape[0])

    def _plan_draws(self, n_rows: int, weights: Floats | None) -> None:
        """Rows are drawn in proportion to their weights. A share is of the weights' sum."""
        count: Any = n_rows if self.max_samples is None else self.max_samples
        if not isinstance(self.max_samples, Integral | None):
            count = max(1, int(count * (n_rows if weights is None else weights.sum())))
            if count < max(10, n_rows ** (1 / 3)):
                warnings.warn(
                    f"Using the fractional value max_samples={self.max_samples} results in a low "
                    f"number ({count}) of bootstrap samples. Pass a whole number instead.",
                    stacklevel=4,
                )
        available = n_rows if weights is None else np.count_nonzero(weights)
        if not self.bootstrap and count > available and self.max_samples is not None:
            raise ValueError(
                f"Effective max_samples={count} must be <= n_samples={available} to be able to "
                "sample without replacement."
            )
        require_memory(16 * float(count), f"Drawing max_samples={count:,} rows")
        self._n_rows, self._replaces = n_rows, bool(self.bootstrap)
        self._n_draws = int(count if self.bootstrap else min(count, available))
        if weights is not None and np.ptp(weights):
            self._chances = weights / weights.sum()

    def _check_classes_fit(self, grower: Grower) -> None:
        n_distinct = self._n_draws
        if self._replaces:
            n_distinct = int(-self._n_rows * math.expm1(-self._n_draws / self._n_rows))
        check_classes_fit(
            grower.encoded, grower.targets, grower.limits, n_distinct, int(self.n_estimators)
        )

    def _sample(self, seed: int) -> Ints:
        chances, n = vars(self).get("_chances"), self._n_rows
        if not self._replaces and self._n_draws == n:
            return np.arange(n, dtype=np.int32)
        random = stream(seed)
        if not self._replaces:
            return random.choice(n, self._n_draws, False, chances).astype(np.int32)
        if chances is None:
            return random.integers(n, size=self._n_draws, dtype=np.int32)
        edges = chances.cumsum()  # sorted draws find their rows several times sooner
        return (
            (edges / edges[-1])
            .searchsorted(np.sort(random.random(self._n_draws)), "right")
            .astype(np.int32)
        )

    def _counts(self, seed: int) -> Floats:
        return np.bincount(self._sample(seed), minlength=self._n_rows).astype(float)

    @property
    def estimators_samples_(self) -> list[Ints]:
        """The rows that each member drew."""
        check_is_fitted(self)
        return [self._sample(seed) for seed in self._member_seeds]

    def _n_threads(self) -> int:
        return threads_for(self.estimator_, self.n_jobs)

    def _add_members(self, make: Callable[[int], Any]) -> list[int]:
        """Fit the members that are lacking, and return their seeds."""
        n_kept = len(self.estimators_)
        if self.n_estimators < n_kept:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to "
                f"len(estimators_)={n_kept} when warm_start==True"
            )
        if not (seeds := self._seeds()[n_kept:]):
            message = "Warm-start fitting without increasing n_estimators does not fit new trees."
            warnings.warn(message, stacklevel=4)
        members = fit_each(type(self).__name__, make, seeds, self._n_threads(), self.verbose)
        self.estimators_ = self.estimators_ + members
        self._member_seeds = self._member_seeds[:n_kept] + seeds
        return seeds

    def _table(self) -> Floats | None:
        return self._votes() if vars(self).get("voting") == "hard" else None

    def _member_values(self, t: int, X: Any, rows: Any) -> Floats:
        return self._predictor().sums(X[rows], self._table(), slice(t, t + 1), self.n_jobs)

    def _values(self, X: Any) -> Floats:
        X = self._rows(X)
        predictor = self._predictor()
        n_bytes = 8 * X.shape[0] * predictor.values.shape[1]
        require_memory(n_bytes, "A probability for each row and class")
        sums = predictor.sums(X, self._table(), n_jobs=self.n_jobs, verbose=self.verbose)
        sums /= len(self.estimators_)
        return sums

    def _score_out_of_bag(self, X: Any, targets: Targets) -> None:
        """Predict each row by the members that did not draw it. Rows that all drew are NaN."""
        self._derive()
        sums, counts = np.zeros((self._n_rows, targets.n_values)), np.zeros(self._n_rows)
        for t, seed in enumerate(self._member_seeds):
            rows = np.flatnonzero(self._counts(seed) == 0)
            counts[rows] += 1
            for cut in spans(len(rows), VALUES_AT_ONCE / self.n_features_in_):
                sums[rows[cut]] += self._member_values(t, X, rows[cut])
        if not counts.all():
            message = "Some inputs do not have OOB scores, and are left out. Use more estimators."
            warnings.warn(message, stacklevel=4)
        values = sums / np.where(counts > 0, counts, np.nan)[:, None]
        truth, is_classes = targets.y[counts > 0], bool(len(targets.ends))
        if is_classes:
            parts = np.split(values, targets.ends[:-1], axis=1)
            stacked = np.zeros((len(values), max(part.shape[1] for part in parts), len(parts)))
            for o, part in enumerate(parts):
                stacked[:, : part.shape[1], o] = part
            self.oob_decision_function_ = stacked if len(parts) > 1 else values
            truth = self._labels(_indicators(truth, targets.n_values))
        else:
            self.oob_prediction_, truth = self._labels(values), self._labels(truth)
        scorer = (
            self.oob_score
            if callable(self.oob_score)
            else _accuracy
            if is_classes
            else metrics.r2_score
        )
        self.oob_score_ = (
            float(scorer(truth, self._labels(values[counts > 0]))) if len(truth) else np.nan
        )


def _listed(outputs: dict[str, Any]) -> Any:
    classes = outputs.get("classes_", [])
    each = classes if isinstance(classes, list) else [classes]
    return outputs["n_outputs_"], [list(map(key_of, items_of(own))) for own in each]


def _indicators(numbers: Floats, n_classes: int) -> Ints:
    table = np.zeros((len(numbers), n_classes), bool)
    np.put_along_axis(table, numbers.astype(int), True, axis=1)
    return table


def _accuracy(truth: np.ndarray, found: np.ndarray) -> Any:
    return (truth == found).reshape(len(truth), -1).all(axis=1).mean()
