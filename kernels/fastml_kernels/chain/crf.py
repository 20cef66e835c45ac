"""A linear-chain conditional random field: its features and its scores."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.chain.crf_features import Uses, add_expected, lay_out, score_cells, uses_of
from fastml_kernels.chain.model import Chain, Evidence, evidence_of, new_chain, widened, width_of
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    Scratch,
    aligned_empty,
    frozen,
)
from fastml_kernels.runtime.capacity import require_memory


class Features(NamedTuple):
    """Each kind as sorted lines of numbers. Weights come in this order too."""

    states: Ints  # (attribute, label)
    edges: Ints  # (attribute, previous label, label)
    moves: Ints  # (previous label, label)


class Observed(NamedTuple):
    """Each feature's values added up over the true paths, and their absolute values likewise."""

    sums: Floats
    magnitudes: Floats


class Field:
    """Features, laid out for the kernels."""

    def __init__(self, features: Features, n_attributes: int, n_labels: int) -> None:
        (states, edges, self.moves), width = features, width_of(n_labels)
        self.n_labels, self.width, self.has_edges = n_labels, width, len(edges) > 0
        self.states, own = lay_out(states[:, 0], states[:, 1], n_attributes, width)
        self.edges, others = lay_out(
            edges[:, 0], edges[:, 1] * width + edges[:, 2], n_attributes, width**2
        )
        self.middle = len(self.states.cells) + -len(self.states.cells) % width
        self.places = np.append(own, self.middle + others)
        self.size = self.middle + len(self.edges.cells)

    def uses(self, X: Matrix) -> tuple[Uses, Uses]:
        """Return how tokens, as rows of attributes, use the states' and the edges' weights."""
        return uses_of(X, self.states), uses_of(X if self.has_edges else X[:0], self.edges)

    def plan(self, X: Matrix, lengths: Ints, n_jobs: int | None) -> Plan:
        """Return the pieces of these tokens."""
        n_cells = self.width**2 * self.has_edges
        cost = X.nnz / max(1, X.shape[0]) * (16 * self.width + n_cells) + 32 * n_cells
        return Plan(lengths, self.n_labels, n_jobs, cost, n_cells // 2, self.size)


class Tokens:
    """The observer of tokens under some weights."""

    def __init__(self, field: Field, weights: Floats, uses: tuple[Uses, Uses]) -> None:
        self._field, self._uses, n = field, uses, field.n_labels
        self._weights, moves = aligned_empty((field.size,), np.float64), np.zeros((n, n))
        self._weights[:], self._weights[field.places] = 0, weights[: len(field.places)]
        moves[tuple(field.moves.T)] = weights[len(field.places) :]
        self.chain: Chain = new_chain(np.zeros(n), moves)
        self._base = frozen(widened(np.zeros(n)))

    def observe(self, cut: slice, scratch: Scratch, is_scaled: bool) -> tuple[Evidence, Any]:
        field, n_steps, moves = self._field, cut.stop - cut.start, None
        logs = scratch("logs", n_steps, field.width)
        score_cells(self._uses[0], cut.start, field.states, self._weights, self._base, logs)
        if field.has_edges:
            moves = scratch("moves", n_steps, field.width, field.width)
            own = (
                self._weights[field.middle :],
                self.chain.logs.reshape(-1),
                moves.reshape(n_steps, -1),
            )
            score_cells(self._uses[1], cut.start, field.edges, *own)
        return evidence_of(logs, scratch, is_scaled and moves is None), moves

    def new_sums(self) -> Floats:
        sums = aligned_empty((self._field.size,), np.float64)
        sums[:] = 0
        return sums

    def absorb(self, cut: slice, posteriors: Floats, sums: Floats, scratch: Scratch) -> None:
        add_expected(self._uses[0], cut.start, self._field.states, posteriors, sums)

    def absorb_pairs(self, cut: slice, pairs: Floats, sums: Floats, scratch: Scratch) -> None:
        table, own = pairs.reshape(len(pairs), -1), sums[self._field.middle :]
        add_expected(self._uses[1], cut.start, self._field.edges, table, own)


def _tallied(
    attributes: Ints, cells: Ints, values: Floats, n_cells: int, every: Ints, least: float
) -> tuple[Ints, Ints, Floats]:
    """Return the attributes, cells and sums of features that occur enough, with any value, even 0.

    The imaginary part of a sum is that of the absolute values.
    The attributes in `every` have all cells, whether they occur or not.
    """
    places = (
        np.append(attributes, every.repeat(n_cells)),
        np.append(cells, np.tile(np.arange(n_cells), len(every))),
    )
    both = np.append(values + 1j * abs(values), np.zeros(len(every) * n_cells))
    found = sparse.csr_array((both, places), (places[0].max(initial=0) + 1, n_cells)).tocoo()
    kept = np.flatnonzero(found.data.imag >= least)
    return found.row[kept].astype(int), found.col[kept].astype(int), found.data[kept]


def observed_features(
    X: Matrix,
    labels: Ints,
    lengths: Ints,
    n_labels: int,
    is_edge: Ints,
    least: float = 0,
    all_states: bool = False,
    all_moves: bool = False,
) -> tuple[Features, Observed]:
    """Return the features of labelled tokens, and their sums. A stored zero of X occurs too."""
    n, has_previous = n_labels, np.ones(len(labels) + 1, bool)
    has_previous[lengths.cumsum() - lengths] = False
    pairs = np.roll(labels, 1) * n + labels
    rows = np.repeat(np.arange(len(labels)), np.diff(X.indptr))
    columns, used = X.indices.astype(int), np.flatnonzero(np.bincount(X.indices, minlength=1))
    is_chosen, edgy = is_edge[columns] & has_previous[rows], used[is_edge[used]]
    n_features = all_states * len(used) * n + all_moves * (1 + all_states * len(edgy)) * n * n
    require_memory(
        200 * (n_features + n * n), f"A field of {n:,} labels and {n_features:,} unseen features"
    )

    moves, one = pairs[has_previous[:-1]], np.zeros(int(all_moves), int)
    edges = columns[is_chosen], pairs[rows[is_chosen]], X.data[is_chosen]
    *states, own = _tallied(columns, labels[rows], X.data, n, used[: len(used) * all_states], least)
    a, b, others = _tallied(*edges, n * n, edgy[: len(edgy) * all_states * all_moves], least)
    _, c, counts = _tallied(0 * moves, moves, np.ones(len(moves)), n * n, one, least)
    lines = states, (a, *divmod(b, n)), divmod(c, n)
    sums = np.concatenate([own, others, counts])
    return Features(*map(np.column_stack, lines)), Observed(sums.real.copy(), sums.imag.copy())
