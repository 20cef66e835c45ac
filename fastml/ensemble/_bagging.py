"""Bagging, pasting and random subspaces, over any estimator."""

import warnings
from numbers import Integral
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
    seeded_clone,
    shares_of,
    some_columns,
)
from fastml._shared.tree_outputs import Classifies, Regresses
from fastml.ensemble._committee import VOTING, Committee
from fastml.ensemble._nursery import Nursery
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.criteria import Targets

TRACE = 1e-9


def _fit_to_counts(member: Any, X: Any, y: Ints, counts: Floats, extra: dict[str, Any]) -> None:
    """Fit a member. One that refuses a draw of a single class gets a trace of another class."""
    try:
        member.fit(X, y, sample_weight=counts, **extra)
    except ValueError:
        others = np.flatnonzero(y != y[counts.argmax()])
        if not is_classifier(member) or y.ndim > 1 or not len(others) or counts[others].any():
            raise
        counts = counts + TRACE * (np.arange(len(y)) == others[0])
        member.fit(X, y, sample_weight=counts, **extra)


class Bagging(Committee):
    """What the two kinds of bagging share."""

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
    max_features: Any
    bootstrap_features: bool
    estimators_features_: list[Ints]

    def _template(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def _member_columns(self) -> list[Ints]:
        return self.estimators_features_

    def _n_chosen(self) -> int:
        n, wanted = self.n_features_in_, self.max_features
        if wanted > n:
            raise ValueError("max_features must be <= n_features")
        return int(wanted) if isinstance(wanted, Integral) else max(1, int(wanted * n))

    def _chosen(self, seed: int) -> Ints:
        return np.sort(
            stream(seed, 1).choice(self.n_features_in_, self._n_chosen(), self.bootstrap_features)
        )

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routes of metadata to the members' methods."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        for caller in ("predict", "predict_proba", "predict_log_proba"):
            mapping.add(caller=caller, callee=self._method(self._template()))
        mapping.add(caller="decision_function", callee="decision_function")
        return MetadataRouter(owner=self).add(estimator=self._template(), method_mapping=mapping)

    def _method(self, member: Any) -> str:
        is_soft = vars(self).get("voting") == "soft" and hasattr(member, "predict_proba")
        return "predict_proba" if is_soft else "predict"

    def _routed(self, caller: str, callee: str, given: dict[str, Any]) -> dict[str, Any]:
        if given and not get_config()["enable_metadata_routing"]:
            raise ValueError(
                f"Passing extra keyword arguments to {type(self).__name__}.{caller} is only "
                f"supported if enable_metadata_routing=True. Extra parameters passed: {set(given)}"
            )
        return dict(process_routing(self, caller, **given).estimator[callee]) if given else {}

    def _fitter(self, X: Any, targets: Targets, extra: dict[str, Any]) -> Any:
        """Return the function that fits one member from its seed, to the classes' codes."""
        template, y = self.estimator_, targets.y if targets.y.shape[1] > 1 else targets.y[:, 0]
        y = y.astype(int) if len(targets.ends) else y
        if self._is_fused:
            outputs = self._outputs() | (
                {"classes_": np.arange(targets.n_values)} if len(targets.ends) else {}
            )
            class_weight = getattr(template, "class_weight", None)
            factors = self._with_class_weights(class_weight, targets, np.ones(len(y)))
            data = X, self._schema, targets
            nursery = Nursery(
                template, data, outputs, self._n_chosen(), self.bootstrap, self.n_jobs
            )
            self._check_classes_fit(nursery.grower)
            return lambda seed: nursery.grow(
                seed, self._counts(seed) * factors, self._chosen(seed)
            )[0]
        takes_counts = has_fit_parameter(template, "sample_weight")
        if get_config()["enable_metadata_routing"]:
            takes_counts = bool(self.get_metadata_routing().consumes("fit", ["sample_weight"]))

        def fit(seed: int) -> Any:
            member, part = seeded_clone(template, seed), some_columns(X, self._chosen(seed))
            if takes_counts:
                _fit_to_counts(member, part, y, self._counts(seed), extra)
                return member
            rows = self._sample(seed)
            own = {
                k: _safe_indexing(v, rows) if np.shape(v)[:1] == (len(y),) else v
                for k, v in extra.items()
            }
            member.fit(_safe_indexing(part, rows), y[rows], **own)
            return member

        return fit

    @updates
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **fit_params: Any
    ) -> Self:
        """Fit each member to its own rows and columns. Weights make rows likelier to be drawn."""
        extra = self._routed("fit", "fit", fit_params)
        if self.warm_start and self.oob_score:
            raise ValueError("Out of bag estimate only available if warm_start=False")
        X, targets, weights = self._begin(X, y, sample_weight)
        if weights is not None and not self.bootstrap:
            warnings.warn(
                f"When fitting {type(self).__name__} with sample_weight it is recommended to use "
                "bootstrap=True, got False.",
                stacklevel=3,
            )
        self._plan_draws(X.shape[0], weights)
        kept = vars(self).get("estimators_features_", [])
        seeds = self._add_members(self._fitter(X, targets, extra))
        self.estimators_features_ = kept + [self._chosen(seed) for seed in seeds]
        if self.oob_score:
            self._score_out_of_bag(X, targets)
        return self

    def _answer(self, t: int, X: Any, extra: dict[str, Any]) -> Floats:
        member, X = self.estimators_[t], some_columns(X, self.estimators_features_[t])
        if len(self._ends):
            return shares_of(member, X, self._ends[0], vars(self)["voting"] == "soft", **extra)
        return np.asarray(member.predict(X, **extra), float).reshape(X.shape[0], -1)

    def _member_values(self, t: int, X: Any, rows: Any) -> Floats:
        if self._is_fused:
            return super()._member_values(t, X, rows)
        return self._answer(t, _safe_indexing(X, rows), {})

    def _mean(self, answer: Any) -> Floats:
        return mean_of(answer, len(self.estimators_), self._n_threads())

    def _averaged(self, X: Any, caller: str, given: dict[str, Any]) -> Floats:
        extra = self._routed(caller, self._method(self._template()), given) if given else {}
        if not self.__sklearn_is_fitted__() or self._is_fused:
            return self._values(X)
        X = self._rows(X)
        return self._mean(lambda t: self._answer(t, X, extra))


