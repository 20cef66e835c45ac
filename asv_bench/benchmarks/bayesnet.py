"""Bayesian networks, on a random one of 40 variables. Scores are the mean log-likelihood."""

import numpy as np

from fastml import bayesnet

from ._suite import Suite


def random_network(n_variables=40):
    random, tables, edges = np.random.default_rng(0), {}, []
    sizes = random.integers(2, 5, n_variables)
    for v in range(n_variables):
        parents = np.unique(random.integers(max(0, v - 8), v, 2)).tolist() if v else []
        tables[v] = random.dirichlet(np.full(sizes[v], 0.5), sizes[parents])
        edges += [(u, v) for u in parents]
    return bayesnet.BayesianNetwork.from_tables(tables, edges)


class Structure(Suite):
    params = ([10_000, 100_000],)
    param_names = ("rows",)

    def prepare(self, n_rows):
        self.rows = random_network().sample(n_rows, random_state=0)
        self.model = bayesnet.BayesianNetwork()

    def run(self):
        return self.model.fit(self.rows)

    def score(self, model):
        return model.score(self.rows)


class Gaps(Structure):
    """Ten iterations of EM, with a fifth of the values missing."""

    def prepare(self, n_rows):
        network = random_network()
        rows = np.column_stack(list(network.sample(n_rows, random_state=0).values()))
        self.rows = np.where(np.random.default_rng(0).random(rows.shape) < 0.2, np.nan, rows)
        self.model = bayesnet.BayesianNetwork(network.edges_, max_iter=10, tol=0)


class Marginals(Suite):
    """The score is the probability of the first variable's first state, given the last's."""

    params = ([40, 400],)
    param_names = ("variables",)

    def prepare(self, n_variables):
        self.network, self.evidence = random_network(n_variables), {n_variables - 1: 0}

    def run(self):
        return self.network.marginals(self.evidence)[0][0]

    def score(self, chance):
        return chance


class Gibbs(Marginals):
    def run(self):
        return np.mean(self.network.gibbs_sample(10_000, self.evidence, random_state=0)[0] == 0)
