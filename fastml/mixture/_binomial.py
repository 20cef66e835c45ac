"""Mixtures of coins."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_finite
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.distributions import check_chances, check_shaped
from fastml.mixture._mixture import MixtureModel, Start
from fastml_kernels.data.rows import ArrayRows, RowSource, row_range
from fastml_kernels.mixture.binomials import Coins, log_orders
from fastml_kernels.mixture.em import Step
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.mixture.starts import first_chances
from fastml_kernels.mixture.steps import CoinPriors, coin_step
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import spans

CHECKED_VALUES = 2**16


class BinomialMixture(MixtureModel):
    """A mixture of coins, fitted by EM. Each column counts the heads in `n_trials` tosses.

    One column of single tosses is the three-coin model, one of several tosses the two-coin model,
    and many columns of single tosses a mixture of Bernoulli vectors. X may be sparse.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. Each has a coin for each column.
    n_trials : int or array-like of shape (n_features,), default=1
        The tosses behind each count.
    weights_init : array-like of shape (n_components,), default=None
        The first mixing weights. The default is equal ones.
    probabilities_init : array-like of shape (n_components, n_features), default=None
        The first chances of heads. For one column, a flat list will do. The default draws rows that
        are far apart, and moves them towards the mean.
    learn_weights : bool, default=True
        False keeps the first weights.
    assignment : {"soft", "hard"}, default="soft"
        "hard" gives each row to its most probable component, and maximises the joint likelihood.
    probabilities_prior : float or pair of floats, default=None
        (α, β) of a Beta prior on each chance, both at least 1. The estimates are then the MAP ones.
    weights_prior : float, default=1.0
        The concentration of a Dirichlet prior on the weights, at least 1.
    tol : float, default=1e-6
        Stop when the objective changes by less.
    max_iter, n_init, random_state, warm_start, verbose, n_jobs
        As in `GaussianMixture`.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights.
    probabilities_ : ndarray of shape (n_components, n_features)
        The chances of heads.
    lower_bounds_ : list of float
        The objective before each iteration: the log-likelihood plus the log-prior, per row.
    lower_bound_, n_iter_, converged_, n_features_in_, feature_names_in_
        As in `GaussianMixture`.

    Examples
    --------
    >>> from fastml.mixture import BinomialMixture
    >>> coins = BinomialMixture(n_trials=10, probabilities_init=[0.6, 0.5], learn_weights=False)
    >>> coins.fit([[5], [9], [8], [4], [7]]).probabilities_.round(2).tolist()
    [[0.8], [0.52]]
    """

    _rules: ClassVar = {
        **MixtureModel._rules,
        "n_trials": params.integer(1) | params.ARRAY,
        "probabilities_init": params.ARRAY | params.NONE,
        "learn_weights": params.BOOLEAN,
        "assignment": params.one_of("soft", "hard"),
        "probabilities_prior": params.real(1) | params.ARRAY | params.NONE,
        "weights_prior": params.real(1),
    }
    _state: ClassVar = {
        **MixtureModel._state,
        "probabilities_": Array("f", ("components", "columns")),
        "_n_trials": Array("f", ("columns",)),
    }

    n_trials: Any
    probabilities_init: Any
    learn_weights: bool
    assignment: str
    probabilities_prior: Any
    weights_prior: float
    probabilities_: Floats
    _n_trials: Floats

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_trials: Any = 1,
        weights_init: Any = None,
        probabilities_init: Any = None,
        learn_weights: bool = True,
        assignment: str = "soft",
        probabilities_prior: Any = None,
        weights_prior: float = 1.0,
        tol: float = 1e-6,
        max_iter: int = 1000,
        n_init: int = 1,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        tags.input_tags.categorical = True  # scikit-learn's word for "only whole numbers"
        return tags

    def _learn_columns(self, X: Any, categorical: Any = False) -> Matrix:
        matrix, given = super()._learn_columns(X), self.n_trials
        given = np.full(matrix.shape[1], given) if np.isscalar(given) else given
        self._n_trials = n = check_shaped(given, (matrix.shape[1],), "n_trials")
        if n.min() < 1 or n.max() > 2**53 or (n % 1).any():
            raise ValueError("n_trials must be whole numbers from 1 to 2**53.")
        return matrix

    def _check_rows(self, X: Matrix) -> None:
        check_finite(X, self._schema, self.n_jobs)
        for cut in spans(X.shape[0], CHECKED_VALUES * X.shape[0] / max(1, X.size)):
            some = row_range(X, cut)
            values, columns = (
                (some.data, some.indices) if sparse.issparse(X) else (some, slice(None))
            )
            is_bad = (values < 0) | (values > self._n_trials[columns])
            if X.dtype.kind == "f":
                is_bad |= values != np.rint(values)
            if is_bad.any():
                at = is_bad.argmax()
                j = some.indices[at] if sparse.issparse(X) else at % X.shape[1]
                raise ValueError(
                    f"{'Negative values in data. ' * int(values.flat[at] < 0)}In X, "
                    f"{self._schema.column(j)} holds {float(values.flat[at]):g}, which is not a "
                    f"count of heads from 0 to n_trials={self._n_trials[j]:.0f}."
                )

    def _components(self) -> Coins:
        shape = len(self.weights_), self.n_features_in_
        return Coins(check_chances(self.probabilities_, shape, "probabilities_"), self._n_trials)

    def _publish(self, components: Coins) -> None:
        self.probabilities_ = components.chances

    def _n_parameters(self) -> int:
        return self.probabilities_.size + self.learn_weights * (len(self.weights_) - 1)

    def _first_chances(self, source: RowSource, random: np.random.Generator) -> Floats:
        k, given = self.n_components, self.probabilities_init
        if given is not None:
            is_flat = source.shape[1] == 1 and np.ndim(given) == 1
            shape = (k,) if is_flat else (k, source.shape[1])
            return check_chances(given, shape, "probabilities_init").reshape(k, -1)
        return first_chances(source, k, self._n_trials, random)

    def _priors(self) -> CoinPriors:
        given = 1 if self.probabilities_prior is None else self.probabilities_prior
        pair = check_shaped(
            [given] * 2 if np.isscalar(given) else given, (2,), "probabilities_prior"
        )
        if pair.min() < 1:
            raise ValueError("probabilities_prior must be at least 1: below that, it has no mode.")
        return CoinPriors(pair, self.weights_prior if self.learn_weights else None)

    def _plan(self, source: RowSource) -> tuple[Start, Step]:
        k, given = int(self.n_components), self._given_weights()
        require_memory(96 * k * source.shape[1], f"Fitting {k:,} components")

        def start(random: np.random.Generator) -> Mixture:
            weights = np.full(k, 1 / k) if given is None else given
            return Mixture(weights, Coins(self._first_chances(source, random), self._n_trials))

        return start, coin_step(source, self._n_trials, self._priors(), self.assignment == "hard")

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each row's log-likelihood, with the binomial coefficients."""
        matrix = self._conform(X)
        scores, source = self._describe(matrix, "likelihood"), ArrayRows(matrix, None, self.n_jobs)
        orders = source.map(lambda block: log_orders(block.X, self._n_trials), 50 * source.size)
        return scores + np.concatenate(orders)
