"""What gradient boosting needs of a loss: its link, its baseline, its gradients and its leaves.

The formulas themselves are those of `fastml_kernels.losses`. A model has one *output* for
regression or two classes, and otherwise one for each class. A round grows a tree for each output.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.boosting.gradients import (
    Gradients,
    PointwiseObjective,
    Samples,
    SoftmaxObjective,
    compute_gradients,
)
from fastml_kernels.losses.pointwise import (
    ExponentialLoss,
    GammaLoss,
    HuberLoss,
    LogisticLoss,
    PinballLoss,
    PoissonLoss,
    SquaredLoss,
    TweedieLoss,
)
from fastml_kernels.runtime.arrays import Floats

# Beyond this, a step in log-odds grows only as the logarithm of Newton's, as the best step does.
MAX_NEWTON_STEP = 10.0
# A leaf's least sum of hessians, as a fraction of the lightest row's scale. It keeps rows that are
# already predicted with certainty out of leaves of their own.
MIN_RELATIVE_HESSIAN = 1e-3
# Probabilities are raised to this, so that an absent class has finite log-odds.
MIN_PROBABILITY = np.finfo(float).eps
# The steps that bring a classifier's baseline towards the best one beside given offsets. Each is a
# pass over the rows, and the trees make up what they leave.
N_SCALING_STEPS = 8


class HessianScales(NamedTuple):
    """The sizes of the weighted hessians in a fit, which make its thresholds free of units."""

    min_leaf: float  # the least sum that a leaf may have
    min_row: float
    typical_row: float

    def with_class_weights(self, class_weights: Floats) -> "HessianScales":
        """Return the scales with `min_leaf` as if the rows' weights did not include these.

        Class weights state costs, and a few rows of a cheap class are no reason to predict that
        class. They scale both a row's weight and its first probability, so they count twice.
        """
        ratio = float(class_weights.max()) / float(class_weights[class_weights > 0].min())
        min_leaf = min(self.min_leaf * ratio * ratio, MIN_RELATIVE_HESSIAN * self.typical_row)
        return self._replace(min_leaf=max(min_leaf, self.min_leaf))


def require_bounded(total: float) -> None:
    """Raise ValueError if a sum of losses or of gradients has diverged."""
    if not abs(total) < 1e290:
        raise ValueError("Boosting diverges. Lower the learning_rate, or rescale y.")


def limit_log_odds_steps(steps: Floats) -> Floats:
    """Shorten long steps: Newton's is about 1/p for a leaf of a class of probability p."""
    excess = np.maximum(0, abs(steps) - MAX_NEWTON_STEP)
    return np.clip(steps, -MAX_NEWTON_STEP, MAX_NEWTON_STEP) + np.sign(steps) * np.log1p(excess)


def weighted_quantile(values: Floats, sample_weight: Floats, quantile: float) -> float:
    """Return the least value with this fraction of the weight at or below it.

    Where the fraction is met exactly, but for rounding, return the midpoint with the next value.
    """
    bracket = quantile * np.array([1 - 2.0**-42, 1 + 2.0**-42])
    if not np.ptp(sample_weight):
        low, high = (np.ceil(bracket * len(values)).astype(int) - 1).clip(0, len(values) - 1)
        partitioned = np.partition(values, high)
        return float((partitioned[: low + 1].max() + partitioned[high]) / 2)
    order = values.argsort()
    order = order[sample_weight[order] > 0]
    cumulative = sample_weight[order].cumsum()
    positions = cumulative.searchsorted(bracket * cumulative[-1])
    return float(values[order[np.minimum(positions, len(order) - 1)]].mean())


