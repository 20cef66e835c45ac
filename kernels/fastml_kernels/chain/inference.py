"""Likelihoods, posteriors and best paths of many sequences, a piece at a time.

A long sequence is first swept for the entry of each of its runs, and then worked from its end. So
no table is ever longer than a piece.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml_kernels.chain.forward_backward import Runs, smooth_scaled
from fastml_kernels.chain.logarithmic import Lattice, backward_logs, forward_logs, trace_back
from fastml_kernels.chain.model import Chain, Evidence
from fastml_kernels.chain.pieces import Piece, Plan, Train
from fastml_kernels.data.rows import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, Scratch, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, thread_count


class Observer(Protocol):
    """A model's view of its data."""

    def observe(self, cut: slice, scratch: Scratch, is_scaled: bool) -> tuple[Evidence, Any]:
        """Return the steps' evidence, and None or the padded log-weights of the moves into each.

        Those replace the chain's.
        """

    def new_sums(self) -> Any:
        """Return the sufficient statistics of no steps."""

    def absorb(self, cut: slice, posteriors: Floats, sums: Any, scratch: Scratch) -> None:
        """Add steps to the sums."""


class Counts(NamedTuple):
    """The log-weight of all paths, the expected starts and moves, and the observer's sums."""

    total: float
    starts: Floats
    moves: Floats
    sums: Any


class _Worker:
    """Works on one thread's pieces."""

    def __init__(self, chain: Chain, observer: Any, plan: Plan, is_best: bool = False) -> None:
        self.chain = chain
        self.observer = observer
        self.scratch = plan.scratch
        self.is_best = is_best
        self.width, self.moves = plan.width, np.zeros((1, plan.width, plan.width))
        self.products = np.zeros((plan.width, plan.width))

    def _table(self, name: str, n_steps: int) -> Floats:
        return self.scratch(name, n_steps, self.width)

    def _open(self, piece: Piece, entry: Floats, last: Any) -> tuple[Runs, Evidence, Any]:
        check_interrupt()
        evidence, varied = self.observer.observe(piece.cut, self.scratch, not self.is_best)
        posteriors = self._table("posteriors", 0 if last is None else len(evidence.lines))
        totals = np.full(len(piece.starts) - 1, np.nan)
        given = frozen(() if last is None else last, float)
        runs = Runs(piece.starts, frozen(entry), given, totals, np.ones(self.width + 1), posteriors)
        return runs, evidence, varied

    def _in_logs(self, runs: Runs, evidence: Evidence, varied: Any) -> tuple[Floats, Lattice]:
        n, moves = len(evidence.lines), frozen(self.chain.logs[None] if varied is None else varied)
        lattice = Lattice(self._table("ratios", n), self._table("alphas", n), self.scratch("z", n))
        forward_logs(self.chain.n_states, moves, evidence, runs, lattice, self.is_best)
        return moves, lattice

    def lattice(self, piece: Piece, entry: Floats) -> tuple[Runs, Evidence, Floats, Lattice]:
        """Go forward in logarithms."""
        runs, evidence, varied = self._open(piece, entry, None)
        return runs, evidence, *self._in_logs(runs, evidence, varied)

    def smooth(self, piece: Piece, entry: Floats, last: Any = None) -> tuple[Runs, Any]:
        """Go forward and, given `last`, back. Return the runs, and the pairs if the moves vary."""
        runs, evidence, varied = self._open(piece, entry, last)
        n, pairs = len(evidence.lines), self.moves
        if varied is None and not self.is_best:
            room = self._table("alphas", n), self._table("ratios", n), self.scratch("z", n)
            n_left = smooth_scaled(self.chain, evidence, runs, *room, self.products)
            if not n_left:
                return runs, None
        chosen = frozen(np.flatnonzero(np.isnan(runs.totals)))
        moves, lattice = self._in_logs(runs, evidence, varied)
        if last is None:
            return runs, None
        if varied is not None:
            pairs = self.scratch("pairs", *varied.shape)
            pairs[:] = 0
        backward_logs(self.chain.n_states, moves, runs, chosen, lattice, pairs)
        return runs, None if varied is None else pairs

    def entries(self, train: Train) -> tuple[list[Floats], float]:
        """Return each run's entry, and what they leave out of the last one's total."""
        entries, carried = [self.chain.start], 0.0
        for piece in train[:-1]:
            exit = self.smooth(piece, entries[-1])[0].exit
            entries.append(exit[:-1])
            carried += float(exit[-1])
        return entries, carried


