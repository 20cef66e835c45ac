"""The cascade-correlation network."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Each
from fastml.linear_model import LogisticRegression
from fastml.neural_network._inputs import SCALING, dense_rows, scaling_of, standardised
from fastml.neural_network._layered import Labelling
from fastml.neural_network._training import POSITIVE, RUNNING, kept_on_ctrl_c
from fastml_kernels.neural.activations import IDENTITY
from fastml_kernels.neural.batches import layer_outputs
from fastml_kernels.neural.cascade import best_candidate, with_unit
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress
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
    candidate_iter : int, default=300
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
    hidden_weights_ : list of ndarray
        Each unit's weights on the columns and the earlier units, and then its intercept.
    coef_, intercept_ : ndarray of shape (n_features + n_hidden_, n_outputs) and (n_outputs,)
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
        **dict.fromkeys(("n_candidates", "candidate_iter"), params.integer(1)),
        "alpha": POSITIVE,
        **RUNNING,
    }
    _state: ClassVar = {
        "classes_": CLASSES,
        **dict.fromkeys(SCALING, Array("f", ("columns",))),
        "hidden_weights_": Each("hidden", Array("f", ("fan in",))),
        "coef_": Array("f", ("inputs", "outputs")),
        "intercept_": Array("f", ("outputs",)),
    }
    _derived = ("n_hidden_",)
    max_hidden: int
    n_candidates: int
    candidate_iter: int
    alpha: float
    random_state: Any
    verbose: int
    hidden_weights_: list[Floats]
    coef_: Floats
    intercept_: Floats

    def __init__(
        self,
        max_hidden: int = 30,
        *,
        n_candidates: int = 16,
        candidate_iter: int = 300,
        alpha: float = 0.01,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _derive(self) -> None:
        self.n_hidden_ = len(self.hidden_weights_)

    def _verify(self) -> None:
        sizes = [self.n_features_in_, *map(len, self.hidden_weights_)]
        self._require(sizes == list(range(sizes[0], len(self.coef_) + 1)), "hidden_weights_")
        self._require(len(self.intercept_) == self._n_outputs > 0, "classes_")

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Add units until no row is wrong, or there are `max_hidden`."""
        rows = dense_rows(self, self._learn_columns(X))
        labels = self._learn_classes(y, len(rows), None).Y[:, 0]
        units: list[Floats] = []
        self.mean_, self.scale_ = scaling_of(rows, rows.shape[1])
        table, random = standardised(self, rows), stream(params.draw_seed(self.random_state))
        line, pool = (
            LogisticRegression(C=1 / self.alpha, n_jobs=self.n_jobs),
            (self.n_candidates, self.candidate_iter),
        )
        with (
            kept_on_ctrl_c(lambda: "coef_" in vars(self)),
            progress("cascade", self.max_hidden + 1, self.verbose, "unit") as advance,
        ):
            while True:
                errors = line.fit(table, labels).predict_proba(table)
                self.__dict__.update(
                    hidden_weights_=list(units), coef_=line.coef_.T, intercept_=line.intercept_
                )
                advance(1)
                if len(units) == self.max_hidden or (errors.argmax(axis=1) == labels).all():
                    break
                errors[np.arange(len(labels)), labels] -= 1
                units.append(
                    best_candidate(table, errors[:, -self._n_outputs :], *pool, random, self.n_jobs)
                )
                table = with_unit(table, units[-1], self.n_jobs)
        return self

    def _sums(self, X: ArrayLike) -> Floats:
        table = standardised(self, dense_rows(self, self._conform(X)))
        for unit in self.hidden_weights_:
            table = with_unit(table, unit, self.n_jobs)
        return layer_outputs(table, self.coef_, self.intercept_, IDENTITY, float, self.n_jobs)
