"""Exact SHAP values of trees, forests, boosters and linear models."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastml._base import params
from fastml._base.dask_input import in_memory
from fastml._base.tables import cells_by_column, open_table
from fastml.inspection._explanation import Explanation
from fastml.inspection._shap_models import AdditiveModel, additive_model
from fastml.inspection._shap_wrappers import unwrap
from fastml_kernels.runtime.arrays import Floats, Matrix, dense
from fastml_kernels.runtime.threads import spans
from fastml_kernels.shap.driver import ShapValues, empty_values, tree_shap

_RULES = {"n_jobs": params.N_JOBS, "verbose": params.VERBOSE}
# The values of X that a linear model takes at a time, so that sparse rows are never all made dense.
BLOCK_VALUES = 2**16


def _linear_shap(coef: Floats, X: Matrix, background: Matrix, interactions: bool) -> ShapValues:
    """Return φⱼ = coefⱼ·(xⱼ − the background's mean of feature j). No features interact."""
    n_rows, n_features = X.shape
    block_size = BLOCK_VALUES / n_features
    # Measured from one of the rows, a column that is far from zero keeps its digits.
    origin = dense(background[:1])[0].astype(float)
    mean = np.zeros(n_features)
    for rows in spans(background.shape[0], block_size):
        mean += (dense(background[rows]) - origin).sum(axis=0) / background.shape[0]
    values = empty_values(n_rows, n_features, len(coef), interactions)
    main_effects = np.einsum("ijjk->ijk", values) if interactions else values  # a view
    for rows in spans(n_rows, block_size):
        np.multiply((dense(X[rows]) - origin - mean)[:, :, None], coef.T, main_effects[rows])
    return ShapValues(values, (coef * (origin + mean)).sum(axis=1))


def _values_of(
    additive: AdditiveModel,
    X: Matrix,
    background: Matrix | None,
    interactions: bool,
    **options: Any,
) -> ShapValues:
    if additive.coef is not None:
        return _linear_shap(additive.coef, X, background, interactions)
    assert additive.trees is not None
    if (
        additive.spreads_missing
        and background is not None
        and (np.isnan(X).any() or np.isnan(background).any())
    ):
        raise ValueError(
            "ID3 and C4.5 trees send a missing value or an unseen category down every branch, "
            "which is explained only without a background. Leave out the background, or the rows "
            "of X and of the background that have such values."
        )
    return tree_shap(
        additive.trees,
        X,
        background,
        interactions=interactions,
        scale=additive.scale,
        spreads_missing=additive.spreads_missing,
        is_complementary=additive.is_complementary,
        **options,
    )


def _as_given(X: Any) -> Any:
    """Return the user's rows as an array, of objects if they are not all numbers, or as CSR."""
    if (columns := cells_by_column(X)) is not None:
        return np.array(columns, object).T
    table = open_table(X, "X")
    if table.whole is not table.frame:
        return table.whole
    cells = np.empty(table.whole.shape, object)
    for j in range(cells.shape[1]):
        cells[:, j] = table.values(j)
    return cells


def _explain(
    model: Any, X: Any, background: Any, interactions: bool, n_jobs: int | None, verbose: int
) -> Explanation:
    function = "shap_interaction_values" if interactions else "shap_values"
    params.check_params(function, _RULES, {"n_jobs": n_jobs, "verbose": verbose})
    transformers, estimator = unwrap(model)
    additive = additive_model(estimator)

    def matrix_of(rows: Any) -> Matrix:
        for transformer in transformers:
            rows = transformer.transform(rows)
        return additive.matrix(rows)

    X = in_memory(X)
    matrix = matrix_of(X)
    if background is not None:
        try:
            background = matrix_of(in_memory(background))
        except (ValueError, TypeError) as error:
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(
                f"background must have at least one row, and the columns that X has. {error}"
            ) from None
    elif additive.coef is not None:
        if matrix.shape[0] == 1:
            raise ValueError(
                f"{type(estimator).__name__} keeps nothing of its training rows, so one row has "
                "no others to be compared with. Pass background=X_train, or a sample of it."
            )
        background = matrix
    if n_jobs is None:
        n_jobs = getattr(estimator, "n_jobs", None)
    values, base_values = _values_of(
        additive, matrix, background, interactions, n_jobs=n_jobs, verbose=verbose
    )
    base_values = np.tile(base_values + additive.intercepts, (len(values), 1))
    if additive.output_names is None:
        values, base_values = values[..., 0], base_values[:, 0]

    names = getattr([*transformers, estimator][0], "feature_names_in_", None)
    is_unchanged = not transformers and not estimator._schema.categories
    return Explanation(
        values=values,
        base_values=base_values,
        data=matrix if is_unchanged else _as_given(X),
        feature_names=[f"x{j}" for j in range(matrix.shape[1])] if names is None else list(names),
        output=additive.output,
        output_names=additive.output_names,
    )


def shap_values(
    model: Any,
    X: ArrayLike,
    *,
    background: ArrayLike | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Explanation:
    """Return each feature's exact contribution to a model's output, for each row.

    A feature's SHAP value is the change in the expected output when it becomes known, averaged over
    all the orders in which the features may become known. A row's values add up to its output less
    the base value. The output is the one in which the model is a sum, and the result names it:

    - trees, forests and bagging: ``predict``, or ``predict_proba`` of each class;
    - isolation forests: the mean path length, which is short for an outlier;
    - boosters and linear models: ``decision_function``, or ``predict`` before any inverse link,
      and without any offset or ``init_score``.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, bagging of trees, booster or linear model of fastml's, or its
        namesake in scikit-learn. It may be the best estimator of a search, or the last step of a
        pipeline whose other steps scale, encode or impute each column in its place.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to explain, as ``predict`` takes them.
    background : array-like or sparse matrix of shape (n_background, n_features), default=None
        Rows that supply the unknown features, which gives *interventional* values. All of them are
        used. Without it, an unknown feature follows both branches of a split by their training
        weights, which gives *path-dependent* values. A linear model has no such weights: its
        default background is X itself, which must then have more than one row.
    n_jobs : int, default=None
        The number of threads. None takes the model's own setting.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    Explanation
        Its `values` are (n_samples, n_features), with a last axis if there are several outputs.
        A tree or a forest has one for each class, and a booster or a linear model of two classes
        has one output, for the second.

    Examples
    --------
    >>> from fastml.inspection import shap_values
    >>> from fastml.tree import DecisionTreeRegressor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeRegressor().fit(X, [0, 0, 0, 8])
    >>> explanation = shap_values(model, [[1, 1], [1, 0]])
    >>> explanation.values.round(6).tolist(), explanation.base_values.tolist(), explanation.output
    ([[3.0, 3.0], [1.0, -3.0]], [2.0, 2.0], 'target')
    >>> shap_values(model, [[1, 1]], background=[[0, 1]]).values.tolist()
    [[8.0, 0.0]]
    """
    return _explain(model, X, background, False, n_jobs, verbose)


def shap_interaction_values(
    model: Any,
    X: ArrayLike,
    *,
    background: ArrayLike | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Explanation:
    """Return each row's SHAP values divided among the pairs of features, exactly.

    A row's matrix is symmetric. Items (j, k) and (k, j) each hold half of what features j and k
    contribute only together, and item (j, j) holds the rest of j's SHAP value. So the sums along
    either axis of features are the result of `shap_values`.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, bagging of trees, booster or linear model of fastml's, or its
        namesake in scikit-learn. It may be the best estimator of a search, or the last step of a
        pipeline whose other steps scale, encode or impute each column in its place.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows to explain, as ``predict`` takes them.
    background : array-like or sparse matrix of shape (n_background, n_features), default=None
        Rows that supply the unknown features. Without it, a tree's values are path-dependent, and
        a linear model takes X itself.
    n_jobs : int, default=None
        The number of threads. None takes the model's own setting.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    Explanation
        Its `values` are (n_samples, n_features, n_features), with a last axis if there are several
        outputs.

    Examples
    --------
    >>> from fastml.inspection import shap_interaction_values
    >>> from fastml.tree import DecisionTreeRegressor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> model = DecisionTreeRegressor().fit(X, [0, 0, 0, 8])
    >>> shap_interaction_values(model, [[1, 1]])[0].values.round(6).tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """
    return _explain(model, X, background, True, n_jobs, verbose)
