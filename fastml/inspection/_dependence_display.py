"""Plots of partial dependence. scikit-learn's display draws them, and this one adds the units."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.inspection import PartialDependenceDisplay as SklearnPartialDependenceDisplay
from sklearn.utils import Bunch
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from fastml._base.categories import is_missing
from fastml._base.dask_input import compute_together
from fastml._base.docstrings import documented
from fastml.inspection._columns import as_table
from fastml.inspection._dependence import DATA_DOC, SETTINGS_DOC, partial_dependence
from fastml.inspection._grid import Features, quantiles

DECILES = np.arange(1, 10) / 10
# What scikit-learn writes on the vertical axis
BARE_LABEL = "Partial dependence"
# The least width and height of each plot in a new figure
PLOT_INCHES = (3.8, 3.8)
# The gaps between plots, as fractions of the width and the height of their axes
COLUMN_GAP, ROW_GAP = 0.3, 0.45
# Categories are written upright below a plot. Each character takes this height, up to a limit.
CHARACTER_INCHES, MAX_CHARACTERS = 0.07, 40


def _plotted_columns(entry: Any, columns: Features) -> tuple[int, ...]:
    """Return the one or two columns of a plot."""
    items = list(entry) if np.iterable(entry) and not isinstance(entry, str) else [entry]
    if len(items) not in (1, 2) or not all(isinstance(item, Integral | str) for item in items):
        raise ValueError(
            f"Each entry in features must be either an int, a name, or a pair. Got {entry!r}."
        )
    for item in items:
        if isinstance(item, Integral) and int(item) >= len(columns.names):
            raise ValueError(
                f"All entries of features must be less than {len(columns.names)}, the number of "
                f"names. Got {item}."
            )
    return tuple(map(columns.index, items))


def _check_plot(kind: str, is_categorical: tuple[bool, ...]) -> None:
    if len(set(is_categorical)) > 1:
        raise ValueError(
            "Two-way partial dependence plots are not supported for pairs of a numeric and a "
            "categorical feature. partial_dependence gives their numbers."
        )
    if kind != "average" and len(is_categorical) == 2:
        raise ValueError(
            "ICE plot cannot be rendered for 2-way feature interactions. Give kind as a list, with "
            "'average' for each pair."
        )
    if kind != "average" and any(is_categorical):
        raise ValueError(
            "It is not possible to display individual effects of a categorical feature. Give kind "
            "as a list, with 'average' for it."
        )


def _check_subsample(subsample: Any) -> None:
    if isinstance(subsample, Integral):
        if int(subsample) < 1:
            raise ValueError(f"When an integer, subsample={subsample} should be positive.")
    elif isinstance(subsample, Real) and not 0 < float(subsample) < 1:
        raise ValueError(
            f"When a floating-point, subsample={subsample} should be in the (0, 1) range."
        )


def _class_index(estimator: Any, target: Any) -> int:
    """Return the output of a classifier that is drawn."""
    classes = np.asarray(estimator.classes_, object).tolist()
    if len(classes) <= 2:
        return 0
    if target is None:
        raise ValueError(f"target must be specified for multi-class models: one of {classes}.")
    if target not in classes:
        raise ValueError(f"target not in est.classes_, got {target!r}. The classes are {classes}.")
    return classes.index(target)


def _output_index(result: Bunch, target: Any) -> int:
    """Return the output of a regressor that is drawn."""
    n_outputs = len(result.average if "average" in result else result.individual)
    if n_outputs == 1:
        return 0
    if target is None:
        raise ValueError("target must be specified for multi-output models: an output's number.")
    if not isinstance(target, Integral) or not 0 <= int(target) < n_outputs:
        raise ValueError(
            f"target must be in [0, n_tasks], and below n_tasks={n_outputs}. Got {target!r}."
        )
    return int(target)


def _as_labels(values: np.ndarray) -> np.ndarray:
    """Return categories as bars can be placed: as numbers if none is missing, or else as text."""
    if values.dtype.kind in "biuf" and not np.isnan(values).any():
        return values
    return np.array(["missing" if is_missing(value) else str(value) for value in values], object)


def _drop_missing(result: Bunch) -> None:
    """Remove a missing value from each axis of a pair, since contours have no place for it."""
    kept = [~np.isnan(values.astype(float)) for values in result.grid_values]
    result.average = result.average[:, kept[0]][:, :, kept[1]]
    result.grid_values = [v[keep] for v, keep in zip(result.grid_values, kept, strict=True)]


def _longest_category(results: list[Bunch]) -> int:
    """Return the most characters of any text on a horizontal axis."""
    values = [value for result in results for value in result.grid_values[-1]]
    return max((len(value) for value in values if isinstance(value, str)), default=0)


def _new_axes(n_plots: int, n_cols: int, longest_category: int) -> Any:
    """Return the axes of a new figure that has room for the plots and their labels."""
    from matplotlib import pyplot

    n_cols = min(n_cols, n_plots)
    width, height = PLOT_INCHES
    label_height = CHARACTER_INCHES * min(longest_category, MAX_CHARACTERS)
    needed = n_cols * width, math.ceil(n_plots / n_cols) * (height + label_height)
    size = np.maximum(needed, pyplot.rcParams["figure.figsize"])
    # A constrained layout would refuse a script's own `tight_layout` once there is a colour bar.
    figure, ax = pyplot.subplots(figsize=tuple(size), layout="tight")
    axes_height = height / (1 + ROW_GAP)
    figure.subplots_adjust(wspace=COLUMN_GAP, hspace=ROW_GAP + label_height / axes_height)
    return ax


def _units(result: Bunch, centered: bool) -> str:
    if centered:
        return f"{result.units}, centred"
    return f"{result.units} − baseline" if result.excludes_baseline else result.units


class PartialDependenceDisplay(SklearnPartialDependenceDisplay):
    """Plots of partial dependence and ICE curves, which state their units.

    Make one with `from_estimator`. `plot` draws it again.

    Parameters
    ----------
    pd_results : list of Bunch
        The result of `partial_dependence` for each plot.
    features : list of tuples of int
        The one or two columns of each plot.
    feature_names : list of str
        The names of all the columns.
    target_idx : int
        The output that is drawn.
    deciles : dict
        The deciles of each numeric column, by its number. They are marked on its axis.
    kind : {"average", "individual", "both"} or a list of them, default="average"
        What each plot shows.
    subsample : int, float or None, default=1000
        The number or fraction of the ICE curves that are drawn. None is all.
    random_state : int, RandomState or None, default=None
        Seeds the choice of those curves.
    is_categorical : list of tuples of bool, default=None
        Whether each column of each plot is categorical. None is none.

    Attributes
    ----------
    figure_ : Figure
        The figure.
    bounding_ax_ : Axes or None
        The axes that were divided among the plots, or None if each was given its own.
    axes_ : ndarray of Axes
        The axes of each plot, and None in an empty place of the grid. Each array below has None for
        a plot that lacks its kind of artist.
    lines_ : ndarray of artists
        The curves of each plot.
    bars_ : ndarray of artists
        The bars of a categorical feature.
    contours_ : ndarray of artists
        The contours of a pair of numeric features.
    heatmaps_ : ndarray of artists
        The image of a pair of categorical features.
    deciles_vlines_ : ndarray of artists
        The marks of the deciles on the horizontal axis.
    deciles_hlines_ : ndarray of artists
        Those on the vertical axis of a pair.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from fastml.inspection import PartialDependenceDisplay
    >>> from fastml.tree import DecisionTreeClassifier
    >>> X, y = [[i % 2, i % 3] for i in range(60)], [i % 2 for i in range(60)]
    >>> model, ax = DecisionTreeClassifier().fit(X, y), Figure().subplots()
    >>> display = PartialDependenceDisplay.from_estimator(model, X, [0, 1], ax=ax)
    >>> print(display.axes_[0, 0].get_ylabel())
    Partial dependence
    (probability)
    """

    @classmethod
    @documented(data=DATA_DOC, settings=SETTINGS_DOC)
    def from_estimator(
        cls,
        estimator: Any,
        X: ArrayLike,
        features: Any,
        *,
        sample_weight: ArrayLike | None = None,
        categorical_features: Any = None,
        feature_names: Any = None,
        target: Any = None,
        response_method: str = "auto",
        n_cols: int = 3,
        grid_resolution: int = 100,
        percentiles: tuple[float, float] = (0.05, 0.95),
        custom_values: dict[Any, Any] | None = None,
        method: str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        line_kw: dict[str, Any] | None = None,
        ice_lines_kw: dict[str, Any] | None = None,
        pd_line_kw: dict[str, Any] | None = None,
        contour_kw: dict[str, Any] | None = None,
        ax: Any = None,
        kind: str | list[str] = "average",
        centered: bool = False,
        subsample: float | None = 1000,
        random_state: Any = None,
    ) -> Self:
        """Compute the partial dependence on each feature or pair, and draw it.

        Parameters
        ----------
        {data}
        features : list of int, str, or pairs of them
            The columns of each plot. A pair is two numeric columns, or two categorical ones.
        {settings}
        target : label or int, default=None
            The class to draw if there are more than two, or the output of a regressor of several.
        kind : {"average", "individual", "both"} or a list of them, default="average"
            The mean, the rows' own curves, or both, for all the plots or for each.
        centered : bool, default=False
            Start each curve at zero.
        subsample : int, float or None, default=1000
            The number or fraction of the rows' curves that are drawn. The mean is of all the rows.
        random_state : int, RandomState or None, default=None
            Seeds the choice of those curves.
        ax : Axes or array-like of Axes, default=None
            One to divide among the plots, or one for each. None is a new figure.
        n_cols : int, default=3
            The maximum number of plots in a row, where one is divided.
        line_kw : dict, default=None
            Matplotlib's options for all the lines.
        ice_lines_kw : dict, default=None
            Options for the rows' own curves, which take precedence.
        pd_line_kw : dict, default=None
            Options for the mean curve, which take precedence.
        contour_kw : dict, default=None
            Options for the contours of a pair of numeric features.
        n_jobs : int, default=None
            The number of joblib's workers, which share the plots. None is one. fastml's models use
            their own threads.
        verbose : int, default=0
            How much joblib reports.

        Returns
        -------
        PartialDependenceDisplay
            The display, already drawn.
        """
        check_is_fitted(estimator)
        given, sample_weight = compute_together(X=X, sample_weight=sample_weight)
        table = as_table(given)
        columns = Features(table, feature_names, categorical_features)
        if isinstance(features, str | Integral) or not len(features):
            raise ValueError(f"features must be a list, with an entry for each plot: {features!r}.")
        plots = [_plotted_columns(entry, columns) for entry in features]
        kinds = [kind] * len(plots) if isinstance(kind, str) else kind
        if len(kinds) != len(plots):
            raise ValueError(
                "When `kind` is provided as a list of strings, it should contain as many elements "
                f"as `features`: {len(plots)}, not {len(kinds)}."
            )
        numbers = {j: columns.numbers(j) for plot in plots for j in plot}
        deciles = {
            j: quantiles(values, DECILES)
            for j, values in numbers.items()
            if values is not None and j not in columns.declared_categorical
        }
        is_categorical = [tuple(j not in deciles for j in plot) for plot in plots]
        for plot_kind, flags in zip(kinds, is_categorical, strict=True):
            _check_plot(plot_kind, flags)
        _check_subsample(subsample)
        target_idx = _class_index(estimator, target) if is_classifier(estimator) else None

        results = Parallel(n_jobs, verbose=verbose)(
            delayed(partial_dependence)(
                estimator,
                table,
                plot,
                sample_weight=sample_weight,
                categorical_features=categorical_features,
                feature_names=feature_names,
                response_method=response_method,
                percentiles=percentiles,
                grid_resolution=grid_resolution,
                custom_values=custom_values,
                method=method,
                kind=plot_kind,
            )
            for plot, plot_kind in zip(plots, kinds, strict=True)
        )
        for result, flags in zip(results, is_categorical, strict=True):
            if any(flags):
                result.grid_values = list(map(_as_labels, result.grid_values))
            elif len(flags) == 2:
                _drop_missing(result)
        display = cls(
            results,
            features=plots,
            feature_names=columns.names,
            target_idx=_output_index(results[0], target) if target_idx is None else target_idx,
            deciles=deciles,
            kind=kind,
            subsample=subsample,
            random_state=random_state,
            is_categorical=is_categorical,
        )
        return display.plot(
            ax=ax,
            n_cols=n_cols,
            line_kw=line_kw,
            ice_lines_kw=ice_lines_kw,
            pd_line_kw=pd_line_kw,
            contour_kw=contour_kw,
            centered=centered,
        )

    def plot(
        self,
        *,
        ax: Any = None,
        n_cols: int = 3,
        line_kw: dict[str, Any] | None = None,
        ice_lines_kw: dict[str, Any] | None = None,
        pd_line_kw: dict[str, Any] | None = None,
        contour_kw: dict[str, Any] | None = None,
        bar_kw: dict[str, Any] | None = None,
        heatmap_kw: dict[str, Any] | None = None,
        pdp_lim: dict[int, tuple[float, float]] | None = None,
        centered: bool = False,
    ) -> Self:
        """Draw the plots, and return the display.

        Parameters
        ----------
        ax : Axes or array-like of Axes, default=None
            One to divide among the plots, or one for each. None is a new figure.
        n_cols : int, default=3
            The maximum number of plots in a row, where one is divided.
        line_kw : dict, default=None
            Matplotlib's options for all the lines.
        ice_lines_kw : dict, default=None
            Options for the rows' own curves, which take precedence.
        pd_line_kw : dict, default=None
            Options for the mean curve, which take precedence.
        contour_kw : dict, default=None
            Options for the contours of a pair of numeric features.
        bar_kw : dict, default=None
            Options for the bars of a categorical feature.
        heatmap_kw : dict, default=None
            Options for the image of a pair of categorical features.
        pdp_lim : dict, default=None
            The least and greatest value shown, under 1 for single features and under 2 for pairs.
        centered : bool, default=False
            Start each curve at zero.
        """
        if ax is None:
            ax = _new_axes(len(self.features), n_cols, _longest_category(self.pd_results))
        super().plot(
            ax=ax,
            n_cols=n_cols,
            line_kw=line_kw,
            ice_lines_kw=ice_lines_kw,
            pd_line_kw=pd_line_kw,
            contour_kw=contour_kw,
            bar_kw=bar_kw,
            heatmap_kw=heatmap_kw,
            pdp_lim=pdp_lim,
            centered=centered,
        )
        self._state_units(centered)
        for axes, plot in zip(self.axes_.flat, self.features, strict=False):
            self._keep_text_plain(axes, plot)
        return self

    def _state_units(self, centered: bool) -> None:
        """Add the units to the vertical axis of a single feature, and above the plot of a pair."""
        if not all("units" in result for result in self.pd_results):  # scikit-learn's results
            return
        units = [_units(result, centered) for result in self.pd_results]
        is_mixed = len({u for u, p in zip(units, self.features, strict=True) if len(p) == 1}) > 1
        has_label = False
        for axes, plot, own_units in zip(self.axes_.flat, self.features, units, strict=False):
            earlier = axes.get_ylabel()
            if len(plot) == 2:
                if not axes.get_title():
                    axes.set_title(own_units, fontsize="medium")
                continue
            # scikit-learn labels only the first plot of a row, and that may be a pair's.
            if earlier == BARE_LABEL or (not earlier and (is_mixed or not has_label)):
                axes.set_ylabel(f"{BARE_LABEL}\n({own_units})")
            elif earlier.startswith(f"{BARE_LABEL}\n(") and own_units not in earlier:
                axes.set_ylabel(f"{earlier.removesuffix(')')}; {own_units})")  # a second model's
            has_label = True

    def _keep_text_plain(self, axes: Any, plot: tuple[int, ...]) -> None:
        """Keep matplotlib from reading a `$` in a column's name or category as mathematics."""
        names = [str(self.feature_names[j]) for j in plot]
        for axis in (axes.xaxis, axes.yaxis):
            if axis.label.get_text() in names:
                axis.label.set(parse_math=False, usetex=False)
                if any(j not in self.deciles for j in plot):
                    for text in axis.get_ticklabels():
                        text.set(parse_math=False, usetex=False)
