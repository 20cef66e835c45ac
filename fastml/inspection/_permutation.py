"""Permutation importance: how much a score falls when one column is shuffled."""

import functools
import itertools
import warnings
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch, _safe_indexing, check_consistent_length, check_random_state
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.random import sample_without_replacement

from fastml._base import params
from fastml._base.dask_input import compute_together
from fastml._base.foreign import is_own
from fastml.inspection._columns import as_table, column_of, editable, names_of, take, with_column
from fastml.inspection._scorers import (
    BoundScorer,
    Score,
    reads_only_predictions,
    scorer_of,
    text_as_codes,
)
from fastml.inspection._summed_trees import SummedTrees, summed_trees_for
from fastml_kernels.inspection.permutation import MAX_ORDERS, permuted_sums
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.threads import parallel_map, spans, thread_count

RULES = {
    "estimator": params.Rule(
        "a fitted estimator", lambda value: hasattr(value, "fit") and not isinstance(value, type)
    ),
    "scoring": params.instance(str | list | tuple | dict, "a scorer's name, several scorers")
    | params.CALLABLE
    | params.NONE,
    "n_repeats": params.integer(1),
    "n_jobs": params.N_JOBS,
    "random_state": params.RANDOM_STATE,
    "max_samples": params.integer(1) | params.fraction("(]"),
}
# The sums that wait to be scored. With more, more features share each walk of a row's own path.
MAX_PENDING_SUMS = 2**23


class Shuffles(NamedTuple):
    """The draws of one call, which are scikit-learn's for the same seed. All columns share them."""

    seed: int
    n_samples: int
    n_drawn: int
    n_repeats: int

    def _draw_rows(self, random_state: np.random.RandomState) -> Ints | None:
        if self.n_drawn == self.n_samples:
            return None
        return sample_without_replacement(self.n_samples, self.n_drawn, random_state=random_state)

    def rows(self) -> Ints | None:
        """Return the rows that are scored, or None for all."""
        return self._draw_rows(np.random.RandomState(self.seed))

    def orders(self) -> Iterator[Ints]:
        """Yield a permutation of those rows for each repeat."""
        random_state = np.random.RandomState(self.seed)
        self._draw_rows(random_state)
        order, shuffle = np.arange(self.n_drawn), np.arange(self.n_drawn)
        for _ in range(self.n_repeats):
            random_state.shuffle(shuffle)
            order = order[shuffle]
            yield order


def _column_scores(
    estimator: Any, X: Any, j: int, shuffles: Shuffles, scorer: BoundScorer
) -> list[Score]:
    """Return the score of each repeat for one column, by the estimator's public methods."""
    column, permuted = column_of(X, j), editable(X)
    return [
        scorer.score(estimator, with_column(permuted, j, take(column, order)))
        for order in shuffles.orders()
    ]


def _predicted_scores(
    estimator: Any,
    X: Any,
    shuffles: Shuffles,
    scorer: BoundScorer,
    n_jobs: int | None,
    is_own_code: bool,
) -> list[list[Score]]:
    """Return the scores of every column. Our own code runs on threads, and other code on joblib."""
    score_column = functools.partial(_column_scores, estimator, X, shuffles=shuffles, scorer=scorer)
    columns = range(X.shape[1])
    if n_jobs is None or not is_own_code:
        return Parallel(n_jobs)(delayed(score_column)(j) for j in columns)
    with warnings.catch_warnings():  # scikit-learn's checks restore the filters, in any order
        return parallel_map(score_column, columns, thread_count(n_jobs))


