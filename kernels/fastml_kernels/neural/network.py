"""The layout of a feed-forward network, and of the workspace in which rows pass through it.

All the *weights* are one vector: every layer's coefficients, then every layer's intercepts. All the
units, the inputs first, are the rows of one matrix. An image's units go by row, then column, then
channel. A dense layer is a convolution of an image of one pixel, so one loop serves both.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastml_kernels.linalg.matmul import PADDING
from fastml_kernels.neural.activations import IDENTITY, LOGISTIC
from fastml_kernels.runtime.arrays import (
    Floats,
    Ints,
    Matrix,
    SparseRows,
    aligned_empty,
    frozen,
    round_up,
    sparse_rows,
)
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.compilation import inline
from fastml_kernels.runtime.simd import STRIP_BYTES
from fastml_kernels.runtime.threads import WORK_PER_CALL

DENSE, CONVOLUTION, MAX_POOL, MEAN_POOL, RADIAL = range(5)
# The number of a workspace's values that stay in the second-level cache.
CACHED_WORKSPACE = 2**17
# Beyond so many rows in a pass, reading even the largest weights is a small part of the time.
MAX_ROWS_PER_PASS = 128
# An activation function takes about as long as this many multiply-adds.
ACTIVATION_WORK = 8
# Multiply-adds in one call of a kernel: more than usual, because matrix products do them quickly.
MAX_CALL_WORK = 4 * WORK_PER_CALL


class Layer(NamedTuple):
    """A layer as it is asked for. A convolution's stride is 1, and a pool's is its window."""

    kind: int
    n_units: int = 0  # for each pixel. Pools and radial layers keep their input's channels.
    activation: int = IDENTITY
    window: int = 1  # the side of a convolution's filter, or of a pool
    padding: int = 0  # the zeros on each side of a convolution's image


class LayerLayout(NamedTuple):
    """A layer's shape, and its place among the units and the weights.

    Kernels read these fields from the records of `Network.layers`.
    """

    kind: int
    activation: int
    window: int
    padding: int
    input_start: int  # the first unit that it reads
    in_height: int
    in_width: int
    in_channels: int
    output_start: int  # the first unit that it writes
    out_height: int
    out_width: int
    out_channels: int
    n_outputs: int  # out_height · out_width · out_channels
    coef_start: int
    fan_in: int  # its coefficients are (fan_in, out_channels)
    intercept_start: int
    n_intercepts: int


_LAYER_RECORD = np.dtype([(name, np.int64) for name in LayerLayout._fields], align=True)


class Workspace(NamedTuple):
    """What a forward and a backward pass write, for at most `n_rows` rows at once."""

    activations: Floats  # (n_units, n_rows)
    deltas: Floats  # (n_units, n_rows): the loss's derivative by each unit
    transposed: Floats  # (n_rows, channels): one pixel's sums or deltas
    targets: Floats  # (n_targets + 1, n_rows): the sample weights are last
    ones: Floats  # (1, n_rows)


@inline
def workspace_at(stack: Workspace, index: int) -> Workspace:
    """Return one of the workspaces that `Network.new_workspaces` stacks."""
    return Workspace(
        activations=stack.activations[index],
        deltas=stack.deltas[index],
        transposed=stack.transposed[index],
        targets=stack.targets[index],
        ones=stack.ones[index],
    )


class Dataset(NamedTuple):
    """Samples and their targets. One of `X` and `sparse` holds the samples, and one is empty."""

    X: Floats
    sparse: SparseRows
    targets: Floats  # each row's values or class, and then its sample weight


class Network(NamedTuple):
    """A `LayerLayout` record for each layer, and the sizes that follow from them."""

    layers: np.ndarray
    loss: int  # one of those of `output_loss.py`
    n_units: int  # these three counts include padding
    n_coefs: int
    n_weights: int
    work_per_row: int  # the multiply-adds of a forward pass
    is_sparse: bool  # the inputs are read from sparse rows, and are not units

    def _layouts(self) -> list[LayerLayout]:
        return [LayerLayout._make(record) for record in self.layers.tolist()]

    def unpack(self, weights: Floats) -> tuple[list[Floats], list[Floats]]:
        """Return views of the coefficients, as (fan_in, n_units), and of the intercepts."""
        coefs, intercepts = [], []
        for layer in self._layouts():
            if layer.fan_in:
                flat = weights[layer.coef_start :][: layer.fan_in * layer.out_channels]
                coefs.append(flat.reshape(layer.fan_in, layer.out_channels))
            if layer.n_intercepts:
                intercepts.append(weights[layer.intercept_start :][: layer.n_intercepts])
        return coefs, intercepts

    def weight_mask(self) -> Ints:
        """Return the mask of the weight vector's entries that are not padding."""
        mask = np.zeros(self.n_weights, bool)
        mask[: self.layers["fan_in"] @ self.layers["out_channels"]] = True
        mask[self.n_coefs :][: self.layers["n_intercepts"].sum()] = True
        return mask

    def zero_weights(self, dtype: Any) -> Floats:
        """Return a weight vector of zeros, if there is memory to train so many."""
        require_memory(12 * np.dtype(dtype).itemsize * self.n_weights, "Training the network")
        weights = aligned_empty((self.n_weights,), dtype)
        weights.fill(0)
        return weights

    def pack(self, coefs: Sequence[Floats], intercepts: Sequence[Floats], dtype: Any) -> Floats:
        """Return the weight vector of these layers, if they have the right shapes."""
        weights = self.zero_weights(dtype)
        for views, arrays in zip(self.unpack(weights), (coefs, intercepts), strict=True):
            shapes, expected = [np.shape(a) for a in arrays], [view.shape for view in views]
            if shapes != expected:
                raise ValueError(
                    f"The weights are damaged: their shapes are {shapes}, not {expected}."
                )
            for view, array in zip(views, arrays, strict=True):
                view[...] = array
        return weights

    def glorot_weights(self, random: np.random.Generator, dtype: Any) -> Floats:
        """Return Glorot's initial weights: uniform, with a variance of 2 / (fan_in + fan_out).

        As in scikit-learn, logistic units get a third of that variance.
        """
        weights = self.zero_weights(dtype)
        factor = 2 if self.layers["activation"][0] == LOGISTIC else 6
        for layer in self._layouts():
            if layer.fan_in:
                fan_out = layer.out_channels
                n_coefs = layer.fan_in * fan_out
                bound = math.sqrt(factor / (layer.fan_in + fan_out))
                values = random.uniform(-1, 1, n_coefs + fan_out) * bound
                weights[layer.coef_start :][:n_coefs] = values[:n_coefs]
                weights[layer.intercept_start :][:fan_out] = values[n_coefs:]
        return weights

    def rows_per_pass(self, n_rows: int, dtype: Any) -> int:
        """Return how many of `n_rows` to pass at once. More read the weights less often."""
        strip = STRIP_BYTES // np.dtype(dtype).itemsize
        max_rows = max(PADDING, strip)
        if self.n_units * 4 * strip <= max(CACHED_WORKSPACE, self.n_weights):
            max_rows *= 2
        while max_rows < MAX_ROWS_PER_PASS and self.n_units * 4 * max_rows <= self.n_weights:
            max_rows *= 2
        return round_up(min(n_rows, max_rows), PADDING)

    def new_workspaces(
        self, count: int, n_rows: int, dtype: Any, has_deltas: bool = True
    ) -> Workspace:
        """Return `count` workspaces for `n_rows` rows each, stacked along a first axis."""
        max_channels = round_up(int(self.layers["out_channels"].max()) + 1, PADDING)
        require_memory(16 * count * self.n_units * n_rows, "A batch's pass through the network")

        def ones(*shape: int) -> Floats:
            array = aligned_empty((count, *shape), dtype)
            array.fill(1)
            return array

        return Workspace(
            activations=ones(self.n_units, n_rows),
            deltas=ones(self.n_units if has_deltas else 0, n_rows),
            transposed=ones(n_rows, max_channels),
            targets=ones(max_channels, n_rows),
            ones=ones(1, n_rows),
        )


