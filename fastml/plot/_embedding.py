"""The map of an embedding: points in the plane, coloured by class or by value."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from fastml._base import params
from fastml._base.categories import is_missing
from fastml._base.checks import check_finite
from fastml._base.docstrings import documented
from fastml._base.encoding import encode
from fastml._base.schema import learn
from fastml.plot._axes import (
    AX_DOC,
    GREY,
    PLAIN_TEXT,
    add_legend,
    axes_or_current,
    label_axes,
    palette,
)
from fastml_kernels.runtime.arrays import Floats, Ints, dense

# More points than this are aggregated to pixels.
MAX_MARKERS = 2000
# In an image, a class of under this fraction of the points also gets markers, or it would not show.
RARE_FRACTION = 0.001
# Whole numbers are values for a colour bar if more than this fraction of them differ.
MAX_CLASSES_PER_POINT = 0.05
# Only the largest classes are named, since more names could not be read.
MAX_NAMES, LEGEND_ROWS = 40, 14
# Names are placed on a grid with this side. Each keeps so many cells around it clear.
GRID_SIDE, CLEARANCE = 48, 2
# Names go in a legend if, on average, fewer of the points under them would be of their class.
MIN_PURITY = 0.6
# The fraction of the values beyond each end of the colour bar, so that outliers do not set it.
CLIPPED_FRACTION = 0.005
NOISE = -1
_NAME_BOX = {"boxstyle": "round,pad=0.2", "facecolor": (1, 1, 1, 0.8), "linewidth": 1.2}
_RULES = {
    "continuous": params.BOOLEAN | params.NONE,
    "names": params.one_of("auto", "text", "legend") | params.NONE,
}


class _Place(NamedTuple):
    """Where a class's name goes, and the fraction of the points there that are of the class."""

    position: Floats
    purity: float