def _tree_scores(
    summed: SummedTrees, X: Any, shuffles: Shuffles, scorer: BoundScorer, n_jobs: int | None
) -> dict[int, list[Score]]:
    """Return the score of each repeat for each column that some tree tests."""
    matrix, features = summed.matrix(X), summed.trees.tested_features()
    scores: dict[int, list[Score]] = {j: [] for j in features.tolist()}
    n_sums = len(matrix) * summed.trees.n_sums
    orders = shuffles.orders()
    n_at_once = np.clip(MAX_PENDING_SUMS // n_sums, 1, MAX_ORDERS)
    while some_orders := list(itertools.islice(orders, n_at_once)):
        for some in spans(len(features), MAX_PENDING_SUMS / (n_sums * len(some_orders))):
            found = permuted_sums(
                summed.trees, matrix, features[some], np.array(some_orders), n_jobs
            )
            for j, by_order in zip(features[some].tolist(), found, strict=True):
                scores[j] += [scorer.score(summed.head, sums) for sums in by_order]
    return scores


def _importances(baseline: float, scores: list[list[float]], names: list[Any] | None) -> Bunch:
    importances = baseline - np.array(scores)
    return Bunch(
        importances_mean=importances.mean(axis=1),
        importances_std=importances.std(axis=1),
        importances=importances,
        feature_names=names,
    )


def _count_drawn(max_samples: float, n_samples: int) -> int:
    n_drawn = int(max_samples if isinstance(max_samples, Integral) else max_samples * n_samples)
    if not 1 <= n_drawn <= n_samples:
        raise ValueError(
            f"max_samples must be <= n_samples, and draw at least one row. Here it draws {n_drawn} "
            f"of {n_samples}."
        )
    return n_drawn


def permutation_importance(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike | None,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    n_jobs: int | None = None,
    random_state: Any = None,
    sample_weight: ArrayLike | None = None,
    max_samples: float = 1.0,
) -> Any:
    """Return how much the score falls when each column of X is shuffled.

    Use rows that the model was not fitted on. The same `random_state` gives the same shuffles as
    in scikit-learn. For fastml's trees, forests and boosters, only the paths that a shuffle changes
    are walked again, with the same scores to the last bit.

    Parameters
    ----------
    estimator : estimator
        Any fitted estimator or pipeline.
    X : array-like, frame or sparse matrix of shape (n_samples, n_features)
        The rows, as the estimator takes them.
    y : array-like of shape (n_samples,) or (n_samples, n_outputs), or None
        Their targets, or None for an unsupervised model.
    scoring : str, callable, list, tuple or dict, default=None
        A scorer's name or ``scorer(estimator, X, y)``, a list or tuple of names, or a dict of
        scorers. None is the estimator's `score`. A function that `make_scorer` did not make is
        given each shuffled X, so it predicts anew each time.
    n_repeats : int, default=5
        The number of shuffles of each column.
    n_jobs : int, default=None
        For fastml's trees, the number of threads, where None is the model's own `n_jobs`.
        Otherwise the number of workers that share the columns, where None is one. They are threads
        if the model and the scorers hold no code but fastml's, and else joblib's.
    random_state : int, RandomState or None, default=None
        Seeds the shuffles.
    sample_weight : array-like of shape (n_samples,), default=None
        Passed to the scorer.
    max_samples : int or float, default=1.0
        The number or fraction of the rows that are drawn, once. Only those are scored, both
        before and after shuffling.

    Returns
    -------
    Bunch, or a dict with one for each of several metrics
        `importances` is (n_features, n_repeats). `importances_mean` and `importances_std` are over
        the repeats. `feature_names` has a frame's names, and is otherwise None.

    Examples
    --------
    >>> from fastml.inspection import permutation_importance
    >>> from fastml.tree import DecisionTreeClassifier
    >>> X, y = [[i % 2, i % 3] for i in range(60)], [i % 2 for i in range(60)]
    >>> model = DecisionTreeClassifier().fit(X, y)
    >>> permutation_importance(model, X, y, random_state=0).importances_mean.round(1)
    array([0.5, 0. ])
    """
    params.check_params("permutation_importance", RULES, locals())
    given, y, sample_weight = compute_together(X=X, y=y, sample_weight=sample_weight)
    table = as_table(given)
    n_samples, n_features = table.shape
    seed = check_random_state(random_state).randint(2**31)
    shuffles = Shuffles(seed, n_samples, _count_drawn(max_samples, n_samples), n_repeats)
    scorer = BoundScorer(scorer_of(estimator, scoring), y, sample_weight)
    if (rows := shuffles.rows()) is not None:
        check_consistent_length(table, y, sample_weight)
        table, scorer = _safe_indexing(table, rows), scorer.of_rows(rows)
    baseline = scorer.score(estimator, table)

    summed = summed_trees_for(estimator, table) if reads_only_predictions(scoring) else None
    if summed is None:
        is_own_code = is_own([estimator, scoring])
        scores = _predicted_scores(estimator, table, shuffles, scorer, n_jobs, is_own_code)
    else:
        if (codes := text_as_codes(estimator, scoring, scorer.y)) is not None:
            scorer = scorer._replace(y=codes)
            summed.head.classes_ = np.arange(len(estimator.classes_))
        n_jobs = estimator.n_jobs if n_jobs is None else n_jobs
        tested = _tree_scores(summed, table, shuffles, scorer, n_jobs)
        scores = [tested.get(j, [baseline] * n_repeats) for j in range(n_features)]

    names = names_of(table)
    if not isinstance(baseline, dict):
        return _importances(baseline, scores, names)
    return {
        metric: _importances(score, [[each[metric] for each in column] for column in scores], names)
        for metric, score in baseline.items()
    }
