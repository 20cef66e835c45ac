"""Path-dependent TreeSHAP, by Gauss-Legendre quadrature of a tree's derivatives.

Let each feature j be known with probability tⱼ. At a split, a row takes its own branch if the
feature is known, and otherwise a random one by the branches' covers. If F(t) is the expected
output, then the Shapley value and the interaction value are (Owen, 1972)

    φⱼ = ∫₀¹ ∂F/∂tⱼ dt        Φⱼₖ = ½ ∫₀¹ ∂²F/∂tⱼ∂tₖ dt        along t₁ = t₂ = … = t.

With at most d distinct features on a path, these are polynomials of degree below d, and ⌈d/2⌉
points give the integrals exactly.

Suppose that the path's earlier splits on a split's feature went the row's way, and kept a fraction
z of the cover. By Bayes' rule the feature is then known with probability p = t / (t + z·(1 − t)).
So the row goes left with probability

    r = left_fraction + p·shift,        shift = [its own branch is the left] − left_fraction.

If an earlier split did not go its way, the feature is unknown, and the shift is 0. One pass down
gives each split's probability of being reached, and one pass up gives its expected output:

    reach(left) = reach·r        value = value(right) + r·(value(left) − value(right))
    ∂F/∂tⱼ = Σ over the splits on j of reach·(value(left) − value(right))·shift·dp/dt

A split thus costs a few operations for each point. Every number is a probability or a mean of
leaves, so rounding errors only add up. In the recursion of Lundberg et al. they multiply.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import CACHE_LINE, Floats, Ints, aligned_empty, round_up
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.simd import (
    Vector,
    fma,
    full_like,
    load,
    store,
    strip_lanes,
    where,
    zeros,
)
from fastml_kernels.runtime.threads import WORK_PER_CALL, check_interrupt, spans
from fastml_kernels.shap.branches import ROW_MULTIPLE, Columns, Gate, route_rows
from fastml_kernels.shap.layout import (
    LEFT,
    RIGHT,
    ROOT_EDGE,
    Layout,
    edge_to,
    level_above,
    next_level,
    side_of,
)

# The rows that go down the trees together. More spread the cost of reading each split, and fewer
# stay in cache. The paths of very deep trees take fewer, to fit in the bytes.
BLOCK_SIZE = 128
WORKSPACE_BYTES = 2**22
# The multiply-adds for one row at one split and one point.
POINT_COST = 6


class _Rules(NamedTuple):
    """Row n of each array is the rule of n points on [0, 1]. A rule is symmetric about ½."""

    points: Floats
    weights: Floats


class _Workspace(NamedTuple):
    """The state of the path, for a block of rows.

    A row of `nodes` or `terms` holds a vector of rows at each point, then the next vector's.
    """

    path: Ints  # (n_levels,): the index of each split
    last_levels: Ints  # (n_slots,): the level of each feature's last split
    known: Floats  # (n_levels, n_points): p
    known_derivatives: Floats  # (n_levels, n_points): dp/dt times the point's weight
    shifts: Floats  # (1 + n_levels, block): level l is row l + 1, and row 0 lets all rows pass
    nodes: Floats  # (n_edges, block·n_points): a split's reach on the way down, and then its value
    terms: Floats  # (block·n_points,), for interactions: one split's terms of the quadrature
    factors: Floats  # (2, n_points), for interactions


@inline
def _n_points(n_slots: Any) -> Any:
    return (n_slots + 1) // 2


@functools.cache
def _gauss_legendre(n_points: int) -> tuple[Floats, Floats]:
    roots, weights = special.roots_legendre(n_points)
    return (1 + roots) / 2, weights / 2


def _rules_of(layout: Layout) -> _Rules:
    """Return the rules that the trees need. The other rows are zero."""
    n_points = _n_points(layout.n_slots)
    points, weights = np.zeros((2, n_points + 1, n_points))
    tree_slots = layout.splits["tree_slots"][layout.splits["level"] == 0]
    for n in set(_n_points(tree_slots).tolist()):
        points[n, :n], weights[n, :n] = _gauss_legendre(n)
    return _Rules(points, weights)


@inline
def _sign(edge: int) -> float:
    """Return the sign of the shifts of the rows that follow an edge."""
    return 1.0 if side_of(edge) == LEFT else -1.0


@inline
def _write_reach(
    split: Any, parent_edge: int, n_points: int, n_rows: int, work: _Workspace
) -> None:
    """Write the probability of reaching a split: its parent's, times r or 1 − r."""
    width = strip_lanes(work.nodes)
    edge = split.edge
    level = level_above(edge)
    fraction = split.fraction
    sign = _sign(edge)
    known = work.known[level]
    for i in range(0, n_rows, width):
        shift = load(work.shifts, (level + 1, i), width) * sign
        for q in range(n_points):
            at = i * n_points + q * width
            parent_reach = load(work.nodes, (parent_edge, at), width)
            store(work.nodes, (edge, at), parent_reach * fma(shift, known[np.uint64(q)], fraction))


