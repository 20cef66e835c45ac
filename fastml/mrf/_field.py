"""Markov random fields of named, discrete variables."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from fastml._base import params
from fastml._base.estimator import keep_params
from fastml._shared.graphical_names import Assignment, NamedModel, check_edges, check_states
from fastml._shared.graphical_queries import InferenceMixin
from fastml_kernels.data.probabilities import safe_log
from fastml_kernels.graphical import graphs
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats

# Energies up to here can be added up without overflow.
MAX_ENERGY = 1e290


def _is_list_of_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, list | tuple) and len(item) == 2 for item in value
    )


_TABLES_RULE = (
    params.instance(Mapping, "a dict")
    | params.Rule("a list of (clique, table) pairs", _is_list_of_pairs)
    | params.NONE
)


def _log_potentials(tables: Any, are_energies: bool) -> Iterator[tuple[Any, Floats]]:
    """Yield each clique of `potentials` or `energies`, with its table as log-potentials."""
    for clique, values in tables.items() if isinstance(tables, Mapping) else tables or ():
        try:
            table = np.array(values, float)
        except (TypeError, ValueError) as error:
            message = f"The table of {clique!r} is not an array of numbers: {error}"
            raise ValueError(message) from None
        if are_energies:
            if not ((abs(table) <= MAX_ENERGY) | (table == np.inf)).all():
                raise ValueError(
                    f"The energies of {clique!r} must be within ±{MAX_ENERGY}, or inf."
                )
            yield clique, -table
        else:
            if not ((table >= 0) & (table < np.inf)).all():
                raise ValueError(f"The potentials of {clique!r} must be finite, and not negative.")
            yield clique, safe_log(table)


def _clique_names(clique: Any, n_axes: int) -> tuple[Any, ...]:
    """Return the names of a clique's variables, one for each axis of its table."""
    # A name may be a tuple itself, such as a pixel's (row, column). With one axis it is read so.
    is_list_of_names = isinstance(clique, tuple | list) and (n_axes != 1 or len(clique) == 1)
    names = tuple(clique) if is_list_of_names else (clique,)
    if not len(set(names)) == len(names) == n_axes:
        raise ValueError(
            f"The table of {clique!r} has {n_axes} axes: it needs one for each variable, in a "
            "tuple of distinct names."
        )
    return names


