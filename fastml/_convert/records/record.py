"""What a family's file declares for each class, and the way from a model to its state and back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastml._convert.conversion import COLUMNS, Fields


def _nothing(*_: Any) -> None:
    pass


class Record(NamedTuple):
    """What one class's fitted model means, besides its parameters and its columns.

    Attributes
    ----------
    fitted
        The documented attributes that every fitted model needs.
    optional
        Those that it may lack.
    per_column
        Those among both that have an item for each column, unless they are None.
    private
        Values that have no documented attribute: from the name in a file to the private attribute.
        One that the model lacks is left out.
    computed
        Values that are kept in another form than an attribute has: from the name in a file to a
        function of the model.
    restore
        From the model, which has the attributes above, and the state: it sets all the others.
    scratch
        Attributes that are not kept, since whatever reads them makes them first. None is any
        private one that `restore` does not set.
    predicts_with
        The parameters that a fitted model's answers depend on. None is all of them.
    is_fitted
        Whether a model has a state. Without it, one has if any of `fitted` is there.
    home
        The private module of an experimental class.
    """

    fitted: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    per_column: tuple[str, ...] = ()
    private: Mapping[str, str] = {}
    computed: Mapping[str, Callable[[Any], Any]] = {}
    restore: Callable[[Any, Fields], None] = _nothing
    scratch: tuple[str, ...] | None = ()
    predicts_with: tuple[str, ...] | None = None
    is_fitted: Callable[[Any], bool] | None = None
    home: str | None = None

    def attributes(self) -> dict[str, str]:
        """Return the attribute that each name of a state stands for, but for the computed ones."""
        return {name: name for name in (*COLUMNS, *self.fitted, *self.optional)} | {**self.private}

    def has_state(self, model: Any) -> bool:
        """Return whether there is anything to keep besides the parameters."""
        if self.is_fitted:
            return self.is_fitted(model)
        return not self.fitted or any(name in vars(model) for name in self.fitted)

    def state_of(self, model: Any) -> Fields:
        """Return the model's meaning, by the names that a file has."""
        if not self.has_state(model):
            return {}
        own = vars(model)
        state = {name: own[held] for name, held in self.attributes().items() if held in own}
        return state | {name: compute(model) for name, compute in self.computed.items()}

    def give_state(self, model: Any, state: Fields) -> None:
        """Make a new model the fitted one that `state_of` described, if the description holds."""
        attributes, owner = self.attributes(), type(model).__name__
        if unknown := sorted(state.keys() - attributes.keys() - self.computed.keys()):
            raise ValueError(f"{owner} has no fitted attribute {unknown[0]!r}")
        if missing := [name for name in (*self.fitted, *self.computed) if name not in state]:
            raise ValueError(f"{owner} lacks the fitted attribute {missing[0]!r}")
        if "n_features_in_" in state:
            for name in ("feature_names_in_", *self.per_column):
                if state.get(name) is not None:
                    require(len(state[name]) == state["n_features_in_"], model, name)
        vars(model).update(
            {held: state[name] for name, held in attributes.items() if name in state}
        )
        self.restore(model, state)


def require(holds: bool | np.bool, model: Any, name: str) -> None:
    """Refuse a state whose parts do not agree."""
    if not holds:
        raise ValueError(f"the {name} of {type(model).__name__} does not agree with the rest of it")


def fill_from(model: Any, twin: Any) -> None:
    """Give a model the attributes that it lacks, from another that scikit-learn has just made."""
    for name, value in vars(twin).items():
        vars(model).setdefault(name, value)
