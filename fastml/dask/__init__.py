"""Dask arrays and frames as a source of rows. Estimators come here by themselves."""

__all__: list[str] = []
