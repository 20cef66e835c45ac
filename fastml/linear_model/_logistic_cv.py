"""Logistic regression, with the penalty chosen by cross-validation."""

import copy
import inspect
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping

from fastml._base import params
from fastml._base.checks import check_sample_weight
from fastml._base.classes import encode_labels
from fastml._base.dask_input import compute_together, reads_dask
from fastml._base.encoding import indices_of
from fastml._base.estimator import fits, keep_params
from fastml._base.folds import CV
from fastml._base.state import Array, Value
from fastml._shared.linear import LinearClassifier
from fastml._vectors import as_array
from fastml.linear_model._cross_validated import SCORING, checked_grid, folds_of, is_routing, routed
from fastml.linear_model._logistic import LogisticProblem, LogisticRegression, warn_unless_optimal
from fastml_kernels.linear.folds import Fold
from fastml_kernels.linear.logistic_folds import accuracies, paths_on_folds
from fastml_kernels.linear.logistic_path import logistic_path
from fastml_kernels.linear.problem import LinearFit, LogisticSettings
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas
from fastml_kernels.runtime.progress import progress
from fastml_kernels.runtime.threads import check_interrupt, parallel_map, thread_count

_UNSET = params.one_of("warn")


class _HeldOut(NamedTuple):
    """What scoring needs of all the rows."""

    y: np.ndarray
    codes: Ints  # among `classes_`, or −1 for a class that has no weight
    sample_weight: Floats | None
    score_params: dict[str, Any]


def _knowing_classes(scorer: Any, classes: np.ndarray) -> Any:
    """Return the scorer, with its metric told the classes, some of which a fold may lack."""
    if not hasattr(scorer, "_score_func"):
        return scorer
    accepted = inspect.signature(scorer._score_func).parameters
    if "labels" not in accepted:
        return scorer
    known = {"labels": classes}
    if len(classes) == 2 and "pos_label" in accepted:
        known["pos_label"] = classes[1]
    scorer = copy.copy(scorer)
    scorer._kwargs = known | scorer._kwargs
    return scorer


