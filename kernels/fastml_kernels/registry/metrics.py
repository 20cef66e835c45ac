"""Entries for the scores of predictions."""

from typing import Any

import numpy as np

from fastml_kernels.metrics import confusion, errors, ranking
from fastml_kernels.reference import metrics as reference
from fastml_kernels.registry.entry import Entry, blobs
from fastml_kernels.runtime.arrays import Floats, Ints

Random = np.random.Generator
SIDE, GRID = 5, np.linspace(0, 1, 101)


def _scored(random: Random, size: int, dtype: Any) -> tuple[Any, ...]:
    is_positive = np.arange(size + 2) % 3 == 0
    return (
        random.normal(is_positive).round(2).astype(dtype),
        is_positive,
        random.random(size + 2) + 0.1,
    )


def _swept(scores: Floats, is_positive: Ints, weights: Floats) -> tuple[Any, ...]:
    found: list[Any] = []
    for given in (None, weights):
        sides = ranking.ranked(scores, is_positive, given)
        found += [*ranking.sweep(*sides)[1:], [[ranking.misordered_share(*sides)]]]
    return tuple(found)


def _curve(random: Random, size: int, _: Any) -> tuple[Floats, ...]:
    counts = reference.ranking(*_scored(random, min(size, 500), float))[:2]
    return tuple(np.append(0, own / own[-1]) for own in counts)


def _chances(random: Random, size: int, dtype: Any) -> tuple[Any, ...]:
    return (
        random.dirichlet([2] * SIDE, size).astype(dtype),
        random.integers(SIDE, size=size),
        random.random(size),
    )


ENTRIES = [
    Entry(
        "scores.confusion",
        lambda random, size, _: (*random.integers(SIDE, size=(2, size)), random.random(size)),
        lambda first, second, weights: confusion.pair_table(first, second, weights, 0, SIDE),
        lambda first, second, weights: reference.pair_table(first, second, weights, SIDE),
    ),
    Entry(
        "scores.ranking",
        _scored,
        _swept,
        lambda s, y, w: (*reference.ranking(s, y, np.ones(len(w))), *reference.ranking(s, y, w)),
    ),
    Entry(
        "scores.costs",
        _curve,
        lambda false, true: np.interp(GRID, *ranking.cost_envelope(false, true)),
        lambda false, true: reference.least_costs(false, true, GRID),
    ),
    Entry(
        "scores.gaps",
        lambda random, size, dtype: (
            *(blobs(random, size, 3, dtype) for _ in "ab"),
            random.random(size),
        ),
        errors.mean_gaps,
        reference.mean_gaps,
    ),
    Entry(
        "scores.log_loss",
        _chances,
        lambda chances, labels, weights: errors.surprise(chances, labels, weights, 1e-12)[0],
        lambda chances, labels, weights: (
            -weights @ np.log(chances[np.eye(SIDE, dtype=bool)[labels]], dtype=float)
        ),
    ),
]
