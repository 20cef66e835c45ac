"""Elman's recurrent network: h(t) = f(Wᵀ·[x(t), h(t − 1)] + b), and an output layer on h(t).

Each column of a mini-batch follows a *track*: whole sequences, end to end. A time step is a forward
pass through an ordinary two-layer network, whose inputs end with the last step's hidden state.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml_kernels.linalg.matmul import PADDING, gather
from fastml_kernels.neural.layers import backward_pass, forward_pass, set_to_zero
from fastml_kernels.neural.network import MAX_CALL_WORK, Dataset, Network, Workspace
from fastml_kernels.neural.optimizers import NO_UPDATE, Optimizer, WeightRange, update_weights
from fastml_kernels.neural.output_loss import output_loss
from fastml_kernels.runtime.arrays import Floats, Ints, frozen, round_up
from fastml_kernels.runtime.compilation import inline, kernel, subroutine
from fastml_kernels.runtime.streams import shuffle
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, spans, thread_count

# The tracks that one thread predicts side by side.
TRACKS_PER_THREAD = 2 * PADDING


class Tracks(NamedTuple):
    """Track j is the rows `order[bounds[j] : bounds[j + 1]]`. Longer tracks come first."""

    order: Ints
    bounds: Ints
    has_predecessor: Ints  # for each row: False if it starts a sequence


class UnrolledState(NamedTuple):
    """The network unrolled over a window of time steps."""

    hidden: Floats  # (n_hidden, n_tracks): the latest hidden state
    rows: Ints  # (window, n_tracks): the row that each track read at each step
    n_active: Ints  # (window,): the tracks that had not ended
    workspaces: Workspace  # one for each step


def _assign_tracks(lengths: Ints, n_tracks: int, seed: int | None) -> Tracks:
    """Deal the sequences, shuffled if there is a seed, into tracks of about equal length."""
    starts, sequences = lengths.cumsum() - lengths, np.flatnonzero(lengths)
    n_rows = lengths.sum()
    has_predecessor = np.ones(n_rows, bool)
    has_predecessor[starts[sequences]] = False
    if seed is not None:
        shuffle(sequences, seed)
    track_of = (lengths[sequences].cumsum() - lengths[sequences]) * n_tracks // n_rows
    track_lengths = np.bincount(track_of, lengths[sequences], n_tracks).astype(int)
    longest_first = np.argsort(-track_lengths, kind="stable")
    sequences = sequences[np.argsort(longest_first.argsort()[track_of], kind="stable")]
    sorted_lengths = lengths[sequences]
    shifts = starts[sequences] - (sorted_lengths.cumsum() - sorted_lengths)
    return Tracks(
        order=frozen(np.arange(n_rows) + np.repeat(shifts, sorted_lengths)),
        bounds=frozen(np.append(0, track_lengths[longest_first].cumsum())),
        has_predecessor=frozen(has_predecessor),
    )


def _new_state(net: Network, n_tracks: int, window: int, dtype: np.dtype) -> UnrolledState:
    return UnrolledState(
        hidden=np.zeros((net.layers["out_channels"][0], n_tracks), dtype),
        workspaces=net.new_workspaces(window, round_up(n_tracks, PADDING), dtype),
        rows=np.zeros((window, n_tracks), int),
        n_active=np.zeros(window, int),
    )


@inline
def _step_workspace(state: UnrolledState, step: int) -> Workspace:
    """Return a step's workspace. The steps share what the backward pass does not read again."""
    stack = state.workspaces
    return Workspace(
        activations=stack.activations[step],
        deltas=stack.deltas[step],
        transposed=stack.transposed[0],
        targets=stack.targets[0],
        ones=stack.ones[0],
    )


