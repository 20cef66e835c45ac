"""Where UMAP's points start, before they are scaled to a box."""

from typing import Any

import numpy as np

from fastml._base.checks import finite_matrix
from fastml.decomposition import PCA
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.spectral.layout import spectral_layout


def given_start(init: Any, n_samples: int, n_components: int) -> Floats:
    """Return the user's start, if it has a finite place for each row."""
    start, expected = dense(finite_matrix(init, "init")), (n_samples, n_components)
    if start.shape != expected:
        raise ValueError(f"init must have the shape {expected}, but it has {start.shape}.")
    return start


def named_start(
    init: str,
    graph: Matrix,
    X: Matrix | None,
    n_components: int,
    random: np.random.Generator,
    n_jobs: int | None,
) -> Floats:
    """Return a start for the graph's vertices. X has their coordinates, if they have any."""
    if init == "random":
        return random.random((graph.shape[0], n_components))
    if init != "pca":
        return spectral_layout(graph, n_components, random, thread_count(n_jobs), X=X)
    if X is None:
        raise ValueError("init='pca' needs complete rows, not distances. Use init='spectral'.")
    n_axes = min(n_components, *X.shape)
    pca = PCA(n_axes, n_jobs=n_jobs).set_output(transform="default")
    return np.pad(pca.fit_transform(X), ((0, 0), (0, n_components - n_axes)))
