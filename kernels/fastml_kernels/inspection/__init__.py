"""What sums of trees predict when some of the features are given other values.

tree_sum       the trees, and the values of their leaves
permutation    each row with one feature taken from another row, for permutation importance
dependence     each row at each point of a grid, for partial dependence and ICE curves
"""
