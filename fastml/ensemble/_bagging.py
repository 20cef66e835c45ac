"""Bagging, pasting and random subspaces, over any estimator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from fastml._base import params
from fastml._base.estimator import keep_params, updates
from fastml._base.state import Array, Each
from fastml._shared.meta_estimators import (
    BASE_ESTIMATOR,
    mean_of,
    member_proba,
    seeded_clone,
    take_columns,
)
from fastml._shared.tree_limits import resolve_max_features
from fastml._shared.tree_outputs import TreeClassifierMixin, TreeRegressorMixin
from fastml._warnings import warn
from fastml.ensemble._committee import VOTING, Committee
from fastml.ensemble._tree_factory import TreeFactory
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.criteria import Targets

# The weight that gives a second class to a sample of one, and is too small to change the fit.
NEGLIGIBLE_WEIGHT = 1e-9


def _fit_to_counts(
    member: Any, X: Any, y: Ints, counts: Floats, fit_params: dict[str, Any]
) -> None:
    """Fit a member. If it refuses a sample of one class, add a negligible row of another."""
    try:
        member.fit(X, y, sample_weight=counts, **fit_params)
    except ValueError:
        others = np.flatnonzero(y != y[counts.argmax()])
        if not is_classifier(member) or y.ndim > 1 or not len(others) or counts[others].any():
            raise
        counts = counts.copy()
        counts[others[0]] = NEGLIGIBLE_WEIGHT
        member.fit(X, y, sample_weight=counts, **fit_params)


class Bagging(Committee):
    """The base of the bagging classifier and regressor."""

    _rules: ClassVar = {
        **Committee._rules,
        "estimator": BASE_ESTIMATOR,
        "max_samples": params.NONE | params.integer(1) | params.fraction("(]"),
        "max_features": params.integer(1) | params.fraction("(]"),
        "bootstrap_features": params.BOOLEAN,
        "oob_score": params.BOOLEAN,
        "voting": VOTING,
    }
    _state: ClassVar = {
        **Committee._state,
        "estimators_features_": Each("members", Array("i", ("chosen",), "columns")),
    }
    _default: ClassVar[type]

    estimator: Any
    max_features: float
    bootstrap_features: bool
    estimators_features_: list[Ints]

    def _template(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def _member_columns(self) -> list[Ints]:
        return self.estimators_features_

    def _n_member_features(self) -> int:
        if self.max_features > self.n_features_in_:
            raise ValueError("max_features must be <= n_features")
        return resolve_max_features(self.max_features, self.n_features_in_)

    def _draw_features(self, seed: int) -> Ints:
        """Return the sorted features of the member with this seed."""
        size = self._n_member_features()
        rng = stream(seed, 1)
        return np.sort(rng.choice(self.n_features_in_, size, replace=self.bootstrap_features))

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes of metadata to the members' methods."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        for caller in ("predict", "predict_proba", "predict_log_proba"):
            mapping.add(caller=caller, callee=self._prediction_method())
        mapping.add(caller="decision_function", callee="decision_function")
        return MetadataRouter(owner=self).add(estimator=self._template(), method_mapping=mapping)

    def _votes_softly(self) -> bool:
        return getattr(self, "voting", None) == "soft"

    def _prediction_method(self) -> str:
        """Return the name of the members' method whose results are averaged."""
        if self._votes_softly() and hasattr(self._template(), "predict_proba"):
            return "predict_proba"
        return "predict"

    def _routed(self, caller: str, callee: str, metadata: dict[str, Any]) -> dict[str, Any]:
        """Return the metadata that goes from a method of the ensemble to one of its members."""
        if not metadata:
            return {}
        if not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.{caller} is only "
                "supported if enable_metadata_routing=True. "
                f"Extra parameters passed: {set(metadata)}"
            )
        return dict(process_routing(self, caller, **metadata).estimator[callee])

    def _tree_fitter(self, X: Any, targets: Targets, X_given: Any) -> Callable[[int], Any]:
        """Return the function that grows a CART member from its seed."""
        outputs = self._outputs()
        if len(targets.class_ends):
            outputs["classes_"] = np.arange(targets.n_values)
        class_weight = getattr(self.estimator_, "class_weight", None)
        class_factors = self._with_class_weights(class_weight, targets, np.ones(len(targets.y)))
        factory = TreeFactory(
            self.estimator_,
            (X, self._schema, targets),
            outputs=outputs,
            n_features=self._n_member_features(),
            is_randomised=self.bootstrap,
            n_jobs=self.n_jobs,
            X_given=X_given,
        )
        self._check_classes_fit(factory.grower)

        def grow(seed: int) -> Any:
            sample_weight = self._draw_counts(stream(seed)) * class_factors
            features = self._draw_features(seed)
            return factory.wrap(factory.grow(seed, sample_weight, features).tree, seed, features)

        return grow

    def _estimator_fitter(
        self, X: Any, targets: Targets, fit_params: dict[str, Any]
    ) -> Callable[[int], Any]:
        """Return the function that fits any other member from its seed, to the classes' codes."""
        y = targets.y if targets.y.shape[1] > 1 else targets.y[:, 0]
        if len(targets.class_ends):
            y = y.astype(int)
        takes_counts = has_fit_parameter(self.estimator_, "sample_weight")
        if get_config()["enable_metadata_routing"]:
            takes_counts = bool(self.get_metadata_routing().consumes("fit", ["sample_weight"]))

        def fit(seed: int) -> Any:
            member = seeded_clone(self.estimator_, seed)
            member_X = take_columns(X, self._draw_features(seed))
            if takes_counts:
                _fit_to_counts(member, member_X, y, self._draw_counts(stream(seed)), fit_params)
                return member
            rows = self._draw_rows(stream(seed))
            member_params = {
                name: _safe_indexing(value, rows) if np.shape(value)[:1] == (len(y),) else value
                for name, value in fit_params.items()
            }
            member.fit(_safe_indexing(member_X, rows), y[rows], **member_params)
            return member

        return fit

    @updates
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **fit_params: Any
    ) -> Self:
        """Fit each member to its own rows and features.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever the members take. The default trees take numbers, text, categories and missing
            values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The labels for a classifier, or numbers for a regressor. Only a regressor takes several
            outputs.
        sample_weight : array-like of shape (n_samples,), default=None
            Rows are drawn in proportion to their weights.
        **fit_params : dict
            Metadata for the members' `fit`. It needs scikit-learn's metadata routing.
        """
        fit_params = self._routed("fit", "fit", fit_params)
        if self.warm_start and self.oob_score:
            raise ValueError("Out of bag estimate only available if warm_start=False")
        seeds = self._new_seeds()
        rows, targets, row_weight = self._begin_fit(X, y, sample_weight)
        if row_weight is not None and not self.bootstrap:
            warn(
                f"When fitting {type(self).__name__} with sample_weight it is recommended to use "
                "bootstrap=True, got False."
            )
        self._plan_sampling(rows.shape[0], row_weight)
        if self._is_fused:
            fit_member = self._tree_fitter(rows, targets, X)
        else:
            fit_member = self._estimator_fitter(rows, targets, fit_params)
        self._add_members(self._fit_each(fit_member, seeds), seeds)
        new_features = [self._draw_features(seed) for seed in seeds]
        self.estimators_features_ = getattr(self, "estimators_features_", []) + new_features
        if self.oob_score:
            self._score_out_of_bag(rows, targets)
        return self

    def _keep_first(self, size: int, X: Any, y: Any) -> None:
        self.estimators_features_ = self.estimators_features_[:size]
        super()._keep_first(size, X, y)

    def _predict_member(self, t: int, X: Any, metadata: dict[str, Any]) -> Floats:
        """Return member t's values, through its public methods."""
        member = self.estimators_[t]
        X = take_columns(X, self.estimators_features_[t])
        if len(self._class_ends):
            return member_proba(member, X, self._class_ends[0], self._votes_softly(), **metadata)
        return np.asarray(member.predict(X, **metadata), float).reshape(X.shape[0], -1)

    def _member_values(self, t: int, X: Any, rows: Ints) -> Floats:
        if self._is_fused:
            return super()._member_values(t, X, rows)
        return self._predict_member(t, _safe_indexing(X, rows), {})

    def _mean_over_members(self, predict_member: Callable[[int], Floats]) -> Floats:
        return mean_of(predict_member, len(self.estimators_), self._n_threads())

    def _mean_values(self, X: Any, caller: str, metadata: dict[str, Any]) -> Floats:
        if metadata:
            metadata = self._routed(caller, self._prediction_method(), metadata)
        if not self.__sklearn_is_fitted__() or self._is_fused:
            return self._values(X)
        X = self._rows(X)
        return self._mean_over_members(lambda t: self._predict_member(t, X, metadata))


