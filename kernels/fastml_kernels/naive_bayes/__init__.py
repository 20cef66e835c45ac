"""Naive and semi-naive Bayes classifiers.

Each supplies the likelihood P(x | class), and `posterior` applies Bayes' rule for them all.
A categorical or binned feature is held as codes 0, 1, 2, ..., whose number is its *cardinality*.

Naive Bayes:          `gaussian`, `mixed` and `multinomial`, which read X through `strips`.
SPODE, AODE and TAN:  `one_dependence`, with `pairs`, `smoothing`, `super_parent` and `chow_liu`.
Both:                 `codes` and `bins` encode the features, and `lookup` adds log-probabilities.
"""
