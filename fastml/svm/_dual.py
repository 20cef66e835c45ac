"""What `SVC` and `SVR` share: the solver's settings, and its report."""

import math
from collections.abc import Sequence
from typing import ClassVar

from scipy import sparse

from fastml._base import params
from fastml._base.schema import for_users
from fastml._base.state import Rows, Value
from fastml._shared.kernel_machine import KernelMachine
from fastml._shared.linear import warn_unconverged
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.solver import Settings, Solution


def margin(solution: Solution) -> float:
    """Return 2 / |w|. An indefinite kernel may give w no length."""
    return 2 / math.sqrt(solution.square_norm) if solution.square_norm > 0 else math.inf


class SupportVectorMachine(KernelMachine):
    """A kernel machine that the dual solver fits."""

    _rules: ClassVar = {
        **KernelMachine._rules,
        "C": params.real(0, ends="(]"),
        "tol": params.real(0, ends="()"),
        "shrinking": params.BOOLEAN,
        "max_iter": params.integer(-1),
    }
    _state: ClassVar = {
        **KernelMachine._state,
        "dual_coef_": Rows(("opponents", "vectors")),
        "fit_status_": Value(int),
    }
    _derived: ClassVar[tuple[str, ...]] = (*KernelMachine._derived, "shape_fit_")

    C: float
    tol: float
    shrinking: bool
    max_iter: int

    def _settings(self) -> Settings:
        return Settings(
            float(self.tol), min(int(self.max_iter), 2**62), bool(self.shrinking), *self._limits
        )

    def _publish(
        self, gram: Gram, support: Ints, coefficients: Floats, solutions: Sequence[Solution]
    ) -> None:
        is_sparse = sparse.issparse(vars(self).get("_vectors"))
        self.dual_coef_ = for_users(sparse.csr_array(coefficients)) if is_sparse else coefficients
        self._keep_support(gram, support)
        self.fit_status_ = int(any(s.was_held or not s.converged for s in solutions))
        if not self.fit_status_:
            return
        if any(solution.was_held for solution in solutions):
            too_large = "C is too large for float64 with a kernel of this size: lower it."
            is_hard = math.isinf(self.C)
            warn_unconverged(
                "No hard margin fits these rows: give C a finite value." if is_hard else too_large,
                5,
            )
            return
        violation = max(solution.violation for solution in solutions)
        warn_unconverged(
            f"Solver terminated early (max_iter={self.max_iter}). ",
            5,
            f" Or lower C, or set a higher max_iter. The KKT violation is {violation:.3g}.",
        )

    def _derive(self) -> None:
        self.shape_fit_ = (self._n_rows, self.n_features_in_)[: 1 + bool(self.n_features_in_)]
        super()._derive()
