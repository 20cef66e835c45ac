"""Entries for the Laplacian's product, the contraction of aggregates, and LOBPCG."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.reference import spectral as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import thread_count
from fastml_kernels.spectral.aggregation import contract, groups_of
from fastml_kernels.spectral.eigenmaps import MAX_DIRECT_NODES, lowest_eigenpairs
from fastml_kernels.spectral.lobpcg import StoppingRule
from fastml_kernels.spectral.multigrid import Level
from fastml_kernels.spectral.renumbering import subgraph

N_VECTORS = 7


def _strip(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats]:
    """Return a graph that joins each node to the next two. The larger has two coarse levels."""
    n_nodes = size + N_VECTORS if size <= MAX_DIRECT_NODES else 803
    W = sum(np.diag(rng.uniform(0.5, 1, n_nodes - step), step) for step in (1, 2))
    return ((W + np.transpose(W) + np.eye(n_nodes)).astype(dtype),)


def _graph_and_blocks(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
    (W,) = _strip(rng, size, dtype)
    return W, rng.normal(size=(len(W), 4)), rng.normal(size=(len(W), 28))


def _products(W: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    images = np.empty_like(first), np.empty_like(second)
    with single_threaded_blas:
        Level(W, None, thread_count(None)).multiply(first, images[0])
    Level(sparse.csr_array(W), None, thread_count(None)).multiply(second, images[1])
    return images


def _expected_products(W: Floats, first: Floats, second: Floats) -> tuple[Floats, Floats]:
    return reference.laplacian(W) @ first, reference.laplacian(W) @ second


def _graph_and_labels(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    (W,) = _strip(rng, size, dtype)
    return W, rng.permutation(len(W)) // 5


def _contracted(W: Floats, labels: Ints) -> Floats:
    level = Level(sparse.csr_array(W), None, thread_count(None))
    return contract(level.graph, groups_of(labels), level.team).toarray()


def _graph_and_order(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Ints]:
    (W,) = _strip(rng, size, dtype)
    return W, rng.permutation(len(W)).astype(np.int32)


def _renumbered(W: Floats, order: Ints) -> Floats:
    level = Level(sparse.csr_array(W), None, thread_count(None))
    return subgraph(level.graph, order, level.team).toarray()


def _eigenpairs(W: Floats) -> tuple[Floats, Floats]:
    rule = StoppingRule(tol=0, max_iter=100)
    found = lowest_eigenpairs(sparse.csr_array(W), N_VECTORS, rule, stream(0), thread_count(None))
    return found.values, abs(found.vectors)


def _expected_eigenpairs(W: Floats) -> tuple[Floats, Floats]:
    with single_threaded_blas:
        values, vectors = reference.lowest_eigenpairs(W, N_VECTORS)
    return values, abs(vectors)


ENTRIES = [
    Entry("spectral.laplacian", _graph_and_blocks, _products, _expected_products),
    Entry("spectral.contract", _graph_and_labels, _contracted, reference.contract),
    Entry("spectral.subgraph", _graph_and_order, _renumbered, reference.subgraph),
    Entry("spectral.eigenpairs", _strip, _eigenpairs, _expected_eigenpairs, tolerance=1e-9),
]
