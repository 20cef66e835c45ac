"""pyAgrum, behind as much of fastml's API as the jobs use."""

import gzip
import tempfile
from pathlib import Path

import pyagrum


class BayesianNetwork:
    def fit(self, rows):
        learner = pyagrum.BNLearner(rows)
        learner.useGreedyHillClimbing()
        learner.useScoreBIC()
        learner.useNoPrior()
        self.edges_ = [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]
        return self


class read_bif:
    def __init__(self, path):
        with tempfile.TemporaryDirectory() as folder:
            (plain := Path(folder, "network.bif")).write_bytes(gzip.decompress(path.read_bytes()))
            self.model = pyagrum.loadBN(str(plain))
        self.states = {name: self.model[name].labels() for name in self.model.names()}

    def marginals(self, evidence):
        engine = pyagrum.LazyPropagation(self.model)
        engine.setEvidence(evidence)
        engine.makeInference()
        return {
            name: dict(zip(states, engine.posterior(name).tolist(), strict=True))
            for name, states in self.states.items()
        }
