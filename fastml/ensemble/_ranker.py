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

    Each pair of a query's rows has a logistic loss on the difference of their scores, weighted by
    how much swapping the two would change the query's normalised discounted cumulative gain (NDCG).
    Scores are comparable only within a query.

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
        The probability that a row is drawn for a tree. The lambdas still come from all the rows.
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
        1, −1 or 0 for each feature, or by name: the score may only increase with it, only decrease,
        or do either.
    interaction_cst : "pairwise", "no_interactions" or list of lists, default=None
        The groups of features, by index or name, that may interact. The rest form one more group.
    warm_start : bool, default=False
        Keep the fitted rounds, and add up to `max_iter`.
    early_stopping : "auto" or bool, default="auto"
        Whether to stop when NDCG no longer rises. "auto" does so if `fit` gets `X_val`.
    validation_fraction : float, int or None, default=0.1
        The fraction of the queries that is held out, if `fit` gets no `X_val`. An int is about that
        many rows, in whole queries. With None, early stopping follows the training score.
    n_iter_no_change : int, default=10
        Stop early when so many rounds have not raised NDCG by `tol`.
    tol : float, default=1e-7
        The least rise of NDCG that counts.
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
        NDCG at the start and after each round, on whole training queries with about 10,000 rows.
        Without early stopping, it is empty.
    validation_score_ : ndarray of shape (n_iter_ + 1,)
        NDCG of the last validation set, at the start and after each round. Without one, it is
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
        """Add rounds of trees.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            Numbers, text or categories, with any missing values and infinities.
        y : array-like of shape (n_samples,)
            Each row's relevance, from 0 up.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's lambdas. To weigh a query, give that weight to all its rows.
        qid : array-like of shape (n_samples,)
            Each row's query, as a number or text. A query's rows need not be adjacent. It is
            required.
        init_score : array-like of shape (n_samples,), default=None
            An offset that is added to each row's score. The model does not hold it: pass the new
            rows' own to `predict`.
        X_val : array-like of shape (n_val_samples, n_features) or list, default=None
            Validation rows for early stopping. For several sets, this and the arguments below are
            lists with an item for each. Early stopping follows the last.
        y_val : array-like of shape (n_val_samples,) or list, default=None
            The targets of the validation rows.
        sample_weight_val : array-like of shape (n_val_samples,) or list, default=None
            The weights of the validation rows.
        qid_val : array-like of shape (n_val_samples,) or list, default=None
            The queries of the validation rows.
        init_score_val : array-like or list, default=None
            The offsets of the validation rows, which are needed if there is an `init_score`.
        """
        return self._fit(
            Dataset(X, y, sample_weight, init_score, qid),
            Dataset(X_val, y_val, sample_weight_val, init_score_val, qid_val),
        )

    def predict(self, X: ArrayLike, *, init_score: ArrayLike | None = None) -> Floats:
        """Return each row's score. Within a query, a higher score is a better rank.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,), default=None
            An offset that is added to each row's score.
        """
        return self._predict_raw(X, init_score)[:, 0]

    def staged_predict(
        self, X: ArrayLike, *, init_score: ArrayLike | None = None
    ) -> Iterator[Floats]:
        """Yield the rows' scores after each round.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            The samples.
        init_score : array-like of shape (n_samples,), default=None
            An offset that is added to each row's score.
        """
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
        """Return the queries' mean NDCG over their first `ndcg_at` ranks.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The test samples, in any form that `predict` takes.
        y : array-like of shape (n_samples,)
            Each row's relevance, from 0 up.
        sample_weight : array-like of shape (n_samples,), default=None
            Rows of zero weight are left out, and a query has the mean weight of the rest.
        qid : array-like of shape (n_samples,)
            Each row's query, as a number or text. A query's rows need not be adjacent. It is
            required.
        init_score : array-like of shape (n_samples,), default=None
            An offset that is added to each row's score.
        """
        scores = self.predict(X, init_score=init_score)
        return ndcg_score(
            self._encode_y(y, len(scores), has_seen_y=True),
            scores,
            k=self.ndcg_at,
            sample_weight=sample_weight,
            qid=self._check_qid(qid, len(scores), "qid"),
        )
