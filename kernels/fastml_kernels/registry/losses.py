"""The pointwise losses and the softmax cross-entropy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml_kernels.losses import pointwise, softmax
from fastml_kernels.reference import losses as reference
from fastml_kernels.registry.entry import Entry


def _pointwise(name: str, loss: Any, formula: Callable[..., Any], targets: list[float]) -> Entry:
    def sample(rng: np.random.Generator, n_samples: int, dtype: Any) -> tuple[Any, ...]:
        outputs = rng.uniform(-4, 4, n_samples).astype(dtype).astype(float)
        return rng.choice(targets, n_samples), outputs

    driver = partial(pointwise.loss_terms, loss)
    return Entry(f"losses.{name}", sample, driver, formula, is_variant=name != "logistic")


def _scores(rng: np.random.Generator, n_samples: int, dtype: Any) -> tuple[Any, ...]:
    scores = rng.normal(0, 3, (5, n_samples)).astype(dtype)
    return scores, rng.integers(5, size=n_samples), rng.random(n_samples)


REALS, COUNTS, SIGNS = [-2.5, 0.0, 0.3, 3.0], [0.0, 1.0, 7.0], [-1.0, 1.0]
ENTRIES = [
    _pointwise("logistic", pointwise.LogisticLoss(), reference.logistic, [0.0, 0.25, 1.0]),
    _pointwise("squared", pointwise.SquaredLoss(2.0), partial(reference.squared, scale=2), REALS),
    _pointwise("huber", pointwise.HuberLoss(1.5), partial(reference.huber, delta=1.5), REALS),
    _pointwise(
        "pinball",
        pointwise.PinballLoss(0.2, 3.0),
        partial(reference.pinball, quantile=0.2, scale=3),
        REALS,
    ),
    _pointwise("poisson", pointwise.PoissonLoss(), reference.poisson, COUNTS),
    _pointwise("gamma", pointwise.GammaLoss(), reference.gamma, COUNTS[1:]),
    _pointwise(
        "tweedie", pointwise.TweedieLoss(1.3), partial(reference.tweedie, power=1.3), COUNTS
    ),
    _pointwise("exponential", pointwise.ExponentialLoss(), reference.exponential, SIGNS),
    _pointwise(
        "hinge",
        pointwise.SmoothHingeLoss(0.5, 2.0),
        partial(reference.smooth_hinge, width=0.5, max_gradient=2),
        SIGNS,
    ),
    Entry(
        "losses.softmax", _scores, softmax.softmax_cross_entropy, reference.softmax_cross_entropy
    ),
]
