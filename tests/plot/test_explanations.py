import dataclasses
import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

from fastml import plot
from fastml.inspection import Explanation, permutation_importance
from fastml.tree import DecisionTreeRegressor
from tests.tables import mixed

TEXT = r"$\nonsense$"
FRAME, _, SCORES = mixed(50)
FRAME["shop"] += TEXT
NAMES = [TEXT, "shop", "a name that is far too long for the side of a plot", "size"]
VALUES = np.random.default_rng(0).normal(size=(50, 4, 3)) * np.array([1, 8, 2, 4])[:, None]
CLASSES = Explanation(
    VALUES, np.ones((50, 3)), FRAME.to_numpy(), NAMES, "probability", ["a", TEXT, "_c"]
)
ONE = CLASSES.for_output("a")


def drawn(function, source, **settings):
    ax = function(source, ax=Figure().subplots(), **settings)
    ax.figure.savefig(io.BytesIO(), format="svg")
    return ax


def rows(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def test_a_summary_has_each_rows_value_with_the_largest_feature_first():
    ax = drawn(plot.shap_summary, CLASSES, target=TEXT)
    assert rows(ax) == ["shop", "size", "a name that is f… side of a plot", TEXT]
    assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(VALUES[:, 1, 1]))
    assert ax.get_xlabel() == f"SHAP value (probability of {TEXT})"
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["Category", "Missing"]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_a_summary_of_many_rows_draws_few_and_keeps_the_outliers(container, random):
    values = random.normal(size=(100_000, 1))
    values[:3, 0] = [-40, 25, 30]
    explanation = Explanation(values, np.zeros(len(values)), container(values), ["x"], "target")
    (dots,) = plot.shap_summary(explanation, ax=Figure().subplots()).collections
    x = dots.get_offsets()[:, 0]
    assert len(x) < 2000
    assert {-40, 25, 30} <= set(x)
    red, _, blue, _ = dots.get_facecolors().T
    assert (red > blue)[x > 1].all()
    assert (red < blue)[x < -1].all()


@pytest.mark.parametrize("max_display", [1, 3, 4])
def test_a_waterfall_leads_from_the_base_value_to_the_output(max_display):
    ax = drawn(plot.shap_waterfall, ONE[7], max_display=max_display)
    starts, widths = np.transpose([(bar.get_x(), bar.get_width()) for bar in ax.patches])
    assert len(starts) == min(4, max_display)
    assert_allclose([*(starts + widths), 1], [1 + ONE.values[7].sum(), *starts])
    assert (rows(ax)[-1] == f"{5 - max_display} other features") == (max_display < 4)


def test_values_that_are_all_zero_are_drawn():
    zeros = dataclasses.replace(ONE, values=0 * ONE.values)
    assert len(drawn(plot.shap_summary, zeros).collections) == 4
    assert len(drawn(plot.shap_waterfall, zeros[:1]).patches) == 4


def test_importances_of_shap_values_are_divided_among_the_classes():
    ax = drawn(plot.importances, CLASSES, max_display=1)
    assert_allclose([bar.get_width() for bar in ax.patches], np.abs(VALUES[:, 1]).mean(axis=0))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == CLASSES.output_names
    assert ax.get_ylabel() == "The top 1 of 4 features"


def test_importances_of_a_model_and_of_permutations():
    model = DecisionTreeRegressor().fit(FRAME, SCORES)
    result = permutation_importance(model, FRAME, SCORES, random_state=0)
    for source, sizes in ((model, model.feature_importances_), (result, result.importances_mean)):
        ax = drawn(plot.importances, source)
        order = np.argsort(-sizes, kind="stable")
        assert rows(ax) == FRAME.columns[order].tolist()
        assert_allclose([bar.get_width() for bar in ax.patches], sizes[order])
    assert_allclose(ax.collections[0].get_offsets()[:, 0], result.importances[order].ravel())


PAIRS = dataclasses.replace(ONE, values=np.zeros((50, 4, 4)))


@pytest.mark.parametrize(
    ("function", "source", "error", "message"),
    [
        (plot.shap_summary, CLASSES, ValueError, "Choose a target among"),
        (plot.shap_summary, ONE[0], ValueError, "use shap_waterfall"),
        (plot.shap_summary, ONE[:0], ValueError, "no rows"),
        (plot.shap_summary, PAIRS, ValueError, "not interaction values"),
        (plot.shap_summary, VALUES, TypeError, "result of fastml.inspection.shap_values"),
        (plot.shap_waterfall, ONE, ValueError, r"Pass explanation\[i\]"),
        (plot.importances, {"r2": {}}, ValueError, "one metric"),
        (plot.importances, LinearRegression(), TypeError, "permutation_importance"),
        (plot.importances, DecisionTreeRegressor(), NotFittedError, "not fitted"),
    ],
)
def test_what_cannot_be_drawn(function, source, error, message):
    with pytest.raises(error, match=message):
        function(source, ax=Figure().subplots())