@inline
def _write_known(split: Any, points: Floats, weights: Floats, work: _Workspace) -> None:
    """Write p, and dp/dt = z / (t + z·(1 − t))² times the weight, at each point."""
    level = split.level
    z = split.feature_fraction
    for q in range(len(points)):
        inverse = 1 / (points[q] + z * (1 - points[q]))
        work.known[level, q] = points[q] * inverse
        work.known_derivatives[level, q] = weights[q] * z * inverse * inverse


@inline
def _child_value(nodes: Floats, edge: int, at: int, is_leaf: bool, leaf_value: float) -> Vector:
    width = strip_lanes(nodes)
    if is_leaf:
        return full_like(zeros(nodes, width), leaf_value)
    return load(nodes, (edge, at), width)


@inline
def _finish_split(split: Any, n_points: int, n_rows: int, work: _Workspace, phi: Floats) -> None:
    """Add a split's term to its feature's `phi`, and replace its reach by its value."""
    width = strip_lanes(work.nodes)
    nodes = work.nodes
    level, edge, left_fraction = split.level, split.edge, split.left_fraction
    left_is_leaf, left_value = split.left_is_leaf, split.left_value
    right_is_leaf, right_value = split.right_is_leaf, split.right_value
    known = work.known[level]
    derivatives = work.known_derivatives[level]
    for i in range(0, n_rows, width):
        shift = load(work.shifts, (level + 1, i), width)
        integral = zeros(nodes, width)
        for q in range(n_points):
            at = i * n_points + q * width
            left = _child_value(nodes, edge_to(level, LEFT), at, left_is_leaf, left_value)
            right = _child_value(nodes, edge_to(level, RIGHT), at, right_is_leaf, right_value)
            difference = left - right
            term = load(nodes, (edge, at), width) * difference
            integral = fma(term, derivatives[np.uint64(q)], integral)
            goes_left = fma(shift, known[np.uint64(q)], left_fraction)
            store(nodes, (edge, at), fma(goes_left, difference, right))
        store(phi, i, fma(integral, shift, load(phi, i, width)))


@subroutine
def _add_interactions(
    splits: Any, split: Any, points: Floats, start: int, n_rows: int, work: _Workspace, out: Floats
) -> None:
    """Add the derivative of a split's term by each other feature k on the path to out[1 + k].

    Only the reach depends on tₖ above the split. If k's splits keep a fraction z of the cover, then
    ∂ log reach / ∂tₖ is (1 − z) / (t + z·(1 − t)) for a row that follows them, and else −1/(1 − t).
    """
    width = strip_lanes(work.nodes)
    nodes, level, n_points = work.nodes, split.level, len(points)
    for i in range(0, n_rows, width):
        shift = load(work.shifts, (level + 1, i), width)
        for q in range(n_points):
            at = i * n_points + q * width
            edge = edge_to(level, LEFT)
            left = _child_value(nodes, edge, at, split.left_is_leaf, split.left_value)
            edge = edge_to(level, RIGHT)
            right = _child_value(nodes, edge, at, split.right_is_leaf, split.right_value)
            term = load(nodes, (split.edge, at), width) * (left - right)
            store(work.terms, at, term * shift * work.known_derivatives[level, q])
    if_follows, if_not = work.factors[0], work.factors[1]
    for q in range(n_points):
        if_not[q] = -1 / points[n_points - 1 - q]
    for slot in range(split.n_slots):
        if slot == split.slot:
            continue
        ancestor = splits[work.path[work.last_levels[slot]]]
        its_child = splits[work.path[ancestor.level + 1]]
        z = ancestor.feature_fraction * its_child.fraction
        for q in range(n_points):
            if_follows[q] = (1 - z) / (points[q] + z * (1 - points[q]))
        shifts, sign = work.shifts[ancestor.level + 1], _sign(its_child.edge)
        sums = out[1 + ancestor.column, split.column, start:]
        for i in range(0, n_rows, width):
            following = zeros(nodes, width)
            other = zeros(nodes, width)
            for q in range(n_points):
                term = load(work.terms, i * n_points + q * width, width)
                following = fma(term, if_follows[np.uint64(q)], following)
                other = fma(term, if_not[np.uint64(q)], other)
            integral = where(load(shifts, i, width) * sign > 0, following, other)
            store(sums, i, load(sums, i, width) + integral)


