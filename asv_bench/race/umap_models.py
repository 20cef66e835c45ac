"""umap-learn. It is given no seed, which would cost it its threads."""

from umap import UMAP

__all__ = ["UMAP"]
