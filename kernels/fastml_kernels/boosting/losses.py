"""The losses that both boosters share. Raw outputs have a line for each tree of a round."""

from collections.abc import Callable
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

BLOCK_ROWS, BLOCK_VALUES, ROW_COST = 2**16, 2**17, 40
# Beyond this, a step of log-odds grows only as the logarithm of Newton's, as the best step does.
TRUSTED_STEP = 10.0
# A leaf's least Hessian, as a fraction of the lightest row's scale. It keeps rows that are already
# predicted with certainty out of leaves of their own.
MIN_HESSIAN = 1e-3
LEAST_SHARE = np.finfo(float).eps


class Rows(NamedTuple):
    """Targets, weights, and the model's raw outputs so far."""

    y: Floats
    weights: Floats
    raw: Floats


class Slopes(NamedTuple):
    """What a round's trees learn from."""

    pairs: Floats  # (trees, rows, 2): weight × gradient and Hessian
    totals: Floats  # (trees, 2): the sums of their absolute values
    peaks: Floats  # (trees, 2): the largest of those
    loss: float  # the weighted mean, if it was asked for


class HessianScales(NamedTuple):
    """The sizes of weighted Hessians in a fit, which make its thresholds free of units."""

    min_leaf: float  # the least sum of a leaf
    lightest_row: float
    typical_row: float


def quantile(values: Floats, weights: Floats, share: float) -> float:
    """Return the least value with this share of the weight up to it. A tie goes midway."""
    shares = share * np.array([1 - 2.0**-42, 1 + 2.0**-42])
    if not np.ptp(weights):
        low, high = (np.ceil(shares * len(values)).astype(int) - 1).clip(0, len(values) - 1)
        parted = np.partition(values, high)
        return float((parted[: low + 1].max() + parted[high]) / 2)
    order = values.argsort()
    order = order[weights[order] > 0]
    held = weights[order].cumsum()
    places = held.searchsorted(shares * held[-1])
    return float(values[order[np.minimum(places, len(order) - 1)]].mean())


