"""Gradient boosting on histograms: the classifier and the regressor."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import CLASS_WEIGHT, weights_of_classes
from fastml._base.estimator import keep_params
from fastml.ensemble._booster_targets import CLASSIFICATION_LOSSES, REGRESSION_LOSSES
from fastml.ensemble._histogram_booster import HistGradientBoosting
from fastml.ensemble._offset_prediction import OffsetClassificationBooster, OffsetRegressionBooster
from fastml.ensemble._raw_metrics import CLASSIFICATION_METRICS, REGRESSION_METRICS, RawMetric
from fastml.ensemble._validation import Dataset
from fastml_kernels.boosting.losses import (
    BoostingLoss,
    HessianScales,
    SoftLabelRegression,
    TweedieRegression,
)
from fastml_kernels.data.distributed import class_totals, per_row
from fastml_kernels.runtime.arrays import Floats

# The fraction of the errors that Huber's loss squares, unless `quantile` is given.
DEFAULT_HUBER_QUANTILE = 0.9


class HistGradientBoostingClassifier(OffsetClassificationBooster, HistGradientBoosting):
    """Histogram gradient boosting for classification: for large tables, with categories and NaN.

    Parameters
    ----------
    loss : {"log_loss", "exponential"} or callable, default="log_loss"
        The exponential loss is AdaBoost's, for two classes. A callable ``loss(y, raw)`` gets the
        classes' indices and the raw predictions, and returns the gradient and the Hessian in the
        shape of `raw`. For targets that are probabilities, use
        ``HistGradientBoostingRegressor(loss="log_loss")``.
    learning_rate : float, default=0.1
        The factor that shrinks each tree.
    max_iter : int, default=100
        The maximum number of rounds.
    max_leaf_nodes : int or None, default=31
        The maximum number of a tree's leaves. The leaf whose split gains most is split next.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_leaf : int, default=20
        The minimum number of samples in a leaf.
    min_child_weight : float, default=0.0
        The minimum sum of weighted Hessians in a leaf.
    min_split_gain : float, default=0.0
        The gain that a split must exceed: its children's G²/(H + `l2_regularization`) less its
        node's, for the sums G of gradients and H of Hessians.
    l1_regularization : float, default=0.0
        The L1 penalty on leaf values, by which each leaf's sum of gradients shrinks towards zero.
    l2_regularization : float, default=0.0
        The L2 penalty on leaf values, which is added to each leaf's sum of Hessians.
    subsample : float, default=1.0
        The probability that a row is drawn for a tree.
    max_features_per_tree : float, default=1.0
        The fraction of the features that each tree draws.
    max_features : float, default=1.0
        The fraction of its tree's features that each node draws.
    max_bins : int, default=255
        The maximum number of bins of a numeric feature, besides that of missing values. It may be
        up to 65,535, but a feature of more than 255 takes four bytes a row in place of one.
        Categories have a bin each, but among more than `max_bins`, or 255, those with under seven
        rows are merged.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the second class's probability may only increase
        with it, only decrease, or do either. It needs two classes.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The groups of features, by index or name, that may interact. The rest form one more group.
    warm_start : bool, default=False
        Keep the fitted rounds, and add up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop when the score no longer rises. "auto" does so with more than 10,000 rows,
        or if `fit` gets `X_val`.
    scoring : str, callable or None, default="loss"
        The score that early stopping follows: the negated loss, a scorer or its name, or None for
        accuracy. "roc_auc", "roc_auc_ovr", "neg_log_loss" and "accuracy" are quick: they come from
        the running raw predictions.
    validation_fraction : float, int or None, default=0.1
        The fraction or number of rows held out, if `fit` gets no `X_val`. With None, early stopping
        follows the training score.
    n_iter_no_change : int, default=10
        Stop early when so many rounds have not raised the score by `tol`.
    tol : float, default=1e-7
        The least rise of the score that counts. With ``scoring="loss"`` and a first loss below
        0.01, it shrinks in proportion.
    restore_best : bool, default=False
        Whether to drop the rounds after the best, and their scores.
    verbose : int, default=0
        1 shows a progress bar, with the score that early stopping follows.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, and the validation set.
    class_weight : dict or "balanced", default=None
        Multiplies the sample weights by class. "balanced" is in inverse proportion to each class's
        number of rows.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    estimators_ : ndarray of shape (n_iter_, n_trees_per_iteration_)
        The trees, as `DecisionTreeRegressor`. The learning rate has not shrunk their values.
    n_iter_ : int
        The number of rounds.
    n_trees_per_iteration_ : int
        The number of trees in a round: 1 for two classes, and otherwise one for each class.
    do_early_stopping_ : bool
        Whether early stopping was on.
    train_score_ : ndarray of shape (n_iter_ + 1,)
        The training score at the start and after each round. A loss is negated. Without early
        stopping, it is empty.
    validation_score_ : ndarray of shape (n_iter_ + 1,)
        The score of the last validation set, at the start and after each round. Without one, it is
        empty.
    validation_scores_ : list of ndarray
        The scores of each validation set.
    best_iteration_ : int
        The number of rounds that gave the best score. Without early stopping, it is all of them.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the gain of all the splits.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which features are categorical, or None if none is.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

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
    _state: ClassVar = {**OffsetClassificationBooster._output_state, **HistGradientBoosting._state}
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
        min_child_weight: float = 0.0,
        min_split_gain: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features_per_tree: float = 1.0,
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
        restore_best: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        try:
            return super()._encode_y(y, n_samples, has_seen_y)
        except ValueError as error:
            if "Unknown label type: continuous" not in str(error):
                raise
            advice = "For soft labels, use HistGradientBoostingRegressor(loss='log_loss')."
            raise ValueError(f"{error} {advice}") from None

    def _raw_metric(self, data: Dataset) -> RawMetric | None:
        is_known = isinstance(self.scoring, str) and self.scoring in CLASSIFICATION_METRICS
        if not is_known or len(self.classes_) < 2:
            return None
        return CLASSIFICATION_METRICS[self.scoring](self._link_loss, data.y, data.sample_weight)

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


