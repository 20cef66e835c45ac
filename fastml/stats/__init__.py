"""Tests of whether one model is really better (Zhou, section 2.4)."""

from fastml.stats._comparison import compare_estimators
from fastml.stats._paired import mcnemar, paired_5x2cv_test, paired_t_test
from fastml.stats._ranks import friedman, nemenyi
from fastml.stats._single import binomial_test, t_test

__all__ = [
    "binomial_test",
    "compare_estimators",
    "friedman",
    "mcnemar",
    "nemenyi",
    "paired_5x2cv_test",
    "paired_t_test",
    "t_test",
]
