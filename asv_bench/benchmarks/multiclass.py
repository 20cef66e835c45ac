"""Output codes for ten classes. Scores are held-out accuracy."""

from fastml import multiclass

from ._data import table
from ._suite import Held


class Codes(Held):
    params = ([20_000, 200_000], ["binary", "ternary"])
    param_names = ("rows", "code")

    def prepare(self, n_rows, code):
        X = table(n_rows, 32)[0]
        self.split(
            multiclass.ECOCClassifier(code=code, random_state=0), X, X[:, :10].argmax(axis=1)
        )
