"""Overfitting: too low a degree has a large bias, and too high a one a large variance."""

import numpy as np
from matplotlib import pyplot
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

from fastml.linear_model import LinearRegression
from fastml.model_selection import bias_variance

random, degrees = np.random.default_rng(0), range(1, 14)
X, grid = np.linspace(0, 1, 40)[:, None], np.linspace(0.05, 0.95, 400)[:, None]
truth = np.sin(2 * np.pi * grid[:, 0])
y, y_test = random.normal(np.sin(2 * np.pi * X[:, 0]), 0.3), random.normal(truth, 0.3)
models = {d: make_pipeline(PolynomialFeatures(d), LinearRegression()) for d in degrees}
parts = [
    bias_variance(model, X, y, grid, y_test, y_noiseless=truth, n_rounds=30, random_state=0)
    for model in models.values()
]
print(f"The least error is at degree {degrees[np.argmin([part.loss for part in parts])]}.")

_, (left, right) = pyplot.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
left.plot(X, y, "k.")
for degree in (1, 3, 13):
    left.plot(grid, models[degree].fit(X, y).predict(grid), label=f"degree {degree}")
left.legend()
right.semilogy(degrees, parts, label=["error", "bias²", "variance", "noise"])
right.set_xlabel("Degree")
right.legend()
pyplot.savefig("polynomials.png")
