"""The dual problem that support vector classification and regression share.

    minimise  ½·βᵀKβ − yᵀβ + ε·|β|₁   subject to   Σβ = 0  and  lower ≤ β ≤ upper

β is the textbook's alpha with a sign, which is scikit-learn's `dual_coef_`:

| Model | β                      | Box constraint    | ε                   |
|-------|------------------------|-------------------|---------------------|
| SVC   | y·α, for labels y = ±1 | [0, C] or [−C, 0] | 0                   |
| SVR   | α − α*                 | [−C, C]           | The tube's radius   |

Either model predicts Σ βᵢ·K(xᵢ, x) + b. The support vectors are the rows with βᵢ ≠ 0.

The gradient of the smooth part is g = Kβ − y, which is the textbook's error Eᵢ without b. Because
of |β|₁ and the box, the objective has two one-sided derivatives in each variable:

    up[i]   = gᵢ + ε if βᵢ ≥ 0, else gᵢ − ε;   +∞ if βᵢ is at its upper bound
    down[i] = gᵢ + ε if βᵢ > 0, else gᵢ − ε;   −∞ if βᵢ is at its lower bound

Raising βᵢ and lowering βⱼ by the same small amount keeps Σβ = 0, and improves the objective if
up[i] < down[j]. Such an (i, j) is a *violating pair*, and the KKT conditions say that there is
none. The *KKT violation* is max(down) − min(up). At the optimum, −b lies between those two.

A variable is *free* if it is strictly inside its box and not zero. Then up[i] = down[i].

The machines of `nu.py` have other equality constraints, which their first β meets and every step
keeps. The one-class machine has another value of Σβ. The ν machines have *two constraints*: the
positive β have a fixed sum, and so have the negative β. A pair must then be within one constraint,
each has a KKT violation of its own, and ε is not given but comes out, like b, as a multiplier.
"""

import math
from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline

# Derivatives that differ by less than this fraction of `tol` may count as tied.
TIE_FRACTION = 2.0**-10
# The two constraints of a ν machine.
POSITIVE, NEGATIVE = range(2)


class DualProblem(NamedTuple):
    """The dual problem and its current solution. Every array has shape (n_variables,)."""

    rows: Ints  # each variable's row of the Gram matrix
    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    epsilon: float
    n_constraints: int = 1

    def restricted_to(self, variables: Ints) -> "DualProblem":
        """Return a copy of the problem in which only these variables may change."""
        return DualProblem(
            rows=self.rows[variables],
            beta=self.beta[variables],
            gradient=self.gradient[variables],
            lower=self.lower[variables],
            upper=self.upper[variables],
            epsilon=self.epsilon,
            n_constraints=self.n_constraints,
        )


@inline
def constraint_range(constraint: int, n_constraints: int) -> tuple[float, float]:
    """Return the range within which a change of β counts towards an equality constraint's sum."""
    if n_constraints == 1:
        return -math.inf, math.inf
    if constraint == POSITIVE:
        return 0.0, math.inf
    return -math.inf, 0.0


@inline
def warm_start_factor(objective: float, squared_norm: float, growth: float) -> float:
    """Return the t for which t·β is the best start once the box has grown by the factor `growth`.

    The objective of t·β is ½·t²·|w|² + t·(objective − ½·|w|²). The largest t is a rounding error
    above `growth`, so that clipping t·β leaves the variables that were at a bound exactly there.
    """
    if not squared_norm > 0:
        return 1.0
    return max(1.0, min(0.5 - objective / squared_norm, growth * (1 + 2.0**-50)))


@inline
def tol_for_margin(tol: float, margin: float) -> float:
    """Return the KKT violation that is within `tol` before and after β is divided by `margin`."""
    return tol * min(1.0, margin)


@inline
def fill_in_order(bounds: Floats, total: float, beta: Floats) -> None:
    """Set one β after another to its bound, of either sign, until Σ|β| is `total`."""
    for t, bound in enumerate(bounds):
        amount = min(abs(bound), total)
        beta[t] = amount if bound > 0 else 0.0 - amount
        total -= amount


@inline
def rounding_shift(tol: float) -> float:
    """Return a number so large that adding it rounds a value to about `TIE_FRACTION`·`tol`.

    Floats between 2⁵²·u and 2⁵³·u are u apart, if u is a power of two. The middle of that range,
    1.5·2⁵²·u, stays in it when a small value of either sign is added.

    Derivatives that are equal except for rounding error then tie. So the dense, sparse and
    precomputed forms of one problem take the same steps, and end at the same β.
    """
    return 1.5 * 2.0**52 * TIE_FRACTION * 2.0 ** math.floor(math.log2(tol))
