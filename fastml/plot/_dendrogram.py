"""The dendrogram of a hierarchical clustering."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from sklearn.utils.validation import check_is_fitted

from fastml._base import params
from fastml._base.checks import finite_matrix
from fastml._base.docstrings import documented
from fastml.plot._axes import AX_DOC, PLAIN_TEXT, axes_or_current
from fastml_kernels.runtime.arrays import Ints

_RULES = {"max_leaves": params.integer(2)}


# The columns of SciPy's linkage matrix, after the two children.
_DISTANCE, _N_SAMPLES = 2, 3


def _leaves_and_colours(
    children: Ints, first_shown: int, n_clusters: int
) -> tuple[list[int], dict[int, str]]:
    """Return the visible leaves from left to right, and each visible node's colour.

    Merge i is node n_samples + i. The nodes below `first_shown` are drawn as leaves.
    """
    n_samples = len(children) + 1
    root = 2 * n_samples - 2
    first_above_cut = 2 * n_samples - n_clusters
    leaves = []
    colours = {root: "C0"}
    stack = [root]
    while stack:
        node = stack.pop()
        if node < first_shown:
            leaves.append(node)
            continue
        for child in children[node - n_samples, ::-1].tolist():
            is_cluster = child < first_above_cut <= node
            colours[child] = f"C{len(set(colours.values()))}" if is_cluster else colours[node]
            stack.append(child)
    return leaves, colours


@documented(ax=AX_DOC)
def dendrogram(
    tree: Any, *, labels: Sequence[Any] | None = None, max_leaves: int = 50, ax: Any = None
) -> Any:
    """Draw the dendrogram of a hierarchical clustering. A model's own clusters are coloured.

    Parameters
    ----------
    tree : estimator or array-like of shape (n_samples - 1, 4)
        A fitted `AgglomerativeClustering` or `DivisiveClustering`, or SciPy's linkage matrix.
    labels : list, default=None
        The rows' names. None is their numbers.
    max_leaves : int, default=50
        Lower merges are hidden. A leaf of several rows shows their count in brackets.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import cluster, plot
    >>> model = cluster.AgglomerativeClustering().fit([[0], [9], [1]])
    >>> ax = plot.dendrogram(model, labels=["a", "b", "c"], ax=Figure().subplots())
    >>> [label.get_text() for label in ax.get_xticklabels()]
    ['b', 'a', 'c']
    """
    params.check_params("dendrogram", _RULES, locals())
    if hasattr(tree, "fit"):
        check_is_fitted(tree)
    given = tree.linkage_matrix_ if hasattr(tree, "fit") else tree
    linkage = np.array(finite_matrix(given, "tree"), float)
    hierarchy.is_valid_linkage(linkage, throw=True, name="tree")
    n_samples = len(linkage) + 1
    names = list(range(n_samples) if labels is None else labels)
    if len(names) != n_samples:
        raise ValueError(f"There are {len(names)} labels for {n_samples} rows.")
    ax = axes_or_current(ax)
    first_shown = 2 * n_samples - min(n_samples, max_leaves)
    children = linkage[:, :2].astype(int)
    leaves, colours = _leaves_and_colours(children, first_shown, getattr(tree, "n_clusters_", 1))
    x = {leaf: float(position) for position, leaf in enumerate(leaves)}
    y = dict.fromkeys(leaves, 0.0)
    for node in range(first_shown, 2 * n_samples - 1):
        a, b = children[node - n_samples]
        x[node] = (x[a] + x[b]) / 2
        y[node] = linkage[node - n_samples, _DISTANCE]
        ax.plot([x[a], x[a], x[b], x[b]], [y[a], y[node], y[node], y[b]], color=colours[node])
    texts = [
        str(names[leaf]) if leaf < n_samples else f"({linkage[leaf - n_samples, _N_SAMPLES]:.0f})"
        for leaf in leaves
    ]
    ax.set_xticks(
        range(len(leaves)),
        texts,
        rotation=90,
        fontsize="x-small" if len(leaves) > 25 else None,
        **PLAIN_TEXT,
    )
    ax.set(ylabel="Distance", ylim=(0, None))
    return ax
