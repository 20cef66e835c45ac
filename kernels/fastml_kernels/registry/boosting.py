"""Entries for the stages of boosting."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.boosting import categories, losses, quantisation
from fastml_kernels.boosting.adaboost import CallableLearner, WeakLearner, adaboost
from fastml_kernels.boosting.columns import columns_of, feature_span, sums_span
from fastml_kernels.boosting.distributed_tree import HistogramServer, grow_by_requests
from fastml_kernels.boosting.feature_sampling import TREE_STREAM
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.histogram_grower import HistogramGrower
from fastml_kernels.boosting.histograms import BYTES_PER_PASS, TreeGradients
from fastml_kernels.boosting.leaf_values import write_newton_steps
from fastml_kernels.boosting.leafwise_builder import LeafwiseBuilder
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import (
    NO_LIMIT,
    NODE_DTYPE,
    RIGHT,
    SplitRules,
    unpack_count,
    unpack_hessians,
)
from fastml_kernels.boosting.partition import RowSample, add_leaf_values
from fastml_kernels.boosting.quantisation import MIN_QUANTISED_SAMPLES, N_LEVELS
from fastml_kernels.boosting.requests import TreeInput
from fastml_kernels.boosting.stumps import StumpLearner
from fastml_kernels.boosting.validation import ValidationSet
from fastml_kernels.data.binning import BYTE_VALUES, Bins, bin_rows, learn_bins
from fastml_kernels.data.sparse_binning import bin_sparse_rows
from fastml_kernels.losses.pointwise import HuberLoss, PinballLoss
from fastml_kernels.reference import boosting as reference
from fastml_kernels.reference.losses import huber, pinball
from fastml_kernels.reference.tree import find_leaf
from fastml_kernels.registry.entry import Entry, blobs, labels_of
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.parallel import team_of
from fastml_kernels.tree import predictor_blocks
from fastml_kernels.tree.packing import pack_category, pack_split, split_feature
from fastml_kernels.tree.predictor import Predictor
from fastml_kernels.tree.structure import LEAF, Tree

N_FEATURES = 7
MAX_LEAF_NODES = 6
MIN_SAMPLES_LEAF = 3
L2 = 0.5
COUNT_BITS = 14
SUBSAMPLE, TREE_FEATURE_FRACTION, SEED = 0.6, 0.7, 5
N_CLASSES, N_ROUNDS = 3, 4
SCALES = HessianScales(min_leaf=1e-3, min_row=1.0, typical_row=1.0)
SQUARED_ERROR = losses.SquaredErrorRegression()
LOSSES = {
    "squared": SQUARED_ERROR,
    "logistic": losses.BinaryClassification(),
    "exponential": losses.ExponentialClassification(),
    "poisson": losses.PoissonRegression(),
    "gamma": losses.GammaRegression(),
    "tweedie": losses.TweedieRegression(1.3),
    "multinomial": losses.MulticlassClassification(3),
}


def _loss_entry(name: str, loss: BoostingLoss) -> Entry:
    def sample(rng: np.random.Generator, size: int, dtype: Any) -> Samples:
        y = rng.integers(max(2, loss.n_outputs), size=size)
        raw = rng.normal(size=(loss.n_outputs, size))
        return Samples(y.astype(float), rng.uniform(0.5, 2, size), raw)

    def gradients_and_loss(y: Floats, sample_weight: Floats, raw: Floats) -> tuple[Floats, float]:
        gradients = loss.gradients(Samples(y, sample_weight, raw), with_loss=True)
        return gradients.pairs, gradients.mean_loss

    return Entry(
        f"loss.{name}",
        sample,
        gradients_and_loss,
        partial(reference.gradients_and_loss, name),
        is_variant=name in ("gamma", "tweedie"),
    )


def _robust_loss_entry(name: str, pointwise: Any, formula: Callable[..., Any]) -> Entry:
    """Cauchy's formula does not hold for a loss with a corner, so the reference has its terms."""
    loss = BoostingLoss()
    loss.pointwise = pointwise

    def by_formula(y: Floats, sample_weight: Floats, raw: Floats) -> tuple[Floats, float]:
        values, gradients, hessians = formula(y, raw[0])
        pairs = np.column_stack([gradients, hessians]) * sample_weight[:, None]
        return pairs[None], np.average(values, weights=sample_weight)

    return _loss_entry(name, loss)._replace(reference=by_formula, is_variant=True)


