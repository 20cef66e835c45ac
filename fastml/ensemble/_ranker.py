"""Gradient boosting on histograms for ranking: LambdaMART."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_not_tiny, check_one_value, check_products
from fastml._base.estimator import keep_params, updates
from fastml._shared.query_input import check_qid
from fastml.ensemble._histogram_booster import HistGradientBoosting
from fastml.ensemble._validation import MAX_SCORED_SAMPLES, Dataset
from fastml.metrics import ndcg_score
from fastml_kernels.boosting.losses import BoostingLoss
from fastml_kernels.ranking.lambdas import Lambdas
from fastml_kernels.ranking.loss import LambdaRank
from fastml_kernels.ranking.ndcg import mean_ndcg_of
from fastml_kernels.ranking.queries import group_rows
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import stream

# The highest relevance with an exponential gain, as in XGBoost. Beyond it y is hardly a grade: a
# difference of 31 already makes one row count for two thousand million others.
MAX_GRADE = 31


class HistGradientBoostingRanker(HistGradientBoosting):
    """LambdaMART: histogram gradient boosting that orders each query's rows by their relevance.

    Each pair of a query's rows pulls their scores apart, as strongly as swapping the two would
    change the query's normalised discounted cumulative gain (NDCG). Scores are comparable only
    within a query.

    Parameters
    ----------
    gain : {"exponential", "linear"}, default="exponential"
        What a row of relevance y is worth in NDCG: 2ʸ − 1, for y up to 31, or y itself.
    ndcg_at : int or None, default=10
        The ranks that count in `score` and in early stopping. None is all.
    truncation_level : int, default=30
        Training uses the pairs that have a row among so many first ranks. Keep it above `ndcg_at`.
    normalize_lambdas : bool, default=True
        Weigh pairs of close scores more, and long queries less, as LightGBM does. False gives the
        lambdas of Burges (2010).
    learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, min_child_weight
        As in `HistGradientBoostingClassifier`.
    l1_regularization, l2_regularization, min_split_gain, subsample, max_features_per_tree
        As in `HistGradientBoostingClassifier`. The lambdas come from all the rows, before
        `subsample` draws those of a tree.
    max_features, max_bins, categorical_features, monotonic_cst, interaction_cst
        As in `HistGradientBoostingClassifier`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop when NDCG no longer rises. "auto" does so if `fit` gets `X_val`.
    validation_fraction : float, int or None, default=0.1
        The fraction of the queries that is held out, if `fit` gets no `X_val`. An int is about that
        many rows, in whole queries. With None, early stopping follows the training score.
    n_iter_no_change, tol, restore_best, warm_start, random_state, n_jobs, verbose
        As in `HistGradientBoostingClassifier`.

    Attributes
    ----------
    train_score_, validation_score_ : ndarray
        With early stopping, NDCG at the start and after each round. That of training is of whole
        queries with about 10,000 rows.
    n_iter_, n_trees_per_iteration_, do_early_stopping_, best_iteration_, validation_scores_
        As in `HistGradientBoostingClassifier`.
    estimators_, feature_importances_, is_categorical_, n_features_in_, feature_names_in_
        As in `HistGradientBoostingClassifier`.

    Examples
    --------
    >>> from fastml.ensemble import HistGradientBoostingRanker
    >>> X, y = [[1], [2], [3]] * 30, [0, 2, 1] * 30
    >>> qid = [row // 3 for row in range(90)]
    >>> model = HistGradientBoostingRanker().fit(X, y, qid=qid)
    >>> (-model.predict([[1], [2], [3]])).argsort().tolist()
    [1, 2, 0]
    >>> model.score(X, y, qid=qid)
    1.0
    """

    __metadata_request__fit: ClassVar = {"qid": True}
    __metadata_request__score: ClassVar = {"qid": True}
    _rules: ClassVar = {
        **{name: rule for name, rule in HistGradientBoosting._rules.items() if name != "scoring"},
        "gain": params.one_of("exponential", "linear"),
        "ndcg_at": params.integer(1) | params.NONE,
        "truncation_level": params.integer(1),
        "normalize_lambdas": params.BOOLEAN,
    }
    _fits_on_dask = False  # a query's rows may lie in any parts
    loss = "lambdarank"
    scoring = "ndcg"

    gain: str
    ndcg_at: int | None
    truncation_level: int
    normalize_lambdas: bool

    def __init__(
        self,
        *,
        gain: str = "exponential",
        ndcg_at: int | None = 10,
        truncation_level: int = 30,
        normalize_lambdas: bool = True,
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
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        restore_best: bool = False,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        keep_params(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _encode_y(self, y: Any, n_samples: int, has_seen_y: bool) -> Floats:
        """Return the gains."""
        y = check_one_value(y, n_samples, type(self).__name__)
        if y.min() < 0:
            row = (y < 0).argmax()
            raise ValueError(
                f"Relevance must not be negative, but y is {y[row]:g} in row {row}. Give the least "
                "relevant rows 0."
            )
        check_products(y.max(), "y")
        check_not_tiny(y.max(), "y")
        if self.gain == "linear":
            return y
        if y.max() > MAX_GRADE:
            raise ValueError(
                f"gain='exponential' takes relevance up to {MAX_GRADE}, but y is {y.max():g} in "
                f"row {y.argmax()}. Pass grades, or set gain='linear'."
            )
        return np.expm1(np.log(2) * y)

    def _decode_y(self, y: Floats) -> np.ndarray:
        return y if self.gain == "linear" else np.log1p(y) / np.log(2)

    def _check_qid(self, qid: Any, n_samples: int, name: str) -> Ints:
        if qid is None:
            raise ValueError(
                f"{type(self).__name__} needs {name}, the query of each row. Searches and "
                "cross-validation pass it on after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return check_qid(qid, n_samples, name)

    def _named_loss(self) -> BoostingLoss:
        return BoostingLoss()  # the identity link; `_loss_on` gives the lambdas

    def _loss_on(self, loss: BoostingLoss, data: Dataset) -> BoostingLoss:
        queries = group_rows(data.qid)
        lambdas = Lambdas(
            queries,
            data.y,
            data.sample_weight,
            self.truncation_level,
            self.normalize_lambdas,
            self.n_jobs,
        )
        return LambdaRank(lambdas, float(queries.lengths.mean()))

    def _raw_metric(self, data: Dataset) -> Callable[[Floats], float]:
        ndcg = mean_ndcg_of(data.qid, data.y, data.sample_weight, self.ndcg_at, n_jobs=self.n_jobs)
        return lambda raw: ndcg(raw[0])

    def _stops_early_unasked(self, n_samples: int) -> bool:
        return False  # the NDCG of a tenth of the queries is noisy, and would stop too soon

    def _shuffled_queries(self, data: Dataset) -> Ints:
        """Return the queries that have a row of positive weight, in random order."""
        return stream(self._seed).permutation(np.unique(data.qid[data.sample_weight > 0]))

    def _holdout_split(self, data: Dataset, fraction: float) -> tuple[Ints, Ints]:
        queries = self._shuffled_queries(data)
        if len(queries) < 2:
            raise ValueError(
                "Early stopping holds out whole queries, but there is only one. Pass X_val, y_val "
                "and qid_val, or set validation_fraction=None."
            )
        n_held_out = min(max(1, round(fraction * len(queries))), len(queries) - 1)
        rows = np.flatnonzero(data.sample_weight)
        is_held_out = np.isin(data.qid[rows], queries[:n_held_out])
        return rows[~is_held_out], rows[is_held_out]

    def _scored_training_rows(self, data: Dataset) -> Ints:
        queries = self._shuffled_queries(data)
        n_scored = 1 + np.bincount(data.qid)[queries].cumsum().searchsorted(MAX_SCORED_SAMPLES)
        return np.flatnonzero(np.isin(data.qid, queries[:n_scored]))

    @updates
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
        init_score: ArrayLike | None = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        qid_val: Any = None,
        init_score_val: Any = None,
    ) -> Self:
        """Add rounds of trees. `y` is each row's relevance, from 0 up, and `qid` is its query.

        A query's id is a number or text, and its rows need not be adjacent. A row's weight
        multiplies its lambdas, so to weigh a query, give that weight to all its rows. The other
        arguments are as in `HistGradientBoostingClassifier.fit`.
        """
        return self._fit(
            Dataset(X, y, sample_weight, init_score, qid),
            Dataset(X_val, y_val, sample_weight_val, init_score_val, qid_val),
        )

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each row's score. Within a query, a higher score is a better rank."""
        return self._predict_raw(X, init_score)[:, 0]

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield `predict` after each round."""
        return (raw[:, 0] for raw in self._staged_predict_raw(X, init_score))

    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
        init_score: ArrayLike | None = None,
    ) -> float:
        """Return the queries' mean NDCG at `ndcg_at`, as `metrics.ndcg_score` of the gains."""
        scores = self.predict(X, init_score=init_score)
        return ndcg_score(
            self._encode_y(y, len(scores), has_seen_y=True),
            scores,
            k=self.ndcg_at,
            sample_weight=sample_weight,
            qid=self._check_qid(qid, len(scores), "qid"),
        )
