"""Trees whose splits may test a linear combination of the columns (Zhou, 4.5).

At each node, logistic regression of one class against the rest proposes a direction. The rows'
projections on it are one more column, whose best cut competes with those of the real columns.
Plane p is column `n_columns + p` of a `Tree`.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.runtime.arrays import Floats, Ints, frozen, working
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.compilation import inline, kernel
from fastml_kernels.runtime.progress import Advance, silent
from fastml_kernels.runtime.streams import stream
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count
from fastml_kernels.tree.criteria import Targets
from fastml_kernels.tree.grower import Grower
from fastml_kernels.tree.grower_records import Limits
from fastml_kernels.tree.predictor_layout import TEST, WORDS, Links, child_of
from fastml_kernels.tree.ranks import Encoded, rank
from fastml_kernels.tree.structure import LEAF, Tree

# The heaviest classes that each propose a direction.
MOST_DIRECTIONS = 4
# The ridge is per unit of weight, on standardised columns. A direction need not be exact.
RIDGE, NEWTON_STEPS, SETTLED = 1e-4, 10, 1e-3
# A direction is fitted to no more values than this: a stratified sample of a large node.
VALUES_AT_ONCE, WALK_COST = 2**17, 100
# A column whose range is beyond this, or under its inverse, is in no plane: it could overflow.
WIDEST = 1e305
# A column with a value this many standard deviations out is searched for outliers. For fitting a
# direction, they are clipped at so many median deviations from the median.
SUSPECT_DEVIATIONS, MOST_DEVIATIONS = 5, 50


class Planes(NamedTuple):
    """Each is Σ coefficient·(x[column] − centre), without the terms whose x is missing."""

    columns: Ints
    centres: Floats
    coefficients: Floats
    loadings: Floats  # the unit vector of the coefficients on standardised columns


def _new_planes(n_planes: int, n_terms: int) -> Planes:
    return Planes(np.empty((n_planes, n_terms), int), *np.empty((3, n_planes, n_terms)))


def _ready(planes: Planes) -> Planes:
    return Planes(frozen(planes.columns, int), *(frozen(array, float) for array in planes[1:]))


@inline
def _height(planes: Planes, p: int, x: Floats) -> float:
    total = 0.0
    for k in range(planes.columns.shape[1]):
        term = planes.coefficients[p, k] * (x[planes.columns[p, k]] - planes.centres[p, k])
        total += term if term == term else 0.0
    return total


@kernel
def _project(planes: Planes, X: Floats, heights: Floats) -> None:
    for i in range(len(X)):
        for p in range(len(planes.columns)):
            heights[i, p] = _height(planes, p, X[i])


@kernel
def _walk(links: Links, planes: Planes, X: Floats, leaves: Ints) -> None:
    for i in range(len(X)):
        split = links.roots[0]
        while split >= 0:
            column = links.words[WORDS * split + TEST] >> 1
            x = X[i, column] if column < X.shape[1] else _height(planes, column - X.shape[1], X[i])
            split = child_of(links, split, x)
        leaves[i] = ~split


def oblique_leaves(links: Links, planes: Planes, X: Floats, n_jobs: int | None = None) -> Ints:
    """Return each row's leaf."""
    leaves, planes = np.empty(len(X), int), _ready(planes)
    parallel_map(
        lambda cut: _walk(links, planes, working(X[cut]), leaves[cut]),
        spans(len(X), VALUES_AT_ONCE / X.shape[1]),
        thread_count(n_jobs, WALK_COST * X.size),
    )
    return leaves


