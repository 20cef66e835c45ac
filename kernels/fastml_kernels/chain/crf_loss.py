"""The training loss of a CRF, and an L-BFGS that is preconditioned by the features' counts.

    loss(w) = ln Z(X) − w·(empirical feature sums) + c2·|w|²
    gradient = expected feature sums − empirical feature sums + 2·c2·w

Forward-backward gives ln Z and the expected sums.
"""

from functools import partial

import numpy as np
from scipy import sparse

from fastml_kernels.chain.crf import (
    CRFFeatures,
    CRFPotentials,
    EmpiricalSums,
    FeatureLayout,
    TokenOccurrences,
)
from fastml_kernels.chain.crf_features import Occurrences, add_expected_values, list_occurrences
from fastml_kernels.chain.inference import expected_counts
from fastml_kernels.chain.pieces import SequencePlan
from fastml_kernels.optimize.directions import LBFGS
from fastml_kernels.optimize.line_search import Point
from fastml_kernels.runtime.arrays import Floats, Matrix, Scratch, round_up

# The count that each iteration adds to every feature's curvature. Less moves rare features sooner,
# and more converges faster near the optimum.
DAMPING = 2.0
# Counts overestimate the Hessian's diagonal by about this factor. The terms of the diagonal that
# are known exactly are multiplied by it, to match.
COUNTS_PER_CURVATURE = 8.0
# An attribute has outliers if its largest absolute value is more than `OUTLIER_RATIO` times this
# quantile of its absolute values.
TYPICAL_QUANTILE = 0.9
OUTLIER_RATIO = 16
# A typical magnitude is at least this fraction of the largest, so that scaled squares stay finite.
MIN_TYPICAL_FRACTION = 1e-12


def _attribute_magnitudes(X: Matrix) -> tuple[Floats, Floats]:
    """Return each attribute's largest absolute value, and its typical one if it has outliers.

    For an attribute without outliers, both are the largest.
    """
    values = abs(X.data)
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, values)
    # Only the attributes with some far smaller value need the sort that finds a quantile.
    is_candidate = np.zeros(X.shape[1], bool)
    is_candidate[X.indices[values * OUTLIER_RATIO < largest[X.indices]]] = True
    is_selected = is_candidate[X.indices]
    values, attributes = values[is_selected], X.indices[is_selected]
    sorted_values = values[np.lexsort((values, attributes))]
    counts = np.bincount(attributes)
    counts = counts[counts > 0]
    quantile_indices = counts.cumsum() - counts + (TYPICAL_QUANTILE * (counts - 1)).astype(int)
    typical = largest.copy()
    typical[is_candidate] = sorted_values[quantile_indices]
    has_outliers = typical * OUTLIER_RATIO < largest
    typical = np.maximum(typical, MIN_TYPICAL_FRACTION * largest)
    return largest, np.where(has_outliers, typical, largest)


def _weight_scales(magnitudes: Floats, c2: float) -> Floats:
    """Return the scales that give attributes of these magnitudes the curvature of a 0/1 one."""
    magnitudes = np.where(magnitudes > 1e-150, magnitudes, 1)
    return np.hypot(1, c2**0.5) / np.hypot(magnitudes, c2**0.5)


def _variances_start(layout: FeatureLayout) -> int:
    """Return where the variances begin in the statistics of `_PotentialsWithVariances`."""
    return round_up(layout.size, layout.n_padded)


class _PotentialsWithVariances(CRFPotentials):
    """Also sums value²·p·(1 − p), the Hessian's diagonal if the tokens were independent.

    It does so for the state features in `squared_values`, into a second copy of their layout.
    """

    def __init__(
        self,
        layout: FeatureLayout,
        weights: Floats,
        occurrences: TokenOccurrences,
        squared_values: Occurrences,
    ) -> None:
        super().__init__(layout, weights, occurrences)
        self._squared_values = squared_values
        self.is_compiled = False
        self.n_sums = _variances_start(layout) + layout.edges_start

    def accumulate(
        self, steps: slice, posteriors: Floats, statistics: Floats, scratch: Scratch
    ) -> None:
        super().accumulate(steps, posteriors, statistics, scratch)
        variances = abs(posteriors * (1 - posteriors))
        sums = statistics[_variances_start(self._layout) :]
        add_expected_values(self._squared_values, steps.start, self._layout.states, variances, sums)


