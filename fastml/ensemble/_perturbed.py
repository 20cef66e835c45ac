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
from fastml._shared.meta_estimators import MOST_SEEDS, Averaging, seeded_clone, some_columns
from fastml.tree import DecisionTreeClassifier
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.grower import check_size

_AMOUNT = params.integer(1) | params.fraction("(]")


def _with_every_class(rows: Ints, codes: Ints, k: int, random: np.random.Generator) -> Ints:
    """Return the rows in order, with one more of each class that they lack."""
    absent = np.flatnonzero(np.bincount(codes[rows], minlength=k) == 0)
    return np.sort(np.hstack([rows, *(random.choice(np.flatnonzero(codes == c)) for c in absent)]))


def _flipped(codes: Ints, k: int, chance: float, random: np.random.Generator) -> Ints:
    """Return the labels, each of which has this chance of becoming another."""
    return (codes + random.integers(1, k, len(codes)) * (random.random(len(codes)) < chance)) % k


class PerturbedEnsembleClassifier(Averaging):
    """The mean of classifiers that each get their own rows, columns, labels or parameters.

    Parameters
    ----------
    estimator : classifier, default=None
        None is `DecisionTreeClassifier`.
    n_estimators : int, default=10
    bootstrap : bool, default=True
        Whether rows are drawn with replacement. A member gets a row of every class in any case.
    max_samples, max_features : int or float, default=1.0
        The rows and the columns that each member draws: a count, or a share.
    flip_probability : float, default=0.0
        The chance that a label becomes one of the other classes.
    param_distributions : dict, default=None
        Maps the estimator's parameters to the lists or SciPy distributions that members draw from.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads. None is all for fastml's estimators, and one for others.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    estimators_ : list of classifiers
        They know the classes by their places in `classes_`.
    estimators_features_ : list of ndarray
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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
        **dict.fromkeys(("max_samples", "max_features"), _AMOUNT),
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

    def _count(self, name: str, available: int) -> int:
        if (wanted := getattr(self, name)) > available:
            raise ValueError(f"{name} is {wanted}, but there are only {available}.")
        return int(wanted) if isinstance(wanted, Integral) else max(1, int(wanted * available))

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each member to its own version of the task."""
        check_size(X)
        rows, codes = self._begin(X, y)
        (n, d), k = rows.shape, len(self.classes_)
        n_rows, n_columns = self._count("max_samples", n), self._count("max_features", d)
        seed, choices = params.draw_seed(self.random_state), dict(self.param_distributions or {})

        def fit(number: int) -> tuple[Any, Ints]:
            random = stream(seed, number)
            drawn = random.choice(n, n_rows, self.bootstrap)
            columns = np.sort(random.choice(d, n_columns, False))
            drawn = _with_every_class(drawn, codes, k, random)
            labels = _flipped(codes, k, self.flip_probability, random)
            member = seeded_clone(self._template(), own := int(random.integers(MOST_SEEDS)))
            (settings,) = ParameterSampler(choices, 1, random_state=own)
            part = _safe_indexing(some_columns(rows, columns), drawn)
            return member.set_params(**settings).fit(part, labels[drawn]), columns

        fitted = self._fit_each(fit, range(self.n_estimators))
        self.estimators_ = [member for member, _ in fitted]
        self.estimators_features_ = [columns for _, columns in fitted]
        return self
