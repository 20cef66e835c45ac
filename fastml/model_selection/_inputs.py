"""The arguments of a cross-validation: in memory, and sent to whatever takes them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.model_selection import check_cv
from sklearn.utils import Bunch, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing

from fastml._base.dask_input import compute_together

# The method that a cross-validation calls on each of its parts
METHODS = {"splitter": "split", "estimator": "fit", "scorer": "score"}


class Inputs(NamedTuple):
    """Rows that can be indexed, their splitter, and metadata such as `routed.estimator.fit`."""

    X: Any
    y: Any
    splitter: Any
    routed: Any

    def splits(self) -> Any:
        """Return an iterator of each fold's training and test rows."""
        return self.splitter.split(self.X, self.y, **self.routed.splitter.split)

    def n_splits(self) -> int:
        """Return the number of folds."""
        return int(self.splitter.get_n_splits(self.X, self.y, **self.routed.splitter.split))


def in_memory(X: Any, y: Any, params: Mapping[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """Return the arguments with any Dask collections computed, since folds take rows by index."""
    X, y, *values = compute_together(X=X, y=y, **params)
    return X, y, dict(zip(params, values, strict=True))


def _routed(function: str, params: Mapping[str, Any], **parts: Any) -> Any:
    router = MetadataRouter(owner=function)
    for name, part in parts.items():
        if part is not None:
            mapping = MethodMapping().add(caller="fit", callee=METHODS[name])
            router.add(method_mapping=mapping, **{name: part})
    try:
        return process_routing(router, "fit", **params)
    except UnsetMetadataPassedError as error:
        error.args = (str(error).replace(f"{function}.fit", function),)  # a function has no `fit`
        raise


def check_inputs(function: str, arguments: Mapping[str, Any], scorer: Any = None) -> Inputs:
    """Return the inputs among the `arguments` of a function such as `cross_validate`."""
    estimator, params = arguments["estimator"], arguments["params"] or {}
    X, y, params = in_memory(
        arguments["X"], arguments["y"], {"cv_groups": arguments["groups"], **params}
    )
    groups = params.pop("cv_groups")
    X, y = indexable(X, y)
    splitter = check_cv(arguments["cv"], y, classifier=is_classifier(estimator))
    if not get_config()["enable_metadata_routing"]:
        split, fit, score = Bunch(split={"groups": groups}), Bunch(fit=params), Bunch(score={})
        return Inputs(X, y, splitter, Bunch(splitter=split, estimator=fit, scorer=score))
    if groups is not None:
        raise ValueError(
            "`groups` can only be passed if metadata routing is not enabled. With routing, pass "
            "params={'groups': groups}."
        )
    routed = _routed(function, params, splitter=splitter, estimator=estimator, scorer=scorer)
    return Inputs(X, y, splitter, routed)
