"""A branch of a `ColumnTransformer` as a chain of our own transformers, which pass `Columns` on.

A chain leaves each step as its public methods would, and gives what they would give.
"""

from typing import Any

from sklearn import get_config
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils._set_output import _wrap_data_with_container

from fastml._base.assembly import assemble
from fastml._base.columns import Columns, ColumnWise


def gives_frames(transformer: Any) -> bool:
    """Return whether `set_output` or the global configuration asks for a frame."""
    own = getattr(transformer, "_sklearn_output_config", {})
    return bool((own.get("transform") or get_config()["transform_output"]) != "default")


def steps_of(transformer: Any) -> list[Any] | None:
    """Return the steps of a transformer or a pipeline, or None unless all take `Columns`.

    A subclass may have methods of its own, and callbacks, a cache and a log need the real calls.
    """
    if hasattr(transformer, "_skl_callbacks"):
        return None
    if isinstance(transformer, ColumnWise):
        is_ours = type(transformer).__module__.startswith("fastml.")
        return [transformer] if is_ours and not transformer._needs_frame else None
    if type(transformer) is not Pipeline:
        return None
    if transformer.memory is not None or transformer.verbose or transformer.transform_input:
        return None
    steps = []
    for _, step in transformer.steps:
        if step is not None and step != "passthrough":
            if (inner := steps_of(step)) is None:
                return None
            steps += inner
    return steps or None


def takes_sparse(transformer: Any) -> bool:
    """Return whether a transformer, or each step of a pipeline, takes sparse rows."""
    if type(transformer) is Pipeline:
        # A served row asks this, and a scaler at the end settles it at once.
        return all(takes_sparse(step) for _, step in reversed(transformer.steps))
    return isinstance(transformer, str | None) or get_tags(transformer).input_tags.sparse


def is_identity(transformer: Any) -> bool:
    """Return whether this is what a fitted "passthrough" becomes, and it keeps its container."""
    if type(transformer) is not FunctionTransformer:
        return False
    return transformer.func is None and not transformer.validate and not gives_frames(transformer)


def check_pipelines(transformer: Any) -> None:
    """Raise the errors that fitting these pipelines would, such as for two steps of one name."""
    if isinstance(transformer, Pipeline):
        transformer.steps = list(transformer.steps)
        transformer._validate_steps()
        for _, step in transformer.steps:
            check_pipelines(step)


def run_chain(steps: list[Any], X: Any, source: Any, y: Any, is_fit: bool) -> Any:
    """Return the last step's output for the columns X: `Columns`, or a frame if it gives those.

    `source` is the table that the columns come from, whose index a frame takes.
    """
    for step in steps:
        if not isinstance(X, Columns):
            X = step.fit_transform(X, y) if is_fit else step.transform(X)
            continue
        X = step._fit_transform_columns(X, y) if is_fit else step._transform_columns(step._open(X))
        is_last = step is steps[-1]
        is_unreadable = X.has_one_hot or not len(X.columns)
        if not gives_frames(step):
            if is_unreadable and not is_last:
                X = assemble([X])
        elif is_last or is_unreadable:
            X = _wrap_data_with_container("transform", assemble([X]), source, step)
        else:
            X = X._replace(names=tuple(step.get_feature_names_out()))
    return X
