"""Entries for Bayes classifiers and networks."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from fastml_kernels.data.contingency import Counter
from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.graphical.bayesian_network import draw_rows
from fastml_kernels.graphical.family_scores import Scores
from fastml_kernels.graphical.structure_search import far_ancestors
from fastml_kernels.naive_bayes import dependence
from fastml_kernels.naive_bayes.codes import coded, coding_of
from fastml_kernels.naive_bayes.naive import largest_codes, summarise
from fastml_kernels.naive_bayes.pairs import all_blocks
from fastml_kernels.naive_bayes.words import class_sums
from fastml_kernels.reference import bayes as reference
from fastml_kernels.registry.entry import Entry, blobs, mostly_zeros
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.streams import uniform

K, SIZES, COST = 11, np.array([2, 3, 1, 2, 5, 2, 11]), 1.5
PARENTS: list[list[int]] = [[], [0], [], [0, 1], [3, 1, 2]]
EDGES = [np.array([*edges, np.inf]) for edges in ([0], [-1, 0.5], [], [-2, -1, 0, 1, 2])]


def _labelled(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    return mostly_zeros(random, size, 13, dtype), random.integers(K, size=size), random.random(size)


def _gapped(random: np.random.Generator, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(random, size, 13, dtype)
    X[random.random(X.shape) < 0.1] = np.nan
    return X, *_labelled(random, size, dtype)[1:]


def _normals(X: Floats, labels: Ints, weights: Floats) -> Any:
    columns = np.arange(X.shape[1]), coding_of([], np.empty(0, int))
    return np.array(summarise(ArrayRows(X, weights), labels, K, *columns, True).normals.parts)


def _sums(X: Floats, labels: Ints, weights: Floats) -> tuple[Any, ...]:
    sources = ArrayRows(X, weights), ArrayRows(sparse.csr_array(X), weights)
    return tuple(class_sums(rows, labels, K, t)[1] for rows in sources for t in (np.nan, 0.5))


def _products(X: Floats, labels: Ints, weights: Floats) -> tuple[Any, ...]:
    return 2 * tuple((labels == np.arange(K)[:, None]) * weights @ own for own in (X, X > 0.5))


def _bins(X: Floats, *_: Any) -> tuple[Any, ...]:
    coding = coding_of(range(len(EDGES)), np.array([len(own) for own in EDGES]), EDGES)
    return coded(coding, X), largest_codes(ArrayRows(X))[0]


def _searched(X: Floats, *_: Any) -> tuple[Any, ...]:
    codes = np.transpose([edges.searchsorted(x) for edges, x in zip(EDGES, X.T, strict=False)])
    return np.where(np.isnan(X[:, : len(EDGES)]), -1, codes), np.nanmax(X, axis=0, initial=0)


def _codes(random: np.random.Generator, size: int, _: Any) -> tuple[Ints, Floats]:
    return random.binomial(SIZES - 1, 0.4, (size, len(SIZES))).astype(np.int32), random.random(size)


def _codes_and_gaps(random: np.random.Generator, size: int, dtype: Any) -> tuple[Ints, Floats]:
    codes, weights = _codes(random, size, dtype)
    codes[:, 1:-2][random.random((size, len(SIZES) - 3)) < 0.1] = -1
    return codes, weights


def _listed_tables(codes: Ints, weights: Floats) -> Floats:
    return np.dstack([reference.table(codes, SIZES, weights, [4, 1, j]) for j in range(len(SIZES))])


def _averaged(codes: Ints, weights: Floats) -> Floats:
    counter, coding = Counter(codes, SIZES, weights), coding_of([], SIZES[:-1])
    counts = counter.table([len(SIZES) - 1]), all_blocks(counter, None)
    return dependence.Average(coding, *counts, 0.5, 0).joint(codes[:, :-1])


def _gains(codes: Ints, weights: Floats) -> Floats:
    score, gains = Scores(Counter(codes, SIZES, weights), COST, 9, 2**20).family(1, (0, 4))
    return np.delete(score + gains, 1)


def _rescored(codes: Ints, weights: Floats) -> Floats:
    families = (sorted({0, 4} ^ {j}) for j in range(len(SIZES)) if j != 1)
    return np.array([reference.family_score(codes, SIZES, weights, 1, f, COST) for f in families])


def _tables(random: np.random.Generator, size: int, _: Any) -> tuple[list[Floats], int]:
    return [random.dirichlet(np.ones(SIZES[v]), SIZES[own]) for v, own in enumerate(PARENTS)], size


def _listed_draws(tables: list[Floats], n_rows: int) -> Ints:
    with np.errstate(over="ignore"):
        draws = np.reshape([uniform(7, i) for i in range(n_rows * len(tables))], (n_rows, -1))
    return reference.forward_sample(PARENTS, tables, draws)


def _graph(random: np.random.Generator, size: int, _: Any) -> tuple[Ints]:
    order = random.permutation(n := min(size, 50))
    return (np.tril(random.random((n, n)) < 0.1, -1)[np.ix_(order, order)].copy(),)


ENTRIES = [
    Entry("bayes.normals", _gapped, _normals, functools.partial(reference.normals, k=K)),
    Entry("bayes.sums", _labelled, _sums, _products),
    Entry("bayes.codes", _gapped, _bins, _searched),
    Entry(
        "bayes.counts",
        _codes_and_gaps,
        lambda codes, weights: Counter(codes, SIZES, weights).beside([4, 1]),
        _listed_tables,
    ),
    Entry(
        "bayes.aode",
        _codes_and_gaps,
        _averaged,
        lambda codes, weights: np.log(reference.aode(codes, SIZES, weights, 0.5)),
    ),
    Entry("bayes.families", _codes, _gains, _rescored),
    Entry("bayes.ancestors", _graph, far_ancestors, reference.far_ancestors),
    Entry("bayes.sampling", _tables, lambda own, n: draw_rows(PARENTS, own, n, 7), _listed_draws),
]
