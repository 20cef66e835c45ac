"""Entries for neural networks."""

import functools
from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.neural import boltzmann, maps, resonance, restricted
from fastml_kernels.neural.activations import RELU, TANH
from fastml_kernels.neural.batches import NO_STEP, Backpropagation, outputs
from fastml_kernels.neural.losses import SOFTMAX, SQUARED
from fastml_kernels.neural.map_grids import grid
from fastml_kernels.neural.network import (
    CONVOLUTION,
    DENSE,
    MAX_POOL,
    MEAN_POOL,
    Layer,
    samples_of,
    wire,
)
from fastml_kernels.neural.recurrent import ThroughTime, outputs_in_time
from fastml_kernels.neural.updates import Step
from fastml_kernels.reference import neural as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import silent

Random = np.random.Generator
BATCH, RATE, SIGMA = 150, 0.01, 1.3
PERCEPTRON = wire((1, 1, 19), (Layer(DENSE, 43, TANH), Layer(DENSE, 3)), SOFTMAX)
POOLS = Layer(MAX_POOL, window=2), Layer(MEAN_POOL, window=2)
LENET = wire((9, 11, 2), (Layer(CONVOLUTION, 9, RELU, 3, 1), *POOLS), SQUARED)
ELMAN = wire((1, 1, 3 + 9), (Layer(DENSE, 9, TANH), Layer(DENSE, 2)), SQUARED)
PLACES = grid((5, 7), is_hexagonal=True)


def _parts(net: Any, weights: Floats) -> list[Floats]:
    return [part for parts in net.parts(weights) for part in parts]


def _labelled(random: Random, size: int, dtype: Any) -> tuple[Any, ...]:
    X = blobs(random, size, 19, dtype)
    return X, labels_of(random, X, 3), PERCEPTRON.random_weights(random, dtype)


def _adam(X: Floats, labels: Ints, start: Floats) -> Floats:
    data, weights = samples_of(X, X.dtype, np.column_stack([labels, np.ones(len(X))])), start.copy()
    learner = Backpropagation(PERCEPTRON, data, np.arange(len(X)), BATCH, None)
    step = Step(True, False, RATE, 0.9, 0.999, 1e-8, 0.0, 0.0)
    learner.epoch(weights, np.zeros((2, len(weights)), X.dtype), step, 0, None)
    return weights[PERCEPTRON.is_weight()]


def _convolved(X: Floats, weights: Floats) -> Floats:
    W, b = _parts(LENET, weights)
    found = np.maximum(0, reference.convolved(X.reshape(-1, 9, 11, 2), W.reshape(3, 3, 2, 9), b, 1))
    return reference.pooled(reference.pooled(found, 2, True), 2, False).reshape(len(X), -1)


def _sequences(random: Random, size: int, _: Any) -> tuple[Any, ...]:
    return (
        blobs(random, size, 3, float),
        random.multinomial(size, [1 / 40] * 40),
        ELMAN.random_weights(random, float),
    )


def _in_time(X: Floats, lengths: Ints, weights: Floats) -> tuple[Floats, float]:
    data = samples_of(X, float, np.ones((len(X), 3)))
    loss = ThroughTime(ELMAN, data, lengths, 19, 7, 1.0).epoch(
        weights, weights[None], NO_STEP, 0, 1
    )[0]
    return outputs_in_time(ELMAN, weights, data, lengths, None), loss


def _step_by_step(X: Floats, lengths: Ints, weights: Floats) -> tuple[Floats, float]:
    found = reference.elman_outputs(X, lengths, _parts(ELMAN, weights))
    return found, np.square(found - 1).sum() / 2 / len(X)


def _sure_machine(random: Random, size: int, dtype: Any) -> tuple[Floats, ...]:
    """Every sum is at least 128 from zero, and the steps are too small to change that."""
    X, W = random.integers(2, size=(size, 19)), 256 * random.integers(-1, 2, (19, 35))
    return tuple(
        part.astype(dtype)
        for part in (X, W, random.choice([-128, 128], 19), random.choice([-128, 128], 35))
    )