class BoostingLoss:
    """The base of the losses, whose defaults suit regression with the identity link."""

    pointwise: Any  # the formula, from `losses.pointwise`
    n_outputs = 1
    needs_line_search = False  # for leaf values, because the hessian says nothing
    is_adaptive = False  # whether `adapt` does anything
    saturates = False  # whether a row's hessian vanishes as its prediction becomes certain
    max_unlimited_step = np.inf  # `limit_steps` changes no step of up to this length
    steps_per_log_odds = 0  # for the log loss: how many of a round's steps add up in one log-odds

    def link(self, predictions: Floats) -> Floats:
        """Return the raw predictions of values or of probabilities. Outputs are the last axis."""
        return predictions

    def inverse_link(self, raw: Floats) -> Floats:
        """Return the values or the probabilities of raw predictions. Outputs are the last axis."""
        return raw

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        """Return the (n_outputs,) constant raw prediction of least loss."""
        mean = y[0] + np.average(y - y[0], weights=sample_weight)  # exact for a constant y
        return self.link(np.array([mean]))

    def baseline_beside(self, samples: Samples) -> Floats:
        """Return the constant of least loss that is added to the offsets in `samples.raw`."""
        return self.baseline(samples.y - samples.raw[0], samples.sample_weight)

    def adapt(self, samples: Samples) -> None:
        """Update the loss's own parameters from the training rows, before a round."""

    def _row_hessians(self, y: Floats, sample_weight: Floats) -> tuple[float, float]:
        """Return the least and the typical scale of an unweighted hessian."""
        return 1.0, 1.0

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        """Return the least unweighted hessian at the baseline, if it can be far below its scale."""
        return np.inf

    def hessian_scales(
        self,
        y: Floats,
        sample_weight: Floats,
        baseline: Floats,
        min_weight: float,
        mean_weight: float,
    ) -> HessianScales:
        """Return the scales for rows of these weights. `y` and its weights may be a sketch."""
        least, typical = self._row_hessians(y, sample_weight)
        initial = self._min_initial_hessian(y, baseline)
        min_leaf = min_weight * min(MIN_RELATIVE_HESSIAN * least, initial)
        # No sum of gradients may overflow when it is divided by this.
        min_leaf = max(min_leaf, 1e-100 * mean_weight * typical, 1e-300)
        return HessianScales(
            min_leaf=float(min_leaf),
            min_row=float(min_weight * least),
            typical_row=float(mean_weight * typical),
        )

    def correct_steps(self, steps: Floats) -> Floats:
        """Return Friedman's leaf values for exact trees, given Newton's steps."""
        return steps

    def limit_steps(self, steps: Floats) -> Floats:
        """Return Newton's steps, shortened where they are known to overshoot."""
        return steps

    def line_search(self, residuals: Floats, sample_weight: Floats) -> float:
        """Return the leaf value of least loss, for the residuals y − raw of one leaf's rows."""
        raise NotImplementedError

    def _objective(self) -> Any:
        """Return the strategy that computes the derivatives."""
        return PointwiseObjective(self.pointwise)

    def gradients(
        self,
        samples: Samples,
        out: Floats | None = None,
        with_loss: bool = False,
        n_jobs: int | None = None,
    ) -> Gradients:
        """Return the rows' weighted gradients and hessians, in `out` if it is given."""
        pairs = np.empty((*samples.raw.shape, 2)) if out is None else out
        return compute_gradients(self._objective(), samples, pairs, with_loss, n_jobs)

    def mean_loss(self, samples: Samples, n_jobs: int | None = None) -> float:
        """Return the weighted mean of the rows' losses."""
        return self.gradients(samples, with_loss=True, n_jobs=n_jobs).mean_loss


class SquaredErrorRegression(BoostingLoss):
    """Half the squared error. The raw prediction is the mean."""

    pointwise = SquaredLoss()


class QuantileRegression(BoostingLoss):
    """The pinball loss times `scale`. Absolute error is the quantile ½ with a scale of 2."""

    needs_line_search = True

    def __init__(self, quantile: float, scale: float = 1.0) -> None:
        self._quantile = quantile
        self.pointwise = PinballLoss(quantile, scale)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return np.array([weighted_quantile(y, sample_weight, self._quantile)])

    def line_search(self, residuals: Floats, sample_weight: Floats) -> float:
        return weighted_quantile(residuals, sample_weight, self._quantile)


