"""The race's jobs, with a module for each family.

A family has three tables of jobs: `REAL` and `GENERATED` are its part of the whole race, by their
data, and `OTHERS` run when they are named.
"""

from asv_bench.race.jobs import (
    boosting,
    clustering,
    decomposition,
    explaining,
    linear,
    manifold,
    metrics,
    neighbors,
    neural,
    odd,
    probabilistic,
    svm,
    tenfold,
    trees,
    workflows,
)

FAMILIES = (
    *(workflows, linear, svm, trees, boosting, explaining, neural, probabilistic),
    *(clustering, neighbors, decomposition, manifold, metrics),
)
REAL = {name: job for family in FAMILIES for name, job in family.REAL.items()}
GENERATED = {name: job for family in FAMILIES for name, job in family.GENERATED.items()}
OTHERS = {name: job for family in FAMILIES for name, job in family.OTHERS.items()}
MAIN = REAL | GENERATED
ODD, TENFOLD = odd.variants(MAIN), tenfold.variants(MAIN)
EVERY_JOB = MAIN | OTHERS | ODD | TENFOLD
