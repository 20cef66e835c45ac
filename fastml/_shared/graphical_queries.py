"""The inference methods that Bayesian networks and Markov random fields have in common."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._shared.graphical_names import Assignment, NamedModel
from fastml._warnings import warn
from fastml_kernels.graphical.ancestral import ConditionalTable
from fastml_kernels.graphical.buckets import LOG_PARTITION, MARGINALS, MOST_PROBABLE
from fastml_kernels.graphical.elimination import InferenceResult, VariableElimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.graphical.sampling import (
    ImpossibleEvidenceError,
    SamplingOptions,
    sample_posterior,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

SAMPLING_RULES = {
    "n_samples": params.integer(1),
    "burn_in": params.integer(0),
    "thin": params.integer(1),
    "random_state": params.RANDOM_STATE,
    "verbose": params.VERBOSE,
}


class InferenceMixin:
    """Exact inference and Gibbs sampling. `evidence` maps observed variables to their states."""

    max_table_size: int

    def _named_model(self) -> NamedModel:
        """Return the model's variables, states and factors."""
        raise NotImplementedError

    def _inference(
        self, model: NamedModel, relevant: Collection[int] | None = None
    ) -> VariableElimination:
        """Return the engine for a query. It may omit factors that `relevant` do not depend on."""
        return VariableElimination(model.factors, model.cardinalities, int(self.max_table_size))

    def _split_off_barren(
        self, model: NamedModel, observed: Collection[int]
    ) -> tuple[list[Factor], list[ConditionalTable]]:
        """Return the factors that need inference, and the tables for ancestral sampling."""
        return model.factors, []

    def _log_partition(self, model: NamedModel, evidence: dict[int, int]) -> float:
        result = self._inference(model, evidence).infer(evidence, LOG_PARTITION)
        return float(result.log_partition[0])

    def _impossible_evidence_error(
        self, model: NamedModel, evidence: dict[int, int], location: str = ""
    ) -> ValueError:
        """Return an error that names a minimal part of the evidence that is impossible."""
        conflict = evidence
        for v in evidence:
            without_v = {u: code for u, code in conflict.items() if u != v}
            with suppress(ValueError):  # with less evidence, the tables may be too large
                if self._log_partition(model, without_v) == -np.inf:
                    conflict = without_v
        message = "Every assignment has probability zero"
        if conflict:
            names = model.names
            parts = [f"{names[v]} = {model.states_of(v)[code]!r}" for v, code in conflict.items()]
            message += f", given the evidence{location}: {', '.join(parts)} is impossible"
        return ValueError(f"{message}.")

    def _infer(self, model: NamedModel, evidence: Assignment | None, task: int) -> InferenceResult:
        """Run variable elimination on the whole model, and refuse impossible evidence."""
        observed = model.encode_assignment(evidence)
        result = self._inference(model).infer(observed, task)
        if result.log_partition[0] == -np.inf:
            raise self._impossible_evidence_error(model, observed)
        return result

    def log_probability(self, assignment: Assignment, evidence: Assignment | None = None) -> float:
        """Return the log-probability of an assignment, given the evidence.

        Parameters
        ----------
        assignment : dict
            Maps variables to states. Those that are neither here nor in the evidence are summed
            out.
        evidence : dict, default=None
            Maps the observed variables to their states.
        """
        model = self._named_model()
        observed = model.encode_assignment(evidence)
        queried = model.encode_assignment(assignment)
        inference = self._inference(model, observed | queried)
        log_evidence = inference.infer(observed, LOG_PARTITION).log_partition[0]
        if log_evidence == -np.inf:
            raise self._impossible_evidence_error(model, observed)
        if any(queried.get(v, code) != code for v, code in observed.items()):
            return -np.inf
        log_joint = inference.infer(observed | queried, LOG_PARTITION).log_partition[0]
        return float(log_joint - log_evidence)

    def query(
        self, variables: Any, evidence: Assignment | None = None, *, as_dict: bool = False
    ) -> Any:
        """Return the exact posterior distribution of some variables, given the evidence.

        Parameters
        ----------
        variables : name or list of names
            The variables to ask about. They may not be in the evidence.
        evidence : dict, default=None
            Maps the observed variables to their states.
        as_dict : bool, default=False
            Whether to label the probabilities with their states.

        Returns
        -------
        ndarray or dict
            The array has an axis for each variable, along which are its states in order. The dict
            maps each state to its probability or, for a list of variables, each tuple of states. It
            prints as a table, and its attribute `variables` lists the names.

        Examples
        --------
        >>> from fastml.bayesnet import BayesianNetwork
        >>> tables = {"rain": [0.8, 0.2], "lawn": [[0.9, 0.1], [0.1, 0.9]]}
        >>> states = {"rain": [False, True], "lawn": ["dry", "wet"]}
        >>> network = BayesianNetwork.from_tables(tables, [("rain", "lawn")], states)
        >>> network.query("rain", {"lawn": "wet"}, as_dict=True)
        rain   probability
        False  0.3077
        True   0.6923
        >>> round(network.query(["rain", "lawn"], as_dict=True)[True, "wet"], 2)
        0.18
        """
        params.check_params("query", {"as_dict": params.BOOLEAN}, locals())
        model = self._named_model()
        queried = model.indices_of(variables)
        observed = model.encode_assignment(evidence)
        if len(set(queried) - observed.keys()) < len(queried):
            raise ValueError("A variable is queried twice, or is also in the evidence.")
        inference = self._inference(model, [*queried, *observed])
        log_evidence, posterior = inference.joint_posterior(queried, observed)
        if log_evidence == -np.inf:
            raise self._impossible_evidence_error(model, observed)
        if as_dict:
            return model.decode_table(posterior, queried, is_joint=not model.is_one_name(variables))
        return posterior

    def marginals(self, evidence: Assignment | None = None) -> dict[Any, dict[Any, float]]:
        """Return the posterior probability of each state of each variable, from one elimination.

        Parameters
        ----------
        evidence : dict, default=None
            Maps the observed variables to their states.

        Returns
        -------
        dict
            Maps each variable to a dict of its states' probabilities.
        """
        model = self._named_model()
        # The marginals lie end to end, and each variable takes as many as it has states.
        probabilities = iter(self._infer(model, evidence, MARGINALS).marginals[0].tolist())
        return {
            name: dict(zip(model.state_codes[v], probabilities, strict=False))
            for name, v in model.variable_index.items()
        }

    def most_probable(self, evidence: Assignment | None = None) -> dict[Any, Any]:
        """Return the most probable joint assignment of all the variables (the MAP assignment).

        Parameters
        ----------
        evidence : dict, default=None
            Maps the observed variables to their states.

        Returns
        -------
        dict
            Maps each variable to its state, the observed ones included.
        """
        model = self._named_model()
        codes = self._infer(model, evidence, MOST_PROBABLE).states[0]
        return {name: model.states_of(v)[codes[v]] for name, v in model.variable_index.items()}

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
        """Draw from the posterior given the evidence, and return each variable's sampled states.

        The variables are drawn as one block, by variable elimination, so tables may be
        deterministic and the samples are exact and independent. If the treewidth is too high for
        that, Gibbs chains run on the variables that cannot be eliminated, from initial states that
        sequential Monte Carlo draws. Their samples are shuffled.

        Parameters
        ----------
        n_samples : int
            The number of samples.
        evidence : dict, default=None
            Maps the observed variables to their states.
        burn_in : int, default=100
            The sweeps that a Gibbs chain discards first. Exact sampling needs none.
        thin : int, default=1
            A Gibbs chain keeps one sweep of every so many. Exact sampling keeps all its draws.
        random_state : int or RandomState, default=None
            The seed of the draws.
        verbose : int, default=0
            1 shows a progress bar.

        Returns
        -------
        dict
            Maps each variable to an array of its states, of shape (n_samples,).
        """
        params.check_params("gibbs_sample", SAMPLING_RULES, locals())
        model = self._named_model()
        n_samples = int(n_samples)
        options = SamplingOptions(
            n_samples=n_samples,
            burn_in=int(burn_in),
            thin=int(thin),
            seed=params.draw_seed(random_state),
        )
        observed = model.encode_assignment(evidence)
        cardinalities = model.cardinalities
        require_memory(24 * n_samples * len(cardinalities), f"Drawing {n_samples:,} samples")
        factors, barren_tables = self._split_off_barren(model, observed)
        try:
            with progress("Gibbs", n_samples, verbose, "sample") as advance:
                samples = sample_posterior(
                    factors, cardinalities, observed, barren_tables, options, advance
                )
        except ImpossibleEvidenceError:
            raise self._impossible_evidence_error(model, observed) from None
        if not samples.converged:
            message = "Independent runs of the sampler did not converge to the same marginals."
            warn(f"{message} Raise burn_in and thin.", ConvergenceWarning)
        return model.decode_samples(samples.states.T)
