"""Naive Bayes, mixtures, chains and Bayesian networks."""

from functools import partial

import numpy as np

import fastml
from asv_bench.benchmarks._data import blobs, hidden_chain, started_hmm, table, word_counts
from asv_bench.benchmarks._real_data import bif_file, tagged_english
from asv_bench.race.job import NO_GOAL, Goal, Job, accuracy, fit, score
from asv_bench.race.peers import CRFSUITE, HMMLEARN, HMMLEARN_SCALING, PGMPY, PYAGRUM


def coded_table():
    X, y = table(1_000_000, 32)
    return (X + 3).astype(int).clip(0, 5), y


def gaussian_mixture(n_rows, kind, find, n_columns=16, k=16):
    """Every library takes ten steps from the same start."""
    X = blobs(n_rows, n_columns, k)[0]
    unit = np.eye(n_columns) if kind == "full" else np.ones(n_columns)
    start = {
        "weights_init": [1 / k] * k,
        "means_init": X[:k],
        "precisions_init": np.array([unit] * k),
    }
    model = find("mixture.GaussianMixture")(k, covariance_type=kind, max_iter=10, tol=0, **start)
    return lambda: model.fit(X), lambda model: model.score(X)


def baum_welch(n_sequences, name, find, n_states=16, n_columns=8):
    symbols, rows, lengths = hidden_chain(n_sequences, 500, n_states, n_columns=n_columns)
    X, kind = rows if name == "GaussianHMM" else symbols, find(f"hmm.{name}")
    return (
        lambda: started_hmm(kind, n_states, X, n_iter=5, tol=-np.inf).fit(X, lengths),
        lambda model: model.score(X, lengths) / len(X),
    )


def viterbi(n_sequences, find, n_states=16):
    X, _, lengths = hidden_chain(n_sequences, 500, n_states)
    model = started_hmm(find("hmm.CategoricalHMM"), n_states, X)
    return lambda: model.decode(X, lengths), lambda found: found[0] / len(X)


def structure(n_rows, find):
    """Every contestant's edges are scored alike."""
    import pandas as pd

    alarm = fastml.bayesnet.read_bif(bif_file("alarm"))
    rows = pd.DataFrame(alarm.sample(n_rows, random_state=0), dtype="category")
    model = find("bayesnet.BayesianNetwork")()
    return (
        lambda: model.fit(rows),
        lambda model: fastml.bayesnet.BayesianNetwork(model.edges_).fit(rows).bic(rows),
    )


def marginals(name, find):
    """Twenty queries, each given three leaves of a random row."""
    known = fastml.bayesnet.read_bif(bif_file(name))
    network = find("bayesnet.read_bif")(bif_file(name))
    rows, inner = known.sample(20, random_state=0), {parent for parent, _ in known.edges_}
    leaves = [name for name in rows if name not in inner][:3]
    cases = [{name: str(rows[name][i]) for name in leaves} for i in range(20)]
    return (
        lambda: [network.marginals(evidence) for evidence in cases],
        lambda found: np.mean([max(each[name].values()) for each in found for name in inner]),
    )


def gibbs(find):
    network = find("bayesnet.read_bif")(bif_file("asia"))

    def mean_peak(drawn):
        return np.mean([np.unique(drawn[v], return_counts=True)[1].max() for v in drawn]) / 10_000

    return lambda: network.gibbs_sample(10_000, random_state=0), mean_peak


def naive_bayes_job(description, load, name, goal=NO_GOAL):
    prepare = partial(fit, load, f"naive_bayes.{name}", accuracy)
    return Job(description, prepare, "accuracy", goal=goal)


REAL = {
    "crf": Job(
        "English parts of speech, 7 features a token as dicts, 100 iterations",
        partial(fit, tagged_english, "crf.CRF", score, c2=0.1, max_iterations=100),
        "accuracy",
        (CRFSUITE,),
        Goal(5),
    ),
}
GENERATED = {
    "gaussian-nb": naive_bayes_job(
        "2M × 32", partial(table, 2_000_000, 32), "GaussianNB", Goal(10)
    ),
    "gmm-full": Job(
        "200k × 16, 16 components, 10 iterations",
        partial(gaussian_mixture, 200_000, "full"),
        "log-likelihood",
        goal=Goal(15),
    ),
    "gmm-diag": Job(
        "200k × 16, 16 diagonal components, 10 iterations",
        partial(gaussian_mixture, 200_000, "diag"),
        "log-likelihood",
        goal=Goal(10),
    ),
    "hmm-categorical": Job(
        "1,000 sequences of 500, 16 states, 64 symbols, 5 iterations",
        partial(baum_welch, 1000, "CategoricalHMM"),
        "log-likelihood",
        (HMMLEARN, HMMLEARN_SCALING),
        Goal(100, 20),
    ),
    "hmm-gaussian": Job(
        "1,000 sequences of 500, 16 states, 8 columns, 5 iterations",
        partial(baum_welch, 1000, "GaussianHMM"),
        "log-likelihood",
        (HMMLEARN, HMMLEARN_SCALING),
        Goal(80, 15),
    ),
    "viterbi": Job(
        "4,000 sequences of 500, 16 states",
        partial(viterbi, 4000),
        "log-probability",
        (HMMLEARN,),
        Goal(10),
    ),
    "bayesnet": Job(
        "structure search on 100k rows drawn from alarm",
        partial(structure, 100_000),
        "BIC",
        (PGMPY, PYAGRUM),
        Goal(100, 5),
    ),
}
TEXTS = "200k texts of 100 words, 20 classes", partial(word_counts, 200_000)
OTHERS = {
    "multinomial-nb": naive_bayes_job(*TEXTS, "MultinomialNB"),
    "bernoulli-nb": naive_bayes_job(*TEXTS, "BernoulliNB"),
    "categorical-nb": naive_bayes_job("1M × 32, 6 categories each", coded_table, "CategoricalNB"),
    **{
        f"marginals-{name}": Job(
            "all marginals, 20 times, given three leaves",
            partial(marginals, name),
            "mean peak",
            (PGMPY, PYAGRUM),
        )
        for name in ("asia", "alarm", "insurance", "hailfinder", "hepar2")
    },
    "gibbs": Job("10k samples of asia, which fastml draws exactly", gibbs, "mean peak", (PGMPY,)),
}
