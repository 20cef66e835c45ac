"""What sums of trees predict when some of the features are given other values.

permutation    each row with one feature taken from another row, for permutation importance
dependence     each row at each point of a grid, for partial dependence and ICE curves
"""
