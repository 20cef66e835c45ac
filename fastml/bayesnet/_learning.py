"""From a network's parameters and its rows to its edges and tables."""

import math
import sys
import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastml._base.params import draw_seed
from fastml._shared.graphical_names import Named, numbered, pairs_of
from fastml.bayesnet._bins import bin_names, column_edges, is_continuous
from fastml.bayesnet._checks import check_acyclic, check_size, listed_parents
from fastml_kernels.data.contingency import Counter
from fastml_kernels.graphical.bayesian_network import Dirichlet, Gapped, Searcher, family_counts
from fastml_kernels.graphical.family_scores import Scores
from fastml_kernels.graphical.structure_search import Search, best_graph, parents_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import progress

_OF_THE_SEARCH = ("required_edges", "forbidden_edges", "max_parents", "parameter_cost")


def variables_of(
    owner: Any, columns: dict[Any, tuple[list[Any], Ints]], weights: Floats | None
) -> Named:
    """Return the columns and then the hidden variables, which only `states` names."""
    declared = {name: numbered(name, states) for name, states in (owner.states or {}).items()}
    bin_edges = {}
    for v, (name, (values, places)) in enumerate(columns.items()):
        if any(isinstance(value, float) and math.isinf(value) for value in values):
            raise ValueError(f"Column {name!r} contains infinity, which is not a state.")
        if not values and name not in declared:
            raise ValueError(f"Column {name!r} has only gaps. Give its states in `states`.")
        if name not in declared and is_continuous(values, places):
            bin_edges[v] = column_edges(values, places, weights, int(owner.n_bins))
            declared[name] = numbered(name, bin_names(bin_edges[v]))
    names = list(dict.fromkeys([*columns, *declared]))
    states = [declared.get(name) or numbered(name, columns[name][0]) for name in names]
    return Named({name: v for v, name in enumerate(names)}, states, [], bin_edges)


def _checked_parents(owner: Any, model: Named, edges: Any) -> list[list[int]]:
    parents, names, sizes = listed_parents(model, edges), list(model.numbers), model.sizes
    check_acyclic(names, parents)
    for v, own in enumerate(parents):
        check_size(names[v], [sizes[u] for u in (*own, v)], owner.max_table_size)
    return parents


def _search(owner: Any, model: Named, most_parents: int, seed: int) -> Search:
    n, names = len(model.states), list(model.numbers)
    require_memory(64 * n * n, f"A search among {n:,} variables")
    required, forbidden = np.zeros((2, n, n), bool)
    for child, own in enumerate(_checked_parents(owner, model, owner.required_edges)):
        required[child, own] = True
        if len(own) > most_parents:
            raise ValueError(
                f"{names[child]!r} has {len(own)} required parents, but may have {most_parents}."
            )
    for parent, child in pairs_of(owner.forbidden_edges):
        forbidden[place := (model.number(child), model.number(parent))] = True
        if required[place]:
            raise ValueError(f"The edge {(parent, child)} is both required and forbidden.")
    is_tree, tabu = owner.search == "tree", min(int(owner.tabu_length), sys.maxsize - 1)
    return Search(required, forbidden, is_tree, tabu, int(owner.n_restarts), seed)


def _cost(owner: Any, total: float) -> float:
    if owner.parameter_cost is None:
        return {"aic": 1.0, "likelihood": 0.0}.get(owner.criterion, max(0, math.log(total) / 2))
    if owner.criterion != "mdl":
        raise ValueError(f"parameter_cost needs criterion='mdl', not {owner.criterion!r}.")
    return float(owner.parameter_cost)


def _searcher(owner: Any, model: Named, total: float, seed: int) -> tuple[Ints, Searcher]:
    """Return the required edges, and the search."""
    most_parents = 1 if owner.search == "tree" else len(model.states)
    if owner.max_parents is not None:
        most_parents = min(most_parents, owner.max_parents)
    search, cost = _search(owner, model, most_parents, seed), _cost(owner, total)

    def best(rows: Counter, start: Ints, ruled_out: Ints) -> Ints:
        narrowed = search._replace(forbidden=search.forbidden | ruled_out)
        scores = Scores(rows, cost, most_parents, int(owner.max_table_size))
        with progress("Search", 1 + search.n_restarts, owner.verbose, "climb") as advance:
            return best_graph(scores, narrowed, start, owner.n_jobs, advance)

    return search.required, best


def _given_parents(owner: Any, model: Named) -> list[list[int]]:
    if given := [name for name in _OF_THE_SEARCH if getattr(owner, name) is not None]:
        raise ValueError(f"With `edges` there is no search, so {given[0]} must be None.")
    return _checked_parents(owner, model, owner.edges)


def learn(
    owner: Any, model: Named, codes: Ints, weights: Floats
) -> tuple[list[list[int]], list[Floats], int]:
    """Return each variable's parents and table, and the iterations of EM."""
    prior = Dirichlet(float(owner.alpha), float(owner.equivalent_sample_size))
    seed, most = draw_seed(owner.random_state), int(owner.max_table_size)
    if owner.edges is None:
        required, best = _searcher(owner, model, weights.sum(), seed)
    else:
        parents = _given_parents(owner, model)
    if codes.min() >= 0:
        counter = Counter(codes, np.array(model.sizes), weights, owner.n_jobs)
        if owner.edges is None:
            parents = parents_of(best(counter, required, np.zeros_like(required)))
        return parents, prior.tables(family_counts(counter, parents)), 0
    em = int(owner.max_iter), owner.tol, int(owner.n_init), most, seed, owner.n_jobs, owner.verbose
    gapped = Gapped(codes, model.sizes, weights, prior, *em)
    if owner.edges is None:
        graph, found = gapped.learn(required, best, _cost(owner, weights.sum()))
        parents = parents_of(graph)
    else:
        found = gapped.estimate(parents)
    if not found.converged:
        message = f"EM did not converge in {owner.max_iter} iterations. Raise max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return parents, found.model, len(found.history)


def warn_of_idle(names: list[Any], n_columns: int, parents: list[list[int]]) -> None:
    """Warn of hidden variables that have no child: the rows say nothing of their tables."""
    if idle := [names[v] for v in range(n_columns, len(names)) if not any(v in p for p in parents)]:
        warnings.warn(
            f"`states` names {idle}, which X has no column for. A hidden variable is learned only "
            "from its children: give it some in `edges` or `required_edges`.",
            stacklevel=4,
        )
