"""Exact SHAP values of sums of trees (Lundberg et al., 2020).

`driver.py` cuts the work into tasks. A task lays out some trees for one output (`layout.py`), and
runs `path_dependent.py` or `interventional.py` on a span of rows. Both send the rows down the
splits by `branches.py`. `multiway.py` turns the trees of ID3 and C4.5 into binary ones.
"""