def _rows_with_missing_values(rng: np.random.Generator, size: int, dtype: Any) -> Floats:
    X = blobs(rng, size, N_FEATURES, dtype)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X


def _learn_bins(X: Floats, n_categories: dict[int, int] | None = None) -> Bins:
    rows = np.arange(len(X))
    return learn_bins(X, rows, np.ones(len(X)), n_categories or {}, 255, min_samples_per_bin=1)


def _bin_all(bins: Bins, X: Floats) -> Ints:
    return bin_rows(bins, X, np.arange(len(X)))


def _histogram_sample(
    rng: np.random.Generator, size: int, dtype: Any, *, is_quantised: bool
) -> tuple[Any, ...]:
    """Return rows of bins, with whole gradients and hessians that no fixed point rounds.

    Two features share a byte, and the last is wide. The others fill one pass or two. A quantised
    histogram gets enough rows to be flushed on the way.
    """
    n_samples = size + (MIN_QUANTISED_SAMPLES + BYTE_VALUES if is_quantised else BYTE_VALUES)
    n_bins = [2, 3, *[90] * (size % (BYTES_PER_PASS + 3)), BYTE_VALUES + 1]
    X = np.column_stack([rng.permutation(n_samples) % n for n in n_bins])
    gradients = rng.integers(-N_LEVELS, N_LEVELS + 1, n_samples)
    hessians = rng.integers(N_LEVELS + 1, size=n_samples)
    return X, gradients.astype(float), hessians.astype(float)


def _child_histogram(
    X: Ints, gradients: Floats, hessians: Floats, *, is_quantised: bool
) -> tuple[Floats, Floats, Ints]:
    """Split the root on each feature but the last in turn, and return the last right child's sums.

    That child has the rows whose bin is not 0.
    """
    n_samples, n_features = X.shape
    values = X.astype(float)
    bins = _learn_bins(values, {n_features - 1: BYTE_VALUES + 1})
    columns = columns_of(bins)
    drawn = np.arange(len(columns.n_values))
    server = HistogramServer(bins, _bin_all(bins, values))
    count_bits = n_samples.bit_length()
    unit_scales = TreeGradients(np.empty(0), np.empty(0, int), is_quantised, 1.0, 1.0, count_bits)
    tree_input = TreeInput(unit_scales, RowSample(1.0, 0, 0, n_samples), drawn)
    server.start_tree(tree_input, np.column_stack([gradients, hessians]), first_row=0)
    histogram = server.split_nodes(
        [np.array([0, 1, RIGHT, j, 1, 0]) for j in range(n_features - 1)]
    )

    sums = np.zeros((n_features, BYTE_VALUES + 2, 2), int)
    for column in range(len(drawn)):
        pairs = histogram[-1][sums_span(columns, drawn, column)].reshape(-1, 2)
        for j in columns.features[feature_span(columns, column)]:
            digits = np.arange(len(pairs)) // bins.multipliers[j] % bins.radices[j]
            np.add.at(sums[j], digits, pairs)
    sums = sums[:, :-1]  # no value is missing
    sums[-1] = sums[-1, bins.category_bins]  # categories get their bins by frequency
    count = unpack_count(sums[..., 1], count_bits)
    sum_hessians = unpack_hessians(sums[..., 1], count_bits) - count  # each was rounded up by 1
    return sums[..., 0], sum_hessians, count


def _reference_child_histogram(X: Ints, gradients: Floats, hessians: Floats) -> tuple[Any, ...]:
    rows = X[:, -2] > 0
    return reference.build_histogram(X[rows], gradients[rows], hessians[rows], BYTE_VALUES + 1)


def _histogram_entry(name: str, is_quantised: bool) -> Entry:
    sample = partial(_histogram_sample, is_quantised=is_quantised)
    driver = partial(_child_histogram, is_quantised=is_quantised)
    return Entry(name, sample, driver, _reference_child_histogram)


def _split_rules(n_features: int, max_leaf_nodes: int, l2: float) -> SplitRules:
    return SplitRules(
        max_leaf_nodes=max_leaf_nodes,
        max_depth=NO_LIMIT,
        min_samples_leaf=MIN_SAMPLES_LEAF,
        feature_fraction=1.0,
        max_interacting=NO_LIMIT,
        interaction_groups=frozen(np.empty((0, n_features), int)),
        monotonic_cst=frozen(np.zeros(n_features, int)),
        l2_regularization=l2,
    )


