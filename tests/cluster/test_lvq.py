import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.cluster import LVQ
from fastml_kernels.reference.cluster import lvq


def corners(n_rows=800):
    """Return four blobs whose classes lie crosswise, which one prototype each can't separate."""
    random = np.random.default_rng(0)
    signs = random.choice([-1, 1], (n_rows, 2))
    return 3 * signs + random.normal(size=signs.shape), np.where(signs.prod(axis=1) > 0, "a", "b")


def test_several_prototypes_for_each_class():
    X, y = corners()
    model = LVQ(6, random_state=0).fit(X, y)
    assert model.prototype_labels_.tolist() == ["a"] * 6 + ["b"] * 6
    assert model.score(X, y) > 0.98 > 0.8 > LVQ(1, random_state=0).fit(X, y).score(X, y)
    assert_array_equal(model.apply(X), model.transform(X).argmin(axis=1))


def test_drawn_prototypes_are_distinct_rows_of_their_class():
    X, y = np.arange(9)[:, None], np.array([0] * 7 + [1] * 2)
    model = LVQ(5, n_epochs=0, random_state=0).fit(X, y)
    assert len(np.unique(model.prototypes_)) == 7
    assert_array_equal(y[model.prototypes_[:, 0].astype(int)], model.prototype_labels_)


@pytest.mark.parametrize("schedule", ["constant", "decaying"])
def test_batches_go_on_where_the_last_stopped(schedule):
    X, y = corners()
    start = X[:9].copy()
    settings = {"prototypes": start, "prototype_labels": y[:9], "schedule": schedule}
    model = LVQ(**settings)
    for rows in np.array_split(np.tile(np.arange(len(X)), 2), 7):
        model.partial_fit(X[rows], y[rows])
    expected = lvq(np.tile(X, (2, 1)), np.tile(y, 2), start, y[:9], 0.1, schedule == "decaying")
    assert_allclose(model.prototypes_, expected)
    whole = LVQ(**settings, n_epochs=2, shuffle=False).fit(X, y)
    assert_array_equal(whole.prototypes_, model.prototypes_)
    assert_array_equal(start, X[:9])


def test_a_class_may_first_come_in_a_later_batch():
    model = LVQ().partial_fit([[0], [1]], ["a", "a"], classes=["a", "b"])
    assert model.predict([[9]]).tolist() == ["a"]
    assert model.partial_fit([[9]], ["b"]).predict([[0], [9]]).tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"\['c'\]"):
        model.partial_fit([[5]], ["c"])


def test_prototypes_that_fly_off_are_an_error():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(9000, 2)), random.integers(6, size=9000)
    with pytest.raises(ValueError, match="schedule='decaying'"):
        LVQ(schedule="constant", learning_rate=0.5, random_state=0).fit(X, y)
    assert np.isfinite(LVQ(learning_rate=0.5, random_state=0).fit(X, y).prototypes_).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prototypes": [[0, 0]]}, "both"),
        ({"prototypes": [[0, 0]], "prototype_labels": ["a", "b"]}, "shape"),
        ({"prototypes": [[0, 0], [1, np.nan]], "prototype_labels": ["a", "b"]}, "NaN"),
        ({"prototypes": [[0, 0], [1, 1]], "prototype_labels": ["a", "c"]}, r"classes \['b'\]"),
    ],
)
def test_bad_prototypes(settings, message):
    with pytest.raises(ValueError, match=message):
        LVQ(**settings).fit(*corners())
