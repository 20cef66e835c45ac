"""Making an object from its parts. `load` does it, and `save` tries it on what has a record."""

from typing import Any, NamedTuple

from fastml._saving.classes import may_hold, record_of


class Parts(NamedTuple):
    """What a file has of an object, by name.

    `chosen` are those of scikit-learn's parameters that did not have their defaults.
    """

    params: dict[str, Any]
    state: dict[str, Any]
    attributes: dict[str, Any]
    chosen: list[str]


def build(cls: type, parts: Parts) -> Any:
    """Return the object, or raise an error if the parts are not those of one."""
    record, arguments = record_of(cls), parts.params
    if record:
        from fastml._convert.records.parameters import for_this_release

        arguments = for_this_release(cls, record, parts.params, parts.chosen)
    model = cls(**arguments)
    for name, value in parts.attributes.items():
        if not may_hold(model, name) or name in parts.params:
            raise ValueError(f"{cls.__name__} has no attribute {name!r}")
        setattr(model, name, value)
    if parts.state and record:
        record.give_state(model, parts.state)
    elif parts.state:
        model._import_state(parts.state)
    return model
