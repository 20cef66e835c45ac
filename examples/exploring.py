"""From raw rows to a labelled map: embed the digits' pixels, and find clusters without labels."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_digits

from fastml import plot
from fastml.cluster import HDBSCAN
from fastml.manifold import UMAP
from fastml.metrics import adjusted_rand_score

X, digits = load_digits(return_X_y=True)
points = UMAP(random_state=0).fit_transform(X)
clusters = HDBSCAN(min_cluster_size=40).fit_predict(points)
print(f"{clusters.max() + 1} clusters, and {np.count_nonzero(clusters < 0)} rows of noise")
print(f"adjusted Rand index against the digits: {adjusted_rand_score(digits, clusters):.2f}")

_, axes = pyplot.subplots(1, 3, figsize=(15, 4.8), layout="constrained")
plot.embedding(points, clusters, ax=axes[0]).set_title("Clusters, found without labels")
plot.embedding(points, digits, ax=axes[1]).set_title("The true digits")
plot.embedding(points, X.mean(axis=1), ax=axes[2]).set_title("Mean ink in a pixel")
pyplot.savefig("exploring.png")
