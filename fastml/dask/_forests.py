"""Forests: every worker gets all the rows, and grows its share of the trees."""

import copy
import warnings
from typing import Any

import numpy as np
from sklearn import config_context, get_config

from fastml.dask._arrays import Parts, joined
from fastml_kernels.runtime.capacity import NotEnoughMemoryError

# Bytes for each value, in a worker's chunks, their joined copy and its ranks. And for each row.
VALUE_BYTES, ROW_BYTES = 28, 200


def _whole(parts: Any) -> Any:
    if parts is None or isinstance(parts[0], np.ndarray):
        return parts and joined(parts)
    from dask.dataframe.dispatch import concat

    return concat(parts)  # pandas' own would drop a category dtype whose values differ by part


def _grow(forest: Any, config: dict[str, Any], *data: Any) -> Any:
    with config_context(**config):
        return copy.copy(forest).fit(*map(_whole, data))


def _score(forest: Any, config: dict[str, Any], *data: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Warm-start fitting|class_weight presets")
        return _grow(forest, config, *data)


def fit_forest(forest: Any, X: Parts, y: Any, weights: Any) -> None:
    """Give the forest the state that a fit in memory would."""
    workers, scheduler = X.scheduler.workers(), X.scheduler
    needed = VALUE_BYTES * X.size + ROW_BYTES * len(X)
    room = min(own[1] for own in workers.values())
    if needed > room:
        raise NotEnoughMemoryError(
            f"A forest copies all the rows to each worker, which needs {needed / 2**30:,.1f} GiB "
            "of "
            f"memory, but one has {room / 2**30:,.1f} GiB. Use a sample, or histogram boosting."
        )
    data, seeds = [own and own.handles for own in (X, y, weights)], forest._seeds()
    n_kept = len(forest.estimators_) if forest.warm_start and forest.__sklearn_is_fitted__() else 0

    def twin(model: Any, own: list[int], **settings: Any) -> Any:
        (other := copy.copy(model)).set_params(n_estimators=len(own), **settings)
        other._given_seeds = own
        return other

    shares = np.array_split(
        np.array(seeds[n_kept:], int), max(1, min(len(workers), len(seeds) - n_kept))
    )
    oob = forest.oob_score and not forest.bootstrap  # which the fit then refuses
    tasks = [
        scheduler.call_on(
            worker,
            _grow,
            twin(
                forest,
                seeds[:n_kept] + share.tolist(),
                oob_score=oob,
                n_jobs=forest.n_jobs or n_threads,
            ),
            get_config(),
            *data,
        )
        for share, (worker, (n_threads, _)) in zip(shares, workers.items(), strict=False)
    ]
    whole, *others = scheduler.fetch(tasks)
    for other in others:
        whole.estimators_ += other.estimators_[n_kept:]
        whole._member_seeds += other._member_seeds[n_kept:]
    if forest.oob_score:
        last = twin(whole, seeds, oob_score=forest.oob_score, warm_start=True)
        task = scheduler.call_on(next(iter(workers)), _score, last, get_config(), *data)
        (whole,) = scheduler.fetch([task])
    forest._forget()
    forest._import_state(whole._export_state())
