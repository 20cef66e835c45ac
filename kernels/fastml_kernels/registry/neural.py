"""Entries for neural networks."""

import functools
from typing import Any

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.neural import art, boltzmann, rbm, som
from fastml_kernels.neural.activations import RELU, TANH
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.inference import network_outputs
from fastml_kernels.neural.network import (
    CONVOLUTION,
    DENSE,
    MAX_POOL,
    MEAN_POOL,
    Layer,
    Network,
    build_network,
    dataset_of,
)
from fastml_kernels.neural.optimizers import NO_UPDATE, Optimizer
from fastml_kernels.neural.output_loss import SOFTMAX_LOSS, SQUARED_LOSS
from fastml_kernels.neural.recurrent import TruncatedBptt, sequence_outputs
from fastml_kernels.neural.som_grid import grid_positions
from fastml_kernels.reference import neural as reference
from fastml_kernels.registry.entry import Entry, blobs, labels_of
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.progress import silent

Random = np.random.Generator
BATCH_SIZE, LEARNING_RATE, SIGMA = 150, 0.01, 1.3
SMALL_MLP = build_network((1, 1, 19), (Layer(DENSE, 43, TANH), Layer(DENSE, 3)), SOFTMAX_LOSS)
# This one is large enough for several shards of a mini-batch, and several slices of the weights.
LARGE_LAYERS = Layer(DENSE, 131, TANH), Layer(DENSE, 67, TANH), Layer(DENSE, 3)
LARGE_MLP = build_network((1, 1, 19), LARGE_LAYERS, SOFTMAX_LOSS)
POOLS = Layer(MAX_POOL, window=2), Layer(MEAN_POOL, window=2)
LENET = build_network((9, 11, 2), (Layer(CONVOLUTION, 9, RELU, 3, 1), *POOLS), SQUARED_LOSS)
ELMAN = build_network((1, 1, 3 + 9), (Layer(DENSE, 9, TANH), Layer(DENSE, 2)), SQUARED_LOSS)
POSITIONS = grid_positions((5, 7), is_hexagonal=True)


def _weight_list(net: Network, weights: Floats) -> list[Floats]:
    return [part for parts in net.unpack(weights) for part in parts]


def _adam_entry(name: str, net: Network) -> Entry:
    def sample(random: Random, size: int, dtype: Any) -> tuple[Any, ...]:
        X = blobs(random, size, 19, dtype)
        return X, labels_of(random, X, 3), net.glorot_weights(random, dtype)

    def driver(X: Floats, labels: Ints, start: Floats) -> Floats:
        data = dataset_of(X, X.dtype, np.column_stack([labels, np.ones(len(X))]))
        weights, moments = start.copy(), np.zeros((2, len(start)), X.dtype)
        adam = Optimizer(
            is_adam=True, learning_rate=LEARNING_RATE, beta_1=0.9, beta_2=0.999, epsilon=1e-8
        )
        trainable = Backpropagation(net, data, np.arange(len(X)), BATCH_SIZE, None)
        trainable.train_epoch(weights, moments, adam, 0, None)
        return weights[net.weight_mask()]

    def textbook(X: Floats, labels: Ints, start: Floats) -> Floats:
        return reference.adam_epoch(X, labels, _weight_list(net, start), BATCH_SIZE, LEARNING_RATE)

    return Entry(name, sample, driver, textbook, 1e-9, n_roundings=1000)


def _convolved(X: Floats, weights: Floats) -> Floats:
    W, b = _weight_list(LENET, weights)
    outputs = np.maximum(
        0, reference.convolved(X.reshape(-1, 9, 11, 2), W.reshape(3, 3, 2, 9), b, 1)
    )
    return reference.pooled(reference.pooled(outputs, 2, True), 2, False).reshape(len(X), -1)


def _sequences(random: Random, size: int, _: Any) -> tuple[Any, ...]:
    return (
        blobs(random, size, 3, float),
        random.multinomial(size, [1 / 40] * 40),
        ELMAN.glorot_weights(random, float),
    )


def _elman(X: Floats, lengths: Ints, weights: Floats) -> tuple[Floats, float]:
    data = dataset_of(X, float, np.ones((len(X), 3)))
    loss = TruncatedBptt(ELMAN, data, lengths, 19, 7, 1.0).train_epoch(
        weights, weights[None], NO_UPDATE, 0, 1
    )[0]
    return sequence_outputs(ELMAN, weights, data, lengths, None), loss


def _elman_step_by_step(X: Floats, lengths: Ints, weights: Floats) -> tuple[Floats, float]:
    outputs = reference.elman_outputs(X, lengths, _weight_list(ELMAN, weights))
    return outputs, np.square(outputs - 1).sum() / 2 / len(X)