@kernel
def _explain_rows(
    layout: Layout,
    rules: _Rules,
    columns: Columns,
    first: int,
    stop: int,
    work: _Workspace,
    out: Floats,
) -> None:
    """Add to `out[:, :, first:stop]`, as `add_path_dependent` says, a block of rows at a time."""
    splits = layout.splits
    block_size = work.shifts.shape[1]
    n_points = 0
    for start in range(first, stop, block_size):
        n_rows = min(block_size, stop - start)
        for index in range(len(splits)):
            split = splits[index]
            level = split.level
            if level == 0:
                n_points = _n_points(split.tree_slots)
                for i in range(n_points * n_rows):
                    work.nodes[ROOT_EDGE, i] = 1
            else:
                _write_reach(split, splits[work.path[level - 1]].edge, n_points, n_rows, work)
            work.path[level] = index
            work.last_levels[split.slot] = level
            earlier = work.shifts[level_above(split.feature_edge) + 1]
            gate = Gate(
                earlier, _sign(split.feature_edge), split.right_fraction, -split.left_fraction
            )
            route_rows(layout, split, columns, start, gate, work.shifts[level + 1, :n_rows])
            points = rules.points[n_points, :n_points]
            _write_known(split, points, rules.weights[n_points], work)

            for finished_level in range(level, next_level(splits, index) - 1, -1):
                finished = splits[work.path[finished_level]]
                if len(out) > 1:
                    _add_interactions(splits, finished, points, start, n_rows, work, out)
                _finish_split(finished, n_points, n_rows, work, out[0, finished.column, start:])
                work.last_levels[finished.slot] = level_above(finished.feature_edge)


def _workspace(layout: Layout, n_rows: int) -> _Workspace:
    n_points = _n_points(layout.n_slots)
    bytes_per_row = 8 * layout.n_edges * (n_points + 1)
    block_size = min(n_rows, BLOCK_SIZE, WORKSPACE_BYTES // bytes_per_row)
    block_size = round_up(max(1, block_size), ROW_MULTIPLE)
    require_memory(block_size * bytes_per_row, f"Explaining a tree of depth {layout.n_levels:,}")
    shifts = aligned_empty((1 + layout.n_levels, block_size), float)
    shifts[0] = _sign(ROOT_EDGE)
    # The extra line keeps the nodes' vectors from competing for one set of the cache.
    nodes = aligned_empty((layout.n_edges + 1, block_size * n_points + CACHE_LINE // 8), float)
    return _Workspace(
        path=np.empty(layout.n_levels, np.int64),
        last_levels=np.empty(layout.n_slots, np.int64),
        known=np.empty((layout.n_levels, n_points)),
        known_derivatives=np.empty((layout.n_levels, n_points)),
        shifts=shifts,
        nodes=nodes[:-1],
        terms=nodes[-1],
        factors=np.empty((2, n_points)),
    )


def add_path_dependent(layout: Layout, columns: Columns, out: Floats) -> None:
    """Add φⱼ of each row to out[0, j], where `out` is (1 or 1 + n_columns, n_columns, n_rows).

    If it has the further planes, add terms to them such that out[1 + j, k] + out[1 + k, j] = 2Φⱼₖ.
    """
    n_rows = columns.values.shape[1]
    rules = _rules_of(layout)
    work = _workspace(layout, n_rows)
    row_cost = POINT_COST * len(layout.splits) * _n_points(layout.n_slots)
    if len(out) > 1:
        row_cost *= layout.n_slots
    for rows in spans(n_rows, round_up(1 + WORK_PER_CALL // row_cost, ROW_MULTIPLE)):
        check_interrupt()
        _explain_rows(layout, rules, columns, rows.start, rows.stop, work, out)
