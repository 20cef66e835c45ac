"""Embeddings of distances."""

from typing import TYPE_CHECKING

from fastml import _lazy

if TYPE_CHECKING:
    from sklearn.manifold import *  # noqa: F403

    from fastml.manifold._scaling import MDS, ClassicalMDS
    from fastml.manifold._spectral import SpectralEmbedding, spectral_embedding
    from fastml.manifold._tsne import TSNE
    from fastml.manifold._umap import UMAP

__all__ = ["MDS", "TSNE", "UMAP", "ClassicalMDS", "SpectralEmbedding", "spectral_embedding"]
__getattr__, __dir__ = _lazy.exports(__name__)
