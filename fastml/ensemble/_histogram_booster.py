"""What the histogram gradient boosting estimators have in common: the course of their fit."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import check_scoring

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.estimator import updates
from fastml._base.folds import holdout_split
from fastml._base.schema import Schema, decoded
from fastml._base.state import Array, Value
from fastml._shared.tree_limits import SIZE_RULES, monotonic_signs
from fastml.ensemble._booster import TRAINING, VALIDATION, Booster, TrainingData
from fastml.ensemble._tree_factory import new_member, set_tree
from fastml.ensemble._validation import (
    ValidationData,
    hold_out_every_class,
    scored_rows,
    split_part,
    take_validation_data,
)
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.distributed_grower import DistributedGrower
from fastml_kernels.boosting.distributed_samples import DistributedSamples, sample_for_binning
from fastml_kernels.boosting.early_stopping import EarlyStopping
from fastml_kernels.boosting.exact_grower import least_squares_targets
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.histogram_grower import HistogramGrower
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import NO_LIMIT, SplitRules
from fastml_kernels.boosting.prediction import raw_predict
from fastml_kernels.boosting.rounds import (
    BoostingGrower,
    BoostingHistory,
    Evaluation,
    ValidationSet,
)
from fastml_kernels.data.bin_edges import Population
from fastml_kernels.data.binning import MIN_SAMPLES_PER_BIN, Bins, bin_rows, learn_bins
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.structure import Tree

# With more rows than this, `early_stopping="auto"` is on, as in scikit-learn.
AUTO_EARLY_STOPPING_SAMPLES = 10_000
# A raw prediction, its gradient and its hessian.
BYTES_PER_RAW_PREDICTION = 24
# The named values of `interaction_cst`, and how many features each allows on a path.
MAX_INTERACTING = {"no_interactions": 1, "pairwise": 2}


class _ScoredRows(NamedTuple):
    """The X that a scorer was given during a fit, and the running raw predictions for it."""

    X: np.ndarray
    raw: Floats  # (n_outputs, n_samples)


def _interaction_groups(interaction_cst: Any, schema: Schema) -> Ints:
    """Return which features each group holds. The features that are in none form a last group."""
    n_features = schema.n_features
    if interaction_cst is None or isinstance(interaction_cst, str):
        return frozen(np.empty((0, n_features), int))
    index_of: dict[Any, int] = {j: j for j in range(n_features)}
    index_of.update({name: j for j, name in enumerate(schema.names or ())})
    groups = np.zeros((len(interaction_cst) + 1, n_features), int)
    for k, group in enumerate(interaction_cst):
        if np.isscalar(group):
            raise ValueError(
                "Interaction constraints must be a sequence of tuples or lists, got: "
                f"{interaction_cst!r}."
            )
        if not all(isinstance(item, Integral | str) and item in index_of for item in group):
            raise ValueError(
                f"Interaction constraints must consist of integer indices in [0, n_features - 1] = "
                f"[0, {n_features - 1}], or columns' names, got invalid indices: {group!r}"
            )
        groups[k, [index_of[item] for item in group]] = 1
    groups[-1] = ~groups.any(axis=0)
    return frozen(groups)


def _limit(value: int | None) -> int:
    return NO_LIMIT if value is None else int(min(value, NO_LIMIT))


class HistGradientBoosting(Booster):
    """Features are binned once. Trees grow leaf-wise, and each leaf takes Newton's step."""

    _rules: ClassVar = {
        **Booster._rules,
        "categorical_features": SIZE_RULES["categorical_features"],
        "learning_rate": params.real(0, ends="()"),
        "max_iter": params.integer(1),
        "max_leaf_nodes": params.integer(2) | params.NONE,
        "max_depth": params.integer(1) | params.NONE,
        "min_samples_leaf": params.integer(1),
        "l2_regularization": params.real(0),
        "max_features": params.fraction("(]"),
        "max_bins": params.Rule(
            "an int in the range [2, 255]", lambda v: isinstance(v, Integral) and 2 <= int(v) <= 255
        ),
        "monotonic_cst": params.ARRAY | params.DICT | params.NONE,
        "interaction_cst": params.instance(list | tuple, "a list")
        | params.one_of(*MAX_INTERACTING)
        | params.NONE,
        "early_stopping": params.one_of("auto") | params.BOOLEAN,
        "scoring": params.instance(str, "a str") | params.CALLABLE | params.NONE,
        "validation_fraction": params.fraction("()") | params.integer(1) | params.NONE,
        "n_iter_no_change": params.integer(1),
    }
    _state: ClassVar = {
        **Booster._state,
        "do_early_stopping_": Value(bool),
        "train_score_": Array("f", ("training scores",)),
        "validation_score_": Array("f", ("validation scores",)),
    }
    _derived: ClassVar = (*Booster._derived, "n_iter_", "is_categorical_")
    _takes_sparse = False
    _fits_on_dask = True

    max_iter: int
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l2_regularization: float
    max_features: float
    max_bins: int
    monotonic_cst: Any
    interaction_cst: Any
    early_stopping: bool | str
    scoring: Any
    validation_fraction: float | None
    n_iter_no_change: int
    train_score_: Floats
    validation_score_: Floats
    _scored_rows: _ScoredRows | None = None  # set only while a scorer runs

    def _derive(self) -> None:
        super()._derive()
        self.n_iter_ = len(self._learning_rates)
        is_categorical = np.isin(np.arange(self.n_features_in_), list(self._schema.categories))
        self.is_categorical_ = is_categorical if is_categorical.any() else None

    def _apply_class_weight(self, y: Floats, sample_weight: Floats) -> Floats:
        """Return the rows' weights times those of their classes."""
        return sample_weight

    def _adjust_scales(self, y: Floats, scales: HessianScales) -> HessianScales:
        """Return the scales of hessians, allowing for the weights of classes."""
        return scales

    def _split_rules(self, loss: BoostingLoss) -> SplitRules:
        if self.monotonic_cst is not None and loss.n_outputs > 1:
            raise ValueError(
                "monotonic constraints are not supported for multiclass classification."
            )
        max_interacting = NO_LIMIT
        if isinstance(self.interaction_cst, str):
            max_interacting = MAX_INTERACTING[self.interaction_cst]
        one_output = least_squares_targets(np.empty(0))
        return SplitRules(
            max_leaf_nodes=_limit(self.max_leaf_nodes),
            max_depth=_limit(self.max_depth),
            min_samples_leaf=_limit(self.min_samples_leaf),
            feature_fraction=float(self.max_features),
            max_interacting=max_interacting,
            interaction_groups=_interaction_groups(self.interaction_cst, self._schema),
            monotonic_cst=monotonic_signs(self.monotonic_cst, self._schema, one_output),
            l2_regularization=float(self.l2_regularization),
        )

    def _check_validation_data(self, X: Any, y: Any, sample_weight: Any) -> ValidationData | None:
        """Return the checked `X_val`, `y_val` and `sample_weight_val`, if any was given."""
        if X is None and y is None and sample_weight is None:
            return None
        if X is None or y is None:
            given, lacking = ("y_val", "X_val") if X is None else ("X_val", "y_val")
            raise ValueError(f"{given} is provided, but {lacking} was not provided.")
        if not self.early_stopping:
            raise ValueError(
                "X_val and y_val are passed to fit while at the same time early_stopping is False."
            )
        X = self._checked(self._conform(X))
        y = self._encode_y(y, len(X), has_seen_y=True)
        sample_weight = check_sample_weight(sample_weight, len(X))
        return ValidationData(X, y, np.ones(len(y)) if sample_weight is None else sample_weight)

    def _fraction_to_hold_out(self, n_samples: int, validation: ValidationData | None) -> float:
        """Return the fraction of the training rows that becomes validation rows. It may be 0."""
        fraction = self.validation_fraction
        if fraction is None or validation is not None or not self.do_early_stopping_:
            return 0.0
        if isinstance(fraction, Integral):
            fraction /= n_samples
        if fraction >= 1:
            raise ValueError("validation_fraction leaves no rows to train on.")
        return fraction

    def _learn_bins(
        self, X: Floats, rows: Ints, sample_weight: Floats, population: Population | None = None
    ) -> Bins:
        return learn_bins(
            X,
            rows,
            sample_weight,
            self._schema.n_categories,
            self.max_bins,
            n_jobs=self.n_jobs,
            min_samples_per_bin=min(MIN_SAMPLES_PER_BIN, self.min_samples_leaf),
            population=population,
        )

    def _validation_set(self, validation: ValidationData | None) -> ValidationSet | None:
        if validation is None:
            return None
        raw = self._raw_of_matrix(validation.X).T.copy()
        samples = Samples(validation.y, validation.sample_weight, raw)
        return ValidationSet(validation.X, samples, self.n_jobs)

    def _evaluation(
        self, metrics: Mapping[str, Callable[[], float]], validation_set: ValidationSet | None
    ) -> Evaluation:
        """Return the evaluation that stops on the validation score, or else the training score."""
        early_stopping = EarlyStopping(
            VALIDATION if VALIDATION in metrics else TRAINING,
            self.n_iter_no_change,
            self.tol,
            scales_tol=self.scoring == "loss",
        )
        return Evaluation(
            metrics=metrics,
            validation_sets=[] if validation_set is None else [validation_set],
            early_stopping=early_stopping,
            includes_start=True,
        )

    def _loss_metrics(
        self, grower: BoostingGrower, loss: BoostingLoss, validation_set: ValidationSet | None
    ) -> dict[str, Callable[[], float]]:
        """Return the negated losses. The training loss is first, because it updates Huber's δ."""
        metrics: dict[str, Callable[[], float]] = {TRAINING: lambda: -grower.training_loss()}
        if validation_set is not None:
            metrics[VALIDATION] = lambda: -loss.mean_loss(validation_set.samples, self.n_jobs)
        return metrics

    def _scorer_metric(
        self, X: Floats, current_samples: Callable[[], Samples], history: BoostingHistory
    ) -> Callable[[], float]:
        """Return the metric that calls the user's scorer on this model and these rows."""
        scorer = check_scoring(self, self.scoring)
        X_decoded = decoded(X, self._schema)

        def score() -> float:
            samples = current_samples()
            weights = samples.sample_weight
            score_params = {"sample_weight": weights} if np.ptp(weights) else {}
            self._publish(history, self._wrap_tree)
            self._scored_rows = _ScoredRows(X_decoded, samples.raw)
            try:
                return float(scorer(self, X_decoded, self._decode_y(samples.y), **score_params))
            finally:
                del self._scored_rows

        return score

    def _check_names(self, X: Any) -> None:
        # A scorer gets an array, even if `fit` got a frame. That is no cause for a warning.
        if self._scored_rows is None or not isinstance(X, np.ndarray):
            super()._check_names(X)

    def _predict_raw(self, X: Any) -> Floats:
        if self._scored_rows is not None:
            if X is self._scored_rows.X:
                return self._scored_rows.raw.T.copy()
            if self._trees:  # the scorer asks about other rows, which need the latest trees
                self._derive()
        return super()._predict_raw(X)

    def _prepare_in_memory(
        self,
        data: TrainingData,
        validation: ValidationData | None,
        loss: BoostingLoss,
        rules: SplitRules,
        history: BoostingHistory,
    ) -> tuple[BoostingGrower, Evaluation]:
        """Hold out validation rows, find the baseline, and bin the training rows."""
        X, y, sample_weight = data
        rows = np.flatnonzero(sample_weight > 0)
        fraction = self._fraction_to_hold_out(len(rows), validation)
        if fraction:
            rows, validation_rows = holdout_split(
                sample_weight, self._strata(y), fraction, self._seed
            )
            if self.scoring != "loss" and self._has_classes:
                rows, validation_rows = hold_out_every_class(y, rows, validation_rows)
            validation = take_validation_data(X, y, sample_weight, validation_rows)
        n_bytes = BYTES_PER_RAW_PREDICTION * len(rows) * loss.n_outputs
        require_memory(n_bytes, f"Boosting {loss.n_outputs:,} outputs")
        if len(rows) < len(y):
            y = y[rows]
            sample_weight = sample_weight[rows]
        if self._trees:
            raw = self._raw_of_matrix(X).T.take(rows, axis=1)
        else:
            self._baseline = loss.baseline(y, sample_weight)
            raw = np.full((loss.n_outputs, len(rows)), self._baseline[:, None])
        # Once frozen, they need no conversion in each round.
        samples = Samples(frozen(y, float), frozen(sample_weight, float), raw)

        bins = self._learn_bins(X, rows, sample_weight)
        X_binned = bin_rows(bins, X, rows, self.n_jobs)
        scales = loss.hessian_scales(
            y, sample_weight, self._baseline, sample_weight.min(), sample_weight.mean()
        )
        scales = self._adjust_scales(y, scales)
        grower = HistogramGrower(bins, X_binned, samples, loss, rules, scales, self.n_jobs)
        if not self.do_early_stopping_:
            return grower, Evaluation()

        validation_set = self._validation_set(validation)
        if self.scoring == "loss":
            metrics = self._loss_metrics(grower, loss, validation_set)
        else:
            scored = scored_rows(sample_weight, self._strata(y), self._seed)
            X_scored = X[rows[scored]]
            metrics = {
                TRAINING: self._scorer_metric(X_scored, lambda: samples.take(scored), history)
            }
            if validation_set is not None:
                metrics[VALIDATION] = self._scorer_metric(
                    validation_set.X, lambda: validation_set.samples, history
                )
        return grower, self._evaluation(metrics, validation_set)

    def _prepare_distributed(
        self,
        data: TrainingData,
        validation: ValidationData | None,
        loss: BoostingLoss,
        rules: SplitRules,
    ) -> tuple[BoostingGrower, Evaluation]:
        """Do the same for rows on several machines. Each part holds out some rows of its own."""
        if self.do_early_stopping_ and self.scoring != "loss":
            raise ValueError(
                "On Dask, early stopping follows the loss. Leave scoring at its default."
            )
        fraction = self._fraction_to_hold_out(len(data.X), validation)
        X_sample, weights, population = sample_for_binning(data.X, data.sample_weight)
        rows = np.flatnonzero(weights)
        bins = self._learn_bins(X_sample, rows, weights[rows], population)
        initial_raw = None
        if self._trees:
            trees = [member._get_tree() for member in self._trees]
            initial_raw = partial(raw_predict, self._baseline, trees, self._learning_rates)
        has_classes = self._has_classes
        samples = DistributedSamples(
            data.X,
            data.y,
            data.sample_weight,
            bins,
            n_outputs=loss.n_outputs,
            has_classes=has_classes,
            split=partial(split_part, fraction=fraction, has_classes=has_classes, seed=self._seed),
            initial_raw=initial_raw,
        )
        if not self._trees:
            self._baseline = samples.start_from_baseline(loss)
        scales = self._adjust_scales(data.y, samples.hessian_scales(loss, self._baseline))
        grower = DistributedGrower(bins, samples, loss, rules, scales)
        if not self.do_early_stopping_:
            return grower, Evaluation()

        validation_set = self._validation_set(validation)
        metrics = self._loss_metrics(grower, loss, validation_set)
        if samples.has_validation_rows:
            metrics[VALIDATION] = lambda: -grower.validation_loss()
        return grower, self._evaluation(metrics, validation_set)

    def _wrap_tree(self, tree: Tree, seed: int) -> DecisionTreeRegressor:
        """Return a grown tree as an estimator with the default parameters."""
        member = new_member(
            DecisionTreeRegressor, {"n_outputs_": 1, "_features_with_missing": []}, self._schema
        )
        return set_tree(member, tree)

    def _publish_scores(self, scores: Mapping[str, list[float]]) -> None:
        self.n_iter_ = len(self._learning_rates)
        self.train_score_ = np.array(scores.get(TRAINING, []))
        self.validation_score_ = np.array(scores.get(VALIDATION, []))

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Add rounds of trees. `X_val` and `y_val` are validation rows for early stopping."""
        data, loss = self._begin_fit(X, y, sample_weight)
        iterations = self._new_iterations("max_iter", self.max_iter)
        rules = self._split_rules(loss)
        data = data._replace(sample_weight=self._apply_class_weight(data.y, data.sample_weight))
        validation = self._check_validation_data(X_val, y_val, sample_weight_val)
        if self.early_stopping == "auto":
            is_large = len(data.y) > AUTO_EARLY_STOPPING_SAMPLES
            self.do_early_stopping_ = is_large or validation is not None
        else:
            self.do_early_stopping_ = bool(self.early_stopping)

        history = BoostingHistory()
        if self._trees:
            history.scores[TRAINING] = self.train_score_.tolist()
            history.scores[VALIDATION] = self.validation_score_.tolist()
        if isinstance(data.X, DistributedArray):
            grower, evaluation = self._prepare_distributed(data, validation, loss, rules)
        else:
            grower, evaluation = self._prepare_in_memory(data, validation, loss, rules, history)
        self._boost(grower, history, iterations, evaluation)
        self._publish(history, self._wrap_tree)
        return self
