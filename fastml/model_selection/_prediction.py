"""Each row's prediction by the model that did not see it."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import cross_val_predict as sklearn_cross_val_predict
from sklearn.model_selection._validation import _enforce_prediction_order

from fastml._base.docstrings import documented
from fastml._base.encoding import encode, indices_of
from fastml.model_selection._docstrings import PARTS
from fastml.model_selection._engine import Engine, Fitted, Trial
from fastml.model_selection._inputs import check_inputs
from fastml.model_selection._plan import Plan
from fastml.model_selection._route import takes_our_route
from fastml.model_selection._validation import checked_like
from fastml_kernels.runtime.arrays import Ints
from fastml_kernels.runtime.progress import Advance, progress


class _Predicting:
    """The engine's `Assessor` for predictions. A class that a fold lacks gets its column too."""

    raises, needs_train, allows_threads = True, False, True

    def __init__(self, method: str, y: Any, advance: Advance) -> None:
        self._method, self._advance = method, advance
        self._classes: list[np.ndarray] = []  # of each output
        if method != "predict" and y is not None and not sparse.issparse(y):
            labels = np.asarray(y)
            self._classes = [encode(column)[0] for column in labels.reshape(len(labels), -1).T]

    def _with_all_classes(self, predictions: Any, known: Any, output: int) -> Any:
        classes = self._classes[output]
        columns = indices_of(known, classes)
        return _enforce_prediction_order(columns, predictions, len(classes), self._method)

    def assess(self, fitted: Fitted) -> tuple[Any, float]:
        model, table, fold = fitted.model, fitted.stage.tables.test, fitted.stage.fold
        if table is None:  # a step refused the test rows, and will again
            model, table = fitted.whole(), fold.table(fold.test)
        predictions = getattr(model, self._method)(table)
        if self._classes and isinstance(predictions, list):
            predictions = [
                self._with_all_classes(each, model.classes_[output], output)
                for output, each in enumerate(predictions)
            ]
        elif len(self._classes) == 1 and hasattr(model, "classes_"):
            predictions = self._with_all_classes(predictions, model.classes_, 0)
        return predictions, 0.0

    def report(self, trial: Trial) -> None:
        self._advance(1)


def _as_labels(y: Any) -> Any:
    """Return y, with fractions such as ratings as their ranks, which a classifier accepts."""
    values = np.asarray(y)
    if values.dtype.kind != "f" or values.ndim != 1 or not (values % 1 > 0).any():
        return y
    return encode(values)[1]


def _in_order(by_fold: list[Any], order: Ints) -> Any:
    """Return the folds' predictions as one, in the order of the rows."""
    if sparse.issparse(by_fold[0]):
        return sparse.vstack(by_fold, format="csr")[order].asformat(by_fold[0].format)
    if isinstance(by_fold[0], list):
        return [_in_order(list(output), order) for output in zip(*by_fold, strict=True)]
    return np.concatenate(by_fold)[order]


@checked_like(sklearn_cross_val_predict)
@documented(**PARTS)
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """Return each row's prediction by a fit on the other folds. Each row must be tested once.

    Parameters
    ----------
    {estimator}
    {rows}
    {folds}
    {pre_dispatch}
    method : str, default="predict"
        The estimator's method to call. "predict_proba", "predict_log_proba" and "decision_function"
        give a column for each class of y, in sorted order. A class that a fold's training rows lack
        gets a warning, and there a probability of 0 or the lowest float.

    Returns
    -------
    ndarray of shape (n_samples,) or (n_samples, n_columns)
        The predictions, in the rows' order. Several outputs' probabilities come as a list.

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> from fastml.model_selection import cross_val_predict
    >>> cross_val_predict(LinearRegression(), [[1], [2], [3], [4]], [2, 4, 6, 9], cv=2).round(3)
    array([0., 3., 6., 8.])
    """
    arguments = dict(locals())
    if not takes_our_route(estimator, n_jobs):
        return sklearn_cross_val_predict(**arguments)
    inputs = check_inputs("cross_val_predict", arguments)
    splits = list(inputs.splits())
    tested = np.concatenate([test for _, test in splits])
    order = tested.argsort()
    n_samples = inputs.X.shape[0] if hasattr(inputs.X, "shape") else len(inputs.X)
    if not np.array_equal(tested[order], np.arange(n_samples)):
        raise ValueError("cross_val_predict only works for partitions, which test each row once.")
    y = inputs.y if method == "predict" else _as_labels(inputs.y)
    plan = Plan(estimator, [{}], inputs.routed.estimator.fit)
    with progress("Fitting", len(splits), verbose, "fit") as advance:
        engine = Engine(plan, _Predicting(method, y, advance), n_jobs)
        trials = engine.run(inputs.X, y, splits)
    return _in_order([trial.result for trial in trials], order)
