"""The linear-chain conditional random field (Lafferty, McCallum and Pereira, 2001).

    P(y | X) = exp(Σₜ score(t, yₜ₋₁, yₜ)) / Z(X)
    score(t, i, j) = Σₐ X[t, a]·(w_state[a, j] + w_edge[a, i, j]) + w_transition[i, j]

X has a row for each token and a column for each attribute. Only some combinations of attributes and
labels are features, and the others have no weight. For inference, the state features give the
emissions, and the other two kinds give the transitions.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.chain.crf_features import (
    Occurrences,
    WeightLayout,
    add_expected_values,
    lay_out_weights,
    list_occurrences,
    score_cells,
)
from fastml_kernels.chain.model import (
    CompiledObservationModel,
    EmissionBuffers,
    EmissionTable,
    finish_emission_table,
    make_chain,
    make_emission_table,
    n_padded_states,
    pad_states,
)
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    Scratch,
    aligned_empty,
    frozen,
    round_up,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import strategy


class CRFFeatures(NamedTuple):
    """The three kinds of feature, each as sorted rows of indices. Weights come in this order."""

    states: Ints  # (attribute, label)
    edges: Ints  # (attribute, previous label, label)
    transitions: Ints  # (previous label, label)

    def split(self, values: Floats) -> list[Floats]:
        """Split an array with a value for each feature into those of the three kinds."""
        return np.split(values, [len(self.states), len(self.states) + len(self.edges)])


class EmpiricalSums(NamedTuple):
    """Each feature's values summed over the labelled paths, and its absolute values likewise."""

    sums: Floats
    absolute_sums: Floats


class TokenOccurrences(NamedTuple):
    """The occurrences of the attributes that have state features, and that have edge features."""

    states: Occurrences
    edges: Occurrences


class FeatureLayout:
    """The layout of the state and edge weights in one flat array, as the kernels take them.

    The edge weights begin at `edges_start`. `positions` has the position of every state feature,
    followed by that of every edge feature.
    """

    def __init__(self, features: CRFFeatures, n_attributes: int, n_labels: int) -> None:
        self.n_labels = n_labels
        self.n_padded = n_padded = n_padded_states(n_labels)
        self.has_edges = len(features.edges) > 0
        self.transition_index = tuple(features.transitions.T)
        attributes, labels = features.states.T
        self.states, state_positions = lay_out_weights(attributes, labels, n_attributes, n_padded)
        attributes, previous_labels, labels = features.edges.T
        self.edges, edge_positions = lay_out_weights(
            attributes, previous_labels * n_padded + labels, n_attributes, n_padded**2
        )
        self.edges_start = round_up(len(self.states.cells), n_padded)
        self.positions = np.append(state_positions, self.edges_start + edge_positions)
        self.size = self.edges_start + len(self.edges.cells)

    def occurrences(self, X: Matrix) -> TokenOccurrences:
        """Return the occurrences in a CSR matrix of (n_tokens, n_attributes)."""
        return TokenOccurrences(
            states=list_occurrences(X, self.states),
            edges=list_occurrences(X if self.has_edges else X[:0], self.edges),
        )

    def plan(self, X: Matrix, lengths: Ints, n_jobs: int | None) -> SequencePlan:
        """Return the plan of inference on these tokens."""
        n_edge_cells = self.n_padded**2 if self.has_edges else 0
        attributes_per_token = X.nnz / max(1, X.shape[0])
        cost = attributes_per_token * (16 * self.n_padded + n_edge_cells) + 32 * n_edge_cells
        return SequencePlan(
            lengths,
            self.n_labels,
            n_jobs,
            cost_per_step=cost,
            values_per_step=n_edge_cells // 2,
            n_statistics=self.size,
        )


@strategy
class _CRFSource(NamedTuple):
    """The state features of the tokens from `first_token` on."""

    occurrences: Occurrences
    first_token: int
    layout: WeightLayout
    weights: Floats
    zero_scores: Floats

    def emission_table(self, first: int, buffers: EmissionBuffers, thread: int) -> EmissionTable:
        scores = buffers.log_emission[: len(buffers.step_numbers)]
        token = self.first_token + first
        score_cells(self.occurrences, token, self.layout, self.weights, self.zero_scores, scores)
        return finish_emission_table(buffers)

    def add_statistics(self, first: int, posteriors: Floats, sums: Floats, thread: int) -> None:
        token = self.first_token + first
        add_expected_values(self.occurrences, token, self.layout, posteriors, sums)


