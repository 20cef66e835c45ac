"""Inference and learning on chains of states: hidden Markov models and linear-chain CRFs."""
