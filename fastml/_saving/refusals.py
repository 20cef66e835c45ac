"""What `save` says of a part that a file cannot hold: where it is, what it is, and a way out."""

from typing import Any, NoReturn

from fastml._saving.classes import name_of

# Parameters that no prediction reads, and a value that can be saved.
_REPLACEMENTS = {
    "cv": "cv=5",
    "memory": "memory=None",
    "refit": "refit=True",
    "score_func": "score_func=f_classif",
    "scoring": 'scoring="accuracy"',
}


def _description(value: Any) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if callable(value) and hasattr(value, "__name__"):
        return f"the function {value.__name__}"
    return f"a {type(value).__module__}.{type(value).__qualname__}"


def _way_out(value: Any, place: str) -> str:
    field = place.rpartition(".")[2].partition("[")[0]
    if field in _REPLACEMENTS:
        return f"No prediction reads it, so replace it in that part, as with {_REPLACEMENTS[field]}"
    if field in ("param_grid", "param_distributions"):
        return "Save the search's best_estimator_"
    if field in ("analyzer", "preprocessor", "tokenizer"):
        return "Use token_pattern, or prepare the documents yourself, and fit it again"
    if field == "transformers" and callable(value):
        return "Give the columns as a list, or by make_column_selector, and fit it again"
    if field in ("dtype", "dtype_include", "dtype_exclude"):
        return 'Give the dtype by its name, such as "category"'
    if base := next(filter(name_of, type(value).__mro__), None):
        return f"Its own code would be lost: use {base.__name__} itself"
    if hasattr(value, "fit"):
        return "Use a class that docs/saving.md lists, or save the other steps without it"
    if callable(value):
        return (
            "Use a NumPy ufunc or one of scikit-learn's metrics, or apply the function yourself "
            "and save the other steps"
        )
    return "Use a number, text, or an array of them"


def refuse(value: Any, place: str) -> NoReturn:
    """Raise the `TypeError` for a value of no listed class or kind."""
    raise TypeError(
        f"{place} is {_description(value)}, which cannot be saved: a model file holds no code, and "
        f"only names what fastml lists. {_way_out(value, place)}. Or keep the whole with pickle, "
        "for this release only."
    )
