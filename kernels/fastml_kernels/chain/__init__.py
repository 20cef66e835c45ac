"""Chains of states: one recursion, for hidden Markov models and conditional random fields."""
