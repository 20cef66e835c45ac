import itertools

import numpy as np
import pytest

from fastml import crf
from fastml.hmm import CategoricalHMM
from fastml.mixture import BinomialMixture, GaussianMixture
from tests.textbook.facts import Example

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize("name", ["three_coins_even_start", "three_coins_uneven_start"])
def test_three_coins(name):
    example = Example(name)
    pi, *biases = example.settings["initial_pi_p_q"]
    model = BinomialMixture(weights_init=[pi, 1 - pi], probabilities_init=biases)
    model.fit(np.c_[example.data["tosses"]])
    example.check("pi_p_q", [model.weights_[0], *model.probabilities_[:, 0]])


def test_two_coins():
    example = Example("two_coins")
    heads, n = np.c_[example.settings["heads"]], example.settings["tosses_per_set"]

    def after(n_iter, **settings):
        start = {"probabilities_init": example.settings["initial_theta"], "learn_weights": False}
        return BinomialMixture(n_trials=n, max_iter=n_iter, tol=0, **start, **settings).fit(heads)

    responsibilities = after(0).predict_proba(heads)
    example.check("first_responsibilities_a", responsibilities[:, 0])
    example.check("first_expected_heads_tails", responsibilities.T @ np.c_[heads, n - heads])
    example.check("theta_after_1", after(1).probabilities_[:, 0])
    example.check("theta_after_10", after(10).probabilities_[:, 0])
    # The first hard assignment happens to be the true one.
    example.check("theta_with_known_coins", after(1, assignment="hard").probabilities_[:, 0])


def test_first_round_of_a_gaussian_mixture():
    example = Example("gmm_first_round")
    given = example.settings
    model = GaussianMixture(
        3,
        max_iter=0,
        weights_init=given["initial_weights"],
        means_init=example.X.iloc[np.subtract(given["initial_mean_rows"], 1)],
        precisions_init=np.linalg.inv([given["initial_covariance"]] * 3),
    )
    example.check("row_1_responsibilities", model.fit(example.X).predict_proba(example.X)[0])
    model.set_params(max_iter=1).fit(example.X)
    for name in ("weights", "means", "covariances"):
        example.check(name, getattr(model, f"{name}_"))


def hidden_chain(name):
    example = Example(name)
    data, given = example.data, example.settings
    emissions = dict(zip(data["states"], data["emission"], strict=True))
    model = CategoricalHMM(len(emissions))
    model.startprob_, model.transmat_ = data["initial"], data["transition"]
    model.emissionprob_ = list((emissions | given.get("replace_emission", {})).values())
    return example, model, [[data["symbols"].index(symbol)] for symbol in given["observations"]]


def test_forward_and_backward():
    example, model, X = hidden_chain("hmm_forward")
    example.check("forward", np.exp(model.log_forward(X)))
    example.check("backward", np.exp(model.log_backward(X)))
    example.check("probability", np.exp(model.score(X)))


def test_viterbi():
    example, model, X = hidden_chain("hmm_viterbi")
    score, path = model.decode(X)
    example.check("delta", np.exp(model.log_viterbi(X)))
    example.check("path", (path + 1).tolist())
    example.check("path_probability", np.exp(score))


def test_dice():
    example, model, X = hidden_chain("dice_fair")
    score, path = model.decode(X)
    example.check("path", [example.data["states"][state] for state in path])
    example.check("path_log_probability", score)
    example.check("log_probability", model.score(X))
    example.check("first_three_prefix_probabilities", np.exp(model.log_forward(X)).sum(axis=1)[:3])
    example, model, X = hidden_chain("dice_loaded")
    example.check("log_probability", model.score(X))


def weighted_features(data):
    """Return the scores by position, previous label and label."""
    scores = np.zeros((data["length"], 2, 2))
    for before, label, positions, weight in data["transition_features"]:
        scores[np.subtract(positions, 1), before - 1, label - 1] += weight
    for label, positions, weight in data["state_features"]:
        scores[np.subtract(positions, 1), :, label - 1] += weight
    return scores


def test_score_of_a_labelling():
    example = Example("crf_score")
    scores = weighted_features(example.data)
    score = crf.path_score(scores, np.subtract(example.settings["labels"], 1), log=True)
    example.check("score", score)
    example.check("log_z", log_z := crf.log_partition(scores, log=True))
    example.check("probability", np.exp(score - log_z))


def test_matrix_form():
    example = Example("crf_matrix_form")
    matrices, ends = example.settings["matrices"], {"start": 0, "stop": 0}
    paths = itertools.product(range(2), repeat=3)
    example.check("path_weights", np.exp([crf.path_score(matrices, p, **ends) for p in paths]))
    example.check("z", np.exp(crf.log_partition(matrices, **ends)))


def test_best_labelling():
    example = Example("crf_viterbi")
    score, path, table = crf.best_path(weighted_features(example.data), log=True, return_table=True)
    example.check("delta", table)
    example.check("path", (path + 1).tolist())
    example.check("path_score", score)
