"""An ensemble whose members differ in any of the textbook's four ways (Zhou, section 8.5.3)."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import ParameterSampler
from sklearn.utils import _safe_indexing

from fastml._base import params
from fastml._base.estimator import fits, keep_params
from fastml._base.state import Array, Each
from fastml._shared.meta_estimators import MAX_SEED, Averaging, seeded_clone, take_columns
from fastml.tree import DecisionTreeClassifier
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.grower import check_size

_COUNT_OR_FRACTION = params.integer(1) | params.fraction("(]")


def _with_every_class(rows: Ints, codes: Ints, n_classes: int, rng: np.random.Generator) -> Ints:
    """Return the rows in order, with one more of each class that they lack."""
    absent = np.flatnonzero(np.bincount(codes[rows], minlength=n_classes) == 0)
    added = [rng.choice(np.flatnonzero(codes == code)) for code in absent]
    return np.sort(np.hstack([rows, *added]))


def _flipped(codes: Ints, n_classes: int, probability: float, rng: np.random.Generator) -> Ints:
    """Return the labels, each of which becomes another class with this probability."""
    others = (codes + rng.integers(1, n_classes, len(codes))) % n_classes
    return np.where(rng.random(len(codes)) < probability, others, codes)


class PerturbedEnsembleClassifier(Averaging):
    """The mean of classifiers that each get their own rows, features, labels or parameters.

    Parameters
    ----------
    estimator : classifier, default=None
        The estimator that the members copy. None is `DecisionTreeClassifier`.
    n_estimators : int, default=10
        The number of members.
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. A member gets a row of every class in any case.
    max_samples : int or float, default=1.0
        The rows that each member draws: a count, or a fraction.
    max_features : int or float, default=1.0
        The features that each member draws: a count, or a fraction.
    flip_probability : float, default=0.0
        The probability that a label becomes one of the other classes.
    param_distributions : dict, default=None
        Maps the estimator's parameters to the lists or SciPy distributions that members draw from.
    random_state : int, RandomState or None, default=None
        Seeds all the draws, and the members.
    n_jobs : int, default=None
        The number of threads. None is all the cores for fastml's estimators, and one for others.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    estimators_ : list of classifiers
        The fitted members. They know the classes by their indices in ``classes_``.
    estimators_features_ : list of ndarray
        The indices of each member's features.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import PerturbedEnsembleClassifier
    >>> X, y = [[x] for x in range(40)], ["low"] * 20 + ["high"] * 20
    >>> model = PerturbedEnsembleClassifier(flip_probability=0.1, random_state=0)
    >>> model.fit(X, y).predict([[5], [35]]).tolist()
    ['low', 'high']
    """

    _rules: ClassVar = {
        **Averaging._rules,
        "bootstrap": params.BOOLEAN,
        **dict.fromkeys(("max_samples", "max_features"), _COUNT_OR_FRACTION),
        "flip_probability": params.real(0, 1),
        "param_distributions": params.instance(Mapping, "a dict") | params.NONE,
    }
    _state: ClassVar = {
        **Averaging._state,
        "estimators_features_": Each("members", Array("i", ("chosen",), "columns")),
    }
    _default = DecisionTreeClassifier
    bootstrap: bool
    flip_probability: float
    param_distributions: Any

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 10,
        *,
        bootstrap: bool = True,
        max_samples: float = 1.0,
        max_features: float = 1.0,
        flip_probability: float = 0.0,
        param_distributions: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _as_count(self, name: str, n_available: int) -> int:
        """Return the number that the parameter of this name stands for."""
        value = getattr(self, name)
        if value > n_available:
            raise ValueError(f"{name} is {value}, but there are only {n_available}.")
        return int(value) if isinstance(value, Integral) else max(1, int(value * n_available))

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each member to its own version of the task.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Whatever `estimator` takes.
        y : array-like of shape (n_samples,)
            The labels.
        """
        check_size(X)
        data, codes = self._begin(X, y)
        n_samples, n_features = data.shape
        n_classes = len(self.classes_)
        n_member_samples = self._as_count("max_samples", n_samples)
        n_member_features = self._as_count("max_features", n_features)
        seed = params.draw_seed(self.random_state)
        distributions = dict(self.param_distributions or {})

        def fit_member(t: int) -> tuple[Any, Ints]:
            rng = stream(seed, t)
            rows = rng.choice(n_samples, n_member_samples, replace=self.bootstrap)
            features = np.sort(rng.choice(n_features, n_member_features, replace=False))
            rows = _with_every_class(rows, codes, n_classes, rng)
            labels = _flipped(codes, n_classes, self.flip_probability, rng)
            member_seed = int(rng.integers(MAX_SEED))
            member = seeded_clone(self._template(), member_seed)
            (member_params,) = ParameterSampler(distributions, 1, random_state=member_seed)
            member_X = _safe_indexing(take_columns(data, features), rows)
            return member.set_params(**member_params).fit(member_X, labels[rows]), features

        fitted = self._fit_each(fit_member, range(self.n_estimators))
        self.estimators_ = [member for member, _ in fitted]
        self.estimators_features_ = [features for _, features in fitted]
        return self