class BaggingClassifier(TreeClassifierMixin, Bagging):
    """The vote of classifiers that each learn from random rows and features.

    `DecisionTreeClassifier` members are grown from one encoding of X, and predict together. Any
    other estimator gets X as it was given, so it may be a pipeline on a frame.

    Parameters
    ----------
    estimator : estimator, default=None
        What the members copy. None is a `DecisionTreeClassifier` with its defaults.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        The rows that each member draws: a count, or a fraction of the total weight. None is as many
        as X has.
    max_features : int or float, default=1.0
        The features that each member draws: a count, or a fraction.
    bootstrap : bool, default=True
        Draw rows with replacement.
    bootstrap_features : bool, default=False
        Draw features with replacement.
    oob_score : bool, default=False
        Score each row by the members that did not draw it, by accuracy. It needs `bootstrap`, and
        no `warm_start`.
    warm_start : bool, default=False
        Keep the fitted members, and add up to `n_estimators`.
    n_jobs : int, default=None
        The number of threads. None is all for fastml's estimators, and one for others.
    random_state : int, RandomState or None, default=None
        Draws the rows and the features, and seeds the members.
    verbose : int, default=0
        1 shows progress bars.
    voting : {"soft", "hard"}, default="soft"
        Average the members' probabilities, or give each one vote. Members with no `predict_proba`
        vote hard.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted estimator that the members copy.
    estimators_ : list of estimators
        The fitted members. They know the classes by their indices in `classes_`.
    estimators_samples_ : list of ndarray
        The indices of the rows that each member drew.
    estimators_features_ : list of ndarray
        The indices of the features that each member drew.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        member drew.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With `oob_score`, each row's probabilities by the members that did not draw it, or else NaN.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_classes_ : int
        The number of classes.
    n_outputs_ : int
        The number of outputs in y, which is 1.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import BaggingClassifier
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> model = BaggingClassifier(KNeighborsClassifier(1), random_state=0)
    >>> model.fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[1], [8]]).tolist()
    ['a', 'b']
    """

    _state: ClassVar = {**TreeClassifierMixin._output_state, **Bagging._state}
    _default = DecisionTreeClassifier
    _allows_multioutput = False
    _allows_column_y = False

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        voting: str = "soft",
    ) -> None:
        keep_params(locals())

    def predict(self, X: ArrayLike, **params: Any) -> np.ndarray:
        """Return the most probable class. Ties go to the first class.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        **params : dict
            Metadata for the members. It needs scikit-learn's metadata routing.
        """
        return self._labels(self._mean_values(X, "predict", params))

    def predict_proba(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the members' mean probabilities, or each class's fraction of their votes.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        **params : dict
            Metadata for the members. It needs scikit-learn's metadata routing.
        """
        return self._mean_values(X, "predict_proba", params)

    def predict_log_proba(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        **params : dict
            Metadata for the members. It needs scikit-learn's metadata routing.
        """
        with np.errstate(divide="ignore"):
            return np.log(self._mean_values(X, "predict_log_proba", params))

    def _has_decision_function(self) -> bool:
        members = getattr(self, "estimators_", [self.estimator])
        return hasattr(members[0], "decision_function")

    @available_if(_has_decision_function)
    def decision_function(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the mean of the members' decision functions.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        **params : dict
            Metadata for the members. It needs scikit-learn's metadata routing.
        """
        X = self._rows(X)
        metadata = self._routed("decision_function", "decision_function", params)
        if any(len(getattr(m, "classes_", self.classes_)) < len(self.classes_) for m in self):
            raise ValueError("Some members drew no row of a class, so their outputs don't line up.")

        def decide(t: int) -> Floats:
            member_X = take_columns(X, self.estimators_features_[t])
            return self.estimators_[t].decision_function(member_X, **metadata)

        return self._mean_over_members(decide)


class BaggingRegressor(TreeRegressorMixin, Bagging):
    """The mean of regressors that each learn from random rows and features.

    `DecisionTreeRegressor` members are grown from one encoding of X, and predict together. Any
    other estimator gets X as it was given, so it may be a pipeline on a frame.

    Parameters
    ----------
    estimator : estimator, default=None
        What the members copy. None is a `DecisionTreeRegressor` with its defaults.
    n_estimators : int, default=10
        The number of members.
    max_samples : int or float, default=None
        The rows that each member draws: a count, or a fraction of the total weight. None is as many
        as X has.
    max_features : int or float, default=1.0
        The features that each member draws: a count, or a fraction.
    bootstrap : bool, default=True
        Draw rows with replacement.
    bootstrap_features : bool, default=False
        Draw features with replacement.
    oob_score : bool, default=False
        Score each row by the members that did not draw it, by R². It needs `bootstrap`, and no
        `warm_start`.
    warm_start : bool, default=False
        Keep the fitted members, and add up to `n_estimators`.
    n_jobs : int, default=None
        The number of threads. None is all for fastml's estimators, and one for others.
    random_state : int, RandomState or None, default=None
        Draws the rows and the features, and seeds the members.
    verbose : int, default=0
        1 shows progress bars.

    Attributes
    ----------
    estimator_ : estimator
        The unfitted estimator that the members copy.
    estimators_ : list of estimators
        The fitted members.
    estimators_samples_ : list of ndarray
        The indices of the rows that each member drew.
    estimators_features_ : list of ndarray
        The indices of the features that each member drew.
    oob_score_ : float
        With `oob_score`, the score of the out-of-bag predictions. It leaves out a row that every
        member drew.
    oob_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        With `oob_score`, each row's prediction by the members that did not draw it, or else NaN.
    n_outputs_ : int
        The number of outputs in y.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import BaggingRegressor
    >>> X = [[i] for i in range(40)]
    >>> BaggingRegressor(random_state=0).fit(X, [0] * 20 + [6] * 20).predict([[3], [33]])
    array([0., 6.])
    """

    _state: ClassVar = {**TreeRegressorMixin._output_state, **Bagging._state}
    _default = DecisionTreeRegressor
    _allows_column_y = False

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        max_samples: float | None = None,
        max_features: float = 1.0,
        bootstrap: bool = True,
        bootstrap_features: bool = False,
        oob_score: bool = False,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def predict(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the members' mean prediction.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        **params : dict
            Metadata for the members. It needs scikit-learn's metadata routing.
        """
        return self._labels(self._mean_values(X, "predict", params))
