"""Dask arrays and frames as a source of rows. Estimators come here by themselves."""

import functools

from fastml import _missing
from fastml.dask._rows import DaskRows

__all__ = ["DaskRows"]
__getattr__ = functools.partial(_missing.refuse, __name__)
