"""Rules for parameters. An estimator lists one for each in `_rules`; `|` joins alternatives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or is out of range."""


@dataclass(frozen=True)
class Rule:
    """A test of a value, and a description of what passes it."""

    description: str
    accepts: Callable[[Any], Any]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda v: self.accepts(v) or other.accepts(v),
        )


def integer(low: int) -> Rule:
    """Return the rule for whole numbers from `low` up."""
    return Rule(
        f"an int in the range [{low}, inf)",
        lambda v: isinstance(v, Integral) and not isinstance(v, bool) and low <= int(v),
    )


def real(low: float = -inf, high: float = inf, ends: str = "[)") -> Rule:
    """Return the rule for numbers in a range. A square bracket in `ends` includes that end."""

    def accepts(value: Any) -> bool:
        return isinstance(value, Real) and (
            low < float(value) < high
            or (ends[0] == "[" and value == low)
            or (ends[1] == "]" and value == high)
        )

    return Rule(f"a float in the range {ends[0]}{low}, {high}{ends[1]}", accepts)


def fraction(ends: str, high: float = 1) -> Rule:
    """Return the rule for a fraction, where a whole number would mean a count."""
    rule = real(0, high, ends)
    return Rule(
        rule.description, lambda value: not isinstance(value, Integral) and rule.accepts(value)
    )


def one_of(*names: str) -> Rule:
    """Return the rule for these strings."""
    description = ", ".join(map(repr, names))
    return Rule(f"a str among {{{description}}}", lambda v: isinstance(v, str) and v in names)


def instance(kind: Any, description: str) -> Rule:
    """Return the rule for instances of a class, or of a union of classes."""
    return Rule(description, lambda value: isinstance(value, kind))


NONE = Rule("None", lambda value: value is None)
BOOLEAN = instance(bool | np.bool_, "a bool")
CALLABLE = Rule("a callable", callable)
DICT = instance(dict, "a dict")
ARRAY = Rule(
    "an array-like",
    lambda v: not np.isscalar(v) and any(hasattr(v, name) for name in ("__len__", "__array__")),
)
CATEGORY_COLUMNS = one_of("from_dtype", "all") | ARRAY | NONE
N_JOBS = Rule("an int other than 0", lambda v: isinstance(v, Integral) and v != 0) | NONE
VERBOSE = integer(0) | BOOLEAN
RANDOM_STATE = (
    Rule(
        "an int in the range [0, 2**32)", lambda v: isinstance(v, Integral) and 0 <= int(v) < 2**32
    )
    | instance(np.random.RandomState, "a numpy.random.RandomState")
    | NONE
)


def check_params(owner: str, rules: Mapping[str, Rule], values: Mapping[str, Any]) -> None:
    """Raise `InvalidParameterError` for the first value that breaks its rule."""
    for name, rule in rules.items():
        if isinstance(value := values.get(name), int) and not -(2**63) <= value < 2**63:
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {rule.description}. "
                "Got an int that does not fit in 64 bits instead."
            )
        if name in values and not rule.accepts(value):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {rule.description}. "
                f"Got {value!r} instead."
            )


def draw_seed(random_state: Any) -> int:
    """Return the seed of a fit's random streams."""
    return int(check_random_state(random_state).randint(2**63 - 1, dtype=np.int64))
