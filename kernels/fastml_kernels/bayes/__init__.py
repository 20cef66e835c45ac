"""Bayes classifiers and Bayesian networks: counts, and the tables and graphs made from them."""
