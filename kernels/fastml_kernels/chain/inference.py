"""The drivers of inference: log-likelihoods, posteriors, expected counts and Viterbi paths.

Short sequences of a compiled observation model go to `short_sequences.py`. Otherwise Python runs
once for each piece (see `pieces.py`), and no table is longer than a piece. A long sequence is
checkpointed: a first forward pass keeps only the start weights of each of its parts, and the parts
are then processed in full from the last to the first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from fastml_kernels.chain.forward_backward import ScaledWorkspace, forward_backward
from fastml_kernels.chain.log_forward_backward import log_backward, log_forward
from fastml_kernels.chain.model import (
    Chain,
    CompiledObservationModel,
    EmissionTable,
    ObservationModel,
    Segments,
)
from fastml_kernels.chain.pieces import Piece, PieceGroup, SequencePlan
from fastml_kernels.chain.short_sequences import forward_backward_sums, write_best_paths
from fastml_kernels.chain.trellis import Trellis
from fastml_kernels.chain.viterbi import ANY_STATE, viterbi
from fastml_kernels.data.ordered_sums import ordered_total
from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.threads import check_interrupt, thread_count

_NO_POSTERIOR = frozen(np.empty(0))
_NO_PATH = np.empty(0, int)


class ExpectedCounts(NamedTuple):
    """The result of the E-step, summed over the sequences."""

    log_likelihood: float
    starts: Floats  # Σ γ₀, (n_states,)
    transitions: Floats  # Σₜ ξₜ, (n_states, n_states)
    statistics: Any  # the observation model's sufficient statistics


class _PosteriorResult(NamedTuple):
    segments: Segments
    posteriors: Floats
    pair_posteriors: Floats | None  # ξ of each step, if the transitions vary by step


class _TrellisResult(NamedTuple):
    segments: Segments
    emissions: EmissionTable
    trellis: Trellis


class _PieceRunner:
    """Runs the kernels on the pieces of one block, and sums their expected transitions.

    The tables that it returns live in the scratch space, so the next piece overwrites them.
    """

    def __init__(self, chain: Chain, model: ObservationModel, plan: SequencePlan) -> None:
        self._chain = chain
        self._model = model
        self._scratch = plan.scratch
        self._n_padded = n_padded = plan.n_padded
        self._scaled_sums = np.zeros((n_padded, n_padded))  # Σ ξ / A, from the scaled recursion
        self._xi_sums = np.zeros((1, n_padded, n_padded))  # Σ ξ, from the log-space recursion

    def _new_segments(self, piece: Piece, log_start: Floats) -> Segments:
        return Segments(
            bounds=piece.bounds,
            log_start=frozen(log_start),
            log_likelihoods=np.full(len(piece.bounds) - 1, np.nan),
            next_log_start=np.ones(self._n_padded),
            next_offset=np.zeros(1),
        )

    def _buffers(self, piece: Piece) -> tuple[Floats, Floats, Floats]:
        """Return two tables and a vector. All the recursions share them, to stay in cache."""
        n_steps = piece.steps.stop - piece.steps.start
        return (
            self._scratch("first_table", n_steps, self._n_padded),
            self._scratch("second_table", n_steps, self._n_padded),
            self._scratch("step_values", n_steps),
        )

    def _log_transitions(self, by_step: Floats | None) -> Floats:
        """Return the stack of matrices that the log-space kernels take."""
        return frozen(self._chain.log_transition[None] if by_step is None else by_step)

    def forward_backward(
        self,
        piece: Piece,
        log_start: Floats,
        last_posterior: Floats = _NO_POSTERIOR,
        forward_only: bool = False,
    ) -> _PosteriorResult:
        """Run the scaled recursion if possible, and the log-space one on what that leaves."""
        check_interrupt()
        chain, scratch = self._chain, self._scratch
        by_step = self._model.step_log_transitions(piece.steps, scratch)
        emissions = self._model.emissions(piece.steps, scratch, needs_exp=by_step is None)
        segments = self._new_segments(piece, log_start)
        buffers = self._buffers(piece)
        n_posteriors = 0 if forward_only else len(emissions.rows)
        gamma = scratch("posteriors", n_posteriors, self._n_padded)
        if by_step is None:
            workspace = ScaledWorkspace(*buffers)
            n_failed = forward_backward(
                chain, emissions, segments, workspace, last_posterior, gamma, self._scaled_sums
            )
            if n_failed == 0:
                return _PosteriorResult(segments, gamma, None)

        remaining = np.flatnonzero(np.isnan(segments.log_likelihoods))
        log_transitions = self._log_transitions(by_step)
        trellis = Trellis(*buffers)
        log_forward(chain.n_states, log_transitions, emissions, segments, remaining, trellis)
        if forward_only:
            return _PosteriorResult(segments, gamma, None)
        if by_step is None:
            xi = self._xi_sums
        else:
            xi = scratch("pair_posteriors", *by_step.shape)
            xi[:] = 0
        log_backward(
            chain.n_states, log_transitions, segments, remaining, trellis, last_posterior, gamma, xi
        )
        if by_step is None:
            return _PosteriorResult(segments, gamma, None)
        self._xi_sums += xi.sum(axis=0)
        return _PosteriorResult(segments, gamma, xi)

    def forward(self, piece: Piece, log_start: Floats) -> _PosteriorResult:
        """Run only the forward pass."""
        return self.forward_backward(piece, log_start, forward_only=True)

    def expected_transitions(self) -> Floats:
        """Return Σₜ ξₜ over all the pieces that `forward_backward` has run on, with padding."""
        return self._xi_sums[0] + self._chain.transition * self._scaled_sums

    def log_forward(self, piece: Piece, log_start: Floats) -> _TrellisResult:
        """Fill the trellis with ln α."""
        check_interrupt()
        by_step = self._model.step_log_transitions(piece.steps, self._scratch)
        emissions = self._model.emissions(piece.steps, self._scratch, needs_exp=False)
        segments = self._new_segments(piece, log_start)
        trellis = Trellis(*self._buffers(piece))
        every = np.arange(len(piece.bounds) - 1)
        log_transitions = self._log_transitions(by_step)
        log_forward(self._chain.n_states, log_transitions, emissions, segments, every, trellis)
        return _TrellisResult(segments, emissions, trellis)

    def viterbi(
        self, piece: Piece, log_start: Floats, last_state: int = ANY_STATE, path: Ints = _NO_PATH
    ) -> _TrellisResult:
        """Fill the trellis with ln δ, and write the best states to `path` if it is given."""
        check_interrupt()
        by_step = self._model.step_log_transitions(piece.steps, self._scratch)
        emissions = self._model.emissions(piece.steps, self._scratch, needs_exp=False)
        segments = self._new_segments(piece, log_start)
        trellis = Trellis(*self._buffers(piece))
        log_transitions = self._log_transitions(by_step)
        # Only backtracking reads the transposes.
        transposed = frozen(log_transitions.mT) if len(path) else log_transitions
        n_states = self._chain.n_states
        viterbi(
            n_states, log_transitions, transposed, emissions, segments, trellis, last_state, path
        )
        return _TrellisResult(segments, emissions, trellis)


def _start_weights(
    chain: Chain,
    group: PieceGroup,
    run_forward: Callable[[Piece, Floats], _PosteriorResult | _TrellisResult],
) -> tuple[list[Floats], float]:
    """Return the `log_start` of each piece of a group, and the offset that the last one lacks."""
    log_starts = [chain.log_start]
    offset = 0.0
    for piece in group[:-1]:
        segments = run_forward(piece, log_starts[-1]).segments
        log_starts.append(segments.next_log_start)
        offset += float(segments.next_offset[0])
    return log_starts, offset


def _sum_over_blocks(plan: SequencePlan, function: Callable[[list[PieceGroup]], Any]) -> Any:
    """Return the sum of the function's results, in the blocks' order."""
    return ordered_total(function, plan.blocks or [[]], thread_count(plan.n_jobs, plan.work))


def _runs_compiled(
    model: ObservationModel, plan: SequencePlan
) -> TypeGuard[CompiledObservationModel]:
    is_compiled = isinstance(model, CompiledObservationModel) and model.is_compiled
    return is_compiled and plan.n_steps > 0 and not plan.has_long_sequence


def log_likelihood(chain: Chain, model: ObservationModel, plan: SequencePlan) -> float:
    """Return the log-likelihood, or a CRF's ln Z, summed over the sequences."""
    if _runs_compiled(model, plan):
        sums = forward_backward_sums(chain, model, plan, forward_only=True)
        return float(sums.log_likelihood[0])

    def run_block(groups: list[PieceGroup]) -> float:
        runner = _PieceRunner(chain, model, plan)
        total = 0.0
        for group in groups:
            log_starts, offset = _start_weights(chain, group, runner.forward)
            segments = runner.forward(group[-1], log_starts[-1]).segments
            total += offset + float(segments.log_likelihoods.sum())
        return total

    return _sum_over_blocks(plan, run_block)


