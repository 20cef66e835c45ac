"""Questions about a product of factors, asked by the names of its variables and states."""

import warnings
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._shared.graphical_names import Assignment, Named
from fastml_kernels.graphical.ancestral import Conditional
from fastml_kernels.graphical.buckets import BEST, POSTERIORS, TOTAL
from fastml_kernels.graphical.elimination import Answer, Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.sampling import ImpossibleError, Settings, draw_samples
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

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

    def _split_at(
        self, model: Named, observed: Collection[int]
    ) -> tuple[list[Factor], list[Conditional]]:
        """Return the factors that evidence bears on, and the tables that follow from those."""
        return model.factors, []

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
        """Return each variable's states in samples from the posterior, given the evidence.

        Variables are drawn as one block, by elimination, so tables may be deterministic and the
        samples are exact and independent. In a model that is too wide for that, Gibbs chains run
        on the variables that are left, from starts that sequential Monte Carlo draws. Only those
        chains need `burn_in` sweeps, and keep one sweep of every `thin`. Their samples are
        shuffled.
        """
        params.check_params("gibbs_sample", SAMPLING, locals())
        model = self._named()
        how = Settings(int(n_samples), int(burn_in), int(thin), params.draw_seed(random_state))
        given = model.coded(evidence)
        require_memory(24 * how.n_samples * len(model.states), f"Drawing {how.n_samples:,} samples")
        factors, descendants = self._split_at(model, given)
        try:
            with progress("Gibbs", how.n_samples, verbose, "sample") as advance:
                samples = draw_samples(factors, model.sizes, given, descendants, how, advance)
        except ImpossibleError:
            samples = None
        if samples is None:
            self._refuse(model, given)
        if not samples.converged:
            message = "Independent runs of the sampler did not converge to the same marginals."
            warnings.warn(f"{message} Raise burn_in and thin.", ConvergenceWarning, stacklevel=2)
        return model.columns(samples.states.T)