class MarkovRandomField(InferenceMixin, BaseEstimator):
    """A Markov random field of discrete variables: a product of potentials on cliques.

    P(x) = Π potential(x) · Π exp(−energy(x)) / Z. It is built by hand, and has no `fit`.

    Parameters
    ----------
    potentials : dict or list of pairs, default=None
        Maps each clique, a tuple of names or one name, to a table with an axis for each variable.
    energies : dict or list of pairs, default=None
        Maps cliques to tables of −ln potential. ``inf`` rules an assignment out.
    states : dict, default=None
        Maps variables to the lists of their states, or to their numbers of states. The others have
        the states 0, 1, 2, ... of their tables, or 0 and 1 if they are in no table.
    edges : list of pairs, default=None
        Further edges of the graph, which carry no potential.
    max_table_size : int, default=2**24
        Exact inference that needs a larger table is refused before it starts.

    Examples
    --------
    >>> from fastml.mrf import MarkovRandomField
    >>> alike = [[1.5, 0.1], [0.1, 1.5]]
    >>> potentials = {("a", "b"): alike, ("b", "c"): alike}
    >>> field = MarkovRandomField(potentials, states={"c": ["no", "yes"]})
    >>> field.is_separated("a", "c", given="b"), round(field.partition_function(), 2)
    (True, 5.12)
    >>> field.query("a", {"c": "yes"}).round(3).tolist(), field.most_probable({"a": 1})
    ([0.117, 0.883], {'a': 1, 'b': 1, 'c': 'yes'})
    """

    _rules: ClassVar = {
        "potentials": _TABLES_RULE,
        "energies": _TABLES_RULE,
        "states": params.instance(Mapping, "a dict") | params.NONE,
        "edges": params.ARRAY | params.NONE,
        "max_table_size": params.integer(1),
    }
    potentials: Any
    energies: Any
    states: Mapping[Any, Any] | None
    edges: Any

    def __init__(
        self,
        potentials: Any = None,
        *,
        energies: Any = None,
        states: Any = None,
        edges: Any = None,
        max_table_size: int = 2**24,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def _named_model(self) -> NamedModel:
        params.check_params(type(self).__name__, self._rules, vars(self))
        declared = {
            name: check_states(name, states) for name, states in (self.states or {}).items()
        }
        model = NamedModel(variable_index={}, state_codes=[], factors=[])

        def add_variable(name: Any, cardinality: int) -> int:
            if name not in model.variable_index:
                model.variable_index[name] = len(model.state_codes)
                model.state_codes.append(declared.get(name) or check_states(name, cardinality))
            return model.variable_index[name]

        for clique, log_values in itertools.chain(
            _log_potentials(self.potentials, are_energies=False),
            _log_potentials(self.energies, are_energies=True),
        ):
            names = _clique_names(clique, log_values.ndim)
            scope = tuple(map(add_variable, names, log_values.shape))
            shape = tuple(len(model.state_codes[v]) for v in scope)
            if log_values.shape != shape:
                raise ValueError(
                    f"The table of {clique!r} has the shape {log_values.shape}, but its variables "
                    f"have {shape} states."
                )
            model.factors.append(Factor(scope, log_values))
        for name in itertools.chain(declared, *check_edges(self.edges)):
            add_variable(name, cardinality=2)
        return model

    def _graph(self, model: NamedModel) -> graphs.Graph:
        edges = [[model.index_of(name) for name in edge] for edge in check_edges(self.edges)]
        scopes = [factor.scope for factor in model.factors]
        return graphs.graph_from_cliques(len(model.state_codes), [*edges, *scopes])

    @property
    def variables(self) -> dict[Any, list[Any]]:
        """Each variable's states. Variables are in the order in which they are first named."""
        model = self._named_model()
        return {name: model.states_of(v) for name, v in model.variable_index.items()}

    def maximal_cliques(self) -> list[tuple[Any, ...]]:
        """Return the maximal cliques: the fully connected sets that no other variable extends."""
        model = self._named_model()
        names = model.names
        cliques = graphs.maximal_cliques(self._graph(model))
        return [tuple(names[v] for v in clique) for clique in cliques]

    def markov_blanket(self, variables: Any) -> list[Any]:
        """Return some variables' neighbours, given which they are independent of the rest.

        Parameters
        ----------
        variables : name or list of names
            The variables whose blanket is wanted.
        """
        model = self._named_model()
        return model.neighbours(self._graph(model), variables)

    def is_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Return whether every path between two sets of variables passes through a given one.

        Parameters
        ----------
        first, second : name or list of names
            The two sets of variables.
        given : name or list of names, default=()
            The observed variables.
        """
        model = self._named_model()
        sources = model.indices_of(first)
        blocked = set(model.indices_of(given))
        reached = graphs.reachable(self._graph(model), sources, blocked)
        return reached.isdisjoint(model.indices_of(second))

    def log_partition(self, evidence: Assignment | None = None) -> float:
        """Return ln Z, where Z sums the product over assignments that agree with the evidence.

        Parameters
        ----------
        evidence : dict, default=None
            Maps the observed variables to their states.
        """
        model = self._named_model()
        return self._log_partition(model, model.encode_assignment(evidence))

    def partition_function(self, evidence: Assignment | None = None) -> float:
        """Return Z. For many variables it may overflow, and `log_partition` does not.

        Parameters
        ----------
        evidence : dict, default=None
            Maps the observed variables to their states.
        """
        return float(np.exp(self.log_partition(evidence)))

    def energy(self, assignment: Assignment) -> float:
        """Return −ln of the product of the potentials.

        Parameters
        ----------
        assignment : dict
            Maps every variable to a state.
        """
        model = self._named_model()
        codes = model.encode_assignment(assignment)
        for name, v in model.variable_index.items():
            if v not in codes:
                raise ValueError(f"The assignment has no state for {name!r}.")
        return -float(sum(factor.condition(codes).log_values for factor in model.factors))
