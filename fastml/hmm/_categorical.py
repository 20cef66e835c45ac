"""The hidden Markov model with categorical emissions."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array
from fastml._shared.distributions import check_distributions
from fastml.hmm._base import (
    BYTES_PER_PARAMETER,
    EmissionInitialiser,
    EmissionSizes,
    HiddenMarkovModel,
)
from fastml.hmm._checks import CONCATENATE_HINT, PRIOR, check_prior
from fastml_kernels.chain.baum_welch import EmissionUpdate, HMMParameters, categorical_update
from fastml_kernels.chain.emissions import CategoricalEmissions
from fastml_kernels.chain.initialisation import from_symbol_clusters
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.chain.sampling import sample_given_states
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory


class CategoricalHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit discrete symbols.

    X is one column of the symbols 0, 1, 2, ..., in which NaN is a missing observation. Fit the
    model, or assign `startprob_`, `transmat_` and `emissionprob_`.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    startprob_prior : float or array-like of shape (n_components,), default=1.0
        The concentrations of a Dirichlet prior on the start probabilities: 2 adds one to each
        count. A probability that is zero stays zero.
    transmat_prior : float or array-like of shape (n_components, n_components), default=1.0
        The concentrations of a Dirichlet prior on each state's transition probabilities. A
        probability that is zero stays zero.
    emissionprob_prior : float or array-like of shape (n_components, n_features), default=1.0
        The concentrations of a Dirichlet prior on each state's emission probabilities.
    n_features : int, default=None
        The number of symbols. If it is None, `fit` sets it from `emissionprob_` or the data.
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
    params : str, default="ste"
        The parameters that `fit` updates: "s" for the start, "t" for the transition and "e" for the
        emission probabilities.
    init_params : str, default="ste"
        The parameters that `fit` initialises first, by the same letters. With "t" and "e", the
        states begin as clusters of symbols that have similar neighbours.
    implementation : {"log", "scaling"}, default="log"
        It has no effect: forward-backward uses scaling where that is safe, and otherwise log space.
    n_init : int, default=1
        The number of runs of Baum-Welch. The run with the highest likelihood is kept.
    n_jobs : int, default=None
        The number of threads, which divide the sequences among them. None uses all that the process
        may use.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The start probabilities: the distribution of the first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The transition probabilities, from the state of the row to that of the column.
    emissionprob_ : ndarray of shape (n_components, n_features)
        The emission probabilities of each symbol in each state.
    monitor_ : ConvergenceMonitor
        The log-likelihood of each iteration.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.hmm import CategoricalHMM
    >>> model = CategoricalHMM(2).fit([[0], [0], [1], [2], [2]], states=[0, 0, 0, 1, 1])
    >>> model.transmat_.round(2).tolist()
    [[0.67, 0.33], [0.0, 1.0]]
    >>> model.predict([[1], [None], [0], [2]]).tolist()
    [0, 0, 0, 1]
    """

    _rules: ClassVar = {
        **HiddenMarkovModel._rules,
        "emissionprob_prior": PRIOR,
        "n_features": params.integer(1) | params.NONE,
    }
    _state: ClassVar = {**HiddenMarkovModel._state, "emissionprob_": Array("f", None)}
    _letters: ClassVar = {**HiddenMarkovModel._letters, "e": "emissionprob_"}

    emissionprob_prior: Any
    emissionprob_: Floats
    n_features: Any

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_init: int = 1,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _n_symbols(self) -> int:
        return int(self.n_features or np.atleast_2d(self.emissionprob_).shape[-1])

    def _emission_parameters(self) -> Floats:
        shape = self.n_components, max(1, self._n_symbols())
        return check_distributions(np.atleast_2d(self.emissionprob_), shape, "emissionprob_")

    def _set_n_features(self, largest_symbol: int) -> None:
        """Take the number of symbols from `emissionprob_` if `fit` keeps it, else from the data."""
        if hasattr(self, "emissionprob_") and "e" not in self.init_params:
            self.n_features = self._n_symbols()
        else:
            self.n_features = largest_symbol + 1
        require_memory(
            BYTES_PER_PARAMETER * int(self.n_components) * self.n_features,
            f"A table of emission parameters for the symbols 0 to {self.n_features - 1:,} (if "
            "they are ids, number them from 0, as np.unique(X, return_inverse=True) does)",
        )

    def _check_observations(self, X: Matrix, schema: Schema, emission: Any) -> Ints:
        """Return the symbols as a vector, in which a missing value is the number of symbols."""
        if X.shape[1] != 1 and X.shape[0] != 1:
            raise ValueError(
                f"X must be one column of symbols, but its shape is {X.shape}. {CONCATENATE_HINT}"
            )
        symbols = observed = X.reshape(-1)
        is_float = symbols.dtype.kind == "f"
        if is_float:
            is_missing = np.isnan(symbols)
            observed = symbols[~is_missing]
            is_whole = np.isfinite(observed) & (observed == np.rint(observed))
            if not is_whole.all():
                raise ValueError(
                    f"Symbols should be integers, but X holds {observed[is_whole.argmin()]}."
                )
        if observed.min(initial=0) < 0:
            raise ValueError(f"Symbols should be nonnegative, but X holds {observed.min()}.")
        largest = int(observed.max(initial=0))
        if emission is None and self.n_features is None:
            self._set_n_features(largest)
        n_symbols = self._n_symbols()
        if largest >= n_symbols:
            raise ValueError(
                f"Largest symbol is {largest} but the model only emits symbols up to "
                f"{n_symbols - 1}. Set n_features before fitting to allow more."
            )
        if is_float:
            return np.where(is_missing, n_symbols, symbols.astype(float))
        return symbols

    def _observation_model(self, emission: Floats, observations: Ints) -> CategoricalEmissions:
        return CategoricalEmissions(emission, observations)

    def _prepare_em(
        self, observations: Ints, to_initialise: set[str], plan: SequencePlan
    ) -> tuple[EmissionInitialiser, EmissionUpdate]:
        n_states, n_symbols = shape = int(self.n_components), self._n_symbols()
        prior = check_prior(self.emissionprob_prior, shape, "emissionprob_prior")

        def add_emission(
            rng: np.random.Generator, initial: HMMParameters, is_hidden: bool
        ) -> HMMParameters:
            if "e" not in to_initialise:
                return initial._replace(emission=self._emission_parameters())
            # Clusters would not correspond to the states of given transitions.
            if is_hidden and "t" in to_initialise:
                return from_symbol_clusters(observations, n_symbols, n_states, plan, rng)
            weights = 1 - rng.random(shape) if is_hidden else np.ones(shape)
            return initial._replace(emission=weights / weights.sum(axis=1, keepdims=True))

        return add_emission, categorical_update(observations, prior)

    def _store_emission(self, emission: Floats) -> None:
        self.emissionprob_ = np.ascontiguousarray(emission)

    def _sample_observations(self, emission: Floats, states: Ints, rng: Any) -> Ints:
        symbols = np.empty(len(states), int)
        sample_given_states(emission, states, rng, symbols)
        return symbols[:, None]

    def _emission_sizes(self) -> EmissionSizes:
        n_parameters = int(self.n_components) * (self._n_symbols() - 1)
        return EmissionSizes(n_parameters, cost_per_step=0, values_per_step=1)
