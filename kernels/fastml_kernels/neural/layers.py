"""The forward pass and the backward pass (backpropagation) of a few rows through the layers.

For a layer with inputs x, coefficients W of shape (fan_in, n_units) and intercepts b:

    forward     z = Wᵀ·x + b,      a = f(z)
    backward    δ = f′(z)·∂L/∂a,   ∂L/∂W = x·δᵀ,   ∂L/∂b = δ,   ∂L/∂x = W·δ

A convolution does the same for each output pixel, with the window around it as x. Throughout,
`layer` is a record with the fields of `LayerLayout`. The textbook's plain versions are
`forward_pass` and `backpropagate` in `reference/neural.py`.
"""

import math
from typing import Any

from fastml_kernels.linalg.matmul import NOT_TRANSPOSED, PADDING, add_dots, add_product
from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.neural.activations import RELU, activate, multiply_by_derivative
from fastml_kernels.neural.affine import AffineBlock, write_affine_block
from fastml_kernels.neural.network import MAX_POOL, MEAN_POOL, RADIAL, Network, Workspace
from fastml_kernels.runtime.arrays import Floats, Ints, SparseRows
from fastml_kernels.runtime.compilation import inline, subroutine
from fastml_kernels.runtime.simd import (
    LOG2_E,
    exp2_nonpositive,
    fma,
    lane_sum,
    lanes,
    load,
    load_masked,
    maximum,
    store,
    store_masked,
    where,
    zeros,
)

# The forward pass reads W down its columns, so it takes the inputs in blocks whose rows of W stay
# in cache. Shorter blocks load and store the sums more often.
BLOCK_COEFS, MIN_BLOCK_INPUTS = 2**14, 64


@subroutine
def forward_pass(
    net: Network, weights: Floats, sparse: SparseRows, rows: Ints, workspace: Workspace
) -> None:
    """Write every unit's activation, for these rows. Dense inputs must be in the workspace."""
    n_rows = len(rows)
    for index in range(len(net.layers)):
        layer = net.layers[index]
        if layer.kind == RADIAL:
            _radial_forward(layer, weights, workspace.activations, n_rows)
        elif _is_pool(layer):
            _pool_forward(layer, workspace.activations, n_rows)
        elif net.is_sparse and index == 0:
            _sparse_forward(layer, weights, sparse, rows, workspace)
        else:
            _affine_forward(layer, weights, workspace.activations, n_rows)
            if layer.activation == RELU:
                continue
        activate(layer.activation, workspace.activations[_output_units(layer)], n_rows)


@subroutine
def backward_pass(
    net: Network,
    weights: Floats,
    gradient: Floats,
    sparse: SparseRows,
    rows: Ints,
    workspace: Workspace,
    first_unit: int,
) -> None:
    """Backpropagate the output layer's deltas, and add these rows' ∂L/∂weights to `gradient`.

    Deltas are added only to the units from `first_unit` on: the inputs seldom need any.
    """
    activations, deltas, n_rows = workspace.activations, workspace.deltas, len(rows)
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        multiply_by_derivative(
            layer.activation,
            activations[_output_units(layer)],
            deltas[_output_units(layer)],
            n_rows,
        )
        if layer.kind == RADIAL:
            _radial_backward(layer, weights, gradient, workspace, n_rows)
        elif _is_pool(layer):
            _pool_backward(layer, activations, deltas, n_rows)
        elif net.is_sparse and index == 0:
            _sparse_backward(layer, gradient, sparse, rows, workspace)
        else:
            _affine_backward(layer, weights, gradient, workspace, n_rows, first_unit)


@subroutine
def set_to_zero(matrix: Floats, n_columns: int) -> None:
    """Set the first columns to zero, padded to whole vectors."""
    width = lanes(matrix)
    for i in range(len(matrix)):
        for j in range(0, n_columns, width):
            store(matrix, (i, j), zeros(matrix, width))


@inline
def _is_pool(layer: Any) -> bool:
    return (layer.kind == MAX_POOL) | (layer.kind == MEAN_POOL)


@inline
def _padded(length: int) -> int:
    return (length + PADDING - 1) // PADDING * PADDING


@inline
def _output_units(layer: Any) -> slice:
    return slice(layer.output_start, layer.output_start + layer.n_outputs)


@inline
def _pixel_units(layer: Any, pixel: int) -> slice:
    """Return the units that are the channels of one output pixel."""
    start = layer.output_start + pixel * layer.out_channels
    return slice(start, start + layer.out_channels)


