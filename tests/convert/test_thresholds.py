"""Where rows go when one library compares in float64 and the other in float32."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble as their_ensemble
from sklearn import tree as their_tree
from sklearn.preprocessing import StandardScaler

from fastml import ensemble, from_sklearn, to_sklearn, tree
from fastml._convert.thresholds import our_thresholds
from fastml_kernels.data.thresholds import midpoints
from fastml_kernels.tree.rounding import MAX_ROWS
from fastml_kernels.tree.thresholds import MAX_RISE, cart_thresholds
from tests.tables import noisy

pytestmark = pytest.mark.filterwarnings("error")

RANDOM = np.random.default_rng(0)
POWERS = 2.0 ** np.arange(-149, 127, 5)
THRESHOLDS = np.concatenate(
    [
        RANDOM.normal(size=500) * 10.0 ** RANDOM.integers(-44, 37, 500),
        *(sign * POWERS * (1 + k * 2.0**-25) for sign in (1, -1) for k in range(-3, 4)),
        [0.0, 2.5, 2.0**24 + 1, 2.0**24 + 3],
    ]
)
STEPS = np.arange(300)
TOO_FINE = {
    "seconds": 1.7e9 + STEPS,
    "a day of seconds": 1.7e9 + np.sort(RANDOM.integers(86_400, size=300)),
    "nanoseconds": 1.7e18 + 1e6 * STEPS,
    "ids": 2.0**24 + STEPS,
    "one plus little": 1 + 1e-9 * STEPS,
    "tiny": 1e-50 * (1 + STEPS),
    "huge": 1e39 * (1 + STEPS),
}


def narrowed(values):
    return values.astype(np.float32).astype(float)


def test_our_threshold_is_the_last_float64_that_scikit_learn_sends_left():
    last = our_thresholds(THRESHOLDS)
    assert (narrowed(last) <= THRESHOLDS).all()
    assert (narrowed(np.nextafter(last, np.inf)) > THRESHOLDS).all()
    assert our_thresholds(np.array([np.inf, -np.inf])).tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize("kind", [tree.DecisionTreeRegressor, ensemble.RandomForestRegressor])
def test_rows_of_decimals_reach_the_same_leaves(kind):
    X, _, y = noisy(600)
    X = (X + np.array([0, 5, -120, 0])).round(1)
    model = kind(random_state=0).fit(X[:300], y[:300])
    np.testing.assert_array_equal(to_sklearn(model).apply(X), model.apply(X))


@pytest.mark.parametrize("offset", [0, 1e4, 1.7e9])
def test_rows_beside_the_thresholds_of_scikit_learn_reach_the_same_leaves_and_back(offset):
    X, _, y = noisy(100, 1)
    theirs = their_tree.DecisionTreeRegressor().fit(offset + X * max(1, offset / 1e6), y)
    ours = from_sklearn(theirs)
    is_split = ours.tree_.feature >= 0
    edges = np.append(ours.tree_.threshold[is_split], theirs.tree_.threshold[is_split])
    rows = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    for converted in (ours, to_sklearn(ours)):
        np.testing.assert_array_equal(converted.apply(rows[:, None]), theirs.apply(rows[:, None]))


def test_many_small_trees_read_float32_rows_as_scikit_learn_does():
    X, _, y = noisy(300)
    X = (1.7e9 + 500 * X).astype(np.float32)
    theirs = their_ensemble.ExtraTreesRegressor(5, max_depth=4, random_state=0).fit(X, y)
    np.testing.assert_allclose(from_sklearn(theirs).predict(X), theirs.predict(X), rtol=1e-13)


def test_float32_far_from_zero_converts():
    X, _, y = noisy(300)
    X = (1.7e9 + 2000 * X).astype(np.float32)
    model = tree.DecisionTreeRegressor().fit(X[:150], y[:150])
    np.testing.assert_array_equal(to_sklearn(model).apply(X), model.apply(X))


@pytest.mark.parametrize("max_depth", [1, None])
@pytest.mark.parametrize("name", TOO_FINE)
def test_a_column_too_fine_for_float32_is_refused_by_name(name, max_depth):
    X = pd.DataFrame({"other": 1.0, name: TOO_FINE[name]})
    y = (STEPS > 140) + noisy(300)[2] / 100
    with pytest.raises(ValueError, match=f"DecisionTreeRegressor .* column '{name}' .* float32"):
        to_sklearn(tree.DecisionTreeRegressor(max_depth=max_depth).fit(X, y))


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(3, random_state=0),
        ensemble.ExtraTreesClassifier(3, random_state=0),
        ensemble.BaggingClassifier(max_features=1, random_state=0),
        ensemble.AdaBoostClassifier(),
        ensemble.GradientBoostingClassifier(n_estimators=9),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(("offset", "scale"), [(1e6, 1), (1.7e9, 1e3)])
def test_ensembles_refuse_such_a_column_even_beside_a_wild_value(model, offset, scale):
    X, y, _ = noisy(300, 2)
    X[:, 1] = offset + scale * X[:, 1]
    X[0, 1] = 0
    with pytest.raises(ValueError, match=f"{type(model).__name__} .* column 1 .* float32"):
        to_sklearn(model.fit(X, y))


@pytest.mark.parametrize("n_decimals", [0, 1, 3])
@pytest.mark.parametrize("order", ["C", "F"])
def test_scaled_decimals_reach_the_leaves_of_the_raw_ones_in_both_libraries(n_decimals, order):
    X, _, y = noisy(600)
    X = (10 * X).round() / 10**n_decimals + np.array([0, 5, -120, 0])
    scaled = np.asarray(StandardScaler().fit_transform(X), order=order)
    model = ensemble.RandomForestRegressor(5, random_state=0)
    leaves = model.fit(X[:300], y[:300]).apply(X)
    model.fit(np.asarray(scaled[:300], order=order), y[:300])
    np.testing.assert_array_equal(model.apply(scaled), leaves)
    np.testing.assert_array_equal(to_sklearn(model).apply(scaled), leaves)


def crowded(name):
    first, second = np.random.default_rng(0).random((2, 600))
    return {
        "sum": first.round(1) + second.round(1),
        "difference": (9 * first).round(1) - (9 * second).round(1),
        "probability": 1 / (1 + np.exp(8 - 40 * first)),
        "sine": np.sin(2 * np.pi * (24 * first).round() / 24),
    }[name]


@pytest.mark.parametrize("kind", [ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor])
@pytest.mark.parametrize("name", ["sum", "difference", "probability", "sine"])
def test_values_that_float32_merges_in_a_wide_column_are_refused_and_the_advice_works(name, kind):
    X, y = pd.DataFrame({name: crowded(name)}), noisy(600)[2]
    model = kind(5, random_state=0)
    with pytest.raises(ValueError, match=f"column '{name}' .* X as float32"):
        to_sklearn(model.fit(X, y))
    X = X.astype(np.float32)
    np.testing.assert_array_equal(to_sklearn(model.fit(X, y)).apply(X), model.apply(X))


def test_a_threshold_is_just_above_the_midpoint_and_exact_if_there_is_room():
    below = np.append(THRESHOLDS, [-1e308, 1e308, -5e-324, 0.0, 1e-310])
    for relative_distance in (1e-16, 1e-12, 1e-7, 1e-3, 0.7):
        above = np.nextafter(below + relative_distance * abs(below), np.inf)
        middle, found = midpoints(below, above), cart_thresholds(below, above)
        assert ((middle <= found) & (found < above)).all()
        if relative_distance > 1e-4:
            assert (found - middle <= MAX_RISE * (above - below)).all()
            is_normal = (abs(below) > 1e-37) & (abs(below) < 1e37)
            np.testing.assert_array_equal(our_thresholds(found[is_normal]), found[is_normal])


@pytest.mark.parametrize(
    "values",
    [np.log1p(120 + STEPS / 100), 1.7e9 + 86_400 * STEPS + 1, np.exp(17 + STEPS / 70)],
    ids=["logarithms", "days", "amounts"],
)
@pytest.mark.parametrize("max_depth", [1, None])
def test_values_that_float32_separates_convert_exactly_for_any_row(values, max_depth):
    model = ensemble.RandomForestRegressor(5, max_depth=max_depth, random_state=0)
    model.fit(values[:, None], noisy(300)[2])
    edges = np.concatenate([member.tree_.threshold for member in model.estimators_])
    rows = np.concatenate([values, edges, np.nextafter(edges, np.inf)])[:, None]
    np.testing.assert_array_equal(to_sklearn(model).apply(rows), model.apply(rows))


def test_a_shallow_model_that_splits_the_sines_of_two_hours_is_refused():
    hours = STEPS % 24
    X = pd.DataFrame({"sine": np.sin(2 * np.pi * hours / 24)})
    model = ensemble.GradientBoostingRegressor(n_estimators=10, max_depth=2).fit(X, hours)
    with pytest.raises(ValueError, match=r"column 'sine' among values that are very near"):
        to_sklearn(model)


def test_large_amounts_and_small_units_convert():
    X, _, y = noisy(300)
    X = np.column_stack([np.exp(19 + X[:, 0]), 1e-20 * X[:, 1], 300 + X[:, 2], X[:, 3] > 0])
    model = ensemble.RandomForestRegressor(5, random_state=0).fit(X, y)
    np.testing.assert_array_equal(to_sklearn(model).apply(X), model.apply(X))


@pytest.mark.parametrize("kind", [ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor])
@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("offset", "scale"), [(290, 1), (62.6, 0.01), (-74, 0.1)])
def test_a_column_far_from_zero_for_its_spread_is_refused_until_it_is_centred(
    kind, container, offset, scale
):
    x, y = scale * np.random.default_rng(0).random((600, 1)), noisy(600)[2]
    model = kind(3, random_state=0)
    with pytest.raises(ValueError, match=r"column 0 .* Subtract the column's offset"):
        to_sklearn(model.fit(container(offset + x), y))
    model.fit(container(x[:300]), y[:300])
    np.testing.assert_array_equal(to_sklearn(model).apply(x), model.apply(x))


@pytest.mark.parametrize("low", [2.0**24, 0.5, 1e-50])
def test_two_frequent_values_of_one_float32_are_refused(low):
    X = np.repeat([[low], [np.nextafter(low, 1e9)], [-3.0]], [20, 20, 4000], axis=0)
    with pytest.raises(ValueError, match="column 0"):
        to_sklearn(tree.DecisionTreeClassifier().fit(X, X[:, 0] > low))


def test_any_row_passes_the_random_thresholds_of_extra_trees_alike():
    X, _, y = noisy(200, 1)
    model = ensemble.ExtraTreesRegressor(3, max_depth=4, random_state=0).fit(X, y)
    edges = np.concatenate([member.tree_.threshold for member in model.estimators_])
    rows = np.concatenate([edges, np.nextafter(edges, np.inf)])[:, None]
    np.testing.assert_array_equal(to_sklearn(model).apply(rows), model.apply(rows))


def with_a_merged_pair(n_rows):
    """Return rows of which the last two, and no others, share a float32 in column 1."""
    X = np.column_stack([np.zeros(n_rows), np.linspace(-1, 1, n_rows)])
    X[-2:, 1] = 0.123, 0.123 + 1e-12
    return X, X[:, 1] > 0.123


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("n_rows", [50, 3 * MAX_ROWS])
def test_a_single_row_that_would_change_sides_is_refused_unless_rounding_is_asked_for(
    n_rows, container
):
    X, y = with_a_merged_pair(n_rows)
    model = tree.DecisionTreeClassifier().fit(container(X), y)
    with pytest.raises(ValueError, match=r"rare training row .* column 1\. .*round_to_float32"):
        to_sklearn(model)
    rounding = to_sklearn(model, round_to_float32=True)
    np.testing.assert_array_equal(rounding.predict(X), model.predict(narrowed(X)))
    assert (rounding.predict(X) != y).sum() == 1


@pytest.mark.parametrize(
    "model",
    [
        ensemble.RandomForestClassifier(3, bootstrap=False),
        ensemble.BaggingClassifier(bootstrap=False, bootstrap_features=True, random_state=0),
        ensemble.AdaBoostClassifier(),
        ensemble.GradientBoostingClassifier(n_estimators=3),
    ],
    ids=lambda model: type(model).__name__,
)
def test_ensembles_refuse_such_a_row(model):
    with pytest.raises(ValueError, match=r"rare training row .* column 1\."):
        to_sklearn(model.fit(*with_a_merged_pair(50)))


def test_a_row_that_would_cross_a_split_which_it_never_reaches_is_no_obstacle():
    step = float(np.spacing(np.float32(1)))
    X = np.array([[0, 1 - step / 2], [0, 1 + 1.3 * step], [1, 1 + 0.45 * step], [1, 5], [1, -5]])
    model = tree.DecisionTreeRegressor().fit(X, [0, 1, 9, 9, 9])
    assert narrowed(X[2, 1]) <= model.tree_.threshold[1] < X[2, 1]
    np.testing.assert_array_equal(to_sklearn(model).apply(X), model.apply(X))


def test_a_rare_value_in_a_column_of_whole_numbers_is_seen():
    X = np.arange(3.0 * MAX_ROWS)[:, None] % 7
    X[1000] = 3 + 1e-12
    with pytest.raises(ValueError, match="column 0"):
        to_sklearn(tree.DecisionTreeClassifier().fit(X, X[:, 0] > 3))


def test_asking_for_rounding_does_not_admit_time_stamps():
    model = tree.DecisionTreeClassifier().fit(TOO_FINE["seconds"][:, None], STEPS > 140)
    with pytest.raises(ValueError, match="Subtract the column's offset"):
        to_sklearn(model, round_to_float32=True)
