"""Searches over parameters. They extend scikit-learn's, which give the candidates and the table."""

import inspect
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, Self

from sklearn.base import _fit_context, clone, is_classifier
from sklearn.model_selection import GridSearchCV as SklearnGridSearchCV
from sklearn.model_selection import RandomizedSearchCV as SklearnRandomizedSearchCV
from sklearn.model_selection import check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import _warn_or_raise_about_fit_failures
from sklearn.utils import indexable

from fastml._base.docstrings import documented
from fastml.model_selection._docstrings import PARTS
from fastml.model_selection._evaluation import Evaluation, Outcome
from fastml.model_selection._inputs import in_memory
from fastml.model_selection._route import takes_our_route


class _Rounds:
    """All that a search has evaluated. A subclass's `_run_search` may ask for several rounds."""

    def __init__(self, search: Any, evaluation: Evaluation) -> None:
        self._search, self._evaluation = search, evaluation
        self._candidates: list[Mapping[str, Any]] = []
        self._columns: dict[str, list[Any]] = defaultdict(list)
        self.outcomes: list[Outcome] = []
        self.results: dict[str, Any] = {}

    def evaluate(
        self,
        candidate_params: Iterable[Mapping[str, Any]],
        cv: Any = None,
        more_results: Mapping[str, Any] | None = None,
        callback_ctx: Any = None,
    ) -> dict[str, Any]:
        """Score more candidates, and return the `cv_results_` of all so far."""
        search, evaluation = self._search, self._evaluation
        candidates, n_splits = list(candidate_params), search.n_splits_
        splitter = cv or search._checked_cv_orig
        splits = list(
            splitter.split(evaluation.X, evaluation.y, **evaluation.routed.splitter.split)
        )
        if len(splits) != n_splits:
            raise ValueError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {n_splits} splits, got {len(splits)}."
            )
        if search.verbose:
            print(
                f"Fitting {n_splits} folds for each of {len(candidates)} candidates, "
                f"totalling {n_splits * len(candidates)} fits"
            )
        outcomes = evaluation.run(candidates, splits, n_splits)
        _warn_or_raise_about_fit_failures(outcomes, search.error_score)
        self._candidates += candidates
        self.outcomes += outcomes
        for name, values in (more_results or {}).items():
            self._columns[name].extend(values)
        self.results = search._format_results(
            self._candidates, n_splits, self.outcomes, self._columns
        )
        return self.results


class _SharesWork(BaseSearchCV):
    """A search whose candidates run on fastml's engine, if they are fastml's."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score each candidate on each fold, and fit the best on all the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows, in any form that the estimator takes. A precomputed kernel is (n_samples,
            n_samples).
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The labels or targets, or None for an estimator that takes none.
        **params : dict
            Arguments of the estimator's `fit`, but `groups` goes to the splitter, and
            `sample_weight` to the scorers too. With metadata routing, each goes to whatever
            requests it.

        Returns
        -------
        self : object
            The fitted search.
        """
        grids = getattr(self, "param_grid", None) or getattr(self, "param_distributions", None)
        grids = grids if isinstance(grids, list) else [grids]
        if hasattr(self, "_skl_callbacks") or not takes_our_route(
            self.estimator, self.n_jobs, grids
        ):
            return super().fit(X, y, **params)
        before = dict(vars(self))
        try:
            self._fit(*in_memory(X, y, params))
        except BaseException:
            self.__dict__ = before
            raise
        return self

    @_fit_context(prefer_skip_nested_validation=False)
    def _fit(self, X: Any, y: Any, params: dict[str, Any]) -> None:
        scorer, refit_metric = self._get_scorers()
        X, y = indexable(X, y)
        routed = self._get_routed_params_for_fit(params)
        self._checked_cv_orig = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        self._check_input_parameters(X, y, routed.splitter.split)
        self.n_splits_ = self._checked_cv_orig.get_n_splits(X, y, **routed.splitter.split)
        evaluation = Evaluation(
            estimator=self.estimator,
            X=X,
            y=y,
            scoring=self.scoring,
            scorer=scorer,
            routed=routed,
            error_score=self.error_score,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            return_train_score=self.return_train_score,
        )
        rounds = _Rounds(self, evaluation)
        if "callback_ctx" in inspect.signature(self._run_search).parameters:
            context = self._init_callback_context(max_subtasks=None)
            self._run_search(rounds.evaluate, callback_ctx=context)
        else:
            self._run_search(rounds.evaluate)

        first_scores = rounds.outcomes[0]["test_scores"]
        self.multimetric_ = isinstance(first_scores, dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(first_scores)
            refit_metric = self.refit
        if self.refit or not self.multimetric_:
            self._choose(rounds.results, refit_metric)
        if self.refit:
            self._refit(X, y, routed.estimator.fit)
        self.scorer_ = getattr(scorer, "_scorers", scorer)
        self.cv_results_ = rounds.results

    def _choose(self, results: dict[str, Any], metric: str) -> None:
        self.best_index_ = self._select_best_index(self.refit, metric, results)
        self.best_params_ = results["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, X: Any, y: Any, fit_params: Mapping[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        targets = () if y is None else (y,)
        start = time.perf_counter()
        best.fit(X, *targets, **fit_params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - start
        self.__dict__.pop("feature_names_in_", None)
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


@documented(**PARTS)
class GridSearchCV(_SharesWork, SklearnGridSearchCV):
    """Cross-validate every combination of some parameters' values, and keep the best.

    On each fold, a pipeline's unchanged first steps are fitted once, and the candidates share what
    they can: the largest ensemble, one neighbour query, a path of penalties. The scores are those
    of separate fits, exactly or within the solver's tolerance.

    Parameters
    ----------
    {estimator}
    param_grid : dict or list of dicts
        The values to try for each parameter's name. A list gives several grids.
    {scorings}
    {refit}
    {folds}
    {pre_dispatch}
    {error_score}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from fastml.model_selection import GridSearchCV
    >>> from fastml.neighbors import KNeighborsClassifier
    >>> X, y = [[x] for x in range(20)], [0] * 15 + [1] * 5
    >>> search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 15]}).fit(X, y)
    >>> search.best_params_, search.predict([[2], [18]]).tolist()
    ({'n_neighbors': 1}, [0, 1])
    """


@documented(**PARTS)
class RandomizedSearchCV(_SharesWork, SklearnRandomizedSearchCV):
    """Cross-validate random draws of some parameters' values, and keep the best.

    On each fold, a pipeline's unchanged first steps are fitted once, and the candidates share what
    they can: the largest ensemble, one neighbour query, a path of penalties. The scores are those
    of separate fits, exactly or within the solver's tolerance.

    Parameters
    ----------
    {estimator}
    param_distributions : dict or list of dicts
        For each parameter's name, a list of values or a distribution with `rvs`, as SciPy's have.
        If all are lists, no candidate is drawn twice. Of several dicts, each draw picks one.
    n_iter : int, default=10
        The number of candidates.
    random_state : int, RandomState or None, default=None
        It draws the candidates, which are the same as scikit-learn's.
    {scorings}
    {refit}
    {folds}
    {pre_dispatch}
    {error_score}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from fastml.linear_model import Ridge
    >>> from fastml.model_selection import RandomizedSearchCV
    >>> X, y = [[x] for x in range(20)], [2 * x for x in range(20)]
    >>> search = RandomizedSearchCV(Ridge(), {"alpha": loguniform(0.01, 100)}, random_state=0)
    >>> round(float(search.fit(X, y).best_params_["alpha"]), 2)
    0.34
    """
