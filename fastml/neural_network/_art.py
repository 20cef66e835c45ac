"""Adaptive resonance theory."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.estimator import Estimator, fits, keep_params, updates
from fastml._base.state import Array, Value
from fastml._warnings import warn
from fastml.neural_network._epochs import count_epochs
from fastml.neural_network._inputs import check_dense_finite, check_unit_range
from fastml.neural_network._rules import POSITIVE
from fastml_kernels.neural.art import ArtSettings, predict_categories, train_until_stable
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix


class ART(ClusterMixin, Estimator):
    """Fuzzy adaptive resonance theory (ART): online clustering into boxes.

    A cluster, or category, grows to take in a sample if it then still passes the vigilance test.
    A sample that no cluster can take starts a new one. X must lie in [0, 1], and may be binary.
    The clusters depend on the order of the samples.

    Parameters
    ----------
    vigilance : float, default=0.75
        The mean side of a box is at most 1 − vigilance.
    learning_rate : float, default=1.0
        The fraction of the way to a sample that a box grows. 1 is fast learning.
    choice : float, default=0.001
        The α of the choice function ``|I ∧ w| / (α + |w|)``. It favours small boxes.
    max_iter : int, default=100
        The maximum number of epochs.
    tol : float, default=1e-4
        The fit stops after an epoch that adds no cluster and moves no side further than this.
    n_jobs : int, default=None
        The number of threads for prediction. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    templates_ : ndarray of shape (n_clusters, 2 * n_features)
        Each box's lower corner, and one minus its upper corner.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centre of each box.
    labels_ : ndarray of shape (n_samples,)
        The clusters of the last call's samples.
    n_clusters_ : int
        The number of clusters.
    n_iter_ : int
        The number of epochs in the last call.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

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

    def _check_X(self, X: Matrix) -> Floats:
        check_unit_range(self, check_dense_finite(self, X))
        return X

    def _fit(self, X: ArrayLike, max_iter: int) -> bool:
        """Return False if the clusters still changed in epoch `max_iter`."""
        is_resumed = hasattr(self, "templates_")
        rows = self._check_X(self._conform(X) if is_resumed else self._learn_columns(X))
        initial = self.templates_ if is_resumed else np.empty((0, 2 * rows.shape[1]))
        self._vigilance, self._choice = float(self.vigilance), float(self.choice)
        settings = ArtSettings(self._vigilance, self._choice, float(self.learning_rate))
        reached_max_iter = False
        with count_epochs(self, max_iter) as epochs:
            for templates, is_stable in train_until_stable(rows, initial, settings, self.tol):
                self.templates_ = templates
                epochs(1)
                if not is_stable and epochs.n_finished == max_iter:
                    reached_max_iter = True
                    break
        self.n_iter_ = epochs.n_finished
        self.labels_ = predict_categories(rows, self.templates_, settings, self.n_jobs)
        return not reached_max_iter

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Pass over the samples, in order, until the clusters are stable.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense values between 0 and 1.
        y : None
            Ignored.
        """
        if not self._fit(X, self.max_iter):
            message = f"The clusters still changed in epoch {self.max_iter}. Raise max_iter."
            warn(message, ConvergenceWarning)
        return self

    @updates
    def partial_fit(self, X: ArrayLike, y: None = None) -> Self:
        """Pass once over more samples. The old clusters keep their numbers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense values between 0 and 1.
        y : None
            Ignored.
        """
        self._fit(X, 1)
        return self

    def predict(self, X: ArrayLike) -> Ints:
        """Return each sample's cluster, or −1 if it would start a new one."""
        rows = self._check_X(self._conform(X))
        settings = ArtSettings(self._vigilance, self._choice, learning_rate=0.0)
        return predict_categories(rows, self.templates_, settings, self.n_jobs)
