"""Histogram boosting's metrics, validation sets, best round and callbacks."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline

import fastml
from fastml.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.saving.models import GOLDEN
from tests.tables import mixed, noisy

X, CLASSES, VALUES = noisy(300)
X_VAL, CLASSES_VAL, VALUES_VAL = noisy(150, seed=1)
VALIDATION = {"X_val": X_VAL, "y_val": VALUES_VAL}


def overfitting(**settings):
    defaults = {"learning_rate": 0.6, "min_samples_leaf": 3, "n_iter_no_change": 4}
    return HistGradientBoostingRegressor(random_state=0, **defaults | settings)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("scoring", "loss", "n_classes"),
    [
        ("roc_auc", "log_loss", 2),
        ("roc_auc_ovr", "log_loss", 3),
        ("neg_log_loss", "log_loss", 3),
        ("neg_log_loss", "exponential", 2),
        ("accuracy", "log_loss", 2),
        ("accuracy", "log_loss", 3),
        ("neg_root_mean_squared_error", "poisson", 0),
        ("neg_mean_squared_error", "squared_error", 0),
        ("neg_mean_absolute_error", "squared_error", 0),
    ],
)
def test_a_usual_metric_is_its_scorer_without_a_call(
    scoring, loss, n_classes, is_weighted, monkeypatch
):
    sets = []
    for seed in (0, 1):
        rows, classes, values = noisy(200, n_classes=n_classes or 2, seed=seed)
        y = np.array(["c", "a", "b"])[classes] if n_classes else np.exp(values)
        sets.append((rows, y, np.arange(200) % 4 if is_weighted else None))
    validation = dict(zip(["X_val", "y_val", "sample_weight_val"], sets[1], strict=True))
    kind = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    expected = kind(loss, max_iter=3, scoring=get_scorer(scoring)).fit(*sets[0], **validation)
    monkeypatch.delattr("fastml.ensemble._histogram_scores.check_scoring")
    found = kind(loss, max_iter=3, scoring=scoring).fit(*sets[0], **validation)
    assert_allclose(found.train_score_, expected.train_score_, rtol=1e-12)
    assert_allclose(found.validation_score_, expected.validation_score_, rtol=1e-12)


def test_an_auc_that_is_undefined_is_refused():
    model = HistGradientBoostingClassifier(scoring="roc_auc", early_stopping=True)
    with pytest.raises(ValueError, match="needs every class"):
        model.fit(X, CLASSES, X_val=X_VAL, y_val=0 * CLASSES_VAL)
    with pytest.raises(ValueError, match="roc_auc_ovr"):
        model.fit(X, np.arange(300) % 3)


@pytest.mark.parametrize("scoring", ["loss", "neg_mean_absolute_error", "r2"])
def test_several_validation_sets_are_scored_and_the_last_one_stops(scoring, tmp_path):
    weights = np.linspace(1, 2, 150)
    alone = overfitting(scoring=scoring).fit(X, VALUES, **VALIDATION, sample_weight_val=weights)
    model = overfitting(scoring=scoring).fit(
        X,
        VALUES,
        X_val=[X.tolist(), X_VAL],
        y_val=[VALUES, VALUES_VAL],
        sample_weight_val=[None, weights],
    )
    fastml.save(model, tmp_path / "model")
    first, last = fastml.load(tmp_path / "model").validation_scores_
    assert_allclose(first, alone.train_score_)
    assert_array_equal(last, alone.validation_score_)
    assert_array_equal(last, model.validation_score_)
    assert model.n_iter_ < 100


def test_a_list_of_rows_is_one_validation_set():
    model = overfitting().fit(X, VALUES, X_val=X_VAL.tolist(), y_val=VALUES_VAL.tolist())
    assert len(model.validation_scores_) == 1


@pytest.mark.parametrize("y_val", [VALUES_VAL, [VALUES_VAL]])
def test_lists_of_sets_must_match(y_val):
    with pytest.raises(ValueError, match="y_val must be a list with an item for each"):
        overfitting().fit(X, VALUES, X_val=[X_VAL, X_VAL], y_val=y_val)


@pytest.mark.parametrize("scoring", ["loss", None])
def test_restore_best_gives_the_model_of_the_best_round(scoring):
    (rows, y, _), (X_val, y_val, _) = mixed(300), mixed(150, 1)
    model = HistGradientBoostingClassifier(learning_rate=0.4, scoring=scoring, n_iter_no_change=4)
    whole = clone(model).fit(rows, y, X_val=X_val, y_val=y_val)
    best = whole.best_iteration_
    assert best == whole.validation_score_.argmax() == whole.n_iter_ - 4
    model.set_params(restore_best=True).fit(rows, y, X_val=X_val, y_val=y_val)
    model = pickle.loads(pickle.dumps(model))
    assert model.n_iter_ == model.best_iteration_ == best
    assert_array_equal(model.validation_score_, whole.validation_score_[: best + 1])
    assert_allclose(model.predict_proba(X_val), list(whole.staged_predict_proba(X_val))[best - 1])


def test_restore_best_keeps_a_round_even_if_none_helps():
    model = overfitting(restore_best=True).fit(X, VALUES, X_val=X_VAL, y_val=-VALUES_VAL)
    assert model.validation_score_.argmax() == 0
    assert model.n_iter_ == 1


def test_without_early_stopping_the_best_round_is_the_last():
    model = overfitting(max_iter=3, restore_best=True).fit(X, VALUES)
    assert (model.best_iteration_, model.n_iter_, model.validation_scores_) == (3, 3, [])


def test_a_warm_start_compares_only_scores_of_the_same_rows():
    cold = overfitting(restore_best=True).fit(X, VALUES, **VALIDATION)
    n_rounds = cold.n_iter_ + 2
    for shift, expected in [(0, cold.n_iter_), (50, None)]:
        warm = overfitting(max_iter=n_rounds, warm_start=True).fit(X, VALUES, **VALIDATION)
        warm.set_params(max_iter=100, restore_best=True)
        warm.fit(X, VALUES, X_val=X_VAL, y_val=VALUES_VAL + shift)
        assert warm.n_iter_ == expected if expected else warm.n_iter_ > n_rounds
        assert pickle.loads(pickle.dumps(warm)).best_iteration_ == warm.n_iter_


def test_a_file_of_format_1_has_the_later_attributes():
    model = fastml.load(GOLDEN / "1" / "HistGradientBoostingRegressor.fastml")
    assert (model.best_iteration_, model.validation_scores_, model.subsample) == (8, [], 1.0)
    assert model.set_params(warm_start=True, max_iter=9).fit(X[:, :3], VALUES).n_iter_ == 9


def test_verbose_shows_the_validation_score(capsys):
    model = overfitting(verbose=1).fit(X, VALUES, **VALIDATION)
    assert f"validation score {model.validation_score_[-1]:.6g}" in capsys.readouterr().err


class Recorder:
    """A callback that logs its hooks, and runs a function of the model after each round."""

    def __init__(self, after_round=lambda model: False):
        self.after_round = after_round
        self.log = []

    def setup(self, estimator, context):
        self.log.append("setup")

    def teardown(self, estimator, context):
        self.log.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.log.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context):
        self.log.append(f"end {context.task_name}")
        return context.task_name == "round" and self.after_round(estimator)


def test_a_callback_sees_each_round_and_may_stop_the_fit():
    seen = []

    def after_round(model):
        seen.append((model.validation_score_[-1], model.predict(X_VAL)))
        return model.n_iter_ == 2

    callback = Recorder(after_round)
    model = overfitting().set_callbacks(callback).fit(X, VALUES, **VALIDATION)
    rounds = ["begin round", "end round"] * 2
    assert callback.log == ["setup", "begin fit", *rounds, "end fit", "teardown"]
    scores, predictions = zip(*seen, strict=True)
    assert_array_equal(scores, model.validation_score_[1:])
    assert_allclose(predictions, list(model.staged_predict(X_VAL)))
    assert vars(model).keys() - vars(overfitting().fit(X, VALUES)).keys() == {"_skl_callbacks"}


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_pruned_fit_leaves_the_model_as_it_was(error):
    def prune(model):
        model.predict(X)
        if model.n_iter_ == 4:
            raise error

    callback = Recorder(prune)
    model = overfitting(warm_start=True).set_callbacks(callback)
    with pytest.raises(error):
        model.fit(X, VALUES, **VALIDATION)
    assert callback.log[-1] == "teardown"
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = model.set_params(max_iter=2).fit(X, VALUES, **VALIDATION).predict(X)
    with pytest.raises(error):
        model.set_params(max_iter=9).fit(X, VALUES, **VALIDATION)
    assert_array_equal(model.predict(X), expected)
    assert (model.n_iter_, len(model.validation_score_)) == (2, 3)


def test_a_callback_gets_the_rows_and_a_model_that_it_can_save(tmp_path):
    class Checkpoints(Recorder):
        def on_fit_task_end(self, estimator, context, *, X, y, metadata, fitted_estimator):
            fastml.save(fitted_estimator, tmp_path / f"{context.task_name}{context.task_id}")
            self.log.append(fitted_estimator.score(X, y, **metadata))

    weights = np.linspace(1, 2, 300)
    callback = Checkpoints()
    model = overfitting(max_iter=2).set_callbacks(callback).fit(X, VALUES, weights)
    assert callback.log[-2] == model.score(X, VALUES, weights)
    assert_allclose(fastml.load(tmp_path / "round0").predict(X), next(model.staged_predict(X)))


def test_a_pipeline_hands_its_callbacks_on():
    class Propagated(Recorder):
        max_propagation_depth = None

    callback = Propagated()
    make_pipeline(overfitting(max_iter=3)).set_callbacks(callback).fit(X, VALUES)
    assert (callback.log.count("end round"), callback.log.count("setup")) == (3, 1)
