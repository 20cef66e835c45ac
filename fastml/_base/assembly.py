"""Writing transformers' columns side by side into one output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fastml._base.columns import Coded, Column, Columns, OneHot
from fastml._base.schema import for_users


def _dense(column: Column) -> np.ndarray:
    if isinstance(column, OneHot):
        return (column.places[column.codes][:, None] == np.arange(column.width)).astype(
            column.dtype
        )
    return (column.values[column.codes] if isinstance(column, Coded) else column)[:, None]


def assemble(parts: Sequence[Columns]) -> Any:
    """Return the parts as one array, or as CSR if all of them are sparse."""
    whole = np.hstack([_dense(column) for part in parts for column in part.columns])
    return for_users(sparse.csr_array(whole)) if all(part.is_sparse for part in parts) else whole
