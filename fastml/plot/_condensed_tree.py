"""HDBSCAN's condensed tree."""

from typing import Any

import numpy as np

from fastml._base.docstrings import documented
from fastml.plot._axes import AX_DOC, axes_or_current, palette
from fastml_kernels.cluster.hdbscan.condensed_tree import ROOT, CondensedTree
from fastml_kernels.cluster.hdbscan.selection import cluster_labels
from fastml_kernels.runtime.arrays import Floats, Ints

# The clusters within a selected one keep this fraction of its colour, and are otherwise white.
_TINT = 0.45
# The spaces between the clusters add up to about this fraction of the samples.
_SPACING = 0.5
# The axis ends at this multiple of the distance at which the root splits, or sooner.
_MAX_ROOT_RATIO = 1.5
# An outline has at most so many steps.
_MAX_STEPS = 100
# Labels are at least this fraction of the axes' width or height apart. Larger clusters come first.
_LABEL_DISTANCE = 0.04


def _centres(tree: CondensedTree) -> Floats:
    """Return each cluster's place along the x-axis: the middle of a slot that holds its subtree."""
    parents, n_clusters = tree.parents, len(tree.parents)
    slots = tree.sizes + _SPACING * tree.sizes[ROOT] / (n_clusters // 2 + 1)
    children_width = np.zeros(n_clusters)
    for cluster in range(n_clusters - 1, ROOT, -1):
        slots[cluster] = max(slots[cluster], children_width[cluster])
        children_width[parents[cluster]] += slots[cluster]
    centres, taken = np.zeros(n_clusters), np.zeros(n_clusters)
    for cluster in range(1, n_clusters):
        parent = parents[cluster]
        left = centres[parent] - children_width[parent] / 2 + taken[parent]
        centres[cluster] = left + slots[cluster] / 2
        taken[parent] += slots[cluster]
    return centres


def _lambda_range(tree: CondensedTree) -> tuple[float, float]:
    """Return the densities at the top and at the bottom, which stand for 0 and infinity too."""
    lambdas = np.r_[tree.births, tree.sample_lambdas]
    lambdas = lambdas[(lambdas > 0) & np.isfinite(lambdas)]
    low, high = (lambdas.min(), lambdas.max()) if len(lambdas) else (1.0, 1.0)
    if len(tree.births) > 1:  # a far outlier must not leave the root all the height
        low = max(low, tree.births[1] / _MAX_ROOT_RATIO)
    margin = max(1.1, np.exp(0.05 * (np.log(high) - np.log(low))))
    return low / margin, high * margin


def _outline(centre: float, size: int, top: float, bottom: float, exits: Floats) -> Floats:
    """Return the polygon of a cluster that loses a sample at each of the descending `exits`."""
    n_steps = min(len(exits), _MAX_STEPS)
    n_lost = np.arange(n_steps + 1) * len(exits) // max(n_steps, 1)
    heights = np.r_[top, exits[n_lost[1:] - 1].repeat(2), bottom]
    half_widths = (size - n_lost).repeat(2) / 2
    return np.c_[centre + np.r_[half_widths, -half_widths[::-1]], np.r_[heights, heights[::-1]]]


def _write_labels(ax: Any, places: Floats, sizes: Ints) -> None:
    """Write each selected cluster's label at its place, unless a larger one's is in the way."""
    on_axes = (ax.transScale + ax.transLimits).transform(places)
    is_free = np.ones(len(places), bool)
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
    for label in np.argsort(-sizes, kind="stable"):
        if is_free[label]:
            ax.text(*places[label], label, ha="center", va="center", fontsize="x-small", bbox=box)
            is_free &= np.abs(on_axes - on_axes[label]).max(axis=1) > _LABEL_DISTANCE


def _label_ticks(axis: Any, n_decades: float) -> None:
    """Label a logarithmic axis in plain numbers: between the powers of ten too, if it is short."""
    from matplotlib.ticker import LogLocator

    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("{x:g}" if n_decades < 3 else "")
    if 1 < n_decades < 3:
        axis.set_minor_locator(LogLocator(subs=(2, 5)))


@documented(ax=AX_DOC)
def condensed_tree(model: Any, *, ax: Any = None) -> Any:
    """Draw the tree of clusters that HDBSCAN selects from.

    Going down, the distance falls, and a cluster narrows as it loses rows, until it splits or ends.
    Its width is its number of rows. A selected cluster has the colour that `embedding` gives its
    label and, where there is space, the label. The clusters within it are paler, and the others
    are grey.

    Parameters
    ----------
    model : HDBSCAN
        A fitted `fastml.cluster.HDBSCAN`.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import cluster, plot
    >>> model = cluster.HDBSCAN(3, 2).fit([[0], [0.1], [0.3], [10], [12], [15], [50]])
    >>> ax = plot.condensed_tree(model, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.texts]
    ['0', '1']
    """
    from matplotlib.collections import PolyCollection

    if not hasattr(type(model), "_condensed_tree"):
        raise TypeError(
            f"model must be fastml's HDBSCAN, not {type(model).__module__}.{type(model).__name__}. "
            "fastml.from_sklearn converts scikit-learn's."
        )
    model._require_fitted()
    tree, selected = model._condensed_tree, model._selected
    low, high = _lambda_range(tree)
    tops, bottoms = 1 / tree.births.clip(low, high), 1 / tree.deaths().clip(low, high)
    order = np.lexsort((tree.sample_lambdas, tree.sample_clusters))
    ends = np.bincount(tree.sample_clusters, minlength=len(tops)).cumsum()
    exits = np.split(1 / tree.sample_lambdas[order].clip(low, high), ends[:-1])
    centres = _centres(tree)
    outlines = list(map(_outline, centres, tree.sizes, tops, bottoms, exits))

    labels = cluster_labels(tree, selected)
    fills = palette(len(selected))[labels]  # noise takes the last
    is_within = labels >= 0
    is_within[selected] = False
    fills[is_within] = 1 - _TINT * (1 - fills[is_within])

    ax = axes_or_current(ax)
    ax.set(yscale="log", ylabel="Mutual reachability distance", xticks=[])
    _label_ticks(ax.yaxis, n_decades=np.log10(high) - np.log10(low))
    ax.set_xlabel(f"Rows (the root holds {tree.sizes[ROOT]:,})")
    parents = tree.parents[1:]
    ax.hlines(tops[1:], centres[1:], centres[parents], fills[parents], linewidth=0.6, zorder=1)
    ax.add_collection(PolyCollection(outlines, facecolors=fills, edgecolors=fills, linewidths=0.6))
    ax.autoscale_view()
    ax.set_ylim(1 / high, 1 / low)
    middles = np.sqrt(tops[selected]) * np.sqrt(bottoms[selected])
    _write_labels(ax, np.c_[centres[selected], middles], tree.sizes[selected])
    return ax
