"""What a family's file declares for each class, and how it refuses.

Throughout this package, `ours` is a fastml estimator and `theirs` is its namesake.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

Fields: TypeAlias = dict[str, Any]


class ConversionError(ValueError, TypeError):
    """The other library cannot represent a model, or a part of one."""


def refuse(model: Any, cause: str, advice: str) -> NoReturn:
    """Raise `ConversionError`. The cause is a clause, and the advice says what would work."""
    name = model if isinstance(model, str) else type(model).__name__
    raise ConversionError(f"{name} cannot be converted: {cause}. {advice}")


def _nothing(*_: Any) -> Fields:
    return {}


class Conversion(NamedTuple):
    """How one class and its namesake differ. What they share needs no mention.

    Parameters of one name are copied, and so are `n_features_in_`, `feature_names_in_` and
    `classes_`. Every value that a function below returns is copied too, with the estimators inside
    it converted, so it may be the source's own array or member.

    Attributes
    ----------
    same
        Fitted attributes of one name and meaning. One that the source lacks is left out.
    their_state
        From `ours` and the new `theirs`, which has its parameters: the other attributes of theirs.
    our_state
        From `theirs` and the new `ours`: the other fields of our `_state`. With "schema", as
        `Schema.to_json` gives it, they replace the plain numeric columns.
    their_params, our_params
        From the source, fitted or not: the parameters whose value changes. A value of `DROP`
        leaves one out, which then has its default if the other class has it at all.
    training_only
        Parameters that a fitted model's predictions do not read. Like any other, one is refused
        if it is set and the other class lacks it or its value, but `to_predictor` leaves it out.
    takes_categories
        Whether `their_state` deals with category columns. If not, a model with any is refused.
    """

    same: tuple[str, ...] = ()
    their_state: Callable[[Any, Any], Fields] = _nothing
    our_state: Callable[[Any, Any], Fields] = _nothing
    their_params: Callable[[Any], Fields] = _nothing
    our_params: Callable[[Any], Fields] = _nothing
    training_only: tuple[str, ...] = ()
    takes_categories: bool = False


DROP: Any = object()


def attributes(model: Any, *names: str) -> Fields:
    """Return those of the named attributes that the model has."""
    return {name: getattr(model, name) for name in names if hasattr(model, name)}
