"""The loop of greedy k-means++ (Arthur and Vassilvitskii, 2007).

D² is a sample's squared distance to its nearest centre so far, and the *potential* is Σ w·D². For
each new centre, a few candidates are drawn with probability ∝ w·D², and the one of the largest
*gain*, which lowers the potential most, is kept.

Taken literally, each centre costs a pass over the data. Here one pass serves several. It takes a
*pool* of candidates that were drawn in advance, and lists the samples whose D² each could lower. A
candidate that was drawn under an older D² is accepted with probability new D² / old D². By
rejection sampling, it is then an exact draw under the new one.

The lists hold lower bounds of the distances, which give upper bounds of the gains. Only candidates
that could be the best have their gain computed exactly. `potential.py` has the passes.

The loop runs compiled, or as plain Python. Its `passes` make those that read the samples:

    load_candidates(indices, max_square)     makes these samples the pool, and returns its scale
    measure_from_first(potential)            `set_min_squares`
    list_candidates(potential, lists)        `list_samples`
    gain_of(potential, lists, candidate)     returns the `exact_gain`
"""

from typing import Any, NamedTuple

import numpy as np

from fastml_kernels.cluster.kmeans.assignment import ROUNDING_TOLERANCE
from fastml_kernels.cluster.kmeans.potential import (
    CandidateLists,
    Potential,
    bound_gains,
    d2_sampling,
    lower_min_squares,
)
from fastml_kernels.data.chunks import Chunks
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline, subroutine

# Gains this close differ only by the order of their sums. Two near samples often gain the same.
GAIN_TIE_TOLERANCE = 1e-14

# The record of where a run stands, and of why `add_centres` returned.
SEEDING_STATUS = np.dtype(
    [
        ("n_chosen", np.int64),
        ("n_uniforms_used", np.int64),
        ("n_entries", np.int64),  # that the last pool's lists needed
        ("potential", np.float64),  # at the last draw
    ]
)


class Seedings(NamedTuple):
    """The state of some runs. The first axis of the first four arrays is the run."""

    chosen: Ints  # (n_runs, n_clusters, 1 + n_local_trials): each centre's sample, and its trials'
    min_squares: Floats  # D², which is 1 before the first centre
    uniforms: Floats  # the next random numbers
    statuses: np.ndarray  # records of `SEEDING_STATUS`
    sample_weight: Floats
    batch_starts: Ints
    pool_sizes: Ints  # by the number of centres so far


class GreedyWorkspace(NamedTuple):
    """The buffers for one pool. The first axis of each is the thread that claims a run."""

    indices: Ints  # of the samples that are the candidates
    rejection_thresholds: Floats  # a candidate is accepted while its current D² is above this
    trials: Ints  # the accepted candidates, for one centre
    bounds: Floats  # upper bounds of their gains; −∞ once the gain is known
    gains: Floats
    cumulative: Floats  # of `d2_sampling`
    new_min_squares: Floats  # of `Potential`
    starts: Ints  # this and the rest are the arrays of `CandidateLists`
    offsets: Ints
    lower_bounds: Floats
    n_entries: Ints


@inline
def _argmax(values: Floats) -> int:
    best = 0
    for i in range(len(values)):
        if values[i] > values[best]:
            best = i
    return best


@inline
def _best_trial(
    passes: Any,
    potential: Potential,
    lists: CandidateLists,
    trials: Ints,
    bounds: Floats,
    gains: Floats,
) -> int:
    """Return the first trial of the largest gain. Its gain is the last that is computed."""
    max_gain = -1.0
    t = last = _argmax(bounds)
    while bounds[t] >= max_gain * (1 - ROUNDING_TOLERANCE):
        gains[t] = passes.gain_of(potential, lists, trials[t])
        max_gain = max(max_gain, gains[t])
        bounds[t] = -np.inf
        last, t = t, _argmax(bounds)
    best = 0
    while gains[best] < max_gain * (1 - GAIN_TIE_TOLERANCE):
        best += 1
    if best != last:
        passes.gain_of(potential, lists, trials[best])
    return trials[best]