class LogisticRegressionCV(LogisticRegression):
    """Logistic regression, with the C and the L1 ratio of best cross-validated score.

    It minimises ``C * sum(log_loss) + r * sum(abs(w)) + (1 - r) * sum(w**2) / 2``, on columns of
    any units.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values of C to try. A count is spread from 1e-4 to 1e4, on a log scale.
    l1_ratios : array-like or None, default="warn"
        The values to try of r, the L1 term's fraction of the penalty. The default and None are 0,
        with no axis for it in the older attributes.
    fit_intercept : bool, default=True
        Whether there is an intercept.
    cv : int, splitter or iterable, default=None
        The folds. None is 5, and a number of them is stratified.
    dual : bool, default=False
        Accepted for scikit-learn's solvers. It has no effect.
    penalty : {"l2", "l1", "elasticnet"}, default="deprecated"
        The older way to say r = 0, r = 1, or r among `l1_ratios`.
    scoring : str, callable or None, default="warn"
        The scorer, which `score` uses too. The default and None are accuracy.
    solver : str, default="lbfgs"
        "newton", and scikit-learn's "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag" and
        "saga", all take Newton's steps for two classes. For more, they take rounds of L-BFGS, each
        from a fresh Hessian. "bfgs" is plain quasi-Newton and "gd" gradient descent, both on
        standardised columns. Each takes every penalty, but "liblinear" refuses the elastic net, and
        more than two classes.
    tol : float, default=1e-4
        The fraction of the first gradient that may be left, in the norm of the inverse Hessian.
    max_iter : int, default=100
        The maximum number of steps, or rounds, in one fit.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each class's loss. A class with no weight is left out.
    n_jobs : int or None, default=None
        The number of threads. None is all the cores that the process may use.
    verbose : int, default=0
        1 shows a progress bar.
    refit : bool, default=True
        Fit all the rows with the penalty of best mean score. Otherwise, average each fold's best
        coefficients, C and ratio.
    intercept_scaling : float, default=1.0
        With "liblinear" only, the intercept is the coefficient of a column of this value, and is
        penalised with the rest.
    random_state : int, RandomState or None, default=None
        Accepted for scikit-learn's solvers. It has no effect: nothing depends on a seed.
    use_legacy_attributes : bool, default="warn"
        Unless it is False, the attributes below have scikit-learn's older shapes.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) for two classes, else (n_classes, n_features)
        The coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercepts.
    C_ : float or ndarray
        The chosen C. In the older shape, an array repeats it for each row of `coef_`.
    l1_ratio_ : float or ndarray
        The chosen r, in the shape of `C_`.
    Cs_ : ndarray of shape (n_Cs,)
        The values of C that were tried.
    l1_ratios_ : ndarray of shape (n_l1_ratios,)
        The values of r that were tried, or one None if `l1_ratios` was not given.
    scores_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        The scores on each fold's test rows. In the older shape, a dict gives the class of each row
        of `coef_` an array of shape (n_folds, n_Cs, n_l1_ratios).
    coefs_paths_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs, len(coef_), n_unknowns)
        The coefficients of those fits, and then any intercept. The older shape is such a dict too.
    n_iter_ : ndarray of shape (n_folds, n_l1_ratios, n_Cs)
        Their steps, or rounds. The older shape is (1, n_folds, n_Cs, n_l1_ratios).
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had any.

    Examples
    --------
    >>> from fastml.linear_model import LogisticRegressionCV
    >>> X, y = [[x] for x in range(12)], [0] * 6 + [1] * 6
    >>> model = LogisticRegressionCV(Cs=[0.001, 1], cv=3, scoring="neg_log_loss").fit(X, y)
    >>> model.C_.tolist(), model.predict([[2], [9]]).tolist()
    ([1.0], [0, 1])
    """

    __metadata_request__score: ClassVar = {"sample_weight": UNUSED}
    _rules: ClassVar = {
        **{
            name: rule
            for name, rule in LogisticRegression._rules.items()
            if name not in ("C", "l1_ratio", "warm_start")
        },
        "penalty": params.one_of("l1", "l2", "elasticnet", "deprecated"),
        "Cs": params.integer(1) | params.ARRAY,
        "l1_ratios": params.ARRAY | params.NONE | _UNSET,
        "cv": CV | params.NONE,
        "scoring": SCORING | _UNSET,
        "refit": params.BOOLEAN,
        "use_legacy_attributes": params.BOOLEAN | _UNSET,
    }
    _state: ClassVar = {
        **{name: LinearClassifier._state[name] for name in ("classes_", "coef_", "intercept_")},
        "Cs_": Array("f", ("Cs",)),
        "_l1_ratios": Value(list),  # empty if none was given
        "_chosen_C": Value(float),
        "_chosen_l1_ratio": Value(float | None),
        "_scores": Array("f", ("folds", "ratios", "Cs")),
        "_paths": Array("f", ("folds", "ratios", "Cs", "outputs", "unknowns")),
        "_steps": Array("i", ("folds", "ratios", "Cs")),
        "_has_legacy_shapes": Value(bool),
    }
    _derived: ClassVar = ("C_", "l1_ratio_", "l1_ratios_", "scores_", "coefs_paths_", "n_iter_")
    _fits_on_dask = False
    Cs: Any
    l1_ratios: Any
    cv: Any
    scoring: Any
    refit: bool
    use_legacy_attributes: bool | str
    C_: Any
    l1_ratio_: Any
    scores_: Any
    coefs_paths_: Any
    _chosen_l1_ratio: float | None

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "lbfgs",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
    ) -> None:
        keep_params(locals())

    def _path_params(self) -> tuple[str, ...]:
        return ()

    def _verify(self) -> None:
        self._require(self._scores.shape[1] == max(1, len(self._l1_ratios)), "l1_ratios_")
        self._require(self._paths.shape[-1] - self.n_features_in_ in (0, 1), "coefs_paths_")
        self._require(self._steps.min(initial=0) >= 0, "n_iter_")

    def _derive(self) -> None:
        super()._derive()
        self.l1_ratios_ = np.array(self._l1_ratios or [None])
        if not self._has_legacy_shapes:
            self.C_, self.l1_ratio_ = self._chosen_C, self._chosen_l1_ratio
            if self.l1_ratio_ is None:
                self.l1_ratio_ = float(self.penalty == "l1")
            self.scores_, self.coefs_paths_, self.n_iter_ = self._scores, self._paths, self._steps
            return

        def older(array: np.ndarray) -> np.ndarray:
            return array.swapaxes(1, 2) if self._l1_ratios else array[:, 0]

        positives = self.classes_[-self._n_outputs :]
        self.C_ = np.full(len(positives), self._chosen_C)
        self.l1_ratio_ = np.full(len(positives), self._chosen_l1_ratio)
        self.scores_ = {label: older(self._scores) for label in positives}
        self.coefs_paths_ = {
            label: older(self._paths[..., k, :]) for k, label in enumerate(positives)
        }
        self.n_iter_ = older(self._steps)[None]

    def _single(self, C: float, l1_ratio: float | None) -> LogisticRegression:
        """Return the unfitted model of one penalty."""
        shared = LogisticRegression._rules.keys() & LogisticRegressionCV._rules.keys()
        settings = {name: getattr(self, name) for name in shared}
        return LogisticRegression(C=C, l1_ratio=l1_ratio, **settings)

    def _grid(self) -> list[list[LogisticSettings]]:
        """Keep the values to try, and return the settings for each ratio and C."""
        rules = LogisticRegression._rules
        if isinstance(self.Cs, Integral):
            self.Cs_ = np.logspace(-4, 4, int(self.Cs))
        else:
            self.Cs_ = checked_grid(self, "Cs", self.Cs, rules["C"])
        self._l1_ratios = []
        if params.ARRAY.accepts(self.l1_ratios):
            ratios = checked_grid(self, "l1_ratios", self.l1_ratios, params.real(0, 1, "[]"))
            self._l1_ratios = ratios.tolist()
        elif self.penalty == "elasticnet":
            raise ValueError("l1_ratios must be given if penalty is 'elasticnet'.")
        return [
            [self._single(C, ratio)._settings(len(self.classes_)) for C in self.Cs_]
            for ratio in self._l1_ratios or [None]
        ]

    @property
    def _has_scoring(self) -> bool:
        return not (self.scoring is None or _UNSET.accepts(self.scoring))

    def _scorer(self) -> Any:
        return get_scorer(self.scoring if self._has_scoring else "accuracy")

    def _score_paths(self, X: Any, folds: list[Fold], held_out: _HeldOut, paths: Floats) -> Floats:
        """Return the scores of the (n_folds, n_ratios, n_Cs, n_outputs, n_features + 1) params."""
        tests = [(fold.test, own) for fold, own in zip(folds, paths, strict=True)]
        if self._has_scoring and (self.scoring != "accuracy" or held_out.score_params):
            return np.array([self._by_scorer(X, test, held_out, own) for test, own in tests])
        weights = None if self._has_scoring else held_out.sample_weight
        scores = parallel_map(
            lambda test: accuracies(X, *test, held_out.codes, weights),
            tests,
            thread_count(self.n_jobs, X.size * len(self.Cs_)),
        )
        return np.array(scores)

    def _by_scorer(self, X: Any, test: Ints, held_out: _HeldOut, paths: Floats) -> Floats:
        """Return the scores of one fold's params on its test rows."""
        scorer = _knowing_classes(self._scorer(), self.classes_)
        X_test, y_test = X[test], held_out.y[test]
        score_params = {
            name: _safe_indexing(value, test) if np.shape(value)[:1] == X.shape[:1] else value
            for name, value in held_out.score_params.items()
        }
        scores = np.empty(paths.shape[:2])
        for ratio, position in np.ndindex(scores.shape):
            check_interrupt()
            model = self._single(float(self.Cs_[position]), (self._l1_ratios or [None])[ratio])
            model._adopt(self._schema._replace(names=None))
            model.classes_ = self.classes_
            model._set_coefficients(paths[ratio, position])
            scores[ratio, position] = scorer(model, X_test, y_test, **score_params)
        return scores

    def _choose(
        self, problem: LogisticProblem, grid: list[list[LogisticSettings]], paths: Floats
    ) -> list[LinearFit]:
        """Set the chosen penalty and its coefficients, and return any fit that this took."""
        n_folds, n_ratios, _ = self._scores.shape
        # The first of equals is the earliest C, and for that the earliest ratio.
        scores = self._scores.swapaxes(1, 2).reshape(n_folds, -1)
        if self.refit:
            scores = np.tile(scores.sum(axis=0), (n_folds, 1))
        positions, ratios = np.divmod(np.nan_to_num(scores, nan=-np.inf).argmax(axis=1), n_ratios)
        mean_params = paths[np.arange(n_folds), ratios, positions].mean(axis=0)
        if not self.refit:
            self._chosen_C = float(self.Cs_[positions].mean())
            self._chosen_l1_ratio = float(np.take(self._l1_ratios or [0], ratios).mean())
            self._set_coefficients(mean_params)
            return []
        self._chosen_C = float(self.Cs_[positions[0]])
        self._chosen_l1_ratio = (self._l1_ratios or [None])[ratios[0]]
        found = logistic_path(*problem, [grid[ratios[0]][positions[0]]], self.n_jobs, mean_params)
        self._set_coefficients(found[0].params)
        return found

    @fits
    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Score each penalty on each fold, and keep the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, which must be finite.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Multiplies each row's loss, and its part in the scores. None is 1 for every row.
        **params : dict
            With metadata routing on, arguments for the splitter and the scorer.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        metadata = routed(self, "fit", sample_weight, params)
        problem = self._problem(X, y, sample_weight)
        matrix, n_samples = problem.matrix, problem.matrix.shape[0]
        all_classes, codes = encode_labels(np.ravel(as_array(y, "y")), n_samples, "")
        held_out = _HeldOut(
            y=all_classes[codes],
            codes=indices_of(all_classes, self.classes_)[codes],
            sample_weight=check_sample_weight(sample_weight, n_samples),
            score_params=metadata.scorer.score,
        )
        grid = self._grid()
        splitter = check_cv(self.cv, codes, classifier=True)
        weights = held_out.sample_weight
        folds = folds_of(splitter, matrix, codes, weights, metadata.splitter.split)
        n_fits = len(folds) * len(grid) * len(self.Cs_)
        self._require_memory(problem, grid[0], n_fits)
        shape = self._n_outputs, self.n_features_in_ + 1

        with single_threaded_blas, progress(type(self).__name__, n_fits, self.verbose) as advance:
            by_ratio = [
                paths_on_folds(*problem, folds, path, self.n_jobs, advance) for path in grid
            ]
            all_fits = [fit for k in range(len(folds)) for own in by_ratio for fit in own[k]]
            steps = np.array([fit.n_iter for fit in all_fits], np.int32)
            self._steps = steps.reshape(len(folds), len(grid), -1)
            paths = np.reshape([fit.params for fit in all_fits], (*self._steps.shape, *shape))
            self._scores = self._score_paths(matrix, folds, held_out, paths)
            all_fits += self._choose(problem, grid, paths)
        self._paths = paths if self.fit_intercept else paths[..., :-1].copy()
        self._has_legacy_shapes = bool(self.use_legacy_attributes)
        worst = min(all_fits, key=lambda fit: (fit.has_optimum, fit.converged))
        warn_unless_optimal(self, worst, "Try only finite Cs.", matrix)
        return self

    @reads_dask
    def score(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        **score_params: Any,
    ) -> float:
        """Return the score by `scoring`, which is the accuracy by default.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights in the score. None is 1 for every row.
        **score_params : dict
            With metadata routing on, arguments for the scorer.

        Returns
        -------
        score : float
            The score. Higher is better.
        """
        if not (self._has_scoring or is_routing() or score_params):
            return super().score(X, y, sample_weight)
        X, y, sample_weight = compute_together(X=X, y=y, sample_weight=sample_weight)
        metadata = routed(self, "score", sample_weight, score_params)
        return float(self._scorer()(self, X, y, **metadata.scorer.score))

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the routing of metadata, to `fit` itself, the splitter and the scorer."""
        to_split = MethodMapping().add(caller="fit", callee="split")
        to_score = MethodMapping().add(caller="fit", callee="score")
        to_score.add(caller="score", callee="score")
        router = MetadataRouter(owner=self).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=to_split)
        return router.add(scorer=self._scorer(), method_mapping=to_score)
