"""Parity constraints of binary variables, as linear equations modulo 2.

Many of them together leave a few assignments that lie far apart, and no small table shows which.
Gaussian elimination does: it gives each determined variable as a sum of those drawn before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.threads import check_interrupt

# Nearly exact constraints count as exact if breaking any has at most about this probability.
MAX_LEAK = 0.01


class Parity(NamedTuple):
    """The states of some variables, and a constant, add up to an even number."""

    variables: Sequence[int]
    constant: int


def _parity_of(factor: Factor) -> tuple[Parity, float] | None:
    """Return the parity that a factor favours, and the greatest log-odds of breaking it."""
    if factor.logs.ndim < 2 or set(factor.logs.shape) != {2}:
        return None
    is_odd = np.zeros((), bool)
    for _ in factor.scope:
        is_odd = np.array([is_odd, ~is_odd])
    even, odd = factor.logs[~is_odd], factor.logs[is_odd]
    for constant, (kept, broken) in enumerate([(even, odd), (odd, even)]):
        if broken.max() < kept.min():
            return Parity(factor.scope, constant), float(broken.max() - kept.min())
    return None


def find_parities(factors: Sequence[Factor]) -> tuple[list[Parity], list[Parity]]:
    """Return the exact constraints, and those that the other factors can hardly outweigh."""
    exact, soft, strongest = [], [], 0.0
    for factor in factors:
        found = _parity_of(factor)
        if found and found[1] == -np.inf:
            exact.append(found[0])
        elif found and found[1] < np.log(MAX_LEAK / len(factors)):
            soft.append(found)
        elif (is_finite := np.isfinite(factor.logs)).any():
            strongest = max(strongest, np.ptp(factor.logs[is_finite]))
    limit = np.log(MAX_LEAK / max(1, len(soft))) - strongest
    return exact, [parity for parity, log_odds in soft if log_odds < limit]


def echelon_form(parities: Sequence[Parity], order: Sequence[int]) -> dict[int, Parity] | None:
    """Return each determined variable as a sum of earlier ones, or None if there is no solution.

    The answer numbers the variables by their places in `order`.
    """
    places = {v: place for place, v in enumerate(order)}
    rows: dict[int, int] = {}  # bit 0 is the constant, and bit p + 1 the variable at place p
    for variables, constant in parities:
        check_interrupt()
        row = constant + sum(2 << places[v] for v in variables)
        while (last := row.bit_length() - 2) in rows:
            row ^= rows[last]
        if row == 1:
            return None
        if row:
            rows[last] = row

    def earlier(last: int, row: int) -> list[int]:
        digits = np.frombuffer(f"{row:b}".encode(), np.uint8)[::-1]
        return np.flatnonzero(digits[1 : last + 1] == ord("1")).tolist()

    return {last: Parity(earlier(last, row), row % 2) for last, row in rows.items()}