@subroutine
def _choose_centres(
    passes: Any,
    chunks: Chunks,
    potential: Potential,
    lists: CandidateLists,
    workspace: GreedyWorkspace,
    thread: int,
    chosen: Ints,
) -> int:
    """Fill rows of `chosen` until too few candidates are left, and return the number of centres."""
    n_trials = len(chunks.total)
    indices, thresholds = workspace.indices[thread], workspace.rejection_thresholds[thread]
    trials, bounds = workspace.trials[thread][:n_trials], workspace.bounds[thread][:n_trials]
    gains = workspace.gains[thread]
    candidate = 0
    for n_chosen in range(len(chosen)):
        n_accepted = 0
        while n_accepted < n_trials:
            if candidate == lists.n_candidates:
                return n_chosen
            if potential.min_squares[indices[candidate]] > thresholds[candidate]:
                trials[n_accepted] = candidate
                chosen[n_chosen, 1 + n_accepted] = indices[candidate]
                n_accepted += 1
            candidate += 1
        for t in range(n_trials):
            chunks.total[t] = 0
        bound_gains(chunks, potential, lists, trials)
        for t in range(n_trials):
            bounds[t], gains[t] = chunks.total[t], -1.0
        best = _best_trial(passes, potential, lists, trials, bounds, gains)
        lower_min_squares(chunks, potential, lists, best)
        chosen[n_chosen, 0] = indices[best]
    return len(chosen)


@inline
def add_centres(
    passes: Any, chunks: Chunks, runs: Seedings, run: int, workspace: GreedyWorkspace, thread: int
) -> None:
    """Go on with one run, a pool at a time, and update its status.

    It stops early if the random numbers run out, if the potential is zero or has overflowed, or if
    the lists are too short. `chunks` has a sum for each local trial.
    """
    status, chosen, uniforms = runs.statuses[run], runs.chosen[run], runs.uniforms[run]
    potential = Potential(
        sample_weight=runs.sample_weight,
        min_squares=runs.min_squares[run],
        new_min_squares=workspace.new_min_squares[thread],
        chunk_rows=chunks.chunk_rows,
    )
    cumulative = workspace.cumulative[thread][: len(runs.batch_starts) - 1]
    status.n_uniforms_used = 0
    while status.n_chosen < len(chosen):
        size, unused = runs.pool_sizes[status.n_chosen], uniforms[status.n_uniforms_used :]
        if len(unused) < 2 * size:
            return
        indices = workspace.indices[thread][:size]
        status.potential = d2_sampling(
            chunks, potential, runs.batch_starts, unused[:size], cumulative, indices
        )
        if not 0 < status.potential < np.inf:
            return
        max_square = 0.0
        for c in range(size):
            square = potential.min_squares[indices[c]]
            workspace.rejection_thresholds[thread, c] = unused[size + c] * square
            max_square = max(max_square, square)
        scale = passes.load_candidates(indices, max_square)
        if status.n_chosen == 0:
            passes.measure_from_first(potential)
            chosen[0, 0] = indices[0]
            status.n_chosen = status.n_uniforms_used = 1
            continue
        lists = CandidateLists(
            starts=workspace.starts[thread],
            offsets=workspace.offsets[thread],
            lower_bounds=workspace.lower_bounds[thread],
            n_entries=workspace.n_entries[thread],
            n_candidates=size,
            scale=scale,
        )
        lists.n_entries[0] = 0
        passes.list_candidates(potential, lists)
        status.n_entries = lists.n_entries[0]
        if lists.n_entries[0] > len(lists.offsets):
            return
        rest = chosen[status.n_chosen :]
        n_added = _choose_centres(passes, chunks, potential, lists, workspace, thread, rest)
        status.n_chosen += n_added
        status.n_uniforms_used += 2 * size
