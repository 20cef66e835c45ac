"""Mixtures: one EM loop, and the components that mixtures, HMMs and images share."""
