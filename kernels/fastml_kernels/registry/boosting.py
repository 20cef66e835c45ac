"""Entries for the stages of boosting."""

from typing import Any

import numpy as np

from fastml_kernels.boosting import losses, rounding, splitter
from fastml_kernels.boosting.distributed import ROOT_REQUEST, Follower, Leader
from fastml_kernels.boosting.grower import HistogramGrower
from fastml_kernels.boosting.grower_steps import MOST_ROWS
from fastml_kernels.boosting.histograms import FEWEST_PACKED, LEVELS
from fastml_kernels.boosting.losses import HessianScales, Loss, Rows
from fastml_kernels.boosting.splitter import LEAF, Rules
from fastml_kernels.data.bin_edges import find_unsampled, sampled_values
from fastml_kernels.data.binning import BYTE, binned, learn_bins
from fastml_kernels.reference import boosting as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.tree import predictor_blocks
from fastml_kernels.tree.predictor import Predictor

N_COLUMNS, N_LEAVES, LEAST_ROWS, L2 = 7, 6, 3, 0.5
COUNT_BITS = 14
SCALES = HessianScales(1e-3, 1.0, 1.0)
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


def _with_sample(random: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    X = _with_gaps(random, size, dtype).round()
    return X, X[:20]


def _unsampled(X: Floats, sample: Floats) -> tuple[Floats, Ints]:
    distinct = {j: np.unique(x[~np.isnan(x)]) for j, x in enumerate(sample.T)}
    row_numbers = np.arange(1.0, len(X) + 1)  # they come back as the values' weights
    found, has_missing = find_unsampled(sampled_values(distinct), X, row_numbers)
    values = np.zeros_like(X)
    values[found.weights.astype(int) - 1, found.columns] = found.values
    return values, has_missing


def _with_many_categories(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Each category has the same few rows. There are too few rows for packing."""
    n_categories = BYTE + size % 1000
    codes = random.permutation(LEAST_ROWS * n_categories) % n_categories
    y = random.normal(size=n_categories)[codes] + random.normal(size=len(codes))
    return codes, y - y.mean()


def _rules(n_columns: int, n_leaves: int, l2: float) -> Rules:
    groups, signs = frozen(np.empty((0, n_columns), int)), frozen(np.zeros(n_columns, int))
    return Rules(n_leaves, MOST_ROWS, LEAST_ROWS, 1.0, MOST_ROWS, groups, signs, l2)


def _category_stump(codes: Ints, y: Floats) -> tuple[Floats, Floats]:
    """Return the steps that growing added, and those that its tree predicts."""
    X, every, loss = codes[:, None].astype(float), np.arange(len(y)), LOSSES["squared"]
    rows = Rows(y, np.ones(len(y)), np.zeros((1, len(y))))
    bins = learn_bins(X, every, rows.weights, {0: codes.max() + 1}, 255, None, LEAST_ROWS)
    grower = HistogramGrower(bins, binned(bins, X, every), _rules(1, 2, 0.0), SCALES, None)
    tree = grower.boost(loss, rows, loss.slopes(rows), 0, 1.0, 0)
    return rows.raw[0], Predictor([tree]).sums(X)[:, 0]


def _reference_stump(codes: Ints, y: Floats) -> tuple[Floats, Floats]:
    limits = splitter.WIDE_SMOOTHING_ROWS, splitter.MAX_WIDE_SUBSET
    return (reference.category_stump(codes, -y, np.ones(len(y)), *limits),) * 2


def _with_stumps(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any]:
    stumps = np.zeros((size, 3), LEAF)
    stumps["h"] = (random.integers(20, 500, stumps.shape) << COUNT_BITS) + 20
    stumps["left"][:, 0], stumps["gain"][:, 0] = 1, random.uniform(0, 50, size)
    return (stumps,)


def _are_too_coarse(stumps: Any) -> Ints:
    return np.array([rounding.is_too_coarse(nodes, COUNT_BITS, 2, 1, 1, False) for nodes in stumps])


def _reference_too_coarse(stumps: Any) -> Ints:
    limits = rounding.MIN_SQUARED_LEVELS, rounding.MIN_HESSIAN_LEVELS
    return np.array([reference.is_too_coarse(nodes, COUNT_BITS, *limits) for nodes in stumps])


def _led(bins: Any, data: Any, rules: Rules, rows: Rows) -> Floats:
    """Return the steps of a tree that is grown by requests."""
    loss, follower = LOSSES["squared"], Follower(bins, data)
    leader, slopes = Leader(bins, rules, SCALES, len(data)), loss.slopes(rows)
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
    rules = _rules(N_COLUMNS, N_LEAVES, L2)
    led = _led(bins, data := binned(bins, X, every), rules, rows)
    grower = HistogramGrower(bins, data, rules, SCALES, None, most_values=2**12)
    tree = grower.boost(loss, rows, loss.slopes(rows), 0, 1.0, 0)
    return (
        led,
        rows.raw[0],
        Predictor([tree] * predictor_blocks.FEWEST_TREES).sums(X)[:, 0]
        / predictor_blocks.FEWEST_TREES,
    )


def _with_whole_gradients(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """There are rows enough for quantised gradients, and these lose nothing to the rounding."""
    X = _with_gaps(random, FEWEST_PACKED + size, dtype).round().clip(-2, 2)
    y = np.nan_to_num(X[:, 0] * X[:, 1] + X[:, 2]) + random.normal(size=len(X))
    return X, (y * (LEVELS / abs(y).max())).round()


def _quantised_steps(X: Floats, y: Floats) -> tuple[Floats, bool]:
    """Return a tree's steps, and whether it was grown on quantised gradients to the end."""
    every, rows = np.arange(len(X)), Rows(y, np.ones(len(y)), np.zeros((1, len(y))))
    bins, loss = learn_bins(X, every, rows.weights, {}, 255), LOSSES["squared"]
    rules, slopes = _rules(N_COLUMNS, N_LEAVES, 0.0), loss.slopes(rows)
    grower = HistogramGrower(bins, binned(bins, X, every), rules, SCALES, None, most_values=2**12)
    grower.boost(loss, rows, slopes, 0, 1.0, 0)
    return rows.raw[0], grower.prepared(slopes, 0)[1].is_packed


def _reference_quantised(X: Floats, y: Floats) -> tuple[Floats, bool]:
    return reference.leafwise(X, -y, np.ones(len(y)), N_LEAVES, LEAST_ROWS, 0.0), True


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
    Entry("unsampled", _with_sample, _unsampled, reference.unsampled),
    Entry("rounding", _with_stumps, _are_too_coarse, _reference_too_coarse),
    Entry("wide_categories", _with_many_categories, _category_stump, _reference_stump),
    Entry("leafwise.quantised", _with_whole_gradients, _quantised_steps, _reference_quantised),
    Entry(
        "leafwise",
        _with_targets,
        _steps,
        lambda X, y, w: (reference.leafwise(X, -w * y, w, N_LEAVES, LEAST_ROWS, L2),) * 3,
    ),
]
