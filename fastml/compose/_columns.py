"""The transformer of a table's columns, and its shorthand."""

from typing import Any

from sklearn.compose import make_column_transformer as with_names

from fastml.compose._branches import BaseColumnTransformer


class ColumnTransformer(BaseColumnTransformer):
    """Apply a transformer to each group of columns, and put their outputs side by side.

    It extends scikit-learn's class. fastml's imputer, scalers and encoders, alone or in a
    `Pipeline`, read the columns from the frame's own buffers, pass text on as codes, and write into
    one output. Any other transformer gets its columns as it does from scikit-learn.

    Parameters
    ----------
    transformers : list of (name, transformer, columns)
        A transformer may also be "drop" or "passthrough". The columns are names, positions, a
        slice, a mask, or a function of X such as `make_column_selector`. One name or position, not
        in a list, passes a vector.
    remainder : "drop", "passthrough" or a transformer, default="drop"
        What becomes of the other columns.
    sparse_threshold : float, default=0.3
        The output is sparse if any transformer's is, and less than this fraction of it is stored.
    n_jobs : int, default=None
        The threads that read the columns and write the output, where None takes all cores. For
        other libraries' transformers it is joblib's number of processes, where None is 1.
    transformer_weights : dict, default=None
        A factor for the output of each transformer that it names.
    verbose : bool, default=False
        Print how long each transformer takes to fit. They are then fitted one by one.
    verbose_feature_names_out : bool, str or callable, default=True
        Whether an output's name starts with its transformer's. A format string or a function of
        `transformer_name` and `feature_name` gives any other name.

    Attributes
    ----------
    transformers_ : list of (name, transformer, columns)
        The fitted transformers, and last the remainder's if any columns remain.
    named_transformers_ : Bunch
        The fitted transformers by name.
    sparse_output_ : bool
        Whether the output is sparse.
    output_indices_ : dict of slices
        The columns of the output that each transformer writes.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The features' names, if X had names that are all strings.

    Examples
    --------
    >>> from fastml.compose import ColumnTransformer
    >>> from fastml.preprocessing import OneHotEncoder, StandardScaler
    >>> model = ColumnTransformer([("age", StandardScaler(), [0]), ("job", OneHotEncoder(), [1])])
    >>> model.fit_transform([[30, "cook"], [50, "pilot"]]).tolist()
    [[-1.0, 1.0, 0.0], [1.0, 0.0, 1.0]]
    """


def make_column_transformer(
    *transformers: tuple[Any, Any],
    remainder: Any = "drop",
    sparse_threshold: float = 0.3,
    n_jobs: int | None = None,
    verbose: bool = False,
    verbose_feature_names_out: Any = True,
) -> ColumnTransformer:
    """Return a `ColumnTransformer` whose transformers are named for their classes.

    Parameters
    ----------
    *transformers : tuples of (transformer, columns)
        Each transformer, or "drop" or "passthrough", and the columns that it takes: names,
        positions, a slice, a mask, or a function of X.
    remainder : "drop", "passthrough" or a transformer, default="drop"
        What becomes of the other columns.
    sparse_threshold : float, default=0.3
        The output is sparse if any transformer's is, and less than this fraction of it is stored.
    n_jobs : int, default=None
        The threads that read the columns and write the output, where None takes all cores. For
        other libraries' transformers it is joblib's number of processes, where None is 1.
    verbose : bool, default=False
        Print how long each transformer takes to fit. They are then fitted one by one.
    verbose_feature_names_out : bool, str or callable, default=True
        Whether an output's name starts with its transformer's. A format string or a function of
        `transformer_name` and `feature_name` gives any other name.

    Returns
    -------
    ColumnTransformer
        The unfitted transformer.

    Examples
    --------
    >>> from fastml.compose import make_column_transformer
    >>> from fastml.preprocessing import MinMaxScaler
    >>> make_column_transformer((MinMaxScaler(), ["age"])).transformers
    [('minmaxscaler', MinMaxScaler(), ['age'])]
    """
    return ColumnTransformer(
        with_names(*transformers).transformers,
        remainder=remainder,
        sparse_threshold=sparse_threshold,
        n_jobs=n_jobs,
        verbose=verbose,
        verbose_feature_names_out=verbose_feature_names_out,
    )