def _output_side(layer: Layer, input_side: int) -> int:
    if layer.kind in (MAX_POOL, MEAN_POOL):
        return input_side // layer.window
    return input_side + 2 * layer.padding - layer.window + 1


@functools.lru_cache(64)
def build_network(
    input_shape: tuple[int, int, int], layers: tuple[Layer, ...], loss: int, is_sparse: bool = False
) -> Network:
    """Return the network of these layers, on images of this (height, width, channels)."""
    layouts: list[LayerLayout] = []
    height, width, channels = input_shape
    input_start = n_coefs = n_intercepts = work = 0
    n_units = 0 if is_sparse else round_up(math.prod(input_shape), PADDING)
    for layer in layers:
        if layer.kind == DENSE:
            height, width, channels = 1, 1, height * width * channels
        out_height, out_width = _output_side(layer, height), _output_side(layer, width)
        if min(out_height, out_width) < 1:
            raise ValueError(
                f"Layer {len(layouts) + 1} has a window of {layer.window}, but its image is only "
                f"{height} by {width}. Use fewer layers, smaller windows or larger images."
            )
        out_channels = layer.n_units or channels
        layout = LayerLayout(
            kind=layer.kind,
            activation=layer.activation,
            window=layer.window,
            padding=layer.padding,
            input_start=input_start,
            in_height=height,
            in_width=width,
            in_channels=channels,
            output_start=n_units,
            out_height=out_height,
            out_width=out_width,
            out_channels=out_channels,
            n_outputs=out_height * out_width * out_channels,
            coef_start=n_coefs,
            fan_in=layer.window**2 * channels if layer.kind in (DENSE, CONVOLUTION) else 0,
            intercept_start=n_intercepts,
            n_intercepts=0 if layer.kind in (MAX_POOL, MEAN_POOL) else out_channels,
        )
        layouts.append(layout)
        height, width, channels = out_height, out_width, out_channels
        input_start = n_units
        n_units += round_up(layout.n_outputs, PADDING)
        n_coefs += layout.fan_in * out_channels
        n_intercepts += layout.n_intercepts
        work += layout.n_outputs * (layout.fan_in + ACTIVATION_WORK)
    require_memory(8.0 * (n_coefs + PADDING * n_units), "The network")
    n_coefs = round_up(n_coefs, PADDING)
    records = np.array(layouts, _LAYER_RECORD)
    records["intercept_start"] += n_coefs
    return Network(
        layers=frozen(records),
        loss=loss,
        n_units=n_units,
        n_coefs=n_coefs,
        n_weights=n_coefs + round_up(n_intercepts, PADDING),
        work_per_row=work,
        is_sparse=is_sparse,
    )


_NO_ROWS = sparse_rows(sparse.csr_array((0, 1)))


def dataset_of(X: Matrix, dtype: Any, targets: Floats | None = None) -> Dataset:
    """Return dense or sparse samples in the one form that the kernels take."""
    empty = frozen(np.empty((0, 0), dtype))
    targets = empty if targets is None else frozen(targets, dtype)
    if sparse.issparse(X):
        return Dataset(X=empty, sparse=sparse_rows(X), targets=targets)
    return Dataset(X=frozen(X, dtype), sparse=_NO_ROWS, targets=targets)
