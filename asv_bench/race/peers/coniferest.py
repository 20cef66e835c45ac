"""coniferest, behind as much of scikit-learn's API as the jobs use."""

from coniferest import isoforest


def IsolationForest(n_jobs, random_state):
    return isoforest.IsolationForest(n_jobs=n_jobs, random_seed=random_state)