@subroutine
def _forward_step(
    net: Network, weights: Floats, data: Dataset, tracks: Tracks, t: int, state: UnrolledState
) -> None:
    """Take time step t of every track that has one, and update the hidden state."""
    step = t % len(state.rows)
    rows, workspace, n_active = state.rows[step], _step_workspace(state, step), 0
    while n_active < len(rows) and tracks.bounds[n_active] + t < tracks.bounds[n_active + 1]:
        rows[n_active] = tracks.order[tracks.bounds[n_active] + t]
        n_active += 1
    state.n_active[step] = n_active
    gather(data.X, rows[:n_active], workspace.activations)
    context = workspace.activations[data.X.shape[1] :]
    for unit in range(len(state.hidden)):
        for j in range(n_active):
            context[unit, j] = _unless_start(tracks, rows[j], state.hidden[unit, j])
    forward_pass(net, weights, data.sparse, rows[:n_active], workspace)
    hidden = workspace.activations[net.layers[0].output_start :]
    for unit in range(len(state.hidden)):
        for j in range(n_active):
            state.hidden[unit, j] = hidden[unit, j]


@inline
def _unless_start(tracks: Tracks, row: int, value: float) -> float:
    """Return the value, or zero if the row starts a sequence. A product needs no branch."""
    return value * tracks.has_predecessor[row]


@inline
def _carry_deltas_back(
    net: Network, n_features: int, tracks: Tracks, state: UnrolledState, step: int
) -> None:
    """Start a step's hidden deltas from those of the next step's context inputs."""
    hidden_deltas = state.workspaces.deltas[step, net.layers[0].output_start :]
    context_deltas, next_rows = state.workspaces.deltas[step + 1, n_features:], state.rows[step + 1]
    for unit in range(len(state.hidden)):
        for j in range(state.n_active[step + 1]):
            hidden_deltas[unit, j] = _unless_start(tracks, next_rows[j], context_deltas[unit, j])


@kernel
def backpropagate_through_time(
    net: Network,
    weights: Floats,
    moments: Floats,
    gradients: Floats,
    data: Dataset,
    tracks: Tracks,
    state: UnrolledState,
    optimizer: Optimizer,
    max_gradient_norm: float,
    times: tuple[int, int],
    n_updates: int,
) -> tuple[float, int]:
    """Run truncated backpropagation through time (BPTT) on each window of `range(*times)`.

    A window's gradient is written to `gradients`, of shape (1, n_weights). If there is a learning
    rate, it is clipped to `max_gradient_norm` and the weights are updated. Return the total loss,
    and the new count of updates.
    """
    (start, stop), window, total_loss = times, len(state.rows), 0.0
    for first in range(start, stop, window):
        n_steps, total_weight = min(window, stop - first), 0.0
        for t in range(first, first + n_steps):
            _forward_step(net, weights, data, tracks, t, state)
        set_to_zero(gradients, len(weights))
        for step in range(n_steps - 1, -1, -1):
            workspace, rows = _step_workspace(state, step), state.rows[step, : state.n_active[step]]
            set_to_zero(workspace.deltas, len(rows))
            if step + 1 < n_steps:
                _carry_deltas_back(net, data.X.shape[1], tracks, state, step)
            total_loss += output_loss(net, data.targets, rows, workspace)
            backward_pass(net, weights, gradients[0], data.sparse, rows, workspace, 0)
            for row in rows:
                total_weight += data.targets[row, -1]
        if total_weight > 0 and optimizer.learning_rate > 0:
            squared_norm = 0.0
            for derivative in gradients[0]:
                squared_norm += float(derivative) ** 2
            scale = min(1 / total_weight, max_gradient_norm / math.sqrt(squared_norm))
            span = WeightRange(0, len(weights), net.n_coefs)
            n_updates += 1
            total_loss += update_weights(
                optimizer, n_updates, weights, moments, gradients, span, scale
            )
    return total_loss, n_updates