class HistGradientBoostingRegressor(OffsetRegressionBooster, HistGradientBoosting):
    """Histogram gradient boosting for regression: for large tables, with categories and NaN.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        One of "squared_error", "absolute_error", "huber", "quantile", "poisson" (for y ≥ 0),
        "gamma" (for y > 0), "tweedie" (for amounts that are often exactly zero) and "log_loss" (for
        probabilities, or soft labels). A callable ``loss(y, raw)`` gets the targets and the raw
        predictions, and returns the gradient and the Hessian.
    quantile : float, default=None
        The quantile to predict, which "quantile" needs. For Huber's loss, the fraction of the
        errors that are squared, where None is 0.9.
    power : float, default=1.5
        For the Tweedie loss, the power of the mean to which the variance is proportional. It lies
        between 1, which would be "poisson", and 2, which would be "gamma".
    learning_rate : float, default=0.1
        The factor that shrinks each tree.
    max_iter : int, default=100
        The maximum number of rounds.
    max_leaf_nodes : int or None, default=31
        The maximum number of a tree's leaves. The leaf whose split gains most is split next.
    max_depth : int, default=None
        The maximum depth of a tree. None sets no limit.
    min_samples_leaf : int, default=20
        The minimum number of samples in a leaf.
    min_child_weight : float, default=0.0
        The minimum sum of weighted Hessians in a leaf.
    min_split_gain : float, default=0.0
        The gain that a split must exceed: its children's G²/(H + `l2_regularization`) less its
        node's, for the sums G of gradients and H of Hessians.
    l1_regularization : float, default=0.0
        The L1 penalty on leaf values, by which each leaf's sum of gradients shrinks towards zero.
    l2_regularization : float, default=0.0
        The L2 penalty on leaf values, which is added to each leaf's sum of Hessians.
    subsample : float, default=1.0
        The probability that a row is drawn for a tree.
    max_features_per_tree : float, default=1.0
        The fraction of the features that each tree draws.
    max_features : float, default=1.0
        The fraction of its tree's features that each node draws.
    max_bins : int, default=255
        The maximum number of bins of a numeric feature, besides that of missing values. It may be
        up to 65,535, but a feature of more than 255 takes four bytes a row in place of one.
        Categories have a bin each, but among more than `max_bins`, or 255, those with under seven
        rows are merged.
    categorical_features : "from_dtype", "all", array-like or None, default="from_dtype"
        The features that are split into subsets: as indices, names or a mask. "from_dtype" takes
        those of a category dtype or of text.
    monotonic_cst : array-like of shape (n_features,) or dict, default=None
        1, −1 or 0 for each feature, or by name: the prediction may only increase with it, only
        decrease, or do either.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The groups of features, by index or name, that may interact. The rest form one more group.
    warm_start : bool, default=False
        Keep the fitted rounds, and add up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop when the score no longer rises. "auto" does so with more than 10,000 rows,
        or if `fit` gets `X_val`.
    scoring : str, callable or None, default="loss"
        The score that early stopping follows: the negated loss, a scorer or its name, or None for
        R². "neg_root_mean_squared_error", "neg_mean_squared_error" and "neg_mean_absolute_error"
        are quick: they come from the running raw predictions.
    validation_fraction : float, int or None, default=0.1
        The fraction or number of rows held out, if `fit` gets no `X_val`. With None, early stopping
        follows the training score.
    n_iter_no_change : int, default=10
        Stop early when so many rounds have not raised the score by `tol`.
    tol : float, default=1e-7
        The least rise of the score that counts. With ``scoring="loss"`` and a first loss below
        0.01, it shrinks in proportion.
    restore_best : bool, default=False
        Whether to drop the rounds after the best, and their scores.
    verbose : int, default=0
        1 shows a progress bar, with the score that early stopping follows.
    random_state : int, RandomState or None, default=None
        Seeds the draws of rows and features, and the validation set.
    n_jobs : int, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    estimators_ : ndarray of shape (n_iter_, n_trees_per_iteration_)
        The trees, as `DecisionTreeRegressor`. The learning rate has not shrunk their values.
    n_iter_ : int
        The number of rounds.
    n_trees_per_iteration_ : int
        The number of trees in a round: always 1.
    do_early_stopping_ : bool
        Whether early stopping was on.
    train_score_ : ndarray of shape (n_iter_ + 1,)
        The training score at the start and after each round. A loss is negated. Without early
        stopping, it is empty.
    validation_score_ : ndarray of shape (n_iter_ + 1,)
        The score of the last validation set, at the start and after each round. Without one, it is
        empty.
    validation_scores_ : list of ndarray
        The scores of each validation set.
    best_iteration_ : int
        The number of rounds that gave the best score. Without early stopping, it is all of them.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the gain of all the splits.
    is_categorical_ : ndarray of shape (n_features,) or None
        Which features are categorical, or None if none is.
    n_features_in_ : int
        The number of features in X.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had any.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingRegressor
    >>> X, y = [[1], [2], [None]] * 30, [5, 7, 0] * 30
    >>> HistGradientBoostingRegressor().fit(X, y).predict([[1], [None]]).round(2)
    array([5., 0.])
    """

    _rules: ClassVar = {
        **HistGradientBoosting._rules,
        "loss": params.one_of("tweedie", "log_loss") | REGRESSION_LOSSES,
        "power": params.real(1, 2, "()"),
        "quantile": params.real(0, 1, "[]") | params.NONE,
    }
    quantile: float | None
    power: float

    def __init__(
        self,
        loss: Any = "squared_error",
        *,
        quantile: float | None = None,
        power: float = 1.5,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        min_child_weight: float = 0.0,
        min_split_gain: float = 0.0,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        subsample: float = 1.0,
        max_features_per_tree: float = 1.0,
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
        restore_best: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def _named_loss(self) -> BoostingLoss:
        if self._loss_name == "tweedie":
            return TweedieRegression(float(self.power))
        if self._loss_name == "log_loss":
            return SoftLabelRegression(float(self.learning_rate))
        return super()._named_loss()

    def _raw_metric(self, data: Dataset) -> RawMetric | None:
        if not (isinstance(self.scoring, str) and self.scoring in REGRESSION_METRICS):
            return None
        return REGRESSION_METRICS[self.scoring](self._link_loss, data.y, data.sample_weight)

    def _loss_quantile(self) -> float:
        if self.quantile is None and self._loss_name == "quantile":
            raise ValueError("loss='quantile' needs the parameter quantile.")
        return DEFAULT_HUBER_QUANTILE if self.quantile is None else float(self.quantile)
