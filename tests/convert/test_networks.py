import numpy as np
import pytest

import fastml
from fastml._convert import to_predictor
from fastml.neural_network import MLPClassifier, MLPRegressor
from tests.convert.checks import (
    assert_close,
    assert_same_answers,
    check_both_ways,
    exported,
    imported,
    quietly,
    table,
)

SMALL = {"hidden_layer_sizes": (6, 4), "max_iter": 5, "random_state": 0}


@pytest.mark.parametrize("task", ["binary", "multilabel"])
@pytest.mark.parametrize("settings", [{"solver": "lbfgs"}, {"early_stopping": True}])
def test_classifiers_and_their_warm_starts(task, settings, tmp_path):
    X, y, _, queries = table(2)
    y = np.column_stack([y, X[:, 0] > 0]) if task == "multilabel" else np.array(["a", "b"])[y]
    for model in check_both_ways(MLPClassifier(**SMALL, **settings), X, y, queries, tmp_path):
        quietly(model.set_params(warm_start=True).fit, X, y)


def test_the_poisson_loss_and_several_targets(tmp_path):
    X, _, _, queries = table()
    check_both_ways(MLPRegressor("poisson", **SMALL), X, np.exp(X[:, :2]), queries, tmp_path)


@pytest.mark.parametrize(
    "settings", [{"solver": "adam"}, {"solver": "sgd", "learning_rate": "invscaling"}]
)
def test_the_optimiser_goes_on_alike(settings):
    X, _, y, _ = table()
    model = MLPRegressor(**SMALL, **settings, shuffle=False, batch_size=30, learning_rate_init=0.01)
    for source, convert in ((exported(model), imported), (model, exported)):
        converted = convert(source.partial_fit(X, y).partial_fit(X, y))
        assert_close(converted.partial_fit(X, y).coefs_, source.partial_fit(X, y).coefs_)


@pytest.mark.parametrize("n_outputs", [1, 2, 3])
def test_given_weights_with_classes_in_any_order(n_outputs, random):
    classes = ["z", "a", "m"][: max(2, n_outputs)]
    ours = MLPClassifier.from_weights(
        [random.normal(size=(5, 4)), random.normal(size=(4, n_outputs))],
        [np.zeros(4), np.full(n_outputs, 0.1)],
        "tanh",
        classes,
    )
    assert_same_answers(exported(ours), ours, table()[3])


def test_networks_that_are_refused():
    X, y, _, _ = table()
    with pytest.raises(ValueError, match="does not take activation='threshold'"):
        to_predictor(MLPRegressor.from_weights([[[1]], [[1]]], [[0], [0]], "threshold"))
    with pytest.raises(ValueError, match="no logistic output for each class"):
        to_predictor(quietly(MLPClassifier(**SMALL, loss="squared_error").fit, X, y))
    with pytest.raises(ValueError, match="it has one class"):
        fastml.to_sklearn(quietly(MLPClassifier(**SMALL).fit, X, 0 * y))