def _at_zero(y: Floats, sample_weight: Floats) -> Samples:
    """Return samples whose raw predictions are 0, so that the gradients are −sample_weight · y."""
    return Samples(y, sample_weight, np.zeros((1, len(y))))


def _grow_tree(bins: Bins, X: Floats, samples: Samples, rules: SplitRules) -> Tree:
    """Grow one tree on the squared error, which adds its leaf values to the raw predictions."""
    grower = HistogramGrower(bins, _bin_all(bins, X), samples, SQUARED_ERROR, rules, SCALES)
    grower.begin_round(0)
    return grower.grow_trees(learning_rate=1.0, seeds=[SEED])[0]


def _split_search_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows whose values are their own bins, with targets and weights.

    There are enough features and bins for the search to be divided among threads.
    """
    n_bins = min(size, 255)
    X = np.column_stack([rng.permutation(size) % n_bins for _ in range(17)])
    y = X[:, rng.integers(17)] / n_bins + rng.normal(size=size)
    return X, y, rng.uniform(0.5, 2, size)


def _best_split(X: Ints, y: Floats, sample_weight: Floats) -> tuple[Any, ...]:
    values = X.astype(float)
    rules = _split_rules(X.shape[1], 2, L2)
    tree = _grow_tree(_learn_bins(values), values, _at_zero(y, sample_weight), rules)
    if not len(tree.thresholds):
        return 0.0, -1, 0
    return (
        tree.impurities[0] * len(X),
        split_feature(tree.packed_splits[0]),
        int(tree.thresholds[0]),
    )


def _reference_best_split(X: Ints, y: Floats, sample_weight: Floats) -> tuple[Any, ...]:
    histogram = reference.build_histogram(X, -sample_weight * y, sample_weight, X.max() + 1)
    return reference.find_best_split(*histogram, MIN_SAMPLES_LEAF, L2)


def _categories_sample(
    rng: np.random.Generator, size: int, dtype: Any, *, is_wide: bool
) -> tuple[Ints, Floats]:
    """Return categories that all have the same few rows, too few in all for quantisation."""
    n_categories = BYTE_VALUES + size % 1000 if is_wide else 2 + size % 200
    codes = rng.permutation(MIN_SAMPLES_LEAF * n_categories) % n_categories
    y = rng.normal(size=n_categories)[codes] + rng.normal(size=len(codes))
    return codes, y - y.mean()


def _categorical_stump(codes: Ints, y: Floats) -> tuple[Floats, Floats]:
    """Return the leaf values that growing added, and those that its tree predicts."""
    X = codes[:, None].astype(float)
    samples = _at_zero(y, np.ones(len(y)))
    tree = _grow_tree(_learn_bins(X, {0: codes.max() + 1}), X, samples, _split_rules(1, 2, 0.0))
    return samples.raw[0], Predictor([tree]).sums(X)[:, 0]


def _categories_entry(name: str, is_wide: bool, smoothing: float, max_subset: int) -> Entry:
    def reference_stump(codes: Ints, y: Floats) -> tuple[Floats, Floats]:
        values = reference.categorical_stump(codes, -y, np.ones(len(y)), smoothing, max_subset)
        return values, values

    sample = partial(_categories_sample, is_wide=is_wide)
    return Entry(name, sample, _categorical_stump, reference_stump)


def _stumps_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any]:
    stumps = np.zeros((size, 3), NODE_DTYPE)
    stumps["hessians_and_count"] = (rng.integers(20, 500, stumps.shape) << COUNT_BITS) + 20
    stumps["left_child"][:, 0] = 1
    stumps["gain"][:, 0] = rng.uniform(0, 50, size)
    return (stumps,)


def _are_too_coarse(stumps: Any) -> Ints:
    rules = _split_rules(1, 2, 0.0)
    fixed_point = np.zeros(1, quantisation.FIXED_POINT_DTYPE)
    fixed_point["is_quantised"] = True
    is_too_coarse = quantisation.is_too_coarse
    return np.array(
        [is_too_coarse(rules, nodes, COUNT_BITS, fixed_point, False) for nodes in stumps]
    )


def _reference_are_too_coarse(stumps: Any) -> Ints:
    limits = quantisation.MIN_SQUARED_LEVELS, quantisation.MIN_HESSIAN_LEVELS
    return np.array([reference.is_too_coarse(nodes, COUNT_BITS, *limits) for nodes in stumps])


def _leafwise_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
    """Return rows with few distinct values, so that binning loses nothing."""
    X = (4 * _rows_with_missing_values(rng, size, dtype)).round()
    y = np.nan_to_num(X[:, 0] * X[:, 1]) / 16 + rng.normal(size=size)
    return X, y, rng.uniform(0.5, 2, size)


def _values_by_requests(
    bins: Bins, X: Floats, samples: Samples, rules: SplitRules
) -> tuple[Floats, Floats]:
    """Grow a tree as on several machines, and return each row's leaf value: added and predicted."""
    server = HistogramServer(bins, _bin_all(bins, X))
    builder = LeafwiseBuilder(bins, rules, SCALES, len(X))
    gradients = SQUARED_ERROR.gradients(samples)
    builder.start(gradients, output=0, may_quantise=False, seed=SEED)
    root_histogram = server.start_tree(builder.tree_input(), gradients.pairs[0], first_row=0)
    server_nodes, n_server_nodes = grow_by_requests(builder, root_histogram, server.split_nodes)
    leaves = server_nodes[builder.nodes["left_child"] == 0]
    leaf_of_row, sums = server.finish_leaves(leaves, n_server_nodes)
    steps = np.empty(n_server_nodes)
    write_newton_steps(builder.rules, sums.reshape(1, -1), steps)
    builder.values[:] = steps[server_nodes]
    added = np.zeros(len(X))
    add_leaf_values(team_of(1), leaf_of_row, steps, added)
    return added, Predictor([builder.finish()]).sums(X)[:, 0]


