"""The cascade-correlation network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Each
from fastml.linear_model import LogisticRegression
from fastml.neural_network._epochs import epochs_of
from fastml.neural_network._inputs import dense_rows
from fastml.neural_network._layered import Labelling
from fastml.neural_network._rules import POSITIVE, RUNNING
from fastml_kernels.neural.activations import IDENTITY
from fastml_kernels.neural.batches import layer_outputs
from fastml_kernels.neural.cascade import growth, with_unit
from fastml_kernels.neural.scaling import standardised, training_inputs
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.streams import stream


class CascadeCorrelationClassifier(Labelling, Estimator):
    """A network that grows one tanh unit at a time, until every training row is right.

    A pool of candidates reads the standardised columns and all earlier units. The one that covaries
    most with the errors joins, and its weights are frozen. Then the softmax layer is fitted anew.

    Parameters
    ----------
    max_hidden : int, default=30
        The most units. On noisy rows, choose it by cross-validation.
    n_candidates : int, default=16
    candidate_max_iter : int, default=300
        The most steps of a pool.
    alpha : float, default=0.01
        The output layer's penalty, which is 1 / C of `LogisticRegression`.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    mean_, scale_ : ndarray of shape (n_features,)
    hidden_coefs_ : list of ndarray
        Each unit's weights on the columns and the earlier units.
    hidden_intercept_ : ndarray of shape (n_hidden_,)
    output_coef_ : ndarray of shape (n_features + n_hidden_, n_outputs)
    output_intercept_ : ndarray of shape (n_outputs,)
    n_hidden_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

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
        **RUNNING,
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
        """Add units until no row is wrong, or there are `max_hidden`."""
        rows = dense_rows(self, self._learn_columns(X))
        labels = self._learn_classes(y, len(rows), None).Y[:, 0]
        table, self.mean_, self.scale_ = training_inputs(rows, rows.shape[1], float)

        def fit_outputs(table: Floats) -> tuple[Any, Floats]:
            layer = LogisticRegression(C=1 / self.alpha, n_jobs=self.n_jobs)
            return layer, layer.fit(table, labels).predict_proba(table)

        most = int(self.max_hidden)
        pool = int(self.n_candidates), int(self.candidate_max_iter)
        random, stages = stream(params.draw_seed(self.random_state)), []
        with epochs_of(self, most + 1, "unit") as advance:
            for stage in growth(table, labels, fit_outputs, pool, random, self.n_jobs):
                stages.append(stage)
                advance(1)
                if len(stages) > most:
                    break
        units, layer = stages[-1]
        self.hidden_coefs_ = [unit[:-1] for unit in units]
        self.hidden_intercept_ = np.array([unit[-1] for unit in units])
        self.output_coef_, self.output_intercept_ = layer.coef_.T, layer.intercept_
        return self

    def _sums(self, X: ArrayLike) -> Floats:
        table = standardised(dense_rows(self, self._conform(X)), self.mean_, self.scale_)
        for coefs, intercept in zip(self.hidden_coefs_, self.hidden_intercept_, strict=True):
            table = with_unit(table, coefs, intercept, self.n_jobs)
        layer = self.output_coef_, self.output_intercept_
        return layer_outputs(table, *layer, IDENTITY, float, self.n_jobs)
