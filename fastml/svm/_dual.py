"""The base of `SVC` and `SVR`: the dual solver's settings, and its convergence warnings."""

import math
from typing import ClassVar

import numpy as np
from scipy import sparse

from fastml._base import params
from fastml._base.schema import for_users
from fastml._base.state import Rows, Value
from fastml._shared.kernel_machine import KernelMachine
from fastml._shared.linear import warn_unconverged
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.svm.gram import Gram
from fastml_kernels.svm.small_pairs import PairSolutions
from fastml_kernels.svm.solver import DualSolution, SolverSettings


def margin(squared_norm: Floats | float) -> Floats:
    """Return the margin's width, 2 / |w|. With an indefinite kernel, |w|² may not be positive."""
    with np.errstate(divide="ignore"):
        return 2 / np.sqrt(np.where(squared_norm > 0, squared_norm, 0.0))


class SupportVectorMachine(KernelMachine):
    """A kernel machine that is fitted by solving the SVM's dual problem."""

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

    def _solver_settings(self) -> SolverSettings:
        return SolverSettings(
            tol=float(self.tol),
            max_iter=min(int(self.max_iter), 2**62),
            shrinking=bool(self.shrinking),
            cache_bytes=self._cache_bytes,
            n_threads=self._n_threads,
        )

    def _finish_fit(
        self, gram: Gram, support: Ints, dual_coef: Floats, solved: DualSolution | PairSolutions
    ) -> None:
        """Keep the support vectors and their coefficients, and warn if a problem is unsolved."""
        is_sparse = sparse.issparse(getattr(self, "_vectors", None))
        self.dual_coef_ = for_users(sparse.csr_array(dual_coef)) if is_sparse else dual_coef
        self._keep_support(gram, support)
        reached_cap = np.any(solved.reached_cap)
        converged = np.all(solved.converged)
        self.fit_status_ = int(reached_cap or not converged)
        if reached_cap and math.isinf(self.C):
            warn_unconverged("No hard margin fits these rows: give C a finite value.")
        elif reached_cap:
            warn_unconverged("C is too large for float64 with a kernel of this size: lower it.")
        elif not converged:
            violation = np.max(solved.kkt_violation)
            warn_unconverged(
                f"Solver terminated early (max_iter={self.max_iter}). ",
                f" Or lower C, or set a higher max_iter. The KKT violation is {violation:.3g}.",
            )

    def _derive(self) -> None:
        self.shape_fit_: tuple[int, ...] = (self._n_rows, self.n_features_in_)
        if self.n_features_in_ == 0:  # a callable kernel's samples need not be vectors
            self.shape_fit_ = (self._n_rows,)
        super()._derive()
