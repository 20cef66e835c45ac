import io

import numpy as np
import pytest
import sklearn.cluster
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError

from fastml import cluster, plot

GROUPS = np.repeat([0.0, 30, 100], [40, 20, 10])[:, None]
X = GROUPS + np.random.default_rng(0).uniform(size=GROUPS.shape)


def drawn(model):
    ax = Figure().subplots()
    assert plot.condensed_tree(model, ax=ax) is ax
    ax.figure.savefig(io.StringIO(), format="svg")
    return ax


def test_a_selected_cluster_is_as_wide_as_its_rows_and_bears_its_label():
    model = cluster.HDBSCAN(10).fit(X)
    ax = drawn(model)
    shapes, fills = ax.collections[-1].get_paths(), set()
    assert [text.get_text() for text in ax.texts] == list(map(str, model.labels_[[0, 40, 60]]))
    for text, size in zip(ax.texts, [40, 20, 10], strict=True):
        (index,) = np.flatnonzero([shape.contains_point(text.get_position()) for shape in shapes])
        assert shapes[index].get_extents().width == pytest.approx(size)
        fills.add(tuple(ax.collections[-1].get_facecolor()[index]))
    assert len(fills - {tuple(ax.collections[-1].get_facecolor()[0])}) == 3


@pytest.mark.parametrize("rows", [GROUPS, GROUPS[:40], X[:6], np.r_[X, [[np.nan]]]])
def test_equal_rows_and_bare_roots_are_drawn(rows):
    for shape in drawn(cluster.HDBSCAN().fit(rows)).collections[-1].get_paths():
        assert np.isfinite(shape.vertices).all()
        assert shape.get_extents().height > 0


@pytest.mark.parametrize("rows", [GROUPS[:40], X[:40], X[:60] / 10])
def test_a_tick_is_labelled_with_its_value(rows):
    labels = drawn(cluster.HDBSCAN().fit(rows)).get_yticklabels(which="both")
    shown = {label.get_position()[1]: label.get_text() for label in labels if label.get_text()}
    assert len(shown) > 2
    assert list(map(float, shown.values())) == pytest.approx(list(shown))


def test_only_a_fitted_hdbscan_of_ours_is_drawn():
    with pytest.raises(NotFittedError):
        plot.condensed_tree(cluster.HDBSCAN())
    with pytest.raises(TypeError, match="from_sklearn"):
        plot.condensed_tree(sklearn.cluster.HDBSCAN())
