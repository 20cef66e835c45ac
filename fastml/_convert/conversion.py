"""What a family's file declares for each class, and how it refuses.

Throughout this package, `ours` is a fastml estimator and `theirs` is its namesake.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, TypeAlias

from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastml._base.params import draw_seed
from fastml._base.schema import Schema

Fields: TypeAlias = dict[str, Any]
# The attributes in which every fitted model describes X.
COLUMNS = ("n_features_in_", "feature_names_in_")
# What `their_params` and `our_params` may give in place of a value.
DROP: Any = object()
UNSUPPORTED: Any = object()


class ConversionError(ValueError, TypeError):
    """The other library cannot represent a model, or a part of one."""


def refuse(model: Any, cause: str, advice: str) -> NoReturn:
    """Raise `ConversionError`. The cause is a clause, and the advice says what would work."""
    name = model if isinstance(model, str) else type(model).__name__
    raise ConversionError(f"{name} cannot be converted: {cause}. {advice}")


def is_fitted(model: Any) -> bool:
    """Return whether a model of either library is fitted."""
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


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
        Fitted attributes of one name and meaning. One that the source lacks is left out. On the
        way to us, NumPy's scalars become Python's, and float32 arrays become float64.
    their_state
        From `ours` and the new `theirs`, which has its parameters: the other attributes of theirs.
    our_state
        From `theirs` and the new `ours`: the other fields of our `_state`. With "schema", as
        `Schema.to_json` gives it, they replace the plain numeric columns.
    their_params, our_params
        From the source, fitted or not: the parameters whose value changes. A value of `DROP`
        leaves one out, which then has its default if the other class has it at all. `UNSUPPORTED`
        refuses one whose value the other class takes only in other combinations.
    training_only
        Parameters that a fitted model's predictions do not read. Like any other, one is refused
        if it is set and the other class lacks it or its value, but `to_predictor` leaves it out.
    takes_categories
        Whether `their_state` deals with category columns. If not, a model with any is refused.
    keeps_float32
        Whether ours keeps the `same` arrays in float32 when it is fitted on such rows.
    is_fitted
        Whether a source of either library has a fitted state.
    assigned
        From an unfitted source of either library: the attributes that a user has set by hand.
    their_name
        The class that can stand for ours, if they have no namesake. It is not converted back.
    """

    same: tuple[str, ...] = ()
    their_state: Callable[[Any, Any], Fields] = _nothing
    our_state: Callable[[Any, Any], Fields] = _nothing
    their_params: Callable[[Any], Fields] = _nothing
    our_params: Callable[[Any], Fields] = _nothing
    training_only: tuple[str, ...] = ()
    takes_categories: bool = False
    keeps_float32: bool = False
    is_fitted: Callable[[Any], bool] = is_fitted
    assigned: Callable[[Any], Fields] = _nothing
    their_name: str | None = None


def attributes(model: Any, *names: str) -> Fields:
    """Return those of the named attributes that the model has."""
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def plain_schema(theirs: Any) -> Schema:
    """Return the schema of a model of theirs whose columns are all numbers."""
    names = tuple(getattr(theirs, "feature_names_in_", ()))
    return Schema(int(theirs.n_features_in_), names or None, {})


def without_auto(*names: str) -> Callable[[Any], Fields]:
    """Return a `their_params` that gives their default where ours is "auto", which they lack."""

    def changes(ours: Any) -> Fields:
        values = attributes(ours, *names).items()
        return {name: DROP for name, value in values if isinstance(value, str) and value == "auto"}

    return changes


def seed_of(theirs: Any) -> int:
    """Return the seed with which ours goes on, and leave their random state as it is."""
    return draw_seed(copy.deepcopy(check_random_state(theirs.random_state)))
