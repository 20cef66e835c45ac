"""A change of basis for features that nearly cancel, such as two time stamps.

A Hessian squares the condition number, so its rounding hides the features' difference, and its
diagonal never shows it. A solver then crawls, or stops with the difference unused. In the new basis
each difference is a feature, which every solver takes in any units. The objective stays the same:

- With the L2 penalty or none, the features are rotated.
- With an L1 term they stay, and X·v is added for each *circuit* v: a combination that cancels, and
  of which no part does. With ‖v‖₁ = 1 its coefficient costs what those of the features would, and
  whatever cancels is a sum of circuits whose signs agree (Rockafellar, 1969).

No basis keeps both terms of the elastic net. Its fit is then only a start, for `sign_search.py`.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from fastml_kernels.data.distributed import per_row
from fastml_kernels.data.rows import Block, RowSource
from fastml_kernels.linalg.cholesky import EPS
from fastml_kernels.linalg.qr import column_norms
from fastml_kernels.linear import plan
from fastml_kernels.linear.outliers import Outliers, find_outliers, fit_by_continuation
from fastml_kernels.linear.problem import FREE_INTERCEPT, LinearFit
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense, empty_or_mapped
from fastml_kernels.runtime.streams import stream

# The sample that screens the features has so many rows, and so many more for each large feature.
MIN_SAMPLED, SAMPLED_PER_FEATURE = 100, 2
# A feature's spread is the deviation that this fraction of its nonzero ones exceed.
SPREAD_TAIL = 0.1
# This fraction of the sample, of most leverage, is left out: a few long events hide no short ones.
TRIMMED = 0.25
# The most features that are screened together, and the most circuits of a group of them.
MAX_SCREENED, MAX_CIRCUITS = 256, 256
# A feature takes part in a combination if its term is so many times what the combination leaves.
MIN_TERM_RATIO = 10
# The rounding error of a combination, as a fraction of its terms' sizes.
ROUNDING = 64 * EPS


class CollinearGroup(NamedTuple):
    """Features that nearly cancel."""

    features: Ints
    origin: Floats
    sample: Floats  # some rows of these features, about the origin
    null_vectors: Floats  # (len(features), n_combinations), which span all that cancels
    dependent: Ints  # a feature for each combination, without which none of them cancels

    @property
    def is_hidden(self) -> bool:
        """Whether a combination leaves too little for a Hessian to resolve."""
        return bool(column_norms(self.sample @ self.null_vectors).min() < plan.MAX_HIDDEN)


class Basis(NamedTuple):
    """New features X[:, features]·vectors, which take the places `targets` in a copy of X."""

    n_features: int  # of X. Targets from here on are added to its features.
    features: Ints
    origin: Floats
    vectors: Floats
    targets: Ints
    keeps_penalty: bool
    redundant: Ints  # features whose outputs the others give too

    @property
    def _width(self) -> int:
        return max(self.n_features, int(self.targets.max()) + 1)

    def transform(self, X: Matrix) -> Matrix:
        """Return the rows in this basis, in float64."""
        new = (dense(X[:, self.features]) - self.origin) @ self.vectors + self.origin @ self.vectors
        if sparse.issparse(X):
            columns = np.arange(self._width)
            columns[self.targets] = self.n_features + np.arange(len(self.targets))
            joined = sparse.hstack([sparse.csr_array(X), sparse.csr_array(new)], "csr", float)
            return joined[:, columns].sorted_indices()
        rows = empty_or_mapped(X, (len(X), self._width), float)
        rows[:, : self.n_features] = X
        rows[:, self.targets] = new
        return rows

    def expand(self, coef: Floats) -> Floats:
        """Return X's coefficients from those in this basis. Each output has a row of them."""
        kept = coef.copy()
        kept[:, self.targets] = 0
        kept[:, self.features] += coef[:, self.targets] @ self.vectors.T
        return kept[:, : self.n_features]

    def expand_params(self, params: Floats) -> Floats:
        """Expand coefficients that are followed by their intercepts."""
        return np.column_stack([self.expand(params[:, :-1]), params[:, -1]])

    def reduce(self, coef: Floats) -> Floats:
        """Return coefficients in this basis that give the outputs of X's."""
        new = np.linalg.lstsq(self.vectors, coef[:, self.features].T)[0].T
        reduced = np.pad(coef, ((0, 0), (0, self._width - self.n_features)))
        reduced[:, self.features] -= new @ self.vectors.T
        reduced[:, self.targets] = new
        return reduced


