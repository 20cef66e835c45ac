"""What the linear models that choose their own penalty share: folds, grids and metadata."""

from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.metrics import get_scorer_names
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import process_routing

from fastml._base import params
from fastml_kernels.linear.folds import Fold
from fastml_kernels.runtime.arrays import Floats

SCORING = params.one_of(*get_scorer_names()) | params.CALLABLE | params.NONE


def is_routing() -> bool:
    """Return whether scikit-learn's metadata routing is on."""
    return bool(get_config()["enable_metadata_routing"])


def routed(model: Any, method: str, sample_weight: Any, metadata: dict[str, Any]) -> Any:
    """Return what a method hands to its splitter and scorer. Unrouted, the scorer gets weights."""
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    if is_routing():
        return process_routing(model, method, **weights, **metadata)
    if metadata:
        raise ValueError(
            f"Passing extra keyword arguments to {type(model).__name__}.{method} is only supported "
            f"if enable_metadata_routing=True. Extra parameters passed are: {set(metadata)}"
        )
    return Bunch(splitter=Bunch(split={}), scorer=Bunch(score=weights))


def checked_grid(model: Any, name: str, values: Any, rule: params.Rule) -> Floats:
    """Return one value or several as a vector, if each passes the rule."""
    items = np.atleast_1d(np.asarray(values, object)).tolist()
    if not items:
        raise ValueError(f"{name} is empty. Pass at least one value.")
    given = {f"{name}[{i}]": item for i, item in enumerate(items)}
    params.check_params(type(model).__name__, dict.fromkeys(given, rule), given)
    return np.array(items, float)


def folds_of(
    splitter: Any, X: Any, y: Any, sample_weight: Floats | None, split_params: dict[str, Any]
) -> list[Fold]:
    """Return the splitter's folds as indices, if each has weight on both sides."""
    rows = np.arange(X.shape[0])
    folds = [Fold(rows[train], rows[test]) for train, test in splitter.split(X, y, **split_params)]
    if not folds:
        raise ValueError("cv gave no folds. A generator can be used only once: pass a list.")
    for k, fold in enumerate(folds):
        for side, part in (("training", fold.train), ("test", fold.test)):
            if not (len(part) if sample_weight is None else sample_weight[part].any()):
                raise ValueError(
                    f"Fold {k} has no {side} row of any weight. Shuffle the rows, or drop those "
                    "whose sample_weight is zero."
                )
    return folds
