"""pgmpy, behind as much of fastml's API as the jobs use."""

import gzip

from pgmpy.causal_discovery import HillClimbSearch
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader
from pgmpy.sampling import GibbsSampling


class BayesianNetwork:
    def fit(self, rows):
        search = HillClimbSearch(scoring_method="bic-d", return_type="dag", show_progress=False)
        self.edges_ = list(search.fit(rows).causal_graph_.edges())
        return self


class read_bif:
    def __init__(self, path):
        self.model = BIFReader(string=gzip.decompress(path.read_bytes()).decode()).get_model()

    def marginals(self, evidence):
        free = [name for name in self.model if name not in evidence]
        engine = VariableElimination(self.model)
        found = {name: engine.query([name], evidence, show_progress=False) for name in free}
        return {v: dict(zip(f.state_names[v], f.values, strict=True)) for v, f in found.items()}

    def gibbs_sample(self, n_samples, random_state):
        if not hasattr(self, "chain"):  # so that the first run alone pays for its tables
            self.chain = GibbsSampling(self.model)
        return self.chain.sample(size=n_samples, seed=random_state)
