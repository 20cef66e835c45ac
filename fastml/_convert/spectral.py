"""Spectral embedding and spectral clustering."""

from typing import Any

from fastml._convert.conversion import Conversion, Fields, attributes
from fastml._shared.affinity import read_affinity


def _our_affinity(theirs: Any, _: Any) -> Fields:
    """They keep given affinities in any dtype and sparse format."""
    return {
        "affinity_matrix_": read_affinity(theirs.affinity_matrix_, n_jobs=1),
        "_n_columns": int(theirs.n_features_in_),
    }


def _our_embedding(theirs: Any, ours: Any) -> Fields:
    gamma = {name: float(value) for name, value in attributes(theirs, "gamma_").items()}
    return _our_affinity(theirs, ours) | gamma


CONVERSIONS = {
    "SpectralClustering": Conversion(("labels_", "affinity_matrix_"), our_state=_our_affinity),
    "SpectralEmbedding": Conversion(
        ("embedding_", "affinity_matrix_", "n_neighbors_", "gamma_"),
        our_state=_our_embedding,
        keeps_float32=True,
    ),
}
