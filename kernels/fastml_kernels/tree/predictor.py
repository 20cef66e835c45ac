"""One predictor for a binary tree or any number of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, frozen, working
from fastml_kernels.runtime.lazy import lazy
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import even_spans, parallel_map, thread_count
from fastml_kernels.tree import predictor_blocks
from fastml_kernels.tree.predictor_layout import (
    FIRST_CODES,
    FIRST_MEMBERS,
    TEST,
    WORDS,
    Links,
    link,
)
from fastml_kernels.tree.predictor_traversal import walk
from fastml_kernels.tree.sorting import PLACE
from fastml_kernels.tree.structure import Tree

# A call's rows pass through the cache once for each tree.
VALUES_AT_ONCE, WALKS_PER_CALL, WALK_COST = 2**20, 2**20, 400
MOST_LEAVES = 2**29  # so that a place among their splits' words has 32 bits
ALL = slice(None)
_NO_SUMS, _NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)


class Predictor:
    """Binary trees, linked for walking. Leaves are numbered through all the trees.

    `columns` gives, for each tree, the column of X for each of its own.
    """

    def __init__(self, trees: Sequence[Tree], columns: Sequence[Ints] | None = None) -> None:
        self.first_leaves = np.cumsum([0, *(len(tree.sizes) for tree in trees)])
        self._first_splits = starts = self.first_leaves - np.arange(len(trees) + 1)
        if self.first_leaves[-1] > MOST_LEAVES:
            raise ValueError(f"The trees may have at most {MOST_LEAVES:,} leaves in all.")
        words = np.empty((starts[-1], WORDS), np.int32)
        stack = np.empty(max(np.diff(starts)) + 1, int)
        roots, self._words = np.empty(len(trees), int), words
        for t, tree in enumerate(trees):
            tests = frozen(tree.tests, np.int32)
            roots[t] = link(tests, starts[t], self.first_leaves[t], words, stack)
            own = words[starts[t] : starts[t + 1]]
            own.view(float)[:, 0] = tree.thresholds
            if columns is not None:
                own[:, TEST] = 2 * columns[t][own[:, TEST] >> 1] + (own[:, TEST] & 1)
        members = np.concatenate(
            [t.members + (s << 32) for t, s in zip(trees, starts, strict=False)]
        )
        early = members[members & PLACE < FIRST_CODES]
        np.add.at(words[:, FIRST_MEMBERS], early >> 32, (1 << (early & PLACE)).astype(np.int32))
        self.values = frozen(np.concatenate([tree.values for tree in trees]), float)
        self._is_small = self.first_leaves[-1] <= min(
            2**24, predictor_blocks.MOST_LEAVES * len(trees)
        )
        self._plans: dict[Any, predictor_blocks.Sweep] = {}
        self.links = self._links(roots, words, members[members & PLACE >= FIRST_CODES])

    @staticmethod
    def _links(roots: Ints, words: Ints, members: Ints) -> Links:
        flat = frozen(words.reshape(-1))
        return Links(frozen(roots), flat, flat.view(float), frozen(members, int))

    def shared(self, t: int, tree: Tree) -> Tree:
        """Return tree t with views of this predictor's arrays, so that it needs none of its own."""
        splits, leaves = (slice(*at[t : t + 2]) for at in (self._first_splits, self.first_leaves))
        thresholds = self.links.thresholds[:: WORDS // 2][splits]
        return tree._replace(thresholds=thresholds, values=self.values[leaves])

    @lazy
    def _narrowed(self) -> tuple[Ints, Links]:
        """The columns that are tested, and links that number only those."""
        words = self._words.copy()
        used, places = np.unique(np.append(words[:, TEST] >> 1, 0), return_inverse=True)
        words[:, TEST] = 2 * places[:-1] + (words[:, TEST] & 1)
        return used, self._links(self.links.roots, words, self.links.members)

    def _run(
        self,
        X: Matrix,
        visit: Callable[[Links, Floats, slice], None],
        trees: slice,
        n_jobs: int | None,
        verbose: int = 0,
    ) -> None:
        """Call `visit` on dense blocks of the rows."""
        links, is_dense = self.links, isinstance(X, np.ndarray)
        if not is_dense:
            used, links = self._narrowed
            X = X[:, used]
        if trees != ALL:
            links = links._replace(roots=frozen(links.roots[trees]))
        n_rows, n_trees = X.shape[0], len(links.roots)
        size = min(VALUES_AT_ONCE // X.shape[1], WALKS_PER_CALL // n_trees)
        n_threads = thread_count(n_jobs, WALK_COST * n_rows * n_trees)

        def run(cut: slice) -> int:
            block = working(X[cut] if is_dense else X[cut].toarray())
            visit(links, block, cut)
            return len(block)

        if n_rows <= size and n_threads == 1 and not verbose:
            run(slice(0, n_rows))
            return
        with progress("predicting", n_rows, verbose, "row") as advance:
            parallel_map(
                lambda cut: advance(run(cut)), even_spans(n_rows, size, n_threads), n_threads
            )

    def sums(
        self,
        X: Matrix,
        values: Floats | None = None,
        trees: slice = ALL,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> Floats:
        """Return each row's sum of its leaves' values: their own, or a `frozen` table of others."""
        table = self.values if values is None else values
        sums = np.zeros((X.shape[0], table.shape[1]))

        def visit(links: Links, block: Floats, cut: slice) -> None:
            if (
                len(block) < predictor_blocks.FEWEST_ROWS
                or not self._is_small
                or len(links.roots) < predictor_blocks.FEWEST_TREES
            ):
                walk(links, block, table, sums[cut], _NO_LEAVES)
                return
            if (key := (block.dtype, isinstance(X, np.ndarray))) not in self._plans:
                self._plans[key] = predictor_blocks.plan_sweep(links, block.dtype)
            predictor_blocks.sweep(links, self._plans[key], block, table, sums[cut])

        self._run(X, visit, trees, n_jobs, verbose)
        return sums

    def leaves(self, X: Matrix, n_jobs: int | None = None) -> Ints:
        """Return each row's leaf in each tree."""
        leaves = np.empty((X.shape[0], len(self.links.roots)), np.int32)

        def visit(links: Links, block: Floats, cut: slice) -> None:
            walk(links, block, self.values, _NO_SUMS, leaves[cut])

        self._run(X, visit, ALL, n_jobs)
        return leaves