class HuberRegression(BoostingLoss):
    """Squared error up to δ, and linear beyond. In each round, δ is a quantile of the errors."""

    needs_line_search = True
    is_adaptive = True

    def __init__(self, inlier_fraction: float) -> None:
        self._inlier_fraction = inlier_fraction
        self.pointwise = HuberLoss(np.inf)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return np.array([weighted_quantile(y, sample_weight, 0.5)])

    def adapt(self, samples: Samples) -> None:
        errors = np.abs(samples.y - samples.raw[0])
        delta = weighted_quantile(errors, samples.sample_weight, self._inlier_fraction)
        if not delta:  # most errors are zero, and a δ of zero would never reduce the others
            delta = float(np.average(errors, weights=samples.sample_weight))
        self.pointwise = HuberLoss(delta)

    def line_search(self, residuals: Floats, sample_weight: Floats) -> float:
        """Take one step from the median, as in Friedman (2001)."""
        median = weighted_quantile(residuals, sample_weight, 0.5)
        delta = self.pointwise.delta
        clipped = np.clip(residuals - median, -delta, delta)
        return median + np.average(clipped, weights=sample_weight)


class _LogLinkRegression(BoostingLoss):
    """A loss of Tweedie's family, whose raw prediction f is the logarithm of the mean.

    Its gradient is B − A, where A = y·exp((1 − p)·f) and B = exp((2 − p)·f). So the best shift of
    some rows' f is ln(ΣA / ΣB).
    """

    max_unlimited_step = 0.0
    _power: float  # p: the variance is proportional to the mean to this power

    def link(self, predictions: Floats) -> Floats:
        if not (predictions > 0).all():
            raise ValueError("The loss needs a positive mean of y, and positive first predictions.")
        return np.log(predictions)

    def inverse_link(self, raw: Floats) -> Floats:
        return np.exp(raw)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return self.link(np.array([np.average(y, weights=sample_weight)]))

    def baseline_beside(self, samples: Samples) -> Floats:
        y, sample_weight, (offsets,) = samples
        self.baseline(y, sample_weight)  # refuses rows that are all zero
        log_observed = special.logsumexp((1 - self._power) * offsets, b=sample_weight * y)
        log_expected = special.logsumexp((2 - self._power) * offsets, b=sample_weight)
        return np.array([log_observed - log_expected])

    def _row_hessians(self, y: Floats, sample_weight: Floats) -> tuple[float, float]:
        """A row that is predicted exactly has the hessian y²⁻ᵖ."""
        mean = float(np.average(y, weights=sample_weight))
        least = float(y.min(where=y > 0, initial=mean))
        return least ** (2 - self._power), mean ** (2 - self._power)

    def correct_steps(self, steps: Floats) -> Floats:
        """Return the best steps, ln(1 + (2 − p)·s) − ln(1 − (p − 1)·s), given Newton's s.

        Where that is infinite, as in a leaf of zeros, Newton's step stays.
        """
        above = (2 - self._power) * steps
        below = (1 - self._power) * steps
        is_finite = np.minimum(above, below) > -1 + 2.0**-30
        best = np.log1p(np.where(is_finite, above, 0)) - np.log1p(np.where(is_finite, below, 0))
        return np.where(is_finite, best, steps)

    def limit_steps(self, steps: Floats) -> Floats:
        best = self.correct_steps(steps)
        return np.where(abs(best) < abs(steps), best, steps)


class PoissonRegression(_LogLinkRegression):
    """Half the Poisson deviance, less a constant. The hessian is the predicted mean."""

    pointwise = PoissonLoss()
    _power = 1.0


class TweedieRegression(_LogLinkRegression):
    """Half the Tweedie deviance of a power between 1 and 2, less a constant."""

    def __init__(self, power: float) -> None:
        self._power = power
        self.pointwise = TweedieLoss(power)
        if power == 1.5:  # the best step, 2·artanh(s/2), is never shorter than Newton's
            self.max_unlimited_step = np.inf


