import io

import numpy as np
import pandas as pd
import pytest
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from fastml import plot

BLUE, ORANGE = (np.array(colormaps["tab10"](i)[:3]) for i in range(2))
GREY = [0.7] * 3
CORNERS = np.array([[0.0, 0], [10, 0], [0, 10], [10, 10]])


def drawn(*args, **options):
    return plot.embedding(*args, ax=Figure((3, 2), 60).subplots(), **options)


def pixels(ax):
    ax.figure.savefig(io.BytesIO(), format="raw")
    return np.array(ax.images[-1].get_array())


def pixel_at(ax, point):
    image = pixels(ax)
    x, y = (ax.transScale + ax.transLimits).transform(point)
    return image[int(y * image.shape[0]), int(x * image.shape[1])]


def test_a_pixel_mixes_its_classes_in_any_order():
    points = np.repeat(CORNERS, 1000, axis=0)
    y = np.repeat([0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1, -1, -1, -1, -1], 250)
    ax = drawn(points, y)
    for corner, colour in zip(CORNERS, [BLUE, ORANGE, (BLUE + 3 * ORANGE) / 4, GREY], strict=True):
        assert_allclose(pixel_at(ax, corner)[:3], colour, atol=1e-6)
    assert_allclose(pixels(drawn(points[::-1], y[::-1])), pixels(ax), atol=1e-6)


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_lone_point_is_seen_beside_a_pile(offset):
    ax = drawn(np.repeat(CORNERS[[0, 3]], [50_000, 1], axis=0) + offset)
    pile, lone, empty = (pixel_at(ax, corner + offset)[3] for corner in CORNERS[[0, 3, 1]])
    assert (pile, empty) == (1, 0)
    assert 0.4 < lone < 0.6


def test_zooming_aggregates_again():
    points = np.repeat([[0, 0], [1, 1], [1e6, 1e6]], 1000, axis=0)
    ax = drawn(points, np.repeat([0, 1, 2], 1000))
    assert_allclose(pixel_at(ax, [0, 0])[:3], (BLUE + ORANGE) / 2, atol=1e-6)
    ax.set(xlim=(2, -1), ylim=(-1, 2))
    assert_allclose(pixel_at(ax, [1, 1])[:3], ORANGE, atol=1e-6)
    ax.set(xlim=(7, 8))
    assert not pixels(ax)[..., 3].any()


def test_a_logarithmic_axis():
    ax = drawn(np.repeat([[1, 0], [100, 1], [1e4, 2]], 1000, axis=0), np.repeat([0, 1, 2], 1000))
    ax.set(xscale="log", xlim=(0.1, 1e5))
    assert_allclose(pixel_at(ax, [100, 1])[:3], ORANGE, atol=1e-6)


def test_a_rare_class_in_a_crowd_gets_markers(random):
    points = random.normal(size=(5000, 2))
    markers = drawn(points, np.arange(5000) < 3, names=None).collections[-1]
    assert_array_equal(markers.get_offsets(), points[:3])
    assert_allclose(markers.get_facecolors()[:, :3], [ORANGE] * 3)


@pytest.mark.parametrize("y", [[-1, 1, 1, -1], [-2, -1, 0, 1]])
def test_minus_one_is_a_class_among_signed_ones(y):
    assert {int(text.get_text()) for text in drawn(CORNERS, y).texts} == set(y)


@pytest.mark.parametrize("first", [0, np.datetime64("2024-01-01")])
def test_many_integers_or_dates_get_a_colour_bar(first, random):
    ax = drawn(random.normal(size=(100, 2)), first + np.arange(100))
    assert np.ptp(ax.figure.axes[1].get_ylim()) == 99


@pytest.mark.parametrize(
    "y", [[7, 8, -1, -1], [7, 8, np.nan, -1], ["a", "b", None, pd.NA], ["a", "b", np.nan, np.nan]]
)
def test_few_points_are_markers_and_noise_is_grey(y):
    ax = drawn(CORNERS, y)
    [markers] = ax.collections
    order = np.lexsort(markers.get_offsets().T)
    assert_array_equal(markers.get_offsets()[order], CORNERS)
    assert_allclose(markers.get_facecolors()[order, :3], [BLUE, ORANGE, GREY, GREY])
    assert {text.get_text() for text in ax.texts} == {str(y[0]), str(y[1])}


def test_a_name_lies_on_its_class_and_not_at_its_mean(random):
    angles = random.uniform(0, 2 * np.pi, 500)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    ax = drawn(np.vstack([ring, ring / 50]), ["ring"] * 500 + ["core"] * 500)
    radii = {text.get_text(): np.hypot(*text.xy) for text in ax.texts}
    assert radii == pytest.approx({"ring": 1, "core": 0}, abs=0.03)


def test_overlapping_classes_get_a_legend(random):
    ax = drawn(random.normal(size=(3000, 2)), np.arange(3000) % 4 - 1)
    assert not ax.texts
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0", "1", "2", "no label"]


def test_only_the_largest_classes_are_named(random):
    y = np.repeat(np.arange(50), np.arange(1, 51))
    ax = drawn(random.normal(size=(len(y), 2)), y, names="text")
    assert sorted(int(text.get_text()) for text in ax.texts) == list(range(10, 50))


def test_an_outlier_does_not_set_the_colour_bar():
    values = np.repeat([0.5, 1.5, 2.5, np.nan], 1000)
    values[2000] = 1e9
    ax = drawn(np.repeat(CORNERS, 1000, axis=0), values)
    assert ax.figure.axes[1].get_ylim() == (0.5, 2.5)
    for corner, fraction in zip(CORNERS, [0.0, 0.5, 1.0], strict=False):
        assert_allclose(pixel_at(ax, corner)[:3], colormaps["viridis"](fraction)[:3], atol=0.01)
    assert_allclose(ax.collections[0].get_facecolors()[0, :3], GREY)


@pytest.mark.parametrize("names", ["text", "legend"])
def test_text_stays_text(names):
    texts = [r"$\nonsense$", "_$1$"]
    ax = drawn(pd.DataFrame(CORNERS, columns=["$x$", "$y$"]), texts * 2, names=names)
    plot.embedding(CORNERS, pd.Series([1, 2, 3, 4], name="$z$"), continuous=True, ax=ax)
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := io.StringIO(), format="svg")
    assert all(f">{text}<" in file.getvalue() for text in [*texts, "$x$", "$y$", "$z$"])


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.eye(3), None, {}, "2 columns"),
        ([[0, np.nan]], None, {}, "NaN"),
        (CORNERS, [1, 2], {}, "one item for each"),
        (CORNERS, list("abcd"), {"continuous": True}, "needs numbers"),
        (CORNERS, [np.nan] * 4, {"continuous": True}, "no finite value"),
        (CORNERS, None, {"names": "yes"}, "'names' parameter"),
    ],
)
def test_bad_input(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        drawn(X, y, **options)
