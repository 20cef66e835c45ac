"""Products of table entries, one for each column, for all the classes at once."""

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

COLUMN, PARENT, STRIDE, ORIGIN = range(4)


class Products(NamedTuple):
    """Term j of product p is `logs[origin + stride·(the parent's code) + the column's code]`."""

    terms: Ints  # (products, terms, 4)
    logs: Floats  # (entries, classes padded to vectors)


def room_for(n_entries: int, n_classes: int) -> Floats:
    """Return zeros in the shape of `Products.logs`."""
    return np.zeros((n_entries, round_up(n_classes, VECTOR_BYTES // 8)))


def one_product(
    tables: Sequence[Floats], parents: Sequence[int], fallbacks: Mapping[int, Floats] | None = None
) -> Products:
    """Return the product of (classes, parent's codes, codes) logarithms. A gap's factor is 1.

    A column whose parent is −1 has a table with a middle axis of 1. So have the `fallbacks`, which
    some columns take where their parent is missing.
    """
    shapes = np.array([table.shape[1:] for table in tables]) + 1
    ends, k = shapes.prod(axis=1).cumsum(), len(tables[0])
    logs, terms = room_for(ends[-1], k), np.empty((1, len(tables), 4), int)
    for j, (table, parent) in enumerate(zip(tables, parents, strict=True)):
        height, width = shapes[j]
        first = ends[j] - height * width
        lines = logs[first : ends[j]].reshape(height, width, -1)[:, 1:, :k]
        lines[1:] = table.transpose(1, 2, 0)
        if fallbacks and j in fallbacks:
            lines[:1] = fallbacks[j].transpose(1, 2, 0)
        terms[0, j] = j, max(0, parent), width * (parent >= 0), first + width + 1
    return Products(frozen(terms), frozen(logs))


@inline
def _product(terms: Ints, logs: Floats, row: Ints, c: int) -> Vector:
    total = zeros(logs, lanes(logs))
    for term in terms:
        code, parent = row[np.uint64(term[COLUMN])], row[np.uint64(term[PARENT])]
        total += load(logs, (term[ORIGIN] + term[STRIDE] * parent + code, c), lanes(logs))
    return total


@kernel
def _look_up(products: Products, codes: Ints, out: Floats) -> None:
    terms, logs = products
    for i in range(len(codes)):
        for c in range(0, out.shape[1], lanes(logs)):
            peak = _product(terms[0], logs, codes[i], c)
            total = zeros(logs, lanes(logs)) + 1
            for p in range(1, len(terms)):
                found = _product(terms[p], logs, codes[i], c)
                higher = maximum(found, peak)
                total = total * exp2_nonpositive((peak - higher) * LOG2_E) + exp2_nonpositive(
                    (found - higher) * LOG2_E
                )
                peak = higher
            if len(terms) > 1:
                peak += log(maximum(total, 1))
            store_masked(out, (i, c), peak, out.shape[1] - c)


def look_up(products: Products, codes: Ints, n_classes: int) -> Floats:
    """Return the logarithm of the sum of the products, as (rows, classes)."""
    _look_up(products, frozen(codes), out := np.empty((len(codes), n_classes)))
    return out
