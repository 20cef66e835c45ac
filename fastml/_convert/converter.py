"""Converting every estimator inside a value, in one direction."""

import copy
import importlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from typing import Any, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from fastml._base.estimator import Estimator
from fastml._convert import parameters
from fastml._convert.conversion import (
    COLUMNS,
    UNSUPPORTED,
    Conversion,
    ConversionError,
    Fields,
    attributes,
    plain_schema,
    refuse,
)
from fastml._convert.copying import UNCHANGED, copy_replacing
from fastml._convert.families import Namesake, our_class, their_class
from fastml._convert.pipelines import densify_where_needed, widen_centres_after_pca
from fastml._convert.searches import check_candidates
from fastml._convert.umap import refuse_umap

T = TypeVar("T")
# From `ours` and `theirs`, which cannot compute our probabilities: sees to them in another way.
ProbabilityExporter: TypeAlias = Callable[[Any, Any], None]
# What `set_output` and `set_fit_request` leave on a model.
SETTINGS = ("_sklearn_output_config", "_metadata_request")


class TreeRows(Enum):
    """What the converted trees will be given, and so whether their rounding of X matters."""

    FLOAT64 = "rows that they round"
    FLOAT32 = "rows that are rounded already"
    UNROUNDED = "none: another library reads their thresholds, and compares in float64"


_current: ContextVar["Converter"] = ContextVar("converter")


def convert(value: Any) -> Any:
    """Return a converted copy of a part, for a `Conversion` that must work on it further."""
    return _current.get().copy(value)


def probability_exporter() -> ProbabilityExporter | None:
    """Return the one that `to_predictor` was given, if any."""
    return _current.get().export_probabilities


def tree_rows() -> TreeRows:
    """Return what the trees of the conversion under way will be given."""
    return _current.get().tree_rows


def fresh(value: T) -> T:
    """Return an object that a `Conversion` has built from copies, and spare it another copy."""
    _current.get().remember(value, value)
    return value


def _is_our_code(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] in ("fastml", "fastml_kernels")


def _our_base(cls: type) -> type | None:
    """Return the class if it is ours, or else the nearest of ours that it extends."""
    return next(filter(_is_our_code, cls.__mro__), None)


class Converter:
    """One call of `to_sklearn` or `from_sklearn`. A part that is held twice is converted once."""

    def __init__(
        self,
        is_for_prediction: bool = False,
        export_probabilities: ProbabilityExporter | None = None,
        tree_rows: TreeRows = TreeRows.FLOAT64,
    ) -> None:
        self.tree_rows = tree_rows
        self.is_for_prediction = is_for_prediction
        self.export_probabilities = export_probabilities
        self._done: dict[int, tuple[Any, Any]] = {}  # holding a source keeps its id its own

    def run(self, model: Any) -> Any:
        """Return the converted model."""
        token = _current.set(self)
        try:
            return self.copy(model)
        finally:
            _current.reset(token)

    def copy(self, value: Any) -> Any:
        """Return a deep copy of any value, with the estimators in it converted."""
        return copy_replacing(value, self._replace_once)

    def remember(self, source: Any, target: Any) -> None:
        """Let the target stand for the source, and for itself, from here on."""
        self._done[id(source)] = self._done[id(target)] = (source, target)

    def _replace_once(self, value: Any) -> Any:
        if id(value) in self._done:
            return self._done[id(value)][1]
        if value is UNSUPPORTED:
            return value
        if inspect.isgenerator(value):
            if self.is_for_prediction:
                return value
            refuse("A generator", "it cannot be copied", "Give cv a splitter, or a list of splits.")
        if isinstance(value, BaseEstimator) and not self.is_for_prediction:
            check_candidates(value, lambda part: type(self)().run(part))
        return self._replace(value)

    def _replace(self, value: Any) -> Any:
        """Return what stands for one object, or `UNCHANGED` to copy it part by part."""
        raise NotImplementedError

    def _unfitted(self, source: Any, namesake: Namesake, changes: Fields) -> Any:
        """Return the namesake, with the source's parameters."""
        cls, conversion = namesake
        params = self.copy(parameters.with_changes(source, changes))
        for name in parameters.unsupported(source, cls, params):
            is_training_only = name in conversion.training_only
            if not (is_training_only and self.is_for_prediction):
                is_only_for_refits = is_training_only and conversion.is_fitted(source)
                parameters.refuse_setting(source, name, cls, is_only_for_refits)
            del params[name]
        target = cls(**{name: params[name] for name in params.keys() & parameters.defaults_of(cls)})
        self.remember(source, target)
        vars(target).update(self.copy(attributes(source, *SETTINGS)))
        if not conversion.is_fitted(source):
            for name, value in self.copy(conversion.assigned(source)).items():
                setattr(target, name, value)
        return target


