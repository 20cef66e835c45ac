"""Parity (XOR) constraints on binary variables, solved as linear equations modulo 2.

Many such constraints together leave a few assignments that lie far apart, and no small table shows
which they are, so a sampler would not find them. Gaussian elimination does: it expresses each
determined variable as a sum of variables that are drawn before it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastml_kernels.graphical.factors import Factor
from fastml_kernels.runtime.threads import check_interrupt

# Nearly exact constraints may be imposed if the probability that any is violated is about this or
# less. A higher limit lets more models be sampled, with more bias.
MAX_VIOLATION_PROBABILITY = 0.01


class Parity(NamedTuple):
    """The constraint that the states of `variables` add up to `constant`, modulo 2."""

    variables: Sequence[int]
    constant: int


def _favoured_parity(factor: Factor) -> tuple[Parity | None, float]:
    """Return the parity that a factor favours, if any, and the highest log-odds of violating it."""
    if factor.log_values.ndim < 2 or set(factor.log_values.shape) != {2}:
        return None, 0.0
    is_odd = np.zeros((), bool)
    for _ in factor.scope:
        is_odd = np.array([is_odd, ~is_odd])
    even = factor.log_values[~is_odd]
    odd = factor.log_values[is_odd]
    if odd.max() < even.min():
        return Parity(factor.scope, 0), float(odd.max() - even.min())
    if even.max() < odd.min():
        return Parity(factor.scope, 1), float(even.max() - odd.min())
    return None, 0.0


def find_parities(factors: Sequence[Factor]) -> tuple[list[Parity], list[Parity]]:
    """Return the exact constraints, and the nearly exact ones that no other factor can outweigh."""
    exact = []
    soft = []
    max_other_log_odds = 0.0
    for factor in factors:
        parity, log_odds = _favoured_parity(factor)
        if parity and log_odds == -np.inf:
            exact.append(parity)
        elif parity and log_odds < np.log(MAX_VIOLATION_PROBABILITY / len(factors)):
            soft.append((parity, log_odds))
        else:
            finite = factor.log_values[np.isfinite(factor.log_values)]
            if finite.size:
                max_other_log_odds = max(max_other_log_odds, np.ptp(finite))
    threshold = np.log(MAX_VIOLATION_PROBABILITY / max(1, len(soft))) - max_other_log_odds
    return exact, [parity for parity, log_odds in soft if log_odds < threshold]


# An equation is one integer: bit 0 is its constant, and bit p + 1 is the variable at position p.
_CONTRADICTION = 1  # no variables, and the constant 1


def _pack_equation(positions: Sequence[int], constant: int) -> int:
    return constant + sum(2 << position for position in positions)


def _last_position(equation: int) -> int:
    """Return the position of an equation's last variable, which is negative if it has none."""
    return equation.bit_length() - 2


def _solve_for_last(equation: int) -> Parity:
    """Return the earlier positions and the constant, whose sum is the equation's last variable."""
    bits = np.frombuffer(f"{equation:b}".encode(), np.uint8)[::-1] == ord("1")
    return Parity(np.flatnonzero(bits[1:-1]).tolist(), equation % 2)


def echelon_form(parities: Sequence[Parity], order: Sequence[int]) -> dict[int, Parity] | None:
    """Map each determined variable to the earlier ones and the constant that add up to it.

    The result numbers the variables by their positions in `order`. It is None if the constraints
    contradict each other.
    """
    position_of = {v: position for position, v in enumerate(order)}
    equations: dict[int, int] = {}  # by their pivots, which are their last variables
    for variables, constant in parities:
        check_interrupt()
        equation = _pack_equation([position_of[v] for v in variables], constant)
        while (pivot := _last_position(equation)) in equations:
            equation ^= equations[pivot]
        if equation == _CONTRADICTION:
            return None
        if equation:
            equations[pivot] = equation
    return {pivot: _solve_for_last(equation) for pivot, equation in equations.items()}