def _divergence(X: Floats, *start: Floats) -> tuple[Floats, ...]:
    machine = restricted.new_machine(19, 35, len(X), np.random.default_rng(0), X.dtype.type)
    rate = len(X) / 64
    for part, given in zip(machine, start, strict=False):
        part[...] = given
    how = restricted.Divergence(rate, len(X), 1, False)
    restricted.learn_epochs(machine, X, how, 1, np.random.default_rng(0), None, silent)
    return tuple(64 * (part - given) for part, given in zip(machine, start, strict=False))


def _bits(random: Random, size: int, _: Any) -> tuple[Floats]:
    return (1.0 * (random.random((size, 1)) + random.random((size, 3)) > 1),)


def _sampled_moments(X: Floats) -> Floats:
    """A machine that has learned gives the rows' second moments."""
    W = np.zeros((4, 4))
    b = np.zeros(4)
    phases = boltzmann.new_phases(4, 19, np.random.default_rng(0))
    n_epochs = 1 + 60_000 // len(X)
    for epoch in range(n_epochs):
        boltzmann.learn_epoch(
            W, b, phases, X, min(19, len(X)), 0.2 * (1 - epoch / n_epochs), 2, epoch
        )
    states = boltzmann.gibbs_states(W, b, 8000, 30, 0, None)[:, :3].astype(float)
    return states.T @ states / len(states)


def _rows_and_units(d: int, random: Random, size: int, dtype: Any) -> tuple[Floats, Floats]:
    return blobs(random, size, d, dtype), blobs(random, len(PLACES), d, float)


def _maps(X: Floats, start: Floats) -> tuple[Floats, Floats]:
    online, batch, order = start.copy(), start.copy(), np.arange(len(X))
    narrow, broad = (maps.Pace((RATE, RATE), (sigma, sigma), 1) for sigma in (SIGMA, 2 * SIGMA))
    maps.learn_online(X, order, online, PLACES, narrow, 0, None)
    maps.learn_batch(ArrayRows(X, dtype=float), batch, PLACES, broad, 0)
    return online, batch


ENTRIES = [
    Entry(
        "neural.adam",
        _labelled,
        _adam,
        lambda X, y, w: reference.adam_epoch(X, y, _parts(PERCEPTRON, w), BATCH, RATE),
        1e-9,
        n_roundings=1000,
    ),
    Entry(
        "neural.convolution",
        lambda random, size, dtype: (
            blobs(random, size, 198, dtype),
            LENET.random_weights(random, dtype),
        ),
        lambda X, weights: outputs(LENET, weights, X, None),
        _convolved,
        n_roundings=20,
    ),
    Entry("neural.elman", _sequences, _in_time, _step_by_step),
    Entry(
        "neural.rbm", _sure_machine, _divergence, reference.sure_divergence, 1e-9, n_roundings=1000
    ),
    Entry("neural.boltzmann", _bits, _sampled_moments, lambda X: X.T @ X / len(X), 0.04),
    Entry(
        "neural.art",
        lambda random, size, dtype: (random.random((size, 3)).astype(dtype),),
        lambda X: resonance.learn_pass(X, np.empty((0, 6)), resonance.Vigilance(0.7, 0.01, 0.9)),
        lambda X: reference.art_pass(X, 0.7, 0.01, 0.9),
    ),
    *(
        Entry(
            name,
            functools.partial(_rows_and_units, n_columns),
            _maps,
            lambda X, units: (
                reference.online_map(X, units, PLACES, RATE, SIGMA),
                reference.batch_map(X, units, PLACES, 2 * SIGMA),
            ),
        )
        for name, n_columns in (("neural.map", 19), ("neural.wide_map", maps.WIDE + 3))
    ),
]
