"""Kernel machines: support vector machines, the dual perceptron and kernel discriminant analysis.

`dual.py` states the SVM's problem, `solver.py` outlines its solution, and `smo.py` is the inner
loop. `machines.py`, `nu.py` and `one_vs_one.py` pose each model in those terms. All the
machines get their kernel rows through `gram.py`.
"""