def _over_blocks(plan: Plan, function: Callable[[list[Train]], Any]) -> Any:
    return ordered_total(function, plan.blocks or [[]], thread_count(plan.n_jobs, plan.work))


def log_total(chain: Chain, observer: Observer, plan: Plan) -> float:
    """Return ln of the weight of all paths, summed over the sequences."""

    def of_block(trains: list[Train]) -> float:
        worker, total = _Worker(chain, observer, plan), 0.0
        for train in trains:
            entries, carried = worker.entries(train)
            total += carried + float(worker.smooth(train[-1], entries[-1])[0].totals.sum())
        return total

    return _over_blocks(plan, of_block)


def expect(chain: Chain, observer: Any, plan: Plan, out: Floats | None = None) -> Counts:
    """Return the expected counts, or write the posteriors to `out` in place of the sums.

    Moves that vary go to the observer's `absorb_pairs`, which is called as `absorb` is.
    """
    n = chain.n_states

    def of_block(trains: list[Train]) -> Counts:
        worker, total, starts = _Worker(chain, observer, plan), 0.0, np.zeros(plan.width)
        sums = observer.new_sums() if out is None else 0
        for train in trains:
            (entries, carried), last = worker.entries(train), np.empty(0)
            for piece, entry in zip(train[::-1], entries[::-1], strict=True):
                runs, pairs = worker.smooth(piece, entry, last)
                own = slice(piece.cut.start, piece.cut.stop - bool(len(last)))
                posteriors = runs.posteriors[: own.stop - own.start]
                total += 0.0 if len(last) else carried + float(runs.totals.sum())
                last = posteriors[0] / posteriors[0].sum()
                starts += posteriors[piece.starts[:-1]].sum(axis=0) * (piece is train[0])
                if out is not None:
                    out[own] = posteriors[:, :n]
                    continue
                observer.absorb(own, posteriors, sums, plan.scratch)
                if pairs is not None:
                    worker.moves += pairs.sum(axis=0)
                    observer.absorb_pairs(piece.cut, pairs, sums, plan.scratch)
        moves = worker.moves[0] + chain.moves * worker.products
        return Counts(total, starts[:n], moves[:n, :n], sums)

    return _over_blocks(plan, of_block)


def _new_table(chain: Chain, plan: Plan) -> Floats:
    purpose = f"A table of {plan.n_steps:,} steps and {chain.n_states:,} states"
    require_memory(8 * plan.n_steps * chain.n_states, purpose)
    return np.empty((plan.n_steps, chain.n_states))


def posteriors(chain: Chain, observer: Observer, plan: Plan) -> tuple[float, Floats]:
    """Return `log_total`, and the probability of each state at each step."""
    out = _new_table(chain, plan)
    return expect(chain, observer, plan, out).total, out.clip(0, 1, out)


def best_paths(chain: Chain, observer: Observer, plan: Plan) -> tuple[float, Ints]:
    """Return the summed log-weights of the sequences' best paths, and their states."""
    path, shared = np.empty(plan.n_steps, int), frozen(chain.logs.T[None])

    def of_block(trains: list[Train]) -> float:
        worker, total = _Worker(chain, observer, plan, is_best=True), 0.0
        for train in trains:
            (entries, carried), last = worker.entries(train), -1
            for piece, entry in zip(train[::-1], entries[::-1], strict=True):
                runs, _, moves, lattice = worker.lattice(piece, entry)
                returns = frozen(moves.mT) if len(moves) > 1 else shared
                trace_back(returns, piece.starts, lattice.alphas, last, path[piece.cut])
                total += carried + float(runs.totals.sum()) if last < 0 else 0.0
                last = int(path[piece.cut.start])
        return total

    return _over_blocks(plan, of_block), path


def log_table(
    chain: Chain, observer: Observer, plan: Plan, is_best: bool = False, has_evidence: bool = True
) -> Floats:
    """Return the log-weight of all paths, or the best, up to each state at each step."""
    out = _new_table(chain, plan)

    def of_block(trains: list[Train]) -> int:
        worker = _Worker(chain, observer, plan, is_best)
        for train in trains:
            entry, carried = chain.start, 0.0
            for piece in train:
                runs, evidence, _, lattice = worker.lattice(piece, entry)
                table = lattice.predicted + (lattice.offsets + carried)[:, None]
                if has_evidence:
                    table += evidence.logs[evidence.lines] + evidence.shifts[evidence.lines, None]
                out[piece.cut] = table[:, : chain.n_states]
                entry, carried = runs.exit[:-1], carried + float(runs.exit[-1])
        return 0

    _over_blocks(plan, of_block)
    return out