@inline
def _layer_weights(layer: Any, weights: Floats) -> tuple[Floats, Floats]:
    """Return a layer's W and b, as views of the weight vector or of its gradient."""
    coefs = weights[layer.coef_start : layer.coef_start + layer.fan_in * layer.out_channels]
    intercepts = weights[layer.intercept_start : layer.intercept_start + layer.n_intercepts]
    return coefs.reshape(layer.fan_in, layer.out_channels), intercepts


@subroutine
def _transpose(matrix: Floats, n_rows: int, out: Floats) -> None:
    transpose_rows(matrix, 0, n_rows, out)


# Dense layers and convolutions


@inline
def _window_row(layer: Any, pixel: int, row: int) -> tuple[int, int, int]:
    """Locate the part of one row of a pixel's window that lies inside the image.

    Return its first input unit, the row of W that goes with it, and the number of units.
    """
    y = pixel // layer.out_width + row - layer.padding
    x = pixel % layer.out_width - layer.padding
    left, right = max(0, x), min(layer.in_width, x + layer.window)
    unit = layer.input_start + (y * layer.in_width + left) * layer.in_channels
    coef_row = (row * layer.window + left - x) * layer.in_channels
    count = (right - left) * layer.in_channels if 0 <= y < layer.in_height else 0
    return unit, coef_row, count


