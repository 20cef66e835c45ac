"""Entries for the stages of boosting."""

from typing import Any

import numpy as np

from fastml_kernels.boosting import losses
from fastml_kernels.boosting.binning import binned, learn_bins
from fastml_kernels.boosting.leafwise import HistogramGrower
from fastml_kernels.boosting.losses import Loss, Rows
from fastml_kernels.boosting.remote import ROOT_REQUEST, Follower, Leader
from fastml_kernels.boosting.splits import Rules
from fastml_kernels.boosting.steps import MOST_ROWS
from fastml_kernels.reference import boosting as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, frozen
from fastml_kernels.tree import sweep
from fastml_kernels.tree.predictor import Predictor

N_COLUMNS, N_LEAVES, LEAST_ROWS, L2 = 7, 6, 3, 0.5
LOSSES = {
    "squared": Loss(),
    "logistic": losses.TwoClasses(),
    "exponential": losses.TwoClasses(is_exponential=True),
    "poisson": losses.Positive(1),
    "multinomial": losses.Multinomial(3),
}


def _loss_entry(name: str, loss: Loss) -> Entry:
    def sample(random: np.random.Generator, size: int, dtype: Any) -> Rows:
        y = random.integers(max(2, loss.n_trees), size=size)
        raw = random.normal(size=(loss.n_trees, size))
        return Rows(y.astype(float), random.uniform(0.5, 2, size), raw)

    return Entry(
        f"loss.{name}",
        sample,
        lambda *rows: loss.slopes(Rows(*rows))[::3],
        lambda *rows: reference.derivatives(name, *rows),
    )


def _with_gaps(random: np.random.Generator, size: int, dtype: Any) -> Floats:
    X = blobs(random, size, N_COLUMNS, dtype)
    X[random.random(X.shape) < 0.1] = np.nan
    return X


def _with_bins(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = _with_gaps(random, size, dtype)
    return X, learn_bins(X, np.arange(size), np.ones(size), {}, 255)


def _with_targets(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
    """There are few distinct values, so binning loses nothing."""
    X = (4 * _with_gaps(random, size, dtype)).round()
    return (
        X,
        np.nan_to_num(X[:, 0] * X[:, 1]) / 16 + random.normal(size=size),
        random.uniform(0.5, 2, size),
    )


def _led(bins: Any, data: Any, rules: Rules, rows: Rows) -> Floats:
    """Return the steps of a tree that is grown by requests."""
    loss, follower = LOSSES["squared"], Follower(bins, data)
    leader, slopes = Leader(bins, rules, 1.0, len(data)), loss.slopes(rows)
    rules, source = leader.prepared(slopes, 0)
    follower.begin(slopes.pairs[0], (source.count_bits, *source[-3:]))
    nodes, numbers, n = leader.lead(
        rules, source, 0, follower.serve([ROOT_REQUEST]), follower.serve
    )
    leaves, sums = follower.leaves(np.isin(np.arange(n), numbers[nodes["left"] == 0]))
    return leader.newton_steps(loss, sums)[leaves]


def _steps(X: Floats, y: Floats, weights: Floats) -> tuple[Floats, ...]:
    """Return the steps of a leader, those that growing added, and those that its tree predicts."""
    every, rows = np.arange(len(X)), Rows(y, weights, np.zeros((1, len(y))))
    bins, loss = learn_bins(X, every, weights, {}, 255), LOSSES["squared"]
    groups, signs = frozen(np.empty((0, N_COLUMNS), int)), frozen(np.zeros(N_COLUMNS, int))
    rules = Rules(N_LEAVES, MOST_ROWS, LEAST_ROWS, 1.0, MOST_ROWS, groups, signs, L2)
    led = _led(bins, data := binned(bins, X, every), rules, rows)
    grower = HistogramGrower(bins, data, rules, 1.0, None, most_values=2**12)
    tree = grower.boost(loss, rows, loss.slopes(rows), 0, 1.0, 0)
    return (
        led,
        rows.raw[0],
        Predictor([tree] * sweep.FEWEST_TREES).sums(X)[:, 0] / sweep.FEWEST_TREES,
    )


ENTRIES = [
    *(_loss_entry(name, loss) for name, loss in LOSSES.items()),
    Entry(
        "binning",
        _with_bins,
        lambda X, bins: (
            binned(bins, X, np.arange(len(X)))[:, bins.bytes] // bins.units % bins.sizes
        ),
        lambda X, bins: reference.bins(X, bins.edges),
    ),
    Entry(
        "leafwise",
        _with_targets,
        _steps,
        lambda X, y, w: (reference.leafwise(X, -w * y, w, N_LEAVES, LEAST_ROWS, L2),) * 3,
    ),
]