class CRFLoss:
    """The loss −ln P(labels | tokens) + c2·|w|², as a function of x = w / `scales`.

    The scales even out the magnitudes of the attributes, which would otherwise make the problem
    ill-conditioned.
    """

    def __init__(
        self,
        layout: FeatureLayout,
        features: CRFFeatures,
        empirical: EmpiricalSums,
        X: Matrix,
        plan: SequencePlan,
        c2: float,
    ) -> None:
        self._layout = layout
        self._empirical_sums = empirical.sums
        self._occurrences = layout.occurrences(X)
        self._plan = plan
        self._c2 = c2

        largest, typical = _attribute_magnitudes(X)
        state_attributes, edge_attributes = features.states[:, 0], features.edges[:, 0]
        magnitudes = np.concatenate(
            [
                typical[state_attributes],
                largest[edge_attributes],
                np.ones(len(features.transitions)),
            ]
        )
        self.scales = _weight_scales(magnitudes, c2)
        # It converts a sum of a feature's values to the sum of their scaled squares, roughly.
        self._count_per_sum = magnitudes * self.scales * self.scales
        self._empirical_counts = empirical.absolute_sums * self._count_per_sum
        self._penalty_curvature = COUNTS_PER_CURVATURE * 2 * c2 * self.scales * self.scales
        self._expected_sums = np.zeros(len(magnitudes))

        has_outliers = typical < largest
        self._outlier_features = np.flatnonzero(has_outliers[state_attributes])
        self._outlier_variances = np.zeros(len(self._outlier_features))
        self._squared_values: Occurrences | None = None
        if len(self._outlier_features):
            attribute_scales = np.where(has_outliers, _weight_scales(typical, c2), 0)
            data = (X.data * attribute_scales[X.indices]) ** 2
            squares = sparse.csr_array((data, X.indices.copy(), X.indptr.copy()), X.shape)
            squares.eliminate_zeros()
            self._squared_values = list_occurrences(squares, layout.states)

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        """Return the loss and its gradient with respect to x."""
        layout = self._layout
        weights = x * self.scales
        if self._squared_values is None:
            potentials = CRFPotentials(layout, weights, self._occurrences)
        else:
            potentials = _PotentialsWithVariances(
                layout, weights, self._occurrences, self._squared_values
            )
        counts = expected_counts(potentials.chain, potentials, self._plan)
        self._expected_sums = np.append(
            counts.statistics[layout.positions], counts.transitions[layout.transition_index]
        )
        variance_positions = _variances_start(layout) + layout.positions[self._outlier_features]
        self._outlier_variances = counts.statistics[variance_positions]
        log_partition = counts.log_likelihood
        loss = log_partition - weights @ self._empirical_sums + self._c2 * (weights @ weights)
        gradient = self._expected_sums - self._empirical_sums + 2 * self._c2 * weights
        return float(loss), gradient * self.scales

    def outlier_curvature(self) -> float:
        """Return the total curvature of the attributes with outliers, at the last point evaluated.

        While it is changing, the label of an outlier's token is still becoming certain. The loss
        hardly moves until then, and only afterwards is the attribute learned from its other values.
        """
        return float(self._outlier_variances.sum())

    def curvature(self) -> Floats:
        """Return a rough diagonal of the Hessian at the last point evaluated, in counts.

        It is a feature's expected count plus its empirical one, as in iterative scaling, so it
        costs no extra pass. An outlier would stay in those counts even when its token's label is
        certain and it adds no curvature, so its attribute uses the tokens' variances instead.
        """
        counts = abs(self._expected_sums) * self._count_per_sum + self._empirical_counts
        counts[self._outlier_features] = COUNTS_PER_CURVATURE * self._outlier_variances
        return counts + self._penalty_curvature


class CountScaledLBFGS(LBFGS):
    """L-BFGS whose initial Hessian is the loss's `curvature`, updated at every iteration.

    The counts differ by orders of magnitude, so this preconditioner gains most of the loss in a few
    iterations. The rest lies in directions where only the penalty has curvature, which is the same
    for all features. So a damping term that grows with the iterations moves the preconditioner
    towards the identity.
    """

    def __init__(self, n_corrections: int, loss: CRFLoss) -> None:
        self._loss = loss
        self._n_updates = 0
        self._inverse_diagonal = np.empty(len(loss.scales))
        super().__init__(n_corrections, partial(np.multiply, self._inverse_diagonal))

    def _update_preconditioner(self) -> None:
        self._n_updates += 1
        diagonal = self._loss.curvature() + DAMPING * self._n_updates
        np.reciprocal(diagonal, out=self._inverse_diagonal)

    def step(self, point: Point) -> Floats:
        if self._n_updates == 0:
            self._update_preconditioner()
        return super().step(point)

    def update(self, step: Floats, change: Floats) -> None:
        """Record a step, ignoring the gradient of weights that the L1 penalty held at zero."""
        self._update_preconditioner()
        super().update(step, change * (step != 0))
