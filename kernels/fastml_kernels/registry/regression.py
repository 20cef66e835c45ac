"""Entries for least squares."""

import numpy as np

from fastml_kernels.data.rows import ArrayRows
from fastml_kernels.linear.centred import Centred
from fastml_kernels.linear.least_squares import LeastSquaresOptions, least_squares
from fastml_kernels.reference import regression as reference
from fastml_kernels.registry.entry import Entry
from fastml_kernels.registry.linear import DENSE, SPARSE, Form
from fastml_kernels.runtime.arrays import Floats, Ints
from fastml_kernels.runtime.blas import single_threaded_blas


def _weights(X: Floats) -> Floats:
    return 1.0 + np.arange(len(X)) % 3


def _least_squares_entry(form: Form) -> Entry:
    def driver(X: Floats, codes: Ints) -> Floats:
        source = ArrayRows(form.convert(X), _weights(X))
        with single_threaded_blas:
            rows = Centred(source, np.eye(3)[codes])
            return least_squares(rows, LeastSquaresOptions(ridge=0.1)).coef

    def expected(X: Floats, codes: Ints) -> Floats:
        return reference.least_squares(X.astype(float), np.eye(3)[codes], _weights(X), 0.1)

    return Entry(f"least_squares.{form.name}", form.labelled(3, np.inf), driver, expected)


ENTRIES = [_least_squares_entry(DENSE), _least_squares_entry(SPARSE)]
