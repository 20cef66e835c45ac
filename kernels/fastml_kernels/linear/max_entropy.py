"""The maximum-entropy model, P(y | x) ∝ exp Σⱼ wⱼ·fⱼ(x, y), for any feature functions fⱼ.

Its coefficients w maximise the log-likelihood less ½·l2·|w|². Without that penalty, each feature's
expected sum then equals its observed one (Li, 6.2). They are found by BFGS, or by improved
iterative scaling (IIS: Della Pietra, Della Pietra and Lafferty, 1997). Generalised iterative
scaling (GIS: Darroch and Ratcliff, 1972) is the case of IIS whose step has a closed form.
"""

from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.conjugate_gradients import diagonal_operator
from fastml_kernels.linear import plan
from fastml_kernels.linear.multinomial import MAX_LINE_SEARCH_TRIALS
from fastml_kernels.linear.problem import LBFGS_MEMORY, SEPARATED_LOSS
from fastml_kernels.losses.softmax import write_softmax_terms
from fastml_kernels.optimize.descent import descend
from fastml_kernels.optimize.directions import LBFGS, Broyden, DirectionMethod
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.progress import Advance

# One step of iterative scaling changes no score by more than this. The coefficient of a feature
# that is never observed would otherwise go to −∞ at once.
MAX_SCORE_STEP = 5.0
# The equations of an IIS step are solved until no score changes by the second number. A closer
# solution would be wasted, since the step maximises only a bound on the likelihood.
MAX_IIS_ROOT_ITER, IIS_ROOT_TOL = 20, 1e-3
# This stands in for zero in a divisor or a logarithm.
TINY = 1e-300


class MaxEntFit(NamedTuple):
    """The coefficients, and how the iterations ended."""

    coef: Floats
    n_iter: int
    converged: bool


class _Evaluation(NamedTuple):
    """The objective at some coefficients."""

    value: float
    gradient: Floats
    expected_counts: Floats  # sample_weight·P(y | x), for each row of F


class MaxEntProblem:
    """The penalised negative log-likelihood, and the methods that minimise it.

    `F` is the CSR matrix of feature values: F[y·n_samples + i, j] = fⱼ(xᵢ, y).
    """

    def __init__(self, F: Matrix, labels: Ints, sample_weight: Floats, l2: float) -> None:
        n_samples = len(labels)
        self._F = F
        self._l2 = l2
        self._sample_weight = frozen(sample_weight)
        self._labels = frozen(labels, float)
        self._observed_rows = labels * n_samples + np.arange(n_samples)
        self._min_value = 0.0 if l2 else SEPARATED_LOSS * sample_weight.sum()

    def scores(self, coef: Floats) -> Floats:
        """Return Σⱼ wⱼ·fⱼ(xᵢ, y), as (n_classes, n_samples)."""
        return (self._F @ coef).reshape(-1, len(self._labels))

    def _evaluate(self, coef: Floats) -> _Evaluation:
        scores = self.scores(coef)
        no_hessians = np.empty((0, 0))
        loss = write_softmax_terms(scores, self._labels, self._sample_weight, scores, no_hessians)
        counts = scores.reshape(-1)  # overwritten with the expected counts less the observed ones
        gradient = counts @ self._F + self._l2 * coef
        counts[self._observed_rows] += self._sample_weight
        return _Evaluation(loss + self._l2 * float(coef @ coef) / 2, gradient, counts)

    def _inverse_diagonal(self) -> Floats:
        """Return the inverse of a bound on the Hessian's diagonal at w = 0, which scales w."""
        expected_counts = self._evaluate(np.zeros(self._F.shape[1])).expected_counts
        diagonal = expected_counts @ self._F.power(2) + self._l2
        return 1 / np.where(diagonal > TINY, diagonal, 1)

    def _has_converged(self, value: float, gradient: Floats, scaling: Floats, tol: float) -> bool:
        return bool(gradient**2 @ scaling <= tol**2 * value or value <= self._min_value)

    def bfgs(self, coef: Floats, tol: float, max_iter: int, advance: Advance) -> MaxEntFit:
        """Minimise from `coef` by BFGS (Li, 6.3.2), or by L-BFGS if the features are many."""
        scaling = self._inverse_diagonal()
        method: DirectionMethod
        if len(coef) <= plan.MAX_BFGS_UNKNOWNS:
            method = Broyden(0, scaling)
        else:
            method = LBFGS(LBFGS_MEMORY, diagonal_operator(scaling))

        def value_and_gradient(x: Floats) -> tuple[float, Floats]:
            evaluation = self._evaluate(x)
            return evaluation.value, evaluation.gradient

        iterates = descend(value_and_gradient, coef, method, max_trials=MAX_LINE_SEARCH_TRIALS)
        for n_iter, point in enumerate(iterates):
            if n_iter:
                advance(1)
            if self._has_converged(point.value, point.gradient, scaling, tol):
                break
            if n_iter == max_iter:
                return MaxEntFit(point.x, n_iter, converged=False)
        return MaxEntFit(point.x, n_iter, converged=True)

    def iterative_scaling(
        self, coef: Floats, tol: float, max_iter: int, advance: Advance
    ) -> MaxEntFit:
        """Minimise from `coef` by IIS or GIS (Li, 6.3.1). No feature value may be negative."""
        observed_sums = self._sample_weight @ self._F[self._observed_rows]
        steps = _ScalingSteps(self._F, observed_sums, self._l2)
        scaling = self._inverse_diagonal()
        for n_iter in range(max_iter + 1):
            value, gradient, expected_counts = self._evaluate(coef)
            converged = self._has_converged(value, gradient, scaling, tol)
            if converged or n_iter == max_iter:
                break
            coef = coef + steps.step(coef, expected_counts)
            advance(1)
        return MaxEntFit(coef, n_iter, converged)


