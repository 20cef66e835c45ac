"""The bias-variance decomposition of a model's loss."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import _safe_indexing, check_consistent_length, indexable

from fastml._base import params
from fastml._base.checks import check_values
from fastml._base.dask_input import compute_together
from fastml._base.encoding import encode
from fastml._shared.meta_estimators import MAX_SEED, fit_each, seeded_clone, threads_for
from fastml.metrics import zero_one_loss
from fastml_kernels.runtime.capacity import require_memory
from fastml_kernels.runtime.streams import stream

_RULES = {
    "loss": params.one_of("auto", "squared_error", "zero_one"),
    "n_rounds": params.integer(2),
    "random_state": params.RANDOM_STATE,
    "n_jobs": params.N_JOBS,
    "verbose": params.VERBOSE,
}


class BiasVariance(NamedTuple):
    """Means over the test samples. Under squared error, `bias` is the squared bias."""

    loss: float
    bias: float
    variance: float
    noise: float | None


def _squared_error(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.square(first - second).mean())


def _column_modes(predictions: np.ndarray) -> np.ndarray:
    """Return each column's most frequent label. Ties go to the lowest."""
    classes, codes = encode(predictions.ravel())
    n_classes, n_columns = len(classes), predictions.shape[1]
    cells = codes.reshape(-1, n_columns) + np.arange(n_columns) * n_classes
    cells, counts = np.unique(cells, return_counts=True)
    columns, labels = np.divmod(cells, n_classes)
    order = np.lexsort((-counts, columns))
    return classes[labels[order[columns.searchsorted(np.arange(n_columns))]]]


def bias_variance(
    estimator: Any,
    X_train: Any,
    y_train: ArrayLike,
    X_test: Any,
    y_test: ArrayLike,
    *,
    y_noiseless: ArrayLike | None = None,
    loss: str = "auto",
    n_rounds: int = 100,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> BiasVariance:
    """Decompose a model's loss into bias, variance and noise, by fitting bootstrap samples.

    The *main prediction* of a sample is the fits' mean, or their most frequent class. The bias is
    its loss against the truth, and the variance is the fits' loss against it (Domingos, 2000).
    Under squared error the parts add up to the loss, in expectation over the noise in y_test. Under
    0-1 loss they need not.

    Parameters
    ----------
    estimator : estimator
        A classifier or regressor. Each round fits a clone of it.
    X_train : array-like or sparse matrix of shape (n_train, n_features)
        The rows from which the bootstrap samples are drawn.
    y_train : array-like of shape (n_train,) or (n_train, n_outputs)
        Their labels or targets.
    X_test : array-like or sparse matrix of shape (n_test, n_features)
        The rows that each fit predicts.
    y_test : array-like of shape (n_test,) or (n_test, n_outputs)
        Their labels or targets.
    y_noiseless : array-like of shape (n_test,) or (n_test, n_outputs), default=None
        The test targets without their noise. If it is None, the bias includes the noise.
    loss : {"auto", "squared_error", "zero_one"}, default="auto"
        "auto" is 0-1 loss for a classifier.
    n_rounds : int, default=100
        The number of bootstrap samples, at least 2.
    random_state : int or RandomState, default=None
        Draws the samples, and seeds each fit.
    n_jobs : int, default=None
        The number of threads. None is all the cores for fastml's estimators, and one for others.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    loss : float
        The fits' mean loss against `y_test`. The four values come as a named tuple.
    bias : float
        The main prediction's loss against the truth. Under squared error, it is the squared bias.
    variance : float
        The fits' mean loss against the main prediction.
    noise : float or None
        The loss of `y_noiseless` against `y_test`, if it was given.

    Examples
    --------
    >>> from fastml.linear_model import LinearRegression
    >>> from fastml.model_selection import bias_variance
    >>> X = [[x] for x in range(20)]
    >>> parts = bias_variance(LinearRegression(), X, range(20), [[30]], [32], y_noiseless=[30])
    >>> [round(part, 6) for part in parts]
    [4.0, 0.0, 0.0, 4.0]
    """
    params.check_params("bias_variance", _RULES, locals())
    X_train, y_train = compute_together(X_train=X_train, y_train=y_train)
    X_test, y_test, y_noiseless = compute_together(X=X_test, y=y_test, y_noiseless=y_noiseless)
    X, y = indexable(X_train, np.asarray(y_train))
    seed = params.draw_seed(random_state)
    check_consistent_length(X_test, y_test, y_noiseless)
    observed = np.asarray(y_test)
    truth = np.asarray(y_test if y_noiseless is None else y_noiseless)
    require_memory(32 * n_rounds * observed.size, f"Keeping {n_rounds:,} rounds of predictions")
    is_squared = loss == "squared_error" or (loss == "auto" and not is_classifier(estimator))

    def check_targets(targets: Any) -> np.ndarray:
        if not is_squared:
            return np.asarray(targets)
        return check_values(targets, len(observed), "bias_variance").reshape(len(observed), -1)

    def fit_and_predict(round_index: int) -> np.ndarray:
        rng = stream(seed, round_index)
        rows = rng.integers(len(y), size=len(y))
        model = seeded_clone(estimator, int(rng.integers(MAX_SEED)))
        return check_targets(model.fit(_safe_indexing(X, rows), y[rows]).predict(X_test))

    observed = check_targets(observed)
    truth = check_targets(truth)
    n_threads = threads_for(estimator, n_jobs)
    predictions = np.array(
        fit_each("bias_variance", fit_and_predict, range(n_rounds), n_threads, verbose)
    )
    if is_squared:
        main = predictions.mean(axis=0)
    else:
        main = _column_modes(predictions.reshape(n_rounds, -1)).reshape(predictions.shape[1:])
    loss_function = _squared_error if is_squared else zero_one_loss

    def mean_loss(targets: np.ndarray) -> float:
        return float(np.mean([loss_function(targets, predicted) for predicted in predictions]))

    return BiasVariance(
        loss=mean_loss(observed),
        bias=loss_function(truth, main),
        variance=mean_loss(main),
        noise=None if y_noiseless is None else loss_function(truth, observed),
    )
