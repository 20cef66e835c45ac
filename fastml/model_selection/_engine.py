"""Fitting every candidate on every fold: a walk down the tree of `_plan.py`, a few folds at a time.

A table lives only while something is still to be fitted on it, and a model until it is assessed.
Foreign code stays on the calling thread.
"""

import copy
import itertools
import statistics
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from traceback import format_exc
from typing import Any, NamedTuple, Protocol

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from fastml._base.params import N_JOBS, check_params, draw_seed
from fastml._base.sharing import FoldCache
from fastml.model_selection._balance import balanced_map
from fastml.model_selection._folds import (
    Fold,
    Tables,
    Transformed,
    copy_of,
    fit_transformer,
    n_bytes,
)
from fastml.model_selection._plan import Branch, Group, Plan, Step
from fastml.model_selection._seeds import seeded_clone
from fastml_kernels.runtime.threads import check_interrupt, thread_count

# The bytes of all the tables that are fitted on at once. With more, more fits of a large table run
# side by side, but such a fit keeps the cores busy by itself.
TABLES_AT_ONCE = 2**30
# Shorter fits are mostly Python, so side by side they would only wait for each other's GIL.
SHORT_FIT_SECONDS = 0.003
# Given `n_jobs`, foreign steps move to joblib's processes once they have taken as many seconds as
# those take to start. Only a fit of the second length outweighs sending its tables there and back.
PROCESS_START_SECONDS, PROCESS_FIT_SECONDS = 2.0, 0.1


class Stage(NamedTuple):
    """A fold after some steps. The times are those steps' for each candidate that shares them."""

    fold: Fold
    branch: Branch
    tables: Tables
    y_train: Any
    y_test: Any
    steps: tuple[tuple[str, Any], ...] = ()
    fit_time: float = 0.0
    score_time: float = 0.0

    def with_own_targets(self) -> "Stage":
        """Return the stage with training targets that may be written to."""
        return self._replace(y_train=copy_of(self.y_train))


class Fitted(NamedTuple):
    """A fitted candidate. Its `model` is the last step, which takes the stage's tables."""

    model: Any
    stage: Stage
    group: Group

    def whole(self) -> Any:
        """Return the estimator that takes the rows as the user gave them."""
        if self.group.pipeline is None:
            return self.model
        pipeline = copy.copy(self.group.pipeline)
        pipeline.steps = [*self.stage.steps, (pipeline.steps[-1][0], self.model)]
        return pipeline


class Trial(NamedTuple):
    """One candidate on one fold: what was assessed, or the traceback of its fit."""

    candidate: int
    fold: int
    fit_time: float
    score_time: float
    result: Any = None
    fit_error: str | None = None


class Assessor(Protocol):
    """What is done with each fitted candidate."""

    raises: bool  # a fit's error ends the search
    needs_train: bool  # it reads the training rows too
    allows_threads: bool

    def assess(self, fitted: Fitted) -> tuple[Any, float]:
        """Return the result, and the seconds that the test rows took."""

    def report(self, trial: Trial) -> None:
        """Show progress."""


