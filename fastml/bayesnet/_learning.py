"""Fitting a Bayesian network: its hyperparameters become a structure search, a prior and EM."""

import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base.params import draw_seed
from fastml._shared.graphical_names import NamedModel, check_edges, check_states, index_of_each
from fastml._warnings import warn
from fastml.bayesnet._bins import bin_names, column_bin_edges, is_continuous
from fastml.bayesnet._checks import FactorisedColumns, check_dag, check_table_size
from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.graphical.bayesian_network import DirichletPrior, family_counts
from fastml_kernels.graphical.family_scores import FamilyScorer
from fastml_kernels.graphical.structural_em import NetworkEM
from fastml_kernels.graphical.structure_search import SearchOptions, parents_of, search_structure
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

if TYPE_CHECKING:
    from fastml.bayesnet._network import BayesianNetwork

_SEARCH_ONLY_PARAMETERS = ("required_edges", "forbidden_edges", "max_parents", "parameter_cost")


class LearnedNetwork(NamedTuple):
    """Each variable's parents and conditional probability table, and the iterations of EM."""

    parents: list[list[int]]
    tables: list[Floats]
    n_iter: int


def find_variables(
    network: "BayesianNetwork", columns: FactorisedColumns, sample_weight: Floats | None
) -> NamedModel:
    """Return the variables and their states: the columns, and then the hidden ones of `states`."""
    declared = {name: check_states(name, states) for name, states in (network.states or {}).items()}
    bin_edges = {}
    for v, (name, (values, indices)) in enumerate(columns.items()):
        if any(isinstance(value, float) and math.isinf(value) for value in values):
            raise ValueError(f"Column {name!r} contains infinity, which is not a state.")
        if name in declared:
            continue
        if not values:
            raise ValueError(
                f"Column {name!r} has only missing values. Give its states in `states`."
            )
        if is_continuous(values, indices):
            bin_edges[v] = column_bin_edges(values, indices, sample_weight, int(network.n_bins))
            values = bin_names(bin_edges[v])
        declared[name] = check_states(name, values)
    names = dict.fromkeys([*columns, *declared])
    return NamedModel(
        variable_index=index_of_each(names),
        state_codes=[declared[name] for name in names],
        factors=[],
        bin_edges=bin_edges,
    )


def _check_graph(model: NamedModel, edges: Any, max_table_size: int) -> list[list[int]]:
    """Return each variable's parents, if the edges are acyclic and no table is too large."""
    parents = check_dag(model, edges)
    cardinalities = model.cardinalities
    for v, name in enumerate(model.names):
        check_table_size(name, [cardinalities[u] for u in (*parents[v], v)], max_table_size)
    return parents


def _parameter_penalty(network: "BayesianNetwork", total_weight: float) -> float:
    """Return what the criterion subtracts from the log-likelihood for each free parameter."""
    if network.parameter_cost is not None:
        if network.criterion != "mdl":
            raise ValueError(f"parameter_cost needs criterion='mdl', not {network.criterion!r}.")
        return float(network.parameter_cost)
    if network.criterion == "aic":
        return 1.0
    if network.criterion == "likelihood":
        return 0.0
    return max(0, math.log(total_weight) / 2)


