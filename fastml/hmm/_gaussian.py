"""The hidden Markov model with Gaussian emissions."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array
from fastml._shared.distributions import check_definite, check_shaped
from fastml.hmm._base import EmissionInitialiser, EmissionSizes, HiddenMarkovModel
from fastml.hmm._checks import PRIOR, check_prior
from fastml_kernels.chain.baum_welch import (
    EmissionUpdate,
    GaussianPrior,
    HMMParameters,
    gaussian_update,
    regularise_collapsed,
)
from fastml_kernels.chain.emissions import GaussianEmissions
from fastml_kernels.chain.initialisation import from_incomplete_rows, from_row_clusters
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.data.extremes import max_abs
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.mixture import covariances
from fastml_kernels.mixture.gaussians import Gaussians, diagonals, outer_products
from fastml_kernels.mixture.initialisation import data_covariances, sample_centres
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix

# hmmlearn's defaults, which "auto" reduces for features of small variance.
DEFAULT_MIN_COVAR = 1e-3
DEFAULT_COVARS_PRIOR = 1e-2


class GaussianHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit Gaussian vectors.

    NaN is a missing value, and the rest of its row still counts. Fit the model, or assign
    `startprob_`, `transmat_`, `means_` and `covars_`.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
        A diagonal covariance matrix for each state, a full matrix for each, one full matrix for all
        of them, or a single variance for each.
    min_covar : float or "auto", default="auto"
        It is added to the initial variances, and to any that collapse. "auto" is 0.001, or a
        hundredth of a feature's variance if that is less. Outliers and the distances between
        clusters do not count in that variance.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The concentrations of a Dirichlet prior on the start probabilities: 2 adds one to each
        count. A probability that is zero stays zero.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The concentrations of a Dirichlet prior on each state's transition probabilities. A
        probability that is zero stays zero.
    means_prior : float or array-like of shape (n_components, n_features), default=0
        The prior means.
    means_weight : float or array-like of shape (n_components, n_features), default=0
        The number of observations that the prior means count for.
    covars_prior : float, array-like or "auto", default="auto"
        What is added to each state's scatter matrix. "auto" is 0.01, or a tenth of a feature's
        variance if that is less, again without outliers and the distances between clusters.
    covars_weight : float, default=1
        The degrees of freedom of the covariances' prior.
    algorithm : {"viterbi", "map"}, default="viterbi"
        What `predict` returns: the most probable path, or each step's most probable state.
    random_state : int or RandomState, default=None
        The seed of the initialisation and of `sample`.
    n_iter : int, default=10
        The maximum number of Baum-Welch iterations.
    tol : float, default=0.01
        Baum-Welch stops when the log-likelihood gains less than this. ``-inf`` runs all the
        iterations.
    verbose : bool, default=False
        Whether to show a progress bar.
    params : str, default="stmc"
        The parameters that `fit` updates: "s" for the start and "t" for the transition
        probabilities, "m" for the means and "c" for the covariances.
    init_params : str, default="stmc"
        The parameters that `fit` initialises first, by the same letters. The initial means come
        from k-means. If "t", "m" and "c" are all initialised, all four come from its clusters.
        Otherwise the initial covariances are those of the whole data.
    implementation : {"log", "scaling"}, default="log"
        It has no effect: forward-backward uses scaling where that is safe, and otherwise log space.
    n_init : int, default=1
        The number of runs of Baum-Welch. The run with the highest likelihood is kept.
    n_jobs : int, default=None
        The number of threads, which divide the sequences among them. None uses all that the process
        may use.

    Attributes
    ----------
    means_ : ndarray of shape (n_components, n_features)
        The states' means.
    covars_ : ndarray of shape (n_components, n_features, n_features)
        The states' covariances. With k states and d features, it may also be assigned in the shape
        (k, d) for "diag", (d, d) for "tied" and (k,) for "spherical".
    n_features : int
        The number of features.
    startprob_ : ndarray of shape (n_components,)
        The start probabilities: the distribution of the first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The transition probabilities, from the state of the row to that of the column.
    monitor_ : ConvergenceMonitor
        The log-likelihood of each iteration.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.hmm import GaussianHMM
    >>> X = [[0.1], [-0.1], [0.0], [5.1], [4.9], [None], [5.0], [0.0], [0.2]]
    >>> model = GaussianHMM(2, n_iter=50, random_state=0).fit(X)
    >>> model.means_[model.predict(X), 0].round().tolist()
    [0.0, 0.0, 0.0, 5.0, 5.0, 5.0, 5.0, 0.0, 0.0]
    """

    _rules: ClassVar = {
        **HiddenMarkovModel._rules,
        "covariance_type": params.one_of(*covariances.TYPES),
        "min_covar": params.real(0) | params.one_of("auto"),
        "means_prior": params.real(ends="()") | params.ARRAY,
        "means_weight": PRIOR,
        "covars_prior": PRIOR | params.one_of("auto"),
        "covars_weight": params.real(0),
    }
    _state: ClassVar = {
        **HiddenMarkovModel._state,
        "means_": Array("f", None),
        "_covars_": Array("f", None),
    }
    _letters: ClassVar = {**HiddenMarkovModel._letters, "m": "means_", "c": "_covars_"}

    covariance_type: str
    min_covar: Any
    means_prior: Any
    means_weight: Any
    covars_prior: Any
    covars_weight: float
    means_: Floats
    _covars_: Floats

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | str = "auto",
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0,
        means_weight: Any = 0,
        covars_prior: Any = "auto",
        covars_weight: float = 1,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    @property
    def n_features(self) -> int:
        """The number of features. The means or the data decide it, so assigning has no effect."""
        return self.means_.shape[-1] if hasattr(self, "means_") else self.n_features_in_

    @n_features.setter
    def n_features(self, _: int) -> None:
        pass

    @property
    def covars_(self) -> Floats:
        """A copy of the covariances, as full matrices."""
        self._require_set("_covars_")
        n_features = self.n_features if hasattr(self, "means_") else self._covars_.shape[-1]
        expanded, _ = self._checked_covariances(n_features)
        return expanded if expanded.ndim == 3 else expanded[:, None] * np.eye(n_features)

    @covars_.setter
    def covars_(self, value: Any) -> None:
        self._covars_ = np.array(value, float)

    def _checked_covariances(self, n_features: int) -> tuple[Floats, Floats]:
        """Return the expanded covariances and their precision Cholesky factors.

        They may have been assigned in the compact shape, or in a larger one with the same content.
        """
        given = self._covars_
        covariance_type = self.covariance_type
        n_states = self.n_components
        full_shape = n_states, n_features, n_features
        if covariance_type == "spherical" and given.size == n_states:
            given = given.reshape(n_states)
        if covariance_type in ("diag", "spherical") and given.shape == full_shape:
            off_diagonal = given * (1 - np.eye(n_features))
            if not off_diagonal.any():
                given = diagonals(given)
        if covariance_type == "spherical" and given.shape == (n_states, n_features):
            spread_within_state = np.ptp(given, axis=1)
            if not spread_within_state.any():
                given = given[:, 0]
        if covariance_type == "tied" and given.shape == full_shape:
            spread_between_states = np.ptp(given, axis=0)
            if not spread_between_states.any():
                given = given[0]
        return check_definite(given, covariance_type, n_states, n_features, "covars_")

    def _checked_means(self, n_features: int) -> Floats:
        means = check_shaped(self.means_, (self.n_components, n_features), "means_")
        check_products(abs(means).max(), "means_")
        return means

    def _emission_parameters(self) -> Gaussians:
        n_features = max(1, np.atleast_2d(self.means_).shape[-1])
        means = self._checked_means(n_features)
        expanded, precision_cholesky = self._checked_covariances(n_features)
        return Gaussians(means, expanded, precision_cholesky=precision_cholesky)

    def _check_observations(self, X: Matrix, schema: Schema, emission: Any) -> Floats:
        check_products(check_finite(X, schema, self.n_jobs, allow_nan=True))
        if emission is None and "m" in self.init_params:
            self.__dict__.pop("means_", None)  # so that X decides `n_features`
        if X.shape[1] != self.n_features:
            raise ValueError(
                f"X has {X.shape[1]} features, but GaussianHMM is expecting {self.n_features} "
                "features as input."
            )
        return X

    def _has_missing(self, X: Floats) -> bool:
        return bool(np.isnan(max_abs(X, self.n_jobs)))

    def _observation_model(self, emission: Gaussians, observations: Floats) -> GaussianEmissions:
        gaussians = Gaussians(
            emission.means,
            emission.covariances,
            has_missing=self._has_missing(observations),
            precision_cholesky=emission.precision_cholesky,
        )
        return GaussianEmissions(gaussians, observations)

    def _prior(self, variances: Floats) -> GaussianPrior:
        n_states, n_features = shape = self.n_components, len(variances)
        is_full = covariances.has_full_matrices(self.covariance_type)
        means = check_prior(self.means_prior, shape, "means_prior", min_value=-np.inf)
        means_weight = check_prior(self.means_weight, shape, "means_weight")
        given = self.covars_prior
        if isinstance(given, str):
            scaled = covariances.scale_to_variances(DEFAULT_COVARS_PRIOR, variances)
            given = outer_products(np.sqrt(scaled)[None], is_full)
        elif self.covariance_type == "spherical" and np.shape(given) == (n_states,):
            given = np.reshape(given, (n_states, 1))
        if is_full:
            sum_squares = check_prior(given, (*shape, n_features), "covars_prior", -np.inf)
            weight = float(self.covars_weight) - n_features
        else:
            sum_squares = check_prior(given, shape, "covars_prior")
            weight = float(self.covars_weight) - 1
        return GaussianPrior(
            means=means,
            means_weight=means_weight,
            sum_squares=sum_squares,
            sum_squares_weight=max(weight, 0),
        )

    def _prepare_em(
        self, observations: Floats, to_initialise: set[str], plan: SequencePlan
    ) -> tuple[EmissionInitialiser, EmissionUpdate]:
        X = observations
        n_states, n_features = int(self.n_components), X.shape[1]
        covariance_type = self.covariance_type
        has_missing = self._has_missing(X)
        source = ArrayRows(X, None, self.n_jobs)
        feature_means, variances = covariances.column_moments(source)
        robust_variances = covariances.robust_variances(source, variances)
        prior = self._prior(robust_variances)
        if self.min_covar == "auto":
            min_covar = covariances.scale_to_variances(DEFAULT_MIN_COVAR, robust_variances)
        else:
            min_covar = np.full(n_features, float(self.min_covar))
        if "c" in to_initialise:
            overall = data_covariances(
                source, feature_means, variances, n_states, covariance_type, min_covar
            )
            initial_covariances = regularise_collapsed(overall, min_covar, covariance_type)
        else:
            initial_covariances, _ = self._checked_covariances(n_features)

        def add_emission(
            rng: np.random.Generator, initial: HMMParameters, is_hidden: bool
        ) -> HMMParameters:
            if "m" not in to_initialise:
                means = self._checked_means(n_features)
            elif is_hidden:
                means = sample_centres(X, feature_means, n_states, rng, self.n_jobs)
            else:
                means = np.tile(feature_means, (n_states, 1))
            if not (is_hidden and {"t", "m", "c"} <= to_initialise):
                return initial._replace(emission=Gaussians(means, initial_covariances, has_missing))
            if has_missing:
                return from_incomplete_rows(
                    X, means, feature_means, covariance_type, min_covar, plan
                )
            return from_row_clusters(X, means, covariance_type, min_covar, plan)

        return add_emission, gaussian_update(X, prior, covariance_type, min_covar)

    def _store_emission(self, emission: Gaussians) -> None:
        self.means_ = emission.means.copy()
        self._covars_ = covariances.compact(emission.covariances, self.covariance_type)

    def _sample_observations(self, emission: Gaussians, states: Ints, rng: Any) -> Floats:
        return emission.sample(states, rng)

    def _emission_sizes(self) -> EmissionSizes:
        n_states, n_features = int(self.n_components), self.n_features
        covariance_type = self.covariance_type
        n_covariance = covariances.n_covariance_parameters(covariance_type, n_states, n_features)
        cost_per_feature = n_features if covariances.has_full_matrices(covariance_type) else 4
        return EmissionSizes(
            n_parameters=n_states * n_features + n_covariance,
            cost_per_step=n_states * n_features * cost_per_feature,
            values_per_step=n_features,
        )
