import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy
from sklearn.datasets import make_moons
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastml import (
    bayesnet,
    cluster,
    crf,
    ensemble,
    hmm,
    metrics,
    mixture,
    mrf,
    neural_network,
    plot,
    stats,
    svm,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TEXT, OTHER = r"$\nonsense$ <5", "_$1$"
X, y = make_moons(80, noise=0.2, random_state=0)
FRAME, NAMES = pd.DataFrame(X, columns=[TEXT, OTHER]), np.array([TEXT, OTHER])[y]
NETWORK = neural_network.MLPClassifier(max_iter=9, early_stopping=True, random_state=0)


def twice(draw):
    return lambda ax: [draw(y, X[:, 0], label=TEXT, ax=ax), draw(y, -X[:, 1], label=OTHER, ax=ax)][
        1
    ]


def kappas(ax):
    for label in (TEXT, OTHER):
        found = ensemble.member_predictions(ensemble.BaggingClassifier().fit(X, y), X)
        plot.kappa_error(found, y, label=label, ax=ax)
    return ax


PLOTS = {
    "roc": twice(plot.roc_curve),
    "precision": twice(plot.precision_recall_curve),
    "cost": twice(plot.cost_curve),
    "training": lambda ax: plot.training_curves(NETWORK.fit(X, y), label=TEXT + OTHER, ax=ax),
    "ranks": lambda ax: plot.critical_difference(stats.nemenyi(FRAME), ax=ax),
    "kappa": kappas,
    "regions": lambda ax: plot.decision_regions(
        svm.SVC(C=10).fit(FRAME, NAMES), FRAME, NAMES, ax=ax
    ),
    "dendrogram": lambda ax: plot.dendrogram(
        cluster.DivisiveClustering(3).fit(X[:20]), labels=NAMES[:20], ax=ax
    ),
    "map": lambda ax: plot.som_map(
        neural_network.SelfOrganizingMap((3, 4), topology="hexagonal").fit(X), X, NAMES, ax=ax
    ),
    "network": lambda ax: plot.network_graph(
        bayesnet.BayesianNetwork([(TEXT, OTHER)]).fit(FRAME > 0), ax=ax
    ),
    "field": lambda ax: plot.network_graph(
        mrf.MarkovRandomField({(TEXT, OTHER, "c"): np.ones((2, 2, 2))}), ax=ax
    ),
}


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.mark.parametrize("name", PLOTS)
def test_it_renders_and_text_stays_text(name, ax):
    assert PLOTS[name](ax) is ax
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    assert TEXT.replace("<", "&lt;") in file.getvalue()
    assert OTHER in file.getvalue()


def test_the_roc_curve_is_the_metrics(ax):
    line = plot.roc_curve(y, X[:, 0], ax=ax).lines[-1]
    assert_array_equal(line.get_data(), metrics.roc_curve(y, X[:, 0])[:2])


def test_regions_margins_and_support_vectors_of_a_pipeline(ax):
    model = make_pipeline(StandardScaler(), svm.SVC()).fit(X, y)
    *_, margins, rings = plot.decision_regions(model, X, ax=ax).collections
    assert_array_equal(rings.get_offsets(), X[model[-1].support_])
    for level, path in zip([-1, 0, 1], margins.get_paths(), strict=True):
        assert_allclose(model.decision_function(path.vertices), level, atol=0.01)
    with pytest.raises(ValueError, match="2 columns"):
        plot.decision_regions(model, X[:, :1], ax=ax)


@pytest.mark.parametrize("max_leaves", [7, 80])
def test_the_dendrogram_has_scipys_leaves(max_leaves, ax):
    merges = hierarchy.linkage(X, "average")
    ticks = plot.dendrogram(merges, max_leaves=max_leaves, ax=ax).get_xticklabels()
    assert [t.get_text() for t in ticks] == hierarchy.dendrogram(
        merges, max_leaves, "lastp", no_plot=True
    )["ivl"]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ensemble.GradientBoostingClassifier(n_estimators=4), "training loss"),
        (
            ensemble.HistGradientBoostingClassifier(max_iter=4, early_stopping=True),
            "training score, validation score",
        ),
        (mixture.GaussianMixture(2), "mean log-likelihood"),
        (hmm.GaussianHMM(2), "log-likelihood"),
        (crf.CRF(max_iterations=4), "training loss"),
    ],
)
def test_training_curves(model, words, ax):
    model.fit(X) if isinstance(model, hmm.GaussianHMM) else model.fit(
        X, y, **{"lengths": [80]} if isinstance(model, crf.CRF) else {}
    )
    assert plot.training_curves(model, ax=ax).get_ylabel() == words
    with pytest.raises(ValueError, match="no record"):
        plot.training_curves(svm.SVC().fit(X, y), ax=ax)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("make", "measure"),
    [
        (
            lambda n: ensemble.GradientBoostingRegressor(n_estimators=n),
            lambda model: np.mean((model.predict(X) - y) ** 2),
        ),
        (
            lambda n: ensemble.HistGradientBoostingRegressor(
                max_iter=n, early_stopping=True, validation_fraction=None
            ),
            lambda model: -np.mean((model.predict(X) - y) ** 2) / 2,
        ),
        (
            lambda n: mixture.GaussianMixture(3, max_iter=n, tol=0, random_state=0),
            lambda model: model.score(X),
        ),
        (
            lambda n: hmm.GaussianHMM(3, n_iter=n, tol=0, random_state=0),
            lambda model: model.score(X),
        ),
    ],
)
def test_a_training_curve_at_round_two_is_the_model_of_two_rounds(make, measure, ax):
    short, long = make(2), make(4)
    for model in (short, long):
        model.fit(X) if isinstance(model, hmm.GaussianHMM) else model.fit(X, y)
    curve = dict(plot.training_curves(long, ax=ax).lines[0].get_xydata())
    assert curve[2] == pytest.approx(measure(short))


def test_each_validation_set_has_its_curve(ax):
    model = ensemble.HistGradientBoostingRegressor(max_iter=3)
    model.fit(X, y, X_val=[X[:9], X[9:]], y_val=[y[:9], y[9:]])
    lines = plot.training_curves(model, ax=ax).lines
    assert ax.get_ylabel() == "training score, validation score 0, validation score 1"
    np.testing.assert_array_equal(
        [line.get_ydata() for line in lines[1:]], model.validation_scores_
    )


def test_adaboosts_curve_ends_with_its_last_member(ax):
    model = ensemble.AdaBoostClassifier().fit(X, X[:, 0] > 0)
    assert plot.training_curves(model, ax=ax).lines[0].get_xydata().tolist() == [[1, 0]]


def test_on_one_data_set_lines_join_the_models_that_do_not_differ():
    X = np.arange(200.0)[:, None]
    models = {"a": GaussianNB(), "guess": DummyClassifier(), "b": GaussianNB()}
    found = stats.compare_estimators(models, [(X, X[:, 0] > 99)], random_state=0)
    ax = plot.critical_difference(found, ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b", "guess"]
    assert [list(line.get_ydata()) for line in ax.lines] == [[0, 1], [0, 1, 2]]
