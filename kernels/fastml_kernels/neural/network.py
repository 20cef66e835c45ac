"""The layout of a layered network, and of the room in which a few rows pass through it.

All the weights are one vector: every layer's coefficients, then every layer's intercepts. All the
units are the rows of one table. An image's units go by row, then column, then channel. A dense
layer is a convolution of an image of one pixel, so one loop serves both.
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
from fastml_kernels.runtime.simd import STRIP_BYTES

DENSE, CONVOLUTION, MAX_POOL, MEAN_POOL, RADIAL = range(5)
_FIELDS = (
    *("kind", "activation", "window", "margin"),
    *("source", "height", "width", "channels"),  # the first unit that it reads, and their shape
    *("target", "out_height", "out_width", "units", "size"),  # the same of those that it writes
    *("coefs", "fan_in", "intercepts", "n_intercepts"),  # its places among the weights
)
_LAYER = np.dtype([(name, np.int64) for name in _FIELDS])
# Values of a room that stay in the second-level cache.
CACHED_ROOM = 2**17


class Layer(NamedTuple):
    """A convolution pads its image with zeros by `margin`. A pool's stride is its window."""

    kind: int
    units: int = 0  # for each pixel. Pools and radial layers have as many as they read.
    activation: int = IDENTITY
    window: int = 1
    margin: int = 0


class Room(NamedTuple):
    """The units' outputs, and the loss's derivatives by them, for a few rows."""

    values: Floats
    deltas: Floats
    turned: Floats  # one pixel's deltas, as (rows, units)
    targets: Floats  # with each row's weight last
    ones: Floats


class Samples(NamedTuple):
    """Rows in `X` or else in `sparse`. Their `targets` are values or a class, and then a weight."""

    X: Floats
    sparse: SparseRows
    targets: Floats


class Network(NamedTuple):
    """A record for each layer, and the sizes that follow from them."""

    layers: np.ndarray
    loss: int
    n_units: int
    n_coefs: int
    n_weights: int
    row_work: int
    is_sparse: bool  # the inputs are read from sparse rows, and are not units

    def parts(self, weights: Floats) -> tuple[list[Floats], list[Floats]]:
        """Return views of the coefficients, as (fan in, units), and of the intercepts."""
        rows = self.layers[["coefs", "fan_in", "intercepts", "n_intercepts"]].tolist()
        return (
            [weights[at : at + k * n].reshape(k, n) for at, k, _, n in rows if k],
            [weights[at : at + n] for _, _, at, n in rows if n],
        )

    def is_weight(self) -> Ints:
        """Return the mask of the vector's places that are not padding."""
        places, layers = np.arange(self.n_weights), self.layers
        end = self.n_coefs + layers["n_intercepts"].sum()
        is_intercept = (places >= self.n_coefs) & (places < end)
        return is_intercept | (places < layers["fan_in"] @ layers["units"])

    def new_weights(self, dtype: Any) -> Floats:
        """Return zeros, if there is memory to learn so many."""
        require_memory(12 * np.dtype(dtype).itemsize * self.n_weights, "Training the network")
        weights = aligned_empty((self.n_weights,), dtype)
        weights.fill(0)
        return weights

    def packed(self, coefs: Sequence[Floats], intercepts: Sequence[Floats], dtype: Any) -> Floats:
        """Return the vector of these parts, if they have the right shapes."""
        weights = self.new_weights(dtype)
        for places, given in zip(self.parts(weights), (coefs, intercepts), strict=True):
            if (found := [np.shape(a) for a in given]) != (needed := [a.shape for a in places]):
                raise ValueError(
                    f"The weights are damaged: their shapes are {found}, not {needed}."
                )
            for place, part in zip(places, given, strict=True):
                place[...] = part
        return weights

    def random_weights(self, random: np.random.Generator, dtype: Any) -> Floats:
        """Return Glorot's start: uniform, with a variance of 2 / (fan in + fan out)."""
        weights = self.new_weights(dtype)
        factor = 2 if self.layers["activation"][0] == LOGISTIC else 6
        records = self.layers[["coefs", "fan_in", "intercepts", "units"]].tolist()
        for at, k, intercepts, n in records:
            if k:
                drawn = random.uniform(-1, 1, k * n + n) * math.sqrt(factor / (k + n))
                weights[at : at + k * n] = drawn[:-n]
                weights[intercepts : intercepts + n] = drawn[-n:]
        return weights

    def room_width(self, n_rows: int, dtype: Any) -> int:
        """Return how many rows to pass at once. More read the weights less often."""
        strip = STRIP_BYTES // np.dtype(dtype).itemsize
        is_cramped = self.n_units * 4 * strip > max(CACHED_ROOM, self.n_weights)
        return round_up(min(n_rows, max(PADDING, strip) * (1 if is_cramped else 2)), PADDING)

    def new_room(self, width: int, dtype: Any, *n_copies: int) -> Room:
        """Return room for `width` rows."""
        widest = round_up(int(self.layers["units"].max()) + 1, PADDING)
        units = (*n_copies, self.n_units, width)
        require_memory(16 * math.prod(units), "A batch's pass through the network")
        shapes = [units, units, (width, widest), (widest, width), (1, width)]
        room = Room(*(aligned_empty(shape, dtype) for shape in shapes))
        for table in room:
            table.fill(1)
        return room


@functools.lru_cache(64)
def wire(
    shape: tuple[int, int, int], layers: tuple[Layer, ...], loss: int, is_sparse: bool = False
) -> Network:
    """Return the network of these layers, on images of this (height, width, channels)."""
    records: list[tuple[int, ...]] = []
    source, target = 0, 0 if is_sparse else round_up(math.prod(shape), PADDING)
    coefs = intercepts = work = 0
    for kind, units, activation, window, margin in layers:
        height, width, channels = shape = (1, 1, math.prod(shape)) if kind == DENSE else shape
        is_pool, has_coefs = kind in (MAX_POOL, MEAN_POOL), kind in (DENSE, CONVOLUTION)
        sides = [n // window if is_pool else n + 2 * margin - window + 1 for n in (height, width)]
        if min(sides) < 1:
            raise ValueError(
                f"Layer {len(records) + 1} has a window of {window}, but its image is only "
                f"{height} by {width}. Use fewer layers, smaller windows or larger images."
            )
        units, fan_in = units or channels, window * window * channels * has_coefs
        size, own = sides[0] * sides[1] * units, units * (not is_pool)
        reads, writes = (source, *shape), (target, *sides, units, size)
        records.append(
            (kind, activation, window, margin, *reads, *writes, coefs, fan_in, intercepts, own)
        )
        shape, source, target = (
            (sides[0], sides[1], units),
            target,
            target + round_up(size, PADDING),
        )
        coefs, intercepts = coefs + fan_in * units, intercepts + own
        work += size * (fan_in + 8)
    require_memory(8.0 * (coefs + PADDING * target), "The network")
    table, coefs = np.array(records, _LAYER), round_up(coefs, PADDING)
    table["intercepts"] += coefs
    return Network(
        frozen(table), loss, target, coefs, coefs + round_up(intercepts, PADDING), work, is_sparse
    )


_NO_ROWS = sparse_rows(sparse.csr_array((0, 1)))


def samples_of(X: Matrix, dtype: Any, targets: Floats | None = None) -> Samples:
    """Return rows in the one form that the kernels take."""
    nothing = frozen(np.empty((0, 0), dtype))
    rows = (nothing, sparse_rows(X)) if sparse.issparse(X) else (frozen(X, dtype), _NO_ROWS)
    return Samples(*rows, nothing if targets is None else frozen(targets, dtype))
