"""Dask arrays and frames as a source of rows.

The package knows only the public methods of estimators. It imports Dask when it first meets a
collection.
"""

from typing import TYPE_CHECKING

from fastml import _lazy
from fastml._dask._detection import any_dask as any_dask
from fastml._dask._detection import has_rows as has_rows
from fastml._dask._detection import is_dask as is_dask

if TYPE_CHECKING:
    from fastml._dask._entry import call_in_memory as call_in_memory
    from fastml._dask._entry import call_on_parts as call_on_parts
    from fastml._dask._entry import compute_arguments as compute_arguments
    from fastml._dask._entry import predict_by_chunk as predict_by_chunk
    from fastml._dask._prediction import lazy_result as lazy_result

__getattr__, __dir__ = _lazy.exports(__name__)
