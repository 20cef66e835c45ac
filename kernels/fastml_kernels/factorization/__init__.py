"""Factorisations of uncentred rows: the truncated SVD, and non-negative matrix factorisation."""
