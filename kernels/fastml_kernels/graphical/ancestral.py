"""Ancestral sampling: each variable is drawn from its table, given those drawn before it."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints, frozen
from fastml_kernels.runtime.compilation import kernel
from fastml_kernels.runtime.streams import uniform
from fastml_kernels.runtime.threads import check_interrupt, spans

STATES_PER_CALL = 2**23


class Conditional(NamedTuple):
    """P(variable | parents), with an axis for each parent and then its own."""

    variable: int
    parents: Sequence[int]
    table: Floats


@kernel
def _draw(
    bounds: Floats,
    parents: Ints,
    sizes: Ints,
    seed: int,
    rows: tuple[int, int],
    codes: Ints,
    v: int,
) -> None:
    """Draw a variable given its parents, from cumulative probabilities."""
    for i in range(*rows):
        key, fraction, state = 0, uniform(seed, i * len(codes) + v), 0
        for parent in parents:
            key = key * sizes[parent] + codes[parent, i]
        for s in range(sizes[v] - 1):
            state += bounds[key, s] <= fraction * bounds[key, -1]
        codes[v, i] = state


def draw_in_turn(
    conditionals: Iterable[Conditional], sizes: Sequence[int], codes: Ints, seed: int
) -> None:
    """Write each variable's states into `codes`, which is (n_variables, n_samples) int32."""
    n_states = frozen(sizes, int)
    for v, parents, table in conditionals:
        bounds = frozen(table.reshape(math.prod(table.shape[:-1]), -1).cumsum(axis=1), float)
        for cut in spans(codes.shape[1], STATES_PER_CALL / sizes[v]):
            check_interrupt()
            _draw(bounds, frozen(parents, int), n_states, seed, (cut.start, cut.stop), codes, v)
