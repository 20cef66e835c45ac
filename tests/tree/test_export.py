import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import tree as theirs

from fastml import tree
from tests.rules import conclusions
from tests.tables import mixed, noisy

KINDS = [tree.DecisionTreeClassifier, tree.ID3Classifier, tree.ObliqueTreeClassifier]
NAME, CATEGORY, LABEL = 'a"b\\N <i> &amp; $x^$', "é\n{}", "</TD>\\"


@pytest.mark.parametrize(
    ("kind", "missing"),
    [(KINDS[0], 0.2), (tree.DecisionTreeRegressor, 0.2), *((k, 0) for k in KINDS)],
)
def test_each_row_meets_one_rule_and_it_is_the_prediction(kind, missing):
    X, y, _ = mixed(250, missing=missing)
    model, rows = kind().fit(X, y), pd.concat([X[:30], mixed(60, 1, missing)[0]])
    rules = tree.export_rules(model)
    if kind is tree.ID3Classifier:  # an unseen category is divided among several rules
        rows = rows[rows["shop"].isin(X["shop"])]
    assert len(rules.splitlines()) == model.get_n_leaves()
    found = [conclusions(rules, row) for _, row in rows.iterrows()]
    assert found == [[str(label)] for label in model.predict(rows)]


def test_a_lone_leaf():
    model = tree.DecisionTreeClassifier().fit([[0]], ["yes"])
    assert (tree.export_rules(model), tree.export_text(model)) == (
        "if true then yes\n",
        "|--- class: yes\n",
    )
    assert len(tree.plot_tree(model, ax=Figure().subplots(), filled=True)) == 1


@pytest.mark.parametrize("options", [{}, {"max_depth": 1, "spacing": 1, "show_weights": True}])
def test_text_and_graphviz_are_the_peers(options):
    X, y, _ = noisy(500, n_classes=3)
    ours, peer = (m.DecisionTreeClassifier(min_samples_leaf=60).fit(X, y) for m in (tree, theirs))
    assert tree.export_text(ours, **options) == theirs.export_text(peer, **options)
    expected = re.sub(r"\.0(?=[],])", "", theirs.export_graphviz(peer, node_ids=True))
    assert tree.export_graphviz(ours, node_ids=True) == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_users_words_stay_text(kind, tmp_path):
    model = kind().fit(pd.DataFrame({NAME: [CATEGORY, "z"]}), [LABEL, "no"])
    for text, n_lines in ((tree.export_text(model), 4), (tree.export_rules(model), 2)):
        assert len(text.splitlines()) == n_lines
        assert NAME in text
        assert LABEL in text

    tree.export_graphviz(model, tmp_path / "tree.dot", class_names=True, fontname='"')
    source, string = (tmp_path / "tree.dot").read_text("utf-8"), r'"((?:[^"\\]|\\.)*)"'
    assert not set(re.sub(string, "", source)) & set('"\\<$é')
    labels = [re.sub(r"\\(.)", r"\1", s).replace("&amp;", "&") for s in re.findall(string, source)]
    assert any(label.startswith(NAME) for label in labels)

    source = tree.export_graphviz(model, class_names=True, special_characters=True)
    labels = [ElementTree.fromstring(f"<p>{s}</p>") for s in re.findall(r"label=<(.*)>\]", source)]
    assert labels[0].text.startswith(NAME)
    assert {child.tag for label in labels for child in label} == {"br"}

    figure = Figure()
    drawn = tree.plot_tree(model, ax=figure.subplots(), class_names=True, filled=True)
    figure.savefig(tmp_path / "tree.png")  # the name would fail as mathematics
    assert drawn[0].get_text().startswith(NAME)


@pytest.mark.parametrize(
    ("class_names", "expected"),
    [
        (None, [None, "$5^^$", "$9"]),
        (True, ["$9", "$5^^$", "$9"]),
        (["cheap", "dear"], ["dear", "cheap", "dear"]),
        (False, [None, None, None]),
    ],
)
def test_the_classes_in_a_plot(class_names, expected):
    model = tree.DecisionTreeClassifier().fit([[1], [2], [3]], ["$5^^$", "$9", "$9"])
    figure = Figure()
    drawn = tree.plot_tree(model, ax=figure.subplots(), class_names=class_names)
    figure.draw_without_rendering()  # the first label would fail as mathematics
    texts = [a.get_text() for a in drawn if "\n" in a.get_text()]
    assert [text.partition("\nclass = ")[2] or None for text in texts] == expected


def test_plotted_boxes_do_not_overlap():
    X, y, _ = mixed(300)
    figure = Figure((14, 6))
    model = tree.DecisionTreeClassifier(max_depth=2).fit(X[["age", "size"]], y)
    drawn = tree.plot_tree(model, ax=figure.subplots())
    figure.draw_without_rendering()
    boxes = [a.get_window_extent() for a in drawn if "\n" in a.get_text()]
    assert np.sum([[a.overlaps(b) for a in boxes] for b in boxes]) == len(boxes) == 7


@pytest.mark.parametrize("kind", [theirs.DecisionTreeClassifier, theirs.ExtraTreeRegressor])
def test_the_trees_of_scikit_learn_are_shown_too(kind):
    X, y, _ = noisy(100)
    model = kind(max_depth=3, random_state=0).fit(X, y)
    assert tree.export_text(model) == theirs.export_text(model)
    assert len(tree.export_rules(model).splitlines()) == model.get_n_leaves()
    assert tree.export_graphviz(model).count("samples") == model.tree_.node_count
    texts = [box.get_text() for box in tree.plot_tree(model, ax=Figure().subplots())]
    assert f"x[{model.tree_.feature[0]}] <= {model.tree_.threshold[0]:.3f}" in texts[0]
