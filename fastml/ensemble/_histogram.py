"""Gradient boosting on histograms: the classifier and the regressor."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import CLASS_WEIGHT, weights_of_classes
from fastml._base.estimator import keep_params
from fastml.ensemble._booster import (
    CLASSIFICATION_LOSSES,
    REGRESSION_LOSSES,
    ClassificationBooster,
    RegressionBooster,
)
from fastml.ensemble._histogram_booster import HistGradientBoosting
from fastml_kernels.boosting.losses import HessianScales
from fastml_kernels.data.distributed import class_totals, per_row
from fastml_kernels.runtime.arrays import Floats

# The fraction of the errors that Huber's loss squares, unless `quantile` is given.
DEFAULT_HUBER_QUANTILE = 0.9


class HistGradientBoostingClassifier(ClassificationBooster, HistGradientBoosting):
    """Histogram gradient boosting for classification: for large tables, with categories and NaN.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        As in `GradientBoostingClassifier`.
    learning_rate, max_iter : float and int, default=0.1 and 100
        The factor that shrinks each tree, and the maximum number of rounds.
    max_leaf_nodes, max_depth, min_samples_leaf : int, default=31, None and 20
        The limits of a tree. The leaf whose split gains most is split next.
    l2_regularization : float, default=0.0
        The L2 penalty on leaf values, which is added to each leaf's sum of hessians.
    max_features : float, default=1.0
        The fraction of the features that each node draws.
    max_bins : int, default=255
        The maximum number of bins of a numeric feature, besides that of missing values. Categories
        have a bin each, but among more than `max_bins` those with under seven rows are merged.
    categorical_features, monotonic_cst
        As in `DecisionTreeClassifier`.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The groups of features, by index or name, that may interact. The rest form one more group.
    early_stopping : "auto" or bool, default="auto"
        "auto" stops early with more than 10,000 rows, or with `X_val`.
    scoring : str, callable or None, default="loss"
        The metric of early stopping: the loss, a scorer or its name, or `score` for None.
    validation_fraction : float, int or None, default=0.1
        The fraction or number of rows held out, if `fit` gets no `X_val`. With None, early stopping
        follows the training score.
    n_iter_no_change, tol : int and float, default=10 and 1e-7
        Stop when so many rounds have not raised the score by `tol`. For a first loss below 0.01,
        `tol` shrinks in proportion.
    class_weight : dict or "balanced", default=None
        Multiplies the rows' weights.
    warm_start, random_state, n_jobs, verbose
        As in `RandomForestClassifier`.

    Attributes
    ----------
    n_iter_, n_trees_per_iteration_ : int
        The number of rounds, and of trees in a round.
    do_early_stopping_ : bool
        Whether early stopping was on.
    train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,)
        With early stopping, the scores at the start and after each round. A loss is negated.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the gain of all the splits.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which features are categorical, or None if none is.
    classes_, n_features_in_, feature_names_in_
        As in `DecisionTreeClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingClassifier
    >>> X, y = [["red"], ["blue"], ["green"]] * 30, ["ripe", "sour", "sour"] * 30
    >>> HistGradientBoostingClassifier().fit(X, y).predict([["red"], ["blue"]]).tolist()
    ['ripe', 'sour']
    """

    _rules: ClassVar = {
        **HistGradientBoosting._rules,
        "loss": CLASSIFICATION_LOSSES,
        "class_weight": CLASS_WEIGHT,
    }
    _state: ClassVar = {**ClassificationBooster._output_state, **HistGradientBoosting._state}
    class_weight: Any

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _class_weights(self, y: Floats) -> Floats:
        counts = class_totals(y, None, len(self.classes_))
        return weights_of_classes(self.class_weight, self.classes_, counts)

    def _apply_class_weight(self, y: Floats, sample_weight: Floats) -> Floats:
        if self.class_weight is None:
            return sample_weight
        class_weights = self._class_weights(y)

        def multiply(codes: Floats, weights: Floats) -> Floats:
            return weights * class_weights[codes.astype(int)]

        sample_weight = per_row(multiply, y, sample_weight)
        check_sample_weight(sample_weight, len(y))
        return sample_weight

    def _adjust_scales(self, y: Floats, scales: HessianScales) -> HessianScales:
        if self.class_weight is None:
            return scales
        return scales.with_class_weights(self._class_weights(y))


class HistGradientBoostingRegressor(RegressionBooster, HistGradientBoosting):
    """Histogram gradient boosting for regression: for large tables, with categories and NaN.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        As in `GradientBoostingRegressor`.
    quantile : float, default=None
        The quantile to predict. For Huber's loss, the fraction of the errors that are squared,
        where None is 0.9.
    learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization
        As in `HistGradientBoostingClassifier`.
    max_features, max_bins, categorical_features, monotonic_cst, interaction_cst
        As in `HistGradientBoostingClassifier`.
    early_stopping, scoring, validation_fraction, n_iter_no_change, tol
        As in `HistGradientBoostingClassifier`.
    warm_start, random_state, n_jobs, verbose
        As in `HistGradientBoostingClassifier`.

    Attributes
    ----------
    n_iter_, n_trees_per_iteration_, do_early_stopping_, train_score_, validation_score_
        As in `HistGradientBoostingClassifier`.
    feature_importances_, is_categorical_, n_features_in_, feature_names_in_
        As in `HistGradientBoostingClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingRegressor
    >>> X, y = [[1], [2], [None]] * 30, [5, 7, 0] * 30
    >>> HistGradientBoostingRegressor().fit(X, y).predict([[1], [None]]).round(2)
    array([5., 0.])
    """

    _rules: ClassVar = {
        **HistGradientBoosting._rules,
        "loss": REGRESSION_LOSSES,
        "quantile": params.real(0, 1, "[]") | params.NONE,
    }
    quantile: float | None

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _loss_quantile(self) -> float:
        if self.quantile is None and self._loss_name == "quantile":
            raise ValueError("loss='quantile' needs the parameter quantile.")
        return DEFAULT_HUBER_QUANTILE if self.quantile is None else float(self.quantile)