def _draw_points(ax: Any, points: Floats, shades: Floats, colormap: Any = None) -> None:
    """Draw markers or an image. `shades` has a row of RGB, or of one value, for each point."""
    from fastml.plot._point_image import PointImage

    if len(points) <= MAX_MARKERS:
        order = np.random.default_rng(0).permutation(len(points))  # so that no class is on top
        fills = shades if colormap is None else colormap(shades[:, 0])
        area = np.clip(8000 / len(points), 7, 30)
        ax.scatter(*points[order].T, c=fills[order], s=area, alpha=0.85, linewidths=0)
        return
    ax.add_image(PointImage(ax, points, np.ascontiguousarray(shades.T), colormap))
    # A legend avoids markers but not images, so give it some that cannot be seen.
    ax.scatter(*points[:: len(points) // MAX_MARKERS].T, s=0, color="none")
    ax.update_datalim(
        [[column.min() for column in points.T], [column.max() for column in points.T]]
    )
    ax.autoscale_view()


def _draw_values(ax: Any, points: Floats, y: np.ndarray, title: str) -> None:
    from matplotlib import dates
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    values = dates.date2num(y) if y.dtype.kind == "M" else y.astype(float)
    is_known = ~np.isnan(values)
    finite = values[np.isfinite(values)]
    if not len(finite):
        raise ValueError("y has no finite value to colour the points by.")
    if not is_known.all():
        _draw_points(ax, points[~is_known], np.full((len(values) - is_known.sum(), 3), GREY))
    low = np.quantile(finite, CLIPPED_FRACTION, method="lower")
    high = np.quantile(finite, 1 - CLIPPED_FRACTION, method="higher")
    if low == high:
        low, high = finite.min(), finite.max()
    values = values[is_known]
    ends = [["neither", "max"], ["min", "both"]][int(values.min() < low)][int(values.max() > high)]
    scale = ScalarMappable(Normalize(low, high))
    bar = ax.figure.colorbar(scale, ax=ax, extend=ends)
    bar.set_label(title, **PLAIN_TEXT)
    if y.dtype.kind == "M":
        bar.locator = dates.AutoDateLocator()
        bar.formatter = dates.ConciseDateFormatter(bar.locator)
    fractions = np.asarray(scale.norm(values.clip(low, high)))
    _draw_points(ax, points[is_known], fractions[:, None], scale.cmap)


def _places(points: Floats, codes: Ints, named: Ints) -> list[_Place]:
    """Put each name where its class is dense and others are not, clear of the earlier names."""
    cells = np.zeros(len(points), int)
    for column in points.T:
        fractions = (column - column.min()) / (np.ptp(column) or 1)
        cells = cells * GRID_SIDE + (fractions * (GRID_SIDE - 1)).round().astype(int)

    def counts_of(chosen: Ints) -> Ints:
        return np.bincount(chosen, minlength=GRID_SIDE**2).reshape(GRID_SIDE, GRID_SIDE)

    density = ndimage.gaussian_filter(counts_of(cells[codes != NOISE]), 1.5, output=float)
    vacancy = np.ones_like(density)
    places = []
    for code in named:
        members = np.flatnonzero(codes == code)
        counts = counts_of(cells[members])
        own_density = ndimage.gaussian_filter(counts, 1.5, output=float)
        purity = np.divide(own_density, density, out=np.zeros_like(density), where=counts > 0)
        cell = (own_density * purity * vacancy).argmax()
        position = points[members[cells[members] == cell]].mean(axis=0)
        places.append(_Place(position, purity.flat[cell]))
        around = [slice(max(0, i - CLEARANCE), i + CLEARANCE + 1) for i in divmod(cell, GRID_SIDE)]
        vacancy[tuple(around)] /= 100
    return places


def _are_values(y: np.ndarray) -> bool:
    """Return whether y looks like measurements, and not like classes."""
    if y.dtype.kind not in "iufM":
        return False
    distinct = np.unique(y[~np.isnan(y)])
    if y.dtype.kind in "iu":
        return len(distinct) > max(MAX_NAMES, MAX_CLASSES_PER_POINT * len(y))
    if y.dtype.kind == "f" and (distinct != distinct.round()).any():
        return True
    return len(distinct) > MAX_NAMES


def _is_noise(y: np.ndarray) -> np.ndarray:
    """Return which labels are missing, or are −1 as a clusterer means it."""
    if y.dtype.kind == "O":
        return np.array([is_missing(label) or label == NOISE for label in y])
    if y.dtype.kind not in "ifM":
        return np.zeros(len(y), bool)
    is_noise = np.isnan(y)
    if y.dtype.kind == "M":
        return is_noise
    others = y[~is_noise & (y != NOISE)]
    # −1 is a class among other negative ones, and as the opposite of 1.
    if (others < 0).any() or (len(others) and (others == 1).all()):
        return is_noise
    is_noise |= y == NOISE
    return is_noise


def _classes_of(y: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the classes and each point's code, which is `NOISE` where it has none."""
    is_noise = _is_noise(y)
    codes = np.full(len(y), NOISE)
    if is_noise.all():
        return y[:0], codes
    labels = y[~is_noise]
    try:
        classes, codes[~is_noise] = encode(labels)
    except TypeError as error:
        raise ValueError(f"y mixes text and numbers: {error}") from None
    return classes, codes


def _draw_classes(ax: Any, points: Floats, y: np.ndarray, names: str | None) -> None:
    classes, codes = _classes_of(y)
    fills = palette(len(classes))
    _draw_points(ax, points, fills[codes])
    sizes = np.bincount(codes[codes != NOISE], minlength=len(classes))
    if len(points) > MAX_MARKERS and len(classes) <= MAX_NAMES:
        is_rare = np.isin(codes, np.flatnonzero(sizes < RARE_FRACTION * len(points)))
        ax.scatter(*points[is_rare].T, c=fills[codes[is_rare]], s=7, linewidths=0)
    if names is None:
        return
    named = np.argsort(-sizes, kind="stable")[:MAX_NAMES][::-1]  # the small have the first choice
    texts = {
        code: f"{classes[code]:.15g}" if y.dtype.kind == "f" else str(classes[code])
        for code in named
    }
    places = [] if names == "legend" else _places(points, codes, named)
    are_apart = sum(place.purity for place in places) >= MIN_PURITY * len(named)
    if names == "text" or (names == "auto" and are_apart):
        for code, place in zip(named, places, strict=True):
            ax.annotate(
                texts[code],
                place.position,
                ha="center",
                va="bottom",
                xytext=(0, 5),  # or it would hide a tight cluster
                textcoords="offset points",
                fontsize="small",
                color="black",
                bbox={**_NAME_BOX, "edgecolor": fills[code]},
                **PLAIN_TEXT,
            )
        return
    handles = [ax.scatter([], [], color=fills[code], label=texts[code]) for code in sorted(named)]
    if (codes == NOISE).any():
        handles.append(ax.scatter([], [], color=GREY, label="no label"))
    title = f"largest {len(named)} of {len(classes):,}" if len(classes) > len(named) else None
    add_legend(ax, handles, fontsize="small", ncols=-(-len(handles) // LEGEND_ROWS), title=title)


@documented(ax=AX_DOC)
def embedding(
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    continuous: bool | None = None,
    names: str | None = "auto",
    ax: Any = None,
) -> Any:
    """Draw points in the plane, such as the output of t-SNE or UMAP, however many they are.

    Up to 2,000 points are markers. More are aggregated to pixels: each has the mean colour of its
    points, whatever their order, and is stronger the more they are. That is done again for every
    zoom and resolution. Among up to 40 classes, one of under 0.1% of the points also gets markers.

    Parameters
    ----------
    X : array-like of shape (n_samples, 2)
        The points.
    y : array-like of shape (n_samples,), default=None
        Classes, clusters or continuous values, which colour the points. Missing ones are grey, and
        so is the class -1, which clusterers give to noise, unless the classes are -1 and 1, or
        others are negative.
    continuous : bool, default=None
        Whether y holds values for a colour bar, which spans the middle 99% of them. None takes
        as values any fractions, over 40 different floats or dates, and over 40 different integers
        if they average under 20 points each.
    names : {"auto", "text", "legend"} or None, default="auto"
        How the classes are named: by text on each, or in a legend. "auto" is text unless the
        classes overlap. Only the 40 largest are named.
    {ax}

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml import plot
    >>> points, kinds = [[0, 0], [0, 1], [9, 9]], ["cat", "cat", "dog"]
    >>> ax = plot.embedding(points, kinds, ax=Figure().subplots())
    >>> sorted(text.get_text() for text in ax.texts)
    ['cat', 'dog']
    """
    params.check_params("embedding", _RULES, locals())
    matrix, schema = learn(X)
    if matrix.shape[1] != 2:
        raise ValueError(
            f"A map needs 2 columns, but X has {matrix.shape[1]}. Embed it with n_components=2."
        )
    check_finite(matrix, schema)
    points = np.array(dense(matrix), float)
    given = np.zeros(len(points), int) if y is None else np.asarray(y)
    if given.dtype.kind == "U" and not hasattr(y, "dtype"):
        given = np.asarray(y, object)  # or a NaN in a list of text would be the class "nan"
    if given.shape not in ((len(points),), (len(points), 1)):
        raise ValueError(f"y needs one item for each of {len(points)} points, not {given.shape}.")
    given = given.reshape(-1)
    if continuous is None:
        continuous = _are_values(given)
    if continuous and given.dtype.kind not in "biufM":
        raise ValueError(f"continuous=True needs numbers, but y has the dtype {given.dtype}.")

    ax = axes_or_current(ax)
    if continuous:
        _draw_values(ax, points, given, str(getattr(y, "name", None) or ""))
    else:
        _draw_classes(ax, points, given, None if y is None else names)
    ax.set(xticks=[], yticks=[])
    if schema.names:
        label_axes(ax, *schema.names)
    return ax
