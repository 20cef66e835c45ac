"""Hidden Markov models of symbols."""

from typing import Any, ClassVar

import numpy as np

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._base.schema import Schema
from fastml._base.state import Array
from fastml._shared.distributions import check_distributions
from fastml.hmm._hmm import PARAMETER_BYTES, PRIOR, HiddenMarkovModel, Start, check_prior
from fastml.hmm._sequences import END_TO_END
from fastml_kernels.chain.baum_welch import Learner, Model, symbol_learner
from fastml_kernels.chain.emissions import Symbols, draw_from
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.chain.starts import from_symbol_clusters
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix
from fastml_kernels.runtime.capacity import require_memory


class CategoricalHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit symbols.

    X is one column of the symbols 0, 1, 2, ..., in which NaN is a step that was not observed. Fit
    the model, or set `startprob_`, `transmat_` and `emissionprob_` by hand.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    startprob_prior, transmat_prior, emissionprob_prior : float or array-like, default=1.0
        The concentrations of Dirichlet priors: 2 adds one to each count. A start or a move whose
        probability is zero stays so.
    n_features : int, default=None
        The number of symbols. If it is None, `fit` sets it from `emissionprob_` or the data.
    algorithm : {"viterbi", "map"}, default="viterbi"
        What `predict` gives: the most probable path, or each step's most probable state.
    random_state : int or RandomState, default=None
        Seeds the starts and `sample`.
    n_iter, tol : int and float, default=10 and 0.01
        The most iterations, and the least gain in log-likelihood to go on. `-inf` runs them all.
    verbose : bool, default=False
        Shows a progress bar.
    params, init_params : str, default="ste"
        Which of the starts, transitions and emissions are learned, and which are first set anew.
        With "t" and "e", the states start as clusters of symbols that have like neighbours.
    implementation : {"log", "scaling"}, default="log"
        Only a hint: each sequence is scaled where that is safe, and otherwise taken in logarithms.
    n_init : int, default=1
        The runs of Baum-Welch. The one of the highest likelihood is kept.
    n_jobs : int, default=None
        The threads, which share the sequences. None is all that the process may use.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
        The probability of each first state.
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of the move from each state to each.
    emissionprob_ : ndarray of shape (n_components, n_features)
        The probability of each symbol in each state.
    monitor_ : ConvergenceMonitor
        The log-likelihood of each iteration.
    n_features_in_, feature_names_in_
        The columns' number, and their names if X had any.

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

    def _emissions(self) -> Floats:
        shape = self.n_components, max(1, self._n_symbols())
        return check_distributions(np.atleast_2d(self.emissionprob_), shape, "emissionprob_")

    def _observations(self, X: Matrix, schema: Schema, emissions: Any) -> Ints:
        if X.shape[1] != 1 and X.shape[0] != 1:
            raise ValueError(
                f"X must be one column of symbols, but its shape is {X.shape}. {END_TO_END}"
            )
        symbols = X.reshape(-1)
        is_gap = np.isnan(symbols) if symbols.dtype.kind == "f" else None
        seen = symbols if is_gap is None else symbols[~is_gap]
        if (
            is_gap is not None
            and not (is_whole := np.isfinite(seen) & (seen == np.rint(seen))).all()
        ):
            raise ValueError(f"Symbols should be integers, but X holds {seen[is_whole.argmin()]}.")
        if seen.min(initial=0) < 0:
            raise ValueError(f"Symbols should be nonnegative, but X holds {seen.min()}.")
        largest = int(seen.max(initial=0))
        if emissions is None and self.n_features is None:
            is_kept = "emissionprob_" in vars(self) and "e" not in self.init_params
            self.n_features = self._n_symbols() if is_kept else largest + 1
            require_memory(
                PARAMETER_BYTES * int(self.n_components) * self.n_features,
                f"A table of emission parameters for the symbols 0 to {self.n_features - 1:,} (if "
                "they are ids, number them from 0, as np.unique(X, return_inverse=True) does)",
            )
        if largest >= self._n_symbols():
            raise ValueError(
                f"Largest symbol is {largest} but the model only emits symbols up to "
                f"{self._n_symbols() - 1}. Set n_features before fitting to allow more."
            )
        return (
            symbols
            if is_gap is None
            else np.where(is_gap, self._n_symbols(), symbols.astype(float))
        )

    def _observer(self, emissions: Floats, data: Ints) -> Symbols:
        return Symbols(emissions, data)

    def _training(self, data: Ints, drawn: set[str], plan: Plan) -> tuple[Start, Learner]:
        k, n_symbols = shape = int(self.n_components), self._n_symbols()
        prior = check_prior(self.emissionprob_prior, shape, "emissionprob_prior")

        def start(random: np.random.Generator, first: Model, is_hidden: bool) -> Model:
            if "e" not in drawn:
                return first._replace(emissions=self._emissions())
            if is_hidden and "t" in drawn:  # clusters would not match given transitions' states
                return from_symbol_clusters(data, n_symbols, k, plan, random)
            draws = 1 - random.random(shape) if is_hidden else np.ones(shape)
            return first._replace(emissions=draws / draws.sum(axis=1, keepdims=True))

        return start, symbol_learner(data, prior)

    def _publish(self, emissions: Floats) -> None:
        self.emissionprob_ = np.ascontiguousarray(emissions)

    def _draw(self, emissions: Floats, states: Ints, random: Any) -> Ints:
        symbols = np.empty(len(states), int)
        draw_from(emissions, states, random, symbols)
        return symbols[:, None]

    def _sizes(self) -> tuple[int, int, int]:
        return int(self.n_components) * (self._n_symbols() - 1), 0, 1
