"""What the linear models' drivers take and return.

A model's *params* are its coefficients w followed by its intercept b. The intercept is the
coefficient of a constant feature of the value `intercept_scale`, and is penalised as that would be.
A scale of zero means no intercept, and `FREE_INTERCEPT` one with no penalty.
"""

from typing import NamedTuple

from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats

# At this scale the intercept's penalty vanishes, and squares still fit in float64.
FREE_INTERCEPT = 1e100
# With no penalty, a log loss below this fraction of the rows' weight shows separated classes.
SEPARATED_LOSS = 1e-9
# The updates that L-BFGS remembers. More save iterations, and make each one slower.
LBFGS_MEMORY = 20


class LinearFit(NamedTuple):
    """A fitted classifier."""

    params: Floats  # (n_outputs, n_features + 1), with a single output for two classes
    n_iter: int
    converged: bool
    has_optimum: bool = True  # false if separable classes let the loss fall for ever


class LogisticSettings(NamedTuple):
    """The penalty of a logistic regression, its method, and when to stop."""

    penalty: Penalty
    intercept_scale: float = FREE_INTERCEPT
    method: str = "newton"  # or "bfgs", or "gd"
    tol: float = 1e-4  # relative, and at most 1
    max_iter: int = 100
    outlier_features: tuple[int, ...] = ()  # those whose mean is far from most of their values
