"""What the histogram gradient boosting estimators have in common: the course of their fit."""

import hashlib
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.callback import CallbackSupportMixin, with_callbacks

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.dask_input import compute_together
from fastml._base.estimator import updates
from fastml._base.folds import holdout_split
from fastml._base.sharing import kept
from fastml.ensemble._booster import TRAINING, VALIDATION, check_init_score
from fastml.ensemble._callbacks import CallbackTasks
from fastml.ensemble._histogram_rules import TREE_RULES, split_rules
from fastml.ensemble._histogram_scores import ScoredBooster
from fastml.ensemble._tree_factory import new_member
from fastml.ensemble._validation import (
    Dataset,
    hold_out_every_class,
    list_validation_sets,
    scored_rows,
    split_part,
    take_rows,
)
from fastml.tree import DecisionTreeRegressor
from fastml_kernels.boosting.distributed_grower import DistributedGrower
from fastml_kernels.boosting.distributed_samples import DistributedSamples, sample_for_binning
from fastml_kernels.boosting.gradients import Samples
from fastml_kernels.boosting.histogram_grower import HistogramGrower
from fastml_kernels.boosting.losses import BoostingLoss, HessianScales
from fastml_kernels.boosting.nodes import SplitRules
from fastml_kernels.boosting.prediction import raw_predict
from fastml_kernels.boosting.rounds import BoostingGrower, Evaluation
from fastml_kernels.data.bin_edges import Population
from fastml_kernels.data.binning import MIN_SAMPLES_PER_BIN, Bins, bin_rows, learn_bins
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.data.sparse_binning import SparseBinned, bin_sparse_rows
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.tree.structure import Tree

# With more rows than this, `early_stopping="auto"` is on, as in scikit-learn.
AUTO_EARLY_STOPPING_SAMPLES = 10_000
# A raw prediction, its gradient and its hessian.
BYTES_PER_RAW_PREDICTION = 24


def _copy_with_tree(prototype: Any, tree: Tree, seed: int) -> DecisionTreeRegressor:
    """Return a `new_member` with this tree. What derives from that is left to `PackedTrees`."""
    member = DecisionTreeRegressor.__new__(DecisionTreeRegressor)
    member.__dict__.update(vars(prototype))
    member._n_rows = sum(tree.sizes.tolist())
    member._set_tree(tree)
    return member


