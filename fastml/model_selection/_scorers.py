"""Scoring a fitted candidate: with fastml's metrics, and one prediction for all the scorers."""

import copy
import functools
import threading
from collections.abc import Callable, Mapping
from typing import Any

from sklearn import get_config
from sklearn.metrics._scorer import _PassthroughScorer, _Scorer
from sklearn.model_selection._validation import _score
from sklearn.utils.metadata_routing import process_routing

from fastml import metrics
from fastml._base.foreign import is_own
from fastml.model_selection._engine import Fitted

Scores = Any  # a number, or a dict of them by the scorers' names
RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function")


class _PredictsOnce:
    """Stands for a model on one table. Each scorer gets a copy of the first one's prediction."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._responses: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._model, name)
        if name not in RESPONSES:
            return found

        def respond(X: Any) -> Any:
            if name not in self._responses:
                self._responses[name] = found(X)
            return copy.copy(self._responses[name])

        respond.__name__ = name  # by which a scorer knows what it has got
        return respond


def _one_at_a_time(metric: Callable[..., Any], lock: Any) -> Callable[..., Any]:
    @functools.wraps(metric)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return metric(*args, **kwargs)

    return locked


class Scorers:
    """The user's `scoring`, and the `scorer` that scikit-learn makes of it."""

    def __init__(
        self, scoring: Any, scorer: Any, score_params: Mapping[str, Any], error_score: Any
    ) -> None:
        self._error_score = error_score
        self._lock = threading.RLock()  # held while foreign code runs
        self.are_several = isinstance(scoring, list | tuple | set | dict)
        given = scorer._scorers if self.are_several else {"score": scorer}
        self.are_own = all(map(is_own, given.values()))
        self._params = dict.fromkeys(given, score_params)
        if self.are_several and score_params:
            self._params = _routed(scorer, score_params)
        self._scorers = {}
        for name, each in given.items():
            asked = scoring[name] if isinstance(scoring, dict) else scoring
            is_named = isinstance(asked, str | list | tuple | set)
            self._scorers[name] = self._prepared(each, is_named)

    def _prepared(self, scorer: Any, is_named: bool) -> Any:
        if type(scorer) is not _Scorer:
            return scorer
        scorer, metric = copy.copy(scorer), scorer._score_func
        if is_named and metric.__name__ in metrics.__all__:
            scorer._score_func = getattr(metrics, metric.__name__)
        elif not is_own(metric):
            scorer._score_func = _one_at_a_time(metric, self._lock)
        return scorer

    def of_failure(self) -> Scores:
        """Return the scores of a candidate that could not be fitted."""
        if self.are_several:
            return dict.fromkeys(self._scorers, self._error_score)
        return self._error_score

    def score(self, fitted: Fitted, on_train: bool) -> Scores:
        """Return the scores on the fold's test rows, or on its training rows."""
        stage, fold = fitted.stage, fitted.stage.fold
        rows, table, y = fold.test, stage.tables.test, stage.y_test
        if on_train:
            rows, table, y = fold.train, stage.tables.train, stage.y_train
        predictor = _PredictsOnce(fitted.model) if self.are_several else fitted.model
        scores = {}
        for name, scorer in self._scorers.items():
            params = fold.metadata(self._params[name], rows)
            if not self.are_own:
                y = fold.targets(rows)  # a user's metric may write to them
            is_routed = bool(params) and fitted.group.pipeline is not None
            if table is not None and type(scorer) is _Scorer:
                scores[name] = _score(predictor, table, y, scorer, params, self._error_score)
            elif table is not None and type(scorer) is _PassthroughScorer and not is_routed:
                scores[name] = _score(fitted.model, table, y, scorer, params, self._error_score)
            else:
                with self._lock:
                    whole, X = fitted.whole(), fold.table(rows)
                    scores[name] = _score(whole, X, y, scorer, params, self._error_score)
        return scores if self.are_several else scores["score"]


def _routed(several: Any, params: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Return each scorer's metadata. Without routing, that can only be `sample_weight`."""
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(several, "score", **params)
        return {name: routed[name]["score"] for name in several._scorers}
    scorers = several._scorers.items()
    return {name: params if scorer._accept_sample_weight() else {} for name, scorer in scorers}
