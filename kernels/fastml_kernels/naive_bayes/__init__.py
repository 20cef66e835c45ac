"""Naive and semi-naive Bayes classifiers."""
