"""The training loss of a conditional random field, and the L-BFGS that its curvature scales."""

from functools import partial

import numpy as np
from scipy import sparse

from fastml_kernels.chain.crf import Features, Field, Observed, Tokens
from fastml_kernels.chain.crf_features import Uses, add_expected, uses_of
from fastml_kernels.chain.inference import expect
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.optimize.directions import Memory
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch, aligned_empty, round_up

# Counts that each iteration adds to every feature's curvature. Fewer move rare features sooner;
# more converge faster near the optimum.
DAMPING = 2.0
# Counts overrate the Hessian's diagonal by about this factor. Its known terms are raised to match.
COUNTS_PER_CURVATURE = 8.0
# An attribute has outliers if its largest value is so many times that quantile of its values.
OUTLIER_RATIO, TYPICAL_QUANTILE = 16, 0.9
# A typical size is at least this fraction of the largest, so that squares stay finite.
LEAST_SIZE = 1e-12


def _attribute_sizes(X: Matrix) -> tuple[Floats, Floats]:
    """Return each column's largest absolute value, and its size apart from any outliers."""
    values, largest = abs(X.data), np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, values)
    may_have_outliers = np.zeros(X.shape[1], bool)
    may_have_outliers[X.indices[values * OUTLIER_RATIO < largest[X.indices]]] = True
    chosen = may_have_outliers[X.indices]
    values, columns = values[chosen], X.indices[chosen]
    ordered, counts = values[np.lexsort((values, columns))], np.bincount(columns)
    counts = counts[counts > 0]
    ranks = counts.cumsum() - counts + (TYPICAL_QUANTILE * (counts - 1)).astype(int)
    typical = largest.copy()
    typical[may_have_outliers] = ordered[ranks]
    has_outliers = typical * OUTLIER_RATIO < largest
    return largest, np.where(has_outliers, np.maximum(typical, LEAST_SIZE * largest), largest)


class _TokensWithVariances(Tokens):
    """Also adds up value²·p·(1 − p) for some state features, in a second copy of the layout."""

    def __init__(
        self, field: Field, weights: Floats, uses: tuple[Uses, Uses], squares: Uses
    ) -> None:
        super().__init__(field, weights, uses)
        self._squares = squares
        self._offset = round_up(field.size, field.width)

    def new_sums(self) -> Floats:
        sums = aligned_empty((self._offset + self._field.middle,), np.float64)
        sums[:] = 0
        return sums

    def absorb(self, cut: slice, posteriors: Floats, sums: Floats, scratch: Scratch) -> None:
        super().absorb(cut, posteriors, sums, scratch)
        variances = abs(posteriors * (1 - posteriors))
        add_expected(self._squares, cut.start, self._field.states, variances, sums[self._offset :])


class Loss:
    """−ln P(labels | tokens) + c2·|w|², as a function of w/`units`.

    A unit evens out the sizes of an attribute's values, so that none is too stiff for the others.
    """

    def __init__(
        self, field: Field, features: Features, observed: Observed, X: Matrix, plan: Plan, c2: float
    ) -> None:
        self._field = field
        self._observed = observed.sums
        self._uses = field.uses(X)
        self._plan = plan
        self._c2 = c2

        def unit_of(sizes: Floats) -> Floats:
            return np.hypot(1, c2**0.5) / np.hypot(np.where(sizes > 1e-150, sizes, 1), c2**0.5)

        largest, typical = _attribute_sizes(X)
        of_states, of_edges = features.states[:, 0], features.edges[:, 0]
        sizes = np.concatenate(
            [typical[of_states], largest[of_edges], np.ones(len(features.moves))]
        )
        self.units = unit_of(sizes)
        self._per_sum = sizes * self.units * self.units
        self._observed_counts = observed.magnitudes * self._per_sum
        self._penalty = COUNTS_PER_CURVATURE * 2 * c2 * self.units * self.units
        self._expected = np.zeros(len(sizes))

        has_outliers = typical < largest
        self._with_outliers = np.flatnonzero(has_outliers[of_states])
        self._variances = np.zeros(len(self._with_outliers))
        self._squares: Uses | None = None
        if len(self._with_outliers):
            scales = np.where(has_outliers, unit_of(typical), 0)
            parts = (X.data * scales[X.indices]) ** 2, X.indices.copy(), X.indptr.copy()
            squares = sparse.csr_array(parts, X.shape)
            squares.eliminate_zeros()
            self._squares = uses_of(squares, field.states)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """The gradient is each feature's expected sum, less its observed one."""
        field, weights = self._field, x * self.units
        if self._squares is None:
            tokens = Tokens(field, weights, self._uses)
        else:
            tokens = _TokensWithVariances(field, weights, self._uses, self._squares)
        total, _, moves, sums = expect(tokens.chain, tokens, self._plan)
        self._expected = np.append(sums[field.places], moves[tuple(field.moves.T)])
        self._variances = sums[
            round_up(field.size, field.width) + field.places[self._with_outliers]
        ]
        value = total - weights @ self._observed + self._c2 * (weights @ weights)
        return float(value), (self._expected - self._observed + 2 * self._c2 * weights) * self.units

    def outlier_curvature(self) -> float:
        """Return that of the attributes with outliers, at the last point.

        While it swings, an outlier's token is still becoming certain. The loss hardly moves until
        that is done, and only then can the attribute be learned from its other values.
        """
        return float(self._variances.sum())

    def curvature(self) -> Floats:
        """Return a rough diagonal of the Hessian at the last point, in counts.

        It is a feature's expected count plus its observed one, as in iterative scaling, and costs
        no pass. An outlier stays in those counts when its token is certain and curves nothing, so
        its attribute takes the tokens' variances instead.
        """
        counts = abs(self._expected) * self._per_sum + self._observed_counts
        counts[self._with_outliers] = COUNTS_PER_CURVATURE * self._variances
        return counts + self._penalty


class CountScaledLBFGS(Memory):
    """L-BFGS whose first guess at the Hessian is the loss's `curvature`, renewed at every step.

    Counts differ by orders of magnitude, so this gains most of the loss in a few iterations. What
    is left lies where only the penalty curves, alike for all features: so a damping term that
    grows with the iterations takes the guess towards the identity.
    """

    def __init__(self, size: int, loss: Loss) -> None:
        self._loss = loss
        self._n_points = 0
        self._inverse = np.empty(len(loss.units))
        super().__init__(size, partial(np.multiply, self._inverse))

    def _renew(self) -> None:
        self._n_points += 1
        np.reciprocal(self._loss.curvature() + DAMPING * self._n_points, out=self._inverse)

    def step(self, point: Point) -> Floats:
        if not self._n_points:
            self._renew()
        return super().step(point)

    def note(self, step: Floats, change: Floats) -> None:
        """Weights that the L1 penalty held at zero tell nothing of the others' curvature."""
        self._renew()
        super().note(step, change * (step != 0))
