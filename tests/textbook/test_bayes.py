import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fastml.bayesnet import BayesianNetwork
from fastml.naive_bayes import AODE, SPODE, CategoricalNB, MixedNB
from tests.textbook.facts import Example

BOOKS_ORDER = slice(None, None, -1)  # of the classes: the positive one comes first


def likelihood(model, column, value):
    logs = model.feature_log_prob_[list(model.categories_).index(column)]
    return np.exp(logs[BOOKS_ORDER, model.categories_[column].index(value)])


def melon_model(example):
    alpha, ddof = example.settings["smoothing"], example.settings["variance_ddof"]
    model = MixedNB(alpha=alpha, prior_alpha=alpha, ddof=ddof).fit(example.X, example.y)
    example.check("prior", model.class_prior_[BOOKS_ORDER])
    example.check("p_crisp_given_yes", likelihood(model, "sound", "crisp")[0])
    return model, pd.DataFrame([example.settings["query"]])


@pytest.mark.parametrize("name", ["naive_bayes_mle", "naive_bayes_laplace"])
def test_naive_bayes(name):
    example = Example(name)
    alpha, query = example.settings["smoothing"], pd.DataFrame([example.settings["query"]])
    model = CategoricalNB(alpha=alpha, prior_alpha=alpha)
    model.fit(example.X.astype("category"), example.y)
    example.check("prior", np.exp(model.class_log_prior_[BOOKS_ORDER]))
    for column, value in example.settings["query"].items():
        example.check(f"{column}_likelihood", likelihood(model, column, value))
    example.check("joint", np.exp(model.predict_joint_log_proba(query)[0, BOOKS_ORDER]))
    example.check("posterior", model.predict_proba(query)[0, BOOKS_ORDER])
    example.check("prediction", model.predict(query)[0])


def test_watermelon_naive_bayes():
    model, query = melon_model(example := Example("watermelon_naive_bayes"))
    for column in model.categories_:
        example.check(f"{column}_likelihood", likelihood(model, column, query[column][0]))
    for j, column in enumerate(["density", "sugar"]):
        mean, deviation = model.theta_[BOOKS_ORDER, j], model.var_[BOOKS_ORDER, j] ** 0.5
        example.check(f"{column}_mean", mean)
        example.check(f"{column}_std", deviation)
        example.check(f"{column}_likelihood", stats.norm.pdf(query[column][0], mean, deviation))
    no, yes = np.exp(model.predict_joint_log_proba(query)[0])
    example.check("joint_yes", yes)
    example.check("joint_no", no)
    example.check("prediction", model.predict(query)[0])


def test_watermelon_laplace():
    model, query = melon_model(example := Example("watermelon_laplace"))
    example.check("color_likelihood", likelihood(model, "color", "green"))
    example.check("posterior", model.predict_proba(query)[0, BOOKS_ORDER])


def test_watermelon_aode():
    example = Example("watermelon_aode")
    query, columns = pd.DataFrame([example.settings["query"]]), ["sound", "umbilicus"]
    model = AODE(example.settings["min_parent_count"]).fit(example.X, example.y)
    example.check("posterior", model.predict_proba(query)[0, BOOKS_ORDER])
    one = SPODE("sound").fit(example.X[columns], example.y)
    rows = pd.DataFrame([["muffled", None], ["muffled", "hollow"]], columns=columns)
    parent, both = np.exp(one.predict_joint_log_proba(rows)[:, 1])
    example.check("p_yes_and_muffled", parent)
    example.check("p_hollow_given_yes_and_muffled", both / parent)


def test_independence():
    example = Example("bayes_net_independence")
    network = BayesianNetwork(example.settings["edges"])
    example.check("independent", [network.is_separated(*q) for q in example.settings["queries"]])
    married = set(map(frozenset, network.moral_graph())) - set(map(frozenset, network.edges))
    assert married == {frozenset(["x1", "x2"])}
