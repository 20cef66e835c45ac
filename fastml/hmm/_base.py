"""The base class of hidden Markov models: Baum-Welch, scoring, decoding and sampling."""

import logging
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_dense, check_lengths
from fastml._base.estimator import Estimator, updates
from fastml._base.schema import Schema, learn
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_distributions
from fastml._warnings import warn
from fastml.hmm._checks import PRIOR, check_concatenated, check_prior, check_states
from fastml.hmm._monitor import ConvergenceMonitor
from fastml_kernels.chain import inference
from fastml_kernels.chain.baum_welch import (
    EmissionUpdate,
    HMMParameters,
    baum_welch_step,
    fit_supervised,
)
from fastml_kernels.chain.model import ObservationModel, make_chain
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.chain.sampling import sample_states
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.optimize.em import ConvergenceTest, EMResult, run_em_with_restarts
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory

LETTERS = params.instance(str | set | frozenset | list | tuple, "a string of letters")
DECODERS = params.one_of("viterbi", "map")
# The memory that a fit needs for each parameter, with its counts and padded copies.
BYTES_PER_PARAMETER = 200
# Random start and transition probabilities are drawn with this Dirichlet concentration. It keeps
# them near uniform, so that no transition is nearly ruled out from the beginning.
INITIAL_CONCENTRATION = 4.0
_logger = logging.getLogger("fastml.hmm")

# It takes a generator, parameters that lack the emissions, and whether the states are hidden. It
# adds the emissions or, if it clusters the observations, replaces all the parameters.
EmissionInitialiser: TypeAlias = Callable[[np.random.Generator, HMMParameters, bool], HMMParameters]


class EmissionSizes(NamedTuple):
    """The sizes by which work and memory are planned."""

    n_parameters: int  # free parameters
    cost_per_step: int  # multiply-adds
    values_per_step: int


