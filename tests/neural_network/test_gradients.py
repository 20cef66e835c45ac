"""Every gradient against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastml_kernels.neural import backpropagation, cascade, output_loss
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC, RELU, TANH
from fastml_kernels.neural.backpropagation import Backpropagation
from fastml_kernels.neural.network import (
    CONVOLUTION,
    DENSE,
    MAX_POOL,
    MEAN_POOL,
    RADIAL,
    Layer,
    build_network,
    dataset_of,
)
from fastml_kernels.neural.recurrent import TruncatedBptt

seeds = st.integers(0, 2**32 - 1)


def assert_gradient(net, trainable, random):
    # A point may be within a step of a ReLU's or a maximum's kink, but hardly two of three.
    points = [net.glorot_weights(random, float) for _ in range(3)]
    gradients = [trainable.loss_and_gradient(weights, 0.3)[1].copy() for weights in points]
    for part in range(sum(map(len, net.unpack(points[0])))):  # each on its own, so that none hides
        step = np.zeros(net.n_weights)
        own = [view for views in net.unpack(step) for view in views][part]
        errors = []
        for weights, gradient in zip(points, gradients, strict=True):
            own[...] = 1e-7 * random.normal(size=own.shape)
            up, down = (trainable.loss_and_gradient(weights + s, 0.3)[0] for s in (step, -step))
            errors.append(abs((up - down) / 2 - gradient @ step) / max(1e-9, abs(gradient @ step)))
        assert np.median(errors) < 1e-5


def check(shape, layers, loss, random, is_sparse=False):
    n, net = int(random.integers(1, 150)), build_network(shape, tuple(layers), loss, is_sparse)
    X, k = abs(random.normal(size=(n, np.prod(shape)))), layers[-1].n_units
    Y = (
        random.integers(k, size=n)
        if loss == output_loss.SOFTMAX_LOSS
        else random.integers(2, size=(n, k))
    )
    X = sparse.csr_array(X * (X > 1)) if is_sparse else X
    data = dataset_of(X, float, np.column_stack([Y, random.random(n) + 0.1]))
    assert_gradient(net, Backpropagation(net, data, np.arange(n), n, None), random)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("loss", "last"),
    [*((loss, IDENTITY) for loss in range(5)), (output_loss.SQUARED_LOSS, LOGISTIC)],
)
@given(seeds)
def test_dense_layers(loss, last, is_sparse, seed):
    random = np.random.default_rng(seed)
    hidden = [
        Layer(DENSE, int(random.integers(1, 40)), int(f)) for f in random.integers(4, size=seed % 4)
    ]
    layers = [
        *hidden,
        Layer(DENSE, int(random.integers(1, 19)) + (loss == output_loss.SOFTMAX_LOSS), last),
    ]
    check((1, 1, int(random.integers(1, 40))), layers, loss, random, is_sparse)


@pytest.mark.parametrize("pool", [MAX_POOL, MEAN_POOL])
@given(seeds)
def test_convolutions_and_pools(pool, seed):
    random = np.random.default_rng(seed)
    first, second, channels = random.integers(1, 11, 3).tolist()
    layers = [Layer(CONVOLUTION, first, TANH, 3, seed % 2), Layer(pool, window=2)]
    layers += [Layer(CONVOLUTION, second, TANH, 2 + seed % 3, 1), Layer(DENSE, 3)]
    check((7, 10, channels), layers, output_loss.SOFTMAX_LOSS, random)


@given(seeds)
def test_radial_widths(seed):
    check(
        (1, 1, 1 + seed % 20),
        [Layer(RADIAL), Layer(DENSE, 2)],
        output_loss.SQUARED_LOSS,
        np.random.default_rng(seed),
    )


@given(seeds)
def test_through_time(seed):
    random, hidden = np.random.default_rng(seed), 1 + seed % 19
    lengths = np.append(random.integers(9, size=25), 1)
    net = build_network(
        (1, 1, 3 + hidden), (Layer(DENSE, hidden, TANH), Layer(DENSE, 2)), output_loss.SQUARED_LOSS
    )
    n = lengths.sum()
    data = dataset_of(random.normal(size=(n, 3)), float, random.random((n, 3)))
    assert_gradient(net, TruncatedBptt(net, data, lengths, 1 + seed % 21, 1000, 1.0), random)


def test_a_batch_in_many_calls_and_shards_has_the_same_gradient(monkeypatch, random):
    net = build_network(
        (1, 1, 30), (Layer(DENSE, 70, RELU), Layer(DENSE, 1)), output_loss.LOGISTIC_LOSS
    )
    data = dataset_of(random.random((999, 30)), float, random.random((999, 2)))
    weights = net.glorot_weights(random, float)
    found = Backpropagation(net, data, np.arange(999), 1, None).loss_and_gradient(weights, 0.1)
    monkeypatch.setattr(backpropagation, "MAX_CALL_WORK", 1)
    again = Backpropagation(net, data, np.arange(999), 999, None).loss_and_gradient(weights, 0.1)
    assert_allclose(np.append(*again), np.append(*found), atol=1e-13)


def test_the_best_candidate_nears_the_greatest_covariance(random):
    features = random.normal(size=(300, 4))
    signs = np.sign(features @ [1, -2, 0, 1] + 0.5)
    unit = cascade.train_candidates(
        features, np.column_stack([signs, -signs]), 4, 200, random, None
    )
    outputs = cascade.append_unit(features, unit[:-1], unit[-1], None)[:, -1]
    assert abs(np.corrcoef(outputs, signs)[0, 1]) > 0.95