def _grow_both_ways(
    X: Floats, y: Floats, sample_weight: Floats, rules: SplitRules
) -> tuple[Floats, ...]:
    """Return each row's leaf value: added and predicted, by requests and then on threads."""
    samples = _at_zero(y, sample_weight)
    bins = _learn_bins(X)
    by_requests = _values_by_requests(bins, X, samples, rules)
    tree = _grow_tree(bins, X, samples, rules)
    n_copies = predictor_blocks.MIN_TREES  # enough for the predictor of many small trees
    predicted = Predictor([tree] * n_copies).sums(X)[:, 0] / n_copies
    return *by_requests, samples.raw[0], predicted


def _leafwise_entry(
    name: str, l1: float = 0.0, min_split_gain: float = 0.0, min_child_weight: float = 0.0
) -> Entry:
    rules = _split_rules(N_FEATURES, MAX_LEAF_NODES, L2)._replace(
        l1_regularization=l1, min_split_gain=min_split_gain, min_child_weight=min_child_weight
    )

    def reference_values(X: Floats, y: Floats, sample_weight: Floats) -> tuple[Floats, ...]:
        limits = (MAX_LEAF_NODES, MIN_SAMPLES_LEAF, L2, l1, min_split_gain, min_child_weight)
        values = reference.leafwise_tree(X, -sample_weight * y, sample_weight, *limits)
        return (values,) * 4

    return Entry(name, _leafwise_sample, partial(_grow_both_ways, rules=rules), reference_values)


def _sparse_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, ...]:
    """Return rows whose features range from full to nearly empty."""
    X, y, sample_weight = _leafwise_sample(rng, size, dtype)
    X[rng.random(X.shape) > np.geomspace(1, 0.01, N_FEATURES)] = 0
    return X, y + (X[:, -3:] > 0).sum(axis=1), sample_weight


def _sparse_values(X: Floats, y: Floats, sample_weight: Floats) -> Floats:
    """Return each row's leaf value. With many more columns, all empty, rows are lists of bins."""
    matrix = sparse.csr_array(X)
    matrix.resize(len(X), 50 * N_FEATURES)
    bins, binned = bin_sparse_rows(
        matrix, np.arange(len(X)), np.ones(len(X)), 255, MIN_SAMPLES_LEAF
    )
    samples = _at_zero(y, sample_weight)
    rules = _split_rules(matrix.shape[1], MAX_LEAF_NODES, L2)
    grower = HistogramGrower(bins, binned, samples, SQUARED_ERROR, rules, SCALES)
    grower.begin_round(0)
    grower.grow_trees(learning_rate=1.0, seeds=[SEED])
    return samples.raw[0]


