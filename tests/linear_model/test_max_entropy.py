import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from fastml.linear_model import MaxEntClassifier
from tests.textbook.facts import Example

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
both_solvers = pytest.mark.parametrize("solver", ["bfgs", "iis"])


def weather():
    random = np.random.default_rng(0)
    y = random.choice(["go", "stay", "wait"], 150)
    skies = np.where(
        (y == "go") & (random.random(150) < 0.5), "blue", random.choice(["blue", "grey"], 150)
    )
    return pd.DataFrame(
        {
            "sky": skies,
            "day": random.choice(list("ab"), 150),
            "wind": random.random(150) + (y == "stay") / 4,
        }
    ), y


@both_solvers
@pytest.mark.parametrize("name", ["max_entropy_free", "max_entropy_constrained"])
def test_textbook(name, solver):
    example = Example(name)
    outcomes, limits = example.settings["outcomes"], example.settings["constraints"]
    features = [lambda _, y, own=limit["outcomes"]: y in own for limit in limits]
    model = MaxEntClassifier(features, classes=outcomes, solver=solver)
    model.fit([0, 0], ["A", "E"], sample_weight=[0.3, 0.7])
    example.check("probabilities", model.predict_proba([0])[0])


@pytest.mark.parametrize(
    "columns", [["sky", "day"], ["sky", "day", "wind"]], ids=["constant counts", "varying counts"]
)
@pytest.mark.parametrize("alpha", [0, 2])
def test_expectations_match_and_the_solvers_agree(columns, alpha):
    frame, y = weather()
    dicts, X = frame[columns].to_dict("records"), pd.get_dummies(frame[columns], prefix_sep=":")
    found = []
    for solver in ("bfgs", "iis"):
        model = MaxEntClassifier(solver=solver, alpha=alpha).fit(dicts, y)
        errors = (y[:, None] == model.classes_) - model.predict_proba(dicts)
        np.testing.assert_allclose(
            errors.T @ X[model.attributes_].astype(float), alpha * model.coef_, atol=1e-4
        )
        found += [model.predict_proba(dicts), model.fit(X, y).predict_proba(X)]
    np.testing.assert_allclose(found, [found[0]] * 4, atol=1e-5)


@both_solvers
def test_functions_of_the_item_and_the_label(solver):
    frame, y = weather()
    features = [
        lambda x, y: x["sky"] == "blue" and y == "go",
        lambda x, y: x["wind"] * (y != "go"),
        lambda x, y: len(y),
    ]
    model = MaxEntClassifier(features, solver=solver).fit(frame, y)
    values = np.array(
        [[[f(x, c) for f in features] for c in model.classes_] for x in frame.to_dict("records")]
    )
    expected = np.einsum("ic,icf->f", model.predict_proba(frame), values)
    np.testing.assert_allclose(expected, values[y[:, None] == model.classes_].sum(axis=0), 1e-5)


@both_solvers
def test_no_features_give_equal_chances(solver):
    model = MaxEntClassifier(solver=solver).fit([{}] * 4, list("aaab"))
    assert model.predict_proba([{}, {"new": 1}]).tolist() == [[0.5, 0.5]] * 2


@both_solvers
def test_a_pair_that_never_occurs_has_no_optimum(solver):
    X, y = [{"word": word} for word in "aabbb"], list("xxxyy")
    with pytest.warns(ConvergenceWarning, match="No optimum"):
        model = MaxEntClassifier(solver=solver, max_iter=999).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X[1:3]), [[1, 0], [1 / 3, 2 / 3]], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"solver": "iis"}, [[1], [-1]], "Negative"),
        ({"features": [lambda x, y: None]}, [1, 2], r"features\[0\]"),
        ({"features": [lambda x, y: np.nan]}, [1, 2], r"features\[0\]"),
        ({"classes": ["a", "c"]}, [[1], [2]], r"\['b'\]"),
        ({}, [{"v": 1}, {"v": np.inf}], "row 1.*'v'"),
    ],
)
def test_bad_input(settings, X, message):
    with pytest.raises(ValueError, match=message):
        MaxEntClassifier(**settings).fit(X, ["a", "b"])
