"""What gradient boosting needs of a loss: its link, its baseline, its gradients and its leaves.

The formulas themselves are those of `fastml_kernels.losses`. A model has one *output* for
regression or two classes, and otherwise one for each class. A round grows a tree for each output.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from fastml_kernels.boosting.derivatives import (
    CHUNK,
    Exponential,
    Logistic,
    LogLink,
    Residual,
    derive,
    derive_softmax,
)
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.simd import STRIP_BYTES
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

# The most rows, and the most raw predictions, in one thread's task. Smaller tasks balance better,
# and spend more time in Python.
BLOCK_ROWS, BLOCK_VALUES = 2**16, 2**17
# The work of one gradient, in the multiply-adds by which `thread_count` sizes a job.
GRADIENT_COST = 40
# Beyond this, a step in log-odds grows only as the logarithm of Newton's, as the best step does.
MAX_NEWTON_STEP = 10.0
# A leaf's least sum of hessians, as a fraction of the lightest row's scale. It keeps rows that are
# already predicted with certainty out of leaves of their own.
MIN_RELATIVE_HESSIAN = 1e-3
# Probabilities are raised to this, so that an absent class has finite log-odds.
MIN_PROBABILITY = np.finfo(float).eps


class Samples(NamedTuple):
    """Some rows' targets and weights, and the model's raw predictions for them so far."""

    y: Floats  # (n_samples,): values, or the codes of classes
    sample_weight: Floats
    raw: Floats  # (n_outputs, n_samples)

    def take(self, rows: Ints) -> "Samples":
        """Return a copy of some of the rows."""
        return Samples(self.y[rows], self.sample_weight[rows], self.raw.take(rows, axis=1))


class Gradients(NamedTuple):
    """What the trees of one round are fitted to."""

    pairs: Floats  # (n_outputs, n_samples, 2): the weighted gradient and hessian
    abs_sums: Floats  # (n_outputs, 2): the sums of their absolute values
    abs_maxima: Floats  # (n_outputs, 2): the largest of those
    mean_loss: float  # weighted; NaN unless it was asked for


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

    pointwise: Any  # the formula
    n_outputs = 1
    needs_line_search = False  # for leaf values, because the hessian says nothing
    is_adaptive = False  # whether `adapt` does anything
    saturates = False  # whether a row's hessian vanishes as its prediction becomes certain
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

    def _block_gradients(
        self, samples: Samples, block: slice, pairs: Floats, magnitudes: Floats, with_loss: bool
    ) -> float:
        """Write a block's `pairs` and `magnitudes`, and return its weighted sum of losses."""
        y = frozen(samples.y[block])
        raw = frozen(samples.raw[0, block])
        sample_weight = frozen(samples.sample_weight[block])
        workspace = np.ones((3, CHUNK))
        return derive(
            self.pointwise,
            y,
            raw,
            sample_weight,
            pairs[0, block],
            magnitudes[0],
            with_loss,
            workspace,
        )

    def gradients(
        self,
        samples: Samples,
        out: Floats | None = None,
        with_loss: bool = False,
        n_jobs: int | None = None,
    ) -> Gradients:
        """Return the rows' weighted gradients and hessians, in `out` if it is given."""
        pairs = np.empty((*samples.raw.shape, 2)) if out is None else out
        blocks = spans(len(samples.y), min(BLOCK_ROWS, BLOCK_VALUES / self.n_outputs))
        # For each block and output: a vector of sums and one of maxima. Their even lanes are of
        # gradients and their odd lanes of hessians.
        magnitudes = np.zeros((len(blocks), self.n_outputs, 2, STRIP_BYTES // 8))
        losses = parallel_map(
            lambda b: self._block_gradients(samples, blocks[b], pairs, magnitudes[b], with_loss),
            range(len(blocks)),
            thread_count(n_jobs, GRADIENT_COST * samples.raw.size),
        )
        by_pair = magnitudes.reshape(len(blocks), self.n_outputs, 2, -1, 2)
        abs_sums = by_pair[:, :, 0].sum(axis=(0, 2))
        abs_maxima = by_pair[:, :, 1].max(axis=(0, 2))
        if not np.isfinite(abs_sums).all():
            raise ValueError(
                "The gradients overflow. Lower learning_rate, or rescale y or the weights."
            )
        mean_loss = sum(losses) / samples.sample_weight.sum() if with_loss else np.nan
        return Gradients(pairs=pairs, abs_sums=abs_sums, abs_maxima=abs_maxima, mean_loss=mean_loss)

    def mean_loss(self, samples: Samples, n_jobs: int | None = None) -> float:
        """Return the weighted mean of the rows' losses."""
        return self.gradients(samples, with_loss=True, n_jobs=n_jobs).mean_loss


class SquaredErrorRegression(BoostingLoss):
    """Half the squared error. The raw prediction is the mean."""

    pointwise = Residual(1.0, -np.inf, np.inf)


class QuantileRegression(BoostingLoss):
    """The pinball loss times `scale`. Absolute error is the quantile ½ with a scale of 2."""

    needs_line_search = True

    def __init__(self, quantile: float, scale: float = 1.0) -> None:
        self._quantile = quantile
        self.pointwise = Residual(np.inf, -quantile * scale, (1 - quantile) * scale)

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
        self.pointwise = Residual(1.0, -np.inf, np.inf)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return np.array([weighted_quantile(y, sample_weight, 0.5)])

    def adapt(self, samples: Samples) -> None:
        errors = np.abs(samples.y - samples.raw[0])
        delta = weighted_quantile(errors, samples.sample_weight, self._inlier_fraction)
        if not delta:  # most errors are zero, and a δ of zero would never reduce the others
            delta = float(np.average(errors, weights=samples.sample_weight))
        self.pointwise = Residual(1.0, -delta, delta)

    def line_search(self, residuals: Floats, sample_weight: Floats) -> float:
        """Take one step from the median, as in Friedman (2001)."""
        median = weighted_quantile(residuals, sample_weight, 0.5)
        delta = self.pointwise.high
        clipped = np.clip(residuals - median, -delta, delta)
        return median + np.average(clipped, weights=sample_weight)


class _LogLinkRegression(BoostingLoss):
    """A loss whose raw prediction f is the logarithm of the mean."""

    _sign: float  # the hessian is proportional to exp(sign · f)

    def link(self, predictions: Floats) -> Floats:
        if not (predictions > 0).all():
            raise ValueError("The loss needs a positive mean of y, and positive first predictions.")
        return np.log(predictions)

    def inverse_link(self, raw: Floats) -> Floats:
        return np.exp(raw)

    def baseline(self, y: Floats, sample_weight: Floats) -> Floats:
        return self.link(np.array([np.average(y, weights=sample_weight)]))

    def correct_steps(self, steps: Floats) -> Floats:
        """Return the best steps, sign · ln(1 + sign · Newton's). A leaf of zeros keeps Newton's."""
        signed = self._sign * steps
        is_finite = signed > -1 + 2.0**-30
        best = self._sign * np.log1p(np.where(is_finite, signed, 0))
        return np.where(is_finite, best, steps)

    def limit_steps(self, steps: Floats) -> Floats:
        return np.where(self._sign * steps > 0, self.correct_steps(steps), steps)


class PoissonRegression(_LogLinkRegression):
    """Half the Poisson deviance, less a constant. The hessian is the predicted mean."""

    pointwise = LogLink(1.0)
    _sign = 1.0

    def _row_hessians(self, y: Floats, sample_weight: Floats) -> tuple[float, float]:
        mean = float(np.average(y, weights=sample_weight))
        return y.min(where=y > 0, initial=mean), mean


class GammaRegression(_LogLinkRegression):
    """Half the gamma deviance, less a constant. The hessian is y over the predicted mean."""

    pointwise = LogLink(-1.0)
    _sign = -1.0

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        return float(y.min() / np.exp(baseline[0]))


class _Classification(BoostingLoss):
    """A loss whose raw predictions are log-odds, up to a factor or a shift."""

    saturates = True

    def _min_initial_hessian(self, y: Floats, baseline: Floats) -> float:
        """Return the probability of the rarest class, which is about its hessian."""
        probabilities = self.inverse_link(baseline[None])[0]
        return float(probabilities[probabilities > 2 * MIN_PROBABILITY].min())

    def limit_steps(self, steps: Floats) -> Floats:
        """Shorten long steps: Newton's is about 1/p for a leaf of a class of probability p."""
        excess = np.maximum(0, abs(steps) - MAX_NEWTON_STEP)
        return np.clip(steps, -MAX_NEWTON_STEP, MAX_NEWTON_STEP) + np.sign(steps) * np.log1p(excess)


class BinaryClassification(_Classification):
    """The logistic loss. The raw prediction is the log-odds of the second class."""

    pointwise = Logistic()
    steps_per_log_odds = 1
    _log_odds_per_raw = 1

    def link(self, predictions: Floats) -> Floats:
        probability = np.clip(predictions[..., -1:], MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return special.logit(probability) / self._log_odds_per_raw

    def inverse_link(self, raw: Floats) -> Floats:
        return special.expit(raw * [-self._log_odds_per_raw, self._log_odds_per_raw])


class ExponentialClassification(BinaryClassification):
    """AdaBoost's exponential loss. The raw prediction is half the log-odds."""

    pointwise: Any = Exponential()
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

    def _block_gradients(
        self, samples: Samples, block: slice, pairs: Floats, magnitudes: Floats, with_loss: bool
    ) -> float:
        y = frozen(samples.y[block])
        sample_weight = frozen(samples.sample_weight[block])
        workspace = np.ones((self.n_outputs + 2, CHUNK))
        return derive_softmax(
            y, frozen(samples.raw), sample_weight, block.start, pairs, magnitudes, workspace
        )
