"""Decompositions."""

from functools import partial

from asv_bench.benchmarks._data import blobs, weighted_texts
from asv_bench.benchmarks._real_data import fashion_in_unit_range, letter
from asv_bench.race.job import NO_GOAL, Goal, Job, fit
from asv_bench.race.peers import WITH_INTELEX


def variance(model, *_):
    return model.explained_variance_.sum()


def explained_fraction(model, *_):
    return model.explained_variance_ratio_.sum()


def reconstruction_error(model, *_):
    return model.reconstruction_err_


def sum_of_eigenvalues(model, *_):
    return model.eigenvalues_.sum()


def pca_job(description, load, goal=NO_GOAL):
    prepare = partial(fit, load, "decomposition.PCA", variance, n_components=10)
    return Job(description, prepare, "variance", WITH_INTELEX, goal)


def svd_job(description, load):
    settings = {"n_components": 100, "random_state": 0}
    prepare = partial(fit, load, "decomposition.TruncatedSVD", explained_fraction, **settings)
    return Job(description, prepare, "explained variance", goal=Goal(4))


def nmf_job(description, load, n_components, goal):
    settings = {"n_components": n_components, "random_state": 0}
    prepare = partial(fit, load, "decomposition.NMF", reconstruction_error, **settings)
    return Job(description, prepare, "error", goal=goal)


REAL = {
    "svd-images": svd_job("60k Fashion images, 100 components", fashion_in_unit_range),
    "nmf": nmf_job(
        "10k Fashion images, 32 components", partial(fashion_in_unit_range, 10_000), 32, Goal(3)
    ),
    "kernel-pca": Job(
        "12k rows of letter, RBF, 5 components",
        partial(
            fit,
            partial(letter, 12_000),
            "decomposition.KernelPCA",
            sum_of_eigenvalues,
            n_components=5,
            kernel="rbf",
            n_jobs=-1,
        ),
        "sum of eigenvalues",
        goal=Goal(4),
    ),
}
GENERATED = {
    "pca": pca_job("1M × 64, 10 components", partial(blobs, 1_000_000, 64), Goal(2, 2)),
    "svd-text": svd_job("50k × 100k sparse TF-IDF, 100 components", weighted_texts),
    "nmf-text": nmf_job(
        "20k × 100k sparse TF-IDF, 20 components", partial(weighted_texts, 20_000), 20, Goal(4)
    ),
}
OTHERS = {"pca-wide": pca_job("2,000 × 4,000, 10 components", partial(blobs, 2000, 4000))}
