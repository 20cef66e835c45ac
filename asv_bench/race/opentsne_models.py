"""openTSNE, which has scikit-learn's API in a module of its own."""

from openTSNE.sklearn import TSNE

__all__ = ["TSNE"]
