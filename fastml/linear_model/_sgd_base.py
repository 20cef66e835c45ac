"""What SGDClassifier and SGDRegressor share: their parameters, their starts and their averages."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fastml._base import params
from fastml._base.estimator import Estimator
from fastml._base.state import Array, Field, Maybe, Value
from fastml._shared.linear import Sparsifiable, warn_unconverged
from fastml._warnings import warn
from fastml.linear_model._online import ONLINE_RULES, checked_start, penalty_of
from fastml_kernels.data.rows import row_range
from fastml_kernels.optimize.epochs import EpochSchedule
from fastml_kernels.runtime.arrays import Floats, Ints, Matrix, dense
from fastml_kernels.runtime.progress import progress
from fastml_kernels.sgd.fit import NO_ROWS, Model, Problem, SGDFit, fit_sgd
from fastml_kernels.sgd.rule import SCHEDULES, Rule, losses
from fastml_kernels.sgd.steps import Targets

PASSIVE_AGGRESSIVE = ("pa1", "pa2")
MAX_SEED = 2**31 - 1
# With `average`, `partial_fit` goes on from the latest step, of which `coef_` is only the mean.
AVERAGING_STATE: dict[str, Field] = {
    "_latest_coef": Maybe(Array("f", ("outputs", "columns"))),
    "_latest_intercept": Maybe(Array("f", ("outputs",))),
    "_n_averaged": Maybe(Array("f", ("outputs",))),
}
SGD_STATE: dict[str, Field] = {"t_": Value(float), **AVERAGING_STATE}


def _stacked(vectors: list[Any]) -> Floats:
    """Return the vectors as a matrix. A lone one, which may be very long, is not copied."""
    return vectors[0][None] if len(vectors) == 1 else np.array(vectors)


class BaseSGD(Sparsifiable, Estimator):
    """A linear model that takes one step for each row."""

    _rules: ClassVar = {
        **ONLINE_RULES,
        "l1_ratio": ONLINE_RULES["l1_ratio"] | params.NONE,
        "epsilon": params.real(0),
        "learning_rate": params.one_of(*SCHEDULES),
        "power_t": params.real(ends="()"),
        "average": params.integer(1) | params.BOOLEAN,
    }
    _passive_aggressive_loss: ClassVar[str]
    _sparse_intercept_rate: ClassVar = 1.0  # on sparse rows, as a fraction of the learning rate

    loss: str
    penalty: str | None
    alpha: float
    l1_ratio: float | None
    fit_intercept: bool
    max_iter: int
    tol: float | None
    shuffle: bool
    verbose: int
    epsilon: float
    random_state: Any
    learning_rate: str
    eta0: float
    power_t: float
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: int
    warm_start: bool
    average: bool | int
    intercept_: Floats
    _latest_coef: Floats
    _latest_intercept: Floats
    _n_averaged: Floats
    t_: float

    def _check_combination(self, is_batch: bool = False) -> None:
        """Refuse parameters that do not go together."""
        if is_batch and self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit, which is one epoch.")
        if self.learning_rate == "optimal" and not self.alpha:
            raise ValueError(
                "alpha must be > 0 since learning_rate is 'optimal', which divides by it. "
                "Use penalty=None for no penalty."
            )
        if self.learning_rate in PASSIVE_AGGRESSIVE and self.loss != self._passive_aggressive_loss:
            raise ValueError(
                f"learning_rate={self.learning_rate!r} needs "
                f"loss={self._passive_aggressive_loss!r}, not {self.loss!r}."
            )
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError("l1_ratio must be set when penalty is 'elasticnet'.")

    def _training_rows(self, X: Any) -> Matrix:
        """Return the rows, checked. The first batch gives the schema, and later ones must fit it.

        Vectorisers leave CSR rows unsorted, and sorting them takes as long as several epochs. Only
        the passive-aggressive rules, whose steps divide by ‖x‖², need repeated columns added up.
        """
        read = self._conform if self.__sklearn_is_fitted__() else self._learn_columns
        is_csr = sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and X.shape[0] > 1
        if not is_csr or self.learning_rate in PASSIVE_AGGRESSIVE:
            return self._checked(read(X))
        rows = sparse.csr_array(X)
        rows.check_format(full_check=True)
        read(row_range(rows, slice(0, 1)))
        return self._checked(rows)

    def _rule(self, X: Matrix) -> Rule:
        penalty = penalty_of(self.penalty, self.alpha, self.l1_ratio)
        intercept_rate = self._sparse_intercept_rate if sparse.issparse(X) else 1.0
        return Rule(
            loss=losses(float(self.epsilon))[self.loss],
            l2=penalty.l2,
            l1=penalty.l1,
            schedule=SCHEDULES[self.learning_rate],
            eta0=float(self.eta0),
            alpha=float(self.alpha),
            power_t=float(self.power_t),
            intercept_rate=intercept_rate if self.fit_intercept else 0.0,
            first_averaged=float(self.average) or math.inf,
        )

    def _draw_seeds(self, n_problems: int) -> list[int]:
        """Return the seed of each problem's order, drawn as scikit-learn draws it."""
        raise NotImplementedError

    def _restart(self, coef_init: Any, intercept_init: Any) -> tuple[Any, Any]:
        """Forget the model, and return the coefficients and the intercepts that `fit` starts at."""
        if self.warm_start:
            own = vars(self)
            coef_init = own.get("coef_") if coef_init is None else coef_init
            intercept_init = own.get("intercept_") if intercept_init is None else intercept_init
        self._forget()
        self.t_ = 1.0
        return coef_init, intercept_init

    def _starts(self, n_problems: int, coef: Any, intercept: Any) -> list[Model]:
        coef = checked_start(coef, "coef_init", (n_problems, self.n_features_in_))
        intercept = checked_start(intercept, "intercept_init", (n_problems,))
        return list(map(Model, coef, intercept.tolist()))

    def _models_so_far(self, n_problems: int) -> list[Model]:
        """Return the models that a batch goes on from. The first may be ones that were assigned."""
        own = vars(self)
        if "t_" not in own:
            self.t_ = 1.0
            return self._starts(n_problems, own.get("coef_"), own.get("intercept_"))
        coef = dense(self.coef_).reshape(n_problems, -1)
        models = list(map(Model, coef, self.intercept_.tolist()))
        if self.average and "_n_averaged" in own:
            for k in np.flatnonzero(self._n_averaged):
                models[k] = Model(
                    coef=self._latest_coef[k],
                    intercept=self._latest_intercept[k],
                    n_averaged=self._n_averaged[k],
                    average_coef=models[k].coef,
                    average_intercept=models[k].intercept,
                )
        return models

    def _keep(self, models: list[Model], dtype: Any) -> None:
        """Set the fitted state: each problem's average if it has one, and else its latest step."""
        coef = _stacked([m.average_coef if m.n_averaged else m.coef for m in models])
        intercept = np.array([m.average_intercept if m.n_averaged else m.intercept for m in models])
        if dtype is np.float32 and max(abs(coef).max(), abs(intercept).max()) < np.finfo("f").max:
            coef, intercept = coef.astype(dtype), intercept.astype(dtype)
        self.coef_, self.intercept_ = coef, intercept
        for name in AVERAGING_STATE:
            self.__dict__.pop(name, None)
        if self.average:
            self._latest_coef = _stacked([model.coef for model in models])
            self._latest_intercept = np.array([model.intercept for model in models])
            self._n_averaged = np.array([model.n_averaged for model in models])

    def _verify(self) -> None:
        super()._verify()
        self._require(len({name in vars(self) for name in AVERAGING_STATE}) == 1, "average")

    def _learn(
        self,
        X: Matrix,
        targets: list[Targets],
        starts: list[Model],
        max_iter: int,
        validation_rows: Ints = NO_ROWS,
    ) -> list[SGDFit]:
        """Run up to `max_iter` epochs, and keep the model."""
        seeds = self._draw_seeds(len(targets)) if self.shuffle else [None] * len(targets)
        problems = list(map(Problem, targets, starts, seeds))
        tol = None if self.tol is None else float(self.tol)
        schedule = EpochSchedule(int(max_iter), tol, int(self.n_iter_no_change))
        with progress(type(self).__name__, max_iter * len(targets), self.verbose) as advance:
            fits = fit_sgd(
                X, problems, self._rule(X), schedule, self.t_, validation_rows, self.n_jobs, advance
            )
        self._keep([fit.model for fit in fits], X.dtype.type)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        self.t_ += self.n_iter_ * X.shape[0]
        if any(fit.has_limited_steps for fit in fits):
            warn_unconverged(
                "The learning rate is too large for these rows: the steps diverged, so shorter "
                "ones were taken. Use a smaller eta0, with a learning_rate other than 'optimal'."
            )
        return fits

    def _warn_after_fit(self, fits: list[SGDFit]) -> None:
        if self.tol is not None and not all(fit.has_stalled for fit in fits):
            warn(
                "Maximum number of iteration reached before convergence. "
                "Consider increasing max_iter to improve the fit.",
                ConvergenceWarning,
            )
        if self.power_t < 0:
            warn(
                "Negative values for `power_t` are deprecated: they make the learning rate grow.",
                FutureWarning,
            )
