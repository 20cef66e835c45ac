"""Adaptive resonance theory."""

import warnings
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.estimator import Estimator, fits, keep_params, updates
from fastml._base.state import Array, Value
from fastml.neural_network._epochs import epochs_of
from fastml.neural_network._inputs import check_unit_range, dense_rows
from fastml.neural_network._rules import POSITIVE
from fastml_kernels.neural.resonance import Vigilance, passes, recognise
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


class ART(ClusterMixin, Estimator):
    """Fuzzy ART: each class is a box, which grows to take in a row if it stays small enough.

    A row that no class can take starts a new one. X must lie in [0, 1], and may be binary. The
    classes depend on the order of the rows.

    Parameters
    ----------
    vigilance : float, default=0.75
        The mean side of a box is at most 1 − vigilance.
    learning_rate : float, default=1.0
        The share of the way to a row that a box grows.
    choice : float, default=0.001
        The α of the choice |I ∧ w| / (α + |w|). It favours small boxes.
    max_iter : int, default=100
        The most passes.
    tol : float, default=1e-4
        The fit stops after a pass that adds no class and moves no side further.
    n_jobs : int, default=None
        Threads that predict. None is all that the process may use.
    verbose : int, default=0
        Shows a progress bar.

    Attributes
    ----------
    templates_ : ndarray of shape (n_clusters, 2 * n_features)
        Each box's lower corner, and one minus its upper corner.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        Of the last call's rows.
    n_clusters_, n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.neural_network import ART
    >>> model = ART(0.8).fit([[0.0], [0.1], [0.9], [1.0]])
    >>> model.labels_.tolist(), model.predict([[0.5]]).tolist()
    ([0, 0, 1, 1], [-1])
    """

    _rules: ClassVar = {
        "vigilance": params.real(0, 1, "[]"),
        "learning_rate": params.real(0, 1, "(]"),
        "choice": POSITIVE,
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "templates_": Array("f", ("clusters", "codes")),
        "labels_": Array("i", ("rows",)),
        "n_iter_": Value(int),
        "_vigilance": Value(float),
        "_choice": Value(float),
    }
    _derived = ("n_clusters_", "cluster_centers_")
    vigilance: float
    learning_rate: float
    choice: float
    max_iter: int
    tol: float
    verbose: int
    templates_: Floats

    def __init__(
        self,
        vigilance: float = 0.75,
        *,
        learning_rate: float = 1.0,
        choice: float = 0.001,
        max_iter: int = 100,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _verify(self) -> None:
        self._require(self.templates_.shape[1] == 2 * self.n_features_in_, "templates_")
        self._require(
            ((self.labels_ >= -1) & (self.labels_ < len(self.templates_))).all(), "labels_"
        )

    def _derive(self) -> None:
        lows, highs = np.split(self.templates_, 2, axis=1)
        self.n_clusters_, self.cluster_centers_ = len(lows), (lows + 1 - highs) / 2

    def _rows(self, X: Matrix) -> Floats:
        check_unit_range(self, dense_rows(self, X))
        return X

    def _learn(self, X: ArrayLike, max_iter: int) -> bool:
        """Return False if the passes ran out."""
        goes_on = "templates_" in vars(self)
        rows = self._rows(self._conform(X) if goes_on else self._learn_columns(X))
        first = self.templates_ if goes_on else np.empty((0, 2 * rows.shape[1]))
        self._vigilance, self._choice = float(self.vigilance), float(self.choice)
        how, ran_out = Vigilance(self._vigilance, self._choice, float(self.learning_rate)), False
        with epochs_of(self, max_iter, "pass") as epochs:
            for templates, is_stable in passes(rows, first, how, self.tol):
                self.templates_ = templates
                epochs(1)
                if ran_out := not is_stable and epochs.n_finished == max_iter:
                    break
        self.n_iter_ = epochs.n_finished
        self.labels_ = recognise(rows, self.templates_, how, self.n_jobs)
        return not ran_out

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Pass over the rows, in order, until the classes are stable."""
        if not self._learn(X, self.max_iter):
            message = f"The classes still changed in pass {self.max_iter}. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    @updates
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Pass once over more rows. The old classes keep their numbers."""
        self._learn(X, 1)
        return self

    def predict(self, X: ArrayLike) -> Ints:
        """Return each row's class, or −1 if it would start a new one."""
        rows = self._rows(self._conform(X))
        how = Vigilance(self._vigilance, self._choice, 0.0)
        return recognise(rows, self.templates_, how, self.n_jobs)
