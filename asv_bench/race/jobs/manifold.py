"""Embeddings of Fashion-MNIST."""

from functools import partial

from asv_bench.benchmarks._real_data import fashion_axes
from asv_bench.race.job import Goal, Job
from asv_bench.race.peers import OPENTSNE, SCIKIT_LEARN, UMAP_LEARN, WITH_INTELEX

# Trustworthiness is judged on so many rows.
N_JUDGED = 3000


def embed(n_rows, path, find, **settings):
    X, model = fashion_axes(n_rows)[0], find(path)(**settings)

    def trustworthiness(points):
        return SCIKIT_LEARN.find("manifold.trustworthiness")(X[:N_JUDGED], points[:N_JUDGED])

    return lambda: model.fit_transform(X), trustworthiness


REAL = {
    "tsne": Job(
        "15k Fashion images on 50 principal axes",
        partial(embed, 15_000, "manifold.TSNE", n_jobs=-1),
        "trustworthiness",
        (*WITH_INTELEX, OPENTSNE),
        Goal(20, 2),
    ),
    "umap": Job(
        "60k Fashion images on 50 principal axes",
        partial(embed, 60_000, "manifold.UMAP"),  # a seed would cost umap-learn its threads
        "trustworthiness",
        (UMAP_LEARN,),
        Goal(5),
    ),
    "spectral-embedding": Job(
        "10k Fashion images on 50 principal axes, 15 neighbours",
        partial(embed, 10_000, "manifold.SpectralEmbedding", n_neighbors=15, n_jobs=-1),
        "trustworthiness",
        goal=Goal(4),
    ),
}
GENERATED, OTHERS = {}, {}