def _standardised(X: Floats, shares: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the columns with mean 0, variance 1 and gaps at 0, and their centres and scales."""
    origin = np.nan_to_num(np.fmin.reduce(X, axis=0)).astype(float)
    with np.errstate(over="ignore"):
        Z, is_known = np.subtract(X, origin, dtype=float), ~np.isnan(X)
    Z[~is_known] = 0
    reach = Z.max(axis=0)
    is_wild = (reach < 1 / WIDEST) | (reach > WIDEST)
    Z[:, is_wild] = reach[is_wild] = 0
    Z /= np.where(reach > 0, reach, 1)
    means = shares @ Z / np.maximum(shares @ is_known, 1e-300)
    Z = (Z - means) * is_known
    spreads = np.sqrt(shares @ np.square(Z))
    scales = (spreads > 0) / np.where(spreads > 0, spreads, 1)
    return Z * scales, origin + means * reach, scales / np.where(reach > 0, reach, 1)


def _robustly_standardised(X: Floats, shares: Floats) -> tuple[Floats, Floats, Floats]:
    """Like `_standardised`, but one outlier does not shrink the rest of its column to nothing."""
    Z, centres, scales = _standardised(X, shares)
    for j in np.flatnonzero(np.abs(Z).max(axis=0) > SUSPECT_DEVIATIONS):
        column = X[:, j].astype(float)
        median = np.nanquantile(column, 0.5, method="lower")
        deviations = np.abs(column - median)
        # Without the zeros, so that a rare flag is no outlier.
        reach = MOST_DEVIATIONS * np.quantile(deviations[deviations > 0], 0.5, method="lower")
        if np.nanmax(deviations) > reach:
            clipped = np.clip(column, median - reach, median + reach)[:, None]
            Z[:, j : j + 1], centres[j : j + 1], scales[j : j + 1] = _standardised(clipped, shares)
    return Z, centres, scales


def _stratified(rows: Ints, labels: Ints, weights: Floats, size: float) -> tuple[Ints, Floats]:
    """Return about `size` rows, as many of each class as of the others, and their weights."""
    if len(rows) <= size:
        return rows, weights[rows]
    counts = np.bincount(labels[rows])
    probabilities = np.minimum(1, max(1, size / np.count_nonzero(counts)) / counts[labels[rows]])
    is_drawn = stream(0).random(len(rows)) < probabilities
    is_drawn[0] = True  # never empty
    return rows[is_drawn], weights[rows[is_drawn]] / probabilities[is_drawn]


def _logistic_direction(Z: Floats, is_class: Ints, shares: Floats) -> Floats:
    Z, point = np.column_stack([Z, np.ones(len(Z))]), np.zeros(Z.shape[1] + 1)
    for _ in range(NEWTON_STEPS):
        check_interrupt()
        p = special.expit(Z @ point)
        hessian = (Z.T * (shares * p * (1 - p))) @ Z + RIDGE * np.eye(len(point))
        step = np.linalg.solve(hessian, (shares * (is_class - p)) @ Z - RIDGE * point)
        point += step
        if step @ hessian @ step < SETTLED**2:
            break
    return point[:-1] / max(np.linalg.norm(point[:-1]), 1e-300)


def _propose(
    X: Floats, rows: Ints, numeric: Ints, labels: Ints, weights: Floats, n_terms: int
) -> Planes:
    """Return planes on the columns that best tell each of the heaviest classes from the rest."""
    rows, weights = _stratified(rows, labels, weights, VALUES_AT_ONCE / max(1, n_terms))
    labels, shares = labels[rows], weights / weights.sum()
    totals = np.bincount(labels, shares).round(12)  # so that equal classes keep their order
    n_classes = int(np.count_nonzero(totals))
    n_planes = min(MOST_DIRECTIONS, n_classes - (n_classes <= 2)) * (n_terms > 1)
    heaviest = np.argsort(-totals, kind="stable")[:n_planes]
    planes, choices = _new_planes(n_planes, n_terms), np.tile(numeric, (n_planes, 1))
    if is_wide := len(numeric) > n_terms > 1:
        blocks = (X[np.ix_(rows, numeric[cut])] for cut in spans(len(numeric), n_terms))
        indicators = (labels == heaviest[:, None]) * shares
        merits = np.hstack(
            [indicators @ _robustly_standardised(block, shares)[0] for block in blocks]
        )
        choices = numeric[np.sort(np.argsort(-abs(merits).round(9), kind="stable")[:, :n_terms])]
    for p, (label, columns) in enumerate(zip(heaviest, choices, strict=True)):
        if is_wide or not p:
            Z, centres, scales = _robustly_standardised(X[np.ix_(rows, columns)], shares)
        planes.columns[p], planes.centres[p] = columns, centres
        planes.loadings[p] = _logistic_direction(Z, labels == label, shares)
        planes.coefficients[p] = planes.loadings[p] * scales
    return planes


class _Widened:
    """X with each row's heights as further columns, as far as a `Grower` reads it."""

    def __init__(self, X: Floats) -> None:
        self.X, self.heights = X, np.zeros((len(X), MOST_DIRECTIONS))
        self.shape = len(X), X.shape[1] + MOST_DIRECTIONS
        self.size = self.shape[0] * self.shape[1]

    def __getitem__(self, index: tuple[Ints, Ints]) -> Floats:
        rows, (column,) = index
        n_columns = self.X.shape[1]
        return (
            self.X[rows, column] if column < n_columns else self.heights[rows, column - n_columns]
        )

    def project(self, planes: Planes, rows: Ints, spare: Ints) -> None:
        """Write some rows' heights, and their ranks to the spare columns."""
        heights, line = np.zeros((len(rows), MOST_DIRECTIONS)), np.empty(len(rows), np.int32)
        for cut in spans(len(rows), VALUES_AT_ONCE / self.X.shape[1]):
            _project(_ready(planes), working(self.X[rows[cut]]), heights[cut])
        self.heights[rows], spare[rows] = heights, 1
        for p in range(len(planes.columns)):
            rank(heights[:, p], line)
            spare[rows, p] = line


def grow_oblique(
    encoded: Encoded,
    targets: Targets,
    weights: Floats,
    limits: Limits,
    most_terms: int,
    report: Advance = silent,
) -> tuple[Tree, Planes]:
    """Grow a tree of one output on dense rows, which are encoded with `MOST_DIRECTIONS` spare."""
    X, labels, n_columns = encoded.X, targets.y[:, 0].astype(int), encoded.X.shape[1]
    numeric = np.flatnonzero(encoded.columns.n_categories[:n_columns] == 0)
    widened, n_terms, total = _Widened(X), min(most_terms, len(numeric)), weights.sum()
    stump = limits._replace(max_depth=1, max_columns=widened.shape[1])
    grower = Grower(encoded._replace(X=widened), targets, stump)
    parts: list[Tree] = []
    kept, n_splits = [_new_planes(0, n_terms)], 0
    waiting: list[tuple[Ints, int, Tree | None]] = [(np.flatnonzero(weights), 0, None)]
    with single_threaded_blas:
        while waiting:
            rows, depth, part = waiting.pop()
            is_done = depth >= limits.max_depth or len(rows) < limits.min_rows_split
            if part is None or (part.impurities[0] > 0 and not is_done):
                planes = _propose(X, rows, numeric, labels, weights, n_terms)
                widened.project(planes, rows, encoded.spare)
                part, rows = grower.grow(weights, 0, within=(rows, total), depth=depth)
            if part.tests[0] == LEAF:
                parts.append(part)
                report(len(rows))
                continue
            left, right = np.split(rows, part.sizes[:1])
            waiting += [(right, depth + 1, _node(part, 2)), (left, depth + 1, _node(part, 1))]
            part = _node(part, 0)._replace(members=part.members + (n_splits << 32))
            if (p := part.tests[0] // 2 - n_columns) >= 0:
                part.tests[0] += 2 * (len(kept) - 1 - p)
                kept.append(Planes(*(array[p : p + 1] for array in planes)))
            parts.append(part)
            n_splits += 1
    tree = Tree(*map(np.concatenate, zip(*parts, strict=True)))
    return tree, Planes(*map(np.concatenate, zip(*kept, strict=True)))


def _node(stump: Tree, node: int) -> Tree:
    """Return one node's lines of a stump's arrays."""
    own, split, leaf = slice(node, node + 1), slice(0, node == 0), slice(max(0, node - 1), node)
    cuts = own, own, split, split, leaf, leaf, leaf, split
    part = Tree(*(array[cut] for array, cut in zip(stump, cuts, strict=True)))
    return part._replace(members=stump.members[:0])