def _sampled_rows(source: RowSource, size: int) -> Matrix:
    """Return one random row of every few. Even strides might see one phase of periodic rows."""
    n_samples = source.shape[0]
    size = min(size, n_samples)
    edges = np.arange(size + 1) * n_samples // size
    return source.take(stream(0).integers(edges[:-1], edges[1:]))


def _likeliest(deviations: Floats, spreads: Floats, size: int) -> Ints:
    """Return the features of most spread, and those that are closest to a multiple of another."""
    units = deviations / column_norms(deviations)
    projections = stream(0).normal(size=(2, len(units))) @ units
    order = abs(projections[0]).argsort(kind="stable")
    distances = abs(np.diff(abs(projections[:, order]))).sum(axis=0)
    closest = distances.argsort(kind="stable")[: size // 4]
    largest = spreads.argsort(kind="stable")[-(size // 2) :]
    return np.unique(np.concatenate([largest, order[closest], order[closest + 1]]))


def _large_features(source: RowSource, min_spread: float, with_mean: bool) -> Ints:
    """Return the features that a few rows show to have this spread, and not to be flags."""
    sample = _sampled_rows(source, MIN_SAMPLED)
    n_tail = int(SPREAD_TAIL * sample.shape[0])
    if sparse.issparse(sample):
        may_be_large = np.bincount(sample.indices) > n_tail
        may_be_large[sample.indices[abs(sample.data) > plan.MIN_COLLINEAR_SPREAD]] = True
        features = np.flatnonzero(may_be_large)
    else:
        features = np.flatnonzero(abs(sample).max(axis=0) >= min_spread / 2)
    if len(features) < 2:
        return features
    values = dense(sample[:, features]).astype(float)
    ordered = np.sort(values, axis=0)
    deviations = values - ordered[len(values) // 2] if with_mean else values
    n_deviating = np.count_nonzero(deviations, axis=0)
    tail_ranks = -1 - (SPREAD_TAIL * n_deviating).astype(int)
    spreads = np.sort(abs(deviations), axis=0)[tail_ranks, np.arange(len(features))]
    is_flag = np.count_nonzero(np.diff(ordered, axis=0), axis=0) == 1
    # Rare features often cancel in a sample by chance, so only huge ones are worth a pass.
    is_large = spreads > np.where(n_deviating > n_tail, min_spread, plan.MIN_COLLINEAR_SPREAD)
    is_large &= ~is_flag
    max_screened = min(MAX_SCREENED, max(2, source.shape[0] // SAMPLED_PER_FEATURE))
    if is_large.sum() <= max_screened:
        return features[is_large]
    return features[is_large][_likeliest(deviations[:, is_large], spreads[is_large], max_screened)]


def _standardised(sample: Floats, with_mean: bool) -> tuple[Floats, Floats, Floats]:
    """Return the columns at unit length, and the origin and the norms that made them so."""
    origin = sample.mean(axis=0) if with_mean else np.zeros(sample.shape[1])
    norms = column_norms(sample - origin)
    norms[norms == 0] = 1
    return (sample - origin) / norms, origin, norms


def _trimmed(sample: Floats, with_mean: bool) -> Floats:
    """Return the rows but for those of most leverage, unless a feature varies only in them."""
    leverages = np.square(np.linalg.qr(_standardised(sample, with_mean)[0]).Q).sum(axis=1)
    is_kept = np.zeros(len(sample), bool)
    is_kept[leverages.argsort(kind="stable")[: math.ceil((1 - TRIMMED) * len(sample))]] = True
    deviates = sample != sample[is_kept.argmax()]
    is_rare = ~deviates[is_kept].any(axis=0)
    return sample[is_kept | deviates[:, is_rare].any(axis=1)]


def _sampled_groups(source: RowSource, features: Ints, with_mean: bool) -> list[CollinearGroup]:
    """Return the groups of these features that cancel on most of a sample, nearly or exactly."""
    rows = _sampled_rows(source, MIN_SAMPLED + SAMPLED_PER_FEATURE * len(features))
    sample = _trimmed(dense(rows[:, features]).astype(float), with_mean)
    units, origin, norms = _standardised(sample, with_mean)
    R, pivots = linalg.qr(units, mode="r", pivoting=True, check_finite=False)
    rank = int((abs(R.diagonal()) > plan.MAX_UNEXPLAINED).sum())
    if rank in (0, len(features)):
        return []
    from scipy.sparse.csgraph import connected_components  # slow to import

    terms = linalg.solve_triangular(R[:rank, :rank], R[:rank, rank:])
    unexplained = np.maximum(column_norms(R[rank:, rank:]), ROUNDING)
    terms[abs(terms) < MIN_TERM_RATIO * unexplained] = 0
    null_vectors = np.vstack([-terms, np.eye(terms.shape[1])])[pivots.argsort()] / norms[:, None]
    takes_part = null_vectors != 0
    _, labels = connected_components(takes_part @ takes_part.T)
    groups = []
    for label in np.flatnonzero(np.bincount(labels) > 1):
        own = labels == label
        vectors = null_vectors[own][:, takes_part[own].any(axis=0)]
        deviations = sample[:, own] - origin[own]
        dependent = features[pivots[rank:][own[pivots[rank:]]]]
        groups.append(CollinearGroup(features[own], origin[own], deviations, vectors, dependent))
    return groups


def _peaks(
    source: RowSource, features: Ints, origin: Floats, vectors: Floats
) -> tuple[Floats, Floats]:
    """Return the largest size over all the rows of each (x − origin)·v, and its rounding error."""

    def of_block(block: Block) -> tuple[Floats, Floats]:
        values = dense(block.X[:, features])
        return abs((values - origin) @ vectors).max(axis=0), abs(values).max(axis=0)

    peaks, sizes = zip(*source.map(of_block, source.shape[0] * vectors.size), strict=True)
    precision = ROUNDING + float(np.finfo(source.dtype).eps)
    return np.max(peaks, axis=0), precision * (np.max(sizes, axis=0) @ abs(vectors))


def _is_inexact(source: RowSource, group: CollinearGroup) -> bool:
    """Return whether a combination leaves more than rounding, yet little on most of the rows."""
    peaks, rounding = _peaks(source, group.features, group.origin, group.null_vectors)
    shows_in_sample = abs(group.sample @ group.null_vectors).max(axis=0) > rounding
    is_small = peaks < plan.MAX_UNEXPLAINED  # the vectors' terms have norms of about 1
    return bool((shows_in_sample | (is_small & (peaks > rounding))).any())


def collinear_groups(
    source: RowSource, penalty: Penalty, with_mean: bool, max_abs: float = math.inf
) -> list[CollinearGroup]:
    """Return the groups of finite features that nearly, but not exactly, cancel.

    Ordinary data is cleared by a bound on its values or by a sample, with no pass over the rows.
    """
    min_spread = plan.min_collinear_spread(penalty)
    if max_abs < min_spread or source.shape[1] < 2:
        return []
    features = _large_features(source, min_spread, with_mean)
    if len(features) < 2:
        return []
    return [g for g in _sampled_groups(source, features, with_mean) if _is_inexact(source, g)]


def _rotation(source: RowSource, group: CollinearGroup, is_intercept_free: bool) -> Floats:
    """Return orthonormal vectors whose features are far from collinear, by Stewart's QLP (1999).

    A vector whose feature would be only rounding is zero, so that no fit takes that for data.
    """
    R, pivots = linalg.qr(group.sample, mode="r", pivoting=True, check_finite=False)
    vectors = np.linalg.qr(R.T).Q[pivots.argsort()]
    origin = group.origin if is_intercept_free else np.zeros(len(vectors))
    peaks, rounding = _peaks(source, group.features, origin, vectors)
    return vectors * (peaks > rounding)


def _has_few_circuits(group: CollinearGroup) -> bool:
    n_features, n_combinations = group.null_vectors.shape
    return math.comb(n_features, n_combinations - 1) <= MAX_CIRCUITS


def _circuits(group: CollinearGroup) -> Floats:
    """Return the circuits, with an L1 norm of 1. If they are too many, return some that span all.

    Each is the one mix of q null vectors that leaves out some q − 1 of the features.
    """
    vectors = group.null_vectors
    if _has_few_circuits(group):
        norms = column_norms(group.sample)[:, None]
        terms, by_support = vectors * norms, {}
        for left_out in itertools.combinations(range(len(terms)), terms.shape[1] - 1):
            circuit = terms @ np.linalg.svd(terms[list(left_out)]).Vh[-1]
            circuit[abs(circuit) < ROUNDING * abs(circuit).max()] = 0
            by_support[tuple(circuit != 0)] = circuit
        vectors = np.column_stack(list(by_support.values())) / norms
    return vectors / abs(vectors).sum(axis=0)


def collinear_basis(
    source: RowSource, penalty: Penalty, intercept_scale: float, max_abs: float = math.inf
) -> Basis | None:
    """Return the basis for a fit under this penalty, or None if no features nearly cancel."""
    groups = collinear_groups(source, penalty, bool(intercept_scale), max_abs)
    n_features = source.shape[1]
    if penalty.l1:  # where the basis may not lead to the optimum, only hidden differences take it
        is_wide_net = bool(penalty.l2) and n_features > plan.MAX_HESSIAN_FEATURES
        groups = [g for g in groups if g.is_hidden or (_has_few_circuits(g) and not is_wide_net)]
    if not groups:
        return None
    features = np.concatenate([group.features for group in groups])
    if penalty.l1:
        vectors = linalg.block_diag(*map(_circuits, groups))
        if penalty.l2:  # split among 1 / ‖v‖² copies, a coefficient has the features' squares
            n_copies = np.rint(1 / np.square(vectors).sum(axis=0)).astype(int)
            vectors = np.repeat(vectors, n_copies, axis=1)
        targets = n_features + np.arange(vectors.shape[1])
        keeps_penalty = not penalty.l2 and all(map(_has_few_circuits, groups))
        redundant = np.concatenate([group.dependent for group in groups])
    else:
        is_free = intercept_scale >= FREE_INTERCEPT
        vectors = linalg.block_diag(*(_rotation(source, group, is_free) for group in groups))
        targets, keeps_penalty, redundant = features, True, features[:0]
    origin = np.concatenate([group.origin for group in groups])
    return Basis(n_features, features, origin, vectors, targets, keeps_penalty, redundant)


def _masked(X: Matrix, is_kept: Floats) -> Matrix:
    """Return the rows with zeros in the other features."""
    if not sparse.issparse(X):
        return X * is_kept
    return sparse.csr_array((X.data * is_kept[X.indices], X.indices, X.indptr), X.shape)


def fit_in_basis(
    fit: Callable[[Outliers | None, Matrix, Floats | None], LinearFit],
    X: Matrix,
    basis: Basis,
    outlier_distance: float,
    start: Floats | None,
) -> LinearFit:
    """Return X's params from `fit(outliers, rows, start)`, for the rows in this basis.

    A difference may have outliers that its features do not, so this fits by continuation. The fit
    has not converged unless the basis keeps the penalty.
    """
    rows = per_row(basis.transform, X)
    outliers = find_outliers(rows, math.inf, outlier_distance)
    if start is not None:
        start = np.column_stack([basis.reduce(start[:, :-1]), start[:, -1]])
    is_needed = np.isin(np.arange(rows.shape[1]), basis.redundant, invert=True)

    def fit_stage(stage: Matrix, start: Floats | None) -> LinearFit:
        if stage is not rows:  # redundant features would still hold the difference unclipped
            stage = per_row(partial(_masked, is_kept=is_needed), stage)
        return fit(outliers, stage, start)

    found = fit_by_continuation(fit_stage, rows, outliers, start)
    params = basis.expand_params(found.params)
    return found._replace(params=params, converged=found.converged and basis.keeps_penalty)