class Loss:
    """Squared error, and what any loss may change."""

    formula: Any = Residual(1.0, -np.inf, np.inf)
    n_trees = 1
    is_searched = False  # whether leaves take `search`, because the Hessian says nothing
    saturates = False  # whether a row's Hessian vanishes as its prediction becomes certain
    n_opposed = 0  # for the log loss: how many of a round's steps may add up in one log-odds

    def link(self, means: Floats) -> Floats:
        """Return the raw outputs of predictions or probabilities."""
        return means

    def inverse(self, raw: Floats) -> Floats:
        """Return the predictions or probabilities of raw outputs, for rows in turn."""
        return raw

    def start(self, y: Floats, weights: Floats) -> Floats:
        """Return the constant raw outputs of least loss."""
        return self.link(np.array([y[0] + np.average(y - y[0], weights=weights)]))

    def adapt(self, rows: Rows) -> None:
        """Prepare for a round on the training rows."""

    def _lightest_and_typical(self, y: Floats, weights: Floats) -> tuple[float, float]:
        """Return the least and the usual scale of an unweighted Hessian."""
        return 1.0, 1.0

    def _first_hessian(self, y: Floats, start: Floats) -> float:
        """Return the least unweighted Hessian at the start, if it can be far below its scale."""
        return np.inf

    def hessian_scales(
        self, y: Floats, weights: Floats, start: Floats, min_weight: float, mean_weight: float
    ) -> HessianScales:
        """Return the scales for rows of these weights. `y` and `weights` may be a summary."""
        lightest, typical = self._lightest_and_typical(y, weights)
        min_leaf = min_weight * min(MIN_HESSIAN * lightest, self._first_hessian(y, start))
        # No sum of gradients may overflow when it is divided by this.
        min_leaf = max(min_leaf, 1e-100 * mean_weight * typical, 1e-300)
        scales = min_leaf, min_weight * lightest, mean_weight * typical
        return HessianScales(*map(float, scales))

    def corrected(self, steps: Floats) -> Floats:
        """Return the leaves' best steps, given Newton's."""
        return steps

    def tamed(self, steps: Floats) -> Floats:
        """Return Newton's steps, less any overshoot."""
        return steps

    def search(self, residuals: Floats, weights: Floats) -> float:
        """Return the step of least loss for one leaf's y − f."""
        raise NotImplementedError

    def _derive(
        self, rows: Rows, cut: slice, pairs: Floats, sizes: Floats, wants_loss: bool
    ) -> float:
        y, raw, weights = (frozen(array[cut]) for array in (rows.y, rows.raw[0], rows.weights))
        room = np.ones((3, CHUNK))
        return derive(self.formula, y, raw, weights, pairs[0, cut], sizes[0], wants_loss, room)

    def slopes(
        self,
        rows: Rows,
        pairs: Floats | None = None,
        wants_loss: bool = True,
        n_jobs: int | None = None,
    ) -> Slopes:
        """Return the rows' derivatives, in `pairs` if it is given."""
        out = np.empty((*rows.raw.shape, 2)) if pairs is None else pairs
        cuts = spans(len(rows.y), min(BLOCK_ROWS, BLOCK_VALUES / self.n_trees))
        sizes = np.zeros((len(cuts), self.n_trees, 2, STRIP_BYTES // 8))
        losses = parallel_map(
            lambda b: self._derive(rows, cuts[b], out, sizes[b], wants_loss),
            range(len(cuts)),
            thread_count(n_jobs, ROW_COST * rows.raw.size),
        )
        paired = sizes.reshape(*sizes.shape[:3], -1, 2)
        sums, peaks = paired[:, :, 0].sum(axis=(0, 2)), paired[:, :, 1].max(axis=(0, 2))
        if not np.isfinite(sums).all():
            raise ValueError(
                "The gradients overflow. Lower learning_rate, or rescale y or the weights."
            )
        return Slopes(out, sums, peaks, sum(losses) / rows.weights.sum() if wants_loss else np.nan)

    def searched(self, rows: Rows, leaves: Ints, n_leaves: int) -> Floats:
        """Return each leaf's `search`. Every leaf has a row of some weight."""
        order = leaves.astype(np.min_scalar_type(n_leaves)).argsort(kind="stable")
        parts = np.split(order, np.bincount(leaves, minlength=n_leaves).cumsum()[:-1])
        residuals = rows.y - rows.raw[0]
        return np.array([self.search(residuals[part], rows.weights[part]) for part in parts])


class Quantile(Loss):
    """The pinball loss. Twice that of the median is absolute error."""

    is_searched = True

    def __init__(self, share: float, factor: float = 1.0) -> None:
        self.share, self.formula = share, Residual(np.inf, -share * factor, (1 - share) * factor)

    def start(self, y: Floats, weights: Floats) -> Floats:
        return np.array([quantile(y, weights, self.share)])

    def search(self, residuals: Floats, weights: Floats) -> float:
        return quantile(residuals, weights, self.share)


class Huber(Quantile):
    """Squared error up to δ, and linear beyond. Each round, δ is a quantile of the errors."""

    def __init__(self, inliers: float) -> None:
        self.share, self.inliers, self.formula = 0.5, inliers, Loss.formula

    def adapt(self, rows: Rows) -> None:
        errors = np.abs(rows.y - rows.raw[0])
        # Most errors may be zero, and a δ of zero would leave the others for ever.
        delta = quantile(errors, rows.weights, self.inliers) or np.average(
            errors, weights=rows.weights
        )
        self.formula = Residual(1.0, -float(delta), float(delta))

    def search(self, residuals: Floats, weights: Floats) -> float:
        """One step from the median, as in Friedman (2001)."""
        median, delta = super().search(residuals, weights), self.formula.high
        return median + np.average(np.clip(residuals - median, -delta, delta), weights=weights)


class Positive(Loss):
    """Poisson's loss for the sign 1, and the gamma's for −1. The raw output is ln(mean)."""

    def __init__(self, sign: float) -> None:
        self.formula = LogLink(float(sign))

    def link(self, means: Floats) -> Floats:
        if not (means > 0).all():
            raise ValueError("The loss needs a positive mean of y, and positive first predictions.")
        return np.log(means)

    def inverse(self, raw: Floats) -> Floats:
        return np.exp(raw)

    def start(self, y: Floats, weights: Floats) -> Floats:
        return self.link(np.array([np.average(y, weights=weights)]))

    def _lightest_and_typical(self, y: Floats, weights: Floats) -> tuple[float, float]:
        """Poisson's Hessian is the predicted mean, and the gamma's is y over that."""
        mean = float(np.average(y, weights=weights))
        return (y.min(where=y > 0, initial=mean), mean) if self.formula.sign > 0 else (1.0, 1.0)

    def _first_hessian(self, y: Floats, start: Floats) -> float:
        return np.inf if self.formula.sign > 0 else float(y.min() / np.exp(start[0]))

    def corrected(self, steps: Floats) -> Floats:
        """The best step is a logarithm of Newton's. A leaf of zeros keeps Newton's."""
        signed = self.formula.sign * steps
        is_finite = signed > -1 + 2.0**-30
        return np.where(is_finite, self.formula.sign * np.log1p(signed * is_finite), steps)

    def tamed(self, steps: Floats) -> Floats:
        return np.where(self.formula.sign * steps > 0, self.corrected(steps), steps)


class _Odds(Loss):
    saturates = True

    def _first_hessian(self, y: Floats, start: Floats) -> float:
        """That of a rare class is its probability."""
        probabilities = self.inverse(start[None])[0]
        return float(probabilities[probabilities > 2 * LEAST_SHARE].min())

    def tamed(self, steps: Floats) -> Floats:
        """Newton's step is about 1/p for a leaf of a class of probability p: far too long."""
        excess = np.maximum(0, abs(steps) - TRUSTED_STEP)
        return np.clip(steps, -TRUSTED_STEP, TRUSTED_STEP) + np.sign(steps) * np.log1p(excess)


class TwoClasses(_Odds):
    """The logistic loss, whose raw output is the log-odds, or the exponential, for half of them."""

    def __init__(self, is_exponential: bool = False) -> None:
        self.formula, self._factor = (Exponential(), 2) if is_exponential else (Logistic(), 1)
        self.n_opposed = 0 if is_exponential else 1  # Newton never overshoots on the exponential

    def link(self, means: Floats) -> Floats:
        return special.logit(np.clip(means[..., -1:], LEAST_SHARE, 1 - LEAST_SHARE)) / self._factor

    def inverse(self, raw: Floats) -> Floats:
        return special.expit(raw * [-self._factor, self._factor])


class Multinomial(_Odds):
    """The cross-entropy of the softmax, with a tree for each class."""

    n_opposed = 2  # one class rises as another falls

    def __init__(self, n_classes: int) -> None:
        self.n_trees = n_classes

    def link(self, means: Floats) -> Floats:
        logs = np.log(np.clip(means, LEAST_SHARE, 1))
        return logs - logs.mean(axis=-1, keepdims=True)

    def inverse(self, raw: Floats) -> Floats:
        return special.softmax(raw, axis=1)

    def start(self, y: Floats, weights: Floats) -> Floats:
        return self.link(np.bincount(y.astype(int), weights, self.n_trees) / weights.sum())

    def corrected(self, steps: Floats) -> Floats:
        """All the classes step at once, so each takes less (Friedman, 2001)."""
        return steps * (1 - 1 / self.n_trees)

    def _derive(
        self, rows: Rows, cut: slice, pairs: Floats, sizes: Floats, wants_loss: bool
    ) -> float:
        y, weights = frozen(rows.y[cut]), frozen(rows.weights[cut])
        room = np.ones((self.n_trees + 2, CHUNK))
        return derive_softmax(y, frozen(rows.raw), weights, cut.start, pairs, sizes, room)


class Given(Loss):
    """A user's function of (y, raw) that returns gradients and Hessians. `like` gives the link."""

    def __init__(self, function: Callable[[Floats, Floats], Any], like: Loss) -> None:
        self._function, self._like, self.n_trees = function, like, like.n_trees
        self.saturates = like.saturates

    def link(self, means: Floats) -> Floats:
        return self._like.link(means)

    def inverse(self, raw: Floats) -> Floats:
        return self._like.inverse(raw)

    def tamed(self, steps: Floats) -> Floats:
        return self._like.tamed(steps)

    def _first_hessian(self, y: Floats, start: Floats) -> float:
        hessians = self._call(y, np.tile(start[:, None], len(y)))[..., 1]
        return float(hessians.min(where=hessians > 0, initial=np.inf))

    def _call(self, y: Floats, raw: Floats) -> Floats:
        """Return the pairs, as (trees, rows, 2)."""
        given = raw[0].copy() if len(raw) == 1 else raw.T.copy()
        result = self._function(y.copy(), given)
        shapes = [np.shape(part) for part in result] if isinstance(result, tuple | list) else None
        if shapes != [given.shape] * 2:
            raise ValueError(
                f"loss must return a gradient and a Hessian, each of shape {given.shape}. "
                f"It returned {shapes or type(result).__name__}."
            )
        return np.array(result, float).T.reshape(*raw.shape, 2)

    def start(self, y: Floats, weights: Floats) -> Floats:
        """Find where the gradients add up to zero, by doubling and halving. Else start at 0."""
        if self.n_trees > 1:
            return self._like.start(y, weights)

        def sign(f: float) -> float:
            with np.errstate(all="ignore"):
                return np.sign((weights * self._call(y, np.full((1, len(y)), f))[0, :, 0]).sum())

        first, near = sign(0.0), 0.0
        far = next((f for f in -first * 2.0 ** np.arange(500) if sign(f) != first), 0.0)
        for _ in range(52 if np.isfinite(far) and far else 0):
            middle = (near + far) / 2
            near, far = (middle, far) if sign(middle) == first else (near, middle)
        return np.array([far if np.isfinite(far) else 0.0])

    def slopes(
        self,
        rows: Rows,
        pairs: Floats | None = None,
        wants_loss: bool = True,
        n_jobs: int | None = None,
    ) -> Slopes:
        """The loss is the gradient's integral from raw outputs of zero, by Gauss's rule."""
        found = np.ascontiguousarray(self._call(rows.y, rows.raw))
        if not np.isfinite(found).all():
            raise ValueError("loss returned NaN or infinity in its gradient or Hessian.")
        if found[..., 1].min() < 0 or not found[..., 1].any():
            raise ValueError(
                "loss returned a negative Hessian, or only zeros. Return ones if it has none."
            )
        found *= rows.weights[:, None]
        places, shares = np.polynomial.legendre.leggauss(8)
        terms = (
            share
            * (self._call(rows.y, rows.raw * (1 + at) / 2)[..., 0] * rows.raw * rows.weights).sum()
            for at, share in zip(places, shares / 2, strict=True)
        )
        loss = sum(terms) / rows.weights.sum() if wants_loss else np.nan
        return Slopes(found, abs(found).sum(axis=1), abs(found).max(axis=1), loss)


def require_bounded(total: float) -> None:
    """Raise ValueError if a sum of losses or of their slopes has run away."""
    if not abs(total) < 1e290:
        raise ValueError("Boosting diverges. Lower the learning_rate, or rescale y.")
