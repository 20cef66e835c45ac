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
from fastml.neural_network._inputs import dense_rows, measurable_rows
from fastml.neural_network._layered import Labelling
from fastml.neural_network._rules import DESCENT
from fastml.neural_network._targets import Targets, standardised_targets
from fastml.neural_network._training import RECORD, train
from fastml_kernels.neural import radial
from fastml_kernels.neural.training import Run, Schedule, new_run
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import progress

_PARAMETERS = """n_centers : int, default=100
        There are no more centres than rows.
    centers : {"kmeans", "sample"}, default="kmeans"
    spread : float, default=1.0
        Multiplies each unit's σ, where β = 1 / 2σ². σ² is the mean squared distance to the two
        nearest other centres, plus that of a row to its nearest centre.
    solver : {"least_squares", "adam", "sgd", "lbfgs"}, default="least_squares"
        The first solves for the weights. The others learn weights and widths by gradient.
    alpha : float, default=0.001
    batch_size : int, default=64
    learning_rate_init : float, default=0.01
    max_iter : int, default=200
    tol : float, default=1e-4
    n_iter_no_change : int, default=10
        From `alpha` on, these are as in `MLPRegressor`.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows progress bars."""
_ATTRIBUTES = """centers_ : ndarray of shape (n_centers, n_features)
    betas_ : ndarray of shape (n_centers,)
    output_coef_ : ndarray of shape (n_centers, n_outputs)
    output_intercept_ : ndarray of shape (n_outputs,)
    loss_curve_ : list of float
    n_iter_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)"""


class _RBFNetwork(Estimator):
    """An output is Σ w·exp(−β·|x − c|²) + b."""

    _rules: ClassVar = {
        **DESCENT,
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
        **RECORD,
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

    def _learn(self, rows: Floats, targets: Targets) -> None:
        seed, weights = params.draw_seed(self.random_state), targets.weights
        with progress("centres", radial.MOST_ROUNDS, self.verbose) as advance:
            how = int(self.n_centers), self.centers == "kmeans", seed, self.n_jobs, advance
            self.centers_, variances = radial.place_centres(rows, weights, *how)
        self.betas_ = 0.5 / self.spread**2 / variances
        table = radial.exponents(rows, self.centers_, self.betas_, self.n_jobs)
        (self._solve if self.solver == "least_squares" else self._descend)(table, targets)

    def _solve(self, exponents: Floats, targets: Targets) -> None:
        bumps = np.exp(np.negative(exponents, exponents), exponents)
        ridge = Ridge(self.alpha, n_jobs=self.n_jobs)
        ridge.fit(bumps, targets.Y, targets.weights)
        self.output_coef_ = ridge.coef_.reshape(targets.n_outputs, -1).T
        self.output_intercept_ = np.ravel(ridge.intercept_)
        self.loss_curve_: list[float] = []
        self.n_iter_ = 1

    def _descend(self, exponents: Floats, targets: Targets) -> None:
        net = radial.network(len(self.betas_), targets.n_outputs, targets.loss)

        def from_zeros(_: Any, __: Any, schedule: Schedule) -> Run:
            return new_run(net.new_weights(float), schedule)

        run = train(self, net, exponents, float, targets, from_zeros)
        (self.output_coef_,), (logs, self.output_intercept_) = net.parts(run.weights)
        self.betas_ *= np.exp(logs)

    def _sums(self, X: ArrayLike) -> Floats:
        rows = dense_rows(self, self._conform(X))
        model = self.centers_, self.betas_, self.output_coef_, self.output_intercept_
        return radial.respond(rows, *model, self.n_jobs)


def _gives_odds(model: _RBFNetwork) -> bool:
    return model.solver != "least_squares"


class RBFNetworkClassifier(Labelling, _RBFNetwork):
    __doc__ = f"""A hidden layer of Gaussian bumps, under a linear output for each class.

    Least squares fits ±1 for each class. The others fit the log loss, and have `predict_proba`.

    Parameters
    ----------
    {_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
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
        """Place the centres, and then learn the rest."""
        rows = measurable_rows(self, self._learn_columns(X))
        targets, k = self._learn_classes(y, len(rows), sample_weight), self._n_outputs
        if self.solver == "least_squares":
            require_memory_for_classes(k, len(rows), per_class=16 * len(rows))
            targets = targets._replace(Y=2.0 * (np.arange(k) + (k == 1) == targets.Y) - 1)
        self._learn(rows, targets)
        return self

    @available_if(_gives_odds)
    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return each class's probability."""
        return super().predict_proba(X)

    @available_if(_gives_odds)
    def predict_log_proba(self, X: ArrayLike) -> Floats:
        """Return the logarithm of `predict_proba`."""
        return super().predict_log_proba(X)


class RBFNetworkRegressor(MultiOutputMixin, ScoredByR2, _RBFNetwork):
    __doc__ = f"""A hidden layer of Gaussian bumps, under linear outputs fitted by squared error.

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
        """Place the centres, and then learn the rest, on standardised targets."""
        rows = measurable_rows(self, self._learn_columns(X))
        targets, mean, scale = standardised_targets(
            y, len(rows), sample_weight, "RBFNetworkRegressor"
        )
        self._learn(rows, targets)
        self.output_coef_ = self.output_coef_ * scale
        self.output_intercept_ = self.output_intercept_ * scale + mean
        self._is_flat = np.asarray(y).ndim == 1
        return self

    def predict(self, X: ArrayLike) -> Floats:
        """Return each row's value or values."""
        sums = self._sums(X)
        return sums[:, 0] if self._is_flat else sums