class BaggingClassifier(Classifies, Bagging):
    """The vote of classifiers that each learn from random rows and columns.

    `DecisionTreeClassifier` members are grown from one encoding of X and walked together. Any other
    estimator gets X as it was given, so it may be a pipeline on a frame.

    Parameters
    ----------
    estimator : estimator, default=None
        What the members copy. None is `DecisionTreeClassifier`.
    n_estimators : int, default=10
        The number of members.
    max_samples : int, float or None, default=None
        The rows that each draws: a count, or a share of their weight. None is as many as X has.
    max_features : int or float, default=1.0
        The columns that each draws.
    bootstrap, bootstrap_features : bool, default=True and False
        Draw rows, and columns, with replacement.
    oob_score, warm_start, voting, random_state, verbose
        As in `RandomForestClassifier`. Members with no `predict_proba` vote hard.
    n_jobs : int, default=None
        The number of threads. None is all for fastml's estimators, and one for others.

    Attributes
    ----------
    estimators_features_ : list of ndarray
        Each member's columns. Members know the classes by their places in `classes_`.
    estimator_, estimators_, estimators_samples_, oob_score_, oob_decision_function_
        As in `RandomForestClassifier`.
    classes_, n_classes_, n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import BaggingClassifier
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> model = BaggingClassifier(KNeighborsClassifier(1), random_state=0)
    >>> model.fit([[0], [1], [2], [7], [8], [9]], list("aaabbb")).predict([[1], [8]]).tolist()
    ['a', 'b']
    """

    _state: ClassVar = {**Classifies._output_state, **Bagging._state}
    _default = DecisionTreeClassifier
    _takes_outputs = _takes_column = False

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
        """Return the most probable class, the first of equals."""
        return self._labels(self._averaged(X, "predict", params))

    def predict_proba(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the members' mean probabilities, or each class's share of their votes."""
        return self._averaged(X, "predict_proba", params)

    def predict_log_proba(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self._averaged(X, "predict_log_proba", params))

    @available_if(
        lambda self: hasattr(
            vars(self).get("estimators_", [self.estimator])[0], "decision_function"
        )
    )
    def decision_function(self, X: ArrayLike, **params: Any) -> Floats:
        """Return the mean of the members' decision functions."""
        X, extra = self._rows(X), self._routed("decision_function", "decision_function", params)
        if any(len(getattr(m, "classes_", self.classes_)) < len(self.classes_) for m in self):
            raise ValueError("Some members drew no row of a class, so their outputs don't line up.")
        columns = self.estimators_features_
        return self._mean(lambda t: self[t].decision_function(some_columns(X, columns[t]), **extra))


class BaggingRegressor(Regresses, Bagging):
    """The mean of regressors that each learn from random rows and columns.

    Parameters
    ----------
    estimator : estimator, default=None
        What the members copy. None is `DecisionTreeRegressor`.
    n_estimators, max_samples, max_features, bootstrap, bootstrap_features, oob_score
        As in `BaggingClassifier`.
    warm_start, n_jobs, random_state, verbose
        As in `BaggingClassifier`.

    Attributes
    ----------
    estimators_features_
        As in `BaggingClassifier`.
    estimator_, estimators_, estimators_samples_, oob_score_, oob_prediction_
        As in `RandomForestRegressor`.
    n_outputs_, n_features_in_, feature_names_in_
        As in `RandomForestRegressor`.

    Examples
    --------
    >>> from fastml.ensemble import BaggingRegressor
    >>> X = [[i] for i in range(40)]
    >>> BaggingRegressor(random_state=0).fit(X, [0] * 20 + [6] * 20).predict([[3], [33]])
    array([0., 6.])
    """

    _state: ClassVar = {**Regresses._output_state, **Bagging._state}
    _default = DecisionTreeRegressor
    _takes_column = False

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
        """Return the members' mean prediction."""
        return self._labels(self._averaged(X, "predict", params))
