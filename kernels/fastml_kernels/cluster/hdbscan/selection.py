"""The choice of clusters from the condensed tree, and the samples' labels and probabilities.

Some clusters are marked, and of those on one branch the one nearest to the root is selected.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.cluster.dbscan.definitions import NOISE
from fastml_kernels.cluster.hdbscan.condensed_tree import ROOT, CondensedTree
from fastml_kernels.runtime.arrays import Floats, Ints


class SelectionSettings(NamedTuple):
    """How clusters are selected."""

    method: str = "eom"  # excess of mass, or "leaf"
    epsilon: float = 0.0  # a split at a lower distance than this is undone
    max_cluster_size: float = np.inf  # for the excess of mass
    allow_single_cluster: bool = False


def _mark_by_excess_of_mass(tree: CondensedTree, settings: SelectionSettings) -> Ints:
    """Mark each cluster that is as stable as the best selection among its descendants."""
    is_allowed = tree.sizes <= settings.max_cluster_size
    root_size = tree.sizes[1:][tree.parents[1:] == ROOT].sum()  # as scikit-learn counts it
    is_allowed[ROOT] = settings.allow_single_cluster and root_size <= settings.max_cluster_size
    stabilities = np.where(is_allowed, tree.stabilities(), -np.inf).tolist()
    parents, best_below = tree.parents.tolist(), [0.0] * len(stabilities)
    for cluster in range(len(parents) - 1, ROOT, -1):
        best_below[parents[cluster]] += max(stabilities[cluster], best_below[cluster])
    return is_allowed & ~np.greater(best_below, stabilities)


def _first_on_branch(parents: Ints, is_stop: Ints) -> Ints:
    """Return each cluster's first stop on its way up, itself included, or else the root."""
    ends = np.where(is_stop, np.arange(len(parents)), parents)
    while not np.array_equal(further := ends[ends], ends):  # each step doubles the distance
        ends = further
    return ends


def _highest_marked(parents: Ints, is_marked: Ints) -> Ints:
    """Return the marked clusters that have no marked ancestor."""
    has_marked_above = is_marked[_first_on_branch(parents, is_marked)[parents]]
    has_marked_above[ROOT] = False
    return np.flatnonzero(is_marked & ~has_marked_above)


def _undo_close_splits(tree: CondensedTree, selected: Ints, settings: SelectionSettings) -> Ints:
    """Replace each cluster that is born below epsilon by its first ancestor that is born above."""
    with np.errstate(divide="ignore"):
        distances = 1 / tree.births
    is_highest = (tree.parents == ROOT) & (not settings.allow_single_cluster)
    ancestors = _first_on_branch(tree.parents, is_highest | (distances > settings.epsilon))
    is_marked = np.zeros(len(distances), bool)
    is_close = distances[selected] < settings.epsilon
    is_marked[np.where(is_close, ancestors[selected], selected)] = True
    return _highest_marked(tree.parents, is_marked)


def select_clusters(tree: CondensedTree, settings: SelectionSettings) -> Ints:
    """Return the clusters of the tree that get the labels 0, 1, 2 and so on."""
    if settings.method == "eom":
        selected = _highest_marked(tree.parents, _mark_by_excess_of_mass(tree, settings))
    else:
        selected = np.flatnonzero(np.bincount(tree.parents, minlength=len(tree.parents)) == 0)
    if not settings.epsilon:
        return selected
    selected = _undo_close_splits(tree, selected, settings)
    is_root_empty = tree.sample_lambdas.max() < 1 / settings.epsilon  # see `label_samples`
    return selected[selected != ROOT] if is_root_empty else selected


def cluster_labels(tree: CondensedTree, selected: Ints) -> Ints:
    """Return for each cluster the label of the selected one that it is in, or NOISE."""
    labels = np.full(len(tree.parents), NOISE)
    labels[selected] = np.arange(len(selected))
    return labels[_first_on_branch(tree.parents, labels != NOISE)]


def label_samples(tree: CondensedTree, selected: Ints, epsilon: float) -> tuple[Ints, Floats]:
    """Return each sample's label, and min(1, its λ / the λ at which that cluster dies).

    Every sample is in the root. If that is selected, it labels only those that stay until it dies
    or, if there is an epsilon, until that distance.
    """
    labels, lambdas = cluster_labels(tree, selected)[tree.sample_clusters], tree.sample_lambdas
    deaths = tree.deaths()
    if ROOT in selected:
        labels[lambdas < (1 / epsilon if epsilon else deaths[ROOT])] = NOISE
    is_member = labels != NOISE
    sample_deaths = np.append(deaths[selected], 0)[labels]  # noise takes the last
    probabilities = is_member.astype(np.float64)
    np.divide(lambdas, sample_deaths, out=probabilities, where=lambdas < sample_deaths)
    return labels, probabilities
