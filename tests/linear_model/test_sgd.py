import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model as peer
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ShuffleSplit

import fastml
from fastml.linear_model import Ridge, SGDClassifier, SGDRegressor
from fastml_kernels.runtime import threads
from fastml_kernels.sgd import epochs, readers
from tests.tables import noisy

each_kind = pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor])
FIXED = {"max_iter": 3, "tol": None, "alpha": 0.01, "random_state": 0}


def table(kind, n_rows=200, n_classes=3):
    X, labels, values = noisy(n_rows, 7, n_classes)
    return X, labels if kind is SGDClassifier else values


def assert_same_model(found, expected, tolerance=1e-10):
    assert_allclose(found.coef_, expected.coef_, rtol=0, atol=tolerance)
    assert_allclose(found.intercept_, expected.intercept_, rtol=0, atol=tolerance)


SHARED_SETTINGS = [
    {},
    {"shuffle": False, "fit_intercept": False},
    {"penalty": None, "learning_rate": "constant"},
    {"penalty": "l1", "tol": None, "max_iter": 4},
    {"learning_rate": "adaptive", "n_iter_no_change": 2},
    {"learning_rate": "invscaling", "power_t": 0.1},
    {"average": True},
    {"average": 333},
    {"loss": "huber", "epsilon": 0.3, "learning_rate": "constant"},
]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *((kind, s) for kind in (SGDClassifier, SGDRegressor) for s in SHARED_SETTINGS),
        *((SGDClassifier, {"loss": loss}) for loss in ("log_loss", "perceptron")),
        *(
            (SGDClassifier, {"loss": loss, "learning_rate": "constant"})
            for loss in ("squared_hinge", "modified_huber")
        ),
        *((SGDClassifier, {"class_weight": w}) for w in ("balanced", {0: 3, 1: 0.5})),
        *((SGDClassifier, {"learning_rate": rule}) for rule in ("pa1", "pa2")),
        *(
            (SGDRegressor, {"loss": "epsilon_insensitive", "learning_rate": rule})
            for rule in ("invscaling", "pa1", "pa2")
        ),
        (SGDRegressor, {"loss": "squared_epsilon_insensitive"}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_seed_gives_scikit_learns_model(kind, settings, random):
    weights = random.uniform(0.5, 2, 200)
    for n_classes in (2, 3):
        X, y = table(kind, n_classes=n_classes)
        ours, theirs = (
            form(alpha=0.003, random_state=n_classes, **settings).fit(X, y, sample_weight=weights)
            for form in (kind, getattr(peer, kind.__name__))
        )
        assert_same_model(ours, theirs)
        assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def test_unsorted_sparse_rows_give_scikit_learns_classifier():
    X, y = table(SGDClassifier)
    rows = sparse.csr_array(np.maximum(X, 0)[:, ::-1])
    rows = sparse.csr_array((rows.data, 6 - rows.indices, rows.indptr))
    ours, theirs = (
        kind(average=True, **FIXED).fit(rows, y) for kind in (SGDClassifier, peer.SGDClassifier)
    )
    assert_same_model(ours, theirs)


def test_the_regressors_intercept_is_learned_on_sparse_rows():
    X, y = table(SGDRegressor)
    model = SGDRegressor(random_state=0).fit(sparse.csr_array(X * (X > 1)), y + 50)
    assert_allclose(model.intercept_, Ridge().fit(X * (X > 1), y + 50).intercept_, rtol=0.03)


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_are_scikit_learns(loss, n_classes):
    X, y = table(SGDClassifier, n_classes=n_classes)
    model = SGDClassifier(loss, **FIXED).fit(X, y)
    model.intercept_ = model.intercept_ - 1  # so that some rows are in no class
    expected = fastml.to_sklearn(model).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-12)
    assert_allclose(np.exp(model.predict_log_proba(X)), expected, atol=1e-12)


def test_probabilities_that_all_underflow_keep_their_order():
    X, y = table(SGDClassifier)
    model = SGDClassifier("log_loss", **FIXED).fit(X, y)
    model.intercept_ = model.intercept_ - 1000
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))
    assert not hasattr(SGDClassifier(), "predict_proba")


@each_kind
@pytest.mark.parametrize("average", [False, True, 130])
def test_batches_go_on_where_the_last_one_ended(kind, average, tmp_path):
    X, y = table(kind)
    settings = {**FIXED, "shuffle": False, "average": average}
    model, classes = kind(**settings), [[0, 1, 2]] if kind is SGDClassifier else []
    for step, rows in enumerate(np.split(np.arange(200), 4) * 3):
        model.partial_fit(X[rows], y[rows], *classes)
        if step == 3:
            fastml.save(model.sparsify(), tmp_path / "model")
            model = fastml.load(tmp_path / "model")
        elif step == 7:
            model = fastml.from_sklearn(fastml.to_sklearn(model))
    assert_same_model(model, kind(**settings).fit(X, y))


@each_kind
def test_scikit_learn_goes_on_with_our_average(kind):
    X, y = table(kind)
    ours = kind(average=True, **FIXED).fit(X, y)
    theirs = fastml.to_sklearn(ours)
    assert_same_model(theirs.partial_fit(X, y), ours.partial_fit(X, y))


def test_a_regressor_converts_in_either_form():
    X, y = table(SGDRegressor)
    ours, theirs = (
        kind(penalty="l1", **FIXED).fit(X, y) for kind in (SGDRegressor, peer.SGDRegressor)
    )
    expected = ours.predict(X)
    for change in "sparsify", "densify":
        assert_allclose(getattr(ours, change)().predict(X), expected)
        assert_allclose(fastml.to_sklearn(ours).predict(X), expected)
        assert_allclose(fastml.from_sklearn(getattr(theirs, change)()).predict(X), expected)