def expected_counts(
    chain: Chain, model: ObservationModel, plan: SequencePlan, out: Floats | None = None
) -> ExpectedCounts:
    """Run the E-step: forward-backward on every sequence, and the sums of its posteriors.

    If `out` is given, the posteriors are written to it, and only the log-likelihood is valid.
    """
    n_states = chain.n_states
    if _runs_compiled(model, plan):
        sums = forward_backward_sums(chain, model, plan, out=out)
        transitions = sums.transitions[0] + chain.transition * sums.scaled_transitions
        return ExpectedCounts(
            log_likelihood=float(sums.log_likelihood[0]),
            starts=sums.starts[:n_states],
            transitions=transitions[:n_states, :n_states],
            statistics=model.statistics_in(sums.statistics) if out is None else 0,
        )

    def run_block(groups: list[PieceGroup]) -> ExpectedCounts:
        runner = _PieceRunner(chain, model, plan)
        total = 0.0
        starts = np.zeros(plan.n_padded)
        statistics = model.new_statistics() if out is None else 0
        for group in groups:
            log_starts, offset = _start_weights(chain, group, runner.forward)
            last_posterior = _NO_POSTERIOR
            for piece, log_start in zip(group[::-1], log_starts[::-1], strict=True):
                segments, gamma, xi = runner.forward_backward(piece, log_start, last_posterior)
                steps = piece.steps
                if piece is group[-1]:
                    total += offset + float(segments.log_likelihoods.sum())
                else:  # its last step is the next piece's first, which has been counted
                    steps = slice(steps.start, steps.stop - 1)
                    gamma = gamma[:-1]
                if piece is group[0]:
                    starts += gamma[piece.bounds[:-1]].sum(axis=0)
                else:
                    last_posterior = frozen(gamma[0] / gamma[0].sum())
                if out is not None:
                    out[steps] = gamma[:, :n_states]
                    continue
                model.accumulate(steps, gamma, statistics, plan.scratch)
                if xi is not None:
                    model.accumulate_pairs(piece.steps, xi, statistics)
        return ExpectedCounts(
            log_likelihood=total,
            starts=starts[:n_states],
            transitions=runner.expected_transitions()[:n_states, :n_states],
            statistics=statistics,
        )

    return _sum_over_blocks(plan, run_block)


