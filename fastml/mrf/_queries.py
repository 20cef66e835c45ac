"""Questions about a product of factors, asked by the names of its variables and states."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._base import params
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor, probabilities
from fastml_kernels.graphical.gibbs import gibbs
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

Assignment = Mapping[Any, Any]
_SAMPLING = {
    "n_samples": params.integer(1),
    "burn_in": params.integer(0),
    "thin": params.integer(1),
    "random_state": params.RANDOM_STATE,
    "verbose": params.VERBOSE,
}


class Named(NamedTuple):
    """Factors of numbered variables, with each variable's number and each state's."""

    numbers: dict[Any, int]
    states: list[dict[Any, int]]
    factors: list[Factor]

    @property
    def sizes(self) -> list[int]:
        """The number of states of each variable."""
        return [len(states) for states in self.states]

    def number(self, name: Any) -> int:
        """Return a variable's number."""
        if name not in self.numbers:
            raise ValueError(f"The model has no variable named {name!r}.")
        return self.numbers[name]

    def several(self, names: Any) -> list[int]:
        """Return the numbers of one variable, or of a collection of them."""
        is_name = isinstance(names, tuple) and names in self.numbers
        is_one = is_name or isinstance(names, str) or not isinstance(names, Iterable)
        return [self.number(name) for name in ([names] if is_one else names)]

    def coded(self, assignment: Assignment | None) -> dict[int, int]:
        """Return an assignment in numbers."""
        codes = {}
        for name, state in dict({} if assignment is None else assignment).items():
            states = self.states[v := self.number(name)]
            if state not in states:
                raise ValueError(f"{name!r} has no state {state!r}. Its states are {list(states)}.")
            codes[v] = states[state]
        return codes


class Queries:
    """Exact inference, and Gibbs sampling. `evidence` maps observed variables to their states."""

    max_table_size: int

    def _named(self) -> Named:
        raise NotImplementedError

    def _eliminate(self, model: Named, evidence: Assignment | None, **options: Any) -> Elimination:
        return Elimination(
            model.factors, model.sizes, model.coded(evidence), int(self.max_table_size), **options
        )

    def _possible(self, model: Named, evidence: Assignment | None, **options: Any) -> Elimination:
        found = self._eliminate(model, evidence, **options)
        if found.log_total == -np.inf:
            given = ", given the evidence" * bool(model.coded(evidence))
            raise ValueError(f"Every assignment has probability zero{given}.")
        return found

    def log_probability(self, assignment: Assignment, evidence: Assignment | None = None) -> float:
        """Return ln P(assignment | evidence), where the assignment may leave variables out."""
        model, given = self._named(), dict({} if evidence is None else evidence)
        total, asked = self._possible(model, given).log_total, model.coded(assignment)
        if any(asked.get(v, state) != state for v, state in model.coded(given).items()):
            return -np.inf
        return self._eliminate(model, given | dict(assignment)).log_total - total

    def query(self, variables: Any, evidence: Assignment | None = None) -> Floats:
        """Return the joint probabilities of some variables, with an axis for each in turn."""
        model = self._named()
        kept = model.several(variables)
        if len(set(kept) - model.coded(evidence).keys()) < len(kept):
            raise ValueError("A variable is asked for twice, or is also in the evidence.")
        return probabilities(self._possible(model, evidence, kept=kept).rest)

    def marginals(self, evidence: Assignment | None = None) -> dict[Any, dict[Any, float]]:
        """Return the probability of each state of each variable, all from one elimination."""
        model = self._named()
        found = self._possible(model, evidence).marginals()
        return {
            name: dict(zip(model.states[v], found[v].tolist(), strict=True))
            for name, v in model.numbers.items()
        }

    def most_probable(self, evidence: Assignment | None = None) -> dict[Any, Any]:
        """Return the most probable assignment of all the variables together."""
        model = self._named()
        found = self._possible(model, evidence, is_best=True).best_states()
        return {name: list(model.states[v])[found[v]] for name, v in model.numbers.items()}

    def gibbs_sample(
        self,
        n_samples: int,
        evidence: Assignment | None = None,
        *,
        burn_in: int = 100,
        thin: int = 1,
        random_state: Any = None,
        verbose: int = 0,
    ) -> dict[Any, np.ndarray]:
        """Return each variable's states in one sweep of every `thin`, after `burn_in` sweeps.

        The chain changes one variable at a time, so it cannot cross between assignments that zero
        potentials cut off from each other.
        """
        params.check_params("gibbs_sample", _SAMPLING, locals())
        model, seed = self._named(), params.draw_seed(random_state)
        n, burn_in, thin = int(n_samples), int(burn_in), int(thin)
        require_memory(16 * n * len(model.states), f"Drawing {n:,} samples")
        problem = (model.factors, model.sizes, model.coded(evidence))
        start = stream(seed).integers(model.sizes)
        with progress("Gibbs", burn_in + n * thin, verbose, "sweep") as advance:
            codes = gibbs(*problem, start, n, burn_in, thin, seed, advance)
            if codes is None:
                best = self._possible(model, evidence, is_best=True).best_states()
                codes = gibbs(
                    *problem, np.array([best[v] for v in range(len(start))]), n, burn_in, thin, seed
                )
        assert codes is not None
        return {name: _as_array(model.states[v])[codes[:, v]] for name, v in model.numbers.items()}


def _as_array(states: Iterable[Any]) -> np.ndarray:
    kinds = set(map(type, states))
    is_plain = len(kinds) == 1 and kinds <= {int, float, bool, str}
    return np.array(list(states)) if is_plain else np.fromiter(states, object)
