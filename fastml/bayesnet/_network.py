"""The Bayesian network estimator."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import Estimator, fits, keep_params
from fastml._base.schema import Schema, factorized
from fastml._base.state import Array, Each, Maybe, Value
from fastml._shared.graphical_names import Named, as_array, numbered, pairs_of
from fastml._shared.graphical_queries import SAMPLING, Queries
from fastml.bayesnet import _learning
from fastml.bayesnet._checks import check_acyclic, check_table, coded_rows, listed_parents
from fastml_kernels.graphical import dags
from fastml_kernels.graphical.ancestral import Conditional
from fastml_kernels.graphical.bayesian_network import conditionals_of, draw_rows, factors_of
from fastml_kernels.graphical.buckets import POSTERIORS, TOTAL
from fastml_kernels.graphical.elimination import Elimination
from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory

_EDGES = params.instance(Collection, "a list of pairs") | params.NONE


class BayesianNetwork(Queries, DensityMixin, Estimator):
    """A distribution of discrete variables: P(x) = Π P(variable | its parents).

    `fit` learns the tables, and the edges unless they are given. `from_tables` builds one by hand.

    Parameters
    ----------
    edges : list of (parent, child), default=None
        The graph. By default it is searched for.
    criterion : {"bic", "aic", "mdl", "likelihood"}, default="bic"
        The search maximises the log-likelihood less a cost for each free parameter: ½·ln n, 1,
        `parameter_cost`, or nothing. With no cost, give `max_parents`: every edge gains.
    parameter_cost : float, default=None
        That of "mdl", in nats. None is ½·ln n.
    search : {"hill_climbing", "tree"}, default="hill_climbing"
        "tree" finds the exact optimum among the graphs with at most one parent for each variable.
    max_parents : int, default=None
    required_edges, forbidden_edges : list of (parent, child), default=None
    tabu_length : int, default=100
        A climb never returns to its last so many graphs, and stops after so many moves without a
        better one. 0 is plain hill climbing.
    n_restarts : int, default=0
        Further climbs, each from the best graph with the edges of a random neighbourhood removed.
    alpha : float, default=0.0
        A Dirichlet prior: this is added to each count. 0 is maximum likelihood.
    equivalent_sample_size : float, default=0.0
        The BDeu prior: this is shared out among each table's counts.
    states : dict, default=None
        Maps variables to the lists of their states, or to counts. The others have the values of
        their columns. A variable that has no column is hidden.
    n_bins : int, default=5
        A continuous column is cut into so many bins of about equal weight, which are its states.
        Rows and evidence may give it numbers. It is one that `states` does not name, that has
        fractions, and that has over 100 values, or over 10 with fewer than 10 rows for each.
    max_iter : int, default=200
        The most iterations of EM, which runs if there are gaps or hidden variables.
    tol : float, default=1e-6
        EM stops when the mean log-likelihood gains less.
    n_init : int, default=1
        Random starts of EM, for hidden variables.
    max_table_size : int, default=2**24
        The most entries of a variable's table, or of one that exact inference needs.
    random_state : int or RandomState, default=None
    n_jobs : int, default=None
        Threads. None is all that the process may use.
    verbose : int, default=0
        Shows progress bars.

    Attributes
    ----------
    edges_ : list of (parent, child)
    states_, parents_ : dict
        Each variable's list of states, and of parents.
    bin_edges_ : dict
        The upper ends of each continuous column's bins.
    tables_ : dict
        Each variable's probabilities, with an axis for each parent and then its own.
    n_parameters_ : int
        The number of free parameters.
    n_iter_ : int
        The iterations of EM.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> from fastml.bayesnet import BayesianNetwork
    >>> tables = {"rain": [0.8, 0.2], "hose": [0.5, 0.5]}
    >>> tables["wet"] = [[[1, 0], [0.2, 0.8]], [[0.1, 0.9], [0, 1]]]
    >>> lawn = BayesianNetwork.from_tables(tables, [("rain", "wet"), ("hose", "wet")])
    >>> lawn.query("rain", {"wet": 1}).round(2).tolist(), lawn.is_separated("rain", "hose")
    ([0.63, 0.37], True)
    >>> BayesianNetwork().fit(lawn.sample(5000, random_state=0)).edges_
    [('rain', 'wet'), ('hose', 'wet')]
    """

    _rules: ClassVar = {
        **dict.fromkeys(("edges", "required_edges", "forbidden_edges"), _EDGES),
        "criterion": params.one_of("bic", "aic", "mdl", "likelihood"),
        "parameter_cost": params.real(0) | params.NONE,
        "search": params.one_of("hill_climbing", "tree"),
        "max_parents": params.integer(0) | params.NONE,
        **dict.fromkeys(("tabu_length", "n_restarts"), params.integer(0)),
        **dict.fromkeys(("alpha", "equivalent_sample_size", "tol"), params.real(0)),
        "states": params.instance(Mapping, "a dict") | params.NONE,
        **dict.fromkeys(("max_iter", "n_init", "max_table_size"), params.integer(1)),
        "n_bins": params.integer(2),
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
        "verbose": params.VERBOSE,
    }
    _state: ClassVar = {
        "_names": Each("variables", Value(object)),
        "_states": Each("variables", Value(list)),
        "_parents": Each("variables", Each("parents", Value(int))),
        "_tables": Each("variables", Array("f", None)),
        # Empty for a variable that is not binned, and absent if none is.
        "_bin_edges": Maybe(Each("variables", Array("f", ("bins",)))),
        "n_iter_": Value(int),
    }
    _derived = (
        "edges_",
        "states_",
        "parents_",
        "tables_",
        "bin_edges_",
        "n_parameters_",
        "_model",
        "_whole",
    )
    edges: Any
    states: Any
    _names: list[Any]
    _states: list[list[Any]]
    _parents: list[list[int]]
    _tables: list[Floats]

    def __init__(
        self,
        edges: Any = None,
        *,
        criterion: str = "bic",
        parameter_cost: float | None = None,
        search: str = "hill_climbing",
        max_parents: int | None = None,
        required_edges: Any = None,
        forbidden_edges: Any = None,
        tabu_length: int = 100,
        n_restarts: int = 0,
        alpha: float = 0.0,
        equivalent_sample_size: float = 0.0,
        states: Any = None,
        n_bins: int = 5,
        max_iter: int = 200,
        tol: float = 1e-6,
        n_init: int = 1,
        max_table_size: int = 2**24,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        keep_params(locals())

    @classmethod
    def from_tables(cls, tables: Mapping[Any, Any], edges: Any = (), states: Any = None) -> Self:
        """Return the network with these probabilities, as if it had been fitted.

        A table has an axis for each parent, in the order of the `edges`, and then its own.
        Variables that `states` leaves out have the states 0, 1, 2, ...
        """
        arrays, declared, edges = {}, dict(states or {}), pairs_of(edges)
        for name, table in tables.items():
            try:
                arrays[name] = np.array(table, float, ndmin=1)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"The table of {name!r} is not an array of numbers: {error}"
                ) from None
        if not arrays or (bare := [name for name in declared if name not in arrays]):
            raise ValueError(f"{bare[0]!r} has no table." if arrays else "There are no tables.")
        own = [
            numbered(name, declared.get(name, table.shape[-1])) for name, table in arrays.items()
        ]
        model = Named({name: v for v, name in enumerate(arrays)}, own, [])
        check_acyclic(list(arrays), parents := listed_parents(model, edges))
        checked = [check_table(model, v, parents[v], t) for v, t in enumerate(arrays.values())]
        network = cls(edges, states=dict(zip(arrays, map(list, own), strict=True)))
        network._keep(model, len(arrays), parents, checked, 0)
        network._derive()
        return network

    @fits
    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from a frame, an array or a dict of columns.

        Each distinct value is a state, but for those of continuous columns, which are binned.
        A weight counts as so many rows, in the criterion too.
        """
        columns = factorized(X)
        _, places = next(iter(columns.values()))
        weights = check_sample_weight(sample_weight, len(places))
        codes = coded_rows(model := _learning.variables_of(self, columns, weights), columns)
        if weights is None:
            weights = np.ones(len(codes))
        elif not weights.all():
            codes, weights = codes[weights > 0], weights[weights > 0]
        self._keep(model, len(columns), *_learning.learn(self, model, codes, weights))
        _learning.warn_of_idle(self._names, len(columns), self._parents)
        return self

    def _keep(
        self,
        model: Named,
        n_columns: int,
        parents: list[list[int]],
        tables: list[Floats],
        n_iter: int,
    ) -> None:
        self._names, self._states = list(model.numbers), [list(own) for own in model.states]
        self._parents, self._tables, self.n_iter_ = parents, tables, n_iter
        if model.bin_edges:
            self._bin_edges = [model.bin_edges.get(v, np.empty(0)) for v in range(len(tables))]
        names = tuple(self._names[:n_columns])
        self._adopt(
            Schema(n_columns, names if all(isinstance(n, str) for n in names) else None, {})
        )

    def _numbered(self) -> Named:
        states = list(map(numbered, self._names, self._states))
        edges = {v: own for v, own in enumerate(getattr(self, "_bin_edges", ())) if len(own)}
        return Named({name: v for v, name in enumerate(self._names)}, states, [], edges)

    def _verify(self) -> None:
        model, n = self._numbered(), len(self._names)
        is_legal = all(len(set(own) & set(range(n))) == len(own) for own in self._parents)
        self._require(is_legal and dags.is_acyclic(self._parents), "edges_")
        self._require(len(model.numbers) == n >= self.n_features_in_, "states_")
        for v, edges in model.bin_edges.items():
            is_rising = bool((edges[1:] > edges[:-1]).all() and edges[-1] == np.inf)
            self._require(is_rising and len(edges) == len(model.states[v]), "bin_edges_")
        for v, table in enumerate(self._tables):
            check_table(model, v, self._parents[v], table)

    def _derive(self) -> None:
        names = self._names
        self.states_ = dict(zip(names, map(list, self._states), strict=True))
        self.parents_ = {names[v]: [names[u] for u in own] for v, own in enumerate(self._parents)}
        self.edges_ = [(parent, child) for child, own in self.parents_.items() for parent in own]
        self.tables_ = dict(zip(names, map(frozen, self._tables), strict=True))
        self.n_parameters_ = sum(t.size - t.size // t.shape[-1] for t in self._tables)
        self._model = self._numbered()._replace(factors=factors_of(self._parents, self._tables))
        self.bin_edges_ = {names[v]: edges for v, edges in self._model.bin_edges.items()}
        self._whole = super()._network(self._model)

    def _named(self) -> Named:
        self._require_fitted()
        return self._model

    def _network(self, model: Named, about: Collection[int] | None = None) -> Elimination:
        """Only the ancestors of some variables bear on them: the other tables sum to 1."""
        if self._whole.most != self.max_table_size:
            self._whole = super()._network(model)
        if about is None or self._whole.is_easy():
            return self._whole
        kept = dags.ancestors(self._parents, about)
        sizes = [size if v in kept else 1 for v, size in enumerate(model.sizes)]
        return Elimination([model.factors[v] for v in sorted(kept)], sizes, self._whole.most)

    def _split_at(
        self, model: Named, observed: Collection[int]
    ) -> tuple[list[Factor], list[Conditional]]:
        """Variables with no observed descendant follow their own tables, however wide the graph."""
        kept = dags.ancestors(self._parents, observed)
        tables = conditionals_of(self._parents, self._tables)
        descendants = [own for own in tables if own.variable not in kept]
        return [model.factors[v] for v in sorted(kept)], descendants

    def _graph(self) -> tuple[Named, list[list[int]]]:
        """Return the fitted graph or, before any fit, that of `edges`."""
        if self.__sklearn_is_fitted__() or self.edges is None:
            return self._named(), self._parents
        named = [*(self.states or ()), *(name for edge in pairs_of(self.edges) for name in edge)]
        names = list(dict.fromkeys(named))
        model = Named({name: v for v, name in enumerate(names)}, [{} for _ in names], [])
        check_acyclic(names, parents := listed_parents(model, self.edges))
        return model, parents

    def moral_graph(self) -> list[tuple[Any, Any]]:
        """Return the undirected edges that are left when parents of one child are joined."""
        model, parents = self._graph()
        graph, names = dags.moral_graph(parents, range(len(parents))), list(model.numbers)
        return [(names[v], names[u]) for v, near in enumerate(graph) for u in sorted(near) if u > v]

    def markov_blanket(self, variables: Any) -> list[Any]:
        """Return some variables' parents, children, and children's other parents."""
        model, parents = self._graph()
        return model.neighbours(dags.moral_graph(parents, range(len(parents))), variables)

    def is_separated(self, first: Any, second: Any, given: Any = ()) -> bool:
        """Return whether two sets of variables are d-separated by the given ones."""
        model, parents = self._graph()
        return dags.is_separated(parents, *map(model.several, (first, second, given)))

    def sample(self, n_samples: int = 1, *, random_state: Any = None) -> dict[Any, np.ndarray]:
        """Return each variable's states in independent rows, drawn from parents to children."""
        params.check_params("sample", SAMPLING, locals())
        model, seed = self._named(), params.draw_seed(random_state)
        require_memory(16 * int(n_samples) * len(model.states), f"Drawing {n_samples:,} samples")
        return model.columns(draw_rows(self._parents, self._tables, int(n_samples), seed))

    def _rows(self, X: Any, asked: Any = ()) -> tuple[Ints, Elimination]:
        model, columns = self._named(), factorized(X)
        if not isinstance(X, Mapping) and not hasattr(X, "columns"):
            if len(columns) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(columns)} features, but BayesianNetwork is expecting "
                    f"{self.n_features_in_} features as input."
                )
            columns = dict(zip(self._names, columns.values(), strict=False))
        for name in asked:  # its own column, if there is one, is no evidence
            columns[name] = [], np.full(len(next(iter(columns.values()))[1]), -1)
        return coded_rows(model, columns), self._network(model, list(map(model.number, columns)))

    def score_samples(self, X: Any) -> Floats:
        """Return each row's log-likelihood, with its gaps and any absent columns summed out."""
        codes, network = self._rows(X)
        return network.ask_rows(codes, TOTAL, n_jobs=self.n_jobs).totals

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean log-likelihood."""
        return float(self.score_samples(X).mean())

    def aic(self, X: Any) -> float:
        """Return Akaike's criterion, −2·ln L + 2·parameters. Lower is better."""
        return float(-2 * self.score_samples(X).sum() + 2 * self.n_parameters_)

    def bic(self, X: Any) -> float:
        """Return the Bayesian criterion, −2·ln L + parameters·ln n. Lower is better."""
        scores = self.score_samples(X)
        return float(-2 * scores.sum() + self.n_parameters_ * np.log(len(scores)))

    def predict_proba(self, X: Any, variable: Any) -> Floats:
        """Return the probability of each of a variable's states, given each row's other values."""
        (codes, network), model = self._rows(X, [variable]), self._named()
        found = network.ask_rows(
            codes, POSTERIORS, asked=model.number(variable), n_jobs=self.n_jobs
        )
        if found.totals[row := found.totals.argmin()] == -np.inf:
            evidence = {v: state for v, state in enumerate(codes[row].tolist()) if state >= 0}
            self._refuse(model, evidence, f" of row {row}")
        return found.marginals

    def predict(self, X: Any, variable: Any) -> np.ndarray:
        """Return a variable's most probable state, given each row's other values."""
        best = self.predict_proba(X, variable).argmax(axis=1)
        return as_array(self.states_[variable])[best]