class GammaRegression(_LogLinkRegression):
    """Half the gamma deviance, less a constant. The hessian is y over the predicted mean."""

    pointwise = GammaLoss()
    _power = 2.0

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        return float(y.min() / np.exp(baseline[0]))


class _Classification(BoostingLoss):
    """A loss whose raw predictions are log-odds, up to a factor or a shift."""

    saturates = True
    max_unlimited_step = MAX_NEWTON_STEP

    def baseline_beside(self, samples: Samples) -> Floats:
        """Bring each class's mean probability towards its frequency, by iterative scaling."""
        y, sample_weight, offsets = samples
        observed = self.baseline(y, sample_weight)
        baseline = observed - np.average(offsets, axis=1, weights=sample_weight)
        for _ in range(N_SCALING_STEPS):
            probabilities = self.inverse_link(offsets.T + baseline)
            expected = np.average(probabilities, axis=0, weights=sample_weight)
            baseline += observed - self.link(expected)
        return baseline

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        """Return the probability of the rarest class, which is about its hessian."""
        probabilities = self.inverse_link(baseline[None])[0]
        return float(probabilities[probabilities > 2 * MIN_PROBABILITY].min())

    def limit_steps(self, steps: Floats) -> Floats:
        return limit_log_odds_steps(steps)


class BinaryClassification(_Classification):
    """The logistic loss. The raw prediction is the log-odds of the second class."""

    pointwise = LogisticLoss()
    steps_per_log_odds = 1
    _log_odds_per_raw = 1

    def link(self, predictions: Floats) -> Floats:
        probability = np.clip(predictions[..., -1:], MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return special.logit(probability) / self._log_odds_per_raw

    def inverse_link(self, raw: Floats) -> Floats:
        return special.expit(raw * [-self._log_odds_per_raw, self._log_odds_per_raw])


class SoftLabelRegression(_Classification):
    """The logistic loss of targets that are probabilities. The raw prediction is the log-odds.

    Damping needs hard labels, so here a leaf's step is cut to where its loss cannot rise. A shift
    t raises a hessian by a factor of at most exp|t|. With Newton's step s, any shift of up to
    max(1, ln(1 + |s|)) is thus safe.
    """

    pointwise = LogisticLoss()

    def __init__(self, learning_rate: float) -> None:
        self._learning_rate = learning_rate
        self.max_unlimited_step = 1 / max(learning_rate, 1 / MAX_NEWTON_STEP)

    def link(self, predictions: Floats) -> Floats:
        return special.logit(np.clip(predictions, MIN_PROBABILITY, 1 - MIN_PROBABILITY))

    def inverse_link(self, raw: Floats) -> Floats:
        return special.expit(raw)

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        return float(special.expit(-abs(baseline[0])))

    def limit_steps(self, steps: Floats) -> Floats:
        longest = np.maximum(1, np.log1p(abs(steps))) / self._learning_rate
        return np.clip(super().limit_steps(steps), -longest, longest)


class ExponentialClassification(BinaryClassification):
    """AdaBoost's exponential loss. The raw prediction is half the log-odds."""

    pointwise: Any = ExponentialLoss()
    steps_per_log_odds = 0  # Newton's step never overshoots on this loss
    _log_odds_per_raw = 2


class MulticlassClassification(_Classification):
    """The softmax cross-entropy, with an output for each class."""

    steps_per_log_odds = 2  # one class rises as another falls

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def link(self, predictions: Floats) -> Floats:
        logs = np.log(np.clip(predictions, MIN_PROBABILITY, 1))
        return logs - logs.mean(axis=-1, keepdims=True)

    def inverse_link(self, raw: Floats) -> Floats:
        return special.softmax(raw, axis=1)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        class_weights = np.bincount(y.astype(int), sample_weight, self.n_outputs)
        return self.link(class_weights / sample_weight.sum())

    def correct_steps(self, steps: Floats) -> Floats:
        """Scale by (K − 1)/K, since all the K classes step at once (Friedman, 2001)."""
        return steps * (1 - 1 / self.n_outputs)

    def _objective(self) -> Any:
        return SoftmaxObjective(self.n_outputs)
