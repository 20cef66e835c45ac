"""Networks of radial basis functions."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.metaestimators import available_if

from fastml._base import params
from fastml._base.classes import CLASSES
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.scoring import ScoredByR2
from fastml._base.state import Array, Value
from fastml._shared.linear import require_memory_for_classes
from fastml.linear_model import Ridge
from fastml.neural_network._feedforward import NetworkClassifier
from fastml.neural_network._inputs import check_dense_finite, check_distances_finite
from fastml.neural_network._rules import SOLVER_RULES
from fastml.neural_network._targets import Targets, standardised_targets
from fastml.neural_network._training import TRAINING_HISTORY, train
from fastml_kernels.neural import rbf
from fastml_kernels.neural.training import TrainingSettings, TrainingState, initial_state
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

_PARAMETERS = """n_centers : int, default=100
        The maximum number of hidden units. There are no more than distinct samples.
    centers : {"kmeans", "sample"}, default="kmeans"
        Whether the centres come from k-means, or are random samples.
    spread : float, default=1.0
        Multiplies each unit's σ, where β = 1 / 2σ². σ² is the mean squared distance to the two
        nearest other centres, plus that of a sample to its nearest centre.
    solver : {"least_squares", "adam", "sgd", "lbfgs"}, default="least_squares"
        The first solves for the output weights, by ridge regression. The others descend the
        gradient, and also learn the widths.
    alpha : float, default=0.001
        The L2 penalty on the output weights.
    batch_size : int, default=64
        The number of samples in a mini-batch of "adam" and "sgd".
    learning_rate_init : float, default=0.01
        The learning rate of "adam" and "sgd".
    max_iter : int, default=200
        The maximum number of epochs, or of iterations of "lbfgs".
    tol : float, default=1e-4
        The least change that counts as an improvement. "lbfgs" stops when no component of the
        gradient is larger.
    n_iter_no_change : int, default=10
        Training stops after more than this many epochs in a row without an improvement.
    random_state : int, RandomState or None, default=None
        Seeds the centres and the shuffling.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows progress bars."""
_ATTRIBUTES = """centers_ : ndarray of shape (n_centers, n_features)
        Each hidden unit's centre c.
    betas_ : ndarray of shape (n_centers,)
        Each one's β. Its activation is exp(−β·‖x − c‖²).
    output_coef_ : ndarray of shape (n_centers, n_outputs)
        The output layer's weights.
    output_intercept_ : ndarray of shape (n_outputs,)
        The output layer's intercepts.
    loss_curve_ : list of float
        The training loss of each epoch. For least squares, it is empty.
    n_iter_ : int
        The number of epochs. For least squares, it is 1.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any."""


class _RBFNetwork(Estimator):
    """An output is Σ w·exp(−β·|x − c|²) + b."""

    _rules: ClassVar = {
        **SOLVER_RULES,
        "n_centers": params.integer(1),
        "centers": params.one_of("kmeans", "sample"),
        "spread": params.real(1e-50, 1e50),
        "solver": params.one_of("least_squares", "adam", "sgd", "lbfgs"),
    }
    _state: ClassVar = {
        "centers_": Array("f", ("centres", "columns")),
        "betas_": Array("f", ("centres",)),
        "output_coef_": Array("f", ("centres", "outputs")),
        "output_intercept_": Array("f", ("outputs",)),
        **TRAINING_HISTORY,
    }
    n_centers: int
    centers: str
    spread: float
    solver: str
    alpha: float
    random_state: Any
    verbose: int

    def __init__(
        self,
        n_centers: int = 100,
        *,
        centers: str = "kmeans",
        spread: float = 1.0,
        solver: str = "least_squares",
        alpha: float = 0.001,
        batch_size: int = 64,
        learning_rate_init: float = 0.01,
        max_iter: int = 200,
        tol: float = 1e-4,
        n_iter_no_change: int = 10,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    def _verify(self) -> None:
        self._require(self.output_coef_.size, "output_coef_")

    def _fit(self, rows: Floats, targets: Targets) -> None:
        seed = params.draw_seed(self.random_state)
        n_centres, use_kmeans = int(self.n_centers), self.centers == "kmeans"
        with progress("centres", rbf.KMEANS_MAX_ITER, self.verbose) as advance:
            self.centers_, variances = rbf.choose_centres(
                rows, targets.sample_weight, n_centres, use_kmeans, seed, self.n_jobs, advance
            )
        self.betas_ = 0.5 / self.spread**2 / variances
        exponents = rbf.rbf_exponents(rows, self.centers_, self.betas_, self.n_jobs)
        if self.solver == "least_squares":
            self._fit_least_squares(exponents, targets)
        else:
            self._fit_by_gradient(exponents, targets)

    def _fit_least_squares(self, exponents: Floats, targets: Targets) -> None:
        activations = np.exp(np.negative(exponents, exponents), exponents)
        ridge = Ridge(self.alpha, n_jobs=self.n_jobs)
        ridge.fit(activations, targets.Y, targets.sample_weight)
        self.output_coef_ = ridge.coef_.reshape(targets.n_outputs, -1).T
        self.output_intercept_ = np.ravel(ridge.intercept_)
        self.loss_curve_: list[float] = []
        self.n_iter_ = 1

    def _fit_by_gradient(self, exponents: Floats, targets: Targets) -> None:
        net = rbf.rbf_network(len(self.betas_), targets.n_outputs, targets.loss)

        def from_zeros(_: Any, __: Any, settings: TrainingSettings) -> TrainingState:
            return initial_state(net.zero_weights(float), settings)

        state = train(self, net, exponents, float, targets, from_zeros)
        (self.output_coef_,), (log_factors, self.output_intercept_) = net.unpack(state.weights)
        self.betas_ *= np.exp(log_factors)

    def _raw_outputs(self, X: ArrayLike) -> Floats:
        rows = check_dense_finite(self, self._conform(X))
        W, b = self.output_coef_, self.output_intercept_
        return rbf.rbf_outputs(rows, self.centers_, self.betas_, W, b, self.n_jobs)


def _has_probabilities(model: _RBFNetwork) -> bool:
    return model.solver != "least_squares"


class RBFNetworkClassifier(NetworkClassifier, _RBFNetwork):
    __doc__ = f"""A radial basis function network: Gaussian units, and a linear output per class.

    Least squares fits ±1 for each class. The others fit the log loss, and have `predict_proba`.

    Parameters
    ----------
    {_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    {_ATTRIBUTES}

    Examples
    --------
    >>> from fastml.neural_network import RBFNetworkClassifier
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> RBFNetworkClassifier(4).fit(X, y).predict(X).tolist()
    [0, 1, 1, 0]
    """

    _state: ClassVar = {**_RBFNetwork._state, "classes_": CLASSES}

    def _verify(self) -> None:
        super()._verify()
        self._require(len(self.output_intercept_) == self._n_outputs, "classes_")

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Place the centres, and then learn the rest.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite numbers, with one unit for all the features.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        """
        rows = check_distances_finite(self, self._learn_columns(X))
        targets, n_outputs = self._encode_classes(y, len(rows), sample_weight), self._n_outputs
        if self.solver == "least_squares":
            require_memory_for_classes(n_outputs, len(rows), per_class=16 * len(rows))
            positive_classes = np.array([1]) if n_outputs == 1 else np.arange(n_outputs)
            targets = targets._replace(Y=np.where(positive_classes == targets.Y, 1.0, -1.0))
        self._fit(rows, targets)
        return self

    @available_if(_has_probabilities)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability."""
        return super().predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return each class's log-probability."""
        return super().predict_log_proba(X)


class RBFNetworkRegressor(MultiOutputMixin, ScoredByR2, _RBFNetwork):
    __doc__ = f"""A radial basis function network: Gaussian units, and linear outputs.

    Parameters
    ----------
    {_PARAMETERS}

    Attributes
    ----------
    {_ATTRIBUTES}

    Examples
    --------
    >>> import numpy as np
    >>> from fastml.neural_network import RBFNetworkRegressor
    >>> X = np.linspace(0, 6, 100)[:, None]
    >>> model = RBFNetworkRegressor(10, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(1).tolist()
    [1.0]
    """

    _state: ClassVar = {**_RBFNetwork._state, "_is_flat": Value(bool)}

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Place the centres, and then learn the rest, on standardised targets.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, finite numbers, with one unit for all the features.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets, in any units.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        """
        rows = check_distances_finite(self, self._learn_columns(X))
        targets, mean, scale = standardised_targets(
            y, len(rows), sample_weight, "RBFNetworkRegressor"
        )
        self._fit(rows, targets)
        self.output_coef_ = self.output_coef_ * scale
        self.output_intercept_ = self.output_intercept_ * scale + mean
        self._is_flat = np.asarray(y).ndim == 1
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return each sample's value or values."""
        outputs = self._raw_outputs(X)
        return outputs[:, 0] if self._is_flat else outputs