class CRFPotentials(CompiledObservationModel):
    """The log-potentials of some tokens under the given weights, one for each feature.

    Its sufficient statistics are the expected values of the state and edge features, in the
    `layout` of their weights.
    """

    def __init__(
        self, layout: FeatureLayout, weights: Floats, occurrences: TokenOccurrences
    ) -> None:
        self._layout = layout
        self._occurrences = occurrences
        n_labels = layout.n_labels
        n_laid_out = len(layout.positions)
        self._weights = aligned_empty((layout.size,), np.float64)
        self._weights[:] = 0
        self._weights[layout.positions] = weights[:n_laid_out]
        log_transition = np.zeros((n_labels, n_labels))
        log_transition[layout.transition_index] = weights[n_laid_out:]
        self.chain = make_chain(np.zeros(n_labels), log_transition)
        self._zero_scores = frozen(pad_states(np.zeros(n_labels)))
        self.is_compiled = not layout.has_edges
        self.n_sums = layout.size

    def source(self, steps: slice, scratch: Scratch, n_threads: int) -> _CRFSource:
        return _CRFSource(
            occurrences=self._occurrences.states,
            first_token=steps.start,
            layout=self._layout.states,
            weights=self._weights,
            zero_scores=self._zero_scores,
        )

    def emissions(self, steps: slice, scratch: Scratch, needs_exp: bool) -> EmissionTable:
        layout = self._layout
        scores = scratch("log_emission", steps.stop - steps.start, layout.n_padded)
        score_cells(
            self._occurrences.states,
            steps.start,
            layout.states,
            self._weights,
            self._zero_scores,
            scores,
        )
        return make_emission_table(scores, scratch, needs_exp)

    def step_log_transitions(self, steps: slice, scratch: Scratch) -> Floats | None:
        layout = self._layout
        if not layout.has_edges:
            return None
        n_steps = steps.stop - steps.start
        scores = scratch("log_transitions", n_steps, layout.n_padded, layout.n_padded)
        score_cells(
            self._occurrences.edges,
            steps.start,
            layout.edges,
            self._weights[layout.edges_start :],
            self.chain.log_transition.reshape(-1),
            scores.reshape(n_steps, -1),
        )
        return scores

    def statistics_in(self, sums: Floats) -> Floats:
        return sums[: self.n_sums]

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Floats, scratch: Scratch
    ) -> None:
        occurrences = self._occurrences.states
        add_expected_values(occurrences, steps.start, self._layout.states, posteriors, statistics)

    def accumulate_pairs(self, steps: slice, pair_posteriors: Floats, statistics: Floats) -> None:
        layout = self._layout
        marginals = pair_posteriors.reshape(len(pair_posteriors), -1)
        sums = statistics[layout.edges_start :]
        add_expected_values(self._occurrences.edges, steps.start, layout.edges, marginals, sums)


class _FeatureCounts(NamedTuple):
    attributes: Ints
    cells: Ints
    sums: Floats
    absolute_sums: Floats


def _count_features(
    attributes: Ints,
    cells: Ints,
    values: Floats,
    n_cells: int,
    complete_attributes: Ints,
    min_freq: float,
) -> _FeatureCounts:
    """Sum the values of each (attribute, cell) that occurs, even if it is only with the value 0.

    The `complete_attributes` get every cell, whether it occurs or not. A feature is kept if its
    absolute values sum to at least `min_freq`.
    """
    n_added = len(complete_attributes) * n_cells
    attributes = np.append(attributes, complete_attributes.repeat(n_cells))
    cells = np.append(cells, np.tile(np.arange(n_cells), len(complete_attributes)))
    # With the absolute values as imaginary parts, one merge of the duplicates gives both sums.
    both = np.append(values + 1j * abs(values), np.zeros(n_added))
    shape = attributes.max(initial=0) + 1, n_cells
    merged = sparse.csr_array((both, (attributes, cells)), shape).tocoo()
    kept = np.flatnonzero(merged.data.imag >= min_freq)
    return _FeatureCounts(
        attributes=merged.row[kept].astype(int),
        cells=merged.col[kept].astype(int),
        sums=merged.data.real[kept],
        absolute_sums=merged.data.imag[kept],
    )


def extract_features(
    X: Matrix,
    labels: Ints,
    lengths: Ints,
    n_labels: int,
    is_edge_attribute: Ints,
    min_freq: float = 0,
    all_possible_states: bool = False,
    all_possible_transitions: bool = False,
) -> tuple[CRFFeatures, EmpiricalSums]:
    """Return the features of labelled tokens, and their sums. The options are CRFsuite's.

    A zero that the CSR matrix X stores counts as an occurrence.
    """
    n_pairs = n_labels * n_labels
    has_previous = np.ones(len(labels) + 1, bool)  # the extra entry is for empty last sequences
    has_previous[lengths.cumsum() - lengths] = False
    label_pairs = np.roll(labels, 1) * n_labels + labels
    tokens = np.repeat(np.arange(len(labels)), np.diff(X.indptr))
    attributes = X.indices.astype(int)

    # The attributes that get every cell. The transitions count as the cells of an attribute 0.
    complete_states = complete_edges = complete_transitions = np.zeros(0, int)
    if all_possible_states:
        complete_states = np.flatnonzero(np.bincount(X.indices, minlength=1))
    if all_possible_transitions:
        complete_edges = complete_states[is_edge_attribute[complete_states]]
        complete_transitions = np.zeros(1, int)
    n_added = len(complete_states) * n_labels
    n_added += (len(complete_edges) + len(complete_transitions)) * n_pairs
    require_memory(
        200 * (n_added + n_pairs), f"A CRF of {n_labels:,} labels and {n_added:,} unseen features"
    )

    states = _count_features(
        attributes, labels[tokens], X.data, n_labels, complete_states, min_freq
    )
    is_edge = is_edge_attribute[attributes] & has_previous[tokens]
    edge_pairs = label_pairs[tokens[is_edge]]
    edges = _count_features(
        attributes[is_edge], edge_pairs, X.data[is_edge], n_pairs, complete_edges, min_freq
    )
    pairs = label_pairs[has_previous[:-1]]
    transitions = _count_features(
        np.zeros_like(pairs), pairs, np.ones(len(pairs)), n_pairs, complete_transitions, min_freq
    )
    features = CRFFeatures(
        states=np.column_stack([states.attributes, states.cells]),
        edges=np.column_stack([edges.attributes, *divmod(edges.cells, n_labels)]),
        transitions=np.column_stack(divmod(transitions.cells, n_labels)),
    )
    kinds = states, edges, transitions
    return features, EmpiricalSums(
        sums=np.concatenate([kind.sums for kind in kinds]),
        absolute_sums=np.concatenate([kind.absolute_sums for kind in kinds]),
    )
