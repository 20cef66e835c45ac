"""Mixtures of binomial distributions."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastml._base import params
from fastml._base.checks import check_finite
from fastml._base.estimator import keep_params
from fastml._base.state import Array
from fastml._shared.distributions import check_probabilities, check_shaped
from fastml.mixture._base import EMParts, MixtureModel
from fastml_kernels.data.rows import ArrayRows, RowSource, row_range
from fastml_kernels.mixture.binomials import Binomials, log_binomial_coefficients
from fastml_kernels.mixture.em_steps import BinomialPriors, binomial_em_step
from fastml_kernels.mixture.initialisation import initial_success_probabilities
from fastml_kernels.mixture.passes import Mixture
from fastml_kernels.runtime.arrays import Floats, Matrix
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import spans

# The values of X that are validated at once. More take more memory and less time in Python.
VALUES_PER_CHECK = 2**16


class BinomialMixture(MixtureModel):
    """A mixture of binomials, fitted by EM. Each feature counts the successes in `n_trials` trials.

    One feature with one trial is the textbook's three-coin model, and one with several trials is
    the two-coin model. Many features with one trial each give a Bernoulli mixture. X may be sparse.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. Each has a success probability for each feature.
    n_trials : int or array-like of shape (n_features,), default=1
        The number of trials behind each count.
    weights_init : array-like of shape (n_components,), default=None
        The initial mixing weights. By default they are equal.
    probabilities_init : array-like of shape (n_components, n_features), default=None
        The initial success probabilities. For one feature, a flat list is accepted. By default
        they come from samples that are far apart, shrunk towards the mean.
    learn_weights : bool, default=True
        Whether EM updates the mixing weights. False keeps the initial ones.
    assignment : {"soft", "hard"}, default="soft"
        "hard" assigns each sample to its most probable component, and maximises the joint
        likelihood of the samples and their assignments.
    probabilities_prior : float or pair of floats, default=None
        The (α, β) of a Beta prior on each success probability, both at least 1. The fit is then the
        maximum a posteriori (MAP) estimate.
    weights_prior : float, default=1.0
        The concentration of a Dirichlet prior on the weights, at least 1.
    tol : float, default=1e-6
        EM stops when the objective changes by less than this.
    max_iter : int, default=1000
        The maximum number of iterations in a run of EM.
    n_init : int, default=1
        The number of runs of EM. The run with the highest objective is kept.
    random_state : int or RandomState, default=None
        The seed of the initialisation and of `sample`.
    warm_start : bool, default=False
        Whether `fit` continues from the fitted model, in a single run.
    verbose : int, default=0
        1 shows a progress bar.
    n_jobs : int, default=None
        The number of threads. None uses all that the process may use.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing weights.
    probabilities_ : ndarray of shape (n_components, n_features)
        The success probabilities.
    lower_bounds_ : list of float
        The objective before each iteration: the log-likelihood plus the log-prior, per sample.
    lower_bound_ : float
        The last of `lower_bounds_`.
    n_iter_ : int
        The number of iterations of the best run.
    converged_ : bool
        Whether the best run converged within `tol`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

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
        matrix = super()._learn_columns(X)
        n_features = matrix.shape[1]
        given = np.full(n_features, self.n_trials) if np.isscalar(self.n_trials) else self.n_trials
        n_trials = check_shaped(given, (n_features,), "n_trials")
        if n_trials.min() < 1 or n_trials.max() > 2**53 or (n_trials % 1).any():
            raise ValueError("n_trials must be whole numbers from 1 to 2**53.")
        self._n_trials = n_trials
        return matrix

    def _check_samples(self, X: Matrix) -> None:
        check_finite(X, self._schema, self.n_jobs)
        is_sparse = sparse.issparse(X)
        for rows in spans(X.shape[0], VALUES_PER_CHECK * X.shape[0] / max(1, X.size)):
            chunk = row_range(X, rows)
            values = chunk.data if is_sparse else chunk
            limits = self._n_trials[chunk.indices] if is_sparse else self._n_trials
            is_invalid = (values < 0) | (values > limits)
            if X.dtype.kind == "f":
                is_invalid |= values != np.rint(values)
            if is_invalid.any():
                position = is_invalid.argmax()
                j = chunk.indices[position] if is_sparse else position % X.shape[1]
                value = float(values.flat[position])
                prefix = "Negative values in data. " if value < 0 else ""  # scikit-learn's words
                raise ValueError(
                    f"{prefix}In X, {self._schema.column(j)} holds {value:g}, which is not a "
                    f"count of successes from 0 to n_trials={self._n_trials[j]:.0f}."
                )

    def _components(self) -> Binomials:
        shape = len(self.weights_), self.n_features_in_
        probabilities = check_probabilities(self.probabilities_, shape, "probabilities_")
        return Binomials(probabilities, self._n_trials)

    def _store_components(self, components: Binomials) -> None:
        self.probabilities_ = components.probabilities

    def _n_parameters(self) -> int:
        n_free_weights = len(self.weights_) - 1 if self.learn_weights else 0
        return self.probabilities_.size + n_free_weights

    def _initial_probabilities(self, source: RowSource, rng: np.random.Generator) -> Floats:
        n_components, n_features = self.n_components, source.shape[1]
        given = self.probabilities_init
        if given is None:
            return initial_success_probabilities(source, n_components, self._n_trials, rng)
        is_flat = n_features == 1 and np.ndim(given) == 1
        shape = (n_components,) if is_flat else (n_components, n_features)
        return check_probabilities(given, shape, "probabilities_init").reshape(n_components, -1)

    def _priors(self) -> BinomialPriors:
        given = 1 if self.probabilities_prior is None else self.probabilities_prior
        if np.isscalar(given):
            given = [given, given]
        beta_prior = check_shaped(given, (2,), "probabilities_prior")
        if beta_prior.min() < 1:
            raise ValueError("probabilities_prior must be at least 1: below that, it has no mode.")
        return BinomialPriors(beta_prior, self.weights_prior if self.learn_weights else None)

    def _prepare_em(self, source: RowSource) -> EMParts:
        n_components = int(self.n_components)
        given_weights = self._given_weights()
        require_memory(96 * n_components * source.shape[1], f"Fitting {n_components:,} components")

        def initialise(rng: np.random.Generator) -> Mixture:
            binomials = Binomials(self._initial_probabilities(source, rng), self._n_trials)
            if given_weights is None:
                return Mixture(np.full(n_components, 1 / n_components), binomials)
            return Mixture(given_weights, binomials)

        is_hard = self.assignment == "hard"
        step = binomial_em_step(source, self._n_trials, self._priors(), is_hard)
        return EMParts(initialise, step)

    def score_samples(self, X: ArrayLike) -> Floats:
        """Return each sample's log-likelihood, including the binomial coefficients."""
        matrix = self._conform(X)
        log_likelihoods = self._evaluate(matrix, "log_likelihood")
        source = ArrayRows(matrix, None, self.n_jobs)
        log_coefficients = source.map(
            lambda block: log_binomial_coefficients(block.X, self._n_trials), 50 * source.size
        )
        return log_likelihoods + np.concatenate(log_coefficients)
