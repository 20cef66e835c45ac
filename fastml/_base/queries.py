"""Questions about a product of factors, asked by the names of its variables and states."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.naming import Assignment, Named
from fastml_kernels.graphical.buckets import BEST, POSTERIORS, TOTAL
from fastml_kernels.graphical.elimination import Answer, Elimination
from fastml_kernels.graphical.gibbs import gibbs
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.streams import stream

SAMPLING = {
    "n_samples": params.integer(1),
    "burn_in": params.integer(0),
    "thin": params.integer(1),
    "random_state": params.RANDOM_STATE,
    "verbose": params.VERBOSE,
}


class Queries:
    """Exact inference, and Gibbs sampling. `evidence` maps observed variables to their states."""

    max_table_size: int

    def _named(self) -> Named:
        raise NotImplementedError

    def _network(self, model: Named, about: Collection[int] | None = None) -> Elimination:
        """Return the factors, of which those that cannot bear on some variables may be left out."""
        return Elimination(model.factors, model.sizes, int(self.max_table_size))

    def _log_total(self, model: Named, evidence: dict[int, int]) -> float:
        return float(self._network(model, evidence).ask(evidence, TOTAL).totals[0])

    def _refuse(self, model: Named, evidence: dict[int, int], place: str = "") -> NoReturn:
        """Raise the error of impossible evidence, with a part of it that is impossible alone."""
        culprits = evidence
        for v in evidence:
            rest = {u: state for u, state in culprits.items() if u != v}
            with suppress(ValueError):  # with less evidence, the tables may be too large
                culprits = rest if self._log_total(model, rest) == -np.inf else culprits
        names = list(model.numbers)
        words = ", ".join(f"{names[v]} = {list(model.states[v])[s]!r}" for v, s in culprits.items())
        given = f", given the evidence{place}: {words} is impossible" if culprits else ""
        raise ValueError(f"Every assignment has probability zero{given}.")

    def _possible(self, model: Named, evidence: dict[int, int], mode: int) -> Answer:
        found = self._network(model).ask(evidence, mode)
        if found.totals[0] == -np.inf:
            self._refuse(model, evidence)
        return found

    def log_probability(self, assignment: Assignment, evidence: Assignment | None = None) -> float:
        """Return ln P(assignment | evidence), where the assignment may leave variables out."""
        model = self._named()
        given, asked = model.coded(evidence), model.coded(assignment)
        network = self._network(model, given | asked)
        if (total := network.ask(given, TOTAL).totals[0]) == -np.inf:
            self._refuse(model, given)
        if any(asked.get(v, state) != state for v, state in given.items()):
            return -np.inf
        return float(network.ask(given | asked, TOTAL).totals[0] - total)

    def query(self, variables: Any, evidence: Assignment | None = None) -> Floats:
        """Return the joint probabilities of some variables, with an axis for each in turn."""
        model = self._named()
        kept, given = model.several(variables), model.coded(evidence)
        if len(set(kept) - given.keys()) < len(kept):
            raise ValueError("A variable is asked for twice, or is also in the evidence.")
        total, table = self._network(model, [*kept, *given]).joint(kept, given)
        if total == -np.inf:
            self._refuse(model, given)
        return table

    def marginals(self, evidence: Assignment | None = None) -> dict[Any, dict[Any, float]]:
        """Return the probability of each state of each variable, all from one elimination."""
        model = self._named()
        found = iter(self._possible(model, model.coded(evidence), POSTERIORS).marginals[0].tolist())
        return {
            name: dict(zip(model.states[v], found, strict=False))
            for name, v in model.numbers.items()
        }

    def most_probable(self, evidence: Assignment | None = None) -> dict[Any, Any]:
        """Return the most probable assignment of all the variables together."""
        model = self._named()
        found = self._possible(model, model.coded(evidence), BEST).states[0]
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

        The chain changes one variable at a time, so it cannot cross between assignments that zeros
        cut off from each other. It warns if a table has such zeros.
        """
        params.check_params("gibbs_sample", SAMPLING, locals())
        model, seed = self._named(), params.draw_seed(random_state)
        n, burn_in, thin, given = int(n_samples), int(burn_in), int(thin), model.coded(evidence)
        require_memory(16 * n * len(model.states), f"Drawing {n:,} samples")
        problem, start = (model.factors, model.sizes, given), stream(seed).integers(model.sizes)
        with progress("Gibbs", burn_in + n * thin, verbose, "sweep") as advance:
            codes = gibbs(*problem, start, n, burn_in, thin, seed, advance)
            if codes is None:
                best = self._possible(model, given, BEST).states[0]
                codes = gibbs(*problem, best, n, burn_in, thin, seed)
        assert codes is not None
        _warn_of_traps(model, given)
        return model.columns(codes)


def _warn_of_traps(model: Named, evidence: dict[int, int]) -> None:
    for factor in model.factors:
        if factor.logs.min() == -np.inf and factor.given(evidence).may_trap():
            names = list(model.numbers)
            warnings.warn(
                f"The table of {[names[v] for v in factor.scope]} has zeros that may trap the "
                "Gibbs chain in a part of the assignments. Check it against an exact query.",
                ConvergenceWarning,
                stacklevel=3,
            )
            return
