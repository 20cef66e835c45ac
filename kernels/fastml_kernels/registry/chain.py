"""Entries for chains. Sequences are short, so that the references can list their paths."""

from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.chain import inference
from fastml_kernels.chain.baum_welch import Model
from fastml_kernels.chain.crf import Field, observed_features
from fastml_kernels.chain.crf_loss import Loss
from fastml_kernels.chain.emissions import Symbols, Vectors, walk
from fastml_kernels.chain.pieces import Plan
from fastml_kernels.mixture.gaussians import Gaussians
from fastml_kernels.mixture.probabilities import logs_of
from fastml_kernels.reference import chain as reference
from fastml_kernels.reference.mixture import gaussian_logs
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.registry.mixture import broad_gaussians
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas

N_STATES, N_SYMBOLS, N_COLUMNS, LONGEST, N_LABELS = 19, 7, 3, 3, 9


def _lengths(random: np.random.Generator, size: int) -> Ints:
    ends = random.integers(1, LONGEST + 1, size).cumsum()
    return np.diff(np.concatenate([[0], ends[ends < size], [size]]))


def _symbols(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    start, *moves = random.dirichlet(np.ones(N_STATES), N_STATES + 1)
    model = Model(start, np.array(moves), random.dirichlet(np.ones(N_SYMBOLS), N_STATES))
    return model, random.integers(N_SYMBOLS, size=size), _lengths(random, size)


def _far_vectors(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """There are gaps, and states that only move on. Some rows are so far out that scaling fails."""
    (start, moves, _), _, lengths = _symbols(random, size, dtype)
    X, moves = blobs(random, size, N_COLUMNS, dtype), np.triu(moves)
    X[::5] *= 60
    X[random.random(X.shape) < 0.1] = np.nan
    gaussians = Gaussians(*broad_gaussians(random, N_STATES, N_COLUMNS, False), has_gaps=True)
    return Model(start, moves / moves.sum(axis=1, keepdims=True), gaussians), X, lengths


def _problem(model: Model, data: Any, lengths: Ints) -> tuple[Any, Any, Plan]:
    observer = (Symbols if data.ndim == 1 else Vectors)(model.emissions, data)
    return model.chain(), observer, Plan(lengths, N_STATES)


def _listed(function: Any, model: Model, data: Any, lengths: Ints) -> Any:
    own = model.emissions
    logs = (
        np.log(own.T[data]) if data.ndim == 1 else gaussian_logs(data, own.means, own.covariances)
    )
    return reference.for_each(function, lengths, logs_of(model.start), logs_of(model.moves), logs)


def _counts(model: Model, data: Any, lengths: Ints) -> tuple[Any, ...]:
    with single_threaded_blas:
        total, starts, moves, sums = inference.expect(*_problem(model, data, lengths))
    return total, starts, moves, sums[:N_SYMBOLS, :N_STATES] if data.ndim == 1 else sums.counts


def _listed_counts(model: Model, data: Any, lengths: Ints) -> tuple[Any, ...]:
    total, posteriors, pairs = _listed(reference.smooth, model, data, lengths)
    seen = np.eye(N_SYMBOLS)[data].T if data.ndim == 1 else (data == data).any(axis=1)
    return (
        total,
        posteriors[lengths.cumsum() - lengths].sum(axis=0),
        pairs.sum(axis=0),
        seen @ posteriors,
    )


def _tagged(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    """The last attributes are rare, and every third is an edge's too."""
    X = np.hstack([mostly_zeros(random, size, 5, dtype), np.eye(size, 8, dtype=dtype)])
    labels, lengths = random.integers(N_LABELS, size=size), _lengths(random, size)
    found = observed_features(
        sparse.csr_array(X, dtype=float), labels, lengths, N_LABELS, np.arange(13) % 3 == 0
    )
    return X, labels, lengths, *found, random.normal(size=len(found[1].sums))


def _loss(X: Floats, _: Ints, lengths: Ints, features: Any, observed: Any, weights: Floats) -> Any:
    rows, field = sparse.csr_array(X, dtype=float), Field(features, X.shape[1], N_LABELS)
    loss = Loss(field, features, observed, rows, field.plan(rows, lengths, None), 0.0)
    with single_threaded_blas:
        value, gradient = loss(weights / loss.units)
    return value, gradient / loss.units


def _listed_loss(
    X: Floats, labels: Ints, lengths: Ints, features: Any, _: Any, weights: Floats
) -> Any:
    n, d = N_LABELS, X.shape[1]
    tables = [np.zeros(s) for s in ((d, n), (d, n, n), (n, n))]
    places = [tuple(f.T) for f in features]
    parts = np.split(weights, np.cumsum([len(lines) for lines in features[:2]]))
    for table, place, part in zip(tables, places, parts, strict=True):
        table[place] = part
    value, *slopes = reference.field_loss(X.astype(float), labels, lengths, *tables)
    return value, np.concatenate([s[place] for s, place in zip(slopes, places, strict=True)])


ENTRIES = [
    Entry("forward_backward.scaled", _symbols, _counts, _listed_counts),
    Entry("forward_backward.logs", _far_vectors, _counts, _listed_counts),
    Entry(
        "viterbi",
        _far_vectors,
        lambda *sample: inference.best_paths(*_problem(*sample)),
        lambda *sample: _listed(reference.viterbi, *sample),
    ),
    Entry(
        "walk",
        _symbols,
        lambda model, data, _: walk(model.start, model.moves, len(data), np.random.default_rng(0)),
        lambda model, data, _: reference.walk(
            model.start, model.moves, np.random.default_rng(0).random(len(data))
        ),
    ),
    Entry("crf", _tagged, _loss, _listed_loss),
]