def _reference_sparse_values(X: Floats, y: Floats, sample_weight: Floats) -> Floats:
    limits = (MAX_LEAF_NODES, MIN_SAMPLES_LEAF, L2)
    return reference.leafwise_tree(X, -sample_weight * y, sample_weight, *limits)


def _sampled_values(X: Floats, y: Floats, sample_weight: Floats) -> tuple[Floats, Any]:
    """Return the drawn rows' leaf values, and whether each row's is what the tree predicts.

    The reference cannot say where the others go: several splits may part the drawn rows alike.
    """
    rules = _split_rules(N_FEATURES, MAX_LEAF_NODES, L2)._replace(
        subsample=SUBSAMPLE, tree_feature_fraction=TREE_FEATURE_FRACTION
    )
    *by_requests, on_threads, predicted = _grow_both_ways(X, y, sample_weight, rules)
    are_alike = np.isclose([*by_requests, on_threads], predicted).all(axis=0)
    return on_threads[reference.drawn_rows(len(X), SUBSAMPLE, SEED)], are_alike


def _reference_sampled_values(X: Floats, y: Floats, sample_weight: Floats) -> tuple[Floats, ...]:
    rows = reference.drawn_rows(len(X), SUBSAMPLE, SEED)
    features = reference.drawn_features(N_FEATURES, TREE_FEATURE_FRACTION, SEED, TREE_STREAM)
    gradients, hessians = (-sample_weight * y)[rows], sample_weight[rows]
    values = reference.leafwise_tree(
        X[rows][:, features], gradients, hessians, MAX_LEAF_NODES, MIN_SAMPLES_LEAF, L2
    )
    return values, np.ones(len(X), bool)


def _quantised_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Floats, Floats]:
    """Return enough rows for quantised gradients, and whole targets that they do not round."""
    X = _rows_with_missing_values(rng, MIN_QUANTISED_SAMPLES + size, dtype).round().clip(-2, 2)
    y = np.nan_to_num(X[:, 0] * X[:, 1] + X[:, 2]) + rng.normal(size=len(X))
    return X, (y * (N_LEVELS / abs(y).max())).round()


def _quantised_values(X: Floats, y: Floats) -> tuple[Floats, bool]:
    """Return each row's leaf value, and whether the tree kept its quantised gradients."""
    samples = _at_zero(y, np.ones(len(y)))
    rules = _split_rules(N_FEATURES, MAX_LEAF_NODES, 0.0)
    bins = _learn_bins(X)
    grower = HistogramGrower(bins, _bin_all(bins, X), samples, SQUARED_ERROR, rules, SCALES)
    builder = LeafwiseBuilder(bins, rules, SCALES, len(X))
    gradients = SQUARED_ERROR.gradients(samples)
    grower.begin_round(0)
    grower.grow_trees(learning_rate=1.0, seeds=[SEED])
    builder.start(gradients, 0, bool(grower.may_quantise[0]), SEED)
    return samples.raw[0], builder.tree_input().gradients.is_quantised


def _reference_quantised_values(X: Floats, y: Floats) -> tuple[Floats, bool]:
    hessians = np.ones(len(y))
    return reference.leafwise_tree(X, -y, hessians, MAX_LEAF_NODES, MIN_SAMPLES_LEAF, 0.0), True