class _ConfiguredSearch:
    """The structure search that a network's hyperparameters describe."""

    def __init__(
        self, network: "BayesianNetwork", model: NamedModel, total_weight: float, seed: int
    ) -> None:
        self._network = network
        n_variables = len(model.state_codes)
        self._max_parents = 1 if network.search == "tree" else n_variables
        if network.max_parents is not None:
            self._max_parents = min(self._max_parents, network.max_parents)
        require_memory(64 * n_variables**2, f"A search among {n_variables:,} variables")
        self.required_edges = self._required_edges(model)
        self._options = SearchOptions(
            required_edges=self.required_edges,
            forbidden_edges=self._forbidden_edges(model),
            is_tree=network.search == "tree",
            tabu_length=min(int(network.tabu_length), sys.maxsize - 1),  # a deque's limit
            n_restarts=int(network.n_restarts),
            seed=seed,
        )
        self.penalty = _parameter_penalty(network, total_weight)

    def _required_edges(self, model: NamedModel) -> Ints:
        parents = _check_graph(model, self._network.required_edges, self._network.max_table_size)
        graph = np.zeros((len(parents), len(parents)), bool)
        for child, name in enumerate(model.names):
            graph[child, parents[child]] = True
            if len(parents[child]) > self._max_parents:
                raise ValueError(
                    f"{name!r} has {len(parents[child])} required parents, but may have "
                    f"{self._max_parents}."
                )
        return graph

    def _forbidden_edges(self, model: NamedModel) -> Ints:
        graph = np.zeros_like(self.required_edges)
        for parent, child in check_edges(self._network.forbidden_edges):
            edge = model.index_of(child), model.index_of(parent)
            if self.required_edges[edge]:
                raise ValueError(f"The edge {(parent, child)} is both required and forbidden.")
            graph[edge] = True
        return graph

    def run(self, counter: ContingencyCounter, initial_graph: Ints, also_forbidden: Ints) -> Ints:
        """Return the best graph that the search finds for the counter's rows."""
        network = self._network
        forbidden = self._options.forbidden_edges | also_forbidden
        options = self._options._replace(forbidden_edges=forbidden)
        scorer = FamilyScorer(counter, self.penalty, self._max_parents, int(network.max_table_size))
        n_runs = 1 + options.n_restarts
        with progress("Structure search", n_runs, network.verbose, "run") as advance:
            return search_structure(scorer, options, initial_graph, network.n_jobs, advance)


def _given_parents(network: "BayesianNetwork", model: NamedModel) -> list[list[int]]:
    for name in _SEARCH_ONLY_PARAMETERS:
        if getattr(network, name) is not None:
            raise ValueError(f"With `edges` there is no search, so {name} must be None.")
    return _check_graph(model, network.edges, network.max_table_size)


def learn_network(
    network: "BayesianNetwork", model: NamedModel, codes: Ints, sample_weight: Floats
) -> LearnedNetwork:
    """Learn the tables, and the graph unless it is given: by counting, or else by EM."""
    prior = DirichletPrior(float(network.alpha), float(network.equivalent_sample_size))
    seed = draw_seed(network.random_state)
    search = None
    if network.edges is None:
        search = _ConfiguredSearch(network, model, sample_weight.sum(), seed)
    else:
        parents = _given_parents(network, model)

    if codes.min() >= 0:
        cardinalities = np.array(model.cardinalities)
        counter = ContingencyCounter(codes, cardinalities, sample_weight, network.n_jobs)
        if search:
            no_edges = np.zeros_like(search.required_edges)
            parents = parents_of(search.run(counter, search.required_edges, no_edges))
        tables = prior.posterior_means(family_counts(counter, parents))
        return LearnedNetwork(parents, tables, n_iter=0)

    em = NetworkEM(
        codes=codes,
        cardinalities=model.cardinalities,
        sample_weight=sample_weight,
        prior=prior,
        max_iter=int(network.max_iter),
        tol=network.tol,
        n_init=int(network.n_init),
        max_table_size=int(network.max_table_size),
        seed=seed,
        n_jobs=network.n_jobs,
        verbose=network.verbose,
    )
    if search:
        graph, result = em.fit_structure(search.required_edges, search.run, search.penalty)
        parents = parents_of(graph)
    else:
        result = em.fit_tables(parents)
    if not result.converged:
        message = f"EM did not converge in {network.max_iter} iterations. Raise max_iter or tol."
        warn(message, ConvergenceWarning)
    return LearnedNetwork(parents, result.model, n_iter=len(result.history))


def warn_of_childless_hidden(names: list[Any], n_columns: int, parents: list[list[int]]) -> None:
    """Warn of hidden variables with no child, since the data say nothing about their tables."""
    with_children = set().union(*parents)
    childless = [names[v] for v in range(n_columns, len(names)) if v not in with_children]
    if childless:
        warn(
            f"`states` names {childless}, which X has no column for. A hidden variable is learned "
            "only from its children: give it some in `edges` or `required_edges`."
        )
