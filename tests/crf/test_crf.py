import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from fastml.crf import CRF
from fastml_kernels.reference import chain as reference

EXACT = {"epsilon": 1e-9, "delta": 0}


def tagged(n_sequences=30):
    random = np.random.default_rng(0)
    y = [random.choice(list("ABC"), n).tolist() for n in random.integers(1, 6, n_sequences)]

    def token(label):
        return {
            "word": label + "x" if random.random() < 0.7 else "?",
            "size": random.normal(label == "A"),
        }

    return [[token(label) for label in labels] for labels in y], y


def tables(model):
    """Return the weights of a model of a matrix, as the reference takes them."""
    d, n = model.n_features_in_, len(model.classes_)
    found = np.zeros((d, n)), np.zeros((d, n, n)), np.zeros((n, n))
    named = model.state_features_, model.edge_features_, model.transition_features_
    for table, weights in zip(found, named, strict=True):
        for place, weight in weights.items():
            table[place] = weight
    return found


@pytest.mark.parametrize("edges", [None, [1, 3]])
@pytest.mark.parametrize(("c1", "c2"), [(0, 0.1), (0.7, 0.01)])
def test_the_weights_are_optimal_and_the_answers_follow_from_them(edges, c1, c2, random):
    lengths = random.integers(1, 5, 40)
    every = {"all_possible_states": True, "all_possible_transitions": True}
    y = random.integers(3, size=lengths.sum())
    X = (random.normal(size=(len(y), 4)) + np.eye(3, 4)[y]) * [1, 1, 30, 0.1]
    model = CRF(c1=c1, c2=c2, edge_attributes=edges, **every, **EXACT).fit(X, y, lengths=lengths)
    weights = states, pairs, transitions = tables(model)
    loss, *gradients = reference.crf_loss(X, y, lengths, *weights)
    gradients[1][np.setdiff1d(range(4), edges or [])] = 0
    w, gradient = (
        np.concatenate([part.ravel() for part in parts]) for parts in (weights, gradients)
    )
    np.testing.assert_allclose((gradient + 2 * c2 * w + c1 * np.sign(w))[w != 0], 0, atol=1e-3)
    assert abs(gradient[w == 0]).max(initial=0) <= c1 + 1e-3
    assert model.training_log_.last_iteration["loss"] == pytest.approx(
        loss + c1 * abs(w).sum() + c2 * w @ w
    )
    chain = lengths, np.zeros(3), transitions + np.tensordot(X, pairs, 1), X @ states
    assert (
        model.predict(X, lengths=lengths).tolist()
        == reference.for_each_sequence(reference.best_path_by_enumeration, *chain)[1].tolist()
    )
    marginals = reference.for_each_sequence(reference.posteriors_by_enumeration, *chain)[1][
        :, model.classes_
    ]
    np.testing.assert_allclose(model.predict_marginals(X, lengths=lengths), marginals, atol=1e-9)


def test_transitions_that_depend_on_the_input(random):
    """The label flips at each "not". No state feature can tell that."""
    flips = random.random((80, 8)) < 0.4
    flips[:, 0] = False
    X = [[["start"], *(["not" if flip else "and"] for flip in sequence[1:])] for sequence in flips]
    y = (flips.cumsum(axis=1) % 2).astype(str).tolist()
    model = CRF(c2=0.01, edge_attributes=["not", "and"]).fit(X[:60], y[:60])
    assert model.score(X[60:], y[60:]) == 1
    assert model.edge_features_["not", "0", "1"] > 0
    assert CRF(c2=0.01).fit(X[:60], y[:60]).score(X[60:], y[60:]) < 0.8


def test_every_form_of_input_gives_one_model():
    X, y = tagged()
    X = [
        [{"word": token["word"], "big": token["size"] > 0} for token in sequence] for sequence in X
    ]
    lists = [[[f"word:{t['word']}", *["big"] * t["big"]] for t in sequence] for sequence in X]
    nested = [
        [{"word": {t["word"]: 1}, "big": np.bool_(t["big"])} for t in sequence] for sequence in X
    ]
    frame = pd.get_dummies(pd.DataFrame([t for sequence in X for t in sequence]), prefix_sep=":")
    expected, lengths = CRF(**EXACT).fit(X, y), list(map(len, y))
    for found in (
        CRF(**EXACT).fit(lists, y),
        CRF(**EXACT).fit(list(map(pd.DataFrame, X)), y),
        CRF(**EXACT).fit((iter(sequence) for sequence in nested), iter(y)),
        CRF(**EXACT).fit(frame, y, lengths=lengths),
    ):
        assert found.state_features_ == pytest.approx(expected.state_features_, abs=1e-6)
    found = CRF(**EXACT).fit(sparse.coo_array(frame), np.concatenate(y), lengths=lengths)
    assert found.transition_features_ == pytest.approx(expected.transition_features_, abs=1e-6)


def test_only_frequent_observed_features_get_weights():
    X, y = [[["a"], ["b"]], [["a"], ["c"]]], [["A", "B"], ["A", "B"]]
    assert CRF().fit(X, y).state_features_.keys() == {("a", "A"), ("b", "B"), ("c", "B")}
    model = CRF(min_freq=2).fit(X, y)
    assert (model.attributes_, list(model.transition_features_)) == (["a"], [("A", "B")])


