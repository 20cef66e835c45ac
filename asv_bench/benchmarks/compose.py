"""Imputing, scaling and encoding a frame. The score is the mean of the output."""

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from fastml import compose, impute, preprocessing

from ._data import blobs
from ._suite import Suite


class ColumnTransformer(Suite):
    params = ([47_000, 470_000], ["str", "object", "category"], ["sparse", "dense"])
    param_names = ("rows", "text", "output")

    def prepare(self, n_rows, text, output):
        random = np.random.default_rng(0)
        numbers = pd.DataFrame(blobs(n_rows, 6)[0]).add_prefix("number ")
        words = np.array([f"word {k}" for k in range(12)], object)
        texts = pd.DataFrame(random.choice(words, (n_rows, 8)), dtype=text).add_prefix("text ")
        self.X = numbers.join(texts).mask(random.random((n_rows, 14)) < 0.02)
        scaling = make_pipeline(
            impute.SimpleImputer(strategy="median"), preprocessing.StandardScaler()
        )
        encoding = make_pipeline(
            impute.SimpleImputer(strategy="most_frequent"), preprocessing.OneHotEncoder()
        )
        self.model = compose.ColumnTransformer(
            [("numbers", scaling, list(numbers)), ("text", encoding, list(texts))],
            sparse_threshold=float(output == "sparse"),
        )

    def run(self):
        return self.model.fit_transform(self.X)

    def score(self, result):
        return result.mean()

    def time_one_row(self, *params):
        self.model.transform(self.row)

    def setup(self, *params):
        super().setup(*params)
        self.model.fit(self.X[:1000])
        self.row = self.X[:1]