def _validation_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows, a tree with each kind of split, and the pairs (split, category) that it lists.

    Feature 0 has categories, some unseen. Feature 1 has values that equal its thresholds.
    """
    X = rng.normal(size=(size, 3)).astype(dtype)
    X[:, :2] = rng.integers(-1, 7, size=(size, 2))
    X[rng.random(X.shape) < 0.1] = np.nan
    nodes = [(1, 1), (0, 0), None, (2, 0), None, None, (0, 1), (1, 0), None, None, None]
    listed = [(1, 0), (1, 4), (3, 2), (3, 4), (3, 5)]
    tree = Tree(
        packed_splits=np.array([pack_split(*node) if node else LEAF for node in nodes], np.int32),
        impurities=np.zeros(11),
        thresholds=np.array([2, np.nan, 0.1, np.nan, 4]),
        categories=np.array([pack_category(*pair) for pair in listed]),
        sizes=np.ones(6, np.int32),
        weights=np.ones(6),
        values=rng.normal(size=(6, 1)),
        inner_values=np.empty((0, 1)),
    )
    return X, tree, set(listed)


def _add_to_validation_rows(X: Floats, tree: Tree, listed: Any) -> Floats:
    ones = np.ones(len(X))
    samples = Samples(y=ones, sample_weight=ones, raw=np.ones((1, len(X))))
    ValidationSet(X, samples).add_tree(0, tree, learning_rate=0.5)
    return samples.raw[0]


def _reference_add_to_validation_rows(X: Floats, tree: Tree, listed: Any) -> Floats:
    leaves = [find_leaf(tree.packed_splits, tree.thresholds, listed, x) for x in X]
    return 1 + 0.5 * tree.values[leaves, 0]


def _adaboost_sample(rng: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """Return rows with some repeated values. The larger size has several blocks of rows."""
    X = blobs(rng, 3 * size, N_FEATURES, dtype)
    X[:, ::2] = (8 * X[:, ::2]).round().clip(min=-4)
    sample_weight = rng.uniform(0.5, 2, len(X))
    return X, labels_of(rng, X, N_CLASSES), sample_weight / sample_weight.sum()


def _python_stumps(X: Floats, y: Ints, n_classes: int) -> WeakLearner:
    """Return the learner of members that Python fits, which here are the reference's stumps."""

    def fit_member(seed: int, sample_weight: Floats) -> tuple[None, Ints]:
        return None, reference.gini_stump_predictions(X, y, sample_weight) != y

    return CallableLearner(fit_member, range(N_ROUNDS))


def _adaboost_entry(
    name: str, learner_of: Callable[..., WeakLearner], is_variant: bool = False
) -> Entry:
    def driver(X: Floats, y: Ints, sample_weight: Floats) -> tuple[Floats, Floats]:
        result = adaboost(
            learner_of(X, y, N_CLASSES),
            sample_weight,
            N_ROUNDS,
            N_CLASSES,
            learning_rate=1.0,
            store_sample_weights=True,
        )
        return result.errors, result.sample_weights[-1]

    plain = partial(reference.adaboost, n_classes=N_CLASSES, n_rounds=N_ROUNDS)
    return Entry(name, _adaboost_sample, driver, plain, is_variant=is_variant)


ENTRIES = [
    _adaboost_entry("adaboost", StumpLearner),
    _adaboost_entry("adaboost.any_members", _python_stumps, is_variant=True),
    *(_loss_entry(name, loss) for name, loss in LOSSES.items()),
    _robust_loss_entry("huber", HuberLoss(1.5), partial(huber, delta=1.5)),
    _robust_loss_entry("pinball", PinballLoss(0.2, 3.0), partial(pinball, quantile=0.2, scale=3)),
    _histogram_entry("histogram", is_quantised=False),
    _histogram_entry("histogram.quantised", is_quantised=True),
    Entry("rounding", _stumps_sample, _are_too_coarse, _reference_are_too_coarse),
    Entry("histogram.split_search", _split_search_sample, _best_split, _reference_best_split, 1e-9),
    _categories_entry(
        "narrow_categories",
        is_wide=False,
        smoothing=categories.SMOOTHING_SAMPLES,
        max_subset=BYTE_VALUES,
    ),
    _categories_entry(
        "wide_categories",
        is_wide=True,
        smoothing=categories.WIDE_SMOOTHING_SAMPLES,
        max_subset=categories.MAX_WIDE_SUBSET,
    ),
    Entry(
        "validation_rows",
        _validation_sample,
        _add_to_validation_rows,
        _reference_add_to_validation_rows,
    ),
    _leafwise_entry("leafwise"),
    Entry("leafwise.quantised", _quantised_sample, _quantised_values, _reference_quantised_values),
    _leafwise_entry("leafwise.regularised", l1=1.5, min_split_gain=2.0, min_child_weight=6.0),
    Entry("leafwise.sparse", _sparse_sample, _sparse_values, _reference_sparse_values),
    Entry("leafwise.sampled", _leafwise_sample, _sampled_values, _reference_sampled_values),
]
