"""Converting models to and from their namesakes. `docs/exporting.md` says what is refused."""

from typing import Any

from fastml._convert.conversion import ConversionError, refuse
from fastml._convert.converter import FromSklearn, ProbabilityExporter, ToSklearn, TreeRows
from fastml._convert.umap import refuse_umap

__all__ = ["ConversionError", "TreeRows", "from_sklearn", "to_predictor", "to_sklearn"]


def _check_model(model: Any, function: str) -> None:
    if isinstance(model, type):
        raise TypeError(f"{function} takes an estimator, not a class. Pass {model.__name__}().")
    if not hasattr(model, "get_params"):
        raise TypeError(f"{function} takes an estimator, not a {type(model).__name__}.")


def to_sklearn(model: Any, *, round_to_float32: bool = False) -> Any:
    """Return a copy of a model that is made of scikit-learn's classes, and predicts the same.

    The copy has the model's parameters and fitted attributes. It can be refitted, and its pickle
    opens where fastml is not installed. Hidden Markov models become hmmlearn's, and the classes of
    `fastml.imbalance` become imbalanced-learn's.

    The copy runs scikit-learn's code, which breaks ties between neighbours in its own way, and
    rounds X to float32 in most trees. A tree is refused if that takes any training row to another
    leaf. A new float64 value that agrees with a threshold to seven digits may go the other way.

    Parameters
    ----------
    model : estimator
        Fitted or not. In a pipeline, a search or any other meta-estimator, each of fastml's
        estimators is converted, and the rest is copied.
    round_to_float32 : bool, default=False
        Convert the model that rounds the rows of its trees to float32. Among many thousands of
        float64 values two share a float32 by chance, and a forest that splits them has no exact
        copy. A column that float32 cannot hold, such as a time stamp, is refused all the same.

    Returns
    -------
    estimator
        The converted copy.

    Raises
    ------
    ValueError
        If scikit-learn cannot represent a class, a setting or a fitted state. The message names it.

    Examples
    --------
    >>> import fastml
    >>> model = fastml.naive_bayes.GaussianNB().fit([[0], [1], [8], [9]], list("aabb"))
    >>> converted = fastml.to_sklearn(model)
    >>> type(converted), converted.predict([[7]]).tolist()
    (<class 'sklearn.naive_bayes.GaussianNB'>, ['b'])
    """
    _check_model(model, "to_sklearn")
    tree_rows = TreeRows.FLOAT32 if round_to_float32 else TreeRows.FLOAT64
    return ToSklearn(tree_rows=tree_rows).run(model)


def to_predictor(
    model: Any,
    export_probabilities: ProbabilityExporter | None = None,
    tree_rows: TreeRows = TreeRows.FLOAT64,
) -> Any:
    """Like `to_sklearn`, for a fitted model that will not be refitted.

    A setting that only training reads is left out if scikit-learn lacks it, and not refused.
    An SVC with probabilities is refused, unless `export_probabilities` takes charge of them. It is
    called with each such SVC and its copy, which has no sigmoids.
    """
    _check_model(model, "to_sklearn")
    converter = ToSklearn(
        is_for_prediction=True, export_probabilities=export_probabilities, tree_rows=tree_rows
    )
    return converter.run(model)


def from_sklearn(model: Any) -> Any:
    """Return a copy of a scikit-learn model that is made of fastml's classes and predicts the same.

    It also takes the models of hmmlearn and imbalanced-learn that fastml has.

    Parameters
    ----------
    model : estimator
        Fitted or not. In a pipeline, a search or any other meta-estimator, each estimator that
        fastml has is converted, and the rest is copied.

    Returns
    -------
    estimator
        The converted copy.

    Raises
    ------
    ValueError
        If fastml has no class for any part of the model, or cannot represent a setting or a fitted
        state. The message names it.

    Examples
    --------
    >>> import fastml
    >>> from sklearn.naive_bayes import GaussianNB
    >>> model = GaussianNB().fit([[0], [1], [8], [9]], list("aabb"))
    >>> converted = fastml.from_sklearn(model)
    >>> type(converted) is fastml.naive_bayes.GaussianNB, converted.predict([[7]]).tolist()
    (True, ['b'])
    """
    _check_model(model, "from_sklearn")
    converter = FromSklearn()
    converted = converter.run(model)
    if not converter.has_any_of_ours:
        refuse_umap(type(model))
        refuse(
            model,
            "fastml has no class for it, or for any estimator inside it",
            "Use it as it is. docs/methods.md lists fastml's classes.",
        )
    return converted
