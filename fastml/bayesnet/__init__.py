"""Discrete Bayesian networks: built by hand, learned from rows, or read from BIF files."""

from fastml.bayesnet._bif import read_bif, write_bif
from fastml.bayesnet._network import BayesianNetwork

__all__ = ["BayesianNetwork", "read_bif", "write_bif"]
