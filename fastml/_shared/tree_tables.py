"""What the trees and ensembles of a search keep for a fold: its coded tables, and its ranks."""

from functools import partial
from typing import Any

import numpy as np

from fastml._base.estimator import Estimator
from fastml._base.schema import Schema, conform, learn
from fastml._base.sharing import kept
from fastml_kernels.runtime.arrays import Matrix
from fastml_kernels.tree.features import Encoded
from fastml_kernels.tree.grower import encode
from fastml_kernels.tree.limits import Limits


class KeepsTables(Estimator):
    """An estimator that turns a fold's tables into matrices once, for all the candidates."""

    def _learn_columns(self, X: Any, categorical: Any = False) -> Matrix:
        settings = repr(np.asarray(categorical, object).tolist())  # as text, True is not 1
        matrix, schema = kept(X, "training matrix", settings, partial(learn, X, categorical))
        self._adopt(schema)
        return matrix

    def _conform(self, X: Any) -> Matrix:
        self._check_names(X)
        schema = self._schema
        return kept(X, "matrix", schema, partial(conform, X, schema, type(self).__name__))


def kept_ranks(
    X_given: Any, X: Matrix, schema: Schema, limits: Limits, n_jobs: int | None, n_extra: int = 0
) -> Encoded:
    """Return `encode` of the matrix X, which the schema made of the user's `X_given`."""
    compute = partial(encode, X, schema.n_categories, limits, n_jobs, n_extra)
    if n_extra:  # each fit writes its own extra ranks
        return compute()
    return kept(X_given, "ranks", (schema, limits.random_thresholds), compute)
