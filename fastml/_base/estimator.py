"""The base of every estimator."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from fastml import _dask
from fastml._base.checks import check_finite, check_products
from fastml._base.dask_input import AcceptsDask, reads_dask
from fastml._base.params import Rule, check_params
from fastml._base.schema import Schema, conform, learn
from fastml._base.state import Field, check_state, in_place_of
from fastml._base.tables import column_names, with_text_names
from fastml_kernels.data.distributed import DistributedArray
from fastml_kernels.runtime.arrays import Matrix

Method = TypeVar("Method", bound=Callable[..., Any])
_SCHEMA_ATTRIBUTES = ("_schema", "n_features_in_", "feature_names_in_")


class Estimator(BaseEstimator, metaclass=AcceptsDask):
    """Subclasses declare their parameters' rules, their fitted state, and what derives from it."""

    _rules: ClassVar[Mapping[str, Rule]]
    _state: ClassVar[Mapping[str, Field]]
    _derived: ClassVar[tuple[str, ...]] = ()  # the attributes that `_derive` sets

    _fits_on_dask: ClassVar = False  # the others compute a Dask collection, and fit it in memory
    _is_row_wise: ClassVar = True  # a row's answers depend on no other row

    _schema: Schema
    _trusted: Mapping[str, Any] = {}  # the public fitted arrays that were last checked
    n_features_in_: int
    n_jobs: int | None

    def _derive(self) -> None:
        """Build packed layouts and views from the fitted state. They are never stored."""

    def _verify(self) -> None:
        """Check what only a stored state can get wrong, and would be slow to check in each fit."""

    def _require(self, holds: Any, name: str) -> None:
        """Refuse a fitted state that breaks a rule which `_state` cannot express."""
        if not holds:
            raise ValueError(f"The fitted {name} of {type(self).__name__} is damaged.")

    def __sklearn_is_fitted__(self) -> bool:
        return "_schema" in vars(self)

    def _adopt(self, schema: Schema) -> None:
        self._schema, self.n_features_in_ = schema, schema.n_features
        if schema.names:
            self.feature_names_in_ = np.array(schema.names, object)

    def _learn_columns(self, X: Any, categorical: Any = False) -> Matrix:
        """Return the training data as a matrix, and keep its schema."""
        matrix, schema = learn(X, categorical)
        self._adopt(schema)
        return matrix

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        self._take_replacements()

    def _trust(self) -> None:
        self._trusted = {
            name: value
            for name in (*self._state, *self._derived)
            if name[0] != "_"
            and (isinstance(value := vars(self).get(name), np.ndarray) or sparse.issparse(value))
        }

    def _take_replacements(self) -> None:
        """If a user has assigned a fitted array, check the state and derive the rest from it."""
        own, trusted = vars(self), self._trusted
        if replaced := [name for name in trusted if own.get(name) is not trusted[name]]:
            given = {name: in_place_of(trusted[name], own.get(name)) for name in replaced}
            for name in given.keys() - self._state.keys():  # derived, so its shape is not free
                self._require(np.shape(given[name]) == trusted[name].shape, name)
            if stored := {name: given[name] for name in replaced if name in self._state}:
                self._import_state(self._export_state() | stored)

    def _check_names(self, X: Any) -> None:
        self._require_fitted()
        if isinstance(X, DistributedArray):
            X = X.each(lambda part: part[:0])[0]
        if self._schema.names and column_names(X) == self._schema.names:
            return
        if self._schema.names or not (type(X) is np.ndarray or sparse.issparse(X)):
            X = with_text_names(X)
            validate_data(self, X, reset=False, skip_check_array=True, ensure_2d=False)

    def _conform(self, X: Any) -> Matrix:
        """Return new data as a matrix, if it has the training data's columns."""
        self._check_names(X)
        return conform(X, self._schema, type(self).__name__)

    def _checked(self, X: Matrix) -> Matrix:
        """Return the matrix, if its values and their products are finite."""
        check_products(check_finite(X, self._schema, self.n_jobs))
        return X

    def _fitted_names(self) -> tuple[str, ...]:
        return (*_SCHEMA_ATTRIBUTES, *self._state, *self._derived, "_trusted")

    def _forget(self) -> None:
        for name in self._fitted_names():
            self.__dict__.pop(name, None)

    def _export_state(self) -> dict[str, Any]:
        """Return all that a fitted model is, besides its parameters."""
        fields = {name: vars(self)[name] for name in self._state if name in vars(self)}
        return {"schema": self._schema.to_json(), **fields}

    def _import_state(self, state: Mapping[str, Any]) -> None:
        """Become the fitted model that `_export_state` described, if the description holds."""
        fields = dict(state)
        schema = Schema.from_json(fields.pop("schema"))
        check_state(type(self).__name__, self._state, fields, schema.n_features)
        self.__dict__.update(fields)
        self._adopt(schema)
        self._verify()
        self._derive()
        self._trust()

    def __getstate__(self) -> dict[str, Any]:
        if not self.__sklearn_is_fitted__():
            return dict(vars(self))
        self._take_replacements()
        fitted = self._fitted_names()
        others = {name: value for name, value in vars(self).items() if name not in fitted}
        return {**others, "_fitted": self._export_state()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_fitted" in state:
            self._import_state(self.__dict__.pop("_fitted"))


def _call_on_dask(method: Callable[..., Any], model: Estimator, args: Any, kwargs: Any) -> Any:
    """Fit where the rows lie if the estimator can, and else compute them first."""
    if not (model._fits_on_dask and method.__name__ == "fit"):
        return _dask.call_in_memory(method, model, args, kwargs)
    before = dict(vars(model))

    def reset() -> None:
        model.__dict__ = dict(before)

    return _dask.call_on_parts(method, model, args, kwargs, reset)


def _all_or_nothing(method: Method, afresh: bool) -> Method:
    @functools.wraps(method)
    def guarded(self: Estimator, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        check_params(type(self).__name__, self._rules, before)
        try:
            if afresh:
                self._forget()
            elif method.__name__ != "fit" or before.get("warm_start"):
                self._take_replacements()
            self.__dict__.pop("_trusted", None)
            if _dask.any_dask(args, kwargs):
                result = _call_on_dask(method, self, args, kwargs)
            else:
                result = method(self, *args, **kwargs)
            self._derive()
            self._trust()
        except BaseException:
            self.__dict__ = before
            raise
        return result

    return cast(Method, reads_dask(guarded))


def fits(method: Method) -> Method:
    """Mark `fit`: check the parameters, forget the old model, and bring it back on any failure."""
    return _all_or_nothing(method, afresh=True)


def updates(method: Method) -> Method:
    """Mark a method that goes on from the fitted model. It must replace arrays, not change them."""
    return _all_or_nothing(method, afresh=False)


def keep_params(arguments: Mapping[str, Any]) -> None:
    """Make a constructor's `locals()` attributes of its `self`, unchanged."""
    vars(arguments["self"]).update((k, v) for k, v in arguments.items() if k != "self")
