"""What hidden Markov models share: their chain, Baum-Welch, and every question about sequences."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import check_random_state

from fastml._base import params
from fastml._base.checks import check_dense, check_lengths
from fastml._base.estimator import Estimator, updates
from fastml._base.schema import Schema, learn
from fastml._base.state import Array, Value
from fastml._shared.distributions import check_distributions, check_shaped
from fastml.hmm._monitor import ConvergenceMonitor
from fastml.hmm._sequences import refuse_nested
from fastml_kernels.chain import inference
from fastml_kernels.chain.baum_welch import Learner, Model, recount, step_of
from fastml_kernels.chain.emissions import walk
from fastml_kernels.chain.model import new_chain
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.mixture.em import best_climb
from fastml_kernels.mixture.probabilities import logs_of
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.capacity import require_memory

PRIOR = params.real(0) | params.ARRAY
LETTERS = params.instance(str | set | frozenset | list | tuple, "a string of letters")
DECODERS = params.one_of("viterbi", "map")
# What a fit needs for each parameter, with its counts and padded copies.
PARAMETER_BYTES = 200
_log = logging.getLogger("fastml.hmm")
# Given a random stream, a first model and whether the states are hidden: it adds the emissions or,
# if it clusters the observations, returns a whole model in its place.
Start: TypeAlias = Callable[[np.random.Generator, Model, bool], Model]


def check_prior(value: Any, shape: tuple[int, ...], name: str, least: float = 0) -> Floats:
    """Return a prior, stretched to the shape of what it is about."""
    array = check_shaped(value, np.shape(value), name)
    if array.min(initial=least) < least:
        raise ValueError(f"{name} must be at least {least}.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has the shape {array.shape}, which does not fit {shape}."
        ) from None


class HiddenMarkovModel(Estimator):
    """Users may set the parameters, so every call checks them. Subclasses are the emissions."""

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

    def _emissions(self) -> Any:
        """Return the emissions that the attributes describe, once they are checked."""
        raise NotImplementedError

    def _observations(self, X: Matrix, schema: Schema, emissions: Any) -> Any:
        """Return the checked data. There are no emissions yet if it is for a fit."""
        raise NotImplementedError

    def _observer(self, emissions: Any, data: Any) -> Any:
        raise NotImplementedError

    def _training(self, data: Any, drawn: set[str], plan: Plan) -> tuple[Start, Learner]:
        """Return how to start, and the learner of the emissions that this gives.

        The start draws the emissions' letters in `drawn`.
        """
        raise NotImplementedError

    def _publish(self, emissions: Any) -> None:
        raise NotImplementedError

    def _draw(self, emissions: Any, states: Ints, random: Any) -> Any:
        raise NotImplementedError

    def _sizes(self) -> tuple[int, int, int]:
        """Return the emissions' free parameters, the multiply-adds of a step, and its values."""
        raise NotImplementedError

    def __setattr__(self, name: str, value: Any) -> None:
        is_given = name in self._letters.values()
        super().__setattr__(name, np.asarray(value, float) if is_given else value)

    @property
    def monitor_(self) -> ConvergenceMonitor:
        """The history of the last fit. A monitor that is assigned decides when later fits stop."""
        if "_monitor" in vars(self):
            return vars(self)["_monitor"]
        monitor = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        for log_prob in vars(self).get("_history", ()):
            monitor.report(log_prob)
        return monitor

    @monitor_.setter
    def monitor_(self, monitor: ConvergenceMonitor) -> None:
        self._monitor = monitor

    def _require_set(self, *names: str) -> None:
        if missing := [name.lstrip("_") for name in names if name not in vars(self)]:
            raise NotFittedError(
                f"{type(self).__name__} is not fitted. Call fit, or set {', '.join(missing)}."
            )
        params.check_params(type(self).__name__, self._rules, vars(self))

    def _distribution(self, name: str, n_axes: int) -> Floats:
        return check_distributions(vars(self)[name], (self.n_components,) * n_axes, name)

    def _check(self) -> Model:
        self._require_set(*self._letters.values())
        with single_threaded_blas:
            chain = self._distribution("startprob_", 1), self._distribution("transmat_", 2)
            return Model(*chain, self._emissions())

    def _plan(self, lengths: Any, n_rows: int) -> Plan:
        n_free, cost, n_values = self._sizes()
        lengths, k = check_lengths(lengths, n_rows), int(self.n_components)
        require_memory(
            PARAMETER_BYTES * (k * k + n_free),
            f"A model of {k:,} states and {n_free:,} emission parameters",
        )
        return Plan(lengths, k, self.n_jobs, cost, n_values, n_free)

    def _read(self, X: Any, lengths: Any) -> tuple[Model, Any, Plan]:
        model = self._check()
        refuse_nested(X, lengths)
        if self.__sklearn_is_fitted__():
            self._check_names(X)
        matrix, schema = learn(X)
        check_dense(matrix, type(self).__name__)
        data = self._observations(matrix, schema, model.emissions)
        return model, data, self._plan(lengths, len(data))

    def _ask(self, question: Callable[..., Any], X: Any, lengths: Any, **options: Any) -> Any:
        model, data, plan = self._read(X, lengths)
        with single_threaded_blas:
            return question(model.chain(), self._observer(model.emissions, data), plan, **options)

    def _drawn_letters(self) -> set[str]:
        for name in ("params", "init_params"):
            if unknown := sorted(set(map(str, getattr(self, name))) - set(self._letters)):
                raise ValueError(
                    f"{name} has {unknown[0]!r}. The letters are {''.join(self._letters)!r}."
                )
        for letter, name in self._letters.items():
            if letter in self.init_params and name in vars(self) and "_history" not in vars(self):
                message = "%s is set, but it will be overwritten, because init_params contains %r."
                _log.warning(message, name.lstrip("_"), letter)
        return {
            k
            for k, name in self._letters.items()
            if k in self.init_params or name not in vars(self)
        }

    def _known_states(self, states: Any, n_rows: int) -> Ints:
        given = np.asarray(states)
        given = given[:, 0] if given.shape[1:] == (1,) else given
        if given.shape != (n_rows,):
            raise ValueError(f"states has the shape {given.shape}, but X has {n_rows} samples.")
        if given.dtype.kind not in "biuf" or not np.isin(given, range(self.n_components)).all():
            raise ValueError(f"states must be whole numbers from 0 to {self.n_components - 1}.")
        return given.astype(int)

    def _stopping_rule(self) -> Callable[[list[float]], bool]:
        monitor = vars(self).get("_monitor") or ConvergenceMonitor(self.tol, -1, False)

        def has_converged(history: list[float]) -> bool:
            if len(history) == 1:
                monitor.iter = 0
                monitor.history.clear()
            monitor.report(history[-1])
            return bool(monitor.converged)

        return has_converged

    @updates
    def fit(
        self, X: ArrayLike, lengths: ArrayLike | None = None, *, states: ArrayLike | None = None
    ) -> Self:
        """Learn by Baum-Welch or, given each step's state, by counting.

        X holds the sequences end to end, and `lengths` their lengths.
        """
        refuse_nested(X, lengths)
        self.__dict__.pop("feature_names_in_", None)
        matrix, k, drawn = self._learn_columns(X), int(self.n_components), self._drawn_letters()
        check_dense(matrix, type(self).__name__)
        data = self._observations(matrix, self._schema, None)
        plan = self._plan(lengths, len(data))
        known = None if states is None else self._known_states(states, len(data))
        priors = (
            check_prior(self.startprob_prior, (k,), "startprob_prior"),
            check_prior(self.transmat_prior, (k, k), "transmat_prior"),
        )

        def start(random: np.random.Generator) -> Model:
            draws = np.full((k + 1, k), 1 / k)
            if known is None:  # near even, so that no move starts out all but ruled out
                draws = random.dirichlet(np.full(k, 4.0), k + 1)
            first = complete(random, Model(draws[0], draws[1:], None), known is None)
            return Model(
                first.start if "s" in drawn else self._distribution("startprob_", 1),
                first.moves if "t" in drawn else self._distribution("transmat_", 2),
                first.emissions,
            )

        seed, n_init = params.draw_seed(self.random_state), self.n_init if drawn else 1
        with single_threaded_blas:
            complete, learner = self._training(data, drawn, plan)
            step = step_of(learner, self.params, priors, plan, known)
            if known is None:
                rule = self._stopping_rule()
                model, history, converged = best_climb(
                    start, step, rule, self.n_iter, n_init, seed, self.verbose
                )
            else:
                model = recount(start(np.random.default_rng(seed)), step, len(data))
                history, converged = [], True
        self.startprob_, self.transmat_, self._history = model.start, model.moves, history
        self._publish(model.emissions)
        if not converged and self.n_iter > 1 and self.tol > -np.inf:
            message = f"{type(self).__name__} stopped at n_iter={self.n_iter} before it converged."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        return self

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the log-likelihood of all the sequences. It is −inf if one is impossible."""
        return self._ask(inference.log_total, X, lengths)

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, Floats]:
        """Return `score` and `predict_proba`."""
        return self._ask(inference.posteriors, X, lengths)

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return each state's probability at each step. An impossible step counts as a gap."""
        return self.score_samples(X, lengths)[1]

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, Ints]:
        """Return the best path's log-probability, and its states.

        For "map", return the expected number of right states, and each step's most probable one.
        """
        params.check_params("decode", {"algorithm": DECODERS | params.NONE}, locals())
        if (algorithm or self.algorithm) == "viterbi":
            return self._ask(inference.best_paths, X, lengths)
        posteriors = self.predict_proba(X, lengths)
        return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Ints:
        """Return the states of `decode`."""
        return self.decode(X, lengths)[1]

    def log_forward(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln αₜ(i), the log-probability of the steps up to t and of state i at t."""
        return self._ask(inference.log_table, X, lengths)

    def log_viterbi(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln δₜ(i), which is as `log_forward` for the best path alone."""
        return self._ask(inference.log_table, X, lengths, is_best=True)

    def log_backward(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Floats:
        """Return ln βₜ(i), the log-probability of the steps after t, given state i at t."""
        model, data, plan = self._read(X, lengths)
        chain = new_chain(np.zeros(len(model.start)), logs_of(model.moves).T)
        plan = self._plan(np.diff(plan.bounds)[::-1], len(data))
        with single_threaded_blas:
            observer = self._observer(model.emissions, data[::-1])
            return inference.log_table(chain, observer, plan, has_evidence=False)[::-1]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Any, Ints]:
        """Return a random sequence and its states, of which the first is `currstate` if given."""
        rules = {"n_samples": params.integer(1), "random_state": params.RANDOM_STATE}
        params.check_params("sample", rules, locals())
        start, moves, emissions = self._check()
        require_memory(32 * int(n_samples) * self._sizes()[2], f"Drawing {n_samples:,} steps")
        if currstate is not None:
            start = 1.0 * (np.arange(len(start)) == currstate)
            if not start.any():
                raise ValueError(f"currstate must be a state, from 0 to {len(start) - 1}.")
        random = check_random_state(self.random_state if random_state is None else random_state)
        states = walk(start, moves, int(n_samples), random)
        with single_threaded_blas:
            return self._draw(emissions, states, random), states

    def get_stationary_distribution(self) -> Floats:
        """Return a distribution of states that a move leaves as it is."""
        self._require_set("transmat_")
        moves = self._distribution("transmat_", 2)
        system = np.vstack([moves.T - np.eye(len(moves)), np.ones(len(moves))])
        with single_threaded_blas:
            shares = np.linalg.lstsq(system, np.eye(len(system))[-1])[0].clip(0)
        return shares / shares.sum()

    def _n_parameters(self) -> int:
        return self.n_components**2 - 1 + self._sizes()[0]

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return Akaike's criterion, −2·ln L + 2·parameters. Lower is better."""
        return -2 * self.score(X, lengths) + 2 * self._n_parameters()

    def bic(self, X: Any, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian criterion, −2·ln L + parameters·ln n. Lower is better."""
        return -2 * self.score(X, lengths) + self._n_parameters() * math.log(len(X))
