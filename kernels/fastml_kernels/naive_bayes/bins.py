"""Discretising numeric features into quantile bins, and encoding a whole training set."""

from collections.abc import Container

import numpy as np

from fastml_kernels.data import bin_edges
from fastml_kernels.data.bin_edges import VALUE_COST, VALUES_AT_ONCE
from fastml_kernels.naive_bayes.codes import FeatureEncoding, encode_features
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count


def quantile_bin_edges(
    X: Floats,
    sample_weight: Floats | None,
    categorical_features: Container[int],
    n_bins: int,
    n_jobs: int | None,
) -> list[Floats]:
    """Return each feature's upper bin edges, which end with ∞. A categorical feature has none."""
    if sample_weight is None:
        rows = np.arange(len(X))
        row_weight = np.ones(len(X))
    else:
        rows = np.flatnonzero(sample_weight)
        row_weight = sample_weight[rows]
    features = range(X.shape[1])
    numeric_features = [j for j in features if j not in categorical_features]
    edges, _ = bin_edges.learn_edges(X, rows, row_weight, numeric_features, n_bins, n_jobs)
    return [edges.get(j, np.empty(0)) for j in features]


def encode_with_labels(
    encoding: FeatureEncoding, X: Floats, labels: Ints, n_jobs: int | None
) -> Ints:
    """Return the (n_samples, n_features + 1) codes of X, with the labels as the last column."""
    require_memory(8 * X.size, "Encoding X")
    codes = np.empty((len(X), len(encoding.features) + 1), np.int32)
    codes[:, -1] = labels
    blocks = spans(len(X), VALUES_AT_ONCE / X.shape[1])
    n_threads = thread_count(n_jobs, VALUE_COST * X.size)
    parallel_map(lambda rows: encode_features(encoding, X[rows], codes[rows]), blocks, n_threads)
    return codes
