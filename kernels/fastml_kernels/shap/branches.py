"""The branch that each row of a block takes at a split, in SIMD vectors of rows."""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, aligned_empty, dense, round_up
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    STRIP_BYTES,
    Vector,
    convert,
    full_like,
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
    has_missing: Ints  # (n_columns,)
    spreads_missing: bool  # whether a missing value takes neither branch
    is_listed: Floats  # a workspace of zeros: one for each category's code, and one for the rest


class Gate(NamedTuple):
    """Which rows take a branch of a split, and the *marks* that tell the branches apart."""

    earlier: Floats  # a row takes a branch only if its item has this sign
    sign: float
    if_left: float
    if_right: float


def columns_of(X: Matrix, layout: Layout, spreads_missing: bool = False) -> Columns:
    """Return the columns of dense or sparse rows."""
    n_rows = X.shape[0]
    values = aligned_empty((len(layout.features), round_up(n_rows, ROW_MULTIPLE)), float)
    values[:, :n_rows] = dense(X[:, layout.features]).T
    values[:, n_rows:] = values[:, n_rows - 1 : n_rows]
    has_missing = np.isnan(values).any(axis=1)
    return Columns(values, has_missing, spreads_missing, np.zeros(layout.n_codes + 1))


@inline
def _passes(gate: Gate, i: int) -> Vector:
    return load(gate.earlier, i, strip_lanes(gate.earlier)) * gate.sign > 0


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
def _route_by_category(
    high_categories: Ints, split: Any, x: Floats, is_listed: Floats, gate: Gate, out: Floats
) -> None:
    width = strip_lanes(out)
    last = len(is_listed) - 1
    if_listed = gate.if_right if split.missing_go_to_left else gate.if_left
    if_not = gate.if_left if split.missing_go_to_left else gate.if_right
    _mark_listed(high_categories, split, is_listed, 1.0)
    for i in range(0, len(x), width):
        values = load(x, i, width)
        codes = convert(where((values >= 0) & (values < last), values, last), np.int32)
        marks = where(take(is_listed, codes) > 0, full_like(values, if_listed), if_not)
        store(out, i, where(_passes(gate, i), marks, 0))
    _mark_listed(high_categories, split, is_listed, 0.0)


@inline
def route_rows(
    layout: Layout, split: Any, columns: Columns, start: int, gate: Gate, out: Floats
) -> None:
    """Write the mark of the branch that each row from `start` on takes, or 0 if it takes none.

    The length of `out` is a multiple of `ROW_MULTIPLE`.
    """
    width = strip_lanes(out)
    x = columns.values[split.column, start : start + len(out)]
    threshold = split.threshold
    if threshold == threshold:
        for i in range(0, len(out), width):
            values = load(x, i, width)
            marks = where(values <= threshold, full_like(values, gate.if_left), gate.if_right)
            store(out, i, where(_passes(gate, i), marks, 0))
    else:
        _route_by_category(layout.high_categories, split, x, columns.is_listed, gate, out)
    if columns.has_missing[split.column]:
        if_missing = gate.if_left if split.missing_go_to_left else gate.if_right
        if columns.spreads_missing:
            if_missing = 0.0
        for i in range(0, len(out), width):
            values = load(x, i, width)
            is_missing = (values != values) & _passes(gate, i)
            store(out, i, where(is_missing, if_missing, load(out, i, width)))
