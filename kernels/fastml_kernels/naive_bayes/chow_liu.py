"""The structure of tree-augmented naive Bayes (TAN; Friedman, Geiger and Goldszmidt, 1997).

It is a Chow-Liu tree: the maximum spanning tree of the features, where an edge's weight is the
conditional mutual information

    I(xᵢ; xⱼ | c) = Σ P(xᵢ, xⱼ, c) · ln [P(xᵢ, xⱼ | c) / (P(xᵢ | c) · P(xⱼ | c))].

The counter has the class c as its last column.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.data.contingency import ContingencyCounter
from fastml_kernels.graphical.arborescence import maximum_spanning_arborescence
from fastml_kernels.naive_bayes.pairs import MAX_DENSE_CARDINALITY, counts_with_each_feature
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count

# Scores are rounded to so many decimals before they are compared, so that rounding errors break no
# ties.
TIE_DECIMALS = 10
# The penalty of each excess parameter, in nats. With this value a few missing values change little,
# and a pair that is missing in a third of the rows gets the whole of AIC's penalty.
EXCESS_PARAMETER_PENALTY = 3


class PairwiseInformation(NamedTuple):
    """Two (n_features, n_features) matrices, from the rows in which both features are observed."""

    mutual_information: Floats  # I(xᵢ; xⱼ | class), in nats
    n_samples: Floats  # the total weight of those rows


def _sum_n_log_n(counts: Floats) -> Floats:
    return special.xlogy(counts, counts).sum(axis=(0, 1))


def _dense_information(counter: ContingencyCounter, i: int) -> tuple[Floats, Floats]:
    """Return n · I(xᵢ; xⱼ | c) and n for every feature j, from one pass over the rows.

    With H(N) = Σ N · ln N, the first is H(N_cij) − H(N_cj) − H(N_ci) + H(N_c).
    """
    offsets = counter.offsets[:-2]  # of the features, without the class and the end
    n_cij = counts_with_each_feature(counter, i)
    n_cj = n_cij.sum(axis=1, keepdims=True)
    n_ci = np.add.reduceat(n_cij, offsets, axis=2)  # for each j, in the rows that have it
    n_c = n_ci.sum(axis=1, keepdims=True)
    terms_with_j = np.add.reduceat(_sum_n_log_n(n_cij) - _sum_n_log_n(n_cj), offsets)
    return terms_with_j - _sum_n_log_n(n_ci) + _sum_n_log_n(n_c), n_c.sum(axis=(0, 1))


def _sparse_information(counter: ContingencyCounter, i: int, j: int) -> tuple[float, float]:
    """Return n · I(xᵢ; xⱼ | c) and n for one pair, from only the combinations that occur."""
    check_interrupt()
    class_column = len(counter.cardinalities) - 1
    has_both = counter.flat_indices([i, j]) >= 0
    sample_weight = counter.sample_weight[has_both]

    def sum_n_log_n(*features: int) -> float:
        indices = counter.flat_indices([class_column, *features])[has_both]
        _, combinations = np.unique(indices, return_inverse=True)
        counts = np.bincount(combinations, sample_weight)
        return special.xlogy(counts, counts).sum()

    total = sum_n_log_n(i, j) - sum_n_log_n(i) - sum_n_log_n(j) + sum_n_log_n()
    return total, sample_weight.sum()


def conditional_mutual_information(
    counter: ContingencyCounter, n_jobs: int | None, advance: Advance = silent
) -> PairwiseInformation:
    """Return the mutual information of each pair of features, given the class."""
    n_features = len(counter.cardinalities) - 1
    require_memory(64 * n_features**2, "Comparing all pairs of features")
    is_large = counter.cardinalities[:n_features] > MAX_DENSE_CARDINALITY
    totals = np.zeros((n_features, n_features))  # n · I
    n_samples = np.zeros((n_features, n_features))

    def fill(i: int) -> None:
        if is_large[i]:
            for j in np.flatnonzero(is_large[:i]).tolist():
                total, n = _sparse_information(counter, i, j)
                totals[i, j] = totals[j, i] = total
                n_samples[i, j] = n_samples[j, i] = n
        else:  # this pass serves its pairs with the large features too
            totals[i], n_samples[i] = _dense_information(counter, i)
            totals[is_large, i] = totals[i, is_large]
            n_samples[is_large, i] = n_samples[i, is_large]
        advance(1)

    n_threads = thread_count(n_jobs, 16 * len(counter.sample_weight) * n_features**2)
    parallel_map(fill, range(n_features), n_threads)
    information = totals / np.where(n_samples > 0, n_samples, 1)
    np.fill_diagonal(information, 0)
    # Rounding leaves the two triangles slightly different, and may leave a value below zero.
    symmetric = np.maximum(0, information + information.T) / 2
    return PairwiseInformation(symmetric, (n_samples + n_samples.T) / 2)


def penalised_edge_weights(
    information: PairwiseInformation, counter: ContingencyCounter, typical_cardinality: int
) -> Floats:
    """Return what each edge adds to the mean log-likelihood, less a penalty for excess parameters.

    Even independent features show some information: about half their table's free parameters,
    divided by its rows. That bias is similar for all complete features of up to
    `typical_cardinality` values, so their weight is the textbook's. More categories, or fewer rows,
    give an excess of parameters for each row. Each of those costs `EXCESS_PARAMETER_PENALTY`, up to
    AIC's total of 1 for every parameter.
    """
    cardinalities = counter.cardinalities[:-1]
    n_classes = counter.cardinalities[-1]
    total_weight = counter.sample_weight.sum()
    observed_fraction = np.minimum(1, (information.n_samples / total_weight).round(TIE_DECIMALS))
    freedom = cardinalities - 1.0
    typical_freedom = np.minimum(cardinalities, typical_cardinality) - 1.0
    n_parameters = n_classes * np.outer(freedom, freedom)
    n_exempt = observed_fraction * n_classes * np.outer(typical_freedom, typical_freedom)
    penalty = np.minimum(EXCESS_PARAMETER_PENALTY * (n_parameters - n_exempt), n_parameters)
    weights = observed_fraction * information.mutual_information - penalty / total_weight
    return np.where(observed_fraction > 0, weights, -np.inf)


def maximum_spanning_forest(edge_weights: Floats, root: int) -> Ints:
    """Return each feature's parent, or −1, in the heaviest forest that has no negative edge.

    The edges point away from `root`, and in the other trees from their first features.
    """
    edge_weights = edge_weights.round(TIE_DECIMALS)
    # Having no parent costs more than any edge that is allowed, and more for a later feature.
    root_weights = -1.0 - np.arange(len(edge_weights))
    root_weights[root] = 0
    allowed = np.where(edge_weights >= 0, edge_weights, -np.inf)
    return maximum_spanning_arborescence(allowed, root_weights)
