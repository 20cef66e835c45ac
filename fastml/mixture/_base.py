"""The base class of mixture models: fitting by EM with restarts, prediction and sampling."""

import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.estimator import Estimator, updates
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_distributions
from fastml._warnings import warn
from fastml_kernels.data.rows import ArrayRows, RowSource, rows_of
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.mixture.prediction import evaluate_rows
from fastml_kernels.optimize.em import EMStep, run_em_with_restarts
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory

# It returns the initial mixture of one run of EM.
MixtureInitialiser: TypeAlias = Callable[[np.random.Generator], Mixture]


class EMParts(NamedTuple):
    """What EM needs for some data."""

    initialise: MixtureInitialiser
    step: EMStep
    # It takes a mixture, the last objective and a limit, and returns what an `EMBurst` does.
    burst: Callable[[Mixture, float, int], tuple[list[float], Mixture]] | None = None


class MixtureModel(DensityMixin, Estimator):
    """A mixture fitted by EM. A subclass supplies the components, initialisation and EM step."""

    _rules: ClassVar = {
        "n_components": params.integer(1),
        "tol": params.real(0),
        "max_iter": params.integer(0),
        "n_init": params.integer(1),
        "weights_init": params.ARRAY | params.NONE,
        "random_state": params.RANDOM_STATE,
        "warm_start": params.BOOLEAN,
        "verbose": params.VERBOSE,
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {
        "weights_": Array("f", ("components",)),
        "lower_bounds_": Value(list),
        "converged_": Value(bool),
    }
    _derived: ClassVar[tuple[str, ...]] = ("n_iter_", "lower_bound_")

    n_components: int
    tol: float
    max_iter: int
    n_init: int
    weights_init: Any
    random_state: Any
    warm_start: bool
    verbose: int
    n_jobs: int | None
    weights_: Floats
    lower_bounds_: list[float]
    converged_: bool

    def _check_samples(self, X: Matrix) -> None:
        """Raise an error if the components cannot model these values."""
        raise NotImplementedError

    def _components(self) -> Any:
        """Check the fitted attributes, and return the components that they describe."""
        raise NotImplementedError

    def _store_components(self, components: Any) -> None:
        """Set the fitted attributes that describe the components."""
        raise NotImplementedError

    def _prepare_em(self, source: RowSource) -> EMParts:
        """Return the initialisation and the iteration of EM for these data."""
        raise NotImplementedError

    def _n_parameters(self) -> int:
        """Return the number of free parameters, for `aic` and `bic`."""
        raise NotImplementedError

    def _given_weights(self) -> Floats | None:
        if self.weights_init is None:
            return None
        return check_distributions(self.weights_init, (self.n_components,), "weights")

    def _mixture(self) -> Mixture:
        components = self._components()
        weights = check_distributions(self.weights_, (components.n_components,), "weights_")
        return Mixture(weights, components)

    def _verify(self) -> None:
        try:
            self._mixture()
        except ValueError as error:
            raise ValueError(f"The fitted {type(self).__name__} is damaged. {error}") from None

    def _derive(self) -> None:
        self.n_iter_ = len(self.lower_bounds_)
        self.lower_bound_ = self.lower_bounds_[-1] if self.lower_bounds_ else -np.inf

    @updates
    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Run EM `n_init` times, and keep the run with the highest objective.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, with no missing values: dense numbers for `GaussianMixture`, and dense or
            sparse counts of successes for `BinomialMixture`.
        y : None, default=None
            Ignored.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if is_warm:
            matrix = self._conform(X)
        else:
            self._forget()
            matrix = self._learn_columns(X)
        self._check_samples(matrix)
        if is_warm and len(self.weights_) != self.n_components:
            raise ValueError(f"A warm start needs n_components={len(self.weights_)}, as before.")
        objective_before_fit = self.lower_bound_ if is_warm else -np.inf

        def has_converged(history: list[float]) -> bool:
            previous = history[-2] if len(history) > 1 else objective_before_fit
            return abs(history[-1] - previous) < self.tol

        def burst(mixture: Mixture, history: list[float], limit: int) -> tuple[list[float], Any]:
            if parts.burst is None:
                return [], mixture
            return parts.burst(mixture, history[-1] if history else objective_before_fit, limit)

        with single_threaded_blas:
            parts = self._prepare_em(rows_of(matrix, None, self.n_jobs))
            result = run_em_with_restarts(
                (lambda rng: self._mixture()) if is_warm else parts.initialise,
                parts.step,
                has_converged,
                max_iter=self.max_iter,
                n_init=1 if is_warm else self.n_init,
                seed=params.draw_seed(self.random_state),
                verbose=self.verbose,
                burst=burst,
            )
            self.weights_ = result.model.weights
            self.lower_bounds_ = result.history
            self.converged_ = result.converged
            self._store_components(result.model.components)
        if self.max_iter and not self.converged_:
            warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
            )
        return self

    def _evaluate(self, X: Matrix, output: str) -> Any:
        """Check X, and return one of the outputs of `evaluate_rows`."""
        self._check_samples(X)
        n_columns = len(self.weights_) if output == "responsibilities" else 1
        require_memory(8 * X.shape[0] * n_columns, "The result")
        with single_threaded_blas:
            return evaluate_rows(ArrayRows(X, None, self.n_jobs), self._mixture(), output)

    def fit_predict(self, X: ArrayLike, y: None = None) -> Ints:
        """Fit the model, and return each sample's most probable component.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, with no missing values: dense numbers for `GaussianMixture`, and dense or
            sparse counts of successes for `BinomialMixture`.
        y : None, default=None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            The components' indices.
        """
        return self.fit(X).predict(X)

    def predict(self, X: ArrayLike) -> Ints:
        """Return each sample's most probable component. Ties go to the lowest."""
        return self._evaluate(self._conform(X), "label")

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the responsibilities: the posterior probability of each component.

        A sample that is impossible under every component gets the mixing weights.
        """
        return self._evaluate(self._conform(X), "responsibilities")

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each sample's log-likelihood."""
        return self._evaluate(self._conform(X), "log_likelihood")

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean log-likelihood.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples.
        y : None, default=None
            Ignored.
        """
        return float(self.score_samples(X).mean())

    def aic(self, X: ArrayLike) -> float:
        """Return Akaike's information criterion, −2·ln L + 2·parameters. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._n_parameters())

    def bic(self, X: ArrayLike) -> float:
        """Return the Bayesian information criterion, −2·ln L + parameters·ln n. Lower is better."""
        scores = np.asarray(self.score_samples(X))
        return float(-2 * scores.sum() + self._n_parameters() * math.log(len(scores)))

    def sample(self, n_samples: int = 1) -> tuple[Any, Ints]:
        """Draw random samples, sorted by their components.

        Parameters
        ----------
        n_samples : int, default=1
            The number of samples.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The samples.
        labels : ndarray of shape (n_samples,)
            The component of each.
        """
        self._require_fitted()
        params.check_params("sample", {"n_samples": params.integer(1)}, locals())
        require_memory(24 * int(n_samples) * self.n_features_in_, f"Drawing {n_samples:,} samples")
        with single_threaded_blas:
            rng = check_random_state(self.random_state)
            weights, components = self._mixture()
            labels = np.repeat(np.arange(len(weights)), rng.multinomial(n_samples, weights))
            return components.sample(labels, rng), labels
