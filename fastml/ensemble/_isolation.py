"""The isolation forest."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import keep_params, updates
from fastml._base.state import Array, Each, Maybe, Value
from fastml._shared.contamination import CONTAMINATION, offset_for
from fastml._warnings import warn
from fastml.ensemble._ensemble import Ensemble
from fastml.ensemble._tree_factory import new_member, seeded_copy, set_tree
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.outliers.isolation_forest import (
    RowSampler,
    anomaly_scores,
    grow_isolation_forest,
    row_sampler,
)
from fastml_kernels.outliers.isolation_tree import average_path_length, max_depth_for
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

# The paper's size of a tree's sample, and the opposite of its score for a row that is unremarkable.
AUTO_SAMPLES, AUTO_OFFSET = 256, -0.5


class IsolationForest(OutlierMixin, Ensemble):
    """Outlier detection by random splits, which isolate an unusual row sooner than a common one.

    Each tree splits a small sample at random features and thresholds. A row's *path length* h is
    the depth of its leaf, plus the mean depth c(n) that the leaf's n training rows would have gone
    on to reach. Its anomaly score is ``2 ** (-mean(h) / c(max_samples_))``, which is near 1 for an
    outlier and at most about 0.5 for an inlier. X may be sparse, and may have missing values.

    Parameters
    ----------
    n_estimators : int, default=100
        The number of trees.
    max_samples : "auto", int or float, default="auto"
        The number of rows that each tree draws, or a fraction of them. "auto" is 256, or all the
        rows if there are fewer.
    contamination : "auto" or float, default="auto"
        The fraction of the training rows that are to be outliers, in (0, 0.5]. With "auto", a row
        is an outlier if its anomaly score is above 0.5.
    max_features : int or float, default=1.0
        The number of features that each tree draws, or a fraction of them.
    bootstrap : bool, default=False
        Each tree draws its rows with replacement.
    n_jobs : int, default=None
        The number of threads. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the trees.
    verbose : int, default=0
        1 shows progress bars.
    warm_start : bool, default=False
        Keep the fitted trees, and add up to `n_estimators`.

    Attributes
    ----------
    estimator_ : DecisionTreeRegressor
        An unfitted tree with the members' parameters.
    estimators_ : list of DecisionTreeRegressor
        The trees. Each predicts the path length, from its own features.
    estimators_features_ : list of ndarray
        The columns of X that are each tree's features.
    estimators_samples_ : list of ndarray
        The indices of the rows that each tree drew. It has None for a tree that came from
        scikit-learn, or from before a warm start that drew in another way.
    max_samples_ : int
        The number of rows that each tree drew.
    offset_ : float
        `decision_function` is ``score_samples(X) - offset_``.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import IsolationForest
    >>> seconds = [[1.7e9 + i % 10] for i in range(50)] + [[1.7e9 + 60]]
    >>> model = IsolationForest(contamination=0.01, random_state=0).fit(seconds)
    >>> model.predict([[1.7e9 + 4], [1.7e9 + 55]])
    array([ 1, -1])
    """

    _rules: ClassVar = {
        **Ensemble._rules,
        "max_samples": params.one_of("auto") | params.integer(1) | params.fraction("(]"),
        "contamination": CONTAMINATION,
        "max_features": params.integer(1) | params.fraction("(]"),
        "bootstrap": params.BOOLEAN,
        "warm_start": params.BOOLEAN,
    }
    _state: ClassVar = {
        **Ensemble._state,
        "estimators_features_": Each("members", Array("i", ("own features",), into="columns")),
        "max_samples_": Value(int),
        "offset_": Value(float),
        "_expected_length": Value(float),  # the mean of the trees' c(max_samples_)
        # How the trees drew their rows, but for the first `_n_unknown_samples` of them.
        "_n_unknown_samples": Value(int),
        "_n_rows": Value(int, "rows"),
        "_with_replacement": Value(bool),
        "_sample_weight": Maybe(Array("f", ("rows",))),
    }
    _class_ends = np.empty(0, int)
    n_outputs_ = 1
    # scikit-learn's class has these from its base, which is bagging's.
    estimator, bootstrap_features, oob_score = None, False, False

    max_samples: float | str
    contamination: float | str
    max_features: float
    bootstrap: bool
    warm_start: bool
    estimators_features_: list[Ints]
    max_samples_: int
    _n_rows: int
    _with_replacement: bool

    def __init__(
        self,
        *,
        n_estimators: int = 100,
        max_samples: float | str = "auto",
        contamination: float | str = "auto",
        max_features: float = 1.0,
        bootstrap: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
    ) -> None:
        keep_params(locals())

    def _template(self) -> DecisionTreeRegressor:
        max_depth = max_depth_for(getattr(self, "max_samples_", AUTO_SAMPLES))
        return DecisionTreeRegressor(
            splitter="random", max_depth=max_depth, max_features=1, categorical_features=None
        )

    def _member_columns(self) -> list[Ints] | None:
        has_all = all(len(own) == self.n_features_in_ for own in self.estimators_features_)
        return None if has_all else self.estimators_features_

    def _rows(self, X: Any) -> Matrix:
        return self._conform(X)  # unlike other forests, this takes infinity

    def _verify(self) -> None:
        self._require(self._is_fused, "estimators_")
        super()._verify()

    def _n_draws(self, n_samples: int, sample_weight: Floats | None) -> int:
        """Return the number of rows that a tree draws."""
        n_available = n_samples
        if sample_weight is not None and not self.bootstrap:
            n_available = int(np.count_nonzero(sample_weight))
        if isinstance(self.max_samples, str):
            return min(AUTO_SAMPLES, n_available)
        if not isinstance(self.max_samples, Integral):
            return min(max(1, int(self.max_samples * n_samples)), n_available)
        if self.max_samples > n_available:
            warn(
                f"max_samples={self.max_samples} is more than the {n_available} rows that can be "
                "drawn, so max_samples will be set to n_samples for estimation."
            )
        return min(int(self.max_samples), n_available)

    def _n_drawn_features(self) -> int:
        if not isinstance(self.max_features, Integral):
            return max(1, int(self.max_features * self.n_features_in_))
        if self.max_features > self.n_features_in_:
            raise ValueError(
                f"max_features must be <= n_features, but it is {self.max_features}, "
                f"and X has {self.n_features_in_} feature(s)."
            )
        return int(self.max_features)

    def _sampler(self) -> RowSampler:
        weights = getattr(self, "_sample_weight", None)
        return row_sampler(self._n_rows, self.max_samples_, self._with_replacement, weights)

    def _plan_sampling(self, n_samples: int, sample_weight: Floats | None) -> None:
        """Set how the new trees draw their rows."""
        n_draws = self._n_draws(n_samples, sample_weight)
        if sample_weight is not None and not np.ptp(sample_weight):
            sample_weight = None
        earlier_weight = self.__dict__.pop("_sample_weight", None)
        plan = n_samples, n_draws, bool(self.bootstrap)
        if not (
            self.estimators_
            and plan == (self._n_rows, self.max_samples_, self._with_replacement)
            and np.array_equal(sample_weight, earlier_weight)  # type: ignore[arg-type]
        ):
            self._n_unknown_samples = len(self.estimators_)
        self._n_rows, self.max_samples_, self._with_replacement = plan
        if sample_weight is not None:
            self._sample_weight = sample_weight.copy()

    def _add_trees(self, X: Matrix, seeds: list[int]) -> None:
        n_features = self._n_drawn_features()
        with progress(type(self).__name__, len(seeds), self.verbose, "tree") as advance:
            grown = grow_isolation_forest(
                X, self._sampler(), n_features, seeds, self.n_jobs, advance
            )
        self.estimator_ = self._template()
        attributes = {**self.estimator_.get_params(), "n_outputs_": 1, "_chance_features": []}
        schema = self._schema._replace(n_features=n_features, names=None)
        prototype = new_member(DecisionTreeRegressor, attributes, schema)
        members = []
        for seed, (tree, _) in zip(seeds, grown, strict=True):
            member = seeded_copy(prototype, seed)
            member._features_with_missing = tree.features_with_missing
            member._too_fine_features = tree.too_fine_features
            members.append(set_tree(member, tree.tree))

        expected = float(average_path_length(self.max_samples_))
        if self.estimators_:  # they may have drawn another number of rows
            earlier_fraction = len(self) / (len(self) + len(members))
            expected += (self._expected_length - expected) * earlier_fraction
        self._expected_length: float = expected
        self.estimators_ = [*self.estimators_, *members]
        self.estimators_features_ = [*self.estimators_features_, *(own for _, own in grown)]

    @updates
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Grow the trees.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows. NaN is a missing value, and infinity the most extreme one.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Each tree draws rows in proportion to these.
        """
        if self.warm_start and self.__sklearn_is_fitted__():
            matrix = self._rows(X)
        else:
            self._forget()
            matrix = self._learn_columns(X)
            self.estimators_, self.estimators_features_, self._is_fused = [], [], True
        weights = check_sample_weight(sample_weight, matrix.shape[0])
        if self.n_estimators < len(self):
            raise ValueError(
                f"A warm start only adds trees, so n_estimators={self.n_estimators} must be larger "
                f"or equal to len(estimators_)={len(self)}."
            )
        if self.n_estimators == len(self):
            warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
        else:
            self._plan_sampling(matrix.shape[0], weights)
            self._add_trees(matrix, self._seeds()[len(self) :])
        self._set_offset(matrix)
        return self

    def _set_offset(self, X: Matrix) -> None:
        self.offset_ = AUTO_OFFSET
        if self.contamination != "auto":
            self._derive()
            self.offset_ = offset_for(self._scores(X), self.contamination)

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        super()._keep_first(size, X, y)
        self.estimators_features_ = self.estimators_features_[:size]
        self._set_offset(self._rows(X))

    @property
    def estimators_samples_(self) -> list[Ints | None]:
        """The indices of the rows that each tree drew."""
        check_is_fitted(self)
        sampler = self._sampler()
        return [
            None if t < self._n_unknown_samples else sampler.draw(stream(member.random_state))
            for t, member in enumerate(self)
        ]

    def _scores(self, X: Matrix) -> Floats:
        lengths = self._predictor().sums(X, n_jobs=self.n_jobs, verbose=self.verbose)[:, 0]
        scores = anomaly_scores(lengths, len(self) * self._expected_length, self.n_jobs)
        return np.negative(scores, out=scores)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return the opposite of each row's anomaly score. The lower it is, the more abnormal."""
        return self._scores(self._rows(X))

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return ``score_samples(X) - offset_``, which is negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Ints:
        """Return 1 for an inlier and -1 for an outlier."""
        return np.where(self.decision_function(X) < 0, -1, 1)
