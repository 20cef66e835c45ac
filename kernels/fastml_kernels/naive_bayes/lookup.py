"""Log-likelihoods of discrete features, looked up in conditional probability tables.

A model is a sum of products, each with one factor P(xⱼ | class, parent) for each feature. Naive
Bayes, SPODE and TAN have one product, and AODE has one for each super-parent. The classes are the
innermost axis of the tables, so that one SIMD load fetches a factor for several classes.

Along each axis of a table, an entry for the missing value comes before those of the codes. The code
−1 therefore needs no test.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.simd import (
    LOG2_E,
    VECTOR_BYTES,
    Vector,
    exp2_nonpositive,
    lanes,
    load,
    log,
    maximum,
    store_masked,
    zeros,
)

NO_PARENT = -1
# The columns of `LookupTables.factors`. For a row of codes x, a factor's entry of `log_probs` is
# OFFSET + PARENT_STRIDE · x[PARENT] + x[FEATURE].
FEATURE, PARENT, PARENT_STRIDE, OFFSET = range(4)
N_FACTOR_FIELDS = 4


class LookupTables(NamedTuple):
    """Conditional probability tables, packed for the kernel."""

    factors: Ints  # (n_products, n_features, N_FACTOR_FIELDS)
    log_probs: Floats  # (n_entries, n_classes padded to whole vectors)


def allocate_log_probs(n_entries: int, n_classes: int) -> Floats:
    """Return zeros in the shape of `LookupTables.log_probs`."""
    return np.zeros((n_entries, round_up(n_classes, VECTOR_BYTES // 8)))


def pack_product(
    log_tables: Sequence[Floats],
    parents: Sequence[int],
    fallbacks: Mapping[int, Floats] | None = None,
) -> LookupTables:
    """Pack one product of tables, each (n_classes, the parent's cardinality, cardinality).

    A feature with `NO_PARENT` has a middle axis of length 1. The factor of a missing feature is 1.
    So is that of a feature whose parent is missing, unless `fallbacks` has a table for it.
    """
    n_classes = len(log_tables[0])
    padded_shapes = np.array([table.shape[1:] for table in log_tables]) + 1
    ends = padded_shapes.prod(axis=1).cumsum()
    log_probs = allocate_log_probs(ends[-1], n_classes)
    factors = np.empty((1, len(log_tables), N_FACTOR_FIELDS), int)
    for j, (table, parent) in enumerate(zip(log_tables, parents, strict=True)):
        n_rows, n_columns = padded_shapes[j]
        start = ends[j] - n_rows * n_columns
        packed = log_probs[start : ends[j]].reshape(n_rows, n_columns, -1)[:, 1:, :n_classes]
        packed[1:] = table.transpose(1, 2, 0)
        if fallbacks and j in fallbacks:
            packed[:1] = fallbacks[j].transpose(1, 2, 0)
        factor = factors[0, j]
        factor[FEATURE] = j
        factor[PARENT] = max(0, parent)
        factor[PARENT_STRIDE] = 0 if parent == NO_PARENT else n_columns
        factor[OFFSET] = start + n_columns + 1  # past the entries of the two missing values
    return LookupTables(frozen(factors), frozen(log_probs))


@inline
def _log_product(factors: Ints, log_probs: Floats, row: Ints, first_class: int) -> Vector:
    """Return Σⱼ ln P(xⱼ | class, parent) for a vector of classes."""
    total = zeros(log_probs, lanes(log_probs))
    for factor in factors:
        code = row[np.uint64(factor[FEATURE])]
        parent_code = row[np.uint64(factor[PARENT])]
        entry = factor[OFFSET] + factor[PARENT_STRIDE] * parent_code + code
        total += load(log_probs, (entry, first_class), lanes(log_probs))
    return total


@kernel
def _log_sum_of_products(tables: LookupTables, codes: Ints, out: Floats) -> None:
    """Write out[i, c] = ln Σₚ Πⱼ (factor j of product p, for row i and class c).

    `codes` is (n_samples, n_features), and `out` is (n_samples, n_classes). The sum is a streaming
    log-sum-exp: it is kept relative to the largest product so far.
    """
    factors, log_probs = tables
    n_classes = out.shape[1]
    for i in range(len(codes)):
        for c in range(0, n_classes, lanes(log_probs)):
            largest = _log_product(factors[0], log_probs, codes[i], c)
            relative_sum = zeros(log_probs, lanes(log_probs)) + 1
            for p in range(1, len(factors)):
                log_product = _log_product(factors[p], log_probs, codes[i], c)
                new_largest = maximum(log_product, largest)
                rescaled = relative_sum * exp2_nonpositive((largest - new_largest) * LOG2_E)
                relative_sum = rescaled + exp2_nonpositive((log_product - new_largest) * LOG2_E)
                largest = new_largest
            log_sum = largest
            if len(factors) > 1:
                log_sum += log(maximum(relative_sum, 1))
            store_masked(out, (i, c), log_sum, n_classes - c)


def log_sum_of_products(tables: LookupTables, codes: Ints, n_classes: int) -> Floats:
    """Return the logarithm of the sum of the products, as (n_samples, n_classes)."""
    out = np.empty((len(codes), n_classes))
    _log_sum_of_products(tables, frozen(codes), out)
    return out