class ToSklearn(Converter):
    """Leaves no object, class or function of fastml in the copy."""

    def _replace(self, value: Any) -> Any:
        if inspect.isfunction(value):
            return self._function(value) if _is_our_code(value) else UNCHANGED
        if isinstance(value, Pipeline):
            widen_centres_after_pca(value, self._remembered_copy)
            densify_where_needed(value, self._remembered_copy)
        cls = value if isinstance(value, type) else type(value)
        if (base := _our_base(cls)) is None:
            return UNCHANGED
        if namesake := their_class(cls):
            return namesake.cls if value is cls else self._estimator(value, namesake)
        refuse_umap(base)
        if base is not cls and their_class(base):
            refuse(
                cls.__name__,
                f"it is a subclass of {base.__name__}, and its own code would be lost",
                f"Use {base.__name__} itself.",
            )
        refuse(
            cls.__name__,
            "scikit-learn has no such class",
            "Use a class that both libraries have, or keep the model with fastml.save or pickle.",
        )

    def _remembered_copy(self, part: Any) -> Any:
        self.remember(part, converted := self.copy(part))
        return converted

    def _function(self, function: Any) -> Any:
        """Return scikit-learn's function of the same name, such as a scorer's metric."""
        package = function.__module__.split(".")[1]
        with suppress(ImportError, AttributeError):
            return getattr(importlib.import_module(f"sklearn.{package}"), function.__name__)
        refuse(
            f"The function {function.__name__}",
            "scikit-learn has none of that name",
            "Give the model one of scikit-learn's, or your own.",
        )

    def _estimator(self, ours: Any, namesake: Namesake) -> Any:
        conversion = namesake.conversion
        has_state = conversion.is_fitted(ours)
        if has_state and isinstance(ours, Estimator):
            ours._require_fitted()  # which takes up any array that the user has assigned
            _check_categories(ours, conversion)
        theirs = self._unfitted(ours, namesake, conversion.their_params(ours))
        if has_state:
            shared = (*COLUMNS, "classes_", *conversion.same)
            # scikit-learn derives some of these in properties.
            stored = [name for name in shared if not hasattr(namesake.cls, name)]
            vars(theirs).update(self.copy(attributes(ours, *stored)))
            vars(theirs).update(self.copy(conversion.their_state(ours, theirs)))
        return theirs


def _check_categories(ours: Estimator, conversion: Conversion) -> None:
    if ours._schema.categories and not conversion.takes_categories:
        refuse(
            ours,
            f"{ours._schema.column(min(ours._schema.categories))} holds categories, "
            "and its namesake takes only numbers",
            "Encode such columns first, with OrdinalEncoder or OneHotEncoder in a Pipeline.",
        )


def _is_meta_estimator(model: BaseEstimator) -> bool:
    """Return whether the user chose the estimators inside, so that any may stand there.

    Other models, such as Isomap, read the private state of the ones that they make for themselves.
    """
    return any(hasattr(value, "fit") for value in model.get_params().values())


def _as_we_store(value: Any, keeps_float32: bool) -> Any:
    if isinstance(value, list):
        return [_as_we_store(item, keeps_float32) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if getattr(value, "dtype", None) == np.float32 and not keeps_float32:
        return value.astype(np.float64)
    return value


class FromSklearn(Converter):
    """Leaves an estimator that has no namesake as it is."""

    has_any_of_ours = False

    def _replace(self, value: Any) -> Any:
        if not isinstance(value, BaseEstimator):
            return UNCHANGED
        cls: type = type(value)
        if namesake := our_class(cls):
            self.has_any_of_ours = True
            return self._estimator(value, namesake)
        if _our_base(cls):
            self.has_any_of_ours = True
            return UNCHANGED
        # A subclass of a booster, say, needs its members to stay scikit-learn's trees.
        if _is_meta_estimator(value) and not any(map(our_class, cls.__mro__)):
            return UNCHANGED
        self.remember(value, whole := copy.deepcopy(value))
        return whole

    def _estimator(self, theirs: Any, namesake: Namesake) -> Any:
        conversion = namesake.conversion
        ours = self._unfitted(theirs, namesake, conversion.our_params(theirs))
        if not conversion.is_fitted(theirs):
            return ours
        try:
            self._take_state(theirs, ours, conversion)
        except ConversionError:
            raise
        except (AttributeError, ValueError) as error:
            cause = f"fastml cannot take its fitted state ({str(error).rstrip('.')})"
            refuse(theirs, cause, "Fit it again, with either library.")
        return ours

    def _take_state(self, theirs: Any, ours: Any, conversion: Conversion) -> None:
        if not isinstance(ours, Estimator):  # it extends theirs
            shared = (*COLUMNS, "classes_", *conversion.same)
            stored = [name for name in shared if not hasattr(type(ours), name)]
            state = attributes(theirs, *stored) | conversion.our_state(theirs, ours)
            vars(ours).update(self.copy(state))
            return
        same = attributes(theirs, *(name for name in conversion.same if name in ours._state))
        state = {name: _as_we_store(same[name], conversion.keeps_float32) for name in same}
        if "classes_" in ours._state:
            state |= attributes(theirs, "classes_")
        state |= conversion.our_state(theirs, ours)
        if "schema" not in state:
            state["schema"] = plain_schema(theirs).to_json()
        ours._import_state(self.copy(state))
