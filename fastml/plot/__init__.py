"""Plots, drawn with matplotlib. Each takes `ax` and returns the axes."""

from fastml.plot._comparisons import critical_difference, kappa_error
from fastml.plot._curves import cost_curve, precision_recall_curve, roc_curve, training_curves
from fastml.plot._dendrogram import dendrogram
from fastml.plot._graph import network_graph
from fastml.plot._map import som_map
from fastml.plot._regions import decision_regions

__all__ = [
    "cost_curve",
    "critical_difference",
    "decision_regions",
    "dendrogram",
    "kappa_error",
    "network_graph",
    "precision_recall_curve",
    "roc_curve",
    "som_map",
    "training_curves",
]