class Engine:
    """One run of a plan."""

    def __init__(self, plan: Plan, assessor: Assessor, n_jobs: int | None) -> None:
        self._plan, self._assessor, self._n_jobs = plan, assessor, n_jobs
        check_params("a search", {"n_jobs": N_JOBS}, {"n_jobs": n_jobs})
        self._n_at_once = thread_count(n_jobs)
        self._seed = 0
        self._foreign_seconds = 0.0
        self._uses_processes = False
        self._sized_steps: set[int] = set()  # the ids of those whose output has been measured
        self._trials: list[Trial] = []

    def run(self, X: Any, y: Any, splits: Iterable[tuple[Any, Any]]) -> list[Trial]:
        """Return the trials, in the order of the candidates and then of the folds."""
        self._make_room_for(X)
        stages = self._first_stages(X, y, splits)
        with FoldCache().in_use():  # it keeps nothing, but tells each fit that it is in a search
            while batch := list(itertools.islice(stages, self._n_at_once)):
                self._visit(batch)
        if not self._trials:
            raise ValueError(
                "No fits were performed. Was the CV iterator empty? Were there no candidates?"
            )
        return sorted(self._trials, key=lambda trial: (trial.candidate, trial.fold))

    def _make_room_for(self, table: Any) -> None:
        self._n_at_once = max(1, min(self._n_at_once, TABLES_AT_ONCE // max(1, n_bytes(table))))

    def _n_side_by_side(self) -> int:
        # Enough for every candidate, since the quick ones may come last.
        n_recent = max(8, sum(root.n_candidates for root in self._plan.roots.values()))
        recent = [trial.fit_time + trial.score_time for trial in self._trials[-n_recent:]]
        return 1 if recent and statistics.fmean(recent) < SHORT_FIT_SECONDS else self._n_at_once

    def _first_stages(self, X: Any, y: Any, splits: Iterable[tuple[Any, Any]]) -> Iterator[Stage]:
        for number, (train, test) in enumerate(splits):
            # After the first split, so that a shuffle after `np.random.seed` is scikit-learn's.
            if number == 0 and self._plan.needs_seed:
                self._seed = draw_seed(None)
            for is_pairwise, root in self._plan.roots.items():
                # Copies, since a splitter may write its next split to the same arrays.
                fold = Fold(number, X, y, np.array(train), np.array(test), is_pairwise)
                yield self._first_stage(fold, root)

    def _first_stage(self, fold: Fold, root: Branch) -> Stage:
        train = fold.table(fold.train)
        tables = Tables(train, fold.table(fold.test), train if self._assessor.needs_train else None)
        return Stage(fold, root, tables, fold.targets(fold.train), fold.targets(fold.test))

    def _visit(self, stages: list[Stage]) -> None:
        """Fit all that stands on the stages. The list is emptied, to free their tables early."""
        self._fit_groups(stages)
        pending = deque((stage, step) for stage in stages for step in stage.branch.steps.values())
        stages.clear()
        while pending:
            self._visit(self._next_stages(pending))

    def _next_stages(self, pending: deque[tuple[Stage, Step]]) -> list[Stage]:
        """Fit the first pending steps, as many as there is room for.

        An output may be far larger than its input. So steps of unknown output start two at a time,
        and then at most double the tables that are held.
        """
        stages: list[Stage] = []
        while pending and len(stages) < self._n_at_once:
            n_next = min(self._n_at_once - len(stages), len(pending))
            upcoming = {id(step) for _, step in itertools.islice(pending, n_next)}
            if not (upcoming <= self._sized_steps or self._uses_processes):
                n_next = min(n_next, max(2, len(stages)))
            stages += self._fit_steps([pending.popleft() for _ in range(n_next)])
        return stages

    def _record(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._trials.append(trial)
            self._assessor.report(trial)

    def _clone(self, template: Any, stage: Stage) -> Any:
        if not hasattr(template, "get_params"):  # such as "passthrough"
            return copy.deepcopy(template)
        entropy = self._seed, stage.fold.number, len(stage.steps)
        return seeded_clone(template, entropy, stage.y_train)

    def _arguments(self, stage: Stage, step: Step) -> tuple[Any, ...]:
        """Return those of `fit_transformer`."""
        fold, raises = stage.fold, self._assessor.raises
        params = {method: fold.metadata(step.params[method], fold.train) for method in step.params}
        transformer = self._clone(step.template, stage)
        return transformer, stage.tables, stage.y_train, params, step.may_write, raises

    def _fit_steps(self, tasks: list[tuple[Stage, Step]]) -> list[Stage]:
        """Return the stage after each step that could be fitted."""
        own = [(stage, step) for stage, step in tasks if step.is_own]
        foreign = [(stage.with_own_targets(), step) for stage, step in tasks if not step.is_own]
        outputs = balanced_map(
            lambda task: fit_transformer(*self._arguments(*task)), own, self._n_side_by_side()
        )
        outputs += self._fit_foreign_steps(foreign)
        stages = []
        for (stage, step), output in zip(own + foreign, outputs, strict=True):
            after = stage._replace(
                branch=step.branch,
                tables=output.tables,
                steps=(*stage.steps, (step.name, output.transformer)),
                fit_time=stage.fit_time + output.fit_time / step.branch.n_candidates,
                score_time=stage.score_time + output.score_time / step.branch.n_candidates,
            )
            if output.fit_error is None:
                self._make_room_for(after.tables.fit)
                self._sized_steps.add(id(step))
                stages.append(after)
            else:
                self._record(
                    Trial(index, stage.fold.number, after.fit_time, 0.0, None, output.fit_error)
                    for index in step.branch.candidates()
                )
        return stages

    def _fit_foreign_steps(self, tasks: list[tuple[Stage, Step]]) -> list[Transformed]:
        outputs: list[Transformed] = []
        for index, task in enumerate(tasks):
            if self._uses_processes and len(tasks) - index > 1:
                calls = (delayed(fit_transformer)(*self._arguments(*t)) for t in tasks[index:])
                return outputs + Parallel(self._n_jobs)(calls)
            outputs.append(fit_transformer(*self._arguments(*task)))
            if self._n_jobs is not None and outputs[-1].fit_time > PROCESS_FIT_SECONDS:
                self._foreign_seconds += outputs[-1].fit_time + outputs[-1].score_time
                self._uses_processes = self._foreign_seconds > PROCESS_START_SECONDS
        return outputs

    def _fit_groups(self, stages: list[Stage]) -> None:
        by_stage = []
        for stage in stages:
            cache = FoldCache(*(table for table in stage.tables if table is not None))
            by_stage.append([(stage, group, cache) for group in stage.branch.groups.values()])
        # Neighbours are on different folds, so that neither waits for what the other will keep.
        tasks = [task for tasks in itertools.zip_longest(*by_stage) for task in tasks if task]
        own = [(stage, group, cache) for stage, group, cache in tasks if group.is_own]
        n_at_once = self._n_side_by_side() if self._assessor.allows_threads else 1
        balanced_map(lambda task: self._fit_own_group(*task), own, n_at_once)
        for stage, group, _ in tasks:
            if not group.is_own:
                self._fit_group(stage, group)

    def _fit_own_group(self, stage: Stage, group: Group, cache: FoldCache) -> None:
        with cache.in_use():
            self._fit_group(stage, group)

    def _fit_group(self, stage: Stage, group: Group) -> None:
        if group.may_write:
            stage = stage.with_own_targets()._replace(tables=stage.tables.copied())
        trials = self._fit_path(stage, group) if len(group.templates) > 1 else []
        self._record(trials)
        for index in sorted(group.templates.keys() - {trial.candidate for trial in trials}):
            check_interrupt()
            self._record([self._fit_alone(stage, group, index)])

    def _trial(self, index: int, fitted: Fitted, fit_time: float) -> Trial:
        stage = fitted.stage
        result, score_time = self._assessor.assess(fitted)
        return Trial(
            index,
            stage.fold.number,
            stage.fit_time + fit_time,
            stage.score_time + score_time,
            result,
        )

    def _fit_alone(self, stage: Stage, group: Group, index: int) -> Trial:
        model, fold = self._clone(group.templates[index], stage), stage.fold
        targets = () if stage.y_train is None and group.pipeline is None else (stage.y_train,)
        start = time.perf_counter()
        try:
            model.fit(stage.tables.fit, *targets, **fold.metadata(group.fit_params, fold.train))
        except Exception:
            if self._assessor.raises:
                raise
            fit_time = stage.fit_time + time.perf_counter() - start
            return Trial(index, fold.number, fit_time, 0.0, None, format_exc())
        return self._trial(index, Fitted(model, stage, group), time.perf_counter() - start)

    def _fit_path(self, stage: Stage, group: Group) -> list[Trial]:
        """Return the trials of the models that the path yields. They share its time equally."""
        models = [self._clone(template, stage) for template in group.templates.values()]
        indices = dict(zip(map(id, models), group.templates, strict=True))
        fit_params = stage.fold.metadata(group.fit_params, stage.fold.train)
        path = _until_error(
            lambda: models[0]._fit_path(models, stage.tables.fit, stage.y_train, **fit_params)
        )
        trials, fit_time, start = [], 0.0, time.perf_counter()
        with closing(path):  # on this thread, since it may hold the guard around BLAS
            for model in path:
                fit_time += time.perf_counter() - start
                fitted = Fitted(_shallow_copy(model), stage, group)  # a user's scorer may keep it
                trials.append(self._trial(indices[id(model)], fitted, 0.0))
                model._forget()
                del fitted
                check_interrupt()
                start = time.perf_counter()
        return [
            trial._replace(fit_time=trial.fit_time + fit_time / len(trials)) for trial in trials
        ]


def _shallow_copy(model: Any) -> Any:
    """Return a copy. `copy.copy` would check the fitted state and derive from it again."""
    copied = object.__new__(type(model))
    vars(copied).update(vars(model))
    return copied


def _until_error(start_path: Callable[[], Iterator[Any]]) -> Generator[Any, None, None]:
    """Yield a path's models. After an error, separate fits of the others find whose it was."""
    with suppress(Exception):
        yield from start_path()