@each_kind
def test_each_way_to_give_a_start(kind):
    X, y = table(kind)
    settings = {**FIXED, "max_iter": 1}
    first = kind(warm_start=True, **settings).fit(X, y)
    start = first.coef_, first.intercept_
    expected = getattr(peer, kind.__name__)(**settings).fit(X, y, *map(np.copy, start))
    assigned = kind(**settings)
    assigned.coef_, assigned.intercept_ = start
    assigned.partial_fit(X, y, *[[0, 1, 2]] * (kind is SGDClassifier))
    for model in first.fit(X, y), kind(**settings).fit(X, y, *start), assigned:
        assert_same_model(model, expected)


@each_kind
def test_a_row_of_no_weight_is_skipped(kind):
    X, y = table(kind)
    is_kept = np.arange(200) % 3 > 0
    weighted = kind(**FIXED).fit(np.where(is_kept[:, None], X, 1e9), y, sample_weight=is_kept)
    assert_same_model(weighted, kind(**FIXED).fit(X[is_kept], y[is_kept]))


def test_a_class_that_stops_before_the_average_begins_keeps_its_last_step():
    X, y = table(SGDClassifier)
    plain = SGDClassifier(alpha=0.003, random_state=0).fit(X, y)
    late = SGDClassifier(alpha=0.003, average=int(plain.t_) - 9, random_state=0).fit(X, y)
    is_same = np.isclose(late.coef_, plain.coef_).all(axis=1)
    assert 0 < is_same.sum() < 3


@pytest.mark.parametrize("average", [False, True])
def test_early_stopping_follows_the_score_of_the_held_out_rows(average):
    X, y = table(SGDRegressor)
    settings = {"alpha": 0.5, "eta0": 0.003, "average": average, "shuffle": False}
    training, held = map(np.sort, next(ShuffleSplit(1, test_size=0.1, random_state=0).split(X)))
    model, scores = SGDRegressor(**settings), [-np.inf]
    while len(scores) < 2 or scores[-1] >= max(scores[:-1]) + 1e-3:
        scores.append(model.partial_fit(X[training], y[training]).score(X[held], y[held]))
    stopped = SGDRegressor(early_stopping=True, n_iter_no_change=1, random_state=0, **settings)
    assert stopped.fit(X, y).n_iter_ == len(scores) - 1 > 3
    assert_same_model(stopped, model)


def test_early_stopping_holds_out_rows_of_each_class():
    X, y = np.eye(40), np.arange(40) % 2  # each row has a column of its own
    model = SGDClassifier(early_stopping=True, validation_fraction=0.2, random_state=0).fit(X, y)
    assert np.bincount(y[model.coef_[0] == 0]).tolist() == [4, 4]


def test_steps_that_diverge_are_shortened():
    X, y = table(SGDRegressor, 2000)
    assert peer.SGDRegressor(**FIXED).fit(100 * X, y).score(100 * X, y) < -1e6
    with pytest.warns(ConvergenceWarning, match="diverged.*StandardScaler"):
        model = SGDRegressor(**FIXED).fit(100 * X, y)
    assert model.score(100 * X, y) > Ridge().fit(X, y).score(X, y) - 0.1


@pytest.mark.filterwarnings("error")
def test_a_target_of_zero_is_no_sign_of_divergence():
    X, y = table(SGDRegressor)
    SGDRegressor(**FIXED).fit(X, y).partial_fit(X[:1], [0.0])


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"eta0": 1e308, "learning_rate": "constant", "penalty": None}, {}, "overflow.* epoch 1"),
        ({"alpha": 0}, {}, "alpha must be > 0"),
        ({"learning_rate": "pa1", "loss": "log_loss"}, {}, "needs loss='hinge'"),
        ({"penalty": "elasticnet", "l1_ratio": None}, {}, "l1_ratio"),
        ({}, {"coef_init": np.zeros((7, 3))}, r"coef_init .* shape \(3, 7\)"),
        ({}, {"intercept_init": [0, 0, np.nan]}, "intercept_init contains NaN"),
    ],
)
def test_a_refused_fit_changes_nothing(settings, arguments, message):
    X, y = table(SGDClassifier)
    model = SGDClassifier(**FIXED).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X, y, **arguments)
    assert_same_model(model, SGDClassifier(**FIXED).fit(X, y), 0)


@pytest.mark.parametrize("settings", [{"early_stopping": True}, {"class_weight": "balanced"}])
def test_what_a_batch_cannot_do(settings):
    with pytest.raises(ValueError, match=f"{next(iter(settings))}.* partial_fit"):
        SGDClassifier(**settings).partial_fit(*table(SGDClassifier), [0, 1, 2])


def test_a_fit_that_max_iter_ends_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        SGDClassifier(max_iter=3, random_state=0).fit(*table(SGDClassifier))


@pytest.mark.parametrize("loss", ["hinge", "log_loss"])
def test_short_calls_and_gathered_rows_change_no_bit(loss, monkeypatch, random):
    (X, y), weights = table(SGDClassifier, 1003, 2), random.uniform(0, 2, 1003)
    model = SGDClassifier(loss, penalty="elasticnet", average=True, random_state=0, n_jobs=2)
    expected = model.fit(X, y, sample_weight=weights).coef_
    monkeypatch.setattr(epochs, "WORK_PER_CALL", 111_111)
    monkeypatch.setattr(readers, "MAX_CACHED_VALUES", 0)
    monkeypatch.setattr(readers, "BATCH_VALUES", 170)
    monkeypatch.setattr(threads, "WORK_PER_THREAD", 1000)
    assert_array_equal(model.fit(X, y, sample_weight=weights).coef_, expected)
