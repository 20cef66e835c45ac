"""The fit of a linear support vector machine, alone or along a search's path of C."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from fastml._base.estimator import Estimator, fits
from fastml._base.sharing import FitsPaths
from fastml._shared.collinear import collinear_advice
from fastml._shared.linear import warn_unconverged
from fastml_kernels.linear.newton_sequence import Optima

# With fewer iterations, a fit may well end before the optimum, and then it depends on its start.
MIN_PATH_ITER = 1000


class FollowsC(FitsPaths, Estimator):
    """A machine whose optimum at one C is a good start at the next."""

    C: float
    max_iter: int
    n_iter_: int

    def _solve(self, X: Any, y: Any, sample_weight: Any, optima: Optima | None) -> bool:
        """Set the fitted attributes, and return whether the solver converged."""
        raise NotImplementedError

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            A classifier's labels, or a regressor's targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's C. None is 1 for every row.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        if not self._solve(X, y, sample_weight, None):
            warn_unconverged(
                f"{type(self).__name__} failed to converge in {self.n_iter_} iterations: "
                "raise max_iter.",
                more=collinear_advice(self, self._learn_columns(X)),
            )
        return self

    @fits
    def _fit_from(self, optima: Optima, X: Any, y: Any, sample_weight: Any = None) -> bool:
        return self._solve(X, y, sample_weight, optima)

    def _path_params(self) -> tuple[str, ...]:
        return ("C",) if self.max_iter >= MIN_PATH_ITER else ()

    @classmethod
    def _fit_path(
        cls, candidates: Sequence[Self], X: Any, y: Any, **fit_params: Any
    ) -> Iterator[Self]:
        optima: Optima = {}
        for candidate in sorted(candidates, key=lambda candidate: candidate.C):
            if not candidate._fit_from(optima, X, y, **fit_params):
                candidate.fit(X, y, **fit_params)
            yield candidate
