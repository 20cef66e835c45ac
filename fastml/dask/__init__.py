"""Dask arrays and frames as a source of rows. Estimators use this package by themselves.

It knows nothing of them but their public methods. Dask is imported when a collection is first met.
"""

from typing import TYPE_CHECKING

from fastml import _lazy
from fastml.dask._detection import any_dask as any_dask
from fastml.dask._detection import has_rows as has_rows
from fastml.dask._detection import is_dask as is_dask

if TYPE_CHECKING:
    from fastml.dask._entry import call_in_memory as call_in_memory
    from fastml.dask._entry import call_on_parts as call_on_parts
    from fastml.dask._entry import compute_arguments as compute_arguments
    from fastml.dask._entry import predict_by_chunk as predict_by_chunk
    from fastml.dask._prediction import lazy_result as lazy_result

__all__: list[str] = []
__getattr__, __dir__ = _lazy.exports(__name__)
