"""A few rows' way forward through the layers, and the way back of their errors."""

import math
from typing import Any

import numpy as np

from fastml_kernels.linalg.matmul import (
    NOT_TRANSPOSED,
    PADDING,
    TRANSPOSED,
    add_dots,
    add_product,
    fill,
)
from fastml_kernels.linalg.transpose import transpose_rows
from fastml_kernels.neural.activations import activate, scale_by_slopes
from fastml_kernels.neural.network import CONVOLUTION, MAX_POOL, RADIAL, Network, Room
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


@subroutine
def _turn(table: Floats, n_rows: int, out: Floats) -> None:
    transpose_rows(table, 0, n_rows, out)


@inline
def _run(layer: Any, pixel: int, line: int) -> tuple[int, int, int]:
    """Return the first unit and coefficient, and the count, of one line of a pixel's window."""
    y, x = pixel // layer.out_width + line - layer.margin, pixel % layer.out_width - layer.margin
    left, right = max(0, x), min(layer.width, x + layer.window)
    unit = layer.source + (y * layer.width + left) * layer.channels
    count = (right - left) * layer.channels if 0 <= y < layer.height else 0
    return unit, (line * layer.window + left - x) * layer.channels, count


@subroutine
def _add_multiple(x: float, row: Floats, out: Floats, n: int) -> None:
    width = lanes(row)
    for j in range(0, n, width):
        total = fma(load_masked(row, j, width, n - j), x, load_masked(out, j, width, n - j))
        store_masked(out, j, total, n - j)


@subroutine
def _pool(layer: Any, room: Room, n: int, is_back: np.bool_) -> None:
    """Write each window's greatest or mean value, or hand its delta back to whence that came."""
    values, deltas, width, side = room.values, room.deltas, lanes(room.values), layer.window
    for u in range(layer.size):
        pixel, target = u // layer.units, layer.target + u
        corner = side * (pixel // layer.out_width * layer.width + pixel % layer.out_width)
        first = layer.source + corner * layer.units + u % layer.units
        for j in range(0, n, width):
            if is_back:
                top, delta = load(values, (target, j), width), load(deltas, (target, j), width)
            else:
                top, delta = load(values, (first, j), width), zeros(values, width)
            total, share = zeros(values, width), 1 / side**2
            for y in range(side):
                for x in range(side):
                    source = first + (y * layer.width + x) * layer.units
                    value = load(values, (source, j), width)
                    if not is_back:
                        top, total = maximum(top, value), total + value
                    elif layer.kind == MAX_POOL:  # the first of equals takes it all
                        store(deltas, (source, j), where(value == top, delta, 0))
                        delta = where(value == top, 0, delta)
                    else:
                        store(deltas, (source, j), delta * share)
            if not is_back:
                store(values, (target, j), top if layer.kind == MAX_POOL else total * share)


@inline
def _radiate(layer: Any, weights: Floats, room: Room, n: int) -> None:
    """Write exp(−β·d), where d is a squared distance and the unit's weight is ln β."""
    width = lanes(weights)
    for u in range(layer.units):
        factor = -LOG2_E * math.exp(weights[layer.intercepts + u])
        for j in range(0, n, width):
            distance = load(room.values, (layer.source + u, j), width)
            store(room.values, (layer.target + u, j), exp2_nonpositive(distance * factor))


@inline
def _add_widths(layer: Any, weights: Floats, gradient: Floats, room: Room, n: int) -> None:
    width = lanes(weights)
    for u in range(layer.units):
        total, at = zeros(weights, width), layer.intercepts + u
        for j in range(0, n, width):
            own = (layer.target + u, j)
            slope = load(room.values, own, width) * load(room.values, (layer.source + u, j), width)
            total = fma(slope, load(room.deltas, own, width), total)
        gradient[at] -= math.exp(weights[at]) * lane_sum(total)


@subroutine
def forward(net: Network, weights: Floats, sparse: SparseRows, rows: Ints, room: Room) -> None:
    """Write every unit's output: activation(Wᵀ·x + b). Dense inputs are in the room already."""
    values, n = room.values, len(rows)
    for index in range(len(net.layers)):
        layer = net.layers[index]
        k, units = layer.fan_in, layer.units
        W = weights[layer.coefs : layer.coefs + k * units].reshape(k, units)
        b = weights[layer.intercepts : layer.intercepts + layer.n_intercepts]
        if net.is_sparse and index == 0:
            for j in range(n):
                sums = room.turned[j]
                for u in range(units):
                    sums[u] = b[u]
                for at in range(sparse.starts[rows[j]], sparse.starts[rows[j] + 1]):
                    _add_multiple(sparse.values[at], W[sparse.columns[at]], sums, units)
            _turn(room.turned, n, values[layer.target :][: units + -units % PADDING])
        elif layer.kind <= CONVOLUTION:
            for pixel in range(layer.out_height * layer.out_width):
                own = values[layer.target + pixel * units :][:units]
                fill(own, b, n)
                for line in range(layer.window):
                    unit, coef, count = _run(layer, pixel, line)
                    add_product(W[coef:], TRANSPOSED, values[unit:][:count], own, n)
        elif layer.kind == RADIAL:
            _radiate(layer, weights, room, n)
        else:
            _pool(layer, room, n, np.False_)
        activate(layer.activation, values[layer.target :][: layer.size], n)


@subroutine
def backward(
    net: Network,
    weights: Floats,
    gradient: Floats,
    sparse: SparseRows,
    rows: Ints,
    room: Room,
    lowest: int,
) -> None:
    """Add x·δᵀ to each layer's gradient, and W·δ to the deltas of the units from `lowest` up."""
    values, deltas, turned, n = room.values, room.deltas, room.turned, len(rows)
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        k, units, cut = layer.fan_in, layer.units, slice(layer.target, layer.target + layer.size)
        scale_by_slopes(layer.activation, values[cut], deltas[cut], n)
        if layer.kind == RADIAL:
            _add_widths(layer, weights, gradient, room, n)
        elif layer.kind > CONVOLUTION:
            _pool(layer, room, n, np.True_)
        else:
            W = weights[layer.coefs : layer.coefs + k * units].reshape(k, units)
            G = gradient[layer.coefs : layer.coefs + k * units].reshape(k, units)
            g = gradient[layer.intercepts : layer.intercepts + units].reshape(1, units)
            is_sparse = net.is_sparse and index == 0
            for pixel in range(layer.out_height * layer.out_width):
                own = deltas[layer.target + pixel * units :][:units]
                _turn(own, units, turned[: n + -n % PADDING])
                add_product(room.ones, NOT_TRANSPOSED, turned[:n], g, units)
                for j in range(n if is_sparse else 0):
                    for at in range(sparse.starts[rows[j]], sparse.starts[rows[j] + 1]):
                        _add_multiple(sparse.values[at], turned[j], G[sparse.columns[at]], units)
                for line in range(0 if is_sparse else layer.window):
                    unit, coef, count = _run(layer, pixel, line)
                    if 4 * units <= lanes(own):
                        add_dots(values[unit:][:count], own, G[coef:], n)
                    else:
                        add_product(
                            values[unit:], NOT_TRANSPOSED, turned[:n], G[coef:][:count], units
                        )
                    if layer.source >= lowest:
                        add_product(W[coef:], NOT_TRANSPOSED, own, deltas[unit:][:count], n)


@subroutine
def clear(table: Floats, n: int) -> None:
    """Set the vectors that hold the first n columns to zero."""
    for u in range(len(table)):
        for j in range(0, n, lanes(table)):
            store(table, (u, j), zeros(table, lanes(table)))
