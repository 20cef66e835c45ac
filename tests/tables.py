"""Small supervised problems."""

import numpy as np
import pandas as pd


def noisy(n_rows, n_columns=4, n_classes=2, seed=0):
    """Return rows, classes of equal size that overlap, and the curved score behind them."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_columns))
    scores = X.sum(axis=1) / n_columns**0.5 + np.sin(2 * X[:, 0]) + 0.5 * random.normal(size=n_rows)
    return X, scores.argsort().argsort() * n_classes // n_rows, scores


def separable(n_rows, n_columns, margin, seed=0):
    """Return rows and signs that the unit vector along (w, b) separates by at least `margin`."""
    random = np.random.default_rng(seed)
    X, plane = random.normal(size=(n_rows, n_columns)), random.normal(size=n_columns + 1)
    plane[-1] /= 10
    distances = (X @ plane[:-1] + plane[-1]) / np.linalg.norm(plane)
    return X[abs(distances) >= margin], np.sign(distances[abs(distances) >= margin])


def mixed(n_rows, seed=0, missing=0.15):
    """Return a frame of numbers, categories and missing values, three classes, and their score."""
    random = np.random.default_rng(seed)
    shops, sizes = random.integers(40, size=n_rows), random.integers(3, size=n_rows)
    age, pay = random.normal(size=(2, n_rows))
    scores = shops % 3 + sizes + age + 0.5 * random.normal(size=n_rows)
    X = pd.DataFrame({"age": age, "shop": [f"s{i}" for i in shops], "pay": pay.round(1)})
    X["size"] = pd.Categorical(np.array(["small", "large", "huge"])[sizes])
    return (
        X.mask(random.random(X.shape) < missing),
        scores.argsort().argsort() * 3 // n_rows,
        scores,
    )
