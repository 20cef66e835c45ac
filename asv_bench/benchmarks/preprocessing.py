"""Fitting a scaler or an encoder, and transforming the same rows."""

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from fastml import preprocessing

from ._data import blobs
from ._suite import Suite


class Scalers(Suite):
    """Scores are the standard deviation of the output's first column."""

    params = ([200_000, 2_000_000], ["standard", "min-max"], ["float32", "float64"])
    param_names = ("rows", "scaler", "dtype")

    def prepare(self, n_rows, name, dtype):
        self.X = blobs(n_rows, 32, dtype=np.dtype(dtype))[0]
        self.model = {
            "standard": preprocessing.StandardScaler(),
            "min-max": preprocessing.MinMaxScaler(),
        }[name]

    def run(self):
        return self.model.fit_transform(self.X)

    def score(self, result):
        return result[:, 0].std(dtype=float)


class Encoders(Suite):
    """Scores are the mean of the output."""

    params = ([47_000, 470_000], ["one-hot", "ordinal", "target"], [10, 100_000])
    param_names = ("rows", "encoder", "categories")

    def prepare(self, n_rows, name, n_categories):
        codes = np.random.default_rng(0).integers(n_categories, size=(n_rows, 4))
        self.X = pd.DataFrame(np.char.add("value ", codes.astype(str))).add_prefix("x")
        self.y = codes[:, 0] % 2
        self.model = {
            "one-hot": preprocessing.OneHotEncoder(),
            "ordinal": preprocessing.OrdinalEncoder(),
            "target": preprocessing.TargetEncoder(cv=KFold(5)),
        }[name]

    def run(self):
        return self.model.fit_transform(self.X, self.y)

    def score(self, result):
        return result.mean()