def _new_table(chain: Chain, plan: SequencePlan) -> Floats:
    purpose = f"A table of {plan.n_steps:,} steps and {chain.n_states:,} states"
    require_memory(8 * plan.n_steps * chain.n_states, purpose)
    return np.empty((plan.n_steps, chain.n_states))


def posteriors(chain: Chain, model: ObservationModel, plan: SequencePlan) -> tuple[float, Floats]:
    """Return the log-likelihood, and the (n_steps, n_states) posteriors γ."""
    out = _new_table(chain, plan)
    counts = expected_counts(chain, model, plan, out)
    return counts.log_likelihood, out.clip(0, 1, out)


def viterbi_paths(chain: Chain, model: ObservationModel, plan: SequencePlan) -> tuple[float, Ints]:
    """Return the summed log-probabilities of the sequences' best paths, and their states."""
    path = np.empty(plan.n_steps, int)
    if _runs_compiled(model, plan):
        return write_best_paths(chain, model, plan, path), path

    def run_block(groups: list[PieceGroup]) -> float:
        runner = _PieceRunner(chain, model, plan)
        total = 0.0
        for group in groups:
            log_starts, offset = _start_weights(chain, group, runner.viterbi)
            last_state = ANY_STATE
            for piece, log_start in zip(group[::-1], log_starts[::-1], strict=True):
                segments = runner.viterbi(piece, log_start, last_state, path[piece.steps]).segments
                if piece is group[-1]:
                    total += offset + float(segments.log_likelihoods.sum())
                last_state = int(path[piece.steps.start])
        return total

    return _sum_over_blocks(plan, run_block), path


def _trellis_table(
    chain: Chain,
    model: ObservationModel,
    plan: SequencePlan,
    recursion: Callable[[_PieceRunner, Piece, Floats], _TrellisResult],
    includes_emission: bool = True,
) -> Floats:
    """Return the whole (n_steps, n_states) table of a log-space recursion, with its offsets."""
    out = _new_table(chain, plan)

    def run_block(groups: list[PieceGroup]) -> int:
        runner = _PieceRunner(chain, model, plan)
        for group in groups:
            log_start = chain.log_start
            offset = 0.0
            for piece in group:
                segments, emissions, trellis = recursion(runner, piece, log_start)
                table = trellis.log_predicted + (trellis.offsets + offset)[:, None]
                if includes_emission:
                    rows = emissions.rows
                    table += emissions.log_emission[rows] + emissions.shifts[rows, None]
                out[piece.steps] = table[:, : chain.n_states]
                log_start = segments.next_log_start
                offset += float(segments.next_offset[0])
        return 0

    _sum_over_blocks(plan, run_block)
    return out


def log_alpha(chain: Chain, model: ObservationModel, plan: SequencePlan) -> Floats:
    """Return ln αₜ(j) = ln P(the observations up to t, and state j at t)."""
    return _trellis_table(chain, model, plan, _PieceRunner.log_forward)


def log_predicted(chain: Chain, model: ObservationModel, plan: SequencePlan) -> Floats:
    """Return ln P(the observations before t, and state j at t)."""
    return _trellis_table(chain, model, plan, _PieceRunner.log_forward, includes_emission=False)


def log_delta(chain: Chain, model: ObservationModel, plan: SequencePlan) -> Floats:
    """Return Viterbi's ln δₜ(j), the log-probability of the best path to state j at t."""
    return _trellis_table(chain, model, plan, _PieceRunner.viterbi)
