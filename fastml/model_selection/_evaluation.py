"""The scores of candidates on folds, in the form that scikit-learn's own `_fit_and_score` gives."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.model_selection._validation import _insert_error_scores

from fastml.model_selection._engine import Engine, Fitted, Trial
from fastml.model_selection._plan import Plan
from fastml.model_selection._scorers import Scorers, Scores
from fastml_kernels.runtime.progress import Advance, progress

Outcome = dict[str, Any]


@dataclass
class Evaluation:
    """All that a search or a cross-validation fixes before it fits anything."""

    estimator: Any
    X: Any
    y: Any
    scoring: Any
    scorer: Any  # what scikit-learn makes of `scoring`
    routed: Any  # the metadata of the estimator and of the scorer
    error_score: Any
    n_jobs: int | None
    verbose: int
    return_train_score: bool
    return_estimator: bool = False

    def run(
        self,
        candidates: Sequence[Mapping[str, Any]],
        splits: Iterable[tuple[Any, Any]],
        n_splits: int,
    ) -> list[Outcome]:
        """Return the outcomes, by candidate and then by fold. `n_splits` is only for display."""
        plan = Plan(self.estimator, candidates, self.routed.estimator.fit)
        has_bar = self.verbose == 1
        with progress("Fitting", len(candidates) * n_splits, has_bar, "fit") as advance:
            scoring = _Scoring(self, candidates, n_splits, advance)
            trials = Engine(plan, scoring, self.n_jobs).run(self.X, self.y, splits)
        outcomes = list(map(scoring.outcome, trials))
        _insert_error_scores(outcomes, self.error_score)  # a callable may have returned dicts
        return outcomes


def _as_text(test: Scores, train: Scores | None, name: str = "score") -> str:
    if isinstance(test, dict):
        return ", ".join(_as_text(test[key], train and train[key], key) for key in test)
    if train is None:
        return f"{name}={test:.3f}"
    return f"{name}=(train={train:.3f}, test={test:.3f})"


class _Scoring:
    """The engine's `Assessor` for scores."""

    def __init__(
        self,
        evaluation: Evaluation,
        candidates: Sequence[Mapping[str, Any]],
        n_splits: int,
        advance: Advance,
    ) -> None:
        self._evaluation, self._candidates = evaluation, candidates
        self._n_splits, self._advance = n_splits, advance
        score_params, error_score = evaluation.routed.scorer.score, evaluation.error_score
        self._scorers = Scorers(evaluation.scoring, evaluation.scorer, score_params, error_score)
        self.raises = error_score == "raise"
        self.needs_train = evaluation.return_train_score
        # A user who has set `n_jobs` does not count on the calling thread.
        self.allows_threads = self._scorers.are_own or evaluation.n_jobs is not None

    def assess(self, fitted: Fitted) -> tuple[Outcome, float]:
        start = time.perf_counter()
        result = {"test_scores": self._scorers.score(fitted, on_train=False)}
        score_time = time.perf_counter() - start
        if self.needs_train:
            result["train_scores"] = self._scorers.score(fitted, on_train=True)
        if self._evaluation.return_estimator:
            result["estimator"] = fitted.whole()
        return result, score_time

    def outcome(self, trial: Trial) -> Outcome:
        result = trial.result
        if trial.fit_error is not None:
            result = {"test_scores": self._scorers.of_failure()}
            if self.needs_train:
                result["train_scores"] = self._scorers.of_failure()
        times = {"fit_time": trial.fit_time, "score_time": trial.score_time}
        return {**result, **times, "fit_error": trial.fit_error}

    def report(self, trial: Trial) -> None:
        self._advance(1)
        if self._evaluation.verbose < 2:
            return
        candidate, outcome = self._candidates[trial.candidate], self.outcome(trial)
        parts = [", ".join(f"{name}={candidate[name]}" for name in sorted(candidate))]
        if self._evaluation.verbose > 2:
            parts.append(_as_text(outcome["test_scores"], outcome.get("train_scores")))
        parts.append(f"total time={trial.fit_time + trial.score_time:.1f}s")
        line = f"[CV {trial.fold + 1}/{self._n_splits}] END {'; '.join(filter(None, parts))}\n"
        print(line, end="")  # in one piece, since other threads print too
