"""Linear support vector classification, for many rows."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.classes import CLASS_WEIGHT, weighted_labels
from fastml._base.estimator import fits
from fastml._shared.linear import (
    LinearClassifier,
    Sparsifiable,
    require_memory_for_classes,
    warn_unconverged,
)
from fastml_kernels.linear.logistic import Fit
from fastml_kernels.linear.losses import Growth, LogOdds
from fastml_kernels.linear.outliers import find_outliers, fit_by_stages
from fastml_kernels.linear.ridge import FREE
from fastml_kernels.linear.svc import Objective, crammer_singer, one_against_rest
from fastml_kernels.runtime.arrays import Floats, Matrix

_SMOOTH_LOSSES = {"logistic": LogOdds(), "exponential": Growth()}


class LinearSVC(Sparsifiable, LinearClassifier):
    """A linear support vector classifier, in time that grows with the rows alone.

    It minimises ``penalty(w, b) + C * sum(loss(y * (w @ x + b)))``, for each class against the
    rest, by Newton's method. So the columns may have any units. A class with no weight is left out.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ``|w|**2 / 2``, or ``sum(abs(w))``, which leaves many weights at zero.
    loss : {"squared_hinge", "hinge", "logistic", "exponential"}, default="squared_hinge"
        ``max(0, 1 - margin)``, squared or not, ``log(1 + exp(-margin))`` or ``exp(-margin)``. Each
        goes with either penalty.
    dual : "auto" or bool, default="auto"
        Whether data with very many columns first tries coordinate descent on the dual. The optimum
        is the same. "auto" does so for the hinge, and with more columns than rows. The L1 penalty
        and the last two losses have no such dual.
    tol : float, default=1e-4
        For the hinge and the dual, the largest violation of the KKT conditions that is left.
        Otherwise, the share of the first gradient.
    C : float, default=1.0
        The price of the loss.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        "crammer_singer" fits all the classes at once, on the dual. It has its own loss and the L2
        penalty, whatever `loss`, `penalty` and `dual` say, and needs scaled columns.
    fit_intercept : bool, default=True
        Whether there is a b.
    intercept_scaling : float, default=1
        b is the weight of a column of this value, and is penalised with the rest. A larger
        value frees b.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class. "balanced" is inversely proportional to the class's weight.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows in coordinate descent.
    max_iter : int, default=1000
        The most Newton steps, and passes over the rows, for one class.
    n_jobs : int or None, default=None
        Threads. None is all the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        Each w.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Each b.
    n_iter_ : int
        The most iterations that a class took.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The columns' names, if X had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC(loss="hinge").fit([[-2, 1], [-2, -1], [2, 1], [2, -1]], list("aabb"))
    >>> abs(model.coef_.round(3)), model.predict([[1, 5]]).tolist()
    (array([[0.5, 0. ]]), ['b'])
    """

    _rules: ClassVar = {
        "penalty": params.one_of("l1", "l2"),
        "loss": params.one_of("hinge", "squared_hinge", *_SMOOTH_LOSSES),
        "dual": params.one_of("auto") | params.BOOLEAN,
        "tol": params.real(0, ends="()"),
        "C": params.real(0, ends="()"),
        "multi_class": params.one_of("ovr", "crammer_singer"),
        "fit_intercept": params.BOOLEAN,
        "intercept_scaling": params.real(0, ends="()"),
        "class_weight": CLASS_WEIGHT,
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "max_iter": params.integer(0),
        "n_jobs": params.N_JOBS,
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.n_jobs = n_jobs

    @fits
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit dense or sparse rows. A row's weight multiplies its C."""
        is_l1, is_squared, is_auto = self.penalty == "l1", self.loss != "hinge", self.dual == "auto"
        if is_l1 and self.dual and not is_auto and self.multi_class == "ovr":
            raise ValueError(
                f"Unsupported set of arguments: penalty='l1', loss={self.loss!r}, dual=True. "
                "The L1 penalty has no dual solver: leave dual at 'auto'."
            )
        rows = self._learn_columns(X)
        check_products(largest := check_finite(rows, self._schema, self.n_jobs))
        self.classes_, labels = weighted_labels(self, y, rows.shape[0], sample_weight, True)
        n_rows, n_columns = rows.shape
        n_duals = n_rows if self.multi_class == "crammer_singer" else 0
        require_memory_for_classes(len(self.classes_), n_rows, 24 * n_columns + 8 * n_duals)
        scale = min(self.intercept_scaling, FREE) * self.fit_intercept
        seed = params.draw_seed(self.random_state)
        goal = Objective(
            float(self.C),
            is_squared,
            is_l1,
            float(scale),
            float(self.tol),
            int(self.max_iter),
            _SMOOTH_LOSSES.get(self.loss),
        )
        if self.multi_class == "crammer_singer":
            found = crammer_singer(rows, labels, goal, seed, self.verbose)
        else:
            outliers = find_outliers(rows, largest)
            dual = (not is_squared or n_rows < n_columns) if is_auto else self.dual
            dual_seed = seed if dual and outliers is None else None  # the dual takes no start

            def fit(stage: Matrix, starts: Floats | None) -> Fit:
                return one_against_rest(
                    stage, labels, goal, dual_seed, self.n_jobs, self.verbose, starts
                )

            found = fit_by_stages(fit, rows, outliers)
        self._keep_points(found.points)
        self.n_iter_ = found.n_iter
        if not found.converged:
            warn_unconverged(
                f"LinearSVC failed to converge in {self.n_iter_} iterations: raise max_iter."
            )
        return self
