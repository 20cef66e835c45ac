"""Plots, drawn with matplotlib. Each takes `ax` and returns the axes."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from fastml.plot._comparisons import critical_difference, kappa_error
    from fastml.plot._condensed_tree import condensed_tree
    from fastml.plot._curves import cost_curve, precision_recall_curve, roc_curve, training_curves
    from fastml.plot._dendrogram import dendrogram
    from fastml.plot._embedding import embedding
    from fastml.plot._graph import network_graph
    from fastml.plot._importances import importances
    from fastml.plot._map import som_map
    from fastml.plot._regions import decision_regions
    from fastml.plot._shap import shap_summary, shap_waterfall

__all__ = [
    "condensed_tree",
    "cost_curve",
    "critical_difference",
    "decision_regions",
    "dendrogram",
    "embedding",
    "importances",
    "kappa_error",
    "network_graph",
    "precision_recall_curve",
    "roc_curve",
    "shap_summary",
    "shap_waterfall",
    "som_map",
    "training_curves",
]
__getattr__, __dir__ = _lazy.exports(__name__)
