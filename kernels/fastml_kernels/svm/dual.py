"""The one problem behind support vector classification and regression.

    minimise  ½·βᵀKβ − yᵀβ + ε·|β|₁   such that   Σβ = 0  and  lower ≤ β ≤ upper

A classifier has β = y·α for labels y = ±1, so its bounds are [0, C] or [−C, 0], and ε = 0. A
regressor has β = α − α* in [−C, C]. Either predicts Σ βᵢ·K(xᵢ, x) + b.

With the gradient g = Kβ − y, raising βᵢ costs gᵢ ± ε and lowering it saves gᵢ ± ε: its *slopes*. β
is optimal when no raise costs less than some lowering saves (the KKT conditions). The *violation*
is by how much one does, and −b lies between the two.
"""

import math
from typing import NamedTuple

from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.compilation import inline

# Slopes that differ by less than this share of the tolerance may count as equal.
BLUR = 2.0**-10


class Dual(NamedTuple):
    """The problem on some rows, and how far it is solved."""

    rows: Ints  # of the Gram matrix
    beta: Floats
    gradient: Floats
    lower: Floats
    upper: Floats
    epsilon: float

    def part(self, which: Ints) -> "Dual":
        """Return a copy of the problem in which only these variables may move."""
        return Dual._make([*(array[which] for array in self[:-1]), self.epsilon])


@inline
def blur_for(tol: float) -> float:
    """Return the number whose addition rounds slopes to at most `BLUR` times `tol`.

    Slopes that are equal but for rounding then tie. So dense, sparse and precomputed forms of one
    problem take the same steps, and end at the same β.
    """
    return 1.5 * 2.0**52 * BLUR * 2.0 ** math.floor(math.log2(tol))