class _ScalingSteps:
    """The steps δ of iterative scaling. With f#(x, y) = Σⱼ fⱼ(x, y), each δⱼ solves

        Σ sample_weight·P(y | x)·fⱼ·exp(δⱼ·f#) + l2·(wⱼ + δⱼ) = the observed sum of fⱼ

    Arrays "of entries" have a value for each stored entry of F.
    """

    def __init__(self, F: Matrix, observed_sums: Floats, l2: float) -> None:
        self._entries = F.tocoo()
        self._observed_sums = observed_sums
        self._l2 = l2
        self._totals = F.sum(axis=1)[self._entries.row]  # f#, of entries
        self._max_totals = np.full(F.shape[1], TINY)  # the largest f# that each feature meets
        np.maximum.at(self._max_totals, self._entries.col, self._totals)
        self._max_step = MAX_SCORE_STEP / self._max_totals
        is_constant = self._totals.min(initial=np.inf) >= (1 - 1e-12) * self._totals.max(initial=0)
        self._has_closed_form = is_constant and not l2

    def _feature_sums(self, of_entries: Floats) -> Floats:
        return np.bincount(self._entries.col, of_entries, len(self._observed_sums))

    def _clipped(self, step: Floats) -> Floats:
        return step.clip(-self._max_step, self._max_step)

    def step(self, coef: Floats, expected_counts: Floats) -> Floats:
        """Return δ, given sample_weight·P(y | x) for each row of F."""
        expected = np.maximum(expected_counts, 0)[self._entries.row] * self._entries.data
        return self._gis_step(expected) if self._has_closed_form else self._iis_step(coef, expected)

    def _gis_step(self, expected: Floats) -> Floats:
        """Return δ = ln(observed / expected) / f#, the solution if f# is constant."""
        ratios = (self._observed_sums + TINY) / (self._feature_sums(expected) + TINY)
        return self._clipped(np.log(ratios) / self._max_totals)

    def _iis_step(self, coef: Floats, expected: Floats) -> Floats:
        """Find the root of each feature's equation, all at once, by Newton–Raphson."""
        step = np.zeros(len(coef))
        for _ in range(MAX_IIS_ROOT_ITER):
            scaled = expected * np.exp(step[self._entries.col] * self._totals)
            excess = self._feature_sums(scaled) + self._l2 * (coef + step) - self._observed_sums
            derivative = self._feature_sums(scaled * self._totals) + self._l2
            previous = step
            step = self._clipped(step - excess / np.maximum(derivative, 1e-290))
            if (abs(step - previous) * self._max_totals).max() < IIS_ROOT_TOL:
                break
        return step