class HistGradientBoosting(CallbackSupportMixin, ScoredBooster):
    """Features are binned once. Trees grow leaf-wise, and each leaf takes Newton's step."""

    _sklearn_base: ClassVar = "BaseHistGradientBoosting"
    _rules: ClassVar = {
        **ScoredBooster._rules,
        **TREE_RULES,
        "learning_rate": params.real(0, ends="()"),
        "max_iter": params.integer(1),
    }
    _derived: ClassVar = (*ScoredBooster._derived, "is_categorical_")
    _fits_on_dask = True
    _size_param = "max_iter"

    max_iter: int
    min_samples_leaf: int
    max_bins: int

    def _derive(self) -> None:
        super()._derive()
        is_categorical = np.isin(np.arange(self.n_features_in_), list(self._schema.categories))
        self.is_categorical_ = is_categorical if is_categorical.any() else None

    def _checked(self, X: Matrix) -> Matrix:
        """Return X, in which any number is legal: an infinity has a bin like another value."""
        return X

    def _apply_class_weight(self, y: Floats, sample_weight: Floats) -> Floats:
        """Return the rows' weights times those of their classes."""
        return sample_weight

    def _adjust_scales(self, y: Floats, scales: HessianScales) -> HessianScales:
        """Return the scales of hessians, allowing for the weights of classes."""
        return scales

    def _stops_early_unasked(self, n_samples: int) -> bool:
        """Return whether `early_stopping="auto"` is on when there is no validation set."""
        return n_samples > AUTO_EARLY_STOPPING_SAMPLES

    def _check_qid(self, qid: Any, n_samples: int, name: str) -> Ints | None:
        """Return the code of each row's query, if this model ranks. `name` is the argument's."""
        return None

    def _holdout_split(self, data: Dataset, fraction: float) -> tuple[Ints, Ints]:
        """Return the sorted training rows, and about this fraction of the rows held out."""
        rows = holdout_split(data.sample_weight, self._strata(data.y), fraction, self._seed)
        if self.scoring != "loss" and self._has_classes:
            return hold_out_every_class(data.y, *rows)
        return rows

    def _scored_training_rows(self, data: Dataset) -> Ints:
        """Return the sample of the training rows on which a metric, but for the loss, is taken."""
        return scored_rows(data.sample_weight, self._strata(data.y), self._seed)

    def _check_training_set(self, given: Dataset) -> tuple[Dataset, BoostingLoss]:
        (X, y, sample_weight), loss = self._begin_fit(given.X, given.y, given.sample_weight)
        if isinstance(X, DistributedArray) and given.init_score is not None:
            raise ValueError(
                "On Dask, fit takes no init_score. Pass arrays in memory, or memory maps."
            )
        data = Dataset(
            X=X,
            y=y,
            sample_weight=self._apply_class_weight(y, sample_weight),
            init_score=check_init_score(given.init_score, len(y), loss.n_outputs, "init_score"),
            qid=self._check_qid(given.qid, len(y), "qid"),
        )
        return data, loss

    def _check_validation_set(self, given: Dataset, training: Dataset) -> Dataset:
        if not self.early_stopping:
            raise ValueError(
                "X_val and y_val are passed to fit while at the same time early_stopping is False."
            )
        if (given.init_score is None) != (training.init_score is None):
            raise ValueError("With X_val, pass both init_score and init_score_val, or neither.")
        named = {f"{name}_val": value for name, value in given._asdict().items()}
        given = Dataset(*compute_together(**named))
        X = self._checked(self._conform(given.X))
        n_samples = X.shape[0]
        n_outputs = self.n_trees_per_iteration_
        y = self._encode_y(given.y, n_samples, has_seen_y=True)
        sample_weight = check_sample_weight(given.sample_weight, n_samples)
        return Dataset(
            X=X,
            y=y,
            sample_weight=np.ones(n_samples) if sample_weight is None else sample_weight,
            init_score=check_init_score(given.init_score, n_samples, n_outputs, "init_score_val"),
            qid=self._check_qid(given.qid, n_samples, "qid_val"),
        )

    def _fraction_to_hold_out(self, n_samples: int, validation: list[Dataset]) -> float:
        """Return the fraction of the training rows that becomes validation rows. It may be 0."""
        fraction = self.validation_fraction
        if fraction is None or validation or not self.do_early_stopping_:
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
            int(self.max_bins),
            n_jobs=self.n_jobs,
            min_samples_per_bin=min(MIN_SAMPLES_PER_BIN, self.min_samples_leaf),
            population=population,
        )

    def _bin_rows(
        self, X: Matrix, rows: Ints, sample_weight: Floats
    ) -> tuple[Bins, Ints | SparseBinned]:
        """Return the bins of these rows in memory, and the rows binned."""
        if sparse.issparse(X):
            min_samples_leaf = int(min(self.min_samples_leaf, len(rows)))
            return bin_sparse_rows(
                X, rows, sample_weight, int(self.max_bins), min_samples_leaf, self.n_jobs
            )
        bins = self._learn_bins(X, rows, sample_weight)
        return bins, bin_rows(bins, X, rows, self.n_jobs)

    def _kept_bins(
        self, X_given: Any, X: Matrix, rows: Ints, sample_weight: Floats
    ) -> tuple[Bins, Ints | SparseBinned]:
        """Return `_bin_rows`, which a search keeps for candidates of the same rows and weights."""
        digests = [hashlib.sha256(frozen(array).data).digest() for array in (rows, sample_weight)]
        min_samples = self.min_samples_leaf
        if not sparse.issparse(X):
            min_samples = min(MIN_SAMPLES_PER_BIN, min_samples)
        settings = self._schema, self.max_bins, min_samples, digests
        return kept(X_given, "bins", settings, partial(self._bin_rows, X, rows, sample_weight))

    def _training_samples(
        self, X: Floats, rows: Ints, training: Dataset, loss: BoostingLoss
    ) -> Samples:
        """Return these rows of X with their raw predictions. A first fit finds the baseline."""
        # Once frozen, they need no conversion in each round.
        y = frozen(training.y, float)
        sample_weight = frozen(training.sample_weight, float)
        offsets = None if training.init_score is None else training.init_score.T
        if self._trees:
            raw = self._raw_of_matrix(X).T.take(rows, axis=1)
        else:
            if offsets is None:
                self._baseline = loss.baseline(y, sample_weight)
            else:
                self._baseline = loss.baseline_beside(Samples(y, sample_weight, offsets))
            raw = np.full((loss.n_outputs, len(rows)), self._baseline[:, None])
        if offsets is not None:
            raw += offsets
        return Samples(y, sample_weight, raw)

    def _hessian_scales(self, training: Dataset, loss: BoostingLoss) -> HessianScales:
        y = training.y
        weights = training.sample_weight
        # Beside offsets, the model's baseline says nothing of the size of a prediction.
        typical_raw = self._baseline if training.init_score is None else loss.baseline(y, weights)
        scales = loss.hessian_scales(y, weights, typical_raw, weights.min(), weights.mean())
        return self._adjust_scales(y, scales)

    def _prepare_in_memory(
        self,
        X_given: Any,
        data: Dataset,
        validation: list[Dataset],
        loss: BoostingLoss,
        rules: SplitRules,
        publish: Callable[[], None],
    ) -> tuple[BoostingGrower, Evaluation]:
        """Hold out validation rows, find the baseline, and bin the training rows."""
        X = data.X
        rows = np.flatnonzero(data.sample_weight > 0)
        fraction = self._fraction_to_hold_out(len(rows), validation)
        if fraction:
            rows, validation_rows = self._holdout_split(data, fraction)
            validation = [data.take(validation_rows)]
        n_bytes = BYTES_PER_RAW_PREDICTION * len(rows) * loss.n_outputs
        require_memory(n_bytes, f"Boosting {loss.n_outputs:,} outputs")
        training = data._replace(X=None)  # X is read in place, through `rows`
        if len(rows) < len(data.y):
            training = training.take(rows)
        training_loss = self._loss_on(loss, training)
        samples = self._training_samples(X, rows, training, training_loss)
        scales = self._hessian_scales(training, training_loss)

        bins, X_binned = self._kept_bins(X_given, X, rows, training.sample_weight)
        grower = HistogramGrower(bins, X_binned, samples, training_loss, rules, scales, self.n_jobs)
        if not self.do_early_stopping_:
            return grower, Evaluation()

        if self.scoring == "loss":
            metrics = {TRAINING: lambda: -grower.training_loss()}
        else:
            scored = self._scored_training_rows(training)
            sample = training.take(scored)
            metric = self._raw_metric(sample)
            if metric is None:
                sample = sample._replace(X=take_rows(X, rows[scored]))
                metric = self._scorer_metric(sample, publish)
            metrics = {TRAINING: lambda: metric(samples.raw.take(scored, axis=1))}
        return grower, self._evaluation(metrics, validation, loss, publish)

    def _prepare_distributed(
        self,
        data: Dataset,
        validation: list[Dataset],
        loss: BoostingLoss,
        rules: SplitRules,
        publish: Callable[[], None],
    ) -> tuple[BoostingGrower, Evaluation]:
        """Do the same for rows on several machines. Each part holds out some rows of its own."""
        if self.do_early_stopping_ and self.scoring != "loss":
            raise ValueError(
                "On Dask, early stopping follows the loss. Leave scoring at its default."
            )
        fraction = self._fraction_to_hold_out(len(data.X), validation)
        X_sample, weights, population = sample_for_binning(
            data.X, data.sample_weight, int(self.max_bins)
        )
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

        metrics = {TRAINING: lambda: -grower.training_loss()}
        if samples.has_validation_rows:
            metrics[VALIDATION] = lambda: -grower.validation_loss()
        return grower, self._evaluation(metrics, validation, loss, publish)

    @with_callbacks
    def _fit(self, given: Dataset, given_validation: Dataset) -> Self:
        """Fit to the user's arguments. Each of those for validation may be a list of sets."""
        data, loss = self._check_training_set(given)
        iterations = self._new_iterations("max_iter", self.max_iter)
        rules = split_rules(self, self._schema, loss.n_outputs)
        validation = [
            self._check_validation_set(each, data)
            for each in list_validation_sets(given_validation)
        ]
        if self.early_stopping == "auto":
            self.do_early_stopping_ = self._stops_early_unasked(len(data.y)) or bool(validation)
        else:
            self.do_early_stopping_ = bool(self.early_stopping)

        n_held_out_sets = int(self.validation_fraction is not None)
        history = self._earlier_history(len(validation) or n_held_out_sets)
        attributes = {"n_outputs_": 1, "_features_with_missing": []}
        prototype = new_member(DecisionTreeRegressor, attributes, self._schema)
        publish = partial(self._publish_rounds, history, partial(_copy_with_tree, prototype))
        prepare: Callable[..., tuple[BoostingGrower, Evaluation]]
        if isinstance(data.X, DistributedArray):
            prepare = self._prepare_distributed
            tasks = CallbackTasks(self, len(iterations), publish)
        else:
            prepare = partial(self._prepare_in_memory, given.X)
            tasks = CallbackTasks(
                self, len(iterations), publish, given.X, given.y, given.sample_weight
            )
        tasks.begin_fit()
        grower, evaluation = prepare(data, validation, loss, rules, publish)
        self._boost(grower, history, iterations, evaluation, [tasks.end_round], tasks.begin_round)
        publish()
        if self.restore_best:
            self._keep_rounds(self.best_iteration_)
        tasks.end_fit()
        return self

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        init_score: ArrayLike | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        init_score_val: Any = None,
    ) -> Self:
        """Add rounds of trees.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers, text or categories, with any missing values and infinities. A memory map is
            read in place, and a Dask collection is fitted on its workers.
        y : array-like of shape (n_samples,)
            The labels for a classifier, or numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each sample.
        init_score : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            An offset that is added to each row's raw prediction, such as the logarithm of its
            exposure. It has a column for each class if there are more than two. The model does not
            hold it: pass the new rows' own to `predict`.
        X_val : array-like of shape (n_val_samples, n_features) or list, default=None
            Validation rows for early stopping. For several sets, this and the arguments below are
            lists with an item for each. Early stopping follows the last.
        y_val : array-like of shape (n_val_samples,) or list, default=None
            The targets of the validation rows.
        sample_weight_val : array-like of shape (n_val_samples,) or list, default=None
            The weights of the validation rows.
        init_score_val : array-like or list, default=None
            The offsets of the validation rows, which are needed if there is an `init_score`.
        """
        return self._fit(
            Dataset(X, y, sample_weight, init_score),
            Dataset(X_val, y_val, sample_weight_val, init_score_val),
        )
