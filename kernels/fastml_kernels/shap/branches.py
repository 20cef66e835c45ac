"""The branch that each row of a block takes at a split, in SIMD vectors of rows."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, dense, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    convert,
    load,
    lowest_bit,
    store,
    strip_lanes,
    take,
    where,
)
from fastml_kernels.shap.layout import Layout
from fastml_kernels.tree.branch_free import last_at_most
from fastml_kernels.tree.packing import LOW_32_BITS, category_code, category_split, pack_category

# Blocks of rows are padded to a multiple of this, so that no vector is partly filled.
ROW_MULTIPLE = max(8, STRIP_BYTES // 8)


class Columns(NamedTuple):
    """Some rows, by the features of a `Layout`. Copies of the last row pad them."""

    values: Floats  # (n_columns, n_padded_rows)
    routes_missing: Ints  # (n_columns,): whether there are missing values that take one branch
    is_listed: Floats  # a workspace of zeros: one for each category's code, and one for the rest


def columns_of(X: Matrix, layout: Layout, spreads_missing: bool = False) -> Columns:
    """Return the columns of dense or sparse rows. Missing values that spread take no branch."""
    n_rows = X.shape[0]
    values = aligned_empty((len(layout.features), round_up(n_rows, ROW_MULTIPLE)), float)
    values[:, :n_rows] = dense(X[:, layout.features]).T
    values[:, n_rows:] = values[:, n_rows - 1 : n_rows]
    routes_missing = np.isnan(values).any(axis=1) & (not spreads_missing)
    return Columns(values, routes_missing, np.zeros(layout.n_codes + 1))


@inline
def _mark_listed(high_categories: Ints, split: Any, is_listed: Floats, mark: float) -> None:
    """Write `mark` at the code of each category that a split lists."""
    low_codes = np.int64(split.category_bits) & LOW_32_BITS
    while low_codes:
        is_listed[lowest_bit(low_codes)] = mark
        low_codes &= low_codes - 1
    if len(high_categories) > 0:
        limit = pack_category(split.number, LOW_32_BITS)
        k = last_at_most(high_categories, 0, len(high_categories), limit)
        while k >= 0 and category_split(high_categories[k]) == split.number:
            is_listed[category_code(high_categories[k])] = mark
            k -= 1


@subroutine
def _divide_by_category(
    high_categories: Ints,
    split: Any,
    x: Floats,
    is_listed: Floats,
    amounts: Floats,
    listed: Floats,
    others: Floats,
) -> None:
    """Copy each row's amount to `listed` or to `others`, or to neither if its value is missing."""
    width = strip_lanes(amounts)
    last = len(is_listed) - 1
    _mark_listed(high_categories, split, is_listed, 1.0)
    for i in range(0, len(x), width):
        values = load(x, i, width)
        codes = convert(where((values >= 0) & (values < last), values, last), np.int32)
        amount = where(values == values, load(amounts, i, width), 0)
        listed_amount = amount * take(is_listed, codes)
        store(listed, i, listed_amount)
        store(others, i, amount - listed_amount)
    _mark_listed(high_categories, split, is_listed, 0.0)


@inline
def divide_rows(
    layout: Layout,
    split: Any,
    columns: Columns,
    start: int,
    amounts: Floats,
    left: Floats,
    right: Floats,
) -> None:
    """Copy each row's amount to the branch that it takes, and write 0 for the other.

    `amounts` has an item for each row from `start` on, and its length is a multiple of
    `ROW_MULTIPLE`. `left` and `right` are at least as long.
    """
    width = strip_lanes(amounts)
    x = columns.values[split.column, start : start + len(amounts)]
    missing_side = left if split.missing_go_to_left else right
    threshold = split.threshold
    if threshold == threshold:
        for i in range(0, len(amounts), width):
            values = load(x, i, width)
            amount = load(amounts, i, width)
            store(left, i, where(values <= threshold, amount, 0))
            store(right, i, where(values > threshold, amount, 0))
    else:
        listed_side = right if split.missing_go_to_left else left
        _divide_by_category(
            layout.high_categories, split, x, columns.is_listed, amounts, listed_side, missing_side
        )
    if columns.routes_missing[split.column]:
        for i in range(0, len(amounts), width):
            values = load(x, i, width)
            known = load(missing_side, i, width)
            store(missing_side, i, where(values == values, known, load(amounts, i, width)))
