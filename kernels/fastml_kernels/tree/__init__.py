"""Decision trees: growing, pruning and predicting.

structure        the fitted binary tree
features         a training matrix as the grower takes it
ranks            features as integer ranks or bits, computed once for all the trees of a fit
criteria         the impurity measures, as functions of sums over samples
splitter         `find_best_split`, the split search at one node
thresholds       a split's threshold between two values
partition        dividing a node's samples between its children
grower           CART's loop: search a node, partition its samples, and add its children
predictor        routing samples to the leaves of one tree or many
tree_sum         a model as a sum of trees, which explanations read
pruning          cost-complexity pruning and the other rules
multiway         ID3 and C4.5
oblique          trees that split on linear combinations of the features

A file whose name begins with one of these holds a part of it.
"""
