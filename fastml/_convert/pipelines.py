"""What one step of a pipeline hands to the next, where the converted step would not take it.

In both functions, `convert` gives the copy that will stand for a step, which they then change.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer, TfidfTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

import fastml
from fastml._convert.conversion import refuse

ALWAYS_SPARSE = (CountVectorizer, FeatureHasher, HashingVectorizer, TfidfTransformer)


def _is_one_hot(step: Any) -> bool:
    """Return whether a step is either library's `OneHotEncoder`, or extends one."""
    return any(kind.__name__ == "OneHotEncoder" for kind in type(step).__mro__)


def _steps(pipeline: Pipeline) -> Iterator[BaseEstimator]:
    """Yield the steps that act in a prediction, with those of the pipelines among them."""
    for _, step in pipeline.steps:
        if isinstance(step, Pipeline):
            yield from _steps(step)
        elif isinstance(step, BaseEstimator) and not hasattr(step, "fit_resample"):
            yield step


def _holds_pca(step: BaseEstimator) -> bool:
    parts = [step, *step.get_params().values()]
    return any(isinstance(part, fastml.decomposition.PCA) for part in parts)


def widen_centres_after_pca(pipeline: Pipeline, convert: Callable[[Any], Any]) -> None:
    """Give k-means centres of float64 if it follows our PCA.

    That is stored in float64, and still gives float32 for float32 rows. Converted, it gives
    float64, which their k-means takes only if its centres are float64 too.
    """
    steps = list(_steps(pipeline))
    for position, step in enumerate(steps):
        if "cluster_centers_" in vars(step) and any(map(_holds_pca, steps[:position])):
            theirs = vars(convert(step))
            for name in theirs.keys() & {"cluster_centers_", "_counts"}:
                theirs[name] = theirs[name].astype(np.float64)


def _makes_sparse(step: Any) -> bool:
    """Return whether a step makes sparse rows. An unfitted ColumnTransformer counts if it may."""
    if isinstance(step, ColumnTransformer):
        may = step.sparse_threshold > 0 and any(map(_makes_sparse, step.get_params().values()))
        return bool(getattr(step, "sparse_output_", may))
    return step.sparse_output if _is_one_hot(step) else isinstance(step, ALWAYS_SPARSE)


def _takes_sparse(step: BaseEstimator) -> bool:
    return bool(get_tags(step).input_tags.sparse)


def _make_dense(encoder: Any) -> None:
    if _is_one_hot(encoder):
        encoder.sparse_output = False
        return
    encoder.sparse_threshold = 0
    if hasattr(encoder, "sparse_output_"):
        encoder.sparse_output_ = False


def densify_where_needed(pipeline: Pipeline, convert: Callable[[Any], Any]) -> None:
    """Make an encoder's rows dense if ours takes them sparse, and its namesake does not."""
    source = None  # the step that made the rows sparse
    for step in _steps(pipeline):
        if source is not None and _takes_sparse(step) and not _takes_sparse(convert(step)):
            if isinstance(source, ALWAYS_SPARSE):
                refuse(
                    step,
                    f"{type(source).__name__} hands it sparse rows, and its namesake takes none",
                    "Put TruncatedSVD between them, or convert it alone and give it dense rows.",
                )
            _make_dense(convert(source))
        if _makes_sparse(step):
            source = step
        elif not isinstance(step, OneToOneFeatureMixin | SelectorMixin):  # these keep rows sparse
            source = None
