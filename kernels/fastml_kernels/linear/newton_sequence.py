"""What the linear support vector machines share: runs of Newton's method, and paths of C."""

from typing import Any, TypeAlias

import numpy as np

from fastml_kernels.linear.data_term import DataTerm
from fastml_kernels.linear.objective import PenalisedLoss
from fastml_kernels.linear.quadratic_model import ModelBuilder
from fastml_kernels.optimize.newton import RelativeDecrement, newton
from fastml_kernels.optimize.penalties import Penalty
from fastml_kernels.runtime.arrays import Floats
from fastml_kernels.runtime.progress import Advance


class NewtonSequence:
    """Runs of Newton's method on one problem, each with its own loss, from the last one's end.

    They share `max_iter` iterations.
    """

    def __init__(
        self,
        data: DataTerm,
        models: ModelBuilder,
        penalty: Penalty,
        intercept_scale: float,
        max_iter: int,
        start: Floats,
        advance: Advance,
    ) -> None:
        self.data = data
        self.params = start
        self.value = np.inf
        self.n_iter = 0
        self.objective = PenalisedLoss(data, None, penalty, intercept_scale, models)
        self._max_iter = max_iter
        self._advance = advance

    def minimise(
        self, loss: Any, tol: float, min_length: float = 0.0, min_value: float = 0.0
    ) -> bool:
        """Return whether the run converged. The last two are those of `RelativeDecrement`."""
        objective = self.objective.with_loss(loss)
        rule = RelativeDecrement(
            tol, min_value=min_value, min_length=min_length, duality_gap=objective.inexact_step_gap
        )
        found = newton(objective, self.params, rule, self._max_iter - self.n_iter, self._advance)
        self.params, self.value = found.x, found.value
        self.n_iter += found.n_iter
        return found.converged


class Optimum:
    """One problem's answer at the last C of a rising path, which is the start at the next C."""

    def __init__(self) -> None:
        self._params: Floats | None = None
        self._alpha: Floats | None = None

    def keep(self, params: Floats, alpha: Floats | None = None) -> None:
        """Remember an answer, with its dual variables if coordinate descent found it."""
        self._params, self._alpha = params, alpha

    def start_or(self, default: Floats) -> Floats:
        """Return the params from which Newton's method starts."""
        return default if self._params is None else self._params

    def dual_start(self, n_samples: int, n_features: int) -> tuple[Floats, Floats]:
        """Return new params and the α that give them. A higher C keeps any α feasible."""
        if self._params is None or self._alpha is None:
            return np.zeros(n_features + 1), np.zeros(n_samples)
        return self._params.copy(), self._alpha.copy()


Optima: TypeAlias = dict[int, Optimum]  # by the problem's positive class
