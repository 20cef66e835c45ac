"""What mixtures share: restarts of EM, and all that is asked of a fitted one."""

import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.estimator import Estimator, updates
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_distributions
from fastml_kernels.data.rows import ArrayRows, RowSource, rows_of
from fastml_kernels.mixture.em import Step, best_climb
from fastml_kernels.mixture.passes import Mixture, describe
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory

Start = Callable[[np.random.Generator], Mixture]


class MixtureModel(DensityMixin, Estimator):
    """Subclasses check rows, make the start and the step of EM, and publish their components."""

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

    def _check_rows(self, X: Matrix) -> None:
        raise NotImplementedError

    def _components(self) -> Any:
        """Return the components that the fitted attributes describe, once they are checked."""
        raise NotImplementedError

    def _publish(self, components: Any) -> None:
        raise NotImplementedError

    def _plan(self, source: RowSource) -> tuple[Start, Step]:
        raise NotImplementedError

    def _n_parameters(self) -> int:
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
        """Run EM `n_init` times, and keep the run of the highest objective."""
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        if not is_warm:
            self._forget()
        matrix = self._conform(X) if is_warm else self._learn_columns(X)
        self._check_rows(matrix)
        if is_warm and len(self.weights_) != self.n_components:
            raise ValueError(f"A warm start needs n_components={len(self.weights_)}, as before.")
        last = self.lower_bound_ if is_warm else -np.inf

        def has_converged(history: list[float]) -> bool:
            return abs(history[-1] - (history[-2] if len(history) > 1 else last)) < self.tol

        with single_threaded_blas:
            start, step = self._plan(rows_of(matrix, None, self.n_jobs))
            (self.weights_, components), self.lower_bounds_, self.converged_ = best_climb(
                (lambda _: self._mixture()) if is_warm else start,
                step,
                has_converged,
                self.max_iter,
                1 if is_warm else self.n_init,
                params.draw_seed(self.random_state),
                self.verbose,
            )
            self._publish(components)
        if self.max_iter and not self.converged_:
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _describe(self, X: Matrix, wanted: str) -> Any:
        self._check_rows(X)
        require_memory(
            8 * X.shape[0] * (len(self.weights_) if wanted == "shares" else 1), "The answer"
        )
        with single_threaded_blas:
            return describe(ArrayRows(X, None, self.n_jobs), self._mixture(), wanted)

    def fit_predict(self, X: ArrayLike, y: None = None) -> Ints:
        """Fit, and return each row's most probable component."""
        return self.fit(X).predict(X)

    def predict(self, X: ArrayLike) -> Ints:
        """Return each row's most probable component, the first of equals."""
        return self._describe(self._conform(X), "label")

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the responsibilities. A row that no component can give gets the weights."""
        return self._describe(self._conform(X), "shares")

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each row's log-likelihood."""
        return self._describe(self._conform(X), "likelihood")

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Return the mean log-likelihood."""
        return float(self.score_samples(X).mean())

    def aic(self, X: ArrayLike) -> float:
        """Return Akaike's criterion, −2·ln L + 2·parameters. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self._n_parameters())

    def bic(self, X: ArrayLike) -> float:
        """Return the Bayesian criterion, −2·ln L + parameters·ln n. Lower is better."""
        scores = np.asarray(self.score_samples(X))
        return float(-2 * scores.sum() + self._n_parameters() * math.log(len(scores)))

    def sample(self, n_samples: int = 1) -> tuple[Any, Ints]:
        """Return random rows and their components, in the components' order."""
        self._require_fitted()
        params.check_params("sample", {"n_samples": params.integer(1)}, locals())
        require_memory(24 * int(n_samples) * self.n_features_in_, f"Drawing {n_samples:,} rows")
        with single_threaded_blas:
            random, (weights, components) = check_random_state(self.random_state), self._mixture()
            labels = np.repeat(np.arange(len(weights)), random.multinomial(n_samples, weights))
            return components.draw(labels, random), labels