def _deterministic_rbm(random: Random, size: int, dtype: Any) -> tuple[Floats, ...]:
    """Every z is at least 128 from zero, and the updates are too small to change that."""
    X, W = random.integers(2, size=(size, 19)), 256 * random.integers(-1, 2, (19, 35))
    return tuple(
        part.astype(dtype)
        for part in (X, W, random.choice([-128, 128], 19), random.choice([-128, 128], 35))
    )


def _contrastive_divergence(X: Floats, *start: Floats) -> tuple[Floats, ...]:
    machine = rbm.initial_rbm(X.shape[1], 35, len(X), np.random.default_rng(0), X.dtype.type)
    rate = len(X) / 64
    for part, given in zip(machine, start, strict=False):
        part[...] = given
    settings = rbm.CdSettings(rate, len(X), n_gibbs_steps=1, is_persistent=False)
    rbm.train_rbm(machine, X, settings, 1, np.random.default_rng(0), None, silent)
    return tuple(64 * (part - given) for part, given in zip(machine, start, strict=False))


def _bits(random: Random, size: int, _: Any) -> tuple[Floats]:
    return (1.0 * (random.random((size, 1)) + random.random((size, 3)) > 1),)


def _sampled_moments(X: Floats) -> Floats:
    """A trained machine reproduces the data's second moments."""
    W = np.zeros((4, 4))
    b = np.zeros(4)
    chains = boltzmann.random_chains(4, 19, np.random.default_rng(0))
    n_epochs = 1 + 60_000 // len(X)
    for epoch in range(n_epochs):
        boltzmann.train_epoch(
            W, b, chains, X, min(19, len(X)), 0.2 * (1 - epoch / n_epochs), 2, epoch
        )
    states = boltzmann.gibbs_sample(W, b, 8000, 30, 0, None)[:, :3].astype(float)
    return states.T @ states / len(states)


def _samples_and_codebook(d: int, random: Random, size: int, dtype: Any) -> tuple[Floats, Floats]:
    return blobs(random, size, d, dtype), blobs(random, len(POSITIONS), d, float)


def _constant_schedule(sigma: float) -> som.SomSchedule:
    return som.SomSchedule(
        som.ExponentialDecay(LEARNING_RATE, LEARNING_RATE), som.ExponentialDecay(sigma, sigma), 1
    )


def _som_epochs(X: Floats, start: Floats) -> tuple[Floats, Floats]:
    online, batch, order = start.copy(), start.copy(), np.arange(len(X))
    narrow, broad = _constant_schedule(SIGMA), _constant_schedule(2 * SIGMA)
    som.online_epoch(X, order, online, POSITIONS, narrow, 0, None)
    som.batch_epoch(ArrayRows(X, dtype=float), batch, POSITIONS, broad, 0)
    return online, batch


ENTRIES = [
    _adam_entry("neural.adam", SMALL_MLP),
    _adam_entry("neural.sharded_adam", LARGE_MLP),
    Entry(
        "neural.convolution",
        lambda random, size, dtype: (
            blobs(random, size, 198, dtype),
            LENET.glorot_weights(random, dtype),
        ),
        lambda X, weights: network_outputs(LENET, weights, X, None),
        _convolved,
        n_roundings=20,
    ),
    Entry("neural.elman", _sequences, _elman, _elman_step_by_step),
    Entry(
        "neural.rbm",
        _deterministic_rbm,
        _contrastive_divergence,
        reference.contrastive_divergence,
        1e-9,
        n_roundings=1000,
    ),
    Entry("neural.boltzmann", _bits, _sampled_moments, lambda X: X.T @ X / len(X), 0.04),
    Entry(
        "neural.art",
        lambda random, size, dtype: (random.random((size, 3)).astype(dtype),),
        lambda X: art.train_epoch(X, np.empty((0, 6)), art.ArtSettings(0.7, 0.01, 0.9)),
        lambda X: reference.fuzzy_art(X, 0.7, 0.01, 0.9),
    ),
    *(
        Entry(
            name,
            functools.partial(_samples_and_codebook, n_features),
            _som_epochs,
            lambda X, codebook: (
                reference.online_som(X, codebook, POSITIONS, LEARNING_RATE, SIGMA),
                reference.batch_som(X, codebook, POSITIONS, 2 * SIGMA),
            ),
        )
        for name, n_features in (
            ("neural.map", 19),
            ("neural.wide_map", som.MIN_GROUPED_FEATURES + 3),
        )
    ),
]
