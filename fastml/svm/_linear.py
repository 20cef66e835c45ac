"""Linear support vector classification, for many rows."""

from typing import Any, ClassVar

from fastml._base import params
from fastml._base.checks import check_finite, check_products
from fastml._base.classes import CLASS_WEIGHT, weighted_labels
from fastml._base.estimator import keep_params
from fastml._shared.linear import (
    LinearClassifier,
    Sparsifiable,
    require_memory_for_classes,
)
from fastml.svm._linear_path import FollowsC
from fastml_kernels.linear.newton_sequence import Optima
from fastml_kernels.linear.problem import FREE_INTERCEPT
from fastml_kernels.linear.svc import (
    SMOOTH_LOSSES,
    LinearSVCSettings,
    crammer_singer,
    fit_linear_svc,
)
from fastml_kernels.optimize.penalties import Penalty


class LinearSVC(FollowsC, Sparsifiable, LinearClassifier):
    """A linear support vector classifier, in time that grows with the rows alone.

    It minimises ``penalty(w, b) + C * sum(loss(y * (w @ x + b)))``, for each class against the
    rest, by Newton's method. So the columns may have any units. A class with no weight is left out.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ``|w|**2 / 2``, or ``sum(abs(w))``, which leaves many coefficients at zero.
    loss : {"squared_hinge", "hinge", "logistic", "exponential"}, default="squared_hinge"
        ``max(0, 1 - margin)``, squared or not, ``log(1 + exp(-margin))`` or ``exp(-margin)``. Each
        goes with either penalty.
    dual : "auto" or bool, default="auto"
        Whether data with very many columns first tries coordinate descent on the dual. The optimum
        is the same. "auto" does so for the hinge, and with more columns than rows. The L1 penalty
        and the last two losses have no such dual.
    tol : float, default=1e-4
        For the hinge and the dual, the largest violation of the KKT conditions that is left.
        Otherwise, the fraction of the first gradient.
    C : float, default=1.0
        The weight of the loss against the penalty: the inverse of the regularisation strength.
    multi_class : {"ovr", "crammer_singer"}, default="ovr"
        "crammer_singer" fits all the classes at once, on the dual. It has its own loss and the L2
        penalty, whatever `loss`, `penalty` and `dual` say, and needs scaled columns.
    fit_intercept : bool, default=True
        Whether there is a b.
    intercept_scaling : float, default=1
        b is the coefficient of a column of this value, and is penalised with the rest. A larger
        value frees b.
    class_weight : dict, "balanced" or None, default=None
        Multiplies C for each class. "balanced" is inversely proportional to the class's weight.
    verbose : int, default=0
        1 shows a progress bar.
    random_state : int, RandomState or None, default=None
        Seeds the order of the rows in coordinate descent.
    max_iter : int, default=1000
        The maximum number of Newton steps, or passes of coordinate descent, for one class.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        Each w.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        Each b.
    n_iter_ : int
        The largest number of iterations that a class took.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.svm import LinearSVC
    >>> model = LinearSVC(loss="hinge").fit([[-2, 1], [-2, -1], [2, 1], [2, -1]], list("aabb"))
    >>> abs(model.coef_.round(3)), model.predict([[1, 5]]).tolist()
    (array([[0.5, 0. ]]), ['b'])
    """

    _rules: ClassVar = {
        "penalty": params.one_of("l1", "l2"),
        "loss": params.one_of("hinge", "squared_hinge", *SMOOTH_LOSSES),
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

    penalty: str
    loss: str
    dual: bool | str
    tol: float
    multi_class: str
    fit_intercept: bool
    intercept_scaling: float
    verbose: int
    random_state: Any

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
        keep_params(locals())

    def _path_params(self) -> tuple[str, ...]:
        return super()._path_params() if self.multi_class == "ovr" else ()

    def _solve(self, X: Any, y: Any, sample_weight: Any, optima: Optima | None) -> bool:
        is_l1 = self.penalty == "l1"
        if is_l1 and self.dual and self.dual != "auto" and self.multi_class == "ovr":
            raise ValueError(
                f"Unsupported set of arguments: penalty='l1', loss={self.loss!r}, dual=True. "
                "The L1 penalty has no dual solver: leave dual at 'auto'."
            )
        rows = self._learn_columns(X)
        check_products(max_abs := check_finite(rows, self._schema, self.n_jobs))
        self.classes_, labels = weighted_labels(
            self, y, rows.shape[0], sample_weight, balance_weights=True
        )
        n_samples, n_features = rows.shape
        n_duals = n_samples if self.multi_class == "crammer_singer" else 0
        require_memory_for_classes(len(self.classes_), n_samples, 24 * n_features + 8 * n_duals)
        intercept_scale = min(self.intercept_scaling, FREE_INTERCEPT) if self.fit_intercept else 0
        settings = LinearSVCSettings(
            C=float(self.C),
            loss=self.loss,
            penalty=Penalty(l1=1.0) if is_l1 else Penalty(l2=1.0),
            intercept_scale=float(intercept_scale),
            dual=self.dual,
            tol=float(self.tol),
            max_iter=int(self.max_iter),
            seed=params.draw_seed(self.random_state),
        )
        if self.multi_class == "crammer_singer":
            found = crammer_singer(rows, labels, settings, self.verbose)
        else:
            found = fit_linear_svc(
                rows, max_abs, labels, settings, self.n_jobs, self.verbose, optima
            )
        self._set_coefficients(found.params)
        self.n_iter_ = found.n_iter
        return found.converged
