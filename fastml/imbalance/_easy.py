"""EasyEnsemble (Liu, Wu and Zhou, 2009)."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from fastml._base import params
from fastml._base.docstrings import documented
from fastml._base.estimator import fits, keep_params
from fastml._shared.meta_estimators import MAX_SEED, Averaging, seeded_clone
from fastml.ensemble import AdaBoostClassifier
from fastml.imbalance._strategy import STRATEGY_DOC, STRATEGY_RULE, target_counts, undersample
from fastml_kernels.runtime.streams import stream
from fastml_kernels.tree.grower import check_size


@documented(strategy=STRATEGY_DOC)
class EasyEnsembleClassifier(Averaging):
    """The mean of classifiers that each learn from a different balanced under-sample.

    Its probabilities are those of balanced classes.

    Parameters
    ----------
    n_estimators : int, default=10
        The number of members.
    estimator : classifier, default=None
        The model that each member is a copy of. None is `AdaBoostClassifier`.
    {strategy}
    replacement : bool, default=False
        Whether a row may be drawn more than once.
    random_state : int or RandomState, default=None
        The seed of the samples and of the members.
    n_jobs : int, default=None
        The number of threads. None is all for fastml's estimators, and one for others.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted class labels.
    estimators_ : list of classifiers
        The fitted members. Their labels are indices into `classes_`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.imbalance import EasyEnsembleClassifier
    >>> X, y = [[x] for x in range(50)], ["common"] * 48 + ["rare"] * 2
    >>> EasyEnsembleClassifier(random_state=0).fit(X, y).predict([[3], [48]]).tolist()
    ['common', 'rare']
    """

    _rules: ClassVar = {
        **Averaging._rules,
        "sampling_strategy": STRATEGY_RULE,
        "replacement": params.BOOLEAN,
    }
    _default = AdaBoostClassifier
    sampling_strategy: Any
    replacement: bool

    def __init__(
        self,
        n_estimators: int = 10,
        estimator: Any = None,
        *,
        sampling_strategy: Any = "auto",
        replacement: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit each member to its own sample.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The samples, in any form that `estimator` takes.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_size(X)
        rows, labels = self._begin(X, y)
        seed = params.draw_seed(self.random_state)
        targets = target_counts(self.sampling_strategy, self.classes_, labels, oversample=False)

        def fit_member(index: int) -> Any:
            rng = stream(seed, index)
            kept = np.sort(undersample(labels, targets, self.replacement, rng))
            member = seeded_clone(self._template(), int(rng.integers(MAX_SEED)))
            return member.fit(_safe_indexing(rows, kept), labels[kept])

        self.estimators_ = self._fit_each(fit_member, range(self.n_estimators))
        return self
