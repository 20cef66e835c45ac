"""Parameters that one release of scikit-learn wrote, for the constructor of another.

| The installed class | The parameter had its default | The user had set it |
|---|---|---|
| Has a new one | It gets its default. | |
| Has another default | It keeps the old value. | It keeps its value. |
| Refuses the value | It gets the new default. | It keeps its value, for `fit` to refuse. |
| Has dropped or renamed it | It is left out. | An error, or a warning if only fitting read it |
"""

from collections.abc import Collection

from fastml._convert.conversion import Fields
from fastml._convert.parameters import HINTS, accepts, defaults_of, is_default
from fastml._convert.records.record import Record
from fastml._warnings import warn


def chosen_names(cls: type, params: Fields) -> list[str]:
    """Return the names of the parameters that do not have their defaults."""
    defaults = defaults_of(cls)
    return [name for name, value in params.items() if not is_default(value, defaults[name])]


def _report_dropped(cls: type, record: Record, name: str, value: object) -> None:
    cause = f"scikit-learn's {cls.__name__} does not take {name}={value!r}"
    if record.predicts_with is None or name in record.predicts_with:
        raise ValueError(cause)
    warn(f"{cause}, so it is left out. The model predicts as it did, but a refit may differ.")


def for_this_release(cls: type, record: Record, params: Fields, chosen: Collection[str]) -> Fields:
    """Return the arguments for the installed class. `chosen` is from `chosen_names`."""
    defaults, arguments = defaults_of(cls), {}
    for name, value in params.items():
        if name not in defaults:
            if name in chosen and name not in HINTS:
                _report_dropped(cls, record, name, value)
        elif name in chosen or is_default(value, defaults[name]) or accepts(cls, name, value):
            arguments[name] = value
    return arguments
