"""Gradient boosting and AdaBoost.

`rounds` has the one loop of gradient boosting. It asks for trees from `exact_grower`,
`histogram_grower` or `distributed_grower`. The last two grow a tree by the steps of
`leafwise_steps`, which call on `cumulative` and `splitter`. Their `requests` for rows are served by
`partition` and `histograms`.

`adaboost` has SAMME's rounds for any members, and `stumps` runs them compiled for the default ones.
"""
