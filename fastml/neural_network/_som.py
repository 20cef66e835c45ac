"""The self-organising map."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastml._base import params
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.state import Array, Value
from fastml.neural_network._epochs import count_epochs
from fastml.neural_network._inputs import check_dense_finite, check_distances_finite
from fastml.neural_network._rules import COMMON_RULES, check_sizes
from fastml_kernels.cluster.kmeans.centres import distances_to, nearest_labels
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.distance.choice import index_for
from fastml_kernels.distance.metrics import Euclidean
from fastml_kernels.distance.search import Neighbours, nearest
from fastml_kernels.neural.som import ExponentialDecay, SomSchedule, initial_codebook, train_som
from fastml_kernels.neural.som_grid import grid_positions, u_matrix
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream


class SelfOrganizingMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Kohonen's self-organising map: a grid of units whose neighbours have similar weights.

    Each sample attracts its best matching unit, the nearest, and that unit's neighbours on the
    grid. Units are numbered row by row, and start at random samples. The learning rate and σ
    decay exponentially.

    Parameters
    ----------
    shape : tuple of int, default=(10, 10)
        The numbers of rows and of columns in the grid.
    topology : {"rectangular", "hexagonal"}, default="rectangular"
        Whether a unit shares a side with four others, or with six.
    method : {"online", "batch"}, default="online"
        Whether the units move after each sample, or to their weighted means after each epoch.
    n_epochs : int, default=20
        The number of passes over the samples.
    learning_rate : float, default=0.5
        The first learning rate of "online".
    final_learning_rate : float, default=0.01
        The last learning rate of "online".
    sigma : float, default=None
        The first width of the Gaussian neighbourhood, in units. None is half the longer side.
    final_sigma : float, default=0.7
        The last width. A smaller one lowers the quantisation error, and raises the topographic
        error.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the order of the samples.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (rows, columns, n_features)
        Each unit's weight vector.
    positions_ : ndarray of shape (n_units, 2)
        Each unit's x and y. In a hexagonal map, the odd rows are shifted by a half.
    u_matrix_ : ndarray of shape (rows, columns)
        Each unit's mean distance to those that share a side with it.
    n_iter_ : int
        The number of epochs.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import SelfOrganizingMap
    >>> X = np.random.default_rng(0).random((500, 1))
    >>> line = SelfOrganizingMap((1, 5), random_state=0).fit(X)
    >>> line.topographic_error(X), round(line.quantization_error(X), 1)
    (0.0, 0.1)
    """

    _rules: ClassVar = {
        "shape": params.ARRAY,
        "topology": params.one_of("rectangular", "hexagonal"),
        "method": params.one_of("online", "batch"),
        "n_epochs": params.integer(1),
        **dict.fromkeys(("learning_rate", "final_learning_rate"), params.real(0, 1, "(]")),
        "sigma": params.real(1e-100) | params.NONE,
        "final_sigma": params.real(1e-100),
        **COMMON_RULES,
    }
    _state: ClassVar = {
        "weights_": Array("f", ("height", "width", "columns")),
        "_is_hexagonal": Value(bool),
        "n_iter_": Value(int),
    }
    _derived = ("positions_", "u_matrix_", "_n_features_out")
    shape: Any
    topology: str
    method: str
    n_epochs: int
    learning_rate: float
    final_learning_rate: float
    sigma: float | None
    final_sigma: float
    random_state: Any
    verbose: int
    weights_: Floats

    def __init__(
        self,
        shape: Any = (10, 10),
        *,
        topology: str = "rectangular",
        method: str = "online",
        n_epochs: int = 20,
        learning_rate: float = 0.5,
        final_learning_rate: float = 0.01,
        sigma: float | None = None,
        final_sigma: float = 0.7,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @property
    def _codebook(self) -> Floats:
        return self.weights_.reshape(-1, self.weights_.shape[2])

    def _verify(self) -> None:
        self._require(self.weights_.size and np.isfinite(self.weights_).all(), "weights_")

    def _derive(self) -> None:
        layout = self.weights_.shape[:2], self._is_hexagonal
        self.positions_, self.u_matrix_ = grid_positions(*layout), u_matrix(self._codebook, *layout)
        self._n_features_out = len(self.positions_)

    @fits
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Train for `n_epochs`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite numbers, with one unit for all the features.
        y : None
            Ignored.
        """
        rows = check_distances_finite(self, self._learn_columns(X))
        shape = check_sizes(self.shape, "shape")
        if len(shape) != 2:
            raise ValueError(f"shape must be (rows, columns), not {self.shape}.")
        self._is_hexagonal = self.topology == "hexagonal"
        random, is_online = stream(params.draw_seed(self.random_state)), self.method == "online"
        codebook = initial_codebook(rows, shape[0] * shape[1], random)
        sigma = self.sigma or max(max(shape) / 2, self.final_sigma)
        schedule = SomSchedule(
            learning_rate=ExponentialDecay(self.learning_rate, self.final_learning_rate),
            sigma=ExponentialDecay(sigma, self.final_sigma),
            n_epochs=self.n_epochs,
        )
        with count_epochs(self, self.n_epochs) as epochs:
            positions = grid_positions(shape, self._is_hexagonal)
            train_som(rows, codebook, positions, schedule, is_online, random, self.n_jobs, epochs)
        self.weights_, self.n_iter_ = codebook.reshape(*shape, -1), epochs.n_finished
        return self

    def _source(self, X: ArrayLike) -> ArrayRows:
        return ArrayRows(check_dense_finite(self, self._conform(X)), None, self.n_jobs, float)

    def _nearest(self, X: ArrayLike, k: int) -> Neighbours:
        rows = np.asarray(check_dense_finite(self, self._conform(X)), float)
        index = index_for(Euclidean(), self._codebook)
        return nearest(index, rows, min(k, len(self._codebook)), self.n_jobs)

    def fit_predict(self, X: ArrayLike, y: None = None) -> Ints:
        """Fit, and return the index of each sample's best matching unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite numbers, with one unit for all the features.
        y : None
            Ignored.
        """
        return self.fit(X).predict(X)

    def predict(self, X: ArrayLike) -> Ints:
        """Return the index of each sample's best matching unit."""
        return nearest_labels(self._source(X), self._codebook)

    def transform(self, X: ArrayLike) -> Floats:
        """Return each sample's distance to each unit."""
        return distances_to(self._source(X), self._codebook)

    def quantization_error(self, X: ArrayLike) -> float:
        """Return the samples' mean distance to their best matching units."""
        return float(self._nearest(X, 1).distances.mean())

    def topographic_error(self, X: ArrayLike) -> float:
        """Return the fraction of samples whose two nearest units touch at no side or corner."""
        best_two = self._nearest(X, 2).rows
        offsets = self.positions_[best_two[:, 0]] - self.positions_[best_two[:, -1]]
        return float(np.mean(np.square(offsets).sum(axis=1) > 2.5))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return minus the quantisation error, the mean distance to the best matching unit.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples.
        y : None
            Ignored.
        """
        return -self.quantization_error(X)