class HiddenMarkovModel(Estimator):
    """A hidden Markov model. A subclass supplies the emissions.

    Users may assign the parameters directly, so every method checks them.
    """

    _is_row_wise = False
    _rules: ClassVar = {
        "n_components": params.integer(1),
        "startprob_prior": PRIOR,
        "transmat_prior": PRIOR,
        "algorithm": DECODERS,
        "random_state": params.RANDOM_STATE,
        "n_iter": params.integer(0),
        "tol": params.real(ends="[]"),
        "verbose": params.VERBOSE,
        "params": LETTERS,
        "init_params": LETTERS,
        "implementation": params.one_of("log", "scaling"),
        "n_init": params.integer(1),
        "n_jobs": params.N_JOBS,
    }
    _state: ClassVar = {
        "startprob_": Array("f", None),
        "transmat_": Array("f", None),
        "_history": Value(list),
    }
    # The attribute for each letter of `params` and `init_params`.
    _letters: ClassVar = {"s": "startprob_", "t": "transmat_"}

    n_components: int
    startprob_prior: Any
    transmat_prior: Any
    algorithm: str
    random_state: Any
    n_iter: int
    tol: float
    verbose: Any
    params: str
    init_params: str
    n_init: int
    n_jobs: int | None
    startprob_: Floats
    transmat_: Floats
    _history: list[float]
    _monitor: ConvergenceMonitor

    def _emission_parameters(self) -> Any:
        """Check the emission attributes, and return the parameters that they describe."""
        raise NotImplementedError

    def _check_observations(self, X: Matrix, schema: Schema, emission: Any) -> Any:
        """Return the checked observations. During `fit`, `emission` is None."""
        raise NotImplementedError

    def _observation_model(self, emission: Any, observations: Any) -> ObservationModel:
        """Return the emissions of these observations, as inference takes them."""
        raise NotImplementedError

    def _prepare_em(
        self, observations: Any, to_initialise: set[str], plan: SequencePlan
    ) -> tuple[EmissionInitialiser, EmissionUpdate]:
        """Return how to initialise the emissions with these letters, and how to update them."""
        raise NotImplementedError

    def _store_emission(self, emission: Any) -> None:
        """Set the fitted attributes that describe the emissions."""
        raise NotImplementedError

    def _sample_observations(self, emission: Any, states: Ints, rng: Any) -> Any:
        """Return a random observation from each of these states."""
        raise NotImplementedError

    def _emission_sizes(self) -> EmissionSizes:
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._letters.values():
            value = np.asarray(value, float)
        super().__setattr__(name, value)

    @property
    def monitor_(self) -> ConvergenceMonitor:
        """The history of the last fit. A monitor that is assigned decides when later fits stop."""
        if hasattr(self, "_monitor"):
            return self._monitor
        monitor = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        for log_likelihood in getattr(self, "_history", ()):
            monitor.report(log_likelihood)
        return monitor

    @monitor_.setter
    def monitor_(self, monitor: ConvergenceMonitor) -> None:
        self._monitor = monitor

    def _require_set(self, *names: str) -> None:
        """Raise NotFittedError unless these attributes are set, and check the hyperparameters."""
        missing = [name.lstrip("_") for name in names if not hasattr(self, name)]
        if missing:
            raise NotFittedError(
                f"{type(self).__name__} is not fitted. Call fit, or set {', '.join(missing)}."
            )
        params.check_params(type(self).__name__, self._rules, vars(self))

    def _checked_start(self) -> Floats:
        return check_distributions(self.startprob_, (self.n_components,), "startprob_")

    def _checked_transition(self) -> Floats:
        shape = self.n_components, self.n_components
        return check_distributions(self.transmat_, shape, "transmat_")

    def _check(self) -> HMMParameters:
        """Check and return the parameters. The name is hmmlearn's, whose tests call it."""
        self._require_set(*self._letters.values())
        with single_threaded_blas:
            return HMMParameters(
                self._checked_start(), self._checked_transition(), self._emission_parameters()
            )

    def _plan(self, lengths: Any, n_samples: int) -> SequencePlan:
        sizes = self._emission_sizes()
        lengths = check_lengths(lengths, n_samples)
        n_states = int(self.n_components)
        require_memory(
            BYTES_PER_PARAMETER * (n_states**2 + sizes.n_parameters),
            f"A model of {n_states:,} states and {sizes.n_parameters:,} emission parameters",
        )
        return SequencePlan(
            lengths,
            n_states,
            self.n_jobs,
            cost_per_step=sizes.cost_per_step,
            values_per_step=sizes.values_per_step,
            n_statistics=sizes.n_parameters,
        )

    def _prepare_inference(self, X: Any, lengths: Any) -> tuple[HMMParameters, Any, SequencePlan]:
        """Return the checked parameters and observations, and the plan of their sequences."""
        parameters = self._check()
        check_concatenated(X, lengths)
        if self.__sklearn_is_fitted__():
            self._check_names(X)
        matrix, schema = learn(X)
        check_dense(matrix, type(self).__name__)
        observations = self._check_observations(matrix, schema, parameters.emission)
        return parameters, observations, self._plan(lengths, len(observations))

    def _infer(self, driver: Callable[..., Any], X: Any, lengths: Any) -> Any:
        """Run one of the drivers of `chain.inference` on the sequences."""
        parameters, observations, plan = self._prepare_inference(X, lengths)
        with single_threaded_blas:
            model = self._observation_model(parameters.emission, observations)
            return driver(parameters.chain(), model, plan)

    def _letters_to_initialise(self) -> set[str]:
        """Return the letters in `init_params`, and those of the parameters that are not set."""
        for name in ("params", "init_params"):
            unknown = sorted(set(map(str, getattr(self, name))) - set(self._letters))
            if unknown:
                raise ValueError(
                    f"{name} has {unknown[0]!r}. The letters are {''.join(self._letters)!r}."
                )
        letters = set()
        for letter, name in self._letters.items():
            if not hasattr(self, name):
                letters.add(letter)
            elif letter in self.init_params:
                letters.add(letter)
                if not hasattr(self, "_history"):  # the user set it, not an earlier fit
                    _logger.warning(
                        "%s is set, but it will be overwritten, because init_params contains %r.",
                        name.lstrip("_"),
                        letter,
                    )
        return letters

    def _convergence_test(self) -> ConvergenceTest:
        # With n_iter=-1, the default monitor does not call a run converged for reaching the limit.
        monitor = getattr(self, "_monitor", None) or ConvergenceMonitor(self.tol, -1, False)

        def has_converged(history: list[float]) -> bool:
            if len(history) == 1:  # a new run has begun
                monitor.iter = 0
                monitor.history.clear()
            monitor.report(history[-1])
            return bool(monitor.converged)

        return has_converged

    def _baum_welch(
        self, observations: Any, known: Ints | None, to_initialise: set[str], plan: SequencePlan
    ) -> EMResult:
        """Estimate the parameters by EM or, if the states are `known`, by counting."""
        n_states = int(self.n_components)
        start_prior = check_prior(self.startprob_prior, (n_states,), "startprob_prior")
        transition_prior = check_prior(self.transmat_prior, (n_states, n_states), "transmat_prior")
        seed = params.draw_seed(self.random_state)
        add_emission, update_emission = self._prepare_em(observations, to_initialise, plan)
        step = baum_welch_step(
            update_emission, self.params, start_prior, transition_prior, plan, known
        )

        def initialise(rng: np.random.Generator) -> HMMParameters:
            is_hidden = known is None
            if is_hidden:
                rows = rng.dirichlet(np.full(n_states, INITIAL_CONCENTRATION), n_states + 1)
            else:
                rows = np.full((n_states + 1, n_states), 1 / n_states)
            initial = add_emission(rng, HMMParameters(rows[0], rows[1:], None), is_hidden)
            if "s" not in to_initialise:
                initial = initial._replace(start=self._checked_start())
            if "t" not in to_initialise:
                initial = initial._replace(transition=self._checked_transition())
            return initial

        if known is not None:
            parameters = fit_supervised(initialise(np.random.default_rng(seed)), step, len(known))
            return EMResult(parameters, history=[], converged=True)
        n_init = self.n_init if to_initialise else 1
        return run_em_with_restarts(
            initialise, step, self._convergence_test(), self.n_iter, n_init, seed, self.verbose
        )

    @updates
    def fit(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, states: ArrayLike | None = None
    ) -> Self:
        """Estimate the parameters by Baum-Welch or, given each step's state, by counting.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step: one column of symbols for
            `CategoricalHMM`, and dense numbers for `GaussianHMM`. NaN is a missing value.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        states : array-like of shape (n_samples,), default=None
            The known state of every step, from 0 to ``n_components - 1``.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        check_concatenated(X, lengths)
        self.__dict__.pop("feature_names_in_", None)
        matrix = self._learn_columns(X)
        to_initialise = self._letters_to_initialise()
        check_dense(matrix, type(self).__name__)
        observations = self._check_observations(matrix, self._schema, None)
        n_samples = len(observations)
        plan = self._plan(lengths, n_samples)
        known = None if states is None else check_states(states, n_samples, self.n_components)
        with single_threaded_blas:
            result = self._baum_welch(observations, known, to_initialise, plan)
        self.startprob_ = result.model.start
        self.transmat_ = result.model.transition
        self._store_emission(result.model.emission)
        self._history = result.history
        if not result.converged and self.n_iter > 1 and self.tol > -np.inf:
            message = f"{type(self).__name__} stopped at n_iter={self.n_iter} before it converged."
            warn(message, ConvergenceWarning)
        return self

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the log-likelihood of all the sequences. It is −inf if one is impossible.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self._infer(inference.log_likelihood, X, lengths)

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Floats]:
        """Return the log-likelihood of all the sequences, and each step's posterior of each state.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self._infer(inference.posteriors, X, lengths)

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return the posterior of each state at each step, by forward-backward.

        An observation that is impossible under the model is treated as missing.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self.score_samples(X, lengths)[1]

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Ints]:
        """Return the log-probability and the states of the most probable path, by Viterbi.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        algorithm : {"viterbi", "map"}, default=None
            "map" gives the expected number of correct states, and each step's most probable one.
            None is the model's `algorithm`.
        """
        params.check_params("decode", {"algorithm": DECODERS | params.NONE}, locals())
        if (algorithm or self.algorithm) == "viterbi":
            return self._infer(inference.viterbi_paths, X, lengths)
        posteriors = self.predict_proba(X, lengths)
        return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Ints:
        """Return the most probable state of each step, by the model's `algorithm`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self.decode(X, lengths)[1]

    def log_forward(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln αₜ(i), the log-probability of the observations up to t and of state i at t.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self._infer(inference.log_alpha, X, lengths)

    def log_viterbi(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln δₜ(i), the log-probability of the best path that ends in state i at step t.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return self._infer(inference.log_delta, X, lengths)

    def log_backward(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln βₜ(i), the log-probability of the observations after t, given state i at t.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        parameters, observations, plan = self._prepare_inference(X, lengths)
        # β is the forward recursion in reversed time, before each step's own emission.
        chain = make_chain(np.zeros(self.n_components), safe_log(parameters.transition).T)
        reversed_plan = self._plan(np.diff(plan.bounds)[::-1], len(observations))
        with single_threaded_blas:
            model = self._observation_model(parameters.emission, observations[::-1])
            return inference.log_predicted(chain, model, reversed_plan)[::-1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Any, Ints]:
        """Draw a random sequence.

        Parameters
        ----------
        n_samples : int, default=1
            The number of steps.
        random_state : int or RandomState, default=None
            The seed of the draws. None is the model's `random_state`.
        currstate : int, default=None
            The first state. None draws it from `startprob_`.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The observations.
        states : ndarray of shape (n_samples,)
            The states that emitted them.
        """
        rules = {"n_samples": params.integer(1), "random_state": params.RANDOM_STATE}
        params.check_params("sample", rules, locals())
        start, transition, emission = self._check()
        n_values = int(n_samples) * self._emission_sizes().values_per_step
        require_memory(32 * n_values, f"Drawing {n_samples:,} steps")
        if currstate is not None:
            start = (np.arange(len(start)) == currstate).astype(float)
            if not start.any():
                raise ValueError(f"currstate must be a state, from 0 to {len(start) - 1}.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        states = sample_states(start, transition, int(n_samples), rng)
        with single_threaded_blas:
            return self._sample_observations(emission, states, rng), states

    def get_stationary_distribution(self) -> Floats:
        """Return a stationary distribution π of the states, for which π·A = π."""
        self._require_set("transmat_")
        transition = self._checked_transition()
        n_states = len(transition)
        # The equations (Aᵀ − I)·π = 0, and then Σπ = 1.
        system = np.vstack([transition.T - np.eye(n_states), np.ones(n_states)])
        right_side = np.append(np.zeros(n_states), 1)
        with single_threaded_blas:
            stationary = np.linalg.lstsq(system, right_side)[0].clip(0)
        return stationary / stationary.sum()

    def _n_parameters(self) -> int:
        # The start has n − 1 free parameters, and the transitions have n·(n − 1).
        return self.n_components**2 - 1 + self._emission_sizes().n_parameters

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return Akaike's information criterion, −2·ln L + 2·parameters. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion, −2·ln L + parameters·ln n. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The sequences end to end, with a row for each step.
        lengths : array-like of shape (n_sequences,), default=None
            The number of steps of each sequence. None is one sequence.
        """
        return -2 * self.score(X, lengths) + self._n_parameters() * math.log(len(X))