@inline
def _affine_forward(layer: Any, weights: Floats, activations: Floats, n_rows: int) -> None:
    """Write z = Wᵀ·x + b for each output pixel, or max(0, z) if the activation is ReLU."""
    W, b = _layer_weights(layer, weights)
    block_size = max(MIN_BLOCK_INPUTS, BLOCK_COEFS // layer.out_channels)
    for pixel in range(layer.out_height * layer.out_width):
        z = activations[_pixel_units(layer, pixel)]
        for row in range(layer.window):
            unit, coef_row, count = _window_row(layer, pixel, row)
            x = activations[unit:][: max(0, count)]
            for first in range(0, max(1, count), block_size):
                is_first = row == 0 and first == 0
                is_last = row == layer.window - 1 and first + block_size >= count
                block = AffineBlock(
                    W=W[coef_row + first :],
                    x=x[first : first + block_size],
                    b=b if is_first else b[:0],
                    z=z,
                    floor=0.0 if is_last and layer.activation == RELU else -math.inf,
                )
                if count > 0 or is_first or is_last:
                    write_affine_block(block, n_rows)


@inline
def _add_intercept_gradient(
    b_gradient: Floats, delta: Floats, workspace: Workspace, n_rows: int
) -> None:
    """Add the sum of one pixel's δ over the rows. It leaves δᵀ in `workspace.transposed`."""
    n_channels = len(b_gradient)
    _transpose(delta, n_channels, workspace.transposed[: _padded(n_rows)])
    target = b_gradient.reshape(1, n_channels)
    add_product(workspace.ones, NOT_TRANSPOSED, workspace.transposed[:n_rows], target, n_channels)


@inline
def _affine_backward(
    layer: Any,
    weights: Floats,
    gradient: Floats,
    workspace: Workspace,
    n_rows: int,
    first_unit: int,
) -> None:
    """Add x·δᵀ to the gradient, and W·δ to the inputs' deltas, for each output pixel."""
    W, _ = _layer_weights(layer, weights)
    W_gradient, b_gradient = _layer_weights(layer, gradient)
    n_channels, delta_T = layer.out_channels, workspace.transposed[:n_rows]
    for pixel in range(layer.out_height * layer.out_width):
        delta = workspace.deltas[_pixel_units(layer, pixel)]
        _add_intercept_gradient(b_gradient, delta, workspace, n_rows)
        for row in range(layer.window):
            unit, coef_row, count = _window_row(layer, pixel, row)
            x, target = workspace.activations[unit:][:count], W_gradient[coef_row:][:count]
            if 4 * n_channels <= lanes(delta):  # too few channels to fill a vector
                add_dots(x, delta, target, n_rows)
            else:
                add_product(x, NOT_TRANSPOSED, delta_T, target, n_channels)
            if layer.input_start >= first_unit:
                input_deltas = workspace.deltas[unit:][:count]
                add_product(W[coef_row:], NOT_TRANSPOSED, delta, input_deltas, n_rows)


# A first layer that reads sparse rows


@subroutine
def _add_multiple(y: Floats, x: Floats, multiple: float, length: int) -> None:
    width = lanes(x)
    for j in range(0, length, width):
        count = length - j
        total = fma(load_masked(x, j, width, count), multiple, load_masked(y, j, width, count))
        store_masked(y, j, total, count)


@inline
def _sparse_forward(
    layer: Any, weights: Floats, X: SparseRows, rows: Ints, workspace: Workspace
) -> None:
    """Write z = Wᵀ·x + b, by adding a row of W for each stored value."""
    W, b = _layer_weights(layer, weights)
    n_units = layer.out_channels
    for i in range(len(rows)):
        z = workspace.transposed[i]
        for unit in range(n_units):
            z[unit] = b[unit]
        for entry in range(X.starts[rows[i]], X.starts[rows[i] + 1]):
            _add_multiple(z, W[X.columns[entry]], X.values[entry], n_units)
    outputs = workspace.activations[layer.output_start :][: _padded(n_units)]
    _transpose(workspace.transposed, len(rows), outputs)


@inline
def _sparse_backward(
    layer: Any, gradient: Floats, X: SparseRows, rows: Ints, workspace: Workspace
) -> None:
    """Add x·δᵀ to the gradient, one row of it for each stored value."""
    W_gradient, b_gradient = _layer_weights(layer, gradient)
    delta = workspace.deltas[_output_units(layer)]
    _add_intercept_gradient(b_gradient, delta, workspace, len(rows))
    for i in range(len(rows)):
        for entry in range(X.starts[rows[i]], X.starts[rows[i] + 1]):
            target = W_gradient[X.columns[entry]]
            _add_multiple(target, workspace.transposed[i], X.values[entry], layer.out_channels)


# Pooling


@inline
def _pool_corner(layer: Any, output: int) -> int:
    """Return the input unit at the top left of an output's window."""
    pixel, channel = output // layer.out_channels, output % layer.out_channels
    corner = layer.window * (pixel // layer.out_width * layer.in_width + pixel % layer.out_width)
    return layer.input_start + corner * layer.out_channels + channel


@inline
def _pool_forward(layer: Any, activations: Floats, n_rows: int) -> None:
    """Write the maximum or the mean of each window."""
    width, side = lanes(activations), layer.window
    for output in range(layer.n_outputs):
        corner = _pool_corner(layer, output)
        for j in range(0, n_rows, width):
            largest, total = load(activations, (corner, j), width), zeros(activations, width)
            for y in range(side):
                for x in range(side):
                    unit = corner + (y * layer.in_width + x) * layer.out_channels
                    value = load(activations, (unit, j), width)
                    largest = maximum(largest, value)
                    total += value
            pooled = largest if layer.kind == MAX_POOL else total * (1 / side**2)
            store(activations, (layer.output_start + output, j), pooled)


@inline
def _pool_backward(layer: Any, activations: Floats, deltas: Floats, n_rows: int) -> None:
    """Pass each delta to its window's first maximum, or spread it evenly over the window."""
    width, side = lanes(activations), layer.window
    for output in range(layer.n_outputs):
        corner = _pool_corner(layer, output)
        for j in range(0, n_rows, width):
            pooled = load(activations, (layer.output_start + output, j), width)
            delta = load(deltas, (layer.output_start + output, j), width)
            for y in range(side):
                for x in range(side):
                    unit = corner + (y * layer.in_width + x) * layer.out_channels
                    if layer.kind == MAX_POOL:
                        is_maximum = load(activations, (unit, j), width) == pooled
                        store(deltas, (unit, j), where(is_maximum, delta, 0))
                        delta = where(is_maximum, 0, delta)
                    else:
                        store(deltas, (unit, j), delta * (1 / side**2))


# Radial basis functions. A unit's input d is a squared distance, and its one weight is ln β.


@inline
def _radial_forward(layer: Any, weights: Floats, activations: Floats, n_rows: int) -> None:
    """Write a = exp(−β·d)."""
    width, log_beta = lanes(weights), weights[layer.intercept_start :]
    for unit in range(layer.out_channels):
        factor = -LOG2_E * math.exp(log_beta[unit])
        for j in range(0, n_rows, width):
            d = load(activations, (layer.input_start + unit, j), width)
            store(activations, (layer.output_start + unit, j), exp2_nonpositive(d * factor))


@inline
def _radial_backward(
    layer: Any, weights: Floats, gradient: Floats, workspace: Workspace, n_rows: int
) -> None:
    """Add ∂L/∂(ln β) = −β·Σ a·d·∂L/∂a to the gradient."""
    width, log_beta = lanes(weights), weights[layer.intercept_start :]
    for unit in range(layer.out_channels):
        total = zeros(weights, width)
        for j in range(0, n_rows, width):
            d = load(workspace.activations, (layer.input_start + unit, j), width)
            a = load(workspace.activations, (layer.output_start + unit, j), width)
            total = fma(a * d, load(workspace.deltas, (layer.output_start + unit, j), width), total)
        gradient[layer.intercept_start + unit] -= math.exp(log_beta[unit]) * lane_sum(total)
