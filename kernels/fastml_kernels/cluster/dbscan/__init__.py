"""DBSCAN (Ester, Kriegel, Sander and Xu, 1996), in memory that is linear in the samples."""
