"""Dask collections whose rows come in another order each time that they are computed."""

import uuid

import dask.dataframe as dd
import pandas as pd


class Restless:
    """`rows` is the Dask frame, and `last` the pandas frame that it gave last, in this process."""

    def __init__(self, frame, n_partitions=3, fraction=1.0):
        self._fraction, self._parts, self._token = fraction, {}, uuid.uuid4().hex
        self.n_computed = 0
        self.rows = dd.from_pandas(frame, n_partitions).map_partitions(self, meta=frame[:0])

    def __dask_tokenize__(self):
        return self._token

    def __call__(self, part):
        self.n_computed += 1
        sampled = part.sample(frac=self._fraction, random_state=self.n_computed)
        self._parts[part.index[0]] = sampled = sampled.reset_index(drop=True)
        return sampled

    @property
    def last(self):
        return pd.concat([self._parts[first] for first in sorted(self._parts)])