class TruncatedBptt:
    """An Elman network with its training sequences. Gradients flow back within a window only."""

    def __init__(
        self,
        net: Network,
        data: Dataset,
        lengths: Ints,
        batch_size: int,
        window: int,
        max_gradient_norm: float,
    ) -> None:
        self.rows = np.arange(len(data.X))
        self._net, self._data, self._lengths = net, data, lengths
        self._max_gradient_norm = max_gradient_norm
        self._n_tracks = min(batch_size, int(np.count_nonzero(lengths)))
        self._window = min(window, len(data.X) // self._n_tracks + lengths.max())
        self._state = _new_state(net, self._n_tracks, self._window, data.X.dtype)
        self._gradients = net.zero_weights(data.X.dtype)[None]
        self._total_weight = data.targets[:, -1].sum(dtype=float)

    def train_epoch(
        self,
        weights: Floats,
        moments: Floats,
        optimizer: Optimizer,
        n_earlier_updates: int,
        seed: int | None,
    ) -> tuple[float, int]:
        """Pass over the sequences. Return the mean loss, and the number of updates."""
        tracks = _assign_tracks(self._lengths, self._n_tracks, seed)
        self._state.hidden.fill(0)
        work_per_step = 4 * self._net.work_per_row * round_up(self._n_tracks, PADDING)
        steps_per_call = round_up(1 + MAX_CALL_WORK // work_per_step, self._window)
        total_loss, n_updates = 0.0, n_earlier_updates
        for times in spans(int(tracks.bounds[1]), steps_per_call):
            check_interrupt()
            loss, n_updates = backpropagate_through_time(
                self._net,
                weights,
                moments,
                self._gradients,
                self._data,
                tracks,
                self._state,
                optimizer,
                self._max_gradient_norm,
                (times.start, times.stop),
                n_updates,
            )
            total_loss += loss
        return total_loss / self._total_weight, n_updates - n_earlier_updates

    def loss_and_gradient(self, weights: Floats, alpha: float) -> tuple[float, Floats]:
        """Return the mean loss without its penalty, and the gradient of its last window."""
        loss, _ = self.train_epoch(weights, weights[None], NO_UPDATE, 0, seed=None)
        return loss, self._gradients[0] / self._total_weight


@kernel
def _write_outputs(
    net: Network,
    weights: Floats,
    data: Dataset,
    tracks: Tracks,
    state: UnrolledState,
    times: tuple[int, int],
    out: Floats,
) -> None:
    """Take the time steps of `range(*times)`, with a window of one. Write each row's `out[row]`."""
    start, stop = times
    outputs = state.workspaces.activations[0, net.layers[-1].output_start :]
    for t in range(start, stop):
        _forward_step(net, weights, data, tracks, t, state)
        for j in range(state.n_active[0]):
            for unit in range(out.shape[1]):
                out[state.rows[0, j], unit] = outputs[unit, j]


def sequence_outputs(
    net: Network, weights: Floats, data: Dataset, lengths: Ints, n_jobs: int | None
) -> Floats:
    """Return the outputs at every time step, as (n_rows, n_outputs)."""
    n_threads = thread_count(n_jobs, len(data.X) * net.work_per_row)
    all_tracks = _assign_tracks(lengths, TRACKS_PER_THREAD * n_threads, seed=None)
    out = np.empty((len(data.X), net.layers["n_outputs"][-1]), weights.dtype)
    steps_per_call = MAX_CALL_WORK / (4 * TRACKS_PER_THREAD * net.work_per_row)

    def predict_tracks(task: int) -> None:
        bounds = all_tracks.bounds[task * TRACKS_PER_THREAD :][: TRACKS_PER_THREAD + 1]
        tracks = all_tracks._replace(bounds=bounds)
        state = _new_state(net, TRACKS_PER_THREAD, 1, weights.dtype)
        for times in spans(int(bounds[1] - bounds[0]), steps_per_call):
            check_interrupt()
            _write_outputs(net, weights, data, tracks, state, (times.start, times.stop), out)

    parallel_map(predict_tracks, range(n_threads), n_threads)
    return out
