"""Discrete graphical models: Bayesian networks, Markov random fields and the Potts model.

Variables are numbered from 0. A variable of *cardinality* n has the *states* 0, ..., n − 1, and −1
stands for a state that is not observed. *Evidence* maps the observed variables to their states.

Exact inference:     `elimination` drives the kernel of `buckets`, in an order from `ordering`.
Sampling:            `sampling` combines `minibuckets`, `particles`, `gibbs` and `ancestral`.
Learning a network:  `family_scores`, `structure_search`, `bayesian_network` and `structural_em`.
Images:              `potts` and `segmentation`.
"""
