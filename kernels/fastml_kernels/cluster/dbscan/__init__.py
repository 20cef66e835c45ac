"""DBSCAN, in memory that is linear in the rows."""
