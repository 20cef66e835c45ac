"""Decision trees, the measures behind their splits, and ways to show them."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.tree import *  # noqa: F403

    from fastml.tree._cart import DecisionTreeClassifier, DecisionTreeRegressor
    from fastml.tree._figure import plot_tree
    from fastml.tree._graphviz import export_graphviz
    from fastml.tree._measures import (
        conditional_entropy,
        entropy,
        gain_ratio,
        gini,
        gini_index,
        information_gain,
        intrinsic_value,
        threshold_gains,
    )
    from fastml.tree._multiway import C45Classifier, ID3Classifier
    from fastml.tree._oblique import ObliqueTreeClassifier
    from fastml.tree._text import export_rules, export_text

__all__ = [
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ID3Classifier",
    "ObliqueTreeClassifier",
    "conditional_entropy",
    "entropy",
    "export_graphviz",
    "export_rules",
    "export_text",
    "gain_ratio",
    "gini",
    "gini_index",
    "information_gain",
    "intrinsic_value",
    "plot_tree",
    "threshold_gains",
]
__getattr__, __dir__ = _lazy.exports(__name__)