@pytest.mark.parametrize("zero", [False, 0, 0.0, np.False_])
def test_a_zero_value_makes_a_feature(zero):
    X, y = [[{"w": "a", "title": zero}, {"w": "b", "title": True}]] * 20, [["x", "y"]] * 20
    weights = CRF(c2=0.1).fit(X, y).state_features_
    assert weights["title", "x"] == pytest.approx(-weights["title", "y"], rel=1e-2)
    assert ("title", "x") not in CRF(min_freq=1).fit(X, y).state_features_


def test_a_negative_value_makes_a_feature():
    model = CRF().fit([[{"v": -1.0}], [{"v": 1.0}]], [["x"], ["y"]])
    assert model.state_features_["v", "x"] < 0


def zipf_tagged(n_sequences):
    """Words of very unequal frequencies hint at the label, beside attributes of every token."""
    random = np.random.default_rng(0)
    labels = random.integers(1, 4, (n_sequences, 10)).cumsum(axis=1) % 8
    words = (
        random.zipf(1.4, labels.shape) % 300 * 8 + labels + random.integers(2, size=labels.shape)
    )
    X = [
        [{"word": str(word), "bias": 1.0, "is_rare": word > 80} for word in sequence]
        for sequence in words.tolist()
    ]
    return X, labels.tolist()


@pytest.mark.parametrize(("c1", "c2"), [(0.1, 0.1), (0, 0.1), (0.5, 0)])
def test_few_iterations_come_close_to_the_optimum(c1, c2):
    log = CRF(c1=c1, c2=c2, delta=1e-3).fit(*zipf_tagged(400)).training_log_.iterations
    assert log[19]["loss"] < 1.03 * log[-1]["loss"]


@pytest.mark.parametrize("c1", [0, 0.1])
@pytest.mark.parametrize("label", ["A", "B"])
def test_one_outlier_leaves_its_attribute_of_use(c1, label):
    X, y = tagged(150)
    for tokens, labels in zip(X, y, strict=True):
        for token, own in zip(tokens, labels, strict=True):
            token |= {"word": "?", "size": abs(token["size"]) / 4 + 2 * (own == "A")}
    model = CRF(c1=c1).fit([*X, [{"word": "?", "size": 1e6}]], [*y, [label]])
    without = CRF(c1=c1).fit([[{"word": "?"}] * len(tokens) for tokens in X], y)
    losses = [each.training_log_.last_iteration["loss"] for each in (model, without)]
    assert losses[0] < 0.9 * losses[1]


def test_unseen_attributes_and_empty_sequences():
    model = CRF().fit(*tagged())
    found = model.predict([[{"word": "Bx", "new": 1.0}], [], [{}, {"word": "new"}]])
    assert (found[0], list(map(len, found))) == (["B"], [1, 0, 2])
    assert sum(model.predict_marginals_single([{}])[0].values()) == pytest.approx(1)


@pytest.mark.parametrize("size", [1e-12, 1.7e9, 1e100])
def test_a_huge_or_tiny_value_spoils_nothing(size):
    X, y = tagged()
    clean = CRF().fit([[{"word": t["word"]} for t in sequence] for sequence in X], y)
    X = [[{**token, "size": token["size"] * size} for token in sequence] for sequence in X]
    model = CRF().fit(X, y)
    assert (
        model.training_log_.last_iteration["loss"]
        < clean.training_log_.last_iteration["loss"] * 1.0001
    )
    marginals = [
        sum(token.values()) for sequence in model.predict_marginals(X) for token in sequence
    ]
    np.testing.assert_allclose(marginals, 1)


def test_the_training_log_and_max_iterations():
    X, y = tagged()
    with pytest.warns(ConvergenceWarning, match="max_iterations=3"):
        model = CRF(max_iterations=3).fit(X[:20], y[:20], X[20:], y[20:])
    assert np.diff([record["loss"] for record in model.training_log_.iterations]).max() < 0
    assert model.training_log_.last_iteration["item_accuracy_float"] == model.score(X[20:], y[20:])


def test_grid_search():
    search = GridSearchCV(CRF(), {"c1": [1e3, 0.1]}, cv=2, error_score="raise").fit(*tagged())
    assert search.best_params_ == {"c1": 0.1}


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([[["a"]]], [["A", "B"]], "1 tokens, but 2 labels"),
        ([[["a"]]], [["A"], ["B"]], "1 sequences, but y has 2"),
        ([[["a"]]], ["A"], "list of labels"),
        ([[["a"]]], [[None]], "y holds None"),
        ([["word"]], [["A"]], "sequence 0, token 0.*{'word': str"),
        ([[7]], [["A"]], "Describe each token"),
        ([np.ones((1, 2))], [["A"]], "one matrix and the sequences' lengths"),
        ([{"word": "a"}], [["A"]], "list of tokens"),
        ([[{"size": None}]], [["A"]], "'size' is None"),
        ([[], [{"size": np.nan}]], [[], ["A"]], "sequence 1.*'size'.*NaN"),
        ([[]], [[]], "no tokens"),
    ],
)
def test_bad_input(X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        CRF().fit(X, y)


def test_stored_zeros_are_no_attributes(random):
    X, y = 1.0 * random.integers(2, size=(12, 9)), np.arange(12) % 4
    stored = sparse.csr_array(X + 1)
    stored.data -= 1
    assert CRF().fit(stored, y).state_features_ == CRF().fit(X, y).state_features_
    assert stored.nnz == X.size


def test_dates_as_labels_are_refused_in_any_unit():
    with pytest.raises(ValueError, match="string or a number"):
        CRF().fit([[{"word": "a"}, {"word": "b"}]], np.array([[1, 2]], "M8[ns]"))
