"""The cascade-correlation network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Each
from fastml.linear_model import LogisticRegression
from fastml.neural_network._epochs import count_epochs
from fastml.neural_network._feedforward import NetworkClassifier
from fastml.neural_network._inputs import check_dense_finite
from fastml.neural_network._rules import COMMON_RULES, POSITIVE
from fastml_kernels.neural.activations import IDENTITY
from fastml_kernels.neural.cascade import append_unit, grow_cascade
from fastml_kernels.neural.inference import layer_outputs
from fastml_kernels.neural.scaling import fit_standardise, standardise
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream


class CascadeCorrelationClassifier(NetworkClassifier, Estimator):
    """Cascade correlation: a network that adds tanh units until it fits the training set.

    A pool of candidates reads the standardised features and all earlier units. The one that
    covaries most with the residuals is added, with frozen weights. Then the softmax layer is
    refitted.

    Parameters
    ----------
    max_hidden : int, default=30
        The maximum number of hidden units. On noisy data, choose it by cross-validation.
    n_candidates : int, default=16
        The number of candidates in the pool for each unit.
    candidate_max_iter : int, default=300
        The maximum number of Rprop iterations for a pool of candidates.
    alpha : float, default=0.01
        The output layer's L2 penalty, which is 1 / C of logistic regression.
    random_state : int, RandomState or None, default=None
        Seeds the candidates' initial weights.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
        What is subtracted from each feature: its mean, without outliers.
    scale_ : ndarray of shape (n_features,)
        What each is then divided by: its standard deviation, without outliers.
    hidden_coefs_ : list of ndarray
        Each unit's weights on the features and the earlier units.
    hidden_intercept_ : ndarray of shape (n_hidden_,)
        Each unit's intercept.
    output_coef_ : ndarray of shape (n_features + n_hidden_, n_outputs)
        The output layer's weights. Two classes have one output.
    output_intercept_ : ndarray of shape (n_outputs,)
        The output layer's intercepts.
    n_hidden_ : int
        The number of hidden units.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.neural_network import CascadeCorrelationClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> model = CascadeCorrelationClassifier(random_state=0).fit(X, y)
    >>> model.n_hidden_, model.predict(X).tolist()
    (1, [0, 1, 1, 0])
    """

    _rules: ClassVar = {
        "max_hidden": params.integer(0),
        **dict.fromkeys(("n_candidates", "candidate_max_iter"), params.integer(1)),
        "alpha": POSITIVE,
        **COMMON_RULES,
    }
    _state: ClassVar = {
        "classes_": CLASSES,
        **dict.fromkeys(("mean_", "scale_"), Array("f", ("columns",))),
        "hidden_coefs_": Each("hidden", Array("f", ("fan in",))),
        "hidden_intercept_": Array("f", ("hidden",)),
        "output_coef_": Array("f", ("inputs", "outputs")),
        "output_intercept_": Array("f", ("outputs",)),
    }
    _derived = ("n_hidden_",)
    max_hidden: int
    n_candidates: int
    candidate_max_iter: int
    alpha: float
    random_state: Any
    verbose: int
    hidden_coefs_: list[Floats]
    output_coef_: Floats
    output_intercept_: Floats

    def __init__(
        self,
        max_hidden: int = 30,
        *,
        n_candidates: int = 16,
        candidate_max_iter: int = 300,
        alpha: float = 0.01,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _derive(self) -> None:
        self.n_hidden_ = len(self.hidden_coefs_)

    def _verify(self) -> None:
        fan_ins = [*map(len, self.hidden_coefs_), len(self.output_coef_)]
        expected = [self.n_features_in_ + n_before for n_before in range(len(fan_ins))]
        self._require(fan_ins == expected, "hidden_coefs_")
        self._require(len(self.output_intercept_) == self._n_outputs > 0, "classes_")

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Add units until no sample is misclassified, or there are `max_hidden`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite numbers, in any units.
        y : array-like of shape (n_samples,)
            The labels.
        """
        rows = check_dense_finite(self, self._learn_columns(X))
        labels = self._encode_classes(y, len(rows), None).Y[:, 0]
        features, self.mean_, self.scale_ = fit_standardise(rows, rows.shape[1], float)

        def fit_output_layer(features: Floats) -> tuple[Any, Floats]:
            layer = LogisticRegression(C=1 / self.alpha, n_jobs=self.n_jobs)
            return layer, layer.fit(features, labels).predict_proba(features)

        max_hidden = int(self.max_hidden)
        n_candidates, max_iter = int(self.n_candidates), int(self.candidate_max_iter)
        random, stages = stream(params.draw_seed(self.random_state)), []
        with count_epochs(self, max_hidden + 1, "unit") as advance:
            for stage in grow_cascade(
                features, labels, fit_output_layer, n_candidates, max_iter, random, self.n_jobs
            ):
                stages.append(stage)
                advance(1)
                if len(stages) > max_hidden:
                    break
        units, layer = stages[-1]
        self.hidden_coefs_ = [unit[:-1] for unit in units]
        self.hidden_intercept_ = np.array([unit[-1] for unit in units])
        self.output_coef_, self.output_intercept_ = layer.coef_.T, layer.intercept_
        return self

    def _raw_outputs(self, X: ArrayLike) -> Floats:
        features = standardise(check_dense_finite(self, self._conform(X)), self.mean_, self.scale_)
        for coefs, intercept in zip(self.hidden_coefs_, self.hidden_intercept_, strict=True):
            features = append_unit(features, coefs, intercept, self.n_jobs)
        W, b = self.output_coef_, self.output_intercept_
        return layer_outputs(features, W, b, IDENTITY, float, self.n_jobs)
