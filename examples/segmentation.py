"""Segment a noisy photograph by each pixel alone, and by a Markov random field of neighbours."""

import numpy as np
from matplotlib import pyplot
from sklearn.datasets import load_sample_image

from fastml.cluster import KMeans
from fastml.mrf import PottsSegmenter

image = load_sample_image("flower.jpg")[::2, ::2]
noisy = image + np.random.default_rng(0).normal(0, 40, image.shape)
found = {
    "k-means": KMeans(3, random_state=0).fit_predict(noisy.reshape(-1, 3)).reshape(image.shape[:2]),
    "Potts model": PottsSegmenter(3, random_state=0).fit(noisy).predict(noisy),
}

_, (first, *others) = pyplot.subplots(1, 3, figsize=(12, 3), layout="constrained")
first.imshow(noisy.clip(0, 255) / 255)
first.set(title="Noisy", xticks=[], yticks=[])
for ax, (name, labels) in zip(others, found.items(), strict=True):
    print(f"{name}: {np.mean(labels[1:] != labels[:-1]):.1%} of pixels differ from the one above")
    colours = np.array([noisy[labels == k].mean(axis=0) for k in range(3)])
    ax.imshow(colours[labels].clip(0, 255) / 255)
    ax.set(title=name, xticks=[], yticks=[])
pyplot.savefig("segmentation.png")
